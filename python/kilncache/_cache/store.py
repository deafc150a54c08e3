"""Stores."""

from __future__ import annotations

import abc
import os
import pickle
import re
from typing import Any

from .. import _native
from .units import count, duration, flag, size

Location = str | os.PathLike[str]

# The `KILN_STORE_` flags.
_READ_ONLY, _SHARED, _COMPRESS, _NO_COMPRESS = 1, 2, 4, 8


class HostStore(abc.ABC):
    """A store of your own. It sees names and bytes; the library checks, signs, compresses and counts.

    Methods run on any thread. An exception is counted and warned of, and fails no lookup.
    """

    lease: float | str = 15.0
    """How long the claim of a dead process lasts, in seconds."""

    @abc.abstractmethod
    def get(self, name: str) -> bytes | None:
        """The entry, if there is one."""

    @abc.abstractmethod
    def put(self, name: str, entry: bytes, replace: bool) -> bool | None:
        """Adds the whole entry or nothing. Without `replace`, a store that can tell keeps its own and returns False."""

    @abc.abstractmethod
    def remove(self, name: str) -> bool | None:
        """False if there was no such entry."""

    def claim(self, name: str, holder: int, seconds: float) -> int:
        """Optional: without it, nobody waits for another process.

        In one step: unless another holder has `name` and its time has not passed, gives it to `holder` for so many
        seconds from now. Returns who has it. 0 seconds thus releases a claim.
        """
        return holder


class Store:
    """A place where entries outlive the process, and where processes agree on who builds.

    Whoever can write to it can run code in its readers. One that is unreachable opens, warns once and is skipped.

    Args:
        location: A path, a URL or a `HostStore`. None is `$KILN_STORE`, or else the user's cache directory.
        read_only: Never write, claim or wait.
        shared: Open new directories and files to the group.
        max_bytes: A directory's budget, such as "20G". None is 10 GiB, or more if the directory was last given more.
        max_entries: A directory's budget. None is 200,000, or more in the same way.
        peer_wait: How long to wait for a live builder elsewhere, in seconds or such as "5m". None is 10 minutes.
        secret: Entries are signed with it, and those that are not are rejected. None is `$KILN_SECRET`, if that is set.
        compress: Whether new entries are compressed, where that pays. None is yes, except in a directory.
        pickle_secrets: Let a pickle of this store hold its secret, and the password in its URL.
    """

    def __init__(
        self,
        location: Location | HostStore | None = None,
        *,
        read_only: bool = False,
        shared: bool = False,
        max_bytes: int | str | None = None,
        max_entries: int | None = None,
        peer_wait: float | str | None = None,
        secret: str | bytes | None = None,
        compress: bool | None = None,
        pickle_secrets: bool = False,
    ) -> None:
        if isinstance(location, HostStore):
            has_claims = type(location).claim is not HostStore.claim
            lease_ms = max(1, duration("lease", location.lease, per_second=1000)) if has_claims else 0
            place: tuple[bytes | None, object, int] = type(location).__qualname__.encode(), location, lease_ms
        else:
            place = None if location is None else os.fsencode(location), None, 0
        self._handle = _native.Store(
            *place,
            (_READ_ONLY if flag("read_only", read_only) else 0)
            | (_SHARED if flag("shared", shared) else 0)
            | (0 if compress is None else _COMPRESS if flag("compress", compress) else _NO_COMPRESS),
            size("max_bytes", max_bytes, default=0, least=1),
            count("max_entries", max_entries, default=0, least=1),
            0 if peer_wait is None else max(1, duration("peer_wait", peer_wait, per_second=1000)),
            None if secret is None else os.fsencode(secret),
        )
        self._location = location if location is None or isinstance(location, HostStore) else _anchored(location)
        self._secret = os.environ.get("KILN_SECRET") if secret is None else secret
        self._options = {
            "read_only": read_only,
            "shared": shared,
            "max_bytes": max_bytes,
            "max_entries": max_entries,
            "peer_wait": peer_wait,
            "compress": compress,
            "pickle_secrets": flag("pickle_secrets", pickle_secrets),
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """The worker opens the store anew. Unless `pickle_secrets` is set, it takes the secret from `$KILN_SECRET`."""
        if self._options["pickle_secrets"]:
            return _reopen, (self._location, self._options | {"secret": self._secret}, False)
        if isinstance(self._location, str) and re.search(r"://.*(@|[?&]token=)", self._location, re.I):
            raise pickle.PicklingError(
                "this store's URL holds a password: pass pickle_secrets=True, or put the URL in KILN_STORE"
            )
        return _reopen, (self._location, self._options, self._secret is not None)

    def __deepcopy__(self, memo: object) -> Store:
        return self


def _with_secrets(location: Store | Location | None) -> Store | str | None:
    """The same place, in a form whose pickle another process can open."""
    if not isinstance(location, Store):
        return None if location is None else _anchored(location)
    twin = object.__new__(Store)
    vars(twin).update(vars(location), _options=location._options | {"pickle_secrets": True})
    return twin


def _anchored(location: Location) -> str:
    """A directory by its absolute path, since a worker may start in another."""
    text = os.fsdecode(location)
    return os.path.abspath(text) if os.path.isdir(text) else text


def _reopen(location: str | HostStore | None, options: dict[str, Any], is_signed: bool) -> Store:
    if is_signed and "KILN_SECRET" not in os.environ:
        raise pickle.UnpicklingError(
            "this store signs its entries, and its pickle leaves the secret out: "
            "set KILN_SECRET in this process, or make the store with pickle_secrets=True"
        )
    return Store(location, **options)
