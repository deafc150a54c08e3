"""All that a function or a class reaches: the user's code and data by their content, and packages by their versions.

The names of the user's modules appear nowhere, so it does not matter what a script is called or how it was started.
"""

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
from .._keys.content import Content
from .._keys.names import is_built_in, is_importable, module_of, native_file, package_of, qualified, stored_name
from .._keys.walker import SCALARS, Form, Local, Unfollowable, digest
from .bytecode import Chain, Summary, captured_by, settled, summary_of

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


class Reach(Content):
    """A reading of `root`, which `holds` until something that it reaches has changed."""

    def __init__(self, root: object) -> None:
        super().__init__()
        self._entries: dict[str, object] = {}
        self._labels: dict[object, tuple[str, object]] = {}
        self._checks: list[tuple[int, object, object, object]] = []
        try:
            top = self.describe(root)
        except RecursionError:
            raise Unfollowable("is nested too deeply") from None
        named = list(self._entries.items())
        #: A digest, or a short value, for each thing that is reached, by its name.
        self.fields = dict(named[:_MOST_NAMED])
        if len(named) > _MOST_NAMED or not isinstance(top, dict) or "code" not in top:
            self.fields["the rest"] = digest((top, named[_MOST_NAMED:]))
        self.key, self.checks = _native.BuiltKey(self.fields), tuple(self._checks)
        self.watcher = _native.Watch(self.checks)

    def has(self, code: object) -> bool:
        """Whether it reaches this function or class."""
        return id(code) in self._labels

    def holds(self) -> bool:
        return self.watcher.holds(self.checks)

    def watch(self, container: Any) -> None:
        if type(container) is list:
            self._checks.append((_LIST, container, None, tuple(container)))
        else:
            self._checks.append((_ITEMS, container, None, tuple(itertools.chain(*container.items()))))

    def poll(self, read: Callable[[], object], parts: object, depth: int) -> None:
        self._checks.append((_EQUAL, lambda: _outline(read(), depth), None, _outline(parts, depth)))

    def _attribute(self, subject: object, name: str) -> Any:
        self._checks.append((_ATTRIBUTE, subject, name, value := getattr(subject, name)))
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
            content = read()
            is_short = type(content) in SCALARS and len(text := ascii(content)) <= 30 and "\\" not in text
            self._entries[label] = content if is_short else digest(content)
        return {"code": self._labels[identity][0]}

    def _package(self, module: str) -> bool:
        if (package := package_of(module)) is not None and package[1]:
            self._entries[f"package {package[0]}"] = package[1]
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
            if "read" in settled(uses, value):
                found[".".join(chain)] = self._global(fn.__globals__, chain)
        imports = [self._import(fn, summary, *each) for each in summary.imports]
        return summary.digest, found, imports, self._captured(fn)

    def _captured(self, fn: types.FunctionType) -> object:
        """Its defaults, its closure and its attributes."""
        found = {name: self._attribute(fn, name) for name in ("__defaults__", "__kwdefaults__")}
        found |= {name: value for name, value in vars(fn).items() if name[:2] != "__"}
        self.watch(vars(fn))
        for name, cell, value, uses in captured_by(fn):
            self._checks.append((_ATTRIBUTE, cell, "cell_contents", value))
            if value is not cell and uses != {"write"}:
                found[name] = value
        return {name: self.describe(value, f".{name}") for name, value in found.items()}

    def _installed_closure(self, fn: types.FunctionType) -> object:
        """Made by a package's decorator, perhaps of the user's code. Its unreadable parts count by its version."""
        parts = [fn.__dict__.get(name) for name in ("__wrapped__", "registry")]
        described = [self.describe(parts, ".__wrapped__")]
        for _, cell, value, _ in captured_by(fn):
            self._checks.append((_ATTRIBUTE, cell, "cell_contents", value))
            try:
                described.append(None if value is cell else self.describe(value))
            except Unfollowable:
                if _is_option(value) or not package_of(module_of(type(value))):
                    raise
        return stored_name(fn.__globals__.get("__name__")), fn.__code__.co_name, described

    # ---- Modules ----

    def _global(self, namespace: dict[str, Any], chain: Chain) -> object:
        name, value = chain[0], namespace.get(chain[0], namespace)
        self._checks.append((_ITEM, namespace, name, value))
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

    def _module(self, module: types.ModuleType, chains: Iterable[Chain] | None) -> Form:
        """What the chains lead to, or without them all that it has."""
        if self._package(module.__name__):
            return {"installed": module.__name__}
        namespace = vars(module)
        if file := native_file(module):
            return self._entry(id(module), module, Path(file).name.partition(".")[0], lambda: _digest_of_file(file))
        if chains is not None:
            return {".".join(chain): self._global(namespace, chain) for chain in chains}

        def everything() -> object:
            self.watch(namespace)
            return {name: self._global(namespace, (name,)) for name in sorted(namespace) if name[:2] != "__"}

        return self._entry(id(module), module, "a whole module", everything)

    def _import(self, fn: Any, summary: Summary, name: str, level: int, taken: tuple[str, ...]) -> object:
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


def _outline(parts: Any, depth: int) -> object:
    """Equal while the parts are. What lies deeper is watched by itself, or is new each time and so unequal."""
    if type(parts) in SCALARS:
        return type(parts), repr(parts) if type(parts) is float else parts
    if depth > 0 and type(parts) in (tuple, list, dict):
        return [_outline(each, depth - 1) for each in (parts.items() if type(parts) is dict else parts)]
    return Local(parts, by_identity=True)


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
    is_slot = isinstance(value, types.MemberDescriptorType | types.GetSetDescriptorType)
    if is_slot or type(value).__name__ == "_tuplegetter" or name in _ANNOTATORS:
        return False
    if name[:2] == "__" == name[-2:] or issubclass(kind, enum.Enum):
        return isinstance(value, _DESCRIPTORS) or name in ("__slots__", "__annotations__")
    return name not in _BOOKKEEPING


@functools.cache
def _digest_of_file(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


# ---- Calls ----


class Follower:
    """The keys of a function that follows its code."""

    #: Bytecode differs between versions.
    compat = f"follows its code, {sys.implementation.cache_tag}"

    def __init__(self, fn: Callable[..., Any], name: str) -> None:
        self._fn, self._name = fn, name
        self._reach: Reach | None = None
        #: For a native hit: the field of the function, the watch that says whether that holds, and the watch's checks.
        self.last: tuple[dict[str, object], Any, object] | None = None

    def current(self) -> object:
        self.key({})
        return self.last

    def key(self, arguments: dict[str, object]) -> dict[str, object]:
        place = self._name
        try:
            if (reach := self._reach) is None or not reach.holds():
                self._reach = reach = Reach(self._fn)
                self.last = {"def": reach.key}, reach.watcher, reach.checks
            place, walker = "the argument ", _Arguments(reach)
            return {"def": reach.key} | {name: walker.describe(value, name) for name, value in arguments.items()}
        except Unfollowable as error:
            problem = f"{place}{''.join(reversed(error.path))} {error}"
        except RecursionError:
            problem = "an argument is nested too deeply"
        raise TypeError(
            f"{self._name} cannot be cached by its code: {problem}. Use plain data in its place, give its class "
            "__kiln_key__(), or pass compat= and change that whenever the result would change"
        )


class _Arguments(Content):
    """Read anew at each call, so nothing of them is watched but their classes."""

    def __init__(self, reach: Reach) -> None:
        super().__init__()
        self._globals = reach.met

    def other(self, value: Any) -> Form:
        known = self._globals.get(id(value))
        return super().other(value) if known is None else {"global": known[1]}

    def code(self, value: Any) -> Form:
        if not isinstance(value, type):
            return {"code": Reach(value).key}
        last = _last_reach(value)
        if not last[0].holds():
            last[0] = Reach(value)
        return {"code": last[0].key}


@functools.lru_cache(maxsize=256)
def _last_reach(kind: type) -> list[Reach]:
    return [Reach(kind)]
