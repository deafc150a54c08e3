"""The forms for a `Cache`'s keys, and for the arguments of a function with a compat."""

import collections
import dataclasses
import enum
import functools
import pathlib
from typing import Any

from .._cache.log import warn
from .frameworks import framework_form
from .names import derives, is_built_in, is_importable, name_of, qualified
from .walker import Form, Local, Walker, attributes_of


class Equality(Walker):
    """Two objects that `==` tells apart never share a key. A form is the same everywhere, unless it holds a `Local`."""

    exact = {
        list: lambda items: {"<list>": tuple(items)},
        dict: lambda mapping: {"<dict>": tuple(mapping.items())},
        collections.OrderedDict: lambda mapping: {"<OrderedDict>": tuple(mapping.items())},
        set: lambda items: {"<set>": tuple(items)},
        frozenset: lambda items: {"<set>": tuple(items)},
        int: lambda large: {"<int>": hex(large)},
        str: lambda not_utf8: {"<str>": not_utf8.encode(errors="surrogatepass")},
        complex: lambda number: {"<complex>": (number.real, number.imag)},
        range: lambda steps: {"<range>": (steps.start, steps.stop, steps.step)},
        slice: lambda steps: {"<slice>": (steps.start, steps.stop, steps.step)},
        pathlib.PosixPath: lambda path: {"<path>": str(path)},
        pathlib.PurePosixPath: lambda path: {"<path>": str(path)},
        Local: lambda _: None,
    }

    def other(self, value: Any) -> Form | None:
        kind = type(value)
        if hasattr(kind, "__kiln_key__"):
            return {f"<{qualified(kind)}>": value.__kiln_key__()}
        if issubclass(kind, type):
            return {"<class>": name} if (name := name_of(value, trust_first=is_built_in(value))) else None
        if issubclass(kind, enum.Enum):
            return _member(value)
        if _is_record(kind) and (content := _compared_parts(value)) is not None:
            return _record(kind, content)
        return framework_form(value) or _derived(value)

    def refuse(self, path: str, part: Any) -> None:
        """Raises for a part without a form, unless it only asks for a warning. The extension calls it."""
        if getattr(type(part), "__module__", None) == Local.__module__:  # Of any import of the package.
            if part.warning:
                warn(part.warning)
                return
            # What leads from the user's object to its stand-in is no part of the path.
            path, part = path.removesuffix(".self"), part.value
        kind = type(part)
        if issubclass(kind, type):
            raise TypeError(
                f"'{path}' has no stable key, which a store needs, because the class {part.__qualname__} cannot be "
                "imported by that name: define it at the top of a module, or keep the entry in memory only"
            )
        ways_out = "pass plain data, or give the class __kiln_key__()"
        if _is_record(kind):
            problem = f"is not equal to a copy of its fields: {ways_out}"
        elif kind.__hash__ is None:
            problem = f"is not hashable: {ways_out}"
        else:
            problem = f"has no stable key, which a store needs: {ways_out}, or keep the entry in memory only"
        raise TypeError(f"'{path}', of type {kind.__qualname__}, {problem}")


def _member(member: enum.Enum) -> Form | None:
    kind = type(member)
    if (name := name_of(kind, trust_first=True)) is None:
        return None
    if isinstance(member, enum.Flag):
        return {f"<{name}>": member.value}
    # `_missing_` can make many members of one name, and a factory many classes.
    namesakes = (each is member for each in kind if each.name == member.name)
    is_declared = kind.__members__.get(member.name) is member or list(namesakes) == [True]
    return {f"<{name}>": member.name if is_declared and is_importable(kind) else (member.name, member._value_)}


def _derived(value: Any) -> Form | None:
    """Adds to `==` what it overlooks, such as the sign of a zero, where the value's base class is known."""
    kind = type(value)
    content: object
    if kind.__hash__ is None:
        return None
    if issubclass(kind, float):
        content = float.__float__(value)
    elif issubclass(kind, complex):
        content = complex.__getnewargs__(value)  # type: ignore[attr-defined]
    elif derives(kind, "decimal", "Decimal"):
        content = value.is_signed()
    elif issubclass(kind, tuple) and kind.__hash__ is tuple.__hash__:
        content = tuple(tuple.__iter__(value))
    elif issubclass(kind, frozenset) and kind.__hash__ is frozenset.__hash__:
        content = frozenset(frozenset.__iter__(value))
    else:
        return None
    return {"<derived>": {"self": Local(value), "value": content}}


# ---- Records: dataclasses and named tuples ----


def _is_record(kind: Any) -> bool:
    # A plain subclass of a dataclass may have state that the fields do not cover.
    return _is_named_tuple(kind) or ("__dataclass_params__" in vars(kind) and kind.__dataclass_params__.eq)


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _record(kind: type, content: object) -> Form:
    # Plain named tuples are equal whatever their classes.
    is_plain = "<locals>" not in kind.__qualname__ and kind.__eq__ is tuple.__eq__  # type: ignore[comparison-overlap]
    if name := qualified(kind) if is_plain else name_of(kind, trust_first=True):
        return {f"<{name}>": content}
    return {"<local>": {"self": Local(kind, by_identity=True), "value": content}}


def _compared_parts(record: Any) -> object:
    """Its fields; and its other attributes too if a hand-written `__eq__` needs them. None if even that is not all."""
    kind = type(record)
    if _is_named_tuple(kind):
        if getattr(record, "__dict__", None):
            return None
        fields, attributes = dict(zip(kind._fields, record, strict=True)), {}
        is_generated = kind.__eq__ is tuple.__eq__  # type: ignore[comparison-overlap]
    else:
        attributes = fields = {f.name: getattr(record, f.name) for f in dataclasses.fields(record) if f.compare}
        is_generated = _instructions(kind.__eq__) == _generated_eq(tuple(fields))
    if is_generated or _equals_twin(record, attributes):
        return fields
    state = attributes_of(record)
    return (fields, state) if _equals_twin(record, state) else None


def _instructions(function: object) -> object:
    code = getattr(function, "__code__", None)
    return code and (code.co_code, code.co_names, code.co_consts)


@functools.lru_cache(maxsize=1024)
def _generated_eq(names: tuple[str, ...]) -> object:
    """A dataclass does not record whether it wrote its `__eq__`, so that is compared with one that it did write."""
    return _instructions(dataclasses.make_dataclass("Model", names).__eq__)


def _equals_twin(record: Any, attributes: dict[str, object]) -> bool:
    """Whether it equals an object that has only these attributes. All that do are equal to each other."""
    kind = type(record)
    if hasattr(kind, "__del__"):  # The twin would release what the record still uses.
        return False
    try:
        twin = tuple.__new__(kind, map(_twin_of, record)) if _is_named_tuple(kind) else object.__new__(kind)
        for name, value in attributes.items():
            object.__setattr__(twin, name, _twin_of(value))
        return bool(record == twin and twin == record)
    except Exception:  # Most often, `__eq__` has missed an attribute.
        return False


def _twin_of(value: Any) -> object:
    """Another object with the same key: neither identity nor the order of a dict is part of one."""
    if type(value) is dict:
        return dict(reversed(value.items()))
    return value.copy() if type(value) is list or type(value) is set else value
