"""The kernels that SGLang builds with `load_jit`, on a kilncache store. docs/serving.md is the manual."""

from __future__ import annotations

import contextvars
import functools
import importlib
import platform
import subprocess
from pathlib import Path
from typing import Any

from ._adapters.adapter import Call, Seam, replace, replace_subprocess, require
from ._adapters.claims import Entries, assigned
from ._adapters.libraries import folder_of
from ._adapters.native.ninja import NinjaBuild
from ._cache.cache import Cache
from ._cache.store import Location, Store

__all__ = ["enable"]

_TESTED = "1.0.1"
_PACKAGE = "sglang.kernels.jit.utils.compile"
_SEAMS = {
    f"{_PACKAGE}.loader:load_jit": Seam(calls="_find_prebuilt ninja build commit_build SGLANG_CRASH_ON_JIT_COMPILE"),
    f"{_PACKAGE}.loader:_find_prebuilt": Seam(calls="SGLANG_JIT_FORCE_RECOMPILE"),
    f"{_PACKAGE}.ninja:build": Seam("spec build_dir", "build_file", "subprocess run translation_units"),
    f"{_PACKAGE}.spec:BuildSpec.translation_units": Seam(calls="header_only cpp_files cuda_files"),
    f"{_PACKAGE}.cache:commit_build": Seam("dependencies"),
}

_entries = Entries()
_name: contextvars.ContextVar[str | None] = contextvars.ContextVar("name", default=None)


def _part(name: str) -> Any:
    return importlib.import_module(f"{_PACKAGE}.{name}")


def _find_prebuilt(call: Call) -> Any:
    """SGLang's own folder sees no new header, variable or library. Only a user who forbids compiling gets it."""
    return call.proceed() if _part("loader").envs.SGLANG_CRASH_ON_JIT_COMPILE.get() else None


def _through_links(spec: Any, folder: Path) -> Any:
    """SGLang writes sources that include its files by absolute path. These reach them through links beside them."""
    homes = [*dict.fromkeys(Path(file).parent for file in spec.sources)]
    folder.mkdir(parents=True, exist_ok=True)
    for number, home in enumerate(homes):
        (folder / f"source{number}").symlink_to(home)
    changes = {
        field: tuple(f"source{homes.index(file.parent)}/{file.name}" for file in map(Path, getattr(spec, field)))
        for field in ("cpp_files", "cuda_files")
    }
    return importlib.import_module("msgspec").structs.replace(spec, **changes)


def _build(call: Call) -> Any:
    spec, settings = call.arguments["spec"], _part("loader").envs
    if settings.SGLANG_JIT_FORCE_RECOMPILE.get() or settings.SGLANG_JIT_LOG_RESOURCE_USAGE.get():
        return call.proceed()
    with assigned(_name, spec.module_name):
        return call.proceed_with(spec=_through_links(spec, call.arguments["build_dir"]) if spec.header_only else spec)


def _run_ninja(words: list[str], **options: Any) -> subprocess.CompletedProcess[str]:
    if (name := _name.get()) is None:
        return subprocess.run(words, **options)
    # Its kernels also include the headers of packages beside tvm-ffi, such as CUTLASS.
    libraries = folder_of("sglang"), folder_of("tvm_ffi").parent
    build = NinjaBuild(_entries, {"module": name}, options["cwd"], libraries=libraries, will_load=True)
    try:
        build.run(lambda: subprocess.run(words, **options).check_returncode())
    except subprocess.CalledProcessError as error:
        return subprocess.CompletedProcess(words, error.returncode, error.stdout, error.stderr)
    return subprocess.CompletedProcess(words, 0, "", "")


def _commit(call: Call) -> Any:
    """A module that was loaded has no dependency files, and SGLang would warn of that."""
    return call.proceed() if call.arguments["dependencies"] else None


@functools.cache
def _install() -> None:
    replace(_part("loader"), "_find_prebuilt", _find_prebuilt)
    replace(_part("ninja"), "build", _build)
    replace_subprocess(_part("ninja"), "run", _run_ninja)
    replace(_part("cache"), "commit_build", _commit)


def enable(location: Store | Location | None = None) -> Cache[bytes]:
    """Keeps SGLang's own kernels in a store, where processes build each one once between them.

    `location` is a `Store` or what `Store` takes, and by default the environment's stores. Returns the cache, or raises
    `UnsupportedError` if the library's internals differ from those expected.
    """
    require("SGLang", importlib.import_module("sglang.version").__version__, _TESTED, _SEAMS)
    cache = _entries.open("sglang", platform.machine(), location)  # An entry depends on all that its build read.
    _install()
    return cache


_enable_from_environment = enable
