"""The forward cache, which returns a module's last output while nothing that it depends on has changed.

`code.py` says what the functions that a call runs can read, and `trace.py` finds those functions. `reach.py` takes a
snapshot of the values behind those reads, and `call.py` adds the modes. `slot.py` checks a call against the last one's.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.modules.module import _has_any_global_hook

from .call import Call
from .slot import forward_cache, slot_of
from .trace import thread

__all__ = ["CachedForwardMixin", "forward_cache", "no_caching"]


def _is_observed() -> bool:
    """Whether something records the operations of `forward`, and so needs them to run."""
    return bool(
        torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._autograd._top_saved_tensors_default_hooks(True)  # Activation checkpointing.
        or torch.autograd.forward_ad._current_level >= 0
        or _has_any_global_hook()
        or (torch.cuda._initialized and torch.cuda.is_current_stream_capturing())
    )


# A token for each open block, so that the blocks of several threads may end in any order.
_no_caching_blocks: set[object] = set()


@contextlib.contextmanager
def no_caching() -> Iterator[None]:
    """While the block lasts, each cached module that any thread calls runs, and drops its last output."""
    with contextlib.ExitStack() as on_exit:
        _no_caching_blocks.add(on_exit)
        on_exit.callback(_no_caching_blocks.remove, on_exit)
        if (setting := _torchref_setting()) is not None and setting.value:
            setting.value = False
            on_exit.callback(setattr, setting, "value", True)
        yield


def _torchref_setting() -> Any:
    """Where TorchRef is loaded, the switch behind its own `no_caching()` and `TORCHREF_CACHING`."""
    return getattr(sys.modules.get("torchref.config"), "caching", None)


def _is_switched_off() -> bool:
    setting = _torchref_setting()
    return bool(_no_caching_blocks) or (setting is not None and not setting.value)


class CachedForwardMixin:
    """Returns a module's last output, graph and all, while all that `forward` reads is unchanged.

    List it before `nn.Module`. It notices any write to a tensor, and changes to the attributes and variables that
    `forward` reads. A backward pass through the output drops it. A call that could not be repeated exactly, such as one
    that draws random numbers, runs each time.
    """

    #: With False, a hit reads no tensor's data. It then overlooks a write through `.data`, NumPy or DLPack.
    compare_content: bool = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if torch.nn.Module in cls.__mro__[: cls.__mro__.index(CachedForwardMixin)]:
            raise TypeError(f"{cls.__name__} would cache nothing: list CachedForwardMixin before nn.Module")

    def __call__(self: Any, *args: Any, recalc: bool = False, **kwargs: Any) -> Any:
        """Calls the module, unless its last output still holds. `recalc=True` resets the cache first."""
        run = super().__call__  # type: ignore[misc]
        if torch.compiler.is_compiling():
            return run(*args, **kwargs)
        if recalc:
            self.reset_forward_cache()
        slot = slot_of(self)
        # An output of inference mode has no version, so a caller could change it unseen.
        if _is_switched_off() or torch.is_inference_mode_enabled() or _is_observed():
            slot.decline(
                self, "it runs under no_caching, inference mode, a transform, a dispatch mode or a global hook"
            )
            return run(*args, **kwargs)
        if (outer := thread.trace) is None:
            return slot.serve(Call(self, run, args, kwargs), None)
        with outer.paused():
            return slot.serve(Call(self, run, args, kwargs), outer)

    def _fingerprint_state(self) -> tuple[Any, ...]:
        """Override it to add what `forward` depends on outside Python, such as a setting of a native library."""
        return ()

    @property
    def _fwd_cached_output(self) -> Any:
        """The output that is kept, or None. TorchRef's tests look for it under this name."""
        output = slot_of(self).last()
        return None if output is None else output.assemble()

    def reset_forward_cache(self: Any) -> None:
        """Drops the last output of this module and of its submodules."""
        for module in self.modules():
            if isinstance(module, CachedForwardMixin):
                slot_of(module).reset()

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """Behind `to()` and its kin. A graph that is kept would hold the old tensors, and their gradients' types."""
        self.reset_forward_cache()
        return super()._apply(*args, **kwargs)  # type: ignore[misc]
