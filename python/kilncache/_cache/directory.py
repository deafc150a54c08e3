"""A directory of files as a value."""

from __future__ import annotations

import os
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Any

from .. import _native


class Directory:
    """A new, empty folder in the temporary directory. It is removed when no cache and no caller has this object."""

    def __init__(self) -> None:
        self._own(_native.Directory.create(tempfile.gettempdirb()))

    def _own(self, handle: _native.Directory) -> Directory:
        self._handle = handle
        self._path = Path(os.fsdecode(handle.path()))
        # This also runs at exit, when the handle itself may never be freed.
        weakref.finalize(self, handle.close)
        return self

    @property
    def path(self) -> Path:
        """Where it is. The object itself serves as a path too."""
        sys.audit("kilncache.Directory", self._path)  # A build that is recorded does not depend on what lies there.
        return self._path

    def __fspath__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str | os.PathLike[str]) -> Path:
        return self.path / name

    def __repr__(self) -> str:
        return f"<kilncache.Directory at {self.path}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has a folder of its own."""
        return _unpack, (self._handle.pack(),)


def adopt(handle: _native.Directory) -> Directory:
    return Directory.__new__(Directory)._own(handle)


def _unpack(packed: bytes) -> Directory:
    return adopt(_native.Directory.unpack(tempfile.gettempdirb(), packed))


# Stored pickles name this function, in a module `_directory` of the package.
_unpack.__module__ = f"{__name__.partition('.')[0]}._directory"
sys.modules[_unpack.__module__] = sys.modules[__name__]
