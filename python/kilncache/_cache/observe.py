"""What a cache says about itself."""

import enum
from dataclasses import dataclass


class Reason(enum.IntEnum):
    """Why a lookup missed. These are the `KILN_REASON_` values of kilncache.h."""

    NEW = 0
    EVICTED = 1
    CLEARED = 2
    COMPAT_DIFFERS = 3
    ENTRY_DAMAGED = 4
    ENTRY_REJECTED = 5
    STORE_UNAVAILABLE = 6
    IN_FLIGHT = 7
    BYPASSED = 8
    MISMATCH = 9
    DEPENDENCY_CHANGED = 10


@dataclass(frozen=True)
class Event:
    """A miss, or a mismatch in verify mode."""

    reason: Reason
    detail: str
    """How the key or the compat differs from the nearest one known, such as `shape: [8,128] -> [8,256]`; or ""."""
    message: str
    """The reason, the key and the detail, in one line."""


@dataclass(frozen=True)
class Stats:
    """The fields of `kiln_stats`. Each lookup counts as exactly one of `hits`, `store_hits` and `misses`."""

    hits: int
    store_hits: int
    misses: int
    waits: int
    peer_waits: int
    builds: int
    build_failures: int
    evictions: int
    entries: int
    bytes: int
    max_entries: int | None
    max_bytes: int | None
    store_writes: int
    store_errors: int
    store_rejections: int
    verified: int
    verify_mismatches: int
    build_ns: int
    saved_ns: int
    load_ns: int = 0
    wait_ns: int = 0


@dataclass(frozen=True)
class StoreStats:
    """What one cache has done with one of its stores: the fields of `kiln_store_stats`, and the store's location."""

    location: str
    hits: int
    misses: int
    writes: int
    errors: int
    rejections: int
    bytes_read: int
    bytes_written: int
