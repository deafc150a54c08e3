"""The forms for keys that follow code."""

import abc
import contextlib
import contextvars
import copyreg
import enum
import functools
import gc
import os
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .. import _native
from .frameworks import array_content, device_parts, framework_form, is_table, numba_parts, table_parts, tensor_content
from .names import derives, is_inert, module_of, native_file, package_of
from .walker import SCALARS, Fields, Form, Unfollowable, Walker, attributes_of, digest, perhaps_unused

# What is in these now, for this thread. Pickle cannot say.
_READERS: dict[type, Callable[[Any], object]] = {
    contextvars.ContextVar: lambda variable: _value_of(variable),
    weakref.WeakValueDictionary: dict,
    weakref.WeakKeyDictionary: dict,
    type({}.keys()): tuple,
    type({}.values()): tuple,
    type({}.items()): tuple,
}


class Content(Walker):
    """All that code can learn from an object counts: each field, the order of a dict, and which parts are shared."""

    exact = {
        types.MethodType: lambda method: {"method": (method.__func__, method.__self__)},
        staticmethod: lambda method: {"staticmethod": method.__func__},
        classmethod: lambda method: {"classmethod": method.__func__},
    }

    def __init__(self) -> None:
        #: The objects that have been met, by id, each with its number.
        self.met: dict[int, tuple[object, int]] = {}

    @abc.abstractmethod
    def code(self, value: Any) -> Form:
        """The form of a function, a class or a module."""

    @abc.abstractmethod
    def mentions(self, *names: str) -> bool:
        """Whether the code that is followed uses a global or an attribute with one of these names."""

    def watch(self, container: Any) -> None:
        """Is told of each dict and list that a form depends on."""

    def watch_referents(self, subject: object) -> None:
        """Is told of each object whose class and `__dict__` a form depends on."""

    def poll(self, read: Callable[[], object], parts: object, depth: int) -> None:
        """Is told of any other state that may change: how to read it, what it is now, and how far down to compare."""

    def _polled(self, parts_of: Callable[[Any], Any], value: object, depth: int = 4) -> Any:
        self.poll(lambda: parts_of(value), parts := parts_of(value), depth)
        return parts

    def other(self, value: Any) -> Form:
        kind = type(value)
        if kind is types.FunctionType or isinstance(value, type | types.ModuleType):
            return self.code(value)
        if kind is list or kind is dict:
            self.watch(value)
            return {"list": tuple(value)} if kind is list else _dict(value)
        return self._special(value) or self._object(value)

    def _special(self, value: Any) -> Form | None:
        """For the kinds that pickle refuses, reads too slowly, or gives in no fixed order."""
        kind = type(value)
        if kind is set or kind is frozenset:
            members = self._polled(tuple, value, 1) if kind is set else value
            return {kind.__name__: tuple(sorted(map(self._alone, members)))}
        if kind is types.MappingProxyType:
            (inner,) = gc.get_referents(value)
            if type(inner) is not dict:
                return {"mapping": self._polled(dict, value, 2)}
            self.watch(inner)
            return {"mapping": dict(value)}
        if (read := _READERS.get(kind)) is not None:
            return {kind.__name__: self._polled(read, value, 2)}
        if isinstance(value, threading.local):
            return {"class": kind, "local": self._polled(lambda each: dict(vars(each)), value, 2)}
        if isinstance(value, property):
            return {"property": (kind, value.fget, value.fset, value.fdel)}
        if isinstance(value, enum.Enum):
            return {"class": kind, "member": value._name_, "value": value._value_}
        if is_inert(kind) or id(value) in map(id, (os.environ, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
            return {"outside": True}
        is_array = derives(kind, "numpy", "ndarray") and not (value.dtype.hasobject or hasattr(value, "mask"))
        if is_array and not _is_users(kind):
            return {"class": kind, "array": self._polled(array_content, value)} | self._left_out(value)
        if derives(kind, "torch", "Tensor"):
            return {"class": kind, "tensor": self._polled(_tensor, value)} | self._beside_tensor(value)
        if is_table(kind):
            return {"class": kind, "table": self._polled(table_parts, value)} | self._left_out(value)
        if (parts := device_parts(value)) is not None:
            return {"device": parts}
        if (parts := numba_parts(value)) is not None:
            return {"class": kind, "numba": parts}
        if (form := framework_form(value)) is not None and not _is_users(kind):
            return {"class": kind, "value": form.popitem()[1]}
        return None

    def _object(self, value: Any) -> Form:
        kind = type(value)
        if id(value) in self.met:
            return {"same as": self.met[id(value)][1]}
        self.met[id(value)] = value, len(self.met)
        if hasattr(kind, "__kiln_key__"):
            return {"class": kind, "key": self._polled(lambda each: each.__kiln_key__(), value)}
        opaque = self.opaque_bases(kind)
        if kind is not object and not opaque:
            fields = self._fields(value)
            self.watch_referents(value)
            return {"class": kind, "fields": fields}
        if opaque in ([dict], [list]):  # Its own methods, which pickle would use, may hide items.
            self.watch(value)
            items = dict.items(value) if opaque == [dict] else list.__iter__(value)
            return {"class": kind, "items": tuple(items), "fields": self._fields(value)}
        if callable(value) and not _is_users(kind) and (wrapped := _wrapped_by(value)) is not None:
            return {"class": kind, "wraps": wrapped, "options": self._options(value, wrapped)}
        parts = self._pickle(value)
        if _is_users(kind):
            return {"class": kind, "pickle": parts, "fields": self._fields(value)}
        # Asking a partial for its attributes changes its pickle, which has them all.
        more = {} if kind is functools.partial else self._left_out(value, *parts[2:3])
        return {"class": kind, "pickle": parts, "fields": None} | more

    def opaque_bases(self, kind: type) -> list[type]:
        return [base for base in kind.__mro__ if not self._is_transparent(base)]

    def _is_transparent(self, base: type) -> bool:
        """Whether all the state that this class gives its objects is in their attributes."""
        adds_nothing = base.__basicsize__ == (base.__base__ or base).__basicsize__
        is_python = adds_nothing or "__dict__" in vars(base) or "__slots__" in vars(base)
        return base is object or (is_python and (_is_users(base) or module_of(base) in ("abc", "typing")))

    def _left_out(self, value: object, pickled: object = None) -> Form:
        """The attributes that were set on an object of an installed class. Private ones are mostly its own caches."""
        attributes = getattr(value, "__dict__", None)
        if type(attributes) is not dict or attributes is pickled:
            return {}
        self.watch(attributes)
        found = []
        for name, each in sorted(attributes.items()):
            is_derived = hasattr(type(getattr(type(value), name, None)), "__get__")
            if (
                is_derived
                or (type(pickled) is dict and name in pickled)
                or (name[0] == "_" and not self.mentions(name))
            ):
                continue
            try:
                with perhaps_unused():
                    found.append((name, digest(self.variable(value, name, each, f".{name}"))))
            except Unfollowable as error:
                if self.mentions(name) or lies_in_users_code(error):
                    raise
        return {"attributes": tuple(found)} if found else {}

    def _beside_tensor(self, tensor: Any) -> Form:
        grad = self._polled(lambda each: each.grad, tensor, 0) if self.mentions("grad") and tensor.is_leaf else None
        return self._left_out(tensor) | ({} if grad is None else {"grad": grad})

    def _options(self, wrapper: object, wrapped: object) -> Fields:
        """The attributes of an installed decorator's object that are options, or were set on a cached function."""
        attributes = getattr(wrapper, "__dict__", {})
        if type(attributes) is dict:
            self.watch(attributes)
        if isinstance(wrapper, _native.CachedFunction):
            copied = getattr(wrapped, "__dict__", {})
            names = [name for name in attributes if name[0] != "_" and name != "cache"]
            names = [name for name in names if is_plain(attributes[name]) or attributes[name] is not copied.get(name)]
        else:
            names = [name for name, each in attributes.items() if each is not wrapped and self._is_option(name, each)]
        return _held_by(wrapper, {name: attributes[name] for name in names})

    def _is_option(self, name: str, value: object) -> bool:
        return name[:1] != "_" and name != "doc" and (is_plain(value) or is_users_function(value))

    def _fields(self, value: object) -> Fields:
        fields, attributes = attributes_of(value), getattr(value, "__dict__", {})
        fields.pop("__dict__", None)  # A SimpleNamespace has it as a slot.
        if type(attributes) is dict and len(attributes) == len(fields):
            self.watch(attributes)
        else:
            self.poll(lambda: attributes_of(value), fields, 2)
        return _held_by(value, fields)

    def _pickle(self, value: object) -> tuple[object, ...]:
        try:
            parts = _reduce(value)
        except Exception as error:
            raise Unfollowable(f"is a {type(value).__qualname__}, whose state cannot be read ({error})") from None
        if isinstance(parts, str):  # It is pickled by its name.
            owner = sys.modules.get(getattr(value, "__module__", None) or "")
            is_known = owner and (package_of(owner.__name__) or native_file(owner))
            return parts, owner if is_known else None, *users_functions_in(value, depth=1)  # As `frompyfunc` has one.
        self.poll(lambda: _reduce(value), parts, 4)
        return tuple(parts)

    def _alone(self, member: object, place: str = "") -> str:
        """A digest that does not depend on what was met beside it, as in a set."""
        met = dict(self.met)
        try:
            return digest(self.describe(member, place))
        finally:
            self.met = met


def _dict(mapping: dict[Any, Any]) -> Form:
    if not all(type(name) is str and name.isidentifier() for name in mapping):
        return {"items": tuple(mapping.items())}
    return {"dict": Fields(mapping), "order": tuple(mapping)} if mapping else {}


def _tensor(tensor: Any) -> object:
    try:
        return tensor.requires_grad, digest(tensor_content(tensor.detach()))
    except (RuntimeError, ValueError) as error:
        raise Unfollowable(f"is a tensor whose data cannot be read ({error})") from None


def _reduce(value: Any) -> Any:
    reducer = copyreg.dispatch_table.get(type(value))
    parts = reducer(value) if reducer else value.__reduce_ex__(4)
    return parts if isinstance(parts, str) else tuple(tuple(x) if isinstance(x, Iterator) else x for x in parts)


def _is_users(kind: type) -> bool:
    return package_of(module_of(kind)) is None


def _value_of(variable: contextvars.ContextVar[object]) -> tuple[object, ...]:
    try:
        return (variable.get(),)
    except LookupError:
        return ()


def _held_by(holder: object, attributes: dict[str, object]) -> Fields:
    fields = Fields(attributes)
    fields.holder = holder
    return fields


def _wrapped_by(wrapper: Any) -> object:
    with contextlib.suppress(Exception):
        return wrapper.__wrapped__
    return None


def is_plain(value: object) -> bool:
    """Whether it is a scalar, or holds some and nothing else."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, tuple | set) else [value]
    return bool(parts) and all(type(each) in SCALARS for each in parts)


def is_users_function(value: object) -> bool:
    return type(value) is types.FunctionType and package_of(value.__globals__.get("__name__") or "") is None


def users_functions_in(value: object, depth: int) -> list[types.FunctionType]:
    """Those that an object refers to in at most so many steps, other than through code."""
    met, level = {id(value): value}, [value]
    for _ in range(depth):
        level = [each for each in level if not issubclass(type(each), type | types.FunctionType | types.ModuleType)]
        level = [met.setdefault(id(each), each) for each in gc.get_referents(*level) if id(each) not in met]
    return [each for each in met.values() if type(each) is types.FunctionType and is_users_function(each)]


def lies_in_users_code(error: Unfollowable) -> bool:
    """Whether it was met inside the user's function, class or callable, which no package's version stands for."""
    code = (each for each in error.holders if callable(each))
    return any(is_users_function(x) or _is_users(x if isinstance(x, type) else type(x)) for x in code)
