"""Stable forms for the types that the extension does not know. Stored keys depend on them, so they never change."""

import collections
import enum
import pathlib
import warnings
from typing import Any

from .frameworks import derives, framework_form
from .names import Local, is_importable, name_of, qualified
from .records import content_of, is_record

#: A tag for the type and a simpler object for the content; or None, which leaves the part to `hash` and `==`.
Form = tuple[str, object] | None

_HEAP_TYPE = 1 << 9  # Py_TPFLAGS_HEAPTYPE


def stable_form(part: Any) -> Form:
    """The form is the same in every process, unless it holds a `Local`. The extension sorts a set's and a dict's."""
    kind = type(part)
    if kind is list:
        return "<list>", tuple(part)
    if kind is dict:
        return "<dict>", tuple(part.items())
    if kind is set or kind is frozenset:
        return "<set>", tuple(part)
    if kind is collections.OrderedDict:
        return "<OrderedDict>", tuple(part.items())
    if kind is int:
        return "<int>", hex(part)
    if kind is str:
        return "<str>", part.encode(errors="surrogatepass")
    if kind is complex:
        return "<complex>", (part.real, part.imag)
    if kind is range or kind is slice:
        return f"<{kind.__name__}>", (part.start, part.stop, part.step)
    if kind is pathlib.PosixPath or kind is pathlib.PurePosixPath:
        return "<path>", str(part)
    if kind is Local:
        return None

    if hasattr(kind, "__kiln_key__"):
        return f"<{qualified(kind)}>", part.__kiln_key__()
    if issubclass(kind, type):
        name = name_of(part, trust_first=not part.__flags__ & _HEAP_TYPE)
        return None if name is None else ("<class>", name)
    if issubclass(kind, enum.Enum):
        return _member(part)
    if is_record(kind) and (content := content_of(part)) is not None:
        return _record(part, content)
    return framework_form(part) or _derived(part)


def _member(member: enum.Enum) -> Form:
    kind = type(member)
    name = name_of(kind, trust_first=True)
    if name is None:
        return None
    if isinstance(member, enum.Flag):
        return f"<{name}>", member.value
    # `_missing_` can make many members of one name, and a factory many classes.
    is_declared = kind.__members__.get(member.name) is member or [
        each is member for each in kind if each.name == member.name
    ] == [True]
    return f"<{name}>", member.name if is_declared and is_importable(kind) else (member.name, member._value_)


def _record(record: object, content: object) -> Form:
    kind = type(record)
    name: str | None = qualified(kind)
    # Plain named tuples are equal whatever their classes.
    if "<locals>" in kind.__qualname__ or kind.__eq__ is not tuple.__eq__:
        name = name_of(kind, trust_first=True)
    return (f"<{name}>", content) if name else ("<local>", {"self": Local(kind, by_identity=True), "value": content})


def _derived(part: Any) -> Form:
    """Adds to `==` what it overlooks, such as the sign of a zero, where the part's base class is known."""
    kind = type(part)
    content: object
    if kind.__hash__ is None:
        return None
    if issubclass(kind, float):
        content = float.__float__(part)
    elif issubclass(kind, complex):
        content = complex.__getnewargs__(part)  # type: ignore[attr-defined]
    elif derives(kind, "decimal", "Decimal"):
        content = part.is_signed()
    elif issubclass(kind, tuple) and kind.__hash__ is tuple.__hash__:
        content = tuple(tuple.__iter__(part))
    elif issubclass(kind, frozenset) and kind.__hash__ is frozenset.__hash__:
        content = frozenset(frozenset.__iter__(part))
    else:
        return None
    return "<derived>", {"self": Local(part), "value": content}


def refuse(path: str, part: Any) -> None:
    """Raises for a part without a form, unless it only asks for a warning."""
    if getattr(type(part), "__module__", None) == Local.__module__:  # Of any import of the package.
        if part.warning:
            warnings.warn(part.warning, RuntimeWarning, stacklevel=4)
            return
        # What leads from the user's object to its stand-in is no part of the path.
        path, part = path.removesuffix(".self"), part.value
    kind = type(part)
    if issubclass(kind, type):
        raise TypeError(
            f"'{path}' has no stable key, which a store needs, because the class {part.__qualname__} cannot be "
            "imported by that name: define it at the top of a module, or keep the entry in memory only"
        )
    if is_record(kind):
        problem, ways_out = "is not equal to a copy of its fields", ""
    elif kind.__hash__ is None:
        problem, ways_out = "is not hashable", ""
    else:
        problem, ways_out = "has no stable key, which a store needs", ", or keep the entry in memory only"
    raise TypeError(
        f"'{path}', of type {kind.__qualname__}, {problem}: pass plain data, or give the class __kiln_key__(){ways_out}"
    )
