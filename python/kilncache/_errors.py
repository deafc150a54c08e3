"""The exceptions for which Python has no class of its own. Pickles may name this module as their home."""

from ._native import BuildError, CycleError, Error

__all__ = ["BuildError", "CycleError", "Error"]
