"""The bytes of an entry, which must work in a process that has compiled nothing.

Numba's own rely on their process in three ways. A recursive call goes through a pointer that only the compiling process
sets. Code may call a symbol that was defined during its compile. And a class of the main script is pickled whole, so
that another process gets a copy, which no `except` matches.
"""

from __future__ import annotations

import importlib
import itertools
import pickle
import re
import sys
import types
import weakref
from collections.abc import Mapping
from typing import Any

from .._adapters.adapter import Call, Seam
from .._keys.names import is_importable

SEAMS = {
    "numba.core.codegen:CPUCodeLibrary.finalize": Seam(
        calls="_final_module _get_module_for_linking _reload_init _optimize_final_module"
    ),
    "numba.core.codegen:CPUCodeLibrary._unserialize": Seam(calls="_shared_module _finalize_final_module _engine"),
    "numba.core.codegen:CPUCodegen.insert_unresolved_ref": Seam(calls="PREFIX"),
    "numba.core.codegen:JitEngine.is_symbol_defined": Seam("self name", may_take=""),
    "numba.core.serialize:NumbaPickler.reducer_override": Seam("self obj", may_take=""),
    "numba.core.serialize:dumps": Seam(calls="NumbaPickler"),
    "numba.core.targetconfig:TargetConfig.demangle": Seam("cls mangled", may_take=""),
    "numba.cloudpickle.cloudpickle:_class_getnewargs": Seam(),
    "numba.cloudpickle.cloudpickle:_dynamic_class_reduce": Seam(calls="_make_skeleton_class _make_skeleton_enum"),
}
# In a pickle, these make a copy of a class. Compiled code holds pickles too.
_COPIES_OF_CLASSES = (b"_make_skeleton_class", b"_make_skeleton_enum")
# A number that an `intrinsic` has turned into a pointer.
_ADDRESS = re.compile(r"inttoptr \(i64 \d{7,} ")
# In a symbol, the number of the compile that made it.
_NUMBER = re.compile(r"B\d+v(\d+)")

# The symbol and the library of each function, by that number.
_finished: dict[str, tuple[str, weakref.ref[Any]]] = {}


def _llvm() -> Any:
    return importlib.import_module("llvmlite.binding")


def _pointers(module: Any) -> list[tuple[str, str]]:
    """Those that Numba is yet to set, each with the name of its function."""
    prefix = sys.modules["numba.core.codegen"].RuntimeLinker.PREFIX
    found = (each for each in module.global_variables if each.name.startswith(prefix))
    return [(each.name, each.name.removeprefix(prefix)) for each in found]


def note(result: Any) -> None:
    """Is told of each function that has been compiled or loaded."""
    _finished[str(result.fndesc.uid)] = result.fndesc.mangled_name, weakref.ref(result.library)


def _find(module: Any, function: str) -> tuple[str, Any] | None:
    """The function's symbol, and the library that has it unless the module does. None while it is being compiled."""
    if any(each.name == function and not each.is_declaration for each in module.functions):
        return function, None
    # The symbol also spells out options, in an order that may differ in a function that was loaded.
    known = (_finished[number] for number in _NUMBER.findall(function) if number in _finished)
    return next(((symbol, library()) for symbol, library in known if library()), None)


def link_recursion(call: Call) -> None:
    """Sets the pointers for recursive calls, and links in their functions. Callers then carry those too."""
    library = call.arguments["self"]
    module = library._final_module
    while ready := [(each, found) for each, function in _pointers(module) if (found := _find(module, function))]:
        pointer, (symbol, other) = ready[0]
        definition = _llvm().parse_assembly(f'declare void @"{symbol}"()\n@"{pointer}" = global ptr @"{symbol}"')
        definition.triple, definition.data_layout = module.triple, module.data_layout
        module.link_in(definition)
        variable = module.get_global_variable(pointer)
        variable.name, variable.linkage = f"kilncache.recursion${symbol}", "linkonce_any"
        if other is not None:
            module.link_in(other._get_module_for_linking(), preserve=True)
            library._reload_init.update(other._reload_init)
    call.proceed()


def require_symbols(call: Call) -> None:
    """Raises where LLVM would end the process, or link a call to address zero."""
    library = call.arguments["self"]
    if (module := library._shared_module) is not None:  # Only a library that is being loaded has one by now.
        for each in itertools.chain(module.functions, module.global_variables):
            if each.is_declaration and not (name := each.name).startswith("llvm."):
                if not (library.codegen._engine.is_symbol_defined(name) or _llvm().address_of_symbol(name)):
                    raise LookupError(f"it needs {name}, which this process has not defined")
    call.proceed()


def is_pickled_by_name(value: Any) -> bool:
    """The key has the code of the main script's classes and functions, so a reader has the same under those names."""
    return isinstance(value, type | types.FunctionType) and value.__module__ == "__main__" and is_importable(value)


def save(cache: Any, result: Any) -> bytes | None:
    """None while a recursive caller is still being compiled, and for code with an address or a nameless class."""
    if _pointers(module := result.library._final_module) or _ADDRESS.search(str(module)):
        return None
    data: bytes = sys.modules["numba.core.serialize"].dumps(cache._impl.reduce(result))
    return None if any(each in data for each in _COPIES_OF_CLASSES) else data


def load(cache: Any, context: Any, modes: Mapping[str, object], data: bytes) -> Any:
    if any(each in data for each in _COPIES_OF_CLASSES):
        raise ValueError("it has a copy of a class in place of the class")
    parts = pickle.loads(data)
    flags = "".join(map(sys.modules["numba.core.compiler"].Flags.demangle, parts[1].abi_tags))
    if ("error_model=numpy" in flags and modes["error_model"] != "numpy") or (
        "FastMathOptions({" in flags and not modes["fastmath"]
    ):
        raise ValueError(f"it was compiled with {flags}")
    note(result := cache._impl.rebuild(context, parts))
    # Such as starting the threads for a parallel loop. The entry of a caller must do it too.
    result.library._reload_init.update(result.reload_init or ())
    return result
