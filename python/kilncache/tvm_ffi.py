"""The modules that `tvm_ffi.cpp` builds, on a kilncache store. docs/serving.md is the manual."""

from __future__ import annotations

import contextvars
import functools
import importlib
import platform
from typing import Any

from ._adapters.adapter import Call, Seam, replace, require
from ._adapters.claims import Entries, assigned
from ._adapters.libraries import folder_of
from ._adapters.native.ninja import NinjaBuild
from ._cache.cache import Cache
from ._cache.store import Location, Store

__all__ = ["enable"]

_TESTED = "0.1.16"
_SEAMS = {
    "tvm_ffi.cpp.extension:_build_impl": Seam("name", calls="build_ninja"),
    "tvm_ffi.cpp.extension:build_ninja": Seam("build_dir", may_take=""),
}

_entries = Entries()
_name: contextvars.ContextVar[str] = contextvars.ContextVar("name", default="tvm-ffi's own")


def _build(call: Call) -> Any:
    with assigned(_name, call.arguments["name"]):
        return call.proceed()


def _run_ninja(call: Call) -> None:
    folder = call.arguments["build_dir"]
    NinjaBuild(_entries, {"module": _name.get()}, folder, libraries=[folder_of("tvm_ffi")]).run(call.proceed)


@functools.cache
def _install() -> None:
    extension = importlib.import_module("tvm_ffi.cpp.extension")
    replace(extension, "_build_impl", _build)
    replace(extension, "build_ninja", _run_ninja)


def enable(location: Store | Location | None = None) -> Cache[bytes]:
    """Keeps what `tvm_ffi.cpp` builds in a store, where processes build each module once between them.

    `location` is a `Store` or what `Store` takes, and by default the environment's stores. Returns the cache, or raises
    `UnsupportedError` if the library's internals differ from those expected.
    """
    require("tvm-ffi", importlib.import_module("tvm_ffi").__version__, _TESTED, _SEAMS)
    cache = _entries.open("tvm_ffi", platform.machine(), location)  # An entry depends on all that its build read.
    _install()
    return cache


_enable_from_environment = enable
