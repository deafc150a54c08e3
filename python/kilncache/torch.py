"""What `torchref.utils.caching` offers, under the same names. docs/tensors.md is the manual."""

from __future__ import annotations

import contextlib
import enum
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.nn.modules.module import _has_any_global_hook
from torch.overrides import _get_current_function_mode_stack
from torch.utils import _pytree as pytree
from torch.utils._device import DeviceContext

from . import Cache, Fingerprint
from ._torch_state import has_state, state_of

__all__ = ["CachedForwardMixin", "ParameterFingerprint", "forward_cache", "no_caching", "state_of"]

_SCALARS = (type(None), bool, int, float, str, bytes)
_NAMED_BY_REPR = (complex, torch.dtype, torch.device, torch.Size)


class ParameterFingerprint:
    """The states of some tensors at one moment. It keeps none of them alive, and is false if there were none."""

    __slots__ = ("_taken",)

    def __init__(self, params: Iterable[torch.Tensor] = ()) -> None:
        self._taken = Fingerprint([state_of(tensor) for tensor in params])

    def matches(self, params: Iterable[torch.Tensor]) -> bool:
        """Whether these are the same tensors, in the same order, and all unchanged."""
        return self._taken.matches([state_of(tensor) for tensor in params])

    def __bool__(self) -> bool:
        return bool(self._taken)

    def __reduce__(self) -> tuple[type[ParameterFingerprint], tuple[()]]:
        """A module that holds one can be copied or pickled. The copy has other tensors, so its fingerprint is empty."""
        return type(self), ()


class _Uncacheable(Exception):
    """The call depends on something that a key cannot hold."""


class _Reads(threading.local):
    #: While a `_fingerprint_state` runs, the outputs of the cached modules that it has called.
    outputs: list[object] | None = None


_reads = _Reads()


@contextlib.contextmanager
def _outputs_go_to(outputs: list[object] | None) -> Iterator[None]:
    outer, _reads.outputs = _reads.outputs, outputs
    try:
        yield
    finally:
        _reads.outputs = outer


class _Call:
    """The key of one call of a module."""

    def __init__(self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        #: The objects whose `id` is in the key.
        self.named: list[object] = []
        self.devices = {torch.device("cpu")}
        default_device = self._default_device()  # First, so that no mode sees the calls that make the key.
        self.key = {
            "modules": {name or ".": self._module(each) for name, each in module.named_modules(remove_duplicate=False)},
            "args": tuple(map(self._argument, args)),
            "kwargs": tuple((name, self._argument(value)) for name, value in kwargs.items()),
            "grad": torch.is_grad_enabled(),
            # Each thread's backward pass frees the graph, so threads cannot share one.
            "thread": threading.get_ident() if torch.is_grad_enabled() else None,
            "default_dtype": str(torch.get_default_dtype()),
            "default_device": default_device,
            "autocast": {
                device.type: str(torch.get_autocast_dtype(device.type))
                for device in self.devices
                if torch.is_autocast_enabled(device.type)
            },
        }

    def random_state(self) -> list[bytes]:
        states = (
            torch.get_rng_state() if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)
            for device in self.devices
        )
        return [bytes(state.tolist()) for state in states]

    def _default_device(self) -> str:
        """`set_default_device` and `with torch.device` are function modes. What any other mode does is unknown."""
        modes = _get_current_function_mode_stack()
        if not modes:
            return "cpu"
        if any(type(mode) is not DeviceContext for mode in modes):
            raise _Uncacheable
        try:
            probe = torch.empty(0)  # Says which device a plain "cuda" means at this moment.
        except (AssertionError, RuntimeError):  # There is no such device, which `forward` may never notice.
            raise _Uncacheable from None
        if not has_state(probe):
            raise _Uncacheable
        self.devices.add(probe.device)
        return str(probe.device)

    def _identity(self, value: object) -> int:
        self.named.append(value)
        return id(value)

    def _tensor(self, tensor: torch.Tensor) -> dict[str, object]:
        if not has_state(tensor):
            raise _Uncacheable
        self.devices.add(tensor.device)
        # Two tensors in the same state may be different nodes of the graph, or count their versions apart.
        return {"id": self._identity(tensor), "state": state_of(tensor)}

    def _module(self, module: torch.nn.Module) -> dict[str, object]:
        hooked = (
            module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
        )
        # Normalization writes its running statistics without raising their versions.
        if hooked or (module.training and module._buffers.get("running_mean") is not None):
            raise _Uncacheable
        tensors = {**module._parameters, **module._buffers}
        fields: dict[str, object] = {
            "id": self._identity(module),
            "training": module.training,
            "tensors": {name: self._tensor(tensor) for name, tensor in tensors.items() if tensor is not None},
        }
        if isinstance(module, CachedForwardMixin):
            # The graph of a cached submodule is part of this one, and may be freed through another output.
            fields["resets"] = _slot_of(module).resets
            if getattr(module._fingerprint_state, "__func__", None) is not CachedForwardMixin._fingerprint_state:
                fields.update(self._extra_state(module))
        return fields

    def _extra_state(self, module: CachedForwardMixin) -> dict[str, object]:
        # TorchRef's modules name another module's output by its address, which the next output may have as well.
        outputs: list[object] = []
        with _outputs_go_to(outputs):
            state = module._fingerprint_state()
        return {"state": self._argument(state), "reads": tuple(map(self._argument, outputs))}

    def _argument(self, value: Any) -> object:
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind in _NAMED_BY_REPR:
            return {"repr": repr(value)}
        if isinstance(value, enum.Enum):
            return {"id": self._identity(value)}
        if kind is dict:
            return {"dict": tuple(map(self._argument, value.items()))}
        if kind in (tuple, list) or pytree.is_namedtuple_instance(value):
            return {"type": self._identity(kind), "items": tuple(map(self._argument, value))}
        raise _Uncacheable


class _Output:
    """What `forward` returned, taken apart so that each caller gets containers of its own."""

    def __init__(self, output: object, call: _Call, slot: _Slot) -> None:
        self.leaves, self.structure = pytree.tree_flatten(output)
        self.tensors = [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]
        self._fingerprint = ParameterFingerprint(self.tensors)
        self._named = [weakref.ref(each) for each in call.named]
        self._slot = weakref.ref(slot)

    def can_be_kept(self) -> bool:
        """Not if a leaf could change unseen, or hide a tensor from the backward hooks."""
        return all(
            has_state(leaf) if isinstance(leaf, torch.Tensor) else isinstance(leaf, (*_SCALARS, *_NAMED_BY_REPR))
            for leaf in self.leaves
        )

    def is_intact(self) -> bool:
        """Whether no caller has changed it, and each `id` in its key still means the same object."""
        return self._fingerprint.matches(self.tensors) and all(each() is not None for each in self._named)

    def equals(self, other: _Output) -> bool:
        """For verify mode. An output that would not have been served is no mismatch, and makes way for the next."""
        if not (self.is_intact() and other.is_intact()):
            if (slot := self._slot()) is not None:
                slot.reset()
            return True

        def same(a: object, b: object) -> bool:
            if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
                return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())
            return type(a) is type(b) and a == b

        return self.structure == other.structure and all(map(same, self.leaves, other.leaves))


#: Holds the last output of every module, for `stats()`, `report()` and `on_event()`.
forward_cache: Cache[_Output] = Cache("torch.forward", max_entries=None, equal=_Output.equals)


class _Slot:
    """One module's place in the cache."""

    def __init__(self) -> None:
        self.owner = forward_cache.new_owner(max_entries=1)
        self.resets = 0
        self.last: Callable[[], _Output | None] = lambda: None

    def reset(self) -> None:
        self.resets += 1
        self.owner.clear()

    def reset_on_backward(self, tensors: Iterable[torch.Tensor]) -> None:
        # Weak: the garbage collector cannot see a cycle that passes through a graph.
        slot = weakref.ref(self)

        def hook(_: object) -> None:
            if (alive := slot()) is not None:
                alive.reset()

        for node in {tensor.grad_fn for tensor in tensors}:
            if node is not None:
                node.register_prehook(hook)

    def get_or_compute(self, call: _Call, forward: Callable[[], Any], refresh: bool = False) -> Any:
        with forward_cache.acquire(call.key, owners=[self.owner], refresh=refresh) as ticket:
            if not ticket.hit:
                before = call.random_state()
                result = forward()
                output = _Output(result, call, self)
                if output.can_be_kept() and call.random_state() == before:
                    self.reset_on_backward(output.tensors)
                    self.last = weakref.ref(ticket.publish(output))
                else:
                    self.reset()
                return result
            output = ticket.value
        if output.is_intact():
            return pytree.tree_unflatten(output.leaves, output.structure)
        return self.get_or_compute(call, forward, refresh=True)


# Outside the modules, so that no way of copying or pickling one meets its slot. By `id`, as a module may define `==`.
_slots: dict[int, _Slot] = {}


def _slot_of(module: object) -> _Slot:
    slot = _slots.get(id(module))
    if slot is None:
        slot = _slots.setdefault(id(module), _Slot())
        weakref.finalize(module, _slots.pop, id(module), None)
    return slot


def _is_observed() -> bool:
    """Whether something records the operations of `forward`, and so needs them to run."""
    return bool(
        torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._autograd._top_saved_tensors_default_hooks(True)  # Activation checkpointing.
        or torch.autograd.forward_ad._current_level >= 0
        or _has_any_global_hook()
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


def _serve(module: torch.nn.Module, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    slot = _slot_of(module)
    # An output of inference mode has no version, so a caller could change it unseen.
    if not (_is_switched_off() or torch.is_inference_mode_enabled() or _is_observed()):
        try:
            call = _Call(module, args, kwargs)
        except _Uncacheable:
            pass
        else:
            return slot.get_or_compute(call, lambda: run(*args, **kwargs))
    slot.reset()
    return run(*args, **kwargs)


class CachedForwardMixin:
    """Returns a module's last output, graph and all, while its parameters, buffers, inputs and modes are unchanged.

    List it before `nn.Module`. A backward pass through the output drops it. A call that could not be repeated exactly,
    such as one that draws random numbers, runs each time. Writes through `.data` or NumPy are not seen: call
    `reset_forward_cache()` after them. Plain attributes are seen only if `_fingerprint_state` returns them.
    """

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
        if (outputs := _reads.outputs) is None:
            return _serve(self, run, args, kwargs)
        with _outputs_go_to(None):  # The modules that this one calls are behind its own key.
            output = _serve(self, run, args, kwargs)
        outputs.append(output)
        return output

    def _fingerprint_state(self) -> tuple[Any, ...]:
        """Override it to add what else `forward` reads: `(*super()._fingerprint_state(), self.scale)`.

        The items may be whatever an argument may be. Parameters and buffers are in the key without it.
        """
        return ()

    @property
    def _fwd_cached_output(self) -> Any:
        """The output that is kept, or None. TorchRef's tests look for it under this name."""
        output = _slot_of(self).last()
        return None if output is None else pytree.tree_unflatten(output.leaves, output.structure)

    def reset_forward_cache(self: Any) -> None:
        """Drops the last output of this module and of its submodules."""
        for module in self.modules():
            if isinstance(module, CachedForwardMixin):
                _slot_of(module).reset()

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """Behind `to()` and its kin. A graph that is kept would hold the old tensors, and their gradients' types."""
        self.reset_forward_cache()
        return super()._apply(*args, **kwargs)  # type: ignore[misc]
