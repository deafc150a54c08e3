"""Warp's compiled modules, on a kilncache store. docs/serving.md is the manual.

Warp names a module by a hash of its Python, which forgets the headers and cuts each constant to 32 bits. So here Warp
always generates the module's C++, and the key is that text.
"""

from __future__ import annotations

import contextvars
import functools
import hashlib
import importlib
import os
import platform
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from ._adapters.adapter import Call, Seam, replace, require
from ._adapters.claims import Entries, assigned
from ._adapters.libraries import folder_of, write
from ._cache.cache import Cache
from ._cache.directory import Directory, _unpack
from ._cache.log import warn
from ._cache.store import Location, Store

__all__ = ["enable"]

_TESTED = "1.20.1"
_SEAMS = {
    "warp._src.context:Module._compile": Seam("self output_dir", calls="build_cpu build_cuda"),
    "warp._src.context:_get_cpu_feature_set": Seam(may_take=""),
    "warp._src.context:_get_host_cpu_name": Seam(may_take=""),
    "warp._src.build:build_cpu": Seam("obj_path cpp_path extra_flags extra_include_dirs"),
    "warp._src.build:build_cuda": Seam("cu_path output_path ltoirs fatbins compile_time_trace extra_include_dirs"),
    "warp._src.build:_build_lto_base": Seam("lto_symbol compile_func extra_files", may_take="builder"),
}

# Every other argument of a build is part of its key as it stands.
_NOT_OPTIONS = "obj_path cpp_path cu_path output_path pch_dir extra_include_dirs ltoirs fatbins verbose".split()
# None of these flags names a file or a folder.
_PLAIN_FLAG = re.compile(r"-[DUOW].*|-march=.*|(-mllvm=|-(?![Ii-]))[\w-]+(=(\d+|true|false))?")
# The comment before each function, which says where its Python is.
_ORIGIN = re.compile(rb"^// .*:\d+\n(?=(#line .*\n)?static )", re.MULTILINE)
# An operand that is neither `<name>` nor `"name"` leaves the group empty.
_OPERAND = rb'[ \t]*(?:[<"]([^>"\n]+)[>"])?'
_INCLUDE = re.compile(rb"(?:\n|\*/)[ \t]*#[ \t]*(?:include(?:_next)?|import|embed)\b" + _OPERAND)
_HAS_INCLUDE = re.compile(rb"__has_(?:include(?:_next)?|embed)[ \t]*\(" + _OPERAND)
# ELF, Mach-O and PTX.
_BINARY_STARTS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"//")

_entries = Entries()
#: Within a module's compile, the outputs for which a compiler has run.
_compiled: contextvars.ContextVar[list[Path] | None] = contextvars.ContextVar("compiled", default=None)


class _UnknownError(Exception):
    """There is no telling what a build reads. The message says why."""


def _config() -> Any:
    return sys.modules["warp"].config


def _context() -> Any:
    return sys.modules["warp._src.context"]


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:32]


# ---- Keys ----


@functools.lru_cache(maxsize=128)  # Each module includes megabytes of Warp's own headers.
def _names_in(text: bytes) -> list[bytes]:
    return [*_INCLUDE.findall(b"\n" + text), *_HAS_INCLUDE.findall(text)]


def _headers(source: Path, folders: list[Path]) -> str:
    """A digest of every file that an `#include` may lead to, in any branch and any of the folders.

    Warp's compilers are libraries that do not say what they read. They search no folder of the system's.
    """
    parts: list[bytes] = []
    texts = {source: source.read_bytes()}
    for asker in (askers := [source]):  # Each header joins the list.
        text = texts[asker]
        if not all(names := _names_in(text)):
            raise _UnknownError(f"{asker.name} computes the name of a file that it includes")
        if b"__DATE__" in text or b"__TIME" in text:
            raise _UnknownError(f"{asker.name} uses __DATE__, __TIME__ or __TIMESTAMP__")
        for name in names:
            for number, folder in enumerate([asker.parent, *folders]):
                if os.path.isfile(path := folder / os.fsdecode(name)):
                    if (path := path.parent.resolve() / path.name) not in texts:
                        texts[path] = path.read_bytes()
                        askers.append(path)
                    parts.append(b"%s in %d is %d" % (name, number, askers.index(path)))
    return _digest(*parts, *(texts[header] for header in askers[1:]))


def _key(call: Call, source: Path, folders: list[Path]) -> dict[str, object]:
    arguments, context = call.arguments, _context()
    flags = re.sub(r"-mllvm\s+", "-mllvm=", arguments.get("extra_flags", "")).split()
    if unknown := [flag for flag in flags if not _PLAIN_FLAG.fullmatch(flag)]:
        raise _UnknownError(f"the files of {unknown[0]} cannot be followed")
    key: dict[str, object] = {
        "module": re.sub(r"^wp_|_[0-9a-f]{7}$", "", source.stem),
        "source": _digest(_ORIGIN.sub(b"", source.read_bytes())),
        **{name: value for name, value in arguments.items() if name not in _NOT_OPTIONS},
    }
    if "-march=native" in flags:
        features = sorted(map(str.encode, context._get_cpu_feature_set()))
        key["cpu"] = f"{context._get_host_cpu_name()} {_digest(*features)}"
    if "cu_path" in arguments:
        key["format"] = Path(arguments["output_path"]).suffix
        key["linked"] = _digest(*arguments["ltoirs"] or (), *arguments["fatbins"] or ())
        folders = [Path(), *folders]  # NVRTC is not told the source's folder, and takes the working directory for it.
    return key | {"headers": _headers(source, folders)}


# ---- Hooks ----


def _build(call: Call) -> None:
    if (compiled := _compiled.get()) is None:
        call.proceed()
        return
    arguments = call.arguments
    source = Path(arguments.get("cpp_path") or arguments["cu_path"])
    output = Path(arguments.get("obj_path") or arguments["output_path"])
    folders = [Path(each).resolve() for each in (folder_of("warp") / "native", *arguments["extra_include_dirs"])]
    places = [*map(os.fsencode, folders)]

    def load(binary: bytes) -> bool:
        if not binary.startswith(_BINARY_STARTS):
            raise ValueError("it is neither an object file nor PTX")
        output.write_bytes(binary)
        return True

    def save() -> bytes | None:
        if _key(call, source, folders) != key:  # A header has changed meanwhile.
            return None
        binary = output.read_bytes()
        if claim.ticket is not None:
            for place in filter(binary.__contains__, places):  # Through `__FILE__`, or debug information.
                claim.ticket.depends_on_guard(place)
        return binary

    with _entries.claim() as claim:
        try:
            key = _key(call, source, folders)
        except (_UnknownError, OSError) as error:
            warn(f"{source.stem} is not stored: {error}")
        else:
            is_traced = arguments.get("compile_time_trace")  # Whoever asks for a trace wants a compile.
            if not is_traced and claim.load(key, load, guard=places.__contains__):
                return
        compiled.append(output)
        call.proceed()
        claim.publish(save)


def _compile(call: Call) -> Any:
    """Warp builds in an empty folder, where it finds nothing outdated. The files then replace those in its own."""
    # With `strip_hash`, the user has chosen the binary in the folder, whatever the source says.
    if call.arguments["self"].options["strip_hash"] or not _config().cache_kernels:
        return call.proceed()
    compiled: list[Path] = []
    with tempfile.TemporaryDirectory() as scratch, assigned(_compiled, compiled):
        call.proceed_with(output_dir=(fresh := Path(scratch, "module")))
        (meta,) = fresh.glob("*.meta")
        folder = Path(call.arguments["output_dir"] or Path(_config().kernel_cache_dir, meta.stem))
        files = {folder / file.name: file.read_bytes() for file in fresh.iterdir()}
    try:
        for path, content in files.items():
            if not path.exists() or path.read_bytes() != content:
                write(content, path, is_executable=False)
    except OSError as error:
        warn(f"Warp uses what its own folder holds, which cannot be written: {error.strerror}")
        return call.proceed()
    return bool(compiled)


def _build_lto(call: Call) -> Any:
    """A routine of MathDx, such as a tile's matrix product. Its symbol spells all of its parameters."""
    readers = {".lto": lambda path: Path(path).read_bytes(), **(call.arguments["extra_files"] or {})}

    def compile_once(paths: dict[str, str]) -> Any:
        def load(data: bytes) -> tuple[bool, dict[str, Any]]:
            folder = _unpack(data)
            for ending, path in paths.items():
                shutil.copyfile(folder / f"routine{ending}", path)
            return True, {ending: read(paths[ending]) for ending, read in readers.items()}

        def save(result: tuple[bool, dict[str, Any]]) -> bytes | None:
            if not result[0]:
                return None
            folder = Directory()
            for ending, path in paths.items():
                shutil.copyfile(path, folder / f"routine{ending}")
            return folder._handle.pack()

        build = functools.partial(call.arguments["compile_func"], paths)
        return _entries.get_or_build({"routine": call.arguments["lto_symbol"]}, load, build, save)

    return call.proceed_with(compile_func=compile_once) if _config().cache_kernels else call.proceed()


@functools.cache
def _install() -> None:
    build = importlib.import_module("warp._src.build")
    replace(_context().Module, "_compile", _compile)
    replace(build, "build_cpu", _build)
    replace(build, "build_cuda", _build)
    replace(build, "_build_lto_base", _build_lto)


def enable(location: Store | Location | None = None) -> Cache[bytes]:
    """Keeps Warp's compiled modules in a store, where processes compile each one once between them.

    `location` is a `Store` or what `Store` takes, and by default the environment's stores. Returns the cache, or raises
    `UnsupportedError` if the library's internals differ from those expected.
    """
    version = importlib.import_module("warp").__version__
    require("Warp", version, _TESTED, _SEAMS)
    # The compilers are in these libraries. One release has a build for each CUDA, and reading them takes too long.
    sizes = [str(file.stat().st_size) for file in sorted((folder_of("warp") / "bin").glob("*warp*"))]
    cache = _entries.open("warp", " ".join(["warp", version, sys.platform, platform.machine(), *sizes]), location)
    _install()
    return cache


_enable_from_environment = enable
