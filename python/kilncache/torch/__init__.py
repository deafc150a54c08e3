"""`enable` (docs/torch.md), and what `torchref.utils.caching` offers, under its names (docs/tensors.md)."""

import importlib
from typing import TYPE_CHECKING

from ._adapter import _enable_from_environment as _enable_from_environment
from ._adapter import enable

__all__ = ["CachedForwardMixin", "ParameterFingerprint", "enable", "forward_cache", "no_caching", "state_of"]

if TYPE_CHECKING:
    from ._forward import CachedForwardMixin, forward_cache, no_caching
    from ._state import ParameterFingerprint, state_of
else:

    def __getattr__(name: str) -> object:
        """The forward cache imports parts of torch and hooks its optimizers, which `enable` must not do."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = "._state" if name in ("ParameterFingerprint", "state_of") else "._forward"
        return globals().setdefault(name, getattr(importlib.import_module(home, __name__), name))
