"""What the names in a function stand for now. A compiler that reads them freezes their values into its code."""

import builtins
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .._cached.bytecode import captured_by, summary_of

_DEFINED = (type, types.BuiltinFunctionType)


class Named(NamedTuple):
    name: str
    """As the code spells it, such as `np.pi`."""
    value: Any
    module: types.ModuleType | None
    """That of which it is an attribute."""


def resolve(name: str, value: Any, attributes: Iterable[str]) -> Named:
    """Takes the attributes for as long as they are those of modules."""
    module: Any = None
    for attribute in attributes:
        if not isinstance(value, types.ModuleType) or not hasattr(value, attribute):
            break
        name, value, module = f"{name}.{attribute}", getattr(value, attribute), value
    return Named(name, value, module)


def named_by(fn: types.FunctionType) -> Iterator[Named]:
    """Its globals, Python's built-ins among them, and the variables of its closure."""
    for name, *attributes in summary_of(fn.__code__).globals:
        yield resolve(name, fn.__globals__.get(name, getattr(builtins, name, None)), attributes)
    for name, _, value, _ in captured_by(fn):
        yield Named(name, value, None)


def origin_of(thing: Any) -> str:
    """The top-level module that defines a module, a function or a class, or else an object's class."""
    kind = type(thing)
    if kind is types.FunctionType:
        module = thing.__module__ or thing.__globals__.get("__name__")
    elif issubclass(kind, _DEFINED) or kind.__name__ == "cython_function_or_method":
        module = getattr(thing, "__module__", None)
    else:
        module = thing.__name__ if issubclass(kind, types.ModuleType) else kind.__module__
    return module.partition(".")[0] if isinstance(module, str) else ""


def origins_used_by(fn: types.FunctionType) -> set[str]:
    """The top-level modules of all that it names or imports."""
    named = (part for each in named_by(fn) for part in (each.value, each.module))
    imported = (name.partition(".")[0] for name, level, _ in summary_of(fn.__code__).imports if level == 0)
    return {*map(origin_of, named), *imported}
