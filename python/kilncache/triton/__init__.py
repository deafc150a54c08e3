"""Triton's compiled kernels, on a kilncache store. docs/triton.md is the manual."""

from ._adapter import enable

__all__ = ["enable"]

_enable_from_environment = enable
