"""An adapter's entries, and the claim that it holds on one while its framework compiles."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import Any, TypeVar

from .. import _native
from .._cache.cache import Cache
from .._cache.log import warn
from .._cache.request import settings
from .._cache.store import Location, Store
from .._cache.ticket import Name, Ticket
from .._native import CycleError, WouldCompileError
from .adapter import open_cache

T = TypeVar("T")


class CallingThread(Executor):
    """With this executor, a prefetch has ended by the time that it returns."""

    def submit(self, task: Any, /, *_: Any, **__: Any) -> Any:
        task()


class Peeker:
    """Reads an entry on the chance that it is there. A miss is neither counted nor explained."""

    def __init__(self, name: str, compat: str, location: Store | Location | None) -> None:
        self._open = functools.partial(open_cache, name, compat, location, executor=CallingThread())

    @functools.cached_property
    def _cache(self) -> Cache[bytes]:
        return self._open()

    def __call__(self, key: object) -> bytes | None:
        self._cache.prefetch([key])
        found: bytes | None = self._cache._handle.probe(key, settings({}))
        self._cache.erase(key, memory_only=True)
        return found


class Entries:
    """An adapter's cache. By default it keeps nothing in memory, since the framework keeps what it has loaded."""

    cache: Cache[bytes]
    compat: str
    peek: Peeker
    released: Callable[[object], bytes | None]
    """Reads what an earlier release has stored, if that had another compat."""

    def open(
        self,
        name: str,
        compat: str,
        location: Store | Location | None,
        *,
        max_entries: int = 0,
        released_compat: str | None = None,
    ) -> Cache[bytes]:
        self.cache, self.compat = open_cache(name, compat, location, max_entries=max_entries), compat
        self.peek = Peeker(name, compat, location)
        self.released = Peeker(name, released_compat, location) if released_compat else lambda _: None
        return self.cache

    @contextlib.contextmanager
    def claim(self, *, wait: bool = True) -> Iterator[Claim]:
        """After an error the claim is abandoned and not failed, so that each waiter sees the framework's own."""
        claim = Claim(self, wait)
        try:
            yield claim
        finally:
            claim.release()

    def get_or_build(
        self,
        key: object,
        load: Callable[[bytes], T],
        build: Callable[[], T],
        save: Callable[[T], bytes | None],
        released: Iterable[object] = (),
    ) -> T:
        """For a compile that is one call. `load` must not return None."""
        with self.claim() as claim:
            if (loaded := claim.load(key, load, released=released)) is not None:
                return loaded
            built = build()
            claim.publish(lambda: save(built))
            return built


class Claim:
    """The lookup of one compile, and then its turn to build."""

    def __init__(self, entries: Entries, wait: bool) -> None:
        self.ticket: Ticket[bytes] | None = None
        self.has_declined = False
        self._cache, self._released, self._wait = entries.cache, entries.released, wait
        self._key: object = None
        self._was_found = False
        self._since = self._seconds = 0.0
        self._passing: _native.Ticket | None = None

    def load(
        self,
        key: object,
        load: Callable[[bytes], T | None],
        *,
        guard: Callable[[bytes], bool] | None = None,
        roots: Iterable[Name] = (),
        wait: bool = True,
        released: Iterable[object] = (),
    ) -> T | None:
        """What `load` makes of an entry. It gives None for one that is for others, and raises for a broken one.

        Without a result, it is this claim's turn. It waits for a peer only if both `wait` and the claim allow that.
        `released` has the keys under which earlier releases stored the same.
        """
        self.release()
        self._key, self._was_found, self.has_declined = key, False, False
        loaded: T | None = None

        def is_mine(data: bytes) -> bool:
            nonlocal loaded
            loaded = load(data)
            self.has_declined |= loaded is None
            return loaded is not None

        def is_released() -> bool:
            for data in filter(None, map(self._released, released)):
                with contextlib.suppress(Exception):
                    if is_mine(data):
                        self.publish_found(data)
                        return True
            return False

        wait &= self._wait
        try:
            ticket = self._cache.acquire(key, load=is_mine, guard=guard, roots=roots, wait_for_peers=wait)
        except CycleError:  # The compile has come to need itself.
            return None
        except WouldCompileError:
            if is_released():
                return loaded
            raise
        self._was_found, self.ticket = ticket.hit, None if ticket.hit else ticket
        self._since = time.monotonic()
        return loaded if ticket.hit or is_released() else None

    def pass_through(self, function: str, why: str) -> None:
        """For a compile that no entry can stand for. It is counted and timed, and `KILN_NO_COMPILE` refuses it."""
        self.release()
        self._key, label = None, {"function": function, "passes_through_because": why}
        self._passing = self._cache._handle.pass_through(label, settings({}))

    def publish(self, save: Callable[[], bytes | None], guard: bytes = b"") -> None:
        """Stores what was built for the last key, also after `release`. It replaces an entry that was of no use."""
        try:
            if self._key is None or (data := save()) is None:
                return
            if guard and (ticket := self.ticket or self._take_turn_again(guard)) is not None:
                ticket.depends_on_guard(guard)
                ticket.publish(data)
            elif self.ticket is not None:
                self.ticket.publish(data)
            elif not guard:
                self._cache.put(self._key, data, refresh=self._was_found)
        except Exception as error:
            warn(f"a compile's result is not stored: {type(error).__name__}: {error}")
        finally:
            self.release()

    def publish_found(self, data: bytes) -> None:
        """Stores an entry that came from elsewhere, which counts as no build."""
        self.release()
        self.publish(lambda: data)

    def _take_turn_again(self, guard: bytes) -> Ticket[bytes] | None:
        """Only a ticket takes a guard. None if a peer has stored the same meanwhile."""
        ticket = self._cache.acquire(
            self._key,
            guard=guard.__eq__,
            load=lambda _: not self.has_declined,
            refresh=self._was_found,
            wait_for_peers=False,
        )
        if ticket.hit:
            return None
        ticket.set_cost(self._seconds)
        return ticket

    def release(self) -> None:
        if (passing := self._passing) is not None:
            self._passing = None
            passing.abandon()
        if (ticket := self.ticket) is not None:
            self.ticket, self._seconds = None, time.monotonic() - self._since
            ticket.abandon()


@contextlib.contextmanager
def assigned(variable: contextvars.ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
