"""Rejects an entry whose executable loads and then fails at its first call, so that the next start compiles it.

Nothing tells a bad executable from a bad argument for certain. Rejecting a sound entry costs one compile.
"""

from __future__ import annotations

import atexit
import contextvars
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .._adapters.adapter import Call
from .._adapters.claims import assigned

# What JAX and XLA say of errors that are the program's own.
_NO_FAULT_OF_THE_ENTRY = re.compile(
    "MemoryError|RESOURCE_EXHAUSTED|FloatingPointError|deleted|donate|Callback|Disallowed"
)


class Suspect(NamedTuple):
    """An executable that came from the cache."""

    reject: Callable[[], object]
    #: Whether its runs end without help from another process.
    is_local: bool

    def judge(self, error: Exception) -> None:
        if not _NO_FAULT_OF_THE_ENTRY.search(f"{type(error).__name__}: {error}"):
            self.reject()


_loaded: contextvars.ContextVar[list[Suspect]] = contextvars.ContextVar("loaded")
# First runs that were dispatched, each with the process and a token that will have its outcome.
_dispatched: list[tuple[int, Suspect, Any]] = []


def note_load(suspect: Suspect) -> None:
    _loaded.get([]).append(suspect)


def watch(call: Call) -> Any:
    """Replaces `from_hlo`, which gets an executable, reads its shardings and layouts, and wraps it for calls."""
    loaded: list[Suspect] = []
    try:
        with assigned(_loaded, loaded):
            wrapped = call.proceed()
    except Exception as error:
        for suspect in loaded:
            suspect.judge(error)
        raise
    if loaded:
        build = wrapped.build_unsafe_call
        wrapped.build_unsafe_call = lambda: _put_on_trial(build(), loaded[-1])
    return wrapped


def _put_on_trial(caller: Any, suspect: Suspect) -> Any:
    """Changes one of JAX's `ExecuteReplicated` until a call has succeeded. Later calls run none of our code."""
    own: Any = type(caller)

    def call(self: Any, *arguments: Any) -> Any:
        try:
            results = own.__call__(self, *arguments)
        except Exception as error:
            suspect.judge(error)
            raise
        self.__class__ = own
        if isinstance(executable := self.xla_executable, _Followed):
            self.xla_executable = executable.executable
        return results

    caller.__class__ = type(own.__name__, (own,), {"__slots__": (), "__call__": call})
    if suspect.is_local:
        caller.xla_executable = _Followed(caller.xla_executable, suspect)
    return caller


class _Followed:
    """An executable whose runs leave their tokens in `_dispatched`."""

    def __init__(self, executable: Any, suspect: Suspect) -> None:
        self.executable, self._suspect = executable, suspect

    def __getattr__(self, name: str) -> Any:
        return getattr(self.executable, name)

    def execute_sharded(self, arguments: Any, with_tokens: bool = False) -> Any:
        results = self.executable.execute_sharded(arguments, with_tokens=True)
        # If JAX asks for the token, the program has effects, whose errors are its own.
        if not with_tokens:
            _dispatched.append((os.getpid(), self._suspect, results.consume_token()))
        return results


@atexit.register
def judge_dispatched() -> None:
    """A run's error comes after the call has returned, and waiting for it there would stall the program."""
    is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    causes: list[str] = []
    while _dispatched and not is_interrupted:
        process, suspect, token = _dispatched.pop(0)
        try:
            if process == os.getpid():
                token.block_until_ready()
        except Exception as error:
            # A run that is given a failed result fails too, and quotes that error after a status code of its own.
            if not any(cause in str(error) for cause in causes):
                causes.append(str(error).split(": ", 1)[-1])
                suspect.judge(error)
