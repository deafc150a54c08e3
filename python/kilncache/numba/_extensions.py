"""The extensions that are registered with Numba. It finds them in its tables, not through the code that uses them."""

from __future__ import annotations

import collections
import contextlib
import itertools
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from .._adapters.adapter import Seam
from .._adapters.naming import origin_of
from .._keys.names import package_of, qualified
from .._keys.walker import Unfollowable, digest
from ._reach import Code, is_users

SEAMS = {
    "numba.core.base:BaseContext.install_registry": Seam(calls="_registries"),
    "numba.core.typing.context:BaseContext.install_registry": Seam(calls="_registries"),
    "numba.core.typing.templates:Registry.__init__": Seam(calls="functions attributes globals"),
    "numba.core.typing.templates:_OverloadFunctionTemplate._build_impl": Seam(calls="_overload_func _jit_options"),
    "numba.core.typing.templates:_OverloadFunctionTemplate.generic": Seam(calls="_inline"),
    "numba.core.typing.templates:_OverloadAttributeTemplate._resolve": Seam(calls="_attr"),
    "numba.core.typing.templates:_IntrinsicTemplate.generic": Seam(calls="_definition_func"),
    "numba.core.typing.asnumbatype:AsNumbaTypeRegistry.register": Seam(calls="lookup functions"),
    "numba.core.extending:_Intrinsic.__init__": Seam(calls="_ctor_kwargs _name _defn _prefer_literal"),
    "numba.core.imputils:Registry.__init__": Seam(calls="functions getattrs setattrs casts constants"),
    "numba.core.datamodel.manager:DataModelManager.register": Seam(calls="_handlers"),
    "numba.core.pythonapi:_Registry.lookup": Seam(calls="functions"),
    "numba.core.rewrites.registry:RewriteRegistry.apply": Seam(calls="rewrites"),
}
_USUAL_OPTIONS = {"no_cpython_wrapper": True, "nopython": True, "inline": "never", "prefer_literal": False}
# Numba makes classes of its own through `abc`.
_NUMBAS = frozenset(("numba", "abc", "builtins"))
_NEVER_USERS = frozenset(("numba", "numpy", *sys.stdlib_module_names))


class _Reading:
    """Of something that is read again only when it has changed."""

    def __init__(self, root: object) -> None:
        self._root = root
        self._code: Code | None = None

    def __call__(self) -> Code:
        if self._code is None or not self._code.holds():
            self._code = Code(self._root)
        return self._code


class Extension:
    """One of the user's. `targets` are the function, the attribute or the types that it is for."""

    def __init__(self, table: str, targets: tuple[Any, ...], implementation: Any) -> None:
        self.function = getattr(implementation, "_overload_func", None)
        self.options = _options_of(implementation) if self.function else {}
        self.table, self.name = table, str(getattr(targets[0], "__name__", ""))
        #: The user's function that it is for. If there is one, it matters only where that is reached.
        self.stub = targets[0] if isinstance(targets[0], types.FunctionType) and is_users(targets[0]) else None
        self.is_jitable = _is_jitable(self.function)
        self.read = _Reading((table, targets, self.function or implementation, self.options))
        self.read_function = _Reading(self.function)


def _options_of(template: Any) -> dict[str, object]:
    found = getattr(template, "_jit_options", {}) | template.metadata
    found |= {"inline": template._inline.value, "prefer_literal": template.prefer_literal}
    if hasattr(template, "_attr"):
        found["method" if template.is_method else "attribute"] = template._attr
    return {name: value for name, value in sorted(found.items()) if (name, value) not in _USUAL_OPTIONS.items()}


def _content(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _is_jitable(function: object) -> bool:
    return getattr(function, "__qualname__", "").startswith("register_jitable.")


def _authors(implementation: Any) -> set[str]:
    """The modules other than Numba's that it has code from. Numba wraps that in classes and closures of its own."""
    parts = [implementation]
    if isinstance(implementation, type):
        members = vars(implementation)
        if "_overload_func" in members:
            parts = [members["_overload_func"].__func__]
        else:
            parts += [implementation.__base__, *(x for x in members.values() if type(x) is types.FunctionType)]
    found = {*map(origin_of, parts)}
    for part in parts:
        for cell in getattr(part, "__closure__", None) or ():
            # Numba also wraps functions that it has made with `exec`.
            if type(inner := _content(cell)) is types.FunctionType:
                found.add(origin_of(inner) or "numba")
    return found - _NUMBAS


def _is_plainly_numbas(lowering: Any, name: list[object]) -> bool:
    is_for_python = bool(name) and type(name[0]) is types.FunctionType
    return not is_for_python and not getattr(lowering, "__closure__", None) and origin_of(lowering) == "numba"


def _is_users_target(target: object) -> bool:
    origin = origin_of(target)
    return origin not in _NEVER_USERS and origin in sys.modules and is_users(target)


class Registered:
    """Numba's tables only grow, so each row is looked at once. Use this under Numba's compiler lock."""

    def __init__(self) -> None:
        self._users: list[Extension] = []
        #: The installed packages that extend what is not their own, each with its version.
        self.packages: set[tuple[str, str]] = set()
        #: The functions that `register_jitable` lets compiled code call.
        self.jitable: set[object] = set()
        # Each overload that is not in a package's module. That includes a few of Numba's own.
        self._overloads: dict[object, _Reading] = {}
        self._lengths: dict[int, int] = {}
        self._seen: dict[str, dict[int, object]] = collections.defaultdict(dict)

    def overloads(self) -> list[Extension]:
        return [each for each in self._users if each.function is not None and is_users(each.function)]

    def digest_of_overloads(self) -> str:
        found = set()
        for read in self._overloads.values():
            with contextlib.suppress(Unfollowable):  # `used_by` raises if it matters.
                found.add(read().digest)
        return digest(sorted(found))

    def used_by(self, code: Code) -> list[Extension]:
        """All that may have a part in compiling it. Those for one target stay in the order of their registration."""
        used: dict[Extension, Code] = {}
        while True:
            self._update()  # Reading an extension imports what it imports, which may register more.
            readings = (code, *used.values())
            unused = (each for each in self._users if each not in used)
            more = [each for each in unused if each.stub is None or any(one.has(each.stub) for one in readings)]
            if not more:
                return sorted(filter(used.__contains__, self._users), key=lambda each: (each.table, each.name))
            used |= {each: each.read() for each in more}

    def _update(self) -> None:
        for row in itertools.chain(self._typing(), self._lowering(), self._others()):
            self._add(*row)

    def _add(self, table: str, targets: tuple[Any, ...], implementation: Any) -> None:
        if (function := getattr(implementation, "_overload_func", None)) is not None:
            if _is_jitable(function):
                self.jitable.add(targets[0])
            elif package_of((function.__module__ or "").partition(".")[0]) is None:
                self._overloads[function] = _Reading(function)
        authors = _authors(implementation)
        # Numba adds lowerings of its own for the user's types as it goes.
        is_derived = table.startswith("lower") and not isinstance(targets[0], types.FunctionType)
        if None in map(package_of, authors) or (not is_derived and _is_users_target(targets[0])):
            self._users.append(Extension(table, targets, implementation))
        elif authors and authors.isdisjoint(map(origin_of, targets)):
            self.packages |= {each for each in map(package_of, authors) if each and each[1]}

    def _new(self, rows: list[Any]) -> list[Any]:
        known, self._lengths[id(rows)] = self._lengths.get(id(rows), 0), len(rows)
        return rows[known:]

    def _typing(self) -> Iterator[tuple[str, tuple[Any, ...], Any]]:
        for registry in _numba("core.registry").cpu_target.typing_context._registries:
            templates = dict.fromkeys((*self._new(registry.functions), *self._new(registry.attributes)))
            rows = ((value, each) for value, kind in self._new(registry.globals) for each in _templates_of(kind))
            others = ((value, each) for value, each in rows if each not in templates or value is not each.key)
            for key, each in itertools.chain(((each.key, each) for each in templates), others):
                if "_definition_func" not in vars(each):  # Code names the intrinsics that it uses.
                    yield "typing", (key,), each

    def _lowering(self) -> Iterator[tuple[str, tuple[Any, ...], Any]]:
        for registry in _numba("core.registry").cpu_target.target_context._registries:
            for table in "functions", "getattrs", "setattrs", "casts", "constants":
                for implementation, *name, signature in self._new(getattr(registry, table)):
                    # The first is true of nearly all. An intrinsic adds a row of the second kind at each use.
                    if not _is_plainly_numbas(implementation, name) and not (name and name[0] is implementation):
                        yield f"lower {table}", (*name, *signature), implementation

    def _others(self) -> Iterator[tuple[str, tuple[Any, ...], Any]]:
        api, as_type = _numba("core.pythonapi"), _numba("core.typing.asnumbatype").as_numba_type
        rewrites = _numba("core.rewrites.registry").rewrite_registry.rewrites
        tables: dict[str, Iterable[tuple[object, object]]] = {
            "model": _numba("core.datamodel").default_manager._handlers.items(),
            "box": api._boxers.functions.items(),
            "unbox": api._unboxers.functions.items(),
            "reflect": api._reflectors.functions.items(),
            "typeof": _numba("core.typing.typeof").typeof_impl.registry.items(),
            "as_numba_type": [*as_type.lookup.items(), *((None, each) for each in as_type.functions)],
            "rewrite": [(stage, each) for stage, kinds in rewrites.items() for each in kinds],
        }
        for table, rows in tables.items():
            for target, each in rows:
                if (seen := self._seen[table]).get(identity := id(target) ^ id(each)) is not each:
                    seen[identity] = each
                    yield table, (target,), each


def _templates_of(kind: Any) -> Any:
    return getattr(kind, "templates", [kind])


def _numba(module: str) -> Any:
    return sys.modules[f"numba.{module}"]


def describe(used: list[Extension], code: Code, registered: Registered) -> object:
    """What `code` and the digest of the overloads do not say about these extensions, or None."""
    used = [each for each in used if not each.is_jitable or each.options or each.stub is None]
    for each in used:
        if not each.is_jitable:
            each.read().require_self_contained()
    overloads = registered.overloads()
    # A program's only overload must be that of the one function which needs one.
    if not used or (used == overloads and len(used) == 1 and used[0].stub and not used[0].options):
        return None
    # Two functions may differ in nothing but their modules.
    stubs = {each.stub for each in used}
    reached = [qualified(each) for one in (code, *(x.read() for x in used)) for each in one.functions if each in stubs]
    return [each.read().digest for each in used], reached
