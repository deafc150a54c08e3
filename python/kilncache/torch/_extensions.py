"""`torch.utils.cpp_extension.load`. An entry is the library, and depends on all that its build read."""

from __future__ import annotations

import collections
import contextvars
import importlib
import os
from typing import Any

from .._adapters.adapter import Call, Seam, replace
from .._adapters.claims import Entries, assigned
from .._adapters.native.ninja import NinjaBuild

SEAMS = {
    "torch.utils.cpp_extension:_jit_compile": Seam(
        calls="get_version bump_version_if_changed _write_ninja_file_and_build_library"
    ),
    "torch.utils.cpp_extension:_write_ninja_file_and_build_library": Seam(
        "name build_directory", calls="_run_ninja_build"
    ),
    "torch.utils.cpp_extension:_prepare_ldflags": Seam(calls="TORCH_LIB_PATH"),
    "torch.utils.cpp_extension:_run_ninja_build": Seam(),
    "torch.utils.cpp_extension:ExtensionVersioner.bump_version_if_changed": Seam("self name build_arguments"),
}
# From these torch writes a build's commands.
_VARIABLES = ("CC", "CXX", "PYTORCH_NVCC", "TORCH_CUDA_ARCH_LIST")

_request: contextvars.ContextVar[dict[str, Any] | None] = contextvars.ContextVar("request", default=None)


class _Baton:
    """In the place of torch's lock file, which outlives a build that is killed."""

    def __init__(self, path: str, *_: object, **__: object) -> None:
        self._lock = importlib.import_module("filelock").FileLock(f"{path}.kilncache")

    def try_acquire(self) -> bool:
        self._lock.acquire()
        return True

    def release(self) -> None:
        self._lock.release()


def install(entries: Entries) -> None:
    module: Any = importlib.import_module("torch.utils.cpp_extension")
    builds: dict[str, NinjaBuild] = {}
    changes = collections.Counter[str]()

    def bump_version(call: Call) -> Any:
        """A process loads a path only once, so torch numbers an extension's versions, by its sources and flags."""
        name = call.arguments["name"]
        version = call.arguments["self"].get_version(name)
        last = builds.get(f"{name}_v{version}" if version else name)
        changes[name] += last is not None and last.is_outdated()
        unseen = [changes[name], *map(os.environ.get, _VARIABLES)]
        return call.proceed_with(build_arguments=[*call.arguments["build_arguments"], unseen])

    def write_and_build(call: Call) -> Any:
        with assigned(_request, call.arguments):
            return call.proceed()

    def run_ninja(call: Call) -> Any:
        if (request := _request.get()) is None:  # setuptools runs ninja too.
            return call.proceed()
        name, folder = request["name"], request["build_directory"]
        builds[name] = NinjaBuild(entries, {"extension": name}, folder, covered=[module.TORCH_LIB_PATH], will_load=True)
        return builds[name].run(call.proceed)

    replace(module.ExtensionVersioner, "bump_version_if_changed", bump_version)
    replace(module, "_write_ninja_file_and_build_library", write_and_build)
    replace(module, "_run_ninja_build", run_ninja)
    if hasattr(module, "FileBaton"):
        module.FileBaton = _Baton
