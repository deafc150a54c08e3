"""What a dataclass or a named tuple must be keyed by, so that two which `==` tells apart never share a key."""

import dataclasses
import functools
import types
from typing import Any


def is_record(kind: Any) -> bool:
    # A plain subclass of a dataclass may have state that the fields do not cover.
    return _is_named_tuple(kind) or ("__dataclass_params__" in vars(kind) and kind.__dataclass_params__.eq)


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def content_of(record: Any) -> object:
    """Its fields; and its other attributes too if a hand-written `__eq__` needs them. None if even that is not all."""
    kind = type(record)
    if _is_named_tuple(kind):
        fields, attributes = dict(zip(kind._fields, record, strict=True)), {}
        if getattr(record, "__dict__", None):
            return None
        is_generated = kind.__eq__ is tuple.__eq__  # type: ignore[comparison-overlap]
    else:
        fields = {field.name: getattr(record, field.name) for field in dataclasses.fields(record) if field.compare}
        attributes = fields
        is_generated = _instructions(kind.__eq__) == _generated_eq(tuple(fields))
    if is_generated or _equals_twin(record, attributes):
        return fields
    state = state_of(record)
    return (fields, state) if _equals_twin(record, state) else None


def _instructions(function: object) -> object:
    code = getattr(function, "__code__", None)
    return code and (code.co_code, code.co_names, code.co_consts)


@functools.lru_cache(maxsize=1024)
def _generated_eq(names: tuple[str, ...]) -> object:
    """A dataclass does not record whether it wrote its `__eq__`, so that is compared with one that it did write."""
    return _instructions(dataclasses.make_dataclass("Model", names).__eq__)


def state_of(record: object) -> dict[str, object]:
    slots = (
        name
        for base in type(record).__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and hasattr(record, name)
    )
    return {name: getattr(record, name) for name in slots} | getattr(record, "__dict__", {})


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
