"""`torch.utils.cpp_extension.load`. An entry is the library, and depends on the headers that went into it."""

from __future__ import annotations

import contextvars
import importlib
import os
import subprocess
from pathlib import Path
from typing import Any

from .._adapters import libraries
from .._adapters.adapter import Call, Seam, replace
from .._adapters.claims import Entries, assigned
from .._adapters.libraries import Places, compiler_version, digest_of
from .._keys.walker import digest

SEAMS = {
    "torch.utils.cpp_extension:_write_ninja_file_and_build_library": Seam(
        "name sources extra_ldflags extra_include_paths build_directory is_standalone", calls="_run_ninja_build"
    ),
    "torch.utils.cpp_extension:_run_ninja_build": Seam(),
    "torch.utils.cpp_extension:get_cxx_compiler": Seam(),
}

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


def _inputs(folder: Path) -> set[str]:
    """The files that the compiler read, other than the system's and torch's."""
    listed = subprocess.run(["ninja", "-t", "deps"], cwd=folder, capture_output=True, text=True, check=True).stdout
    return {os.path.abspath(folder / line.strip()) for line in listed.splitlines() if line.startswith(" ")}


def _build(entries: Entries, request: dict[str, Any], call: Call, compiler: str) -> None:
    folder, sources = Path(request["build_directory"]), request["sources"]
    library = folder / f"{request['name']}.so"
    folders = [*(os.path.dirname(os.path.abspath(each)) for each in sources), *request["extra_include_paths"]]
    places = Places("torch", {"<build>": folder} | {f"<folder {at}>": each for at, each in enumerate(folders)})
    key = {
        "extension": request["name"],
        "sources": tuple(map(digest_of, sources)),
        "linked": tuple(digest_of(each) for each in request["extra_ldflags"] if os.path.isfile(each)),
        "commands": digest(places.portable((folder / "build.ninja").read_text())),
        "compiler": compiler_version(compiler),
    }

    with entries.claim() as claim:
        if claim.load(key, lambda data: libraries.install(data, library), roots=[folder, *folders]) is None:
            library.unlink(missing_ok=True)  # Ninja would take one from the store for its own.
            call.proceed()
            if claim.ticket is not None:
                for path in _inputs(folder):
                    claim.ticket.depends_on_file(path)
                claim.publish(library.read_bytes)


def install(entries: Entries) -> None:
    module: Any = importlib.import_module("torch.utils.cpp_extension")

    def write_and_build(call: Call) -> Any:
        is_plain = not call.arguments["is_standalone"] and all(map(os.path.isfile, call.arguments["sources"]))
        with assigned(_request, call.arguments if is_plain else None):
            return call.proceed()

    def run_ninja(call: Call) -> None:
        request = _request.get()
        call.proceed() if request is None else _build(entries, request, call, module.get_cxx_compiler())

    replace(module, "_write_ninja_file_and_build_library", write_and_build)
    replace(module, "_run_ninja_build", run_ninja)
    if hasattr(module, "FileBaton"):
        module.FileBaton = _Baton
