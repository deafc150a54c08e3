"""Triton's compiled kernels, on a kilncache store. docs/triton.md is the manual.

Triton still makes the keys, and reads each kernel from its own cache folder. This module fills that folder.
"""

from __future__ import annotations

import contextvars
import functools
import importlib
import os
import shutil
import sysconfig
from pathlib import Path
from typing import Any, NamedTuple

from ._adapters.adapter import Call, Seam, replace, require
from ._adapters.claims import Claim, Entries, assigned
from ._adapters.libraries import Places, digest_of, host, install
from ._cache.cache import Cache
from ._cache.directory import Directory, _unpack
from ._cache.store import Location, Store
from ._keys.walker import SCALARS

__all__ = ["enable"]

_TESTED = "3.8 and 3.9"
_SEAMS = {
    "triton.compiler.compiler:compile": Seam("src target options", calls="get_group put_group CompiledKernel"),
    "triton.compiler.compiler:CompiledKernel.__init__": Seam("self src metadata_group hash", may_take=""),
    "triton.runtime.cache:FileCacheManager.get_group": Seam("self filename"),
    "triton.runtime.cache:FileCacheManager.put_group": Seam("self filename group"),
    "triton.runtime.cache:FileCacheManager.put": Seam("self data filename"),
    "triton.runtime.build:_build": Seam("name src srcdir library_dirs include_dirs libraries ccflags", "language"),
}

_entries = Entries()


class _Compile(NamedTuple):
    claim: Claim
    arguments: dict[str, Any]


_current: contextvars.ContextVar[_Compile | None] = contextvars.ContextVar("compile", default=None)


def _triton() -> Any:
    return importlib.import_module("triton")


def _compile(call: Call) -> Any:
    knobs = _triton().knobs.compilation
    # Triton's key does not say that a kernel was replaced by hand, and whoever dumps one wants it compiled.
    is_debugged = knobs.override or knobs.dump_ir or knobs.always_compile
    with _entries.claim() as claim, assigned(_current, None if is_debugged else _Compile(claim, call.arguments)):
        return call.proceed()


def _key(kernel: str, tritons_key: str, arguments: dict[str, Any]) -> dict[str, object]:
    """Triton's key, and beside it the parts that a person would recognize."""
    source = arguments["src"]
    return {
        "kernel": kernel,
        "signature": {str(name): str(kind) for name, kind in getattr(source, "signature", {}).items()},
        "constants": {
            str(at): value for at, value in getattr(source, "constants", {}).items() if type(value) in SCALARS
        },
        "options": {name: value for name, value in (arguments["options"] or {}).items() if type(value) in (bool, int)},
        "only_binary": _triton().knobs.compilation.store_binary_only,
        "key": tritons_key,
    }


def _get_group(call: Call) -> Any:
    if (group := call.proceed()) or (current := _current.get()) is None:
        return group
    manager, name = call.arguments["self"], call.arguments["filename"]

    def load(data: bytes) -> dict[str, str]:
        folder = _unpack(data)
        paths = {file.name: manager.put(file.read_bytes(), file.name) for file in folder.path.iterdir()}
        _triton().compiler.CompiledKernel(current.arguments["src"], paths, "")  # Raises if it cannot be read.
        with assigned(_current, None):
            manager.put_group(name, paths)  # No reader looks at the files before this.
        return paths

    return current.claim.load(_key(name.removesuffix(".json"), manager.key, current.arguments), load)


def _put_group(call: Call) -> Any:
    def save() -> bytes:
        folder = Directory()
        for name, path in call.arguments["group"].items():
            shutil.copyfile(path, folder / name)
        return folder._handle.pack()

    if (current := _current.get()) is not None:
        current.claim.publish(save)
    return call.proceed()


def _build(call: Call) -> Any:
    """The C modules through which Triton calls the driver."""
    arguments = dict(call.arguments)
    name, source, folder = (arguments.pop(each) for each in ("name", "src", "srcdir"))
    places = Places("triton", {"<build>": folder})
    key = {"module": name, "source": digest_of(source), "options": places.portable(repr(arguments)), "host": host()}
    target = os.path.join(folder, name + sysconfig.get_config_var("EXT_SUFFIX"))
    return _entries.get_or_build(
        key, lambda data: install(data, target), call.proceed, lambda built: Path(built).read_bytes()
    )


@functools.cache
def _install() -> None:
    triton = _triton()
    replace(triton.runtime.cache.FileCacheManager, "get_group", _get_group)
    replace(triton.runtime.cache.FileCacheManager, "put_group", _put_group)
    replace(triton.runtime.build, "_build", _build)
    replace(triton.compiler.compiler, "compile", _compile)
    triton.compile = triton.compiler.compile = triton.compiler.compiler.compile


def enable(location: Store | Location | None = None) -> Cache[bytes]:
    """Keeps Triton's kernels in a store, where processes compile each one once between them.

    Call it before a kernel is first launched. Another call changes the store.
    `location` is a `Store` or what `Store` takes, and by default the environment's stores. Returns the cache, or raises
    `UnsupportedError` if the framework's internals differ from those expected.
    """
    version = _triton().__version__
    require("Triton", version, _TESTED, _SEAMS)
    # Triton's key covers its own files, the GPU's architecture and the assembler.
    cache = _entries.open("triton", f"triton {version}", location)
    _install()
    return cache


_enable_from_environment = enable
