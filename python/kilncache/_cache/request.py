"""The settings of one call."""

import os
from collections.abc import Callable, Iterable
from typing import Any, TypedDict

from .._native import Owner
from .ticket import Name
from .units import duration, flag

# The `KILN_REQUEST_` flags.
_REFRESH, _MEMORY_ONLY, _NO_WAIT, _NO_PEER_WAIT, _CHECK_ON_LOAD = 1, 2, 4, 8, 64
DETACHED = 16

# A `kiln_request`'s flags, timeout_ms, owners, roots, load and guard.
Settings = tuple[int, int, tuple[Owner, ...], tuple[bytes, ...], object, object]


class Request(TypedDict, total=False):
    """The keywords of a call that takes a key."""

    refresh: bool
    """Ignore what is cached or in flight. The new value replaces it."""
    memory_only: bool
    """Neither read nor write a store."""
    wait_for_peers: bool
    """If false, build here even if another process is building."""
    timeout: float | str | None
    """How long to wait for others in all, in seconds or such as "30s", before `TimeoutError`."""
    owners: Iterable[Owner]
    """Part of the key, in order. The entry lives in memory only, and goes with any of them."""
    roots: Iterable[Name]
    """Folders that may lie elsewhere for another caller. A dependency below one is kept relative to it."""
    load: Callable[[Any], bool] | None
    """Is shown a cached value first. True: use it. False: it is for others, so try the next. It raises: broken."""
    guard: Callable[[bytes], bool] | None
    """Says whether a guard from `depends_on_guard` holds, before its entry is fetched."""
    check_on_load: bool
    """Check dependencies when an entry is loaded, and not again on each hit in memory."""


def settings(request: Request) -> Settings:
    if not request:
        return 0, 0, (), (), None, None
    if unknown := request.keys() - Request.__optional_keys__:
        raise TypeError(f"unexpected keyword {min(unknown)!r}: a request takes {', '.join(Request.__annotations__)}")
    owners = tuple(request.get("owners", ()))
    if not all(isinstance(owner, Owner) for owner in owners):
        raise TypeError("owners must come from the cache's new_owner()")
    if isinstance(roots := request.get("roots", ()), str | bytes | os.PathLike):
        roots = [roots]
    load, guard = request.get("load"), request.get("guard")
    if not all(each is None or callable(each) for each in (load, guard)):
        raise TypeError("load and guard must be functions")
    timeout = request.get("timeout")
    timeout_ms = None if timeout is None else duration("timeout", timeout, per_second=1000)
    flags = (
        (_REFRESH if flag("refresh", request.get("refresh")) else 0)
        | (_MEMORY_ONLY if flag("memory_only", request.get("memory_only")) else 0)
        | (_NO_WAIT if timeout_ms == 0 else 0)
        | (0 if flag("wait_for_peers", request.get("wait_for_peers", True)) else _NO_PEER_WAIT)
        | (_CHECK_ON_LOAD if flag("check_on_load", request.get("check_on_load")) else 0)
    )
    return flags, timeout_ms or 0, owners, tuple(map(os.fsencode, roots)), load, guard
