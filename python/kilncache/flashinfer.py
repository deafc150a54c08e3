"""The modules that FlashInfer builds with nvcc, on a kilncache store. docs/serving.md is the manual."""

from __future__ import annotations

import functools
import importlib
import os
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ._adapters.adapter import Call, Seam, replace, require
from ._adapters.claims import Entries
from ._adapters.libraries import folder_of
from ._adapters.native.ninja import NinjaBuild
from ._cache.cache import Cache
from ._cache.store import Location, Store

__all__ = ["enable"]

_TESTED = "0.7.8"
_SEAMS = {
    "flashinfer.jit.core:run_ninja": Seam("workdir ninja_file max_jobs", "verbose", "_get_num_workers"),
    "flashinfer.jit.core:JitSpecNvcc.build": Seam(calls="run_ninja"),
    "flashinfer.jit.core:build_jit_specs": Seam(calls="run_ninja get_tmpdir FileLock"),
}
_JOBS_OF_A_MODULE = 4

_entries = Entries()


def _core() -> Any:
    return importlib.import_module("flashinfer.jit.core")


def _build(call: Call, folder: Path, **changes: Any) -> None:
    libraries = folder_of("flashinfer"), folder_of("tvm_ffi"), _core().jit_env.FLASHINFER_GEN_SRC_DIR
    run = functools.partial(call.proceed_with, workdir=folder, ninja_file=folder / "build.ninja", **changes)
    NinjaBuild(_entries, {"module": folder.name}, folder, libraries=libraries).run(run)


def _build_many(call: Call, folders: list[Path]) -> None:
    """`build_jit_specs` gives all its modules to one ninja. Here each has its own, and they share the jobs."""
    allowed = call.arguments["max_jobs"] or importlib.import_module("flashinfer.jit.cpp_ext")._get_num_workers()
    jobs = allowed or os.cpu_count() or 1
    at_once = max(1, min(len(folders), jobs // _JOBS_OF_A_MODULE))

    def build(folder: Path) -> None:
        with _core().FileLock(_core().get_tmpdir() / f"{folder.name}.lock", thread_local=False):
            _build(call, folder, max_jobs=jobs // at_once)

    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(build, folders))


def _run_ninja(call: Call) -> None:
    rules = Path(call.arguments["ninja_file"])
    if rules == Path(call.arguments["workdir"], "build.ninja"):
        _build(call, rules.parent)
    elif parts := re.findall(r"^subninja (.*)/build\.ninja$", rules.read_text(), re.MULTILINE):
        _build_many(call, [*map(Path, parts)])
    else:
        call.proceed()


@functools.cache
def _install() -> None:
    replace(_core(), "run_ninja", _run_ninja)


def enable(location: Store | Location | None = None) -> Cache[bytes]:
    """Keeps FlashInfer's modules in a store, where processes build each one once between them.

    `location` is a `Store` or what `Store` takes, and by default the environment's stores. Returns the cache, or raises
    `UnsupportedError` if the library's internals differ from those expected.
    """
    require("FlashInfer", importlib.import_module("flashinfer.version").__version__, _TESTED, _SEAMS)
    cache = _entries.open("flashinfer", platform.machine(), location)  # An entry depends on all that its build read.
    _install()
    return cache


_enable_from_environment = enable
