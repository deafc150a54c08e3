"""A kernel's key: Triton's own, with what that lacks."""

from __future__ import annotations

import importlib
import os
import secrets
import sys
import types
from typing import Any

from .._adapters.adapter import Seam
from .._adapters.libraries import digest_of
from .._keys.walker import SCALARS, digest
from ._reach import KernelReach

SEAMS = {
    "triton.runtime.cache:get_cache_key": Seam("src backend backend_options", "env_vars"),
    "triton.runtime.jit:JITFunction._do_compile": Seam(calls="get_cache_key"),
    "triton.runtime.jit:JITCallable.get_capture_scope": Seam("self", may_take=""),
    "triton.runtime.jit:JITCallable._unsafe_update_src": Seam(calls="hash _src"),
    "triton.runtime.jit:JITFunction.repr": Seam(calls="_repr"),
    "triton.compiler.compiler:ASTSource.make_ir": Seam("self target options codegen_fns module_map context", ""),
}
# The settings that change the generated code, and that Triton's key lacks.
_AMD_SETTINGS = ("scalarize_packed_fops", "buffer_ops_analyze_small_tensor_range")
# The variables that name files which the compiler loads. Triton's key has only their names.
_PLUGINS = ("LLVM_PASS_PLUGIN_PATH", "TRITON_PLUGIN_PATHS")


class Additions:
    """The fields that Triton's key lacks. Make this before Triton makes its key, and call `fields` afterwards."""

    def __init__(self, source: Any, backend: Any, options: Any) -> None:
        self._source, self._backend, self._options = source, backend, options
        self._is_python = hasattr(source, "fn")  # Or else it is a file of IR.
        try:
            self._reach = KernelReach(source.fn, source.constants) if self._is_python else None
        except Exception:  # Whatever is in the way, the front end has the answer.
            self._reach = None

    def fields(self) -> dict[str, object]:
        amd = sys.modules["triton"].knobs.amd if self._backend.target.backend == "hip" else None
        plugins = (path for name in _PLUGINS for path in os.environ.get(name, "").split(":"))
        files = filter(None, (getattr(self._options, "ir_override", None), *plugins))
        found: dict[str, object] = {
            "files": tuple(digest_of(path) for path in files if os.path.isfile(path)),
            "settings": tuple(name for name in _AMD_SETTINGS if getattr(amd, name, False)),
        }
        if self._reach is not None:
            found["reaches"] = self._reach.says_more_than_triton() and digest(self._reach.fields)
            found["name"] = self._source.fn._repr and _name(self._source)
        elif self._is_python:
            found["ir"] = self._front_end()
        return {name: value for name, value in found.items() if value}

    def _front_end(self) -> str:
        """A digest of the kernel's first IR, which has all that the kernel's Python has read."""
        ir, backend, options = importlib.import_module("triton._C.libtriton").ir, self._backend, self._options
        ir.load_dialects(context := ir.context())
        backend.load_dialects(context)
        functions, modules = backend.get_codegen_implementation(options), backend.get_module_map()
        try:
            return digest(self._source.make_ir(backend.target, options, functions, modules, context).str_nodebug())
        except Exception:  # A miss, so that Triton reports the error in its own way.
            return secrets.token_hex(16)


def _name(source: Any) -> str:
    """What the kernel's `repr` option calls it."""
    constants = {source.fn.arg_names[at[0]]: value for at, value in source.constants.items() if len(at) == 1}
    return str(source.fn.repr(types.SimpleNamespace(constants=constants, signature=source.signature)))


def key_of(kernel: str, tritons_key: str, arguments: dict[str, Any]) -> dict[str, object]:
    """Triton's key, and beside it the parts that a person would recognize."""
    source = arguments["src"]
    return {
        "kernel": kernel,
        "signature": {str(name): str(kind) for name, kind in getattr(source, "signature", {}).items()},
        "constants": {
            str(at): value for at, value in getattr(source, "constants", {}).items() if type(value) in SCALARS
        },
        "options": {name: value for name, value in (arguments["options"] or {}).items() if type(value) in (bool, int)},
        "only_binary": sys.modules["triton"].knobs.compilation.store_binary_only,
        "key": tritons_key,
    }
