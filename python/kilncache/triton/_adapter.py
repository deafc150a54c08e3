"""Triton reads each kernel from its own cache folder. This fills that folder, and adds to the key of each kernel."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib
import shutil
from typing import Any

from .._adapters.adapter import Call, Seam, replace, require
from .._adapters.claims import Claim, Entries, assigned
from .._adapters.workers import repeat_there
from .._cache.cache import Cache
from .._cache.directory import Directory, _unpack
from .._cache.store import Location, Store
from .._keys.walker import digest
from . import _folder, _key, _modules, _tuning

_TESTED = "3.8 and 3.9"
_SEAMS = {
    "triton.compiler.compiler:compile": Seam(
        "src target options", calls="get_cache_key get_group put_group CompiledKernel"
    ),
    "triton.compiler.compiler:CompiledKernel.__init__": Seam("self src metadata_group hash", may_take=""),
    "triton.runtime.cache:FileCacheManager.get_group": Seam("self filename"),
    "triton.runtime.cache:FileCacheManager.put_group": Seam("self filename group"),
    **_folder.SEAMS,
    **_key.SEAMS,
    **_modules.SEAMS,
    **_tuning.SEAMS,
}

_entries = Entries()


class _Compile:
    def __init__(self, claim: Claim, arguments: dict[str, Any]) -> None:
        self.claim, self.arguments = claim, arguments
        self.additions: dict[str, object] = {}
        knobs = _triton().knobs
        # No key says that a kernel was replaced by hand, and whoever dumps one wants it compiled.
        own = knobs.compilation
        self.is_debugged = own.override or own.dump_ir or own.always_compile or knobs.amd.swap_mir

    def key(self, call: Call) -> dict[str, object]:
        kernel = call.arguments["filename"].removesuffix(".json")
        return _key.key_of(kernel, call.arguments["self"].key, self.arguments) | self.additions


_current: contextvars.ContextVar[_Compile | None] = contextvars.ContextVar("compile", default=None)


def _triton() -> Any:
    return importlib.import_module("triton")


def _compile(call: Call) -> Any:
    with _entries.claim() as claim, assigned(_current, _Compile(claim, call.arguments)):
        return call.proceed()


def _get_cache_key(call: Call) -> str:
    """The key also names the kernel's place in Triton's folder, so an outdated kernel is not found there either."""
    additions = _key.Additions(*(call.arguments[name] for name in ("src", "backend", "backend_options")))
    key: str = call.proceed()
    fields = additions.fields()
    if (current := _current.get()) is not None:
        current.additions = fields
    return f"{key}-{digest(fields)}" if fields else key


def _get_group(call: Call) -> Any:
    if (current := _current.get()) is None:
        return call.proceed()
    if current.is_debugged:
        return None
    manager, key = call.arguments["self"], current.key(call)
    with contextlib.suppress(Exception):  # Any of its files may be damaged.
        if (group := call.proceed()) and _folder.is_sealed(manager, key, group):
            return group

    def load(data: bytes) -> dict[str, str]:
        folder = _unpack(data)
        paths = {file.name: manager.put(file.read_bytes(), file.name) for file in folder.path.iterdir()}
        _triton().compiler.CompiledKernel(current.arguments["src"], paths, "")  # Raises if it cannot be read.
        _folder.seal(manager, key, paths)
        with assigned(_current, None):
            manager.put_group(call.arguments["filename"], paths)
        return paths

    return current.claim.load(key, load)


def _put_group(call: Call) -> Any:
    def save() -> bytes:
        folder = Directory()
        for name, path in call.arguments["group"].items():
            shutil.copyfile(path, folder / name)
        return folder._handle.pack()

    if (current := _current.get()) is not None and not current.is_debugged:
        _folder.seal(call.arguments["self"], current.key(call), call.arguments["group"])
        current.claim.publish(save)
    return call.proceed()


@functools.cache
def _install() -> None:
    triton = _triton()
    _folder.take_over(triton.runtime.cache.FileCacheManager)
    replace(triton.runtime.cache.FileCacheManager, "get_group", _get_group)
    replace(triton.runtime.cache.FileCacheManager, "put_group", _put_group)
    _modules.take_over(triton.runtime.build, _entries)
    _tuning.take_over(triton.runtime.autotuner.Autotuner, _entries)
    for module in "triton.compiler.compiler", "triton.runtime.jit":
        replace(importlib.import_module(module), "get_cache_key", _get_cache_key)
    replace(triton.compiler.compiler, "compile", _compile)
    triton.compile = triton.compiler.compile = triton.compiler.compiler.compile


def enable(location: Store | Location | None = None) -> Cache[bytes]:
    """Keeps Triton's kernels in a store, where processes compile each one once between them.

    Call it before a kernel is first launched. Another call changes the store.
    `location` is a `Store` or what `Store` takes, and by default the environment's stores. Returns the cache, or raises
    `UnsupportedError` if the framework's internals differ from those expected.
    """
    cache = _enable_here(location)
    repeat_there("triton", _enable_here, location)
    return cache


def _enable_from_environment() -> None:
    _enable_here(None)


def _enable_here(location: Store | Location | None) -> Cache[bytes]:
    version = _triton().__version__
    require("Triton", version, _TESTED, _SEAMS)
    # Triton's key covers its own files, the GPU's architecture and the assembler.
    cache = _entries.open("triton", f"triton {version}", location)
    _install()
    return cache
