"""A directory of files as a value."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import shutil
import tempfile
import time
import weakref
from pathlib import Path
from typing import Any

from .archive import File, pack, unpack
from .cache import Cache

_PREFIX = "kilncache-directory-"
# Until then, a folder without a lock may be about to get one.
_SECONDS_UNTIL_ABANDONED = 60


class Directory:
    """A new, empty folder in the temporary directory. It is removed when no cache and no caller has this object.

    Attributes:
        path: Where it is. The object itself serves as a path too.
    """

    def __init__(self) -> None:
        _remove_abandoned(tempfile.gettempdir())
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        # The child of a fork shares this lock, so the folder stays until both are done with it.
        descriptor = os.open(self.path, os.O_RDONLY)
        weakref.finalize(self, _release, descriptor, self.path)
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH)

    def __fspath__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str | os.PathLike[str]) -> Path:
        return self.path / name

    def __repr__(self) -> str:
        return f"<kilncache.Directory at {self.path}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has a folder of its own."""
        return _unpack, (_pack(self),)


class DirectoryCache(Cache[Directory]):
    """A cache whose values are `Directory` objects. It takes the options of `Cache`, less the hooks.

    `max_bytes` and `max_entries` bound the folders that it keeps unpacked. Each holds a file descriptor.
    """

    def __init__(
        self, name: str = "", *, max_bytes: int | str | None = "4G", max_entries: int | None = 128, **options: Any
    ) -> None:
        hooks: dict[str, Any] = {"serialize": _pack, "deserialize": _unpack, "weigh": _size, "equal": _are_equal}
        super().__init__(name, max_bytes=max_bytes, max_entries=max_entries, **hooks, **options)


def _pack(directory: Directory) -> bytes:
    files, root = {}, directory.path.resolve()
    for path in root.rglob("*"):
        name = path.relative_to(root).as_posix()
        if path.is_dir() and not path.is_symlink():
            files[f"{name}/"] = File(b"")
        elif path.is_file() and path.resolve().is_relative_to(root):
            files[name] = File(path.read_bytes(), bool(path.stat().st_mode & 0o100))
        else:
            raise ValueError(f"{name!a} is not a file, a folder, or a link to a file in the directory")
    return pack(files)


def _unpack(packed: bytes) -> Directory:
    files, directory = unpack(packed), Directory()
    for name, file in files.items():
        path = directory / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(file.content)
            path.chmod(0o755 if file.is_executable else 0o644)
    return directory


def _size(directory: Directory) -> int:
    if not isinstance(directory, Directory):
        raise TypeError(f"a DirectoryCache holds kilncache.Directory objects, not {type(directory).__name__}")
    return sum(path.lstat().st_size for path in directory.path.rglob("*"))


def _are_equal(first: Directory, second: Directory) -> bool:
    return _pack(first) == _pack(second)


def _release(descriptor: int, path: Path) -> None:
    os.close(descriptor)
    _remove_unless_used(path)


def _remove_unless_used(path: Path) -> None:
    with contextlib.suppress(OSError), contextlib.ExitStack() as on_exit:
        on_exit.callback(os.close, descriptor := os.open(path, os.O_RDONLY | os.O_DIRECTORY))
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(path)


@functools.cache
def _remove_abandoned(parent: str) -> None:
    """The folders of this user's processes that were killed."""
    for path in Path(parent).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            status = path.lstat()
            if status.st_uid == os.geteuid() and time.time() - status.st_mtime > _SECONDS_UNTIL_ABANDONED:
                _remove_unless_used(path)
