"""The CuTe DSL's compiled functions, on a kilncache store. docs/serving.md is the manual.

The DSL traces a function to MLIR, and then runs the passes that end in a cubin. An entry is the result of the passes,
and its key is the traced MLIR, so nothing that the Python read can be left out.
"""

from __future__ import annotations

import contextvars
import copy
import functools
import hashlib
import importlib
import io
import os
import platform
import re
from collections.abc import Mapping
from typing import Any

from ._adapters.adapter import Call, Seam, replace, require
from ._adapters.claims import Entries, assigned
from ._adapters.libraries import digest_of
from ._cache.cache import Cache
from ._cache.store import Location, Store
from ._keys.walker import digest

__all__ = ["enable"]

_TESTED = "4.9.1"
_SEAMS = {
    "cutlass.base_dsl.compiler:Compiler.compile": Seam(
        "self module pipeline enable_debug_info remark_output collect_compiler_diagnostics",
        may_take="arch enable_verifier remark_filter warnings_filter warnings_as_errors",
        calls="_post_compile_hook",
    ),
    "cutlass.base_dsl.compiler:Compiler.compile_and_jit": Seam("return_module", calls="compile"),
    "cutlass.base_dsl.dsl:BaseDSL._compile_or_jit_module": Seam("self function_name", calls="compile_and_jit compile"),
    "cutlass.base_dsl.dsl:BaseDSL.get_module_hash": Seam("self module", calls="compile_options get_version"),
}

# Such an option has the compiler write a file, as for `--keep-ptx`.
_WRITES_FILE = re.compile(r"-(path|dir|file)=")
# With these the places of the Python lines end up in the cubin.
_USES_LOCATIONS = re.compile(r"(preserve-line-info|enable-assertions|enable-iket)(?!=false)")
_OPTION_WORDS = re.compile(r"""'[^']*'|"[^"]*"|[^\s'"={}()]+""")

_entries = Entries()
#: The DSL's call that is compiling a traced function. It runs passes for its dumps too.
_traced: contextvars.ContextVar[Call | None] = contextvars.ContextVar("traced", default=None)


def _files_named_in(options: str) -> dict[str, str]:
    """The digest of each, such as a library of bitcode to link. The DSL's own key has only their paths."""
    values = [word.strip("'\"") for word in _OPTION_WORDS.findall(options)]
    names = (name for value in values for name in (*value.split(","), *re.split(r"[\s,=]", value)))
    return {name: digest_of(name) for name in names if os.path.isfile(name)}


def _portable(text: str, files: Mapping[str, str]) -> str:
    """With each file's digest in place of its folder."""
    for path in sorted(filter(os.path.isabs, files), key=len, reverse=True):
        text = text.replace(path, f"<{files[path]}>/{os.path.basename(path)}")
    return text


def _get_module_hash(call: Call) -> str:
    """It names the function in the DSL's memory and in its folder, so an outdated one is not found there either."""
    attributes = (each.attributes for each in call.arguments["module"].body.operations)
    linked = [str(each["link-libraries"])[1:-1] for each in attributes if "link-libraries" in each]
    files = _files_named_in(" ".join([call.arguments["self"].compile_options.to_str(), *linked]))
    own: str = call.proceed()
    return f"{own}{digest(files)}" if files else own


def _compile_traced(call: Call) -> Any:
    with assigned(_traced, call):
        return call.proceed()


def _run_passes(call: Call) -> Any:
    compiler, module, pipeline = (call.arguments[name] for name in ("self", "module", "pipeline"))
    # Whoever asks for the compiler's remarks or for its files wants a compile.
    is_watched = call.arguments["remark_output"] or call.arguments["collect_compiler_diagnostics"]
    if (traced := _traced.get()) is None or is_watched or _WRITES_FILE.search(pipeline):
        return call.proceed()
    dsl = traced.arguments["self"]
    if dsl.envar.no_cache:
        return call.proceed()

    # A pipeline of the user's own does not say that it drops the locations.
    is_plain = "preserve-line-info=false" in pipeline and not _USES_LOCATIONS.search(pipeline)
    has_locations = call.arguments["enable_debug_info"] or not is_plain
    text = module.operation.get_asm(enable_debug_info=has_locations, print_generic_op_form=True)
    files = _files_named_in(pipeline)
    key = {
        "function": traced.arguments["function_name"],
        "ir": hashlib.sha256(_portable(text, files).encode()).hexdigest()[:32],
        "pipeline": _portable(pipeline, files),
        "files": tuple(files.values()),
        "options": os.environ.get("CUTE_DSL_COMPILER_OPT", ""),  # The passes read it themselves.
        "compiler": dsl.get_version().hexdigest()[:32],
    }

    # The hook adds a wrapper for tvm-ffi, from facts about the arguments that are not in the MLIR. It runs every time.
    without_hook = copy.copy(compiler)
    without_hook._post_compile_hook = None

    def build() -> Any:
        lowered = call.proceed.func(**call.arguments | {"self": without_hook})
        if not has_locations:
            compiler.passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(lowered.operation)
        return lowered

    def save(lowered: Any) -> bytes | None:
        lowered.operation.write_bytecode(bytecode := io.BytesIO())
        return bytecode.getvalue() if _files_named_in(pipeline) == files else None

    lowered = _entries.get_or_build(key, lambda data: type(module).parse(data, module.context), build, save)
    if compiler._post_compile_hook:
        compiler._post_compile_hook(lowered)
    return lowered


@functools.cache
def _install() -> None:
    dsl = importlib.import_module("cutlass.base_dsl.dsl").BaseDSL
    replace(dsl, "get_module_hash", _get_module_hash)
    replace(dsl, "_compile_or_jit_module", _compile_traced)
    replace(importlib.import_module("cutlass.base_dsl.compiler").Compiler, "compile", _run_passes)


def enable(location: Store | Location | None = None) -> Cache[bytes]:
    """Keeps what the CuTe DSL compiles in a store, where processes compile each function once between them.

    `location` is a `Store` or what `Store` takes, and by default the environment's stores. Returns the cache, or raises
    `UnsupportedError` if the library's internals differ from those expected.
    """
    version = importlib.import_module("cutlass").__version__
    require("the CuTe DSL", version, _TESTED, _SEAMS)
    cache = _entries.open("cute", f"cute {version} {platform.machine()}", location)
    _install()
    return cache


_enable_from_environment = enable
