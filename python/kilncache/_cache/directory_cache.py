"""A cache of directories."""

import tempfile
from typing import Any

from .. import _native
from .cache import Cache
from .directory import Directory, adopt
from .hooks import Hooks


class _DirectoryHooks(Hooks):
    """The extension moves the files itself: `serialize` gives it a handle, and `deserialize` gets one."""

    def directory_parent(self) -> bytes:
        return tempfile.gettempdirb()


class DirectoryCache(Cache[Directory]):
    """A cache whose values are `Directory` objects. It takes the options of `Cache`, less the hooks.

    `max_bytes` and `max_entries` bound the folders that it keeps unpacked. Each holds a file descriptor.
    """

    _hooks_type = _DirectoryHooks

    def __init__(
        self, name: str = "", *, max_bytes: int | str | None = "4G", max_entries: int | None = 128, **options: Any
    ) -> None:
        hooks: dict[str, Any] = {
            "serialize": _handle_of,
            "deserialize": adopt,
            "weigh": lambda directory: _handle_of(directory).weigh(),
            "equal": lambda first, second: _handle_of(first).equals(_handle_of(second)),
        }
        super().__init__(name, max_bytes=max_bytes, max_entries=max_entries, **hooks, **options)


def _handle_of(directory: Directory) -> _native.Directory:
    if not isinstance(directory, Directory):
        raise TypeError(f"a DirectoryCache holds kilncache.Directory objects, not {type(directory).__name__}")
    return directory._handle
