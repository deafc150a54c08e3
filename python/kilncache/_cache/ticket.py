"""The duty to build a key, and telling it what the build reads."""

from __future__ import annotations

import contextvars
import os
from types import TracebackType
from typing import Generic, TypeVar

from .. import _native
from .units import duration

V = TypeVar("V")
Name = str | bytes | os.PathLike[str] | os.PathLike[bytes]

# The tickets whose `with` blocks this thread or task is in, innermost last.
entered: contextvars.ContextVar[tuple[_native.Ticket, ...]] = contextvars.ContextVar("entered", default=())


class Build:
    """A build in progress. What it is told becomes part of its entry, which is then used only where all of that holds.

    If something cannot be read, or changes during the build, the value is returned and not kept.
    """

    def __init__(self, duty: _native.Ticket | None) -> None:
        self._duty = duty

    @staticmethod
    def current() -> Build:
        """The innermost build that this thread or task is running, such as that of `get_or_create` or `@cached`."""
        return Build(next((duty for duty in reversed(entered.get()) if duty.is_open()), None))

    def depends_on_file(self, path: Name) -> None:
        """The build read this file. It is compared by content."""
        self._tell("file", path)

    def depends_on_absence(self, path: Name) -> None:
        """The build looked for this path, and found nothing there."""
        self._tell("absence", path)

    def depends_on_listing(self, folder: Name) -> None:
        """The build listed the names in this folder."""
        self._tell("listing", folder)

    def depends_on_variable(self, name: str | bytes) -> None:
        """The build reads this environment variable, which may be unset. Its value at this call counts."""
        self._tell("variable", name)

    def depends_on_program(self, name: Name) -> None:
        """The build ran this program, as found on `PATH`, or did not find it there."""
        self._tell("program", name)

    def depends_on_depfile(self, path: Name, directory: Name = "") -> None:
        """The build read each file that a compiler's `-MD` lists. Relative names in the list start at `directory`."""
        self._tell("depfile", path, directory)

    def depends_on_guard(self, guard: bytes) -> None:
        """The value is right only under a condition of your own, which a request's `guard` judges from these bytes."""
        self._tell("guard", guard)

    def ignore(self, path: Name) -> None:
        """The build makes this file or folder itself, so nothing at or below it is a dependency."""
        self._tell("ignore", path)

    def _tell(self, kind: str, name: Name, directory: Name = "") -> None:
        _native.tell(self._miss(), kind, os.fsencode(name), os.fsencode(directory))

    def _miss(self) -> _native.Ticket | None:
        return self._duty


class Ticket(Build, Generic[V]):
    """The outcome of `Cache.acquire`: a hit, or the duty to build the key.

    Use it in a `with` block. An exception fails the build, and leaving without `publish` abandons it. Either way one
    waiter takes over.
    """

    def __init__(self, duty: _native.Ticket | None, value: V) -> None:
        super().__init__(duty)
        self._value = value
        self._has_value = duty is None

    @property
    def hit(self) -> bool:
        """Whether the value was there, so that there is nothing to build."""
        return self._duty is None

    @property
    def value(self) -> V:
        """The value, after a hit or `publish`."""
        if not self._has_value:
            raise RuntimeError("this ticket has no value: it missed, and nothing was published")
        return self._value

    def publish(self, value: V) -> V:
        """Caches and stores the value, and wakes the waiters. Returns it, or that of a `put` that came first."""
        self._value = self._miss().publish(value)
        self._has_value = True
        return self._value

    def fail(self, message: str = "") -> None:
        """Reports a failed build. One waiter tries again; if that fails too, the rest get `BuildError`."""
        self._miss().fail(message.replace("\0", " ").encode(errors="replace"))

    def abandon(self) -> None:
        """Ends the build without a verdict. One waiter takes over, and the rest keep waiting."""
        self._miss().abandon()

    def set_cost(self, seconds: float) -> None:
        """Overrides the build time, which is otherwise the ticket's age when it is published."""
        self._miss().set_cost(duration("cost", seconds, per_second=10**9))

    def adopt(self) -> None:
        """Makes the calling thread the builder: for finding cycles, and for inheriting dependencies."""
        self._miss().adopt()

    def __enter__(self) -> Ticket[V]:
        if self._duty is not None:
            entered.set((*entered.get(), self._duty))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._duty is None:
            return
        entered.set(tuple(duty for duty in entered.get() if duty is not self._duty))
        # Ctrl-C and SystemExit say nothing about the build.
        if isinstance(error, Exception):
            self.fail(_describe(error))
        else:
            self.abandon()

    def _miss(self) -> _native.Ticket:
        if self._duty is None:
            raise RuntimeError("this ticket is a hit: there is nothing to build")
        return self._duty


def _describe(error: Exception) -> str:
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:  # A broken __str__ must not replace the builder's exception.
        return type(error).__name__
