"""One call of a module, and the modes that it runs in."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from .._state import DEVICE_TYPES, has_state

#: What the items of `Call.modes` are called when a miss is explained.
_MODES = ("grad", "default_dtype", "default_device", "autocast", "backends", "compare_content")
#: Immutable, and described in full by `repr`.
PLAIN = (type(None), bool, int, float, str, bytes, type(...), torch.dtype, torch.device, torch.layout)


class Uncacheable(Exception):
    """The call's output cannot be kept. The message tells the user why."""


class Call(NamedTuple):
    module: Any
    run: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def modes(self) -> tuple[object, ...]:
        is_cast = torch._C._is_any_autocast_enabled() or torch.is_autocast_enabled("mps")
        return (
            # Each thread's backward pass frees the graph, so threads cannot share one.
            torch.is_grad_enabled() and threading.get_ident(),
            torch.get_default_dtype(),
            _default_device() if torch._C._len_torch_function_stack() else _CPU,
            is_cast and [torch.is_autocast_enabled(each) and torch.get_autocast_dtype(each) for each in DEVICE_TYPES],
            (torch._C._get_mkldnn_enabled(), torch._C._get_cudnn_enabled(), torch._C._get_flash_sdp_enabled()),
            self.module.compare_content,
        )

    def key(self, states: list[tuple[torch.Tensor, object]]) -> dict[str, object]:
        """Tells most calls apart, by fields whose names explain a miss."""
        given = {f"args[{at}]": value for at, value in enumerate(self.args)} | self.kwargs
        members = *self.module.named_parameters(), *self.module.named_buffers(), *given.items()
        names = {id(value): name for name, value in members}
        return {
            "modes": dict(zip(_MODES, map(str, self.modes()), strict=True)),
            "arguments": {name: repr(value) if _is_short(value) else "..." for name, value in given.items()},
            # Two tensors in the same state may be different nodes of the graph, or count their versions apart.
            "tensors": {
                names.get(id(tensor), f"tensor {at}"): {"id": id(tensor), "state": state}
                for at, (tensor, state) in enumerate(states)
            },
        }


_CPU = torch.device("cpu")


def _is_short(value: Any) -> bool:
    kind = type(value)
    return abs(value) < 2**64 if kind is int else len(value) < 100 if kind in (str, bytes) else kind in PLAIN


def _default_device() -> torch.device:
    """`set_default_device` and `with torch.device` are function modes. What any other mode does is unknown."""
    if any(type(mode) is not DeviceContext for mode in _get_current_function_mode_stack()):
        raise Uncacheable("it runs under a TorchFunctionMode")
    try:
        probe = torch.empty(0)  # Says which device a plain "cuda" means at this moment.
    except (AssertionError, RuntimeError):  # There is no such device, which `forward` may never notice.
        raise Uncacheable("the default device does not exist") from None
    if not has_state(probe):
        raise Uncacheable(f"the default device is {probe.device}")
    return probe.device


class Settings:
    """The modes of a call, and PyTorch's global settings."""

    def __init__(self, call: Call) -> None:
        self._modes = call.modes()
        # Dynamo's check of the number of threads, deterministic algorithms and reduced precision.
        self._same_globals = torch._C._dynamo.guards.GlobalStateGuard().check

    def hold(self, call: Call) -> bool:
        try:
            return call.modes() == self._modes and self._same_globals()
        except Uncacheable:
            return False


class RandomState:
    """The default generators of the CPU, of the default device and of the devices of some tensors."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self._devices = {_default_device(), *(tensor.device for tensor in tensors)} - {_CPU}
        self._states = self._now()

    def _now(self) -> list[torch.Tensor]:
        return [torch.get_rng_state(), *(torch.get_device_module(each).get_rng_state(each) for each in self._devices)]

    def holds(self) -> bool:
        return all(map(torch.equal, self._states, self._now()))
