"""What a compiled model was made from: files, operators, and the values that Dynamo took for constants.

vLLM compares only the files that Dynamo traced, and only after it has loaded the artifact. An operator's definition, a
Triton kernel, a pass and an imported constant lie in other files.
"""

from __future__ import annotations

import enum
import json
import os
import re
import sys
import time
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .._adapters.naming import origin_of
from .._cache.ticket import Build
from .._keys.names import package_of, qualified
from .._keys.walker import digest
from ..torch._traced import code_of, operators_in

# vLLM's modules, and the model's, are imported from about now on.
_STARTED = time.time()
_PLAIN = (type(None), bool, int, float, str)
# vLLM's own notes on a model's compile.
_NOTES = re.compile(r"_aot_\w+|was_aot_\w+|__\w+__")


def _file_of(module: str) -> str | None:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) and file.endswith(".py") and os.path.isfile(file) else None


def _top(module: str) -> str:
    return module.partition(".")[0]


def _is_in_compat(module: str) -> bool:
    return _top(module) in ("torch", "kilncache") or package_of(_top(module)) == ("python", "")


def _is_users(module: str) -> bool:
    return package_of(_top(module)) is None


def _folder_above(module: str) -> str:
    """The entry of `sys.path` at which it was found."""
    path = Path(_file_of(module) or "/")
    return str(path.parents[module.count(".") + (path.name == "__init__.py")]) if path.name else os.getcwd()


def _named_modules(module: str) -> Iterator[str]:
    """Those that it has imported, or has imported a function or a class from."""
    for value in list(vars(sys.modules[module]).values()):
        if issubclass(type(value), types.ModuleType):
            yield vars(value).get("__name__", "")
            continue
        # An operator and a Triton kernel keep the function that they were made from.
        inner = [getattr(value, name, None) for name in ("fn", "_init_fn") if origin_of(value) in ("torch", "triton")]
        for each in value, type(value), *inner:
            if issubclass(type(each), type | types.FunctionType):
                yield each.__module__ or ""


def _with_helpers(modules: Iterable[str]) -> set[str]:
    """All that is imported of their packages, and the user's modules that any of that names."""
    packages = set(map(_top, modules))
    pending, found = [name for name in list(sys.modules) if _top(name) in packages], set[str]()
    while pending:
        if (name := pending.pop()) not in found and _file_of(name):
            found.add(name)
            if _is_users(name):
                pending += filter(_is_users, filter(None, _named_modules(name)))
    return found


def _constant(value: Any, names: frozenset[str], depth: int = 3) -> object:
    """A value that Dynamo would put into the graph. All that is anything else counts alike."""
    kind = type(value)
    if kind in _PLAIN or issubclass(kind, enum.Enum | sys.modules["torch"].dtype):
        return repr(value)
    if kind in (types.FunctionType, types.MethodType):
        return qualified(value)
    if depth and kind in (tuple, list):
        return [_constant(each, names, depth - 1) for each in value]
    if depth and kind is dict:
        return [(repr(key), _constant(each, names, depth - 1)) for key, each in value.items() if type(key) in _PLAIN]
    if depth and kind is types.ModuleType and _is_users(value.__name__):
        return _constants(value, names, depth - 1)
    return None


def _constants(owner: object, names: frozenset[str], depth: int = 3) -> object:
    found = vars(owner)
    constants = ((name, _constant(found[name], names, depth)) for name in sorted(names.intersection(found)))
    return [each for each in constants if each[1] is not None]


class Sources:
    """The files are the entry's dependencies, and the rest is its guard."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.roots = [_folder_above(name) for name in ("vllm", "torch", type(model).__module__)]

    def tell(self, build: Build, function: Any) -> None:
        inlined = function.source_info().inlined_sources
        lines = (each.content.splitlines()[each.firstlineno - 1 : each.lastlineno - 1] for each in inlined)
        words = {word for each in lines for word in re.findall(r"[^\W\d]\w*", "\n".join(each))}
        traced = {each.module for each in inlined if not _is_in_compat(each.module)}
        classes = {base.__module__ for each in self._model.modules() for base in type(each).__mro__}
        modules = _with_helpers({"vllm", *traced, *(name for name in classes if not _is_in_compat(name))})
        torchs = {each.module for each in inlined if _top(each.module) == "torch"}
        for file in filter(None, map(_file_of, modules | torchs)):
            if _STARTED < os.path.getmtime(file) <= time.time():
                raise RuntimeError(f"{file} has changed since this process started")
            build.depends_on_file(file)
        asked = {
            "traced": sorted(traced),
            "users": sorted(name for name in modules if _is_users(name) and _top(name) != "vllm"),
            "names": sorted(word for word in words if not _NOTES.fullmatch(word)),
            "operators": operators_in(function._artifacts.compiled_fn.graph_module),
        }
        build.depends_on_guard(json.dumps([asked, self._answer(**asked)]).encode())

    def hold(self, guard: bytes) -> bool:
        asked, answer = json.loads(guard)
        return bool(self._answer(**asked) == answer)

    def _answer(self, traced: list[str], users: list[str], names: list[str], operators: list[str]) -> str:
        """Where the modules are, the constants that the traced lines may read, and the operators' code."""
        owners = [*filter(None, map(sys.modules.get, traced)), *self._model.modules()]
        mentioned = frozenset(names)
        places = [self._place(name) for name in (*traced, *users)]
        return digest((places, [_constants(each, mentioned) for each in owners], sorted(code_of(operators).items())))

    def _place(self, module: str) -> str:
        """A file that is unchanged may not be the one that this process has imported."""
        path = Path(_file_of(module) or "")
        below = (f"{at}/{path.relative_to(root)}" for at, root in enumerate(self.roots) if path.is_relative_to(root))
        return next(below, str(path))
