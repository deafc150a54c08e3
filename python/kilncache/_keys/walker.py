"""The walker from Python objects to keys.

It replaces each object by its *form*, a few simpler parts with names, until only scalars and tuples are left. Each
subclass says what the forms are. Stored keys are made of forms, so a form that is sound never changes.
"""

import abc
import contextlib
import hashlib
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar

from .. import _native

SCALARS = frozenset((type(None), bool, int, float, str, bytes))
_LEAVES = SCALARS - {int} | {_native.BuiltKey}
# What the user would write to reach these parts of a form.
_PLACES = {"key": ".__kiln_key__()", "wraps": ".__wrapped__"}

Form = dict[str, object]


class Fields(dict[str, object]):
    """Attributes by name, in a form. Unlike in a dict of the user's, their order means nothing."""

    #: The object that has them.
    holder: object = None


class Unfollowable(TypeError):
    """`path` says where it is, from the inside out."""

    def __init__(self, problem: str, path: Iterable[str] = ()) -> None:
        super().__init__(problem)
        self.path = list(path)
        #: The objects that it lies in.
        self.holders: list[object] = []


class Unstorable(Unfollowable):
    """It lies where the function may or may not look, so `@cached` keeps the result in memory and does not raise."""


@contextlib.contextmanager
def perhaps_unused() -> Iterator[None]:
    try:
        yield
    except Unfollowable as error:
        unstorable = Unstorable(str(error), error.path)
        unstorable.holders = error.holders
        raise unstorable from None


class Local:
    """A part of a key that means nothing to another process. It compares as its value does, or else by identity."""

    __slots__ = ("by_identity", "value", "warning")

    def __init__(self, value: object, *, by_identity: bool = False, warning: str = "") -> None:
        self.value, self.by_identity = value, by_identity
        #: If there is one, a cache with a store gives it and keeps the entry in memory, where it would refuse the key.
        self.warning = warning

    def __hash__(self) -> int:
        return id(self.value) if self.by_identity else hash(self.value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Local) or type(self.value) is not type(other.value):
            return False
        return self.value is other.value or (not self.by_identity and bool(self.value == other.value))


class Walker(abc.ABC):
    #: The forms of exactly these types, and not of their subclasses.
    exact: ClassVar[Mapping[type, Callable[[Any], Form | None]]]
    # The ids of the lists and dicts that `describe` is inside.
    _open: tuple[int, ...] = ()
    # The items of a tuple that need no call of `describe`.
    _skipped: frozenset[type] = _LEAVES

    @abc.abstractmethod
    def other(self, value: Any) -> Form | None:
        """The form of a value whose type is not in `exact`. None leaves the value to its own `hash` and `==`."""

    def form(self, value: object) -> Form | None:
        kind = type(value)
        rule = self.exact.get(kind) if type(kind) is type else None  # A metaclass can make a class unhashable.
        return rule(value) if rule else self.other(value)

    def encode(self, value: object) -> tuple[bytes, list[object]]:
        """The bytes of its key, and the objects without a form, which those leave out. Each form must have one part.

        The extension takes the steps here, as it does for each lookup. It writes a dict of names without asking for a
        form, and sorts what a set or another dict holds.
        """
        return _native.split_key(value, self.form)

    def describe(self, value: Any, place: str = "") -> object:
        """Plain data that is the same in every process: scalars, tuples, and dicts with fixed names."""
        kind, outer = type(value), self._open
        if kind in _LEAVES:
            return value
        if kind is int:  # Python refuses to print a longer one.
            return value if value.bit_length() <= 4096 else {"int": hex(value)}
        try:
            if kind is tuple:
                skipped = self._skipped
                return tuple([x if type(x) in skipped else self.describe(x, f"[{at}]") for at, x in enumerate(value)])
            if kind is Fields:
                return {name: self.variable(value.holder, name, value[name], f".{name}") for name in sorted(value)}
            if kind is list or kind is dict:
                if id(value) in outer:
                    return {"cycle": outer.index(id(value))}
                self._open = (*outer, id(value))
            if (form := self.form(value)) is None:
                raise Unfollowable(f"is a {kind.__qualname__}, which has no stable key")
            return {name: self.describe(part, _PLACES.get(name, "")) for name, part in form.items()}
        except Unfollowable as error:
            error.path.append(place)
            error.holders.append(value)
            raise
        finally:
            self._open = outer

    def variable(self, holder: object, name: str, value: object, place: str = "") -> object:
        """Describes a global, a captured variable or an attribute. A dict's item has no holder."""
        return self.describe(value, place)


def digest(described: object) -> str:
    return hashlib.sha256(repr(described).encode()).hexdigest()[:32]


def attributes_of(value: object) -> dict[str, object]:
    members = (member for base in type(value).__mro__[:-1] for member in vars(base).items())
    slots = (name for name, each in members if isinstance(each, types.MemberDescriptorType) and hasattr(value, name))
    return {name: getattr(value, name) for name in slots} | getattr(value, "__dict__", {})
