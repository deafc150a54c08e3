"""How a PyTorch tensor is described to the library, and how a change of one is noticed."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from .. import _native
from .._native import Fingerprint, TensorState

# DLPack's numbers.
DEVICE_TYPES = {"cpu": 1, "cuda": 2, "mps": 8, "xpu": 14}
_DTYPES = {
    dtype: (code, 8 * dtype.itemsize)
    for code, dtypes in {
        0: (torch.int8, torch.int16, torch.int32, torch.int64),
        1: (torch.uint8, torch.uint16, torch.uint32, torch.uint64),
        2: (torch.float16, torch.float32, torch.float64),
        4: (torch.bfloat16,),
        5: (torch.complex32, torch.complex64, torch.complex128),
        6: (torch.bool,),
    }.items()
    for dtype in dtypes
}
_UNKNOWN = TensorState(0, (1, 0), (1, 8), (), (), version=None, storage=0)
_WORDS = {1: torch.uint8, 2: torch.int16}
_WORDS_AT_ONCE = 1 << 22
# The odd constants of SplitMix64, as signed numbers.
_STEP, _MIXERS = -0x61C8864680B583EB, (-0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15)

# An address is given out again, and a serial number is not. A storage keeps its Python object for as long as it lives.
_serials: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()
_next_serial = itertools.count(1).__next__


def _is_dense(tensor: torch.Tensor) -> bool:
    """Whether one storage holds all that the tensor is. A subclass may keep anything elsewhere."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not tensor.is_nested
        and torch._C._has_storage(tensor)
    )


def _fits_its_storage(tensor: torch.Tensor) -> bool:
    """Not so after the storage was resized under it, as FSDP does to free a parameter."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    end = (int(tensor.storage_offset()) + last + 1) * tensor.element_size()
    return end <= tensor.untyped_storage().nbytes() or not tensor.numel()


def has_state(tensor: torch.Tensor) -> bool:
    """Whether a change of the tensor can be seen."""
    return (
        _is_dense(tensor)
        and not tensor.is_inference()
        and tensor.dtype in _DTYPES
        and tensor.device.type in DEVICE_TYPES
        and _fits_its_storage(tensor)
    )


def device_checksum(tensor: torch.Tensor) -> int:
    """Computed where the tensor lies, so that only one number crosses the bus."""
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous().as_strided((tensor.numel(),), (1,))
    words = flat.view(_WORDS.get(flat.element_size(), torch.int32))
    total = torch.zeros((), dtype=torch.int64, device=words.device)
    for start in range(0, len(words), _WORDS_AT_ONCE):
        part = words[start : start + _WORDS_AT_ONCE]
        mixed = torch.arange(start, start + len(part), device=words.device).mul_(_STEP).add_(part)
        for mixer in _MIXERS:
            mixed.bitwise_xor_(mixed >> 31).mul_(mixer)
        total += mixed.sum()
    return int(total) % 2**64


def _checksum(tensor: torch.Tensor) -> int | None:
    """None if the library reads the tensor itself."""
    return None if tensor.is_cpu else device_checksum(tensor)


def state_of(tensor: torch.Tensor, *, compare_content: bool = True) -> TensorState:
    """The tensor's state, for a key or a fingerprint. If its changes cannot be seen, one that matches nothing.

    With `compare_content=False` it reads no data, and so overlooks a write through `.data`, NumPy or DLPack.
    """
    if not has_state(tensor):
        return _UNKNOWN
    device = tensor.device
    state = TensorState(
        tensor.data_ptr(),
        (DEVICE_TYPES[device.type], device.index or 0),
        _DTYPES[tensor.dtype],
        tensor.shape,
        tensor.stride(),
        version=tensor._version,
        storage=_serials.setdefault(tensor.untyped_storage(), _next_serial()),
        flags=tensor.requires_grad | tensor.is_conj() << 1 | tensor.is_neg() << 2,
    )
    return state.with_content(_checksum(tensor)) if compare_content else state


class ParameterFingerprint:
    """The states of some tensors at one moment. It keeps none of them alive, and is false if there were none."""

    __module__ = "kilncache.torch"  # Saved models name it.
    __slots__ = ("_compare_content", "_taken")

    def __init__(self, params: Iterable[torch.Tensor] = (), *, compare_content: bool = True) -> None:
        self._compare_content = compare_content
        self._taken = Fingerprint(self._states(params))

    def _states(self, params: Iterable[torch.Tensor]) -> list[TensorState]:
        return [state_of(tensor, compare_content=self._compare_content) for tensor in params]

    def matches(self, params: Iterable[torch.Tensor]) -> bool:
        """Whether these are the same tensors, in the same order, and all unchanged."""
        return self._taken.matches(self._states(params))

    def __bool__(self) -> bool:
        return bool(self._taken)

    def __reduce__(self) -> tuple[type[ParameterFingerprint], tuple[()]]:
        """A module that holds one can be copied or pickled. The copy has other tensors, so its fingerprint is empty."""
        return type(self), ()


_steps = 0
_PLACE = operator.attrgetter("_version"), torch.Tensor.data_ptr, torch.Tensor.untyped_storage


class Watch:
    """Tells that `state_of` still gives the same for some tensors, without describing them again.

    Each must have a state, and be listed once. It holds none of them alive.
    """

    def __init__(self, tensors: list[torch.Tensor], compare_content: bool) -> None:
        def describe(value: object) -> tuple[bool, tuple[object, ...]]:
            if isinstance(value, torch.UntypedStorage):
                return True, (torch.UntypedStorage.nbytes,) if compare_content else ()
            return (False, (...,)) if value is tensors else (True, _PLACE)

        self._steps, self._tensors = _steps, list(map(weakref.ref, tensors))
        # Dynamo's check of type, dispatch keys, dtype, device, requires_grad, sizes and strides.
        self._same_kind = torch._C._dynamo.guards.TensorGuards(
            *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        ).check
        self._same_place = _native.Snapshot(tensors, describe).holds
        self.states = self._unread = [state_of(each, compare_content=False) for each in tensors]
        self._serials = [_serials.get(each.untyped_storage()) for each in tensors]
        self._versions = None
        if compare_content:
            self.states = list(map(TensorState.with_content, self._unread, map(_checksum, tensors)))
            self._versions = [state.version for state in self.states]

    def holds(self) -> bool:
        tensors: list[Any] = [each() for each in self._tensors]
        if not (self._same_kind(*tensors) and self._same_place(tensors)):
            return False
        if (steps := _steps) != self._steps:
            if self._serials != [_serials.get(each.untyped_storage()) for each in tensors]:
                return False
            self._steps = steps
        return self._versions is None or self._versions == list(
            map(_native.content_version, self._unread, map(_checksum, tensors))
        )


def _renumber_after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """For checks of versions alone, which a fused step leaves as they are.

    Raising them here would change which backward passes autograd allows.
    """
    global _steps
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if (parameter.requires_grad or parameter.grad is not None) and _is_dense(parameter):
                _serials.pop(parameter.untyped_storage(), None)
    _steps += 1


register_optimizer_step_post_hook(_renumber_after_step)
