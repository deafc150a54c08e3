"""Numba's functions with `cache=True`, on a kilncache store. docs/numba.md is the manual."""

from ._adapter import enable

__all__ = ["enable"]

_enable_from_environment = enable
