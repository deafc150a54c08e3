"""The cache that an ML framework puts in front of its compiler: compile once, across threads and processes."""

from ._adapter import UnsupportedError
from ._cache import Cache, Ticket
from ._decorator import CachedFunction, cached
from ._directory import Directory, DirectoryCache
from ._errors import BuildError, CycleError, Error
from ._future import Future
from ._native import (
    Fingerprint,
    Owner,
    TensorState,
    WeakrefLRUCache,
    WeakrefLRUCacheInfo,
    compat_cpu,
    weakref_lru_cache,
)
from ._native import version as __version__
from ._observe import Event, Reason, Stats, StoreStats
from ._request import Request
from ._store import HostStore, Store

__all__ = [
    "BuildError",
    "Cache",
    "CachedFunction",
    "CycleError",
    "Directory",
    "DirectoryCache",
    "Error",
    "Event",
    "Fingerprint",
    "Future",
    "HostStore",
    "Owner",
    "Reason",
    "Request",
    "Stats",
    "Store",
    "StoreStats",
    "TensorState",
    "Ticket",
    "UnsupportedError",
    "WeakrefLRUCache",
    "WeakrefLRUCacheInfo",
    "__version__",
    "cached",
    "compat_cpu",
    "weakref_lru_cache",
]
