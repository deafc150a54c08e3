"""An adapter's entries, and the claim that it holds on one while its framework compiles."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from .._cache.cache import Cache, Ticket
from .._cache.log import warn
from .._cache.store import Location, Store
from .._native import CycleError
from .adapter import Tally, open_cache

T = TypeVar("T")

_MOST_VARIANTS = 64

_loading: contextvars.ContextVar[Callable[[bytes], None] | None] = contextvars.ContextVar("loading", default=None)


def _deserialize(data: bytes) -> bytes:
    """Loading here lets the cache pass over an entry that fails, and have one process among many rebuild it."""
    if (load := _loading.get()) is not None:
        load(data)
    return data


class Entries:
    """An adapter's cache. It keeps nothing in memory, since the framework keeps what it has loaded."""

    cache: Cache[bytes]

    def open(self, name: str, compat: str, location: Store | Location | None) -> Cache[bytes]:
        cache = open_cache(name, compat, location, max_entries=0, serialize=bytes, deserialize=_deserialize)
        self._tally, self.cache = Tally(name, cache), cache
        return cache

    @contextlib.contextmanager
    def claim(self, *, wait: bool = True) -> Iterator[Claim]:
        """After an error the claim is abandoned and not failed, so that each waiter sees the framework's own."""
        claim = Claim(self.cache, wait)
        try:
            yield claim
        finally:
            claim.release()
            self._tally.update()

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
    """The lookups of one compile, and then its turn to build."""

    def __init__(self, cache: Cache[bytes], wait: bool) -> None:
        self._cache, self._wait = cache, wait
        self._key: object = None
        self._was_found = False
        self._ticket: Ticket[bytes] | None = None

    def load(self, key: object, load: Callable[[bytes], T]) -> T | None:
        """What `load` makes of the entry. None if there is none or `load` raises, and then it is this claim's turn."""
        self.release()
        self._key, self._was_found = key, False
        loaded: list[T] = []
        token = _loading.set(lambda data: loaded.append(load(data)))
        try:
            ticket = self._cache.acquire(key, wait_for_peers=self._wait)
        except CycleError:  # The compile has come to need itself.
            return None
        finally:
            _loading.reset(token)
        if not ticket.hit:
            self._ticket = ticket
            return None
        self._was_found = True
        if not loaded:  # Bytes from another thread did not pass through `_deserialize` on this one.
            with contextlib.suppress(Exception):
                loaded.append(load(ticket.value))
        return loaded[-1] if loaded else None

    def variants(self, key: dict[str, Any], load: Callable[[bytes], T]) -> Iterator[T]:
        """The entries of a key that has several. If the caller takes none, it is this claim's turn to add one."""
        for number in range(_MOST_VARIANTS):
            if (loaded := self.load(key | {"variant": number}, load)) is None:
                return
            yield loaded

    def publish(self, save: Callable[[], bytes | None]) -> None:
        """Stores what was built for the last key, also after `release`. It replaces an entry that was of no use."""
        try:
            data = None if self._key is None else save()
        except Exception as error:
            warn(f"a compile's result is not stored: {type(error).__name__}: {error}")
            return
        if data is not None and self._ticket is not None:
            self._ticket.publish(data)
        elif data is not None:
            self._cache.put(self._key, data, refresh=self._was_found)
        self.release()

    def release(self) -> None:
        if (ticket := self._ticket) is not None:
            self._ticket = None
            ticket.__exit__(None, None, None)


@contextlib.contextmanager
def assigned(variable: contextvars.ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
