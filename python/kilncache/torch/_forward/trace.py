"""Runs `forward`, to learn which functions it enters and whether it changes anything that they read."""

from __future__ import annotations

import contextlib
import sys
import threading
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..._native import Fingerprint, TensorState
from .._state import state_of
from .call import Call, RandomState, Settings, Uncacheable
from .code import Code, Function, Place
from .reach import Reach

# Nothing that these modules read is an input of `forward`, or `Reach` reads it anyway.
_IGNORED = ("torch.nn.modules.module.", "kilncache.", "logging.", "warnings.")
# These run code out of sight: compiled, on other threads, or in other processes.
_OUT_OF_SIGHT = ("torch._dynamo.", "torch.distributed.", "concurrent.", "multiprocessing.", "queue.", "subprocess.")
# A function that mentions one of these reads or writes something that `Reach` cannot compare.
_OUTSIDE = frozenset(
    "open fromfile from_file stat lstat listdir scandir urandom _urandom now utcnow today manual_seed globals "
    "_start_new_thread _start_joinable_thread".split()
)
# Each new function costs a walk. Past both limits, a run only learns the functions, and the next one is kept.
_MOST_NEW_FUNCTIONS, _MOST_VALUES_REREAD = 8, 500_000
_NO_HOOK = "a debugger or a profiler holds the hook that shows which functions run"
UNSEEN_TENSOR = "it uses a tensor whose changes cannot be seen, such as a sparse, inference or subclassed one"


class _Thread(threading.local):
    trace: Trace | None = None


thread = _Thread()


class _Before:
    """What the code could read, as it was before any function that reads it had started."""

    def __init__(self, call: Call, code: Code) -> None:
        self._call, self._new_functions, self._values_reread = call, 0, 0
        #: By the `id` of the tensor.
        self.states: dict[int, tuple[torch.Tensor, TensorState]] = {}
        self.settings = Settings(call)  # Raises under a mode that would see the calls below.
        self._read(code)
        self._random = RandomState(self._reach.tensors)

    def _read(self, code: Code) -> None:
        self._code, self._reach = code, Reach(self._call, code)
        for tensor in self._reach.tensors:
            if id(tensor) not in self.states:
                self.states[id(tensor)] = tensor, self._state_of(tensor)

    def _state_of(self, tensor: torch.Tensor) -> TensorState:
        state = state_of(tensor, compare_content=self._call.module.compare_content)
        if state.version is None:
            raise Uncacheable(UNSEEN_TENSOR)
        return state

    def add(self, place: Place, function: Function) -> None:
        if not self._code.covers(function):
            self._new_functions += 1
            self._values_reread += len(self._reach.snapshot)
            if self._new_functions > _MOST_NEW_FUNCTIONS and self._values_reread > _MOST_VALUES_REREAD:
                raise Uncacheable("it ran many functions for the first time")
            self.check_values()
            self._read(Code({**self._code.functions, place: function}))

    def check_values(self) -> None:
        """Raises if the run has changed a value, or has drawn a random number."""
        if not self._reach.snapshot.holds(self._call):
            raise Uncacheable("it changes a value that it reads, or appends tensors to a list")
        if not self._random.holds():
            raise Uncacheable("it draws random numbers")

    def check_tensors(self, taken: Mapping[int, TensorState]) -> None:
        """Raises if the run has written to a tensor. `taken` are the states that have been taken since."""
        now = [taken.get(at) or self._state_of(tensor) for at, (tensor, _) in self.states.items()]
        if not Fingerprint([state for _, state in self.states.values()]).matches(now):
            raise Uncacheable("it writes to a tensor that it reads")


class Trace:
    """One run of `forward`, which is expected to run the functions of `code`."""

    def __init__(self, call: Call, code: Code, outer: Trace | None) -> None:
        self._call, self._expected, self._outer = call, code.functions, outer
        self.functions: dict[Place, Function] = {}
        #: The outputs of the cached modules that it has called, which their other callers share.
        self.borrowed: list[torch.Tensor] = []
        #: None once it is clear that the run cannot be repeated.
        self.before: _Before | None = None
        #: Why it cannot.
        self.obstacle = ""
        try:
            self.before = _Before(call, code)
        except Uncacheable as error:
            self._give_up(str(error))
        self._entered: set[Place] = set()
        #: Whether some of the run was out of sight, so that `functions` is not all of it.
        self.is_blind = False
        # A debugger or a coverage tool holds the first hook, and a profiler the second.
        self._hook = (sys.gettrace, sys.settrace) if sys.gettrace() is None else (sys.getprofile, sys.setprofile)

    def run(self) -> Any:
        self._start()
        try:
            return self._call.run(*self._call.args, **self._call.kwargs)
        finally:
            self._stop()
            if not self._entered:  # Python calls no hook while one is running, as at a debugger's prompt.
                self._lose_sight(_NO_HOOK)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._stop()
        try:
            yield
        finally:
            self._start()

    def is_running(self, module: object) -> bool:
        return self._call.module is module or (self._outer is not None and self._outer.is_running(module))

    def add(self, functions: Mapping[Place, Function]) -> None:
        for place, function in functions.items():
            self.functions[place] = function
            try:
                if self.before is not None:
                    self.before.add(place, function)
            except Uncacheable as error:
                self._give_up(str(error))
        if self._outer is not None:
            self._outer.add(functions)

    def _start(self) -> None:
        thread.trace, (get, install) = self, self._hook
        if get() is not None:
            self._lose_sight(_NO_HOOK)
        elif not self.is_blind:
            install(self._on_event)

    def _stop(self) -> None:
        thread.trace, (get, install) = None, self._hook
        if get() == self._on_event:
            install(None)
        else:
            self._lose_sight(_NO_HOOK)

    def _give_up(self, obstacle: str) -> None:
        self.before, self.obstacle = None, self.obstacle or obstacle

    def _lose_sight(self, obstacle: str) -> None:
        self.is_blind = True
        self._give_up(obstacle)
        if self._outer is not None:
            self._outer._lose_sight(obstacle)

    def _on_event(self, frame: types.FrameType, event: str, _: object) -> None:
        code, namespace = frame.f_code, frame.f_globals
        place = id(code), id(namespace)
        if place in self._entered or event != "call":
            return
        self._entered.add(place)
        module = f"{namespace.get('__name__')}."
        if module.startswith(_IGNORED):
            return
        if (outside := _OUTSIDE.intersection(code.co_names)) or module.startswith(_OUT_OF_SIGHT):
            self._lose_sight(f"it calls {module}{code.co_name}" + (f", which uses {min(outside)}" if outside else ""))
            self._stop()  # Dynamo would compile this hook.
        else:
            self.add({place: self._expected.get(place) or Function(code, namespace)})
