"""All that a function or a class reaches: the user's code and data by their content, and packages by their versions.

The names of the user's modules appear nowhere, so it does not matter what a script is called or how it was started.
"""

import contextlib
import enum
import functools
import gc
import hashlib
import importlib
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from .. import _native
from .._keys.names import is_importable, qualified, stored_module
from .._keys.packages import package_of
from .._keys.values import SCALARS, Describer, Unfollowable, digest, module_of
from .bytecode import is_only_written, uses_of
from .instructions import Chain, Summary, summary_of

# The kinds of check of native/cached/watch.hpp.
_ITEM, _ATTRIBUTE, _ITEMS, _LIST, _EQUAL = range(5)
# Each field costs a hit some nanoseconds, so those past this many share one.
_MOST_NAMED = 40
_RUN_ANY_CODE = ("eval", "exec", "globals", "__import__")
# Python's own records in a class, other than those that are named with two underscores.
_BOOKKEEPING = ("_abc_impl", "_is_protocol", "_is_runtime_protocol")
# Where a class keeps the function that works out its annotations, from Python 3.14 on.
_ANNOTATORS = ("__annotate__", "__annotate_func__")
_DESCRIPTORS = (types.FunctionType, staticmethod, classmethod, property)


class Reach:
    """A reading of `root`, which `holds` until something that it reaches has changed."""

    def __init__(self, root: object) -> None:
        reader = _Reader()
        try:
            top = reader.describe(root)
        except RecursionError:
            raise Unfollowable("is nested too deeply") from None
        named = list(reader.entries.items())
        #: A digest, or a short value, for each thing that is reached, by its name.
        self.fields = dict(named[:_MOST_NAMED])
        if len(named) > _MOST_NAMED or not isinstance(top, dict) or "code" not in top:
            self.fields["the rest"] = digest((top, named[_MOST_NAMED:]))
        self.key = _native.BuiltKey(self.fields)
        self.met = reader.met
        self._code = frozenset(reader.labels)
        self.checks = tuple(reader.checks)
        self.watch = _native.Watch(self.checks)

    def has(self, code: object) -> bool:
        """Whether it reaches this function or class."""
        return id(code) in self._code

    def holds(self) -> bool:
        return self.watch.holds(self.checks)


class _Reader(Describer):
    def __init__(self) -> None:
        super().__init__()
        self.entries: dict[str, object] = {}
        self.checks: list[tuple[int, object, object, object]] = []
        self.labels: dict[object, tuple[str, object]] = {}

    def watch(self, subject: Any, content: Any = None) -> None:
        if type(subject) is dict:
            self.checks.append((_ITEMS, subject, None, tuple(part for item in subject.items() for part in item)))
        elif type(subject) is list:
            self.checks.append((_LIST, subject, None, tuple(subject)))
        else:
            self.checks.append((_EQUAL, subject, None, content))

    def _attribute(self, subject: object, name: str) -> Any:
        """The subject itself stands for an attribute that is not there."""
        value = subject
        with contextlib.suppress(ValueError):  # A cell that is not assigned yet.
            value = getattr(subject, name)
        self.checks.append((_ATTRIBUTE, subject, name, value))
        return value

    def _entry(self, identity: object, subject: object, name: str, read: Callable[[], object]) -> object:
        """Reads a thing once, into a field of its own, and returns a reference to that."""
        if identity not in self.labels:
            name = "".join(character if character.isalnum() or character in "._ " else "" for character in name)
            label = next(
                each
                for n in range(1, len(self.entries) + 2)
                if (each := name if n == 1 else f"{name} {n}") not in self.entries
            )
            self.labels[identity], self.entries[label] = (label, subject), None
            content = read()
            is_short = (
                type(content) in SCALARS
                and len(repr(content)) <= 30
                and repr(content).isascii()
                and "\\" not in repr(content)
            )
            self.entries[label] = content if is_short else digest(content)
        return {"code": self.labels[identity][0]}

    def code(self, value: Any) -> object:
        if isinstance(value, types.ModuleType):
            return self._module(value, None)
        if isinstance(value, type):
            if (package := self._package(module_of(value))) and (is_importable(value) or not value.__flags__ & 1 << 9):
                return {"installed": qualified(value)}
            return self._entry(id(value), value, value.__qualname__, lambda: self._class(value, package))
        package = self._package(value.__globals__.get("__name__") or value.__module__ or "")
        if package and is_importable(value) and self._package(value.__module__):
            return {"installed": qualified(value)}
        read = self._installed_closure if package else self._function
        return self._entry(id(value), value, value.__qualname__, lambda: read(value))

    def _package(self, module: str) -> bool:
        if (package := package_of(module)) is not None and package[1]:
            self.entries[f"package {package[0]}"] = package[1]
        return package is not None

    # ---- Functions ----

    def _function(self, fn: types.FunctionType) -> object:
        summary = summary_of(self._attribute(fn, "__code__"))
        if "import_module" in summary.names:
            raise _runs_any_code(fn, "import_module")
        found = {}
        for chain, uses in summary.globals.items():
            value = fn.__globals__.get(chain[0], fn.__globals__)
            if value is fn.__globals__ and chain[0] in _RUN_ANY_CODE:
                raise _runs_any_code(fn, chain[0])
            if not is_only_written(uses, value):
                found[".".join(chain)] = self._global(fn.__globals__, chain)
        imports = [self._import(fn, summary, *each) for each in summary.imports]
        return summary.digest, found, imports, self._captured(fn)

    def _captured(self, fn: types.FunctionType) -> object:
        """Its defaults, its closure and its attributes."""
        found = {name: self._attribute(fn, name) for name in ("__defaults__", "__kwdefaults__")}
        found |= {name: value for name, value in vars(fn).items() if name[:2] != "__"}
        self.watch(vars(fn))
        for (name, uses), cell in zip(uses_of(fn.__code__).items(), fn.__closure__ or (), strict=True):
            value = self._attribute(cell, "cell_contents")
            if value is not cell and (not uses or not is_only_written(uses, value)):
                found[name] = value
        return {name: self.describe(value, f".{name}") for name, value in found.items()}

    def _installed_closure(self, fn: types.FunctionType) -> object:
        """Made by a package's decorator, perhaps of the user's code. Its unreadable parts count by its version."""
        parts = [fn.__dict__.get(name) for name in ("__wrapped__", "registry")]
        described = [self.describe(parts, ".__wrapped__")]
        for cell in fn.__closure__ or ():
            value = self._attribute(cell, "cell_contents")
            try:
                described.append(None if value is cell else self.describe(value))
            except Unfollowable:
                if _is_option(value) or not package_of(module_of(type(value))):
                    raise
        return stored_module(fn.__globals__.get("__name__"), fn.__qualname__), fn.__code__.co_name, described

    # ---- Modules ----

    def _global(self, namespace: dict[str, Any], chain: Chain) -> object:
        name, value = chain[0], namespace.get(chain[0], namespace)
        self.checks.append((_ITEM, namespace, name, value))
        if value is namespace:  # One of Python's own, or one that a module's `__getattr__` gives.
            lazy = namespace.get("__getattr__")
            return None if lazy is None else self.describe(lazy, ".__getattr__")
        try:
            if isinstance(value, types.ModuleType):
                return self._module(value, [chain[1:]] if chain[1:] else None)
            if isinstance(value, type | types.FunctionType):
                return self.code(value)
            return self._entry((id(namespace), name), namespace, name, lambda: self.describe(value))
        except Unfollowable as error:
            error.path.append(f" -> {name}")
            raise

    def _module(self, module: types.ModuleType, chains: Iterable[Chain] | None) -> object:
        """What the chains lead to, or without them all that it has."""
        if self._package(module.__name__):
            return {"installed": module.__name__}
        namespace = vars(module)
        if str(file := namespace.get("__file__")).endswith(".so"):
            return self._entry(
                id(module), module, Path(str(file)).name.partition(".")[0], lambda: _digest_of_file(file)
            )
        if chains is not None:
            return {".".join(chain): self._global(namespace, chain) for chain in chains}

        def everything() -> object:
            self.watch(namespace)
            return {name: self._global(namespace, (name,)) for name in sorted(namespace) if name[:2] != "__"}

        return self._entry(id(module), module, "a whole module", everything)

    def _import(
        self, fn: types.FunctionType, summary: Summary, name: str, level: int, taken: tuple[str, ...]
    ) -> object:
        """A module of the user's is imported now. Of what it has, every name that the function mentions counts."""
        if level == 0 and self._package(name):
            return name
        try:
            top = __import__(name, fn.__globals__, None, taken, level)
        except ImportError:  # The function may expect that.
            return None

        def mentioned(module: types.ModuleType, outer: tuple[object, ...]) -> object:
            found = {}
            for each in sorted(summary.names & vars(module).keys()):
                value = vars(module)[each]
                is_inner = isinstance(value, types.ModuleType) and not package_of(value.__name__) and value not in outer
                found[each] = mentioned(value, (*outer, value)) if is_inner else self._global(vars(module), (each,))
            return found

        return self._module(top, None) if "getattr" in summary.names else mentioned(top, (top,))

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
        described = [(name, self.describe(value, f".{name}")) for name, value in found.items()]
        self.watch(namespace)
        return bases, described


def _runs_any_code(fn: types.FunctionType, name: str) -> Unfollowable:
    return Unfollowable(f"calls {name}() in {fn.__qualname__}, which may run any code")


def _lazy_annotations(kind: type) -> object:
    try:
        return kind.__annotations__
    except NameError:  # Some are only for type checkers.
        annotationlib = importlib.import_module("annotationlib")
        return annotationlib.get_annotations(kind, format=annotationlib.Format.STRING)


def _is_option(value: object, depth: int = 3) -> bool:
    """Whether it is code, or plain data that does not change."""
    if type(value) is tuple:
        return depth > 0 and all(_is_option(each, depth - 1) for each in value)
    return type(value) in SCALARS or isinstance(value, (type, enum.Enum, functools.partial, *_DESCRIPTORS))


def _is_users_attribute(name: str, value: object, kind: type) -> bool:
    if (
        isinstance(value, types.MemberDescriptorType | types.GetSetDescriptorType)
        or type(value).__name__ == "_tuplegetter"
        or name in _ANNOTATORS
    ):
        return False
    if name[:2] == "__" == name[-2:] or issubclass(kind, enum.Enum):
        return isinstance(value, _DESCRIPTORS) or name in ("__slots__", "__annotations__")
    return name not in _BOOKKEEPING


@functools.cache
def _digest_of_file(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
