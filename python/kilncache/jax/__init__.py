"""JAX's persistent compilation cache, on a kilncache store. docs/jax.md is the manual."""

from ._adapter import enable

__all__ = ["enable"]

_enable_from_environment = enable
