"""Stores."""

import os

from . import _native
from ._units import count, duration, flag, size

Location = str | os.PathLike[str]


class Store:
    """A place where entries outlive the process, and where processes agree on who builds.

    Whoever can write to it can run code in its readers. One that is unreachable opens, warns once and is skipped.

    Args:
        location: A path or a URL. None is `$KILN_STORE`, or else `kilncache` in the user's cache directory.
        read_only: Never write, claim or wait.
        shared: Open new directories and files to the group.
        max_bytes: A directory's budget, such as "20G". None is 10 GiB, or more if the directory was last given more.
        max_entries: A directory's budget. None is 200,000, or more in the same way.
        peer_wait: How long to wait for a live builder elsewhere, in seconds or such as "5m". None is 10 minutes.
        secret: Entries are signed with it, and those that are not are rejected. None is `$KILN_SECRET`, if that is set.
    """

    def __init__(
        self,
        location: Location | None = None,
        *,
        read_only: bool = False,
        shared: bool = False,
        max_bytes: int | str | None = None,
        max_entries: int | None = None,
        peer_wait: float | str | None = None,
        secret: str | bytes | None = None,
    ) -> None:
        self._handle = _native.Store(
            None if location is None else os.fsencode(location),
            flag("read_only", read_only),
            flag("shared", shared),
            size("max_bytes", max_bytes, default=0, least=1),
            count("max_entries", max_entries, default=0, least=1),
            0 if peer_wait is None else max(1, duration("peer_wait", peer_wait, per_second=1000)),
            None if secret is None else os.fsencode(secret),
        )
