"""How a PyTorch tensor is described to the library. Nothing here reads a tensor's data."""

from __future__ import annotations

import itertools
import weakref

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from .._native import TensorState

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


def has_state(tensor: torch.Tensor) -> bool:
    """Whether a change of the tensor can be seen."""
    return (
        _is_dense(tensor)
        and not tensor.is_inference()
        and tensor.dtype in _DTYPES
        and tensor.device.type in DEVICE_TYPES
    )


def state_of(tensor: torch.Tensor) -> TensorState:
    """The tensor's state, for a key or a fingerprint. If its changes cannot be seen, one that matches nothing."""
    if not has_state(tensor):
        return _UNKNOWN
    device = tensor.device
    return TensorState(
        tensor.data_ptr(),
        (DEVICE_TYPES[device.type], device.index or 0),
        _DTYPES[tensor.dtype],
        tensor.shape,
        tensor.stride(),
        version=tensor._version,
        storage=_serials.setdefault(tensor.untyped_storage(), _next_serial()),
        flags=tensor.requires_grad | tensor.is_conj() << 1 | tensor.is_neg() << 2,
    )


_steps = 0


class Watch:
    """Tells that `state_of` still gives the same for some tensors, in a fifth of the time that calling it takes.

    It holds none of them alive. It may see a change where there is none.
    """

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self._steps = _steps
        # Dynamo's check of type, dispatch keys, dtype, device, requires_grad, sizes and strides.
        self._same_kind = torch._C._dynamo.guards.TensorGuards(
            *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        ).check
        self._known = [
            (weakref.ref(each), each._version, each.data_ptr(), weakref.ref(each.untyped_storage())) for each in tensors
        ]

    def holds(self, tensors: list[torch.Tensor]) -> bool:
        if self._steps != _steps or len(tensors) != len(self._known) or not self._same_kind(*tensors):
            return False
        for now, (tensor, version, address, storage) in zip(tensors, self._known):  # noqa: B905
            if (
                id(now) != id(tensor())
                or now._version != version
                or now.data_ptr() != address
                or now.untyped_storage() is not storage()
            ):
                return False
        return True


def _renumber_after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A fused step leaves versions alone. Raising them here would change which backward passes autograd allows."""
    global _steps
    _steps += 1
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if (parameter.requires_grad or parameter.grad is not None) and _is_dense(parameter):
                _serials.pop(parameter.untyped_storage(), None)


register_optimizer_step_post_hook(_renumber_after_step)
