"""What tells a function from others of its name: the values that it has captured, and its code."""

import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from .. import _native
from .._keys.forms import Form, stable_form
from .._keys.frameworks import is_inert
from .._keys.names import Local, look_up, name_of
from .bytecode import CONTAINERS, digest_of, uses_of

_SCALARS = frozenset((type(None), bool, int, float, str))

# The first definition of each function, by its name and those of its stored entries.
_first_definitions: dict[object, object] = {}


class Identity:
    """The fields of a key that say which function was called. Their names are keywords, so no parameter has them."""

    def __init__(self, fn: Callable[..., Any], name: str, *, shares_cache: bool, scope: object) -> None:
        self._name = name
        self._followed: Any = fn
        self._at_first_sight: dict[int, tuple[object, object]] = {}
        is_local = "<locals>" in name
        # Where many callables may have this name, only the object itself tells them apart.
        self._is_named = inspect.isfunction(fn) and "<lambda>" not in name and not (is_local and shares_cache)
        self._def: object = name if self._is_named else fn
        self._is_first = True
        #: What `current` gives, once that is known never to change.
        self.last: tuple[dict[str, object], None, None] | None = None
        if not self._is_named:
            return
        layers = _layers(fn)
        definition: object = [digest_of(layer.__code__) for layer in layers if inspect.isfunction(layer)]
        # The decorators above a `def` are part of its code. Those that are applied to it elsewhere are not.
        known = _layers(look_up(fn.__module__, fn.__qualname__))
        is_decorated = len(layers) > 1 and not is_local and (id(fn) in map(id, known) or known[-1] is not layers[-1])
        if is_decorated and inspect.isfunction(fn):
            reader = _Reader({})
            whole = definition, reader.variables(fn)
            definition = object() if reader.locals else whole
        self._is_first = _first_definitions.setdefault((name, scope), definition) == definition
        if is_decorated and self._is_first:
            self._followed = layers[-1] if inspect.isfunction(layers[-1]) else None

    def key(self, arguments: dict[str, object]) -> dict[str, object]:
        return self._fields() | arguments

    def current(self) -> tuple[dict[str, object], None, None]:
        """For a native hit: the fields, and no watch."""
        return self._fields(), None, None

    def _fields(self) -> dict[str, object]:
        """In the order of their names."""
        fn = self._followed
        is_function = type(fn) is types.FunctionType
        if self._is_first and (fn is None or (is_function and fn.__closure__ is None)):
            self.last = {"def": self._def}, None, None
            return self.last[0]
        reader = _Reader(self._at_first_sight)
        captured = reader.variables(fn) if is_function else {"self": reader.digest("self", fn)}
        if self._is_first and not captured:
            return {"def": self._def}
        definition = (self._name, digest_of(fn.__code__)) if self._is_named else self._def
        fields: dict[str, object] = {"def": definition, "nonlocal": captured}
        if reader.locals:
            variable, value = reader.locals[0]
            value = value.value if type(value) is Local else value
            warning = (
                f"the results of {self._name} are not stored, because it captures '{variable}', which is or holds a "
                f"{type(value).__qualname__} that has no stable key: capture plain data, or give the class "
                "__kiln_key__()"
            )
            fields["with"] = tuple(_stand_in(value, warning) for _, value in reader.locals)
        return fields


def _stand_in(value: Any, warning: str) -> Local:
    if type(value) is Local:
        return Local(value.value, by_identity=value.by_identity, warning=warning)
    try:
        hash(value)
    except TypeError:
        return Local(value, by_identity=True, warning=warning)
    return Local(value, warning=warning)


def _layers(fn: Any) -> list[Any]:
    """The callable, and each one that it wraps."""
    layers = [fn]
    while (inner := inspect.getattr_static(layers[-1], "__wrapped__", None)) is not None:
        if isinstance(layers[-1], staticmethod | classmethod):
            inner = layers[-1].__func__
        if id(inner) in map(id, layers):
            break
        layers.append(inner)
    return layers


class _Reader:
    """Reads captured values once, for one call."""

    def __init__(self, at_first_sight: dict[int, tuple[object, Any]]) -> None:
        #: The objects that the digests leave out, each with the variable that leads to it.
        self.locals: list[tuple[str, object]] = []
        self._at_first_sight = at_first_sight
        self._functions: dict[int, int] = {}

    def variables(self, fn: types.FunctionType) -> dict[str, object]:
        """The variables of its closure that a result can depend on."""
        self._functions.setdefault(id(fn), len(self._functions))
        found: dict[str, object] = {}
        for (name, uses), cell in zip(uses_of(fn.__code__).items(), fn.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:  # Not assigned yet.
                continue
            if "call" in uses:
                uses = uses - {"call"} | {"write" if isinstance(value, CONTAINERS) else "read"}
            if uses == {"write"} or self._is_implied(name, value, fn):
                continue
            found[name] = self._first_digest(name, cell) if "write" in uses else self.digest(name, value)
        return found

    def _is_implied(self, name: str, value: Any, fn: types.FunctionType) -> bool:
        """Whether the variable says no more than the function's name does."""
        kind = type(value)
        if kind in _SCALARS:
            return False
        if name == "__class__":  # For `super()`.
            return "<locals>" not in value.__qualname__
        if value is fn or (_is_cached_function(value) and value.__wrapped__ is fn):
            return not _attributes(value)
        return is_inert(kind)

    def _first_digest(self, name: str, cell: types.CellType) -> object:
        """For state that the function keeps for itself. If it were followed, no call would ever hit."""
        if id(cell) not in self._at_first_sight:
            start = len(self.locals)
            # What only the first call reads must not change the numbers of the functions that every call reads.
            functions = self._functions.copy()
            digest = self.digest(name, cell.cell_contents)
            self._functions = functions
            self._at_first_sight.setdefault(id(cell), (cell, (digest, self.locals[start:])))
            del self.locals[start:]
        digest, left_out = self._at_first_sight[id(cell)][1]
        self.locals += left_out
        return digest

    def digest(self, name: str, value: object) -> object:
        if type(value) in _SCALARS:
            return value
        try:
            data, rest = _native.split_key((value,), self._form)
        except (TypeError, ValueError, RecursionError):  # No key could hold it, and yet the function may be cached.
            data, rest = b"", [Local(value, by_identity=True)]
        self.locals += [(name, each) for each in rest]
        return hashlib.sha256(data).digest()

    def _form(self, part: Any) -> Form:
        """As `stable_form`, and also for what is captured far more often than it is passed."""
        kind = type(part)
        if kind is types.ModuleType and sys.modules.get(name := part.__name__) is part:
            return "<module>", name
        if kind is types.MethodType:
            return "<method>", (part.__func__, part.__self__)
        if kind is functools.partial:
            return "<partial>", (part.func, part.args, part.keywords)
        if kind is bytearray:
            return "<bytearray>", hashlib.sha256(part).digest()
        if kind is look_up("numpy", "ndarray") and not part.dtype.hasobject:
            return "<array>", (part.dtype, part.shape, part.strides, hashlib.sha256(part.tobytes()).digest())
        if (form := stable_form(part)) is not None or not callable(part):
            return form
        if (name := name_of(part)) is not None:
            return "<function>", name
        if _is_cached_function(part):
            return "<cached>", (part.__wrapped__, _attributes(part))
        if kind is not types.FunctionType:
            return None
        if id(part) in self._functions:
            return "<recursion>", (self._functions[id(part)], _attributes(part))
        code = part.__module__, part.__qualname__, digest_of(part.__code__)
        return "<closure>", (code, self.variables(part), part.__defaults__, part.__kwdefaults__, _attributes(part))


def _is_cached_function(value: object) -> bool:
    return issubclass(type(value), _native.CachedFunction)


def _attributes(fn: object) -> dict[str, object]:
    """Those that the user has set on a function."""
    return {name: value for name, value in vars(fn).items() if name[:1] != "_" and name != "cache"}
