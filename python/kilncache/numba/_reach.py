"""What a compiled function reaches, with the parts that only matter because Numba compiles it."""

from __future__ import annotations

import sys
import types
from collections.abc import Container
from typing import Any

from .._adapters.naming import Named, named_by, origin_of, origins_used_by
from .._cached.reach import Reach
from .._keys.frameworks import numba_parts
from .._keys.names import derives, package_of, qualified
from .._keys.walker import SCALARS, Form, Unfollowable, digest

# Their versions settle the constants in these.
_CONSTANT = ("cmath", "math", "numpy", "sys")
# Through these, Python code reads files, variables and the output of programs.
_OUTSIDE = frozenset("_io configparser glob io os pathlib posix shutil socket subprocess urllib".split())
_NUMPY_READERS = ("fromfile", "genfromtxt", "load", "loadtxt", "memmap")


def is_users(thing: object) -> bool:
    return (origin := origin_of(thing)) != "numba" and package_of(origin) is None


def _function_in(value: Any) -> types.FunctionType | None:
    """The Python function of a dispatcher, a ufunc or a stencil."""
    parts: Any = numba_parts(value) if callable(value) else None
    return parts[0] if parts and isinstance(parts[0], types.FunctionType) else None


class Code(Reach):
    """Also lists what it meets, in that order."""

    def __init__(self, root: object) -> None:
        super().__init__(root)
        self.digest = digest(self.fields)

    def _read(self, root: object) -> object:
        #: The Python functions of anyone's dispatchers, ufuncs and stencils.
        self.jitted: list[types.FunctionType] = []
        self.met_again: list[types.FunctionType] = []
        self.intrinsics: list[Any] = []
        self._classes: list[Any] = []
        return super()._read(root)

    def other(self, value: Any) -> Form:
        if derives(type(value), "numba.core.extending", "_Intrinsic"):
            if is_users(value._defn) and value not in self.intrinsics:
                self.intrinsics.append(value)
        elif (function := _function_in(value)) is not None:
            (self.met_again if function in self.jitted else self.jitted).append(function)
        return super().other(value)

    def code(self, value: Any) -> Form:
        if isinstance(value, type) and not self.has(value) and (is_users(value) or _is_jitclass(value)):
            self._classes.append(value)
        return super().code(value)

    def require_self_contained(self) -> None:
        """For Python that runs during a compile."""
        readers = [getattr(sys.modules["numpy"], name) for name in _NUMPY_READERS]
        for function in self.functions:
            found = origins_used_by(function) & _OUTSIDE
            found |= {each.name for each in named_by(function) if any(each.value is reader for reader in readers)}
            if found and function not in self.jitted:
                raise Unfollowable(f"{function.__qualname__} uses {min(found).lstrip('_')} while Numba compiles")

    def foreign_classes(self, module: str) -> tuple[str, ...]:
        """Compiled code finds a class by its module's name when it raises or returns one, and `fields` lacks that."""
        return tuple(qualified(each) for each in self._classes if each.__module__ != module and not _is_jitclass(each))

    def declarations(self) -> list[object]:
        """What decorators were told: the fields of a jitclass, and the options of an intrinsic."""
        options = [(each._name, each._prefer_literal, each._ctor_kwargs) for each in self.intrinsics]
        fields = [each.class_type for each in self._classes if _is_jitclass(each)]
        return [*fields, *(each for each in options if any(each[1:]))]

    def python_calls(self, jitable: Container[object]) -> list[Named]:
        """The user's plain functions that compiled code names. Each needs an extension, or object mode."""
        compiled = (each for each in self.functions if each in self.jitted or each in jitable)
        named = (each for function in compiled for each in named_by(function))
        return [each for each in named if isinstance(each.value, types.FunctionType) and is_users(each.value)]

    def frozen_from_packages(self, jitable: Container[object]) -> list[object]:
        """`fields` has only a package's version. But its globals can be set, and Numba freezes their values."""
        found: list[object] = []
        functions = list(dict.fromkeys(each for each in (*self.functions, *self.jitted) if origin_of(each) != "numba"))
        for function in functions:
            for name, value, module in named_by(function):
                if is_users(module or function) or origin_of(module) in _CONSTANT:
                    continue
                is_jitable = isinstance(value, types.FunctionType) and value in jitable
                if _is_data(value):
                    found.append((name, value))
                elif (inner := value if is_jitable else _function_in(value)) and origin_of(inner) != "numba":
                    functions += [] if inner in functions else [inner]
                    is_foreign = origin_of(inner) != origin_of(module or function)
                    if is_foreign or inner.__name__ != name.rpartition(".")[2]:
                        found.append((name, value))
        return found


def _is_jitclass(kind: type) -> bool:
    return derives(type(kind), "numba.experimental.jitclass.base", "JitClassType")


def _is_data(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_data, value))
    is_numpys = derives(type(value), "numpy", "ndarray") or derives(type(value), "numpy", "generic")
    return is_numpys or (value is not None and type(value) in (*SCALARS, complex))
