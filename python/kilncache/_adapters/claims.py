"""An adapter's entries, and the claim that it holds on one while its framework compiles."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from .._cache.cache import Cache
from .._cache.log import warn
from .._cache.store import Location, Store
from .._cache.ticket import Name, Ticket
from .._native import CycleError
from .adapter import open_cache

T = TypeVar("T")


class Entries:
    """An adapter's cache. It keeps nothing in memory, since the framework keeps what it has loaded."""

    cache: Cache[bytes]
    compat: str

    def open(self, name: str, compat: str, location: Store | Location | None) -> Cache[bytes]:
        self.cache, self.compat = open_cache(name, compat, location, max_entries=0), compat
        return self.cache

    @contextlib.contextmanager
    def claim(self, *, wait: bool = True) -> Iterator[Claim]:
        """After an error the claim is abandoned and not failed, so that each waiter sees the framework's own."""
        claim = Claim(self.cache, wait)
        try:
            yield claim
        finally:
            claim.release()

    def get_or_build(
        self, key: object, load: Callable[[bytes], T], build: Callable[[], T], save: Callable[[T], bytes | None]
    ) -> T:
        """For a compile that is one call. `load` must not return None."""
        with self.claim() as claim:
            if (loaded := claim.load(key, load)) is not None:
                return loaded
            built = build()
            claim.publish(lambda: save(built))
            return built


class Claim:
    """The lookup of one compile, and then its turn to build."""

    def __init__(self, cache: Cache[bytes], wait: bool) -> None:
        self.ticket: Ticket[bytes] | None = None
        self.has_declined = False
        self._cache, self._wait = cache, wait
        self._key: object = None
        self._was_found = False

    def load(
        self,
        key: object,
        load: Callable[[bytes], T | None],
        *,
        guard: Callable[[bytes], bool] | None = None,
        roots: Iterable[Name] = (),
        wait: bool = True,
    ) -> T | None:
        """What `load` makes of an entry. It gives None for one that is for others, and raises for a broken one.

        Without a result, it is this claim's turn. It waits for a peer only if both `wait` and the claim allow that.
        """
        self.release()
        self._key, self._was_found, self.has_declined = key, False, False
        loaded: T | None = None

        def is_mine(data: bytes) -> bool:
            nonlocal loaded
            loaded = load(data)
            self.has_declined |= loaded is None
            return loaded is not None

        wait &= self._wait
        try:
            ticket = self._cache.acquire(key, load=is_mine, guard=guard, roots=roots, wait_for_peers=wait)
        except CycleError:  # The compile has come to need itself.
            return None
        self._was_found, self.ticket = ticket.hit, None if ticket.hit else ticket
        return loaded if ticket.hit else None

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

    def _take_turn_again(self, guard: bytes) -> Ticket[bytes] | None:
        """Only a ticket takes a guard. None if a peer has stored the same meanwhile."""
        ticket = self._cache.acquire(
            self._key,
            guard=guard.__eq__,
            load=lambda _: not self.has_declined,
            refresh=self._was_found,
            wait_for_peers=False,
        )
        return None if ticket.hit else ticket

    def release(self) -> None:
        if (ticket := self.ticket) is not None:
            self.ticket = None
            ticket.abandon()


@contextlib.contextmanager
def assigned(variable: contextvars.ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
