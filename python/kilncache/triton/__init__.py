"""Triton's compiled kernels, on a kilncache store. docs/triton.md is the manual."""

from ._adapter import _enable_from_environment as _enable_from_environment
from ._adapter import enable

__all__ = ["enable"]
