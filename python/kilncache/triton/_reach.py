"""What a kernel reaches that Triton's key lacks.

Triton hashes the text of the kernel and of the helpers that it finds, and the text of a `constexpr` that they read by
a bare name. A kernel with nothing else keeps that key.
"""

from __future__ import annotations

import ast
import builtins
import copy
import dataclasses
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._adapters.naming import Named, origin_of, origins_used_by, resolve
from .._cached.bytecode import Chain, summary_of
from .._cached.reach import Reach
from .._keys.names import derives, package_of, qualified
from .._keys.walker import SCALARS, Form, Unfollowable

# With these meanings, the text of `tl.exp` says all about it. Any other meaning of a name goes into the key.
_USUAL_MODULES = {
    "triton": "triton",
    "tl": "triton.language",
    "tl_math": "triton.language.math",
    "libdevice": "triton.language.extra.libdevice",
    "gl": "triton.experimental.gluon.language",
    "ttgl": "triton.experimental.gluon.language",
    "math": "math",
}
# The modules whose functions give the same for the same arguments, and so count by their names.
_PURE = frozenset(
    "triton abc builtins collections copy dataclasses enum functools itertools math operator reprlib typing "
    "_functools _operator _thread".split()
)
_IMPURE_BUILTINS = frozenset("__import__ eval exec globals hash id input open vars".split())

# Each hash that is known to have been made from the values that stand beside it.
_current_hashes: set[tuple[str, ...]] = set()


class _Names(NamedTuple):
    """What the text of a function reads. That, and not its bytecode, is what Triton compiles."""

    in_body: tuple[Chain, ...]
    in_defaults: tuple[Chain, ...]
    assigned: frozenset[str]


def _chains(node: ast.AST) -> Iterator[tuple[Chain, bool]]:
    """Each name with its attributes, and whether the name is assigned there."""
    attributes: Chain = ()
    while isinstance(node, ast.Attribute):
        attributes, node = (node.attr, *attributes), node.value
    if isinstance(node, ast.Name):
        yield (node.id, *attributes), isinstance(node.ctx, ast.Store)
    elif not isinstance(node, ast.Constant):
        for child in ast.iter_child_nodes(node):
            yield from _chains(child)


@functools.lru_cache(maxsize=4096)
def _names_in(source: str) -> _Names:
    function: Any = ast.parse(source).body[0]
    parameters = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}
    body = [each for statement in function.body for each in _chains(statement)]
    defaults = filter(None, (*function.args.defaults, *function.args.kw_defaults))
    return _Names(
        tuple(dict.fromkeys(chain for chain, _ in body if chain[0] not in parameters)),
        tuple(chain for each in defaults for chain, _ in _chains(each)),
        frozenset(chain[0] for chain, is_stored in body if is_stored),
    )


def _is_jitted(value: object) -> bool:
    return derives(type(value), "triton.runtime.jit", "JITCallable")


def _is_constexpr(value: object) -> bool:
    return derives(type(value), "triton.language.core", "constexpr")


def _is_dtype(value: object) -> bool:
    return derives(type(value), "triton.language.core", "dtype")


def _is_tritons(value: Any) -> bool:
    """Whether it is a function or a class that came with Triton, and holds nothing of the user's."""
    if _is_jitted(value):
        value = getattr(value, "fn", None)
    is_code = isinstance(value, type | types.FunctionType)
    return is_code and origin_of(value) == "triton" and "<locals>" not in value.__qualname__


def _is_told_by_its_text(value: Any) -> bool:
    """Whether no other constant prints as it does."""
    if _is_constexpr(value):
        return _is_told_by_its_text(value.value)
    if type(value) is str:
        is_dtype = sys.modules["triton.language"].dtype.is_dtype(value)
        return value.isidentifier() and not is_dtype and value not in ("None", "True", "False", "inf", "nan")
    if type(value) is tuple:
        return all(type(each) is str or _is_told_by_its_text(each) for each in value)
    is_layout = origin_of(value) == "triton" and dataclasses.is_dataclass(value)
    return type(value) in (type(None), bool, int, float) or _is_dtype(value) or is_layout


def _is_usual(root: object, named: Named) -> bool:
    """Whether it is the part of Triton's language, or of `math`, that anyone would take its name for."""
    name = named.name.partition(".")[0]
    if named.module is None:
        is_usual = root is vars(sys.modules["triton.language"]).get(name)
    else:
        is_usual = getattr(root, "__name__", None) == _USUAL_MODULES.get(name)
    if not is_usual or _is_constexpr(value := named.value):
        return False
    return name == "math" or (_is_tritons(value) if _is_jitted(value) else origin_of(value) == "triton")


def _may_be_read(value: object) -> bool:
    """Whether Triton lets a kernel read such a global."""
    return (
        isinstance(value, tuple | type | types.ModuleType | types.FunctionType)
        or origin_of(value) == "triton"
        or sys.modules["triton"].knobs.compilation.allow_non_constexpr_globals
    )


class KernelReach(Reach):
    """Read it before Triton makes its key. Raises `Unfollowable` if only running the kernel's Python can tell."""

    def __init__(self, kernel: Any, constants: dict[Any, object]) -> None:
        self._has_more = not all(
            type(each) in SCALARS or _is_told_by_its_text(each) or (_is_jitted(each) and hasattr(each, "fn"))
            for each in constants.values()
        )
        super().__init__((kernel, tuple(sorted(constants.items()))))

    def _read(self, root: object) -> object:
        self._numbers: dict[int, int] = {}
        self._inside: list[Any] = []
        # Each function, whether Triton had hashed it before, and what Triton sees of the names in it.
        self._hashed: list[tuple[Any, bool, list[Any]]] = []
        return super()._read(root)

    def says_more_than_triton(self) -> bool:
        """Ask this after Triton has made its key."""
        return self._has_more or not all(_has_current_hash(*each) for each in self._hashed)

    def sources(self) -> list[str]:
        """The text of the kernel and of its helpers, apart from Triton's own."""
        return [fn.src for fn, _, _ in self._hashed]

    def other(self, value: Any) -> Form:
        if _is_tritons(value):
            return {"triton": qualified(value)}
        if _is_constexpr(value):
            return {"constexpr": value.value}
        if _is_dtype(value):
            return {"dtype": (qualified(type(value)), str(value))}
        if not _is_jitted(value):
            return super().other(value)
        if hasattr(value, "__self__"):
            return {"method": (value.__func__, value.__self__)}
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._numbers)
            return self._jitted(value)
        # Triton's hash of a function in a cycle lacks the one at which it entered.
        self._has_more |= any(each is value for each in self._inside[:-1])
        return {"jitted": self._numbers[id(value)]}

    def code(self, value: Any) -> Form:
        """Python that runs while the kernel is compiled."""
        _require_pure({origin_of(value)})
        if isinstance(value, types.FunctionType) and origin_of(value) not in _PURE:
            _require_pure_function(value)
        return super().code(value)

    def _jitted(self, fn: Any) -> Form:
        names, scope = _names_in(fn.src), fn.get_capture_scope()
        is_python = not derives(type(fn), "triton.runtime.jit", "JITFunction")
        if is_python:
            _require_pure_function(fn.fn, but=origin_of(fn.fn))
            if imports := summary_of(fn.fn.__code__).imports:
                raise Unfollowable(f"imports {imports[0][0]}")
        self.names.update(fn.fn.__code__.co_names)
        found: dict[str, object] = {}
        seen_by_triton: list[Any] = []
        for chains in names.in_body, names.in_defaults:
            for name, *attributes in chains:
                is_shadowed = chains is names.in_body and name in names.assigned
                if name not in scope or (is_shadowed and (is_python or not _may_be_read(scope[name]))):
                    self._has_more |= chains is names.in_defaults
                    continue
                named = resolve(name, scope[name], attributes)
                if _is_usual(scope[name], named):
                    continue
                found[named.name] = named.value
                is_in_both = name in fn.fn.__code__.co_freevars and name in fn.__globals__
                is_hidden = is_shadowed or is_in_both or chains is names.in_defaults or hasattr(builtins, name)
                self._has_more |= is_hidden or not _is_hashed_by_triton(named)
                seen_by_triton.append(named.value)
        self._hashed.append((fn, fn.hash is not None, seen_by_triton))
        self._inside.append(fn)
        described = self.describe((found, fn.fn.__defaults__, fn.fn.__kwdefaults__), f" -> {fn.__name__}")
        self._inside.pop()
        # Described already, so that `_inside` was right meanwhile.
        return {"source": fn.src, "noinline": getattr(fn, "noinline", None), "names": repr(described)}


def _is_hashed_by_triton(named: Named) -> bool:
    if _is_jitted(named.value):
        is_skipped = named.module is not None and named.module.__name__ in _USUAL_MODULES.values()
        return hasattr(named.value, "fn") and not is_skipped
    return named.module is None and _is_constexpr(named.value) and _is_told_by_its_text(named.value)


def _has_current_hash(fn: Any, was_hashed: bool, values: list[Any]) -> bool:
    """Triton hashes a function once, and keeps that hash when a name in it is bound to something else."""
    state = fn.cache_key, *(each.cache_key if _is_jitted(each) else repr(each) for each in values)
    if was_hashed and state not in _current_hashes:
        again = copy.copy(fn)
        again.hash = None
        if again.cache_key != fn.cache_key:
            return False
    _current_hashes.add(state)
    return True


def _require_pure(origins: set[str]) -> None:
    for origin in origins - _PURE:
        if package_of(origin) is not None:
            raise Unfollowable(f"uses {origin}, which may read anything")


def _require_pure_function(fn: types.FunctionType, but: str = "") -> None:
    _require_pure(origins_used_by(fn) - {but})
    if impure := _IMPURE_BUILTINS.intersection(fn.__code__.co_names):
        raise Unfollowable(f"calls {min(impure)}()")
