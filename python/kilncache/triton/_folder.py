"""Triton's own cache folder, which may be damaged, outdated or read-only."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._adapters.adapter import Call, Seam, replace
from .._adapters.libraries import digest_of
from .._cache.directory import Directory
from .._cache.log import warn
from .._keys.walker import digest

SEAMS = {
    "triton.runtime.cache:FileCacheManager.__init__": Seam("self key override dump", "", "cache_dir lock_path"),
    "triton.runtime.cache:FileCacheManager.get_file": Seam("self filename"),
    "triton.runtime.cache:FileCacheManager.put": Seam("self data filename", calls="cache_dir"),
}
_SEAL = "kilncache.checksum"


def _checksum(key: object, files: Mapping[str, str]) -> str:
    return digest((key, sorted((name, digest_of(path)) for name, path in files.items())))


def seal(manager: Any, key: object, files: Mapping[str, str]) -> None:
    """Notes that these files, as they are now, are the kernel with this key."""
    manager.put(_checksum(key, files), _SEAL)


def is_sealed(manager: Any, key: object, files: Mapping[str, str]) -> bool:
    return Path(manager.cache_dir, _SEAL).read_text() == _checksum(key, files)


@functools.cache
def _scratch() -> Directory:
    return Directory()


def _move_to_scratch(manager: Any, error: OSError) -> None:
    warn(f"Triton's folder {os.path.dirname(manager.cache_dir)} gives way to a temporary one: {error.strerror}")
    manager.cache_dir = str(_scratch() / manager.key)
    manager.lock_path = os.path.join(manager.cache_dir, "lock")
    os.makedirs(manager.cache_dir, exist_ok=True)


def _open(call: Call) -> None:
    try:
        call.proceed()
    except OSError as error:
        if call.arguments["dump"]:
            raise
        _move_to_scratch(call.arguments["self"], error)


def _put(call: Call) -> Any:
    try:
        return call.proceed()
    except OSError as error:
        _move_to_scratch(call.arguments["self"], error)
        return call.proceed()


def _get_file(call: Call) -> Any:
    name = call.arguments["filename"]
    # Triton's key for a C module lacks its headers, and loading a truncated one kills the process.
    if name.endswith(sysconfig.get_config_var("EXT_SUFFIX")):
        return None
    if (path := call.proceed()) is None or not name.endswith(".autotune.json"):
        return path
    with contextlib.suppress(OSError, ValueError):
        json.loads(Path(path).read_bytes())
        return path
    return None


def take_over(manager: type) -> None:
    replace(manager, "__init__", _open)
    replace(manager, "put", _put)
    replace(manager, "get_file", _get_file)
