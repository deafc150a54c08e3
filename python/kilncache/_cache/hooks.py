"""How a cache treats its values, and where it gets threads. The extension calls these by name."""

import _thread
from collections.abc import Callable
from typing import Any

from .. import _native
from .directory import Directory
from .parts import parts


class Hooks:
    """The user's hooks, and for those left out, what suits `bytes`."""

    def __init__(self, **hooks: Callable[..., Any] | None) -> None:
        if (hooks["serialize"] is None) != (hooks["deserialize"] is None):
            raise TypeError("pass both serialize and deserialize, or neither")
        for name, hook in hooks.items():
            if callable(hook):
                setattr(self, name, hook)
            elif hook is not None:
                raise TypeError(f"{name} must be callable, not {type(hook).__name__}")
        self._serializes = hooks["serialize"] is not None

    def spawn(self, task: Callable[[], None]) -> object:
        # `threading.Thread.start` would wait for the thread to run.
        return _thread.start_new_thread(task, ())

    def serialize(self, value: object) -> bytes:
        if type(value) is not bytes:
            raise TypeError(f"a {type(value).__name__} is not bytes: give the cache serialize and deserialize")
        return value

    def deserialize(self, data: bytes) -> object:
        return data

    def weigh(self, value: object) -> int:
        return len(value) if type(value) is bytes else 0

    def directories_in(self, value: object) -> list[_native.Directory]:
        """A hit checks that these still have their files. It is only asked while the process has a directory."""
        return [part._handle for part in parts(value) if isinstance(part, Directory)]

    def equal(self, a: object, b: object) -> bool:
        if self._serializes:
            return self.serialize(a) == self.serialize(b) or (a == b) is True
        # Equality by identity would call every rebuilt value a mismatch. An exception leaves it unverified.
        if type(a).__eq__ is object.__eq__ and a is not b:
            raise TypeError(f"a {type(a).__name__} compares by identity: give the cache equal")
        return a == b
