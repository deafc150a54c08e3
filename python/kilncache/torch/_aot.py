"""AOTInductor's builds: the objects of a model's wrapper, kernels and weights, and the library that links them.

Inductor generates the code and packs the weights each time, and each build is keyed by the content of its inputs. So no
key has to describe a model, and new weights cost only a link.
"""

from __future__ import annotations

import contextvars
import functools
import importlib
import os
import re
from pathlib import Path
from typing import Any

from .._adapters import libraries
from .._adapters.adapter import Call, Seam, replace
from .._adapters.claims import Entries, assigned
from .._keys.walker import digest
from . import _kernels, _surroundings

SEAMS = {
    "torch._inductor.codecache:AotCodeCompiler.compile": Seam("wrapper_code kernel_code device_type"),
    "torch._inductor.codecache:write": Seam("content extension specified_dir key"),
    "torch._inductor.codecache:get_path": Seam("basename extension specified_dir"),
}
# The comments in which Inductor notes this machine's paths.
_NOTES = re.compile(rb"\A// Triton kernels are embedded as comments in .*|(\n// Compile cmd\n.*\n// Link cmd\n.*\n)+\Z")
# Linking more than this is no slower than fetching the result.
_MOST_LINKED_BYTES = 256 << 20


def _content(path: str) -> str:
    return digest(_NOTES.sub(b"", Path(path).read_bytes())) if path.endswith(".cpp") else libraries.digest_of(path)


def _place(target: str, data: bytes) -> str:
    """A library is not tried out, since a process loads a path only once, and Inductor may yet append to it."""
    if not data.startswith(b"\x7fELF"):
        raise ValueError("it is neither an object nor a library")
    return libraries.write(data, target)


class _Model:
    """The builds of one model."""

    def __init__(self, entries: Entries, mark: str) -> None:
        self._entries, self._mark = entries, mark
        self._maps_weights = False

    def build(self, builder: Any) -> None:
        command, target = builder.get_command_line(), builder.get_target_file_path()
        step = "library" if target.endswith(".so") else Path(target).stem.rpartition(".")[2]
        self._maps_weights |= "USE_MMAP_SELF" in command
        size = sum(os.path.getsize(word) for word in command.split() if word != target and os.path.isfile(word))
        # Weights that are mapped come with a random number, so no later build would have the key.
        if size > _MOST_LINKED_BYTES or (self._maps_weights and step not in ("wrapper", "kernel")):
            _kernels.run(builder)
            return

        def current_key() -> dict[str, object]:
            return {"aot": step, **_kernels.key_of(command, target, _content), "surroundings": digest(self._mark)}

        key = current_key()
        self._entries.get_or_build(
            key,
            functools.partial(_place, target),
            functools.partial(_kernels.run, builder),
            # Another process may be building a model of the same name in this folder.
            lambda path: Path(path).read_bytes() if current_key() == key else None,
        )


def install(entries: Entries) -> None:
    inductor: Any = importlib.import_module("torch._inductor")
    current: contextvars.ContextVar[_Model | None] = contextvars.ContextVar("model", default=None)

    def compile_model(call: Call) -> Any:
        settings, given = inductor.config.aot_inductor, call.arguments
        if settings.package_cpp_only or settings.cross_target_platform or inductor.config.force_disable_caches:
            return call.proceed()
        inductor.cpu_vec_isa.pick_vec_isa()  # Its probes are not the model's builds.
        # A package outlives the installation that made it, so even PyTorch's own headers count by their content.
        code = f"{given['wrapper_code']}\n{given['kernel_code']}"
        mark = _surroundings.mark(entries, code, always=True, device_type=given["device_type"], aot_mode=True)
        with _kernels.headers.deferring(mark), assigned(current, _Model(entries, mark)):
            return call.proceed()

    def build(call: Call) -> Any:
        builder = call.arguments["self"]
        if (model := current.get()) is None or not builder.get_target_file_path().endswith((".so", ".o")):
            return call.proceed()
        with assigned(current, None):
            return model.build(builder)

    def write(call: Call) -> Any:
        """Where the user names a model's files, Inductor would keep the source of an earlier model."""
        given = call.arguments
        if current.get() is not None and given["key"] is not None:
            *_, path = inductor.codecache.get_path(given["key"], given["extension"], given["specified_dir"])
            Path(path).unlink(missing_ok=True)
        return call.proceed()

    replace(inductor.codecache.AotCodeCompiler, "compile", compile_model)
    replace(inductor.codecache, "write", write)
    replace(inductor.cpp_builder.CppBuilder, "build", build)
