"""Inductor's C++ kernels, and its probes of the CPU."""

from __future__ import annotations

import contextvars
import copy
import functools
import importlib
import os
import re
import shlex
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from .._adapters import libraries
from .._adapters.adapter import Call, Seam, replace
from .._adapters.claims import Entries, assigned
from .._adapters.libraries import Places, compiler_version, digest_of
from .._keys.walker import digest
from . import _host, _surroundings

SEAMS = {
    "torch._inductor.codecache:CppCodeCache.load_async": Seam(
        "cls main_code device_type extra_flags optimized_code",
        calls="cpp_compile_command_flags _precompile_header _worker_compile_cpp",
    ),
    "torch._inductor.codecache:_precompile_header": Seam("header hashable_cmd_line"),
    "torch._inductor.codecache:_worker_compile_cpp": Seam("cpp_builders", calls="get_target_file_path build"),
    "torch._inductor.cpp_builder:CppBuilder.build": Seam("self", "", "get_command_line"),
    "torch._inductor.cpp_builder:get_cpp_compiler": Seam(),
    "torch._inductor.cpu_vec_isa:VecISA.check_build": Seam("self code", ""),
    "torch._inductor.cpu_vec_isa:VecISA.build_arch_flags": Seam(),
    "torch._inductor.cpu_vec_isa:pick_vec_isa": Seam(),
} | _surroundings.SEAMS
_DEFERRED = re.compile(r"kilncache-header:(\S+):\w+")
_WORKS = b"works"


def _inductor() -> Any:
    return importlib.import_module("torch._inductor")


def _compiler() -> str:
    return compiler_version(_inductor().cpp_builder.get_cpp_compiler())


class _Headers:
    """Puts off precompiling a header, which takes seconds and 100 MB, until a kernel is really built here."""

    def __init__(self) -> None:
        self._kernels_mark: contextvars.ContextVar[str | None] = contextvars.ContextVar("mark", default=None)
        self._deferred: dict[str, Callable[[], str]] = {}
        self._lock = threading.Lock()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.Lock()))

    def load_kernel(self, call: Call, mark: str) -> Any:
        codes = {name: code + mark for name in ("main_code", "optimized_code") if (code := call.arguments[name])}
        with self.deferring(mark):
            return call.proceed_with(**codes)

    def deferring(self, mark: str) -> AbstractContextManager[None]:
        return assigned(self._kernels_mark, mark)

    def precompile(self, call: Call) -> Any:
        if (mark := self._kernels_mark.get()) is None:
            return call.proceed()
        stand_in = f"kilncache-header:{call.arguments['header']}:{digest([call.arguments, mark])}"
        proceed = functools.partial(call.proceed_with, hashable_cmd_line=call.arguments["hashable_cmd_line"] + mark)
        self._deferred[stand_in] = functools.partial(contextvars.copy_context().run, proceed)
        return stand_in

    def resolve(self, command: str) -> str:
        with self._lock:
            return _DEFERRED.sub(lambda found: self._deferred[found[0]](), command)


headers = _Headers()


def key_of(command: str, target: str, content: Callable[[str], str] = digest_of) -> dict[str, object]:
    """The files of a command count by their content, since torch names them after paths."""
    _, *words = shlex.split(_DEFERRED.sub(r"\1", command))
    sources = [word for word in words if word != target and os.path.isabs(word) and os.path.isfile(word)]
    flags = " ".join(word for word in words if word != target and word not in sources)
    return {
        "kernel": " ".join(map(content, sources)),
        "flags": Places("torch").portable(flags),
        "compiler": _compiler(),
        "cpu": _host.cpu(),  # The flags have `-march=native`.
    }


def run(builder: Any) -> str:
    """Really builds, after precompiling the header. Returns the path of the output."""
    resolved = copy.copy(builder)
    resolved.get_command_line = functools.partial(str, headers.resolve(builder.get_command_line()))
    resolved.build()
    return str(builder.get_target_file_path())


def install(entries: Entries) -> None:
    is_probing = contextvars.ContextVar("is_probing", default=False)

    def build(builder: Any, place: Callable[[bytes, str], str] = libraries.install) -> None:
        command, target = builder.get_command_line(), builder.get_target_file_path()
        entries.get_or_build(
            key := key_of(command, target),
            lambda data: place(data, target),
            functools.partial(run, builder),
            lambda path: Path(path).read_bytes(),
            released=[{name: field for name, field in key.items() if name != "cpu"}],
        )

    def cached(builder: Any) -> Any:
        if not builder.get_target_file_path().endswith((".so", ".o")):
            return builder
        stand_in = copy.copy(builder)
        stand_in.build = functools.partial(build, builder)
        return stand_in

    def load_kernel(call: Call) -> Any:
        given = call.arguments
        options = given["cls"].cpp_compile_command_flags | {
            name: given[name] for name in ("device_type", "extra_flags")
        }
        code = f"{given['main_code']}\n{given['optimized_code'] or ''}"
        return headers.load_kernel(call, _surroundings.mark(entries, code, **options))

    def probe(call: Call) -> Any:
        flags = call.arguments["self"].build_arch_flags()
        key = {"probe": flags, "code": digest(call.arguments["code"]), "compiler": _compiler()}
        with entries.claim() as claim, assigned(is_probing, True):
            if (verdict := claim.load(key, bytes, released=[key])) == _WORKS:
                return True
            # A failure may be this machine's alone, so each tries for itself to load the probe's library.
            if not (works := call.proceed()) and claim.ticket is not None:
                claim.ticket.set_cost(0)
            claim.publish(lambda: _WORKS if works else None if verdict else b"fails")
            return works

    def build_if_probe(call: Call) -> Any:
        if not is_probing.get():
            return call.proceed()
        with assigned(is_probing, False):
            return build(call.arguments["self"], libraries.write)

    codecache = _inductor().codecache
    replace(codecache.CppCodeCache, "load_async", load_kernel)
    replace(codecache, "_precompile_header", headers.precompile)
    replace(
        codecache,
        "_worker_compile_cpp",
        lambda call: call.proceed_with(cpp_builders=tuple(map(cached, call.arguments["cpp_builders"]))),
    )
    replace(_inductor().cpp_builder.CppBuilder, "build", build_if_probe)
    replace(_inductor().cpu_vec_isa.VecISA, "check_build", probe)
