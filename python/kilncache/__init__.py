"""The cache that an ML framework puts in front of its compiler: compile once, across threads and processes."""

from . import _native
from ._adapters.adapter import UnsupportedError
from ._cache.cache import Cache
from ._cache.directory import Directory
from ._cache.directory_cache import DirectoryCache
from ._cache.future import Future
from ._cache.observe import Event, Reason, Stats, StoreStats
from ._cache.request import Request
from ._cache.store import HostStore, Store
from ._cache.ticket import Build, Ticket
from ._cached.decorator import CachedFunction, cached
from ._keys.equality import Equality as _Equality
from ._native import (
    BuildError,
    CycleError,
    Error,
    Fingerprint,
    Owner,
    TensorState,
    WeakrefLRUCache,
    WeakrefLRUCacheInfo,
    WouldCompileError,
    compat_cpu,
    weakref_lru_cache,
)
from ._native import version as __version__

__all__ = [
    "Build",
    "BuildError",
    "Cache",
    "CachedFunction",
    "CycleError",
    "WouldCompileError",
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

_native.use_walker(_Equality())
