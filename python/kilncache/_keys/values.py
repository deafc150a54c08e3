"""Any value as plain data that is the same in every process: scalars, tuples, and dicts with fixed names."""

import abc
import contextlib
import copyreg
import enum
import hashlib
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

from .frameworks import derives, framework_form, is_inert, tensor_content
from .packages import package_of
from .records import state_of

SCALARS = frozenset((type(None), bool, int, float, str, bytes))


class Unfollowable(TypeError):
    """`path` says where it is, from the inside out."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.path: list[str] = []


def digest(described: object) -> str:
    return hashlib.sha256(repr(described).encode()).hexdigest()[:32]


def module_of(kind: type) -> str:
    return module if isinstance(module := getattr(kind, "__module__", None), str) else ""


class Describer(abc.ABC):
    """Every field counts, and so does the order of a dict. A subclass says what code stands for."""

    def __init__(self) -> None:
        #: The objects that have been met, by id, each with its number. A function may tell them apart by identity.
        self.met: dict[int, tuple[object, object]] = {}
        self._open: list[int] = []

    @abc.abstractmethod
    def code(self, value: Any) -> object:
        """Of a function, a class or a module."""

    @abc.abstractmethod
    def watch(self, subject: Any, content: Any = None) -> None:
        """Is told of each mutable part: a dict or a list, or else a function that gives its content, and that."""

    def describe(self, value: Any, place: str = "") -> object:
        kind = type(value)
        if kind in SCALARS:
            return {"int": hex(value)} if kind is int and value.bit_length() > 4096 else value
        try:
            if kind is tuple:
                return tuple(
                    [each if type(each) in _SHORT else self.describe(each, f"[{at}]") for at, each in enumerate(value)]
                )
            if kind is types.FunctionType or isinstance(value, type | types.ModuleType):
                return self.code(value)
            if kind is dict or kind is list:
                return self._container(value)
            return self._object(value)
        except Unfollowable as error:
            error.path.append(place)
            raise

    def fields(self, values: dict[str, Any]) -> dict[str, object]:
        """For names whose order means nothing."""
        return {name: self.describe(values[name], f".{name}") for name in sorted(values)}

    def _container(self, value: Any) -> object:
        if id(value) in self._open:
            return {"cycle": self._open.index(id(value))}
        self.watch(value)
        self._open.append(id(value))
        try:
            if type(value) is list:
                return {"list": self.describe(tuple(value))}
            if not value:
                return {}
            if all(type(name) is str and name.isidentifier() for name in value):
                return {"dict": self.fields(value), "order": tuple(value)}
            return {"items": self.describe(tuple(value.items()))}
        finally:
            self._open.pop()

    def _object(self, value: Any) -> object:
        kind = type(value)
        if (known := self._known(value)) is not None:
            return known
        if id(value) in self.met:
            return {"same as": self.met[id(value)][1]}
        self.met[id(value)] = value, len(self.met)
        described = {"class": self.describe(kind)}
        if hasattr(kind, "__kiln_key__"):
            key = value.__kiln_key__()
            self.watch(lambda: _outline(value.__kiln_key__()), _outline(key))
            return described | {"key": self.describe(key, ".__kiln_key__()")}
        if all(_is_transparent(base) for base in kind.__mro__) and kind is not object:
            return described | {"fields": self._state(value)}
        if callable(value) and package_of(module_of(kind)) and (wrapped := _wrapped_by(value)) is not None:
            return described | {
                "wraps": self.describe(wrapped, ".__wrapped__"),
                "options": self.fields(_options(value)),
            }
        return described | {"pickle": self._reduced(value), "fields": self._state(value) if _is_users(kind) else None}

    def _known(self, value: Any) -> object:
        """For the kinds that pickle refuses, reads too slowly, or gives in no fixed order."""
        kind = type(value)
        if kind is set or kind is frozenset:
            if kind is set:
                self.watch(lambda: _outline(tuple(value), 1), _outline(tuple(value), 1))
            return {kind.__name__: tuple(sorted(self._alone(each) for each in value))}
        if kind is types.MappingProxyType:
            return {"mapping": self.describe(dict(value))}
        if kind is types.MethodType:
            return {"method": self.describe((value.__func__, value.__self__))}
        if kind in (staticmethod, classmethod):
            return {kind.__name__: self.describe(value.__func__)}
        if isinstance(value, property):
            return {"property": self.describe((kind, value.fget, value.fset, value.fdel))}
        if isinstance(value, enum.Enum):
            return {"class": self.describe(kind), "member": value._name_, "value": self.describe(value._value_)}
        if is_inert(kind) or any(
            value is each for each in (os.environ, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
        ):
            return {"outside": True}
        if (
            derives(kind, "numpy", "ndarray")
            and not value.dtype.hasobject
            and not _is_users(kind)
            and not hasattr(value, "mask")
        ):
            return {"class": self.describe(kind), "array": self._polled(_array_content, value)}
        if derives(kind, "torch", "Tensor"):
            return {"class": self.describe(kind), "tensor": self._polled(_tensor_content, value)}
        if (parts := _numba_parts(value)) is not None:
            return {"class": self.describe(kind), "numba": self.describe(parts)}
        if (form := framework_form(value)) is not None and not _is_users(kind):
            return {"class": self.describe(kind), "value": self.describe(form[1])}
        return None

    def _alone(self, value: object) -> str:
        """A digest that does not depend on what was met before it in a set."""
        met = dict(self.met)
        try:
            return digest(self.describe(value))
        finally:
            self.met = met

    def _polled(self, content_of: Any, value: Any) -> object:
        self.watch(lambda: content_of(value), content := content_of(value))
        return content

    def _state(self, value: Any) -> dict[str, object]:
        state = state_of(value)
        if len(state) == len(attributes := getattr(value, "__dict__", {})):
            self.watch(attributes)
        else:
            self.watch(lambda: _outline(state_of(value), 2), _outline(state, 2))
        return self.fields(state)

    def _reduced(self, value: Any) -> object:
        try:
            parts = _reduce(value)
        except Exception as error:
            raise Unfollowable(f"is a {type(value).__qualname__}, whose state cannot be read ({error})") from None
        if isinstance(parts, str):  # It is pickled by its name.
            owner = sys.modules.get(getattr(value, "__module__", None) or "")
            return parts, None if owner is None or _is_python_source(owner) else self.describe(owner)
        self.watch(lambda: _outline(_reduce(value)), _outline(parts))
        return self.describe(parts)


_SHORT = SCALARS - {int}


def _is_users(kind: type) -> bool:
    return package_of(module_of(kind)) is None


def _is_python_source(module: types.ModuleType) -> bool:
    return package_of(module.__name__) is None and not str(vars(module).get("__file__")).endswith(".so")


def _is_transparent(base: type) -> bool:
    """Whether all the state that this class gives its objects is in their attributes."""
    is_python = (
        "__dict__" in vars(base)
        or "__slots__" in vars(base)
        or base.__basicsize__ == (base.__base__ or base).__basicsize__
    )
    return base is object or (is_python and (_is_users(base) or module_of(base) in ("abc", "typing")))


def _wrapped_by(wrapper: object) -> object:
    with contextlib.suppress(Exception):
        return wrapper.__wrapped__  # type: ignore[attr-defined]
    return None


def _numba_parts(value: Any) -> object:
    """What decides the behaviour of a function or a type of Numba's. Their pickles differ in each process."""
    kind = type(value)
    if derives(kind, "numba.core.dispatcher", "Dispatcher"):
        fixed = None if value._can_compile else tuple(value.nopython_signatures)
        return value.py_func, dict(sorted(value.targetoptions.items())), dict(value.locals), fixed
    if derives(kind, "numba.np.ufunc.dufunc", "DUFunc"):
        inner = value._dispatcher
        return inner.py_func, dict(sorted(inner.targetoptions.items())), value._frozen and tuple(value.types)
    if derives(kind, "numba.core.typing.templates", "Signature"):
        return value.return_type, value.args
    return (value.key,) if derives(kind, "numba.core.types", "Type") else None


def _options(wrapper: object) -> dict[str, object]:
    """The public attributes of an installed decorator's object that are plain data."""

    def is_plain(value: object) -> bool:
        parts = value.values() if isinstance(value, dict) else value if isinstance(value, tuple | set) else [value]
        return bool(parts) and all(type(each) in SCALARS for each in parts)

    attributes = getattr(wrapper, "__dict__", {}).items()
    return {name: value for name, value in attributes if name[:1] != "_" and name != "doc" and is_plain(value)}


def _reduce(value: Any) -> Any:
    reducer = copyreg.dispatch_table.get(type(value))
    parts = reducer(value) if reducer else value.__reduce_ex__(4)
    return (
        parts
        if isinstance(parts, str)
        else tuple(tuple(each) if isinstance(each, Iterator) else each for each in parts)
    )


def _outline(parts: Any, depth: int = 4) -> object:
    """Equal while an object's pickle is. What lies deeper is watched by itself, or is new each time and so unequal."""
    if type(parts) in SCALARS:
        return type(parts), repr(parts) if type(parts) is float else parts
    if depth > 0 and type(parts) in (tuple, list, dict):
        return [_outline(each, depth - 1) for each in (parts.items() if type(parts) is dict else parts)]
    return _Identity(parts)


class _Identity:
    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


def _array_content(array: Any) -> object:
    return (
        str(array.dtype.descr),
        array.dtype.name,
        array.shape,
        array.strides,
        hashlib.sha256(array.tobytes()).hexdigest(),
    )


def _tensor_content(tensor: Any) -> object:
    try:
        return tensor.requires_grad, digest(tensor_content(tensor.detach()))
    except (RuntimeError, ValueError) as error:
        raise Unfollowable(f"is a tensor whose data cannot be read ({error})") from None
