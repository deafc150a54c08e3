"""TileLang's CUDA kernels, on a kilncache store. docs/serving.md is the manual.

A kernel has two entries. Its cubin is a run of nvcc, which depends on the headers that it read. Its library, with the
cubin inside, saves lowering it and compiling the host's code, and is used only if nvcc would give that cubin here.
"""

from __future__ import annotations

import contextvars
import functools
import importlib
import os
import re
import secrets
import shutil
import subprocess
import weakref
from pathlib import Path
from typing import Any

from ._adapters.adapter import Call, Seam, replace, replace_subprocess, require
from ._adapters.claims import Claim, Entries, assigned
from ._adapters.libraries import digest_of, folder_of, host
from ._adapters.native.once import run_once
from ._cache.cache import Cache
from ._cache.directory import Directory, _unpack
from ._cache.store import Location, Store
from ._keys.walker import digest

__all__ = ["enable"]

_TESTED = "0.1.16"
_CACHE = "tilelang.cache.kernel_cache:KernelCache"
_REQUEST = "backend_context out_idx pass_configs compile_flags func verbose"
_SEAMS = {
    f"{_CACHE}.cached": Seam(calls="lookup _save_kernel_to_disk"),
    f"{_CACHE}.lookup": Seam(calls="_generate_key _load_kernel_from_disk"),
    f"{_CACHE}._generate_key": Seam("execution_backend toolchain"),
    f"{_CACHE}._load_kernel_from_disk": Seam(f"self key {_REQUEST}", may_take=""),
    f"{_CACHE}._load_kernel_from_path": Seam(f"self cache_path {_REQUEST}", may_take=""),
    f"{_CACHE}._save_kernel_to_disk": Seam("self key kernel"),
    f"{_CACHE}._publish_kernel_to_disk": Seam("self key kernel", may_take="verbose"),
    f"{_CACHE}.load_published_entry": Seam("key cache_path"),
    "tilelang.cache.cuda_binary_cache:CUDABinaryCache.load": Seam(),
    "tilelang.cuda.backend:tilelang_callback_cuda_compile": Seam("code target pass_config", "", "compile_cuda"),
    "tilelang.contrib.nvcc:compile_cuda": Seam(calls="subprocess Popen communicate returncode"),
    "tilelang.instrumentation.session:_create_default_tools": Seam(calls="_tool_factories"),
}

# TileLang's key forgets the headers. It gets this ending, so that its folder never has a kernel from another process.
_OURS = f"-{secrets.token_hex(8)}"
_FLAGS = "tl.device_compile_flags"
# With these settings, whoever compiles wants to watch, or the code has the places of the Python lines.
_WATCHING = re.compile(r"dump|print|visualization|profile|debug|output_dir|line_directives")
_WATCHING_VARIABLES = ("TILELANG_PASS_DIFF", "TILELANG_PASS_PROFILE")
_CALLBACKS = ("tilelang_callback_cuda_postproc", "tilelang_callback_c_host_postproc")

_entries = Entries()
_claim: contextvars.ContextVar[Claim | None] = contextvars.ContextVar("claim", default=None)


def _module(name: str) -> Any:
    return importlib.import_module(name)


# ---- Cubins ----


class _Nvcc:
    """What `compile_cuda` uses of its `Popen`. nvcc starts only if no store has its output."""

    def __init__(self, words: list[str], options: dict[str, Any]) -> None:
        self._words, self._options = words, options
        self.returncode = 0

    def communicate(self, timeout: float | None = None) -> tuple[bytes, None]:
        def run() -> bytes:
            messages: bytes = subprocess.run(self._words, timeout=timeout, check=True, **self._options).stdout
            return messages

        if self.returncode:  # It was killed, and TileLang has the messages in its exception.
            return b"", None
        kernel = re.search(r"__global__ void (\w+)\(", Path(self._words[-1]).read_text())
        name = {"cubin": kernel[1] if kernel else "a kernel"}
        try:
            return run_once(_entries, name, self._words, os.getcwd(), run), None
        except subprocess.CalledProcessError as error:
            self.returncode = error.returncode
            return error.stdout, None

    def kill(self) -> None:
        self.returncode = -9


def _start(words: list[str], **options: Any) -> Any:
    is_compile = os.path.basename(words[0]) == "nvcc" and "-o" in words
    if is_compile and _module("tilelang").env.is_cache_enabled():
        return _Nvcc(words, options)
    return subprocess.Popen(words, **options)


# ---- Libraries ----


@functools.cache
def _passes() -> str:
    """Many of TileLang's passes are Python. Reading its shared libraries would take too long."""
    folder = folder_of("tilelang")
    sources = [file for part in folder.iterdir() if part.name != "3rdparty" for file in (part, *part.rglob("*.py"))]
    texts = [digest_of(file) for file in sorted(sources) if file.suffix == ".py"]
    return digest([texts, [file.stat().st_size for file in sorted(folder.glob("lib/*.so"))]])


def _is_lowered_plainly(settings: dict[str, Any]) -> bool:
    """Whether no code of the user's takes part, and nobody is watching."""
    return not (
        any(value and _WATCHING.search(name) for name, value in settings.items())
        or any(os.environ.get(name, "0") != "0" for name in _WATCHING_VARIABLES)
        or any(_module("tvm_ffi").get_global_func(name, allow_missing=True) for name in _CALLBACKS)
        or _module("tilelang.instrumentation.session")._tool_factories
    )


def _listed(flags: list[str] | str | None) -> list[str]:
    return [flags] if isinstance(flags, str) else list(flags or ())


def _generate_key(call: Call) -> str:
    is_ours = call.arguments["execution_backend"] == "tvm_ffi" and "nvcc" in (call.arguments["toolchain"] or ())
    return f"{call.proceed()}{_OURS if is_ours else ''}"


def _cached(call: Call) -> Any:
    with _entries.claim() as claim, assigned(_claim, claim):
        return call.proceed()


def _load_kernel(call: Call) -> Any:
    request = {name: call.arguments[name] for name in _REQUEST.split()}
    cache, context, settings = call.arguments["self"], request["backend_context"], {**(request["pass_configs"] or {})}
    if not call.arguments["key"].endswith(_OURS):
        return call.proceed()
    if (claim := _claim.get()) is None or not _is_lowered_plainly(settings):
        return None

    flags = [*_listed(settings.pop(_FLAGS, None)), *_listed(request["compile_flags"])]
    key = {
        "kernel": str(request["func"].attrs["global_symbol"]),
        "ir": digest(request["func"].script(show_meta=True)),
        "outputs": repr(request["out_idx"]),
        "target": f"{context.target} {context.target_host}",
        "settings": repr(sorted(settings.items())),
        "flags": re.sub(r"-I\s*\S+", "-I", " ".join(flags)),  # The cubin's own entry looks into these folders.
        "passes": _passes(),
    }

    @functools.cache
    def cubin_of(source: str) -> bytes:
        compile_source = _module("tilelang.cuda.backend").tilelang_callback_cuda_compile
        return bytes(compile_source(source, context.target, settings | {_FLAGS: flags}))

    def load(data: bytes) -> Any:
        folder = _unpack(data)
        if (
            cubin_of((folder / cache.device_kernel_path).read_text())
            not in (folder / cache.kernel_lib_path).read_bytes()
        ):
            return None
        kernel = cache._load_kernel_from_path(str(folder.path), **request)
        kernel._kilncache_folder = folder  # It reads its sources from there when asked for them.
        return kernel

    kernel = claim.load(key, load, guard=lambda _: True)
    if claim.ticket is not None:
        claim.ticket.ignore("/")  # It would inherit the cubin's headers, by this machine's paths.
    return kernel


def _save_kernel(call: Call) -> None:
    cache, key, kernel = (call.arguments[name] for name in ("self", "key", "kernel"))
    if not key.endswith(_OURS):
        call.proceed()
    elif (claim := _claim.get()) is not None and (ticket := claim.ticket) is not None:

        def save() -> bytes:
            written = cache._publish_kernel_to_disk(key, kernel)
            shutil.copytree(written, folder := Directory(), dirs_exist_ok=True)
            shutil.rmtree(written)
            ticket.depends_on_guard(digest_of(folder / cache.kernel_lib_path).encode())  # Others' may stay beside it.
            return folder._handle.pack()

        claim.publish(save)


def _load_from_worker(call: Call) -> Any:
    """The workers of `par_compile` hand kernels over through TileLang's folder, where no later process will look."""
    kernel = call.proceed()
    if call.arguments["key"].endswith(_OURS):
        weakref.finalize(kernel, shutil.rmtree, call.arguments["cache_path"], ignore_errors=True)
    return kernel


@functools.cache
def _install() -> None:
    kernels = _module("tilelang.cache.kernel_cache").KernelCache
    replace(kernels, "cached", _cached)
    replace(kernels, "_generate_key", _generate_key)
    replace(kernels, "_load_kernel_from_disk", _load_kernel)
    replace(kernels, "_save_kernel_to_disk", _save_kernel)
    replace(kernels, "load_published_entry", _load_from_worker)
    # This key forgets the headers too.
    replace(_module("tilelang.cache.cuda_binary_cache").CUDABinaryCache, "load", lambda _: None)
    replace_subprocess(_module("tilelang.contrib.nvcc"), "Popen", _start)


def enable(location: Store | Location | None = None) -> Cache[bytes]:
    """Keeps TileLang's CUDA kernels in a store, where processes compile each one once between them.

    `location` is a `Store` or what `Store` takes, and by default the environment's stores. Returns the cache, or raises
    `UnsupportedError` if the library's internals differ from those expected.
    """
    version = _module("tilelang").__version__
    require("TileLang", version, _TESTED, _SEAMS)
    cache = _entries.open("tilelang", f"tilelang {version} tvm-ffi {_module('tvm_ffi').__version__} {host()}", location)
    _install()
    return cache


_enable_from_environment = enable
