"""Names that mean the same class or function in every process, and stand-ins for what has none."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

# The objects that have been keyed under each name, in order, and whether their module had them then.
_bearers: dict[str, list[tuple[Callable[[], object], bool]]] = {}

# Stored keys name the package's own classes and functions by these modules, wherever they are defined now.
_STORED_MODULES = {
    name: f"kilncache.{module}"
    for module, names in {
        "_adapter": "UnsupportedError",
        "_cache": "Cache Ticket",
        "_decorator": "CachedFunction cached",
        "_directory": "Directory DirectoryCache",
        "_future": "Future",
        "_observe": "Event Reason Stats StoreStats",
        "_request": "Request",
        "_store": "HostStore Store _reopen",
        "_torch_state": "state_of",
        "torch": "CachedForwardMixin no_caching",
    }.items()
    for name in names.split()
}


class Local:
    """A part of a key that means nothing to another process. It compares as its value does, or else by identity."""

    __slots__ = ("by_identity", "value", "warning")

    def __init__(self, value: object, *, by_identity: bool = False, warning: str = "") -> None:
        self.value = value
        self.by_identity = by_identity
        #: If there is one, a cache with a store gives it and keeps the entry in memory, where it would refuse the key.
        self.warning = warning

    def __hash__(self) -> int:
        return id(self.value) if self.by_identity else hash(self.value)

    def __eq__(self, other: Any) -> bool:
        if self.value is other.value:
            return True
        return not self.by_identity and type(self.value) is type(other.value) and bool(self.value == other.value)


def look_up(module: object, qualname: str) -> Any:
    """What an imported module has under that name, or None. Runs no descriptor, and imports nothing."""
    found: object = sys.modules.get(module) if isinstance(module, str) else None
    for name in qualname.split("."):
        try:
            # A lazy module would load itself for `getattr`.
            found = object.__getattribute__(found, "__dict__")[name]
        except (AttributeError, KeyError):
            return None
    return found


def stored_module(module: object, qualname: str) -> object:
    """What a key calls the module that defines this name."""
    is_ours = isinstance(module, str) and module.startswith("kilncache.")
    return _STORED_MODULES.get(qualname.partition(".")[0], module) if is_ours else module


def qualified(thing: Any) -> str:
    qualname = getattr(thing, "__qualname__", getattr(thing, "__name__", "<>"))
    return f"{stored_module(getattr(thing, '__module__', None), qualname)}.{qualname}"


def is_importable(thing: Any) -> bool:
    """Whether its module has it under its own name."""
    module = getattr(thing, "__module__", None)
    names = getattr(thing, "__qualname__", None), getattr(thing, "__name__", None)
    return any(isinstance(name, str) and look_up(module, name) is thing for name in names)


def name_of(thing: Any, *, trust_first: bool = False) -> str | None:
    """The qualified name of a class or a function, with a number if it replaced another that was keyed; or None.

    With `trust_first`, the first bearer of a name has it even if its module does not.
    """
    name = qualified(thing)
    if "<" in name:  # Many may have this name.
        return None
    bearers = _bearers.get(name, [])
    for number, (bearer, was_importable) in enumerate(bearers, 1):
        if bearer() is thing and (was_importable or trust_first):
            return name if number == 1 else f"{name}#{number}"
    if not (is_importable(thing) or (trust_first and not bearers)):
        return None
    bearer = weakref.ref(thing) if type(thing).__weakrefoffset__ else lambda: thing
    _bearers.setdefault(name, []).append((bearer, is_importable(thing)))
    return name_of(thing, trust_first=trust_first)  # Another thread may have come first.
