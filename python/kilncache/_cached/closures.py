"""The keys of a function that does not follow its code: its name, and what tells it from others of that name."""

import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from .. import _native
from .._cache.request import Settings, settings
from .._keys.equality import Equality
from .._keys.names import is_inert, look_up, name_of
from .._keys.walker import Form, Local
from .bytecode import captured_by
from .call import Call

_SCALARS = frozenset((type(None), bool, int, float, str))

# The first definition of each function, by its name and those of its stored entries.
_first_definitions: dict[object, object] = {}


class Identity:
    """The fields of a key that say which function was called. Their names are keywords, so no parameter has them."""

    #: A native hit takes any argument.
    simple = None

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
        self.last: tuple[dict[str, object], Settings, None] | None = None
        if type(fn) is functools.partial:  # Its function and its arguments are read as a closure is.
            self._def = name
        if not self._is_named:
            return
        layers = _layers(fn)
        definition: object = [_digest_of(layer.__code__) for layer in layers if inspect.isfunction(layer)]
        # The decorators above a `def` are part of its code. Those that are applied to it elsewhere are not.
        known = _layers(look_up(fn.__module__, fn.__qualname__))
        is_decorated = len(layers) > 1 and not is_local and (id(fn) in map(id, known) or known[-1] is not layers[-1])
        if is_decorated and inspect.isfunction(fn):
            reader = _Captured({})
            whole = definition, reader.variables(fn)
            definition = object() if reader.locals else whole
        self._is_first = _first_definitions.setdefault((name, scope), definition) == definition
        if is_decorated and self._is_first:
            self._followed = layers[-1] if inspect.isfunction(layers[-1]) else None

    def key(self, arguments: dict[str, object]) -> dict[str, object]:
        return self._fields() | arguments

    def call(self, arguments: dict[str, object]) -> Call:
        return Call(self.key(arguments), settings({}))

    def current(self) -> tuple[dict[str, object], Settings, None]:
        """For a native hit: the fields, the request, and no watch."""
        return self._fields(), settings({}), None

    def _fields(self) -> dict[str, object]:
        """In the order of their names."""
        fn = self._followed
        is_function = type(fn) is types.FunctionType
        if self._is_first and (fn is None or (is_function and fn.__closure__ is None)):
            self.last = {"def": self._def}, settings({}), None
            return self.last[0]
        reader = _Captured(self._at_first_sight)
        captured = reader.variables(fn) if is_function else {"self": reader.digest("self", fn)}
        if self._is_first and not captured:
            return {"def": self._def}
        definition = (self._name, _digest_of(fn.__code__)) if self._is_named else self._def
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


@functools.lru_cache(maxsize=1024)
def _digest_of(code: types.CodeType) -> str:
    """Covers what the code does, and not where it stands."""
    data, _ = _Constants().encode((code.co_code, (code.co_names, code.co_varnames, code.co_freevars), code.co_consts))
    return hashlib.sha256(data).hexdigest()[:32]


class _Constants(Equality):
    exact = {**Equality.exact, types.CodeType: lambda code: {"<code>": _digest_of(code)}}


class _Captured(Equality):
    """Reads a closure for one call. It adds forms for what is captured far more often than it is passed."""

    exact = {
        **Equality.exact,
        types.MethodType: lambda method: {"<method>": (method.__func__, method.__self__)},
        functools.partial: lambda partial: {"<partial>": (partial.func, partial.args, partial.keywords)},
        bytearray: lambda data: {"<bytearray>": hashlib.sha256(data).digest()},
    }

    def __init__(self, at_first_sight: dict[int, tuple[object, Any]]) -> None:
        #: The objects that the digests leave out, each with the variable that leads to it.
        self.locals: list[tuple[str, object]] = []
        self._at_first_sight = at_first_sight
        self._functions: dict[int, int] = {}

    def other(self, value: Any) -> Form | None:
        kind = type(value)
        if kind is types.ModuleType and sys.modules.get(name := value.__name__) is value:
            return {"<module>": name}
        if kind is look_up("numpy", "ndarray") and not value.dtype.hasobject:
            return {"<array>": (value.dtype, value.shape, value.strides, hashlib.sha256(value.tobytes()).digest())}
        if (form := super().other(value)) is not None or not callable(value):
            return form
        if (name := name_of(value)) is not None:
            return {"<function>": name}
        if issubclass(kind, _native.CachedFunction):
            return {"<cached>": (value.__wrapped__, _attributes(value))}
        if kind is not types.FunctionType:
            return None
        if id(value) in self._functions:
            return {"<recursion>": (self._functions[id(value)], _attributes(value))}
        code = value.__module__, value.__qualname__, _digest_of(value.__code__)
        defaults = value.__defaults__, value.__kwdefaults__
        return {"<closure>": (code, self.variables(value), *defaults, _attributes(value))}

    def variables(self, fn: types.FunctionType) -> dict[str, object]:
        """The variables of its closure that a result can depend on."""
        self._functions.setdefault(id(fn), len(self._functions))
        return {
            name: self._first_digest(name, cell) if "write" in uses else self.digest(name, value)
            for name, cell, value, uses in captured_by(fn)
            if value is not cell and uses != {"write"} and not _is_implied(name, value, fn)
        }

    def digest(self, name: str, value: object) -> object:
        if type(value) in _SCALARS:
            return value
        try:
            data, rest = self.encode((value,))
        except (TypeError, ValueError, RecursionError):  # No key could hold it, and yet the function may be cached.
            data, rest = b"", [Local(value, by_identity=True)]
        self.locals += [(name, each) for each in rest]
        return hashlib.sha256(data).digest()

    def _first_digest(self, name: str, cell: types.CellType) -> object:
        """For state that the function keeps for itself. If it were followed, no call would ever hit."""
        if id(cell) not in self._at_first_sight:
            # What only the first call reads must not change the numbers of the functions that every call reads.
            once = _Captured(self._at_first_sight)
            once._functions |= self._functions
            self._at_first_sight.setdefault(id(cell), (cell, (once.digest(name, cell.cell_contents), once.locals)))
        digest, left_out = self._at_first_sight[id(cell)][1]
        self.locals += left_out
        return digest


def _is_implied(name: str, value: Any, fn: types.FunctionType) -> bool:
    """Whether the variable says no more than the function's name does."""
    kind = type(value)
    if kind in _SCALARS:
        return False
    if name == "__class__":  # For `super()`.
        return "<locals>" not in value.__qualname__
    if value is fn or (issubclass(kind, _native.CachedFunction) and value.__wrapped__ is fn):
        return not _attributes(value)
    return is_inert(kind)


def _attributes(fn: object) -> dict[str, object]:
    """Those that the user has set on a function."""
    return {name: value for name, value in vars(fn).items() if name[:1] != "_" and name != "cache"}
