"""The cache."""

from __future__ import annotations

import atexit
import contextlib
import json
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

from .. import _native
from .future import Future, Job
from .hooks import Hooks
from .log import warn
from .observe import Event, Reason, Stats, StoreStats
from .request import Request, settings
from .store import HostStore, Location, Store
from .ticket import Ticket
from .units import UNLIMITED, choice, count, duration, flag, size

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from typing_extensions import Unpack

V = TypeVar("V")
D = TypeVar("D")

# In the order of the `KILN_MODE_` and `KILN_POLICY_` values.
_MODES = ("on", "off", "verify", "refresh")
_POLICIES = ("lru", "cost")
# The `KILN_FORMAT_` values.
_TEXT, _JSON, _PROMETHEUS = range(3)

_SECONDS_AT_EXIT = 60
_ABSENT = object()


class Cache(Generic[V]):
    """Builds each key once, however many threads and processes ask for it. Waiting releases the GIL.

    Args:
        name: Shown in reports, and part of a stored entry's identity.
        compat: Whatever a stored value depends on besides its key, such as the compiler's version. A store needs it.
        max_entries: The most entries in memory, or None for no limit.
        max_bytes: The most weight in memory, such as "2G", or None for no limit.
        policy: What to evict: the least recently used, or the cheapest to get back.
        mode: "off" always builds. "verify" builds every hit again, and compares. "refresh" replaces what is stored.
        min_store_time: A value that was built in less time is not stored. In seconds, or such as "500ms".
        store: A store to attach, or its location.
        serialize: Makes bytes of a value. Without it, only `bytes` values are stored. Nothing is pickled by default.
        deserialize: The reverse. If it raises, the key is built again, and that build replaces the stored entry.
        weigh: A value's share of `max_bytes`. The default is its size as bytes, where that is known.
        equal: Compares two values in verify mode. The default compares them serialized, and with `==`.
        write_behind: Leave uploads to the background, while at most so many bytes wait there, such as "1G".
        max_threads: The most lookups that run in the background at once, and the most uploads.
        executor: A pool of threads for that work. By default the cache starts threads, once it has work for them.
    """

    _hooks_type = Hooks

    def __init__(
        self,
        name: str = "",
        *,
        compat: str = "",
        max_entries: int | None = 2048,
        max_bytes: int | str | None = None,
        policy: Literal["lru", "cost"] = "lru",
        mode: Literal["on", "off", "verify", "refresh"] = "on",
        min_store_time: float | str = 0.0,
        store: Store | HostStore | Location | None = None,
        serialize: Callable[[V], bytes] | None = None,
        deserialize: Callable[[bytes], V] | None = None,
        weigh: Callable[[V], int] | None = None,
        equal: Callable[[V, V], bool] | None = None,
        write_behind: int | str | None = None,
        max_threads: int = 8,
        executor: Executor | None = None,
    ) -> None:
        if isinstance(write_behind, bool) and write_behind:
            raise TypeError('write_behind is the most bytes that may wait, such as "1G"')
        queued_bytes = size("write_behind", write_behind, default=0)
        spawn = None if executor is None else executor.submit
        self._handle = _native.Cache(
            _text("name", name),
            _text("compat", compat),
            choice("policy", policy, _POLICIES),
            choice("mode", mode, _MODES),
            duration("min_store_time", min_store_time, per_second=10**9),
            queued_bytes,
            count("max_threads", max_threads, default=0, least=1),
            self._hooks_type(serialize=serialize, deserialize=deserialize, weigh=weigh, equal=equal, spawn=spawn),
        )
        self._compat = compat
        if queued_bytes:
            _flushed_at_exit.add(self._handle)
        self.set_max_entries(max_entries)
        self.set_max_bytes(max_bytes)
        if store is not None:
            self.attach(store)

    def attach(self, store: Store | HostStore | Location) -> None:
        """Adds a store. Stores are read in the order attached, and a hit is copied to the writable ones before it."""
        self._handle.attach((store if isinstance(store, Store) else Store(store))._handle)

    def attach_from_environment(self) -> None:
        """Attaches `$KILN_STORE`, or else the user's cache directory, within `$KILN_MAX_SIZE`; then `$KILN_REMOTE`."""
        self._handle.attach(None)

    def get_or_create(self, key: object, fn: Callable[[], V], **request: Unpack[Request]) -> V:
        """The key's value, from `fn()` unless someone has built it or is building it. A failure is never cached."""
        duty, value = self._handle.acquire(key, settings(request))
        if duty is None:
            return value  # type: ignore[no-any-return]
        with Ticket[V](duty, value) as ticket:
            return ticket.publish(fn())

    def acquire(self, key: object, **request: Unpack[Request]) -> Ticket[V]:
        """Waits until the key has a value, or it is the caller's turn to build it."""
        return Ticket(*self._handle.acquire(key, settings(request)))

    @overload
    def get(self, key: object, **request: Unpack[Request]) -> V | None: ...
    @overload
    def get(self, key: object, default: D, **request: Unpack[Request]) -> V | D: ...
    def get(self, key: object, default: object = None, **request: Unpack[Request]) -> object:
        """The value in memory or in a store, or `default`. Never waits for a build."""
        return self._handle.get(key, settings(request), default)

    def __contains__(self, key: object) -> bool:
        """Whether `get` finds the key. It loads the value, and counts as a lookup."""
        return self.get(key, _ABSENT) is not _ABSENT

    @overload
    def get_or_start(self, key: object, fn: Callable[[], V], **request: Unpack[Request]) -> Future[V]: ...
    @overload
    def get_or_start(self, key: object, fn: None = None, **request: Unpack[Request]) -> Future[V | None]: ...
    def get_or_start(self, key: object, fn: Callable[[], V] | None = None, **request: Unpack[Request]) -> Future[Any]:
        """As `get_or_create`, or without `fn` as `get`, but all that could block is done in the background."""
        job = Job(fn)
        _flushed_at_exit.add(self._handle)
        if (hit := self._handle.get_or_start(key, settings(request), job)) is not job:
            job.succeed(hit)
        return job.future

    def prefetch(self, keys: Iterable[object]) -> None:
        """Starts to load these keys from the stores into memory, side by side."""
        if isinstance(keys, str | bytes):
            raise TypeError("prefetch takes a list of keys: put a single one in brackets")
        _flushed_at_exit.add(self._handle)
        for key in keys:
            self._handle.prefetch(key, settings({}))

    def prefetch_last_run(self, name: str = "") -> None:
        """Prefetches the keys of the last run that gave this name. `flush`, and the exit, store those of this run."""
        _flushed_at_exit.add(self._handle)
        self._handle.prefetch_last_run(_text("name", name))

    def flush(self, timeout: float | str | None = None) -> None:
        """Waits until no lookup and no upload is left in the background, or raises `TimeoutError`."""
        self._handle.flush(settings({"timeout": timeout}))

    def put(self, key: object, value: V, **request: Unpack[Request]) -> V:
        """Adds the value unless the key is in memory, and returns whichever is now cached."""
        return self._handle.put(key, settings(request), value)  # type: ignore[no-any-return]

    def erase(self, key: object, **request: Unpack[Request]) -> bool:
        """Removes the key from memory and the writable stores, and says whether it was there."""
        return self._handle.erase(key, settings(request))

    def reject(self, key: object, **request: Unpack[Request]) -> bool:
        """As `erase`, for a value that does not work: this cache never loads it again, even from a read-only store."""
        return self._handle.reject(key, settings(request))

    def clear(self, stores: bool = False, *, stats: bool = False) -> None:
        """Empties memory. If asked, also removes this name and compat from the stores, and zeroes the counters."""
        self._handle.clear(flag("stores", stores), flag("stats", stats))

    def set_max_entries(self, max_entries: int | None) -> None:
        """Changes the budget in entries, and evicts at once to meet it."""
        self._handle.set_max_entries(count("max_entries", max_entries))

    def set_max_bytes(self, max_bytes: int | str | None) -> None:
        """Changes the budget in weight, and evicts at once to meet it."""
        self._handle.set_max_bytes(size("max_bytes", max_bytes))

    def new_owner(self, max_entries: int | None = None) -> _native.Owner:
        """A lifetime for entries, to pass in `owners`. `max_entries` caps its own entries."""
        return self._handle.new_owner(count("max_entries", max_entries, default=0, least=1))

    def stats(self) -> Stats:
        """The counters and sizes at this moment."""
        fields: dict[str, Any] = {name: None if n == UNLIMITED else n for name, n in self._handle.stats().items()}
        return Stats(**fields)

    def report(self, json: bool = False, *, rows: int = 10) -> str:
        """The hit rate, the time saved, and the top `rows` entries by hits and by build time."""
        return self._handle.report(_JSON if flag("json", json) else _TEXT, count("rows", rows, least=1))

    def store_stats(self) -> list[StoreStats]:
        """The counters of each store, in the order attached."""
        return [StoreStats(**store) for store in json.loads(self._handle.report(_JSON, 1))["stores"]]

    def prometheus(self) -> str:
        """The counters, with those of each store, in Prometheus's text format."""
        return self._handle.report(_PROMETHEUS, 0)

    def on_event(self, fn: Callable[[Event], object] | None, *, brief: bool = False) -> None:
        """Has `fn` told why each lookup missed, on the lookup's thread. None ends that.

        With `brief`, an event has its reason and no detail, which costs a miss next to nothing.
        """
        if fn is None:
            self._handle.on_event(None, False)
        elif callable(fn):
            self._handle.on_event(lambda reason, *texts: fn(Event(Reason(reason), *texts)), flag("brief", brief))
        else:
            raise TypeError(f"fn must be callable or None, not {type(fn).__name__}")


_flushed_at_exit: weakref.WeakSet[_native.Cache] = weakref.WeakSet()


@atexit.register
def _flush_all() -> None:
    deadline = time.monotonic() + _SECONDS_AT_EXIT
    try:
        for handle in list(_flushed_at_exit):
            handle.flush(settings({"timeout": max(deadline - time.monotonic(), 0)}))
    except TimeoutError:
        warn(f"the work in the background is given up at exit, after {_SECONDS_AT_EXIT} s")


def _flush_in_worker() -> None:
    """A forked process of `multiprocessing` ends with `os._exit`. Of the hooks at exit, it runs only `threading`'s."""
    if (multiprocessing := sys.modules.get("multiprocessing")) and multiprocessing.parent_process():
        _flush_all()


with contextlib.suppress(RuntimeError):  # The interpreter is shutting down.
    threading._register_atexit(_flush_in_worker)  # type: ignore[attr-defined]


def _text(name: str, value: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    if "\0" in value:
        raise ValueError(f"{name} must not contain a NUL")
    return value
