"""All that a function or a class reaches: the user's code and data by their content, and packages by their versions.

The names of the user's modules appear nowhere, so it does not matter what a script is called or how it was started.
"""

import abc
import enum
import functools
import gc
import hashlib
import importlib
import itertools
import re
import sys
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from .. import _native
from .._keys.content import Content, lies_in_users_code, users_functions_in
from .._keys.names import is_built_in, is_importable, module_of, native_file, package_of, qualified, stored_name
from .._keys.walker import SCALARS, Form, Local, Unfollowable, Unstorable, digest, perhaps_unused
from .bytecode import Chain, Summary, captured_by, settled, summary_of

# The kinds of check of native/cached/watch.hpp.
_ITEM, _REFERENTS, _ITEMS, _LIST, _EQUAL = range(5)
# Each field costs a hit some nanoseconds, so those past this many share one.
_MOST_NAMED = 40
# A longer chain of calls is read in pieces, to spare the stack.
_DEEPEST = 30
_RUN_ANY_CODE = ("eval", "exec", "__import__")
# Python's own records in a class, other than those that are named with two underscores.
_BOOKKEEPING = ("_abc_impl", "_is_protocol", "_is_runtime_protocol")
# Of the names with two underscores, those that Python itself gives to a module or to a class's data.
_PYTHONS_OWN = frozenset(
    f"__{name}__"
    for name in "annotate annotations builtins cached conditional_annotations doc file firstlineno hash loader module "
    "name package path qualname spec total warningregistry callable_proto_members_only".split()
)
# Code that uses one of these names reads docstrings, or annotations.
_READ_DOCS = ("__doc__", "getdoc")
_READ_ANNOTATIONS = ("__annotations__", "get_annotations", "get_type_hints", "annotation", "return_annotation")
# Where a class keeps the function that works out its annotations, from Python 3.14 on.
_ANNOTATORS = ("__annotate__", "__annotate_func__")
_DESCRIPTORS = (types.FunctionType, staticmethod, classmethod, property)


class Reach(Content):
    """A reading of `root`, which `holds` until something that it reaches has changed."""

    def __init__(self, root: object, names: Iterable[str] = ()) -> None:
        #: The globals and attributes that the code uses, and those of other code that will be given `root`.
        self.names = set(names)
        try:
            top = self._read(root)
            while not self._is_complete():
                top = self._read(root)
        except RecursionError:
            raise Unfollowable("is nested too deeply") from None
        named = list(self._entries.items())
        #: A digest, or a short value, for each thing that is reached, by its name.
        self.fields = dict(named[:_MOST_NAMED])
        if len(named) > _MOST_NAMED or not isinstance(top, dict) or "code" not in top:
            self.fields["the rest"] = digest((top, named[_MOST_NAMED:]))
        self.key, self.checks = _native.BuiltKey(self.fields), tuple(self._checks)
        self.watcher = _native.Watch(self.checks)

    def _read(self, root: object) -> object:
        self.met = {}
        #: The user's functions that it reaches.
        self.functions: list[types.FunctionType] = []
        self._entries: dict[str, object] = {}
        self._labels: dict[object, tuple[str, object]] = {}
        self._checks: list[tuple[int, object, object, object]] = []
        self._unmentioned: set[str] = set()
        self._put_off: list[tuple[str, Callable[[], object]]] = []
        self._nesting, self._has_imported = 0, False
        top = self.describe(root)
        while self._put_off:
            self._fill(*self._put_off.pop())
        return top

    def _is_complete(self) -> bool:
        """What was read late may change what was read early: an import fills registries, and code mentions names."""
        return not self._has_imported and self._unmentioned.isdisjoint(self.names)

    def mentions(self, *names: str) -> bool:
        if self.names.isdisjoint(names):
            self._unmentioned.update(names)
            return False
        return True

    def has(self, code: object) -> bool:
        """Whether it reaches this function or class."""
        return id(code) in self._labels

    def holds(self) -> bool:
        return self.watcher.holds(self.checks)

    def watch(self, container: Any) -> None:
        if isinstance(container, list):
            self._checks.append((_LIST, container, None, tuple(list.__iter__(container))))
        else:
            self._checks.append((_ITEMS, container, None, tuple(itertools.chain(*dict.items(container)))))

    def poll(self, read: Callable[[], object], parts: object, depth: int) -> None:
        def outline() -> object:
            try:
                return _outline(read(), depth)
            except Exception as error:  # The next reading decides what that means.
                return error

        self._checks.append((_EQUAL, outline, None, _outline(parts, depth)))

    def watch_referents(self, subject: object) -> None:
        referents = tuple(gc.get_referents(subject))
        if referents or type(subject) is types.CellType:  # Otherwise the collector may be unable to visit it.
            self._checks.append((_REFERENTS, subject, None, referents))

    def _item(self, namespace: dict[str, Any], name: str) -> Any:
        """The namespace itself stands for a name that it lacks."""
        self._checks.append((_ITEM, namespace, name, value := namespace.get(name, namespace)))
        return value

    def code(self, value: Any) -> Form:
        if isinstance(value, types.ModuleType):
            return self._module(value, None)
        if isinstance(value, type):
            if (package := self._package(module_of(value))) and (is_importable(value) or is_built_in(value)):
                return {"installed": qualified(value)}
            return self._entry(id(value), value, value.__qualname__, lambda: self._class(value, package))
        package = self._package(value.__globals__.get("__name__") or value.__module__ or "")
        if package and is_importable(value) and self._package(value.__module__):
            return {"installed": qualified(value)}
        read = self._installed_closure if package else self._function
        return self._entry(id(value), value, value.__qualname__, lambda: read(value))

    def _entry(self, identity: object, subject: object, name: str, read: Callable[[], object]) -> Form:
        """Reads a thing once, into a field of its own, and returns a reference to that."""
        if identity not in self._labels:
            name = re.sub(r"[^\w. ]", "", name)
            labels = (name if n == 1 else f"{name} {n}" for n in itertools.count(1))
            label = next(each for each in labels if each not in self._entries)
            self._labels[identity], self._entries[label] = (label, subject), None
            if self._nesting < _DEEPEST:
                self._fill(label, read)
            else:
                self._put_off.append((label, read))
        return {"code": self._labels[identity][0]}

    def _fill(self, label: str, read: Callable[[], object]) -> None:
        self._nesting += 1
        try:
            content = read()
        finally:
            self._nesting -= 1
        is_short = type(content) in SCALARS and len(text := ascii(content)) <= 30 and "\\" not in text
        self._entries[label] = content if is_short else digest(content)

    def _package(self, module: str) -> bool:
        if (package := package_of(module)) is not None and package[1]:
            self._entries[f"package {package[0]}"] = package[1]
        return package is not None

    # ---- Functions ----

    def _function(self, fn: types.FunctionType) -> object:
        self.watch(vars(fn))
        self.watch_referents(fn)
        summary = summary_of(fn.__code__)
        self.functions.append(fn)
        self.names |= summary.names
        found = {}
        for chain, uses in summary.globals.items():
            if "read" in settled(uses, fn.__globals__.get(chain[0])):
                found[".".join(chain)] = self._global(fn.__globals__, chain)
        for way, module in sorted(summary.lookups):
            if way not in (*_RUN_ANY_CODE, "globals") or way not in fn.__globals__:
                found[f"{way} {module}"] = self._lookup(fn, way, module)
        imports = [self._import(fn, summary, *each) for each in summary.imports]
        return summary.digest, found | self._notes(fn), imports, self._captured(fn)

    def _notes(self, code: Any) -> dict[str, object]:
        """The docstring of a function or a class, and a function's annotations, if some code reads such things."""
        found = {"__doc__": code.__doc__} if self.mentions(*_READ_DOCS) else {}
        if not isinstance(code, type) and self.mentions(*_READ_ANNOTATIONS):
            found["__annotations__"] = _lazy_annotations(code)
        with perhaps_unused():
            return {name: self.describe(value, f".{name}") for name, value in found.items()}

    def _captured(self, fn: types.FunctionType) -> object:
        """Its defaults, its closure and its attributes."""
        defaults = {"__defaults__": fn.__defaults__, "__kwdefaults__": fn.__kwdefaults__}
        found: dict[str, tuple[object, object]] = {name: (None, value) for name, value in defaults.items()}
        found |= {name: (fn, value) for name, value in vars(fn).items() if name[:2] != "__"}
        for name, cell, value, uses in captured_by(fn):
            if uses != {"write"}:
                self.watch_referents(cell)
                if (value := next(iter(gc.get_referents(cell)), cell)) is not cell:
                    found[name] = cell, value
        return {name: self.variable(holder, name, value, f".{name}") for name, (holder, value) in found.items()}

    def _installed_closure(self, fn: types.FunctionType) -> object:
        """Made by a package's decorator, perhaps of the user's code."""
        parts = [fn.__dict__.get(name) for name in ("__wrapped__", "registry")]
        described = [self.describe(parts, ".__wrapped__")]
        # Beside its registry, `singledispatch` captures only a cache, which its calls fill.
        for _, cell, value, _ in () if fn.__globals__ is vars(functools) and parts[1] else captured_by(fn):
            self.watch_referents(cell)
            described += [None] if value is cell else self._captured_by_package(value)
        return stored_name(fn.__globals__.get("__name__")), fn.__code__.co_name, described

    def _captured_by_package(self, value: object) -> list[object]:
        """A package's object that cannot be read counts by the package's version, and by the user's functions in it."""
        try:
            return [self.describe(value)]
        except Unfollowable as error:
            if _is_option(value) or not package_of(module_of(type(value))):
                raise
            with perhaps_unused():
                if lies_in_users_code(error):
                    raise
                return [self.describe(each) for each in users_functions_in(value, depth=4) if not self.has(each)]

    # ---- Modules ----

    def _global(self, namespace: dict[str, Any], chain: Chain) -> object:
        name, value = chain[0], self._item(namespace, chain[0])
        if value is namespace:  # One of Python's own, or one that a module's `__getattr__` gives.
            if name == "__dict__":
                with perhaps_unused():
                    return self._namespace(namespace)
            lazy = namespace.get("__getattr__")
            return None if lazy is None else self.describe(lazy, ".__getattr__")
        try:
            if isinstance(value, types.ModuleType):
                return self._module(value, [chain[1:]] if chain[1:] else None)
            if isinstance(value, type) and chain[1:2] == ("__subclasses__",):
                return self.code(value), self._subclasses(value)
            if isinstance(value, type | types.FunctionType):
                return self.code(value)
            return self._entry((id(namespace), name), namespace, name, lambda: self.variable(namespace, name, value))
        except Unfollowable as error:
            error.path.append(f" -> {name}")
            raise

    def _module(self, module: types.ModuleType, chains: Iterable[Chain] | None) -> Form:
        """What the chains lead to, or without them all that it has."""
        if self._package(module.__name__):
            return {"installed": module.__name__}
        if file := native_file(module):
            return self._entry(id(module), module, Path(file).name.partition(".")[0], lambda: _digest_of_file(file))
        if chains is None:
            return self._namespace(vars(module))
        return {".".join(chain): self._global(vars(module), chain) for chain in chains}

    def _namespace(self, namespace: dict[str, Any]) -> Form:
        def everything() -> object:
            self.watch(namespace)
            return {name: self._global(namespace, (name,)) for name in sorted(namespace.keys() - _PYTHONS_OWN)}

        return self._entry(("all of", id(namespace)), namespace, "a whole module", everything)

    def _lookup(self, fn: types.FunctionType, way: str, module: str) -> object:
        """The code finds things by their names, so all of the module counts: see `effects.lookups_in`."""
        if way in (*_RUN_ANY_CODE, "import_module") or module == "*":
            return self._unknown_code(fn, way, module)
        if way == "globals":
            try:
                return self._namespace(fn.__globals__)
            except Unfollowable as error:
                place = "".join(reversed(error.path)).removeprefix(" -> ")
                raise Unfollowable(f"calls globals() in {fn.__qualname__}, where {place} {error}") from None
        with perhaps_unused():
            if not module:
                return self._namespace(fn.__globals__)
            found = self._item(sys.modules, module)
            return self._module(found, None) if isinstance(found, types.ModuleType) else None

    def _unknown_code(self, fn: types.FunctionType, way: str, module: str) -> object:
        if way == "modules":
            raise Unstorable(f"looks into sys.modules in {fn.__qualname__}, which may give it any code")
        raise Unfollowable(f"calls {way}() in {fn.__qualname__}, which may run any code")

    def _import(self, fn: Any, summary: Summary, name: str, level: int, taken: tuple[str, ...]) -> object:
        """A module of the user's is imported now. Of what it has, every name that the function mentions counts."""
        if level == 0 and self._package(name):
            return name
        known = set(sys.modules)
        try:
            top = __import__(name, fn.__globals__, None, taken, level)
        except Exception:  # The function may expect that, or never get there.
            return None
        self._has_imported |= not known.issuperset(sys.modules.copy())

        def mentioned(module: types.ModuleType, outer: tuple[object, ...]) -> object:
            found: dict[str, object] = {}
            for each in sorted(summary.names & vars(module).keys()):
                value = vars(module)[each]
                is_inner = isinstance(value, types.ModuleType) and not package_of(value.__name__) and value not in outer
                if is_inner and each in summary.handed_on:
                    with perhaps_unused():
                        found[each] = self._module(value, None)
                else:
                    found[each] = mentioned(value, (*outer, value)) if is_inner else self._global(vars(module), (each,))
            return found

        if "getattr" in summary.names:
            return self._module(top, None)
        if name in summary.handed_on or "__dict__" in summary.names:
            with perhaps_unused():
                return self._module(top, None)
        return mentioned(top, (top,))

    # ---- Classes ----

    def _class(self, kind: type, is_installed: bool) -> object:
        (namespace,) = gc.get_referents(vars(kind))
        bases = self.describe((type(kind), *kind.__bases__), ".__bases__")
        found = {name: value for name, value in namespace.items() if _is_users_attribute(name, value, kind)}
        if any(callable(namespace.get(name)) for name in _ANNOTATORS):
            found["__annotations__"] = _lazy_annotations(kind)
        if is_installed:  # A package has made it, perhaps for the user, as `namedtuple` does.
            found = {name: value for name, value in found.items() if _is_option(value)}
        if issubclass(kind, enum.Enum):
            found["members"] = [(name, member._value_) for name, member in kind.__members__.items()]
        if "__dataclass_fields__" in namespace:
            found["fields"] = [(name, dict(each.metadata)) for name, each in namespace["__dataclass_fields__"].items()]
        # The order of its attributes may mean something, as that of a model's fields does.
        described = [(name, self.variable(kind, name, value, f".{name}")) for name, value in found.items()]
        described += self._notes(kind).items()
        if self.mentions("__subclasses__"):
            described.append(("__subclasses__", self._subclasses(kind)))
        if isinstance(kind, abc.ABCMeta) and self.mentions("isinstance", "issubclass"):
            self._checks.append((_EQUAL, abc.get_cache_token, None, abc.get_cache_token()))
            if registered := {each() for each in abc._get_dump(kind)[0]}:  # type: ignore[attr-defined]
                with perhaps_unused():
                    described.append(("register", self.describe(frozenset(registered), ".register()")))
        self.watch(namespace)
        self.watch_referents(kind)  # For its bases.
        return bases, described

    def _subclasses(self, kind: type) -> object:
        with perhaps_unused():
            return self.describe(tuple(self._polled(type.__subclasses__, kind, 1)), ".__subclasses__()")


def _outline(parts: Any, depth: int) -> object:
    """Equal while the parts are. What lies deeper is watched by itself, or is new each time and so unequal."""
    if type(parts) in SCALARS:
        return type(parts), repr(parts) if type(parts) is float else parts
    if depth > 0 and type(parts) in (tuple, list, dict):
        return [_outline(each, depth - 1) for each in (parts.items() if type(parts) is dict else parts)]
    return Local(parts, by_identity=True)


def _lazy_annotations(code: Any) -> object:
    try:
        return code.__annotations__
    except NameError:  # Some are only for type checkers.
        annotationlib = importlib.import_module("annotationlib")
        return annotationlib.get_annotations(code, format=annotationlib.Format.STRING)


def _is_option(value: object, depth: int = 3) -> bool:
    """Whether it is code, or plain data that does not change."""
    if type(value) is tuple:
        return depth > 0 and all(_is_option(each, depth - 1) for each in value)
    return type(value) in SCALARS or isinstance(value, (type, enum.Enum, functools.partial, *_DESCRIPTORS))


def _is_users_attribute(name: str, value: object, kind: type) -> bool:
    is_slot = isinstance(value, types.MemberDescriptorType | types.GetSetDescriptorType)
    if is_slot or type(value).__name__ == "_tuplegetter" or name in _ANNOTATORS:
        return False
    if name[:2] == "__" == name[-2:]:
        is_code = isinstance(value, (*_DESCRIPTORS, functools.partialmethod, _native.CachedFunction))
        return is_code or name == "__slots__" or name == "__annotations__" or _is_users_data(name, value)
    if issubclass(kind, enum.Enum):
        return isinstance(value, _DESCRIPTORS)
    return name not in _BOOKKEEPING


def _is_users_data(name: str, value: object) -> bool:
    return type(value) in SCALARS and name not in _PYTHONS_OWN


@functools.cache
def _digest_of_file(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
