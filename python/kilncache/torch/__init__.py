"""`enable` (docs/torch.md), and what `torchref.utils.caching` offers, under its names (docs/tensors.md)."""

import importlib
from typing import TYPE_CHECKING

from ._adapter import _enable_from_environment as _enable_from_environment
from ._adapter import enable

__all__ = ["CachedForwardMixin", "ParameterFingerprint", "enable", "forward_cache", "no_caching", "state_of"]

if TYPE_CHECKING:
    from ._forward import CachedForwardMixin, ParameterFingerprint, forward_cache, no_caching
    from ._state import state_of
else:

    def __getattr__(name: str) -> object:
        """The forward cache imports parts of torch and hooks its optimizers, which `enable` must not do."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(importlib.import_module("._forward", __name__), name))
