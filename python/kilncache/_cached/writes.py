"""Keeps what a function itself writes, such as a counter, out of its keys. Otherwise no call of it would ever hit.

Such a variable counts with the value that someone else last gave it. The code says which variables it may write.
"""

import types
import weakref
from collections.abc import Callable, Iterable
from typing import Literal

from .bytecode import summary_of

#: When a change is taken for the function's own: while any of its builds runs, or only at the end of one.
Rule = Literal["during", "after", "never"]
#: A variable: the id of its holder, and its name.
Place = tuple[int, str]

_MAKE_OBJECTS = ("__init__", "__new__", "__post_init__", "__setstate__", "__init_subclass__")


def rules_for(functions: Iterable[types.FunctionType], *, is_stored: bool) -> dict[str, Rule]:
    """For each name that is written by the first function, or by those of the others that it may call."""
    idle = list(functions)
    running, idle = idle[:1], idle[1:]
    mentioned: set[str] = set()
    effects: dict[str, set[str]] = {}
    while running:
        for fn in running:
            summary = summary_of(fn.__code__)
            mentioned.update(summary.names, fn.__code__.co_freevars, [fn.__name__])
            for name, effect in summary.effects:
                effects.setdefault(name, set()).add(effect)
        running = [fn for fn in idle if _may_be_called(fn, mentioned)]
        idle = [fn for fn in idle if not _may_be_called(fn, mentioned)]
    return {name: _rule(found, is_stored) for name, found in effects.items() if found != {"read"}}


def _may_be_called(fn: types.FunctionType, mentioned: set[str]) -> bool:
    name, is_method = fn.__name__, fn.__qualname__.rpartition("<locals>.")[2] != fn.__name__
    return name not in _MAKE_OBJECTS and (name in mentioned or name[:2] == "__" or not is_method)


def _rule(effects: set[str], is_stored: bool) -> Rule:
    # It may hold what an earlier build has read from a file, and another process would not know.
    if is_stored and "read" in effects and effects != {"read", "count"}:
        return "never"
    # A setting that a build changes for the calls inside it must tell those from others.
    return "after" if "set" in effects else "during"


class Writes:
    def __init__(self) -> None:
        #: One item for each build that is running.
        self.builds: list[None] = []
        # Each variable's digest when it was last seen, the one that keys have for it, and a reference to its holder.
        self._known: dict[Place, tuple[str, str, object]] = {}

    def shown(self, holder: object, name: str, now: str, rule: Rule, at_start: str | None = None) -> str:
        """The digest for a key. At the end of a build, `at_start` is the one in that build's key."""
        place = id(holder), name
        last, shown, reference = self._known.get(place) or (now, now, self._refer_to(holder, place))
        if reference is None:
            return now
        if at_start is not None:
            shown = at_start
        elif now != last and not (rule == "during" and self.builds):
            shown = now
        self._known[place] = now, shown, reference
        return shown

    def _refer_to(self, holder: object, place: Place) -> object:
        """So that no other object is taken for it."""
        if type(holder) is dict or type(holder) is types.CellType or type(holder) is types.SimpleNamespace:
            return holder
        forget: Callable[[Place, None], object] = self._known.pop
        return weakref.ref(holder, lambda _: forget(place, None)) if type(holder).__weakrefoffset__ else None
