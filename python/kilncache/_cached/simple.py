"""The keys of calls with simple arguments, for a cache without a store. They take a fraction of the time of a walk.

Simple are small containers, classes, enums, paths, dtypes, and objects whose whole state is in simple attributes.
Each class is read once, and a call only checks that it is still the same.
"""

from __future__ import annotations

import enum
import pathlib
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from .._cache.request import Settings
from .._keys.names import derives
from .._keys.walker import SCALARS, Unfollowable, attributes_of, digest
from .recording import part_of
from .walkers import MOST_CLASSES, Arguments, Followed, serial

# An entry keeps its key, so what is larger is left to the walk, which digests it.
_DEEPEST, _MOST_ITEMS, _LONGEST_TEXT = 6, 64, 1024
_SMALL = SCALARS - {str, bytes}


class _NotSimpleError(Exception):
    pass


class _Layout(NamedTuple):
    #: Gives an object's attributes, or what else tells it from others of its class.
    state_of: Callable[[Any], dict[str, object]]
    counts_by_identity: bool


class _Class(NamedTuple):
    kind: type
    reading: Followed
    #: It differs between classes, and between the states of one.
    mark: str
    #: None if its objects are not simple.
    layout: _Layout | None


class SimpleCalls:
    """They are valid while `reach`, the reading of the function, holds."""

    def __init__(self, reach: Followed, fields: dict[str, object], request: Settings) -> None:
        self.reach, self.request, self._fields = reach, request, fields
        self._classes: dict[int, _Class] = {}
        self._written = set(reach.rules)

    def key(self, arguments: dict[str, object]) -> dict[str, object] | None:
        """None unless they are all simple. Plain ones stand for themselves, as they do in a native hit."""
        key, met = self._fields.copy(), set[int]()
        try:
            for name, value in arguments.items():
                key[name] = value if type(value) in SCALARS else self._describe(value, met, _DEEPEST)
        except _NotSimpleError:
            return None
        return key

    def _describe(self, value: Any, met: set[int], depth: int) -> object:
        kind = type(value)
        if kind is str or kind is bytes:
            if len(value) > _LONGEST_TEXT:
                raise _NotSimpleError
            return value
        if not depth:
            raise _NotSimpleError
        if kind is not tuple and kind is not list and kind is not dict:
            return self._object(value, met, depth - 1)
        if len(value) > _MOST_ITEMS:
            raise _NotSimpleError
        parts = (*value, *value.values()) if kind is dict else value
        items = tuple([x if type(x) in _SMALL else self._describe(x, met, depth - 1) for x in parts])
        return items if kind is tuple else {"list": items} if kind is list else {"pairs": items} if items else {}

    def _object(self, value: Any, met: set[int], depth: int) -> object:
        if issubclass(type(value), type):
            return {"this class": self._class(value).mark}
        kind, reading, mark, layout = self._class(type(value))
        # Only the walk says which objects are one and the same.
        if layout is None or id(value) in met or id(value) in self.reach.met:
            raise _NotSimpleError
        met.add(id(value))
        state = dict(layout.state_of(value))
        if len(state) > _MOST_ITEMS:
            raise _NotSimpleError
        for name, each in state.items():
            if name in self._written:
                # Only for a number is the digest the walk's too, which takes in what each build has written.
                if type(each) not in (int, float) or name not in reading.rules or kind is types.SimpleNamespace:
                    raise _NotSimpleError
                state[name] = {"written": reading.setting.writes.shown(value, name, digest(each), reading.rules[name])}
            elif type(each) not in _SMALL:
                state[name] = self._describe(each, met, depth)
        return {"object": (mark, serial(value) if layout.counts_by_identity else None, state, *state)}

    def _class(self, kind: type) -> _Class:
        if (known := self._classes.get(id(kind))) is not None and known.reading.holds():
            return known
        walker = Arguments(self.reach, self.reach.setting, {})
        try:
            with part_of(()):
                reading = walker.reading_of(kind)
        except Unfollowable:
            raise _NotSimpleError from None
        if reading.shown or reading.locals:
            raise _NotSimpleError
        if len(self._classes) >= MOST_CLASSES:
            self._classes.clear()
        self._written.update(reading.rules)
        mark = f"{serial(kind)} {digest(reading.fields)}"
        known = self._classes[id(kind)] = _Class(kind, reading, mark, _layout_of(kind, walker.opaque_bases(kind)))
        return known


def _layout_of(kind: Any, opaque_bases: list[type]) -> _Layout | None:
    if hasattr(kind, "__kiln_key__"):
        return _Layout(lambda value: {"__kiln_key__": value.__kiln_key__()}, False)
    if issubclass(kind, enum.Enum):
        return _Layout(lambda member: {"_name_": member._name_, "_value_": member._value_}, False)
    if derives(kind, "numpy", "dtype"):
        return _Layout(_dtype, False)
    if kind is pathlib.PosixPath or derives(kind, "torch", "dtype"):
        return _Layout(lambda value: {"__str__": str(value)}, False)
    if opaque_bases == [tuple]:
        return _Layout(
            lambda record: {"__iter__": (*tuple.__iter__(record),), **getattr(record, "__dict__", {})}, False
        )
    counts_by_identity = kind.__eq__ is object.__eq__
    if opaque_bases or (counts_by_identity and not kind.__weakrefoffset__):
        return None
    members = (each for base in kind.__mro__ for name, each in vars(base).items() if name != "__dict__")
    has_slots = any(isinstance(each, types.MemberDescriptorType) for each in members)
    return _Layout(vars if kind.__dictoffset__ and not has_slots else attributes_of, counts_by_identity)


def _dtype(dtype: Any) -> dict[str, object]:
    if not dtype.isbuiltin:  # It has fields, a size, a byte order or a unit of its own.
        raise _NotSimpleError
    return {"num": dtype.num}
