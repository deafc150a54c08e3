"""The forward cache, which returns a module's last output while nothing that it depends on has changed."""

from __future__ import annotations

import contextlib
import enum
import struct
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.nn.modules.module import _has_any_global_hook
from torch.overrides import _get_current_function_mode_stack
from torch.utils import _pytree as pytree
from torch.utils._device import DeviceContext

from .. import _native
from .._cache.cache import Cache
from .._cache.request import settings
from .._native import Fingerprint
from ._state import DEVICE_TYPES, Watch, has_state, state_of

_SCALARS = (type(None), bool, int, float, str, bytes)
_NAMED_BY_REPR = (complex, torch.dtype, torch.device, torch.Size)
# Ends the outline of a module or an argument that contains itself.
_MOST_OUTLINED = 1_000_000


class ParameterFingerprint:
    """The states of some tensors at one moment. It keeps none of them alive, and is false if there were none."""

    __module__ = "kilncache.torch"  # Saved models name it.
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


def _has_extra_state(module: CachedForwardMixin) -> bool:
    return getattr(module._fingerprint_state, "__func__", None) is not CachedForwardMixin._fingerprint_state


def _extra_state(module: CachedForwardMixin) -> tuple[object, tuple[object, ...]]:
    # TorchRef's modules name another module's output by its address, which the next output may have as well.
    outputs: list[object] = []
    with _outputs_go_to(outputs):
        return module._fingerprint_state(), tuple(outputs)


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
            if _has_extra_state(module):
                fields["state"], fields["reads"] = map(self._argument, _extra_state(module))
        return fields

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


_Outline = tuple[list[object], list[torch.Tensor]]


def _outline(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Outline | None:
    """What `_Call` reads, in a form that is quick to make and to compare, and the tensors whose states it would add."""
    is_grad_enabled = torch.is_grad_enabled()
    facts: list[object] = [is_grad_enabled and threading.get_ident(), torch.get_default_dtype(), len(args), *kwargs]
    tensors: list[torch.Tensor] = []
    if torch._C._len_torch_function_stack():
        return None
    if torch._C._is_any_autocast_enabled() or torch.is_autocast_enabled("mps"):
        facts += [torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) for device in DEVICE_TYPES]
    values, modules = [*args, *kwargs.values()], [module]
    for each in modules:
        fields = each.__dict__
        if (
            fields["_forward_hooks"]
            or fields["_forward_pre_hooks"]
            or fields["_backward_hooks"]
            or fields["_backward_pre_hooks"]
        ):
            return None
        facts += id(each), each.training
        for members, found in (
            (fields["_parameters"], tensors),
            (fields["_buffers"], tensors),
            (fields["_modules"], modules),
        ):
            if members:
                for name, member in members.items():
                    if member is not None:
                        facts.append(name)
                        found.append(member)
            facts.append(None)
        if isinstance(each, CachedForwardMixin):
            facts.append(_slot_of(each).resets)
            if _has_extra_state(each):
                values.append(_extra_state(each))
        if len(modules) > _MOST_OUTLINED:
            return None
    for value in values:
        kind = type(value)
        facts.append(id(kind))
        if isinstance(value, torch.Tensor):
            tensors.append(value)
        elif kind is float or kind is complex:
            facts.append(struct.pack("dd", value.real, value.imag))
        elif kind in _SCALARS or kind in _NAMED_BY_REPR:
            facts.append(value)
        elif isinstance(value, enum.Enum):
            facts.append(id(value))
        elif kind in (dict, tuple, list) or pytree.is_namedtuple_instance(value):
            facts.append(len(value))
            values += value.items() if kind is dict else value
        else:
            return None
        if len(values) > _MOST_OUTLINED:
            return None
    return facts, tensors


class _Output:
    """What `forward` returned, taken apart so that each caller gets containers of its own."""

    def __init__(self, output: object, call: _Call, slot: _Slot) -> None:
        self.leaves, self.structure = pytree.tree_flatten(output)
        self.tensors = [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]
        self._fingerprint = ParameterFingerprint(self.tensors)
        self._is_leaf = self.structure.is_leaf()
        self._deaths: list[object] = []
        self._named = [weakref.ref(each, self._deaths.append) for each in call.named]
        self._slot = weakref.ref(slot)

    def can_be_kept(self) -> bool:
        """Not if a leaf could change unseen, or hide a tensor from the backward hooks."""
        return all(
            has_state(leaf) if isinstance(leaf, torch.Tensor) else isinstance(leaf, (*_SCALARS, *_NAMED_BY_REPR))
            for leaf in self.leaves
        )

    def is_intact(self) -> bool:
        """Whether no caller has changed it, and each `id` in its key still means the same object."""
        return self._fingerprint.matches(self.tensors) and self.names_are_alive()

    def names_are_alive(self) -> bool:
        return not self._deaths

    def assemble(self) -> Any:
        return self.leaves[0] if self._is_leaf else pytree.tree_unflatten(self.leaves, self.structure)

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


class _Guard(NamedTuple):
    """While a call has this outline and the watch holds, it has this key, and the output is as it was returned."""

    facts: list[object]
    watch: Watch
    key: _native.BuiltKey
    output: Callable[[], _Output | None]


class _Slot:
    """One module's place in the cache."""

    def __init__(self) -> None:
        self.owner = forward_cache.new_owner(max_entries=1)
        self.resets = 0
        self.last: Callable[[], _Output | None] = lambda: None
        self._guard: _Guard | None = None
        self._request = settings({"owners": [self.owner]})

    def guarded_output(self, facts: list[object], tensors: list[torch.Tensor]) -> _Output | None:
        """The hit, if it can be found without making the key."""
        guard = self._guard
        if guard is None or guard.facts != facts or (output := guard.output()) is None:
            return None
        is_unchanged = output.names_are_alive() and guard.watch.holds(tensors + output.tensors)
        return output if is_unchanged and forward_cache._handle.probe(guard.key, self._request) is output else None

    def guard(self, call: _Call, output: _Output, facts: list[object], tensors: list[torch.Tensor]) -> None:
        """Only after a hit, so that a module whose calls all miss pays nothing for it."""
        self._guard = _Guard(facts, Watch(tensors + output.tensors), _native.BuiltKey(call.key), weakref.ref(output))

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

    def get_or_compute(
        self, call: _Call, forward: Callable[[], Any], outline: _Outline | None, refresh: bool = False
    ) -> Any:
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
            if outline is not None:
                self.guard(call, output, *outline)
            return output.assemble()
        return self.get_or_compute(call, forward, outline, refresh=True)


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
        outline = _outline(module, args, kwargs)
        if outline is not None and (output := slot.guarded_output(*outline)) is not None:
            return output.assemble()
        try:
            call = _Call(module, args, kwargs)
        except _Uncacheable:
            pass
        else:
            return slot.get_or_compute(call, lambda: run(*args, **kwargs), outline)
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
        return None if output is None else output.assemble()

    def reset_forward_cache(self: Any) -> None:
        """Drops the last output of this module and of its submodules."""
        for module in self.modules():
            if isinstance(module, CachedForwardMixin):
                _slot_of(module).reset()

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """Behind `to()` and its kin. A graph that is kept would hold the old tensors, and their gradients' types."""
        self.reset_forward_cache()
        return super()._apply(*args, **kwargs)  # type: ignore[misc]
