"""The walkers that make the key of a followed call: one for the function, and one for its arguments.

They add what only `@cached` needs. For a cache without a store, what cannot be followed is compared by identity.
"""

from __future__ import annotations

import builtins
import dataclasses
import enum
import functools
import itertools
import operator
import pathlib
import sys
import types
import weakref
from collections.abc import Iterable
from typing import Any

from .. import _native
from .._keys.content import Content, is_plain, is_users_function, lies_in_users_code
from .._keys.frameworks import framework_form, unusual_settings
from .._keys.names import derives, is_importable, module_of, package_of, qualified, requirements_of
from .._keys.walker import SCALARS, Fields, Form, Local, Unfollowable, digest, perhaps_unused
from .bytecode import Chain, summary_of
from .checkout import Checkout, installed_part
from .memos import Memos, content_of, state_of
from .reach import Reach
from .recording import READING
from .spies import UNSEEN
from .writes import Place, Rule, Writes, rules_for

_CONTAINERS = frozenset((tuple, list, dict, set, frozenset, Fields, _native.BuiltKey, *SCALARS))
_CODE = (type, types.FunctionType, types.ModuleType)
_NAMESPACES = (("argparse", "Namespace"), ("argparse", "_AttributeHolder"))
# In memory, an object inside so many others counts by its identity alone.
_DEEPEST = 40
MOST_CLASSES = 256
# In memory, an argument's description gives way to its digest past this length, so that no key reaches a limit.
_LONGEST = 1000
# Attributes that the key has in another way, or leaves out on purpose.
_DERIVED = frozenset(
    f"__{name}__" for name in "annotations dataclass_fields dict doc firstlineno module signature".split()
)

_serials: dict[int, tuple[int, object]] = {}
_next_serial = itertools.count()


@dataclasses.dataclass
class Setting:
    """What all the walkers of one cached function share."""

    is_stored: bool
    writes: Writes
    memos: Memos
    checkout: Checkout | None = None
    #: The installed package that the function is part of. Its code is followed as if it were the user's.
    home: str | None = None
    #: The readings of the classes that arguments have had.
    classes: dict[int, tuple[object, Followed]] = dataclasses.field(default_factory=dict)


class _Keying(Content):
    _skipped = Content._skipped - {str}
    setting: Setting
    rules: dict[str, Rule]
    #: At the end of a build, the `shown` of its key.
    _at_start: dict[Place, str]

    def _begin(self) -> None:
        #: What the key has for each variable that the function writes.
        self.shown: dict[Place, str] = {}
        #: Objects that the key holds beside their marks.
        self.locals: list[Local] = []
        #: Whether the key has a path relative to the checkout, and whether it has something that spells out its place.
        self.is_rooted = self.is_tied = False
        #: Each `lru_cache` that it reaches around code that may read files.
        self.memos: list[Any] = []
        self._depth = 0

    def describe(self, value: Any, place: str = "") -> object:
        kind = type(value)
        if kind is str:
            return self._text(value) if "/" in value else value
        if kind in _CONTAINERS or issubclass(kind, _CODE) or hasattr(kind, "__kiln_key__"):
            return super().describe(value, place)
        self._depth += 1
        try:
            if not self.setting.is_stored and (self._depth > _DEEPEST or derives(kind, "unittest.mock", "Base")):
                return self._identity(value)
            return super().describe(value, place)
        except Exception as error:
            if not self.setting.is_stored:
                return self._identity(value)
            is_packages = isinstance(error, Unfollowable) and not lies_in_users_code(error)
            if self.setting.home and is_packages and package_of(module_of(kind)):
                return {"installed": qualified(kind)}
            raise
        finally:
            self._depth -= 1

    def _text(self, text: str) -> object:
        if (checkout := self.setting.checkout) is None:
            return text
        if (way := checkout.way_to(text)) is None or checkout.root in way:
            self.is_tied |= checkout.may_be_spelled_by(text)
            return text
        self.is_rooted = True
        return {"in the checkout": way}

    def _identity(self, value: object) -> Form:
        """As a `Cache` would compare it."""
        kind: Any = type(value)
        is_by_identity = kind.__eq__ is object.__eq__ or derives(kind, "torch", "Tensor") or not _is_hashable(value)
        if is_by_identity and kind.__weakrefoffset__:
            return {"is": serial(value)}
        self.locals.append(Local(value, by_identity=is_by_identity))
        return {"is": -len(self.locals)}

    def variable(self, holder: object, name: str, value: object, place: str = "") -> object:
        if holder is None or (rule := self.rules.get(name, "never")) == "never":
            return self.describe(value, place)
        at = id(holder), name
        self.shown[at] = self.setting.writes.shown(
            holder, name, self._alone(value, place), rule, self._at_start.get(at)
        )
        return {"written": self.shown[at]}

    def other(self, value: Any) -> Form:
        if isinstance(value, pathlib.PurePath):
            return {"class": type(value), "path": str(value)}
        form = super().other(value)
        if type(fields := form.get("fields")) is Fields and self.mentions("vars", "__dict__"):
            form["order"] = tuple(fields)
        return form

    def _is_transparent(self, base: type) -> bool:
        is_namespace = base is types.SimpleNamespace or (module_of(base), base.__name__) in _NAMESPACES
        return is_namespace or super()._is_transparent(base)

    def _is_option(self, name: str, value: object) -> bool:
        return super()._is_option(name, value) or (name[:2] != "__" and "doc" not in name and is_plain(value))


class Followed(_Keying, Reach):
    """A reading of the function; or, with the function's as `caller`, of code among its arguments."""

    def __init__(self, root: object, setting: Setting, at_start: dict[Place, str], caller: Followed | None) -> None:
        self.setting, self._at_start, self.rules = setting, at_start, {}
        self._callers = caller.functions if caller else []
        super().__init__(root, caller.names if caller else ())
        if checkout := setting.checkout:
            constants = (each for fn in self.functions for each in summary_of(fn.__code__).paths)
            self.is_tied |= any(map(checkout.may_be_spelled_by, constants))

    def _read(self, root: object) -> object:
        self._begin()
        #: The plain values of the variables that it does not write.
        self.steady: dict[Place, object] = {}
        #: A function that it calls past the spies.
        self.unseen = ""
        self._variables: set[str] = set()
        self._frameworks: set[str] = set()
        top = super()._read(root)
        if self.mentions("parse_args", "parse_known_args"):
            self._global(vars(sys), ("argv",))
        return top

    def _is_complete(self) -> bool:
        before = self.rules
        self.rules = before | rules_for([*self._callers, *self.functions], is_stored=self.setting.is_stored)
        return super()._is_complete() and all(before.get(name) == self.rules.get(name) for name in self._variables)

    def variable(self, holder: object, name: str, value: object, place: str = "") -> object:
        self._variables.add(name)
        if type(holder) is dict and any(value is each for each in UNSEEN):
            self.unseen = name
        described = super().variable(holder, name, value, place)
        if holder is not None and name not in self.rules and (type(value) in SCALARS or type(value) is dict):
            self.steady[id(holder), name] = described
        return described

    def other(self, value: Any) -> Form:
        form = super().other(value)
        if type(value) is functools._lru_cache_wrapper and _may_read(value.__wrapped__):
            self.memos.append(value)
            if not self._polled(self.setting.memos.is_accounted_for, value, 0):
                self._polled(state_of, value, 1)
                with perhaps_unused():
                    form["memo"] = self._alone(content_of(value), ".cache")
        return form

    def _notes(self, code: Any) -> dict[str, object]:
        """Also the attributes that are seldom the user's data, if some code mentions them."""
        found = {name: each for name, each in vars(code).items() if name[:2] == "__" and not callable(each)}
        found = {name: each for name, each in found.items() if name not in _DERIVED} | {"__name__": code.__name__}
        found = {name: each for name, each in found.items() if self.mentions(name)}
        with perhaps_unused():
            notes = {name: self.variable(code, name, each, f".{name}") for name, each in found.items()}
            if isinstance(code, enum.EnumMeta):
                notes["members"] = self._set_on_enum(code)
        return super()._notes(code) | notes

    def _set_on_enum(self, kind: Any) -> object:
        found = []
        for holder in kind, *kind.__members__.values():
            if holder is not kind:
                self.watch(vars(holder))
            names = [name for name in vars(holder) if name[0] != "_" and name not in kind.__members__]
            found.append({name: self.variable(holder, name, vars(holder)[name], f".{name}") for name in names})
        return found

    def _global(self, namespace: dict[str, Any], chain: Chain) -> object:
        """Also what a program has put among the built-in names."""
        described = super()._global(namespace, chain)
        added = vars(builtins).get(chain[0], builtins)
        if chain[0] in namespace or not (type(added) in _CONTAINERS or is_users_function(added)):
            return described
        with perhaps_unused():
            return described, super()._global(vars(builtins), chain)

    def _package(self, module: str) -> bool:
        top = module.partition(".")[0]
        if not super()._package(module):
            return False
        if self.setting.is_stored and f"package {top}" in self._entries and (needed := requirements_of(top)):
            self._entries[f"needs of {top}"] = digest(needed)
        if top in ("jax", "torch") and top not in self._frameworks:
            self._frameworks.add(top)
            self._entries[f"settings of {top}"] = ", ".join(self._polled(unusual_settings, top, 1))
        return top != self.setting.home

    def _module(self, module: types.ModuleType, chains: Iterable[Chain] | None) -> Form:
        form = super()._module(module, chains)
        for chain in chains or () if "installed" in form else ():
            form |= {".".join(chain): each for each in self._set_in_package(module, chain)}
        return form

    def _set_in_package(self, holder: Any, chain: Chain) -> tuple[object, ...]:
        """What the chain leads to, if that is a setting or has been replaced by the user's code."""
        name = chain[0]
        value = self._item(vars(holder), name) if isinstance(holder, types.ModuleType) else None
        if not isinstance(holder, types.ModuleType) or (value is vars(holder) and type(holder) is not types.ModuleType):
            read = operator.attrgetter(".".join(chain))
            try:
                is_setting = (
                    not isinstance(holder, type | tuple) and not callable(holder) and type(read(holder)) in SCALARS
                )
            except Exception:  # The function may expect that, or never get there.
                return ()
            return (self.variable(holder, chain[-1], self._polled(read, holder, 0)),) if is_setting else ()
        is_replaced = is_users_function(value) or derives(type(value), "unittest.mock", "Base")
        if type(value) in SCALARS or value is sys.argv or is_replaced:
            with perhaps_unused():
                return (self.variable(vars(holder), name, value),)
        return self._set_in_package(value, chain[1:]) if chain[1:] and value is not vars(holder) else ()

    def _unknown_code(self, fn: types.FunctionType, way: str, module: str) -> object:
        if self.setting.home and package_of(fn.__globals__.get("__name__") or ""):
            return None
        if self.setting.is_stored:
            return super()._unknown_code(fn, way, module)
        if module != "*":
            return None if module else self._namespace(fn.__globals__)
        self._polled(len, sys.modules, 0)
        # The variables of a script change all the time, and nobody imports it by a name that is worked out.
        modules = {name: each for name, each in sys.modules.copy().items() if name != "__main__" and _is_users(each)}
        return {name: self._module(each, None) for name, each in sorted(modules.items())}


class Arguments(_Keying):
    """Read anew at each call, so nothing of them is watched but their classes."""

    def __init__(self, reach: Followed, setting: Setting, at_start: dict[Place, str]) -> None:
        super().__init__()
        self._begin()
        self._reach, self.setting, self._at_start, self.rules = reach, setting, at_start, reach.rules
        self._is_inside = False
        #: Every name that the code of the function and of its arguments uses.
        self.names = reach.names
        #: What may be the name of a file.
        self.texts: list[str] = []

    def mentions(self, *names: str) -> bool:
        return not self.names.isdisjoint(names)

    def describe(self, value: Any, place: str = "") -> object:
        kind: Any = type(value)
        if kind is str and not self._is_inside:
            self.texts.append(value)
        is_container = kind in _CONTAINERS and kind is not dict  # A dict's form is twice as deep as the dict.
        if is_container or self.setting.is_stored or self._is_inside or hasattr(kind, "__kiln_key__"):
            return super().describe(value, place)
        # In memory a result may hold the argument itself, so an object with equal content cannot stand for it.
        is_tensor = derives(kind, "torch", "Tensor")
        if kind.__eq__ is not object.__eq__ and not is_tensor:
            described = super().describe(value, place)
            return described if len(repr(described)) <= _LONGEST else {"state": digest(described)}
        state = value
        if is_tensor:  # As in a `Cache`'s keys, which refuse one whose changes could not be seen.
            form: Any = framework_form(value)
            state = kind, form["<torch.Tensor>"] | {"self": None}, self._beside_tensor(value)
        self._is_inside = True
        try:
            return self._identity(value) | {"state": digest(super().describe(state, place))}
        finally:
            self._is_inside = False

    def variable(self, holder: object, name: str, value: object, place: str = "") -> object:
        # `Writes` would keep one alive, since it has no weak references.
        return super().variable(None if type(holder) is types.SimpleNamespace else holder, name, value, place)

    def other(self, value: Any) -> Form:
        known = self._reach.met.get(id(value))
        return super().other(value) if known is None else {"global": known[1]}

    def reading_of(self, value: Any) -> Followed:
        """Of a class, a function or a module."""
        classes = self.setting.classes
        _, reach = classes.get(id(value), (None, None))
        if reach is None or not reach.holds() or not reach.names >= self._reach.names:
            reach = Followed(value, self.setting, self._at_start, self._reach)
            if type(value) is not types.FunctionType or is_importable(value):
                if len(classes) >= MOST_CLASSES:
                    classes.clear()
                classes[id(value)] = value, reach
        return reach

    def code(self, value: Any) -> Form:
        reach = self.reading_of(value)
        self.shown |= reach.shown
        self.locals += reach.locals
        self.memos += reach.memos
        self.rules, self.names = self.rules | reach.rules, self.names | reach.names if reach.functions else self.names
        self.is_rooted, self.is_tied = self.is_rooted or reach.is_rooted, self.is_tied or reach.is_tied
        return {"code": reach.key}


def serial(value: object) -> int:
    """A number that no other object ever has. Unlike the object itself, it keeps a key plain and nothing alive."""
    at, forget = id(value), _serials.pop
    known = _serials.get(at)
    return (known or _serials.setdefault(at, (next(_next_serial), weakref.ref(value, lambda _: forget(at, None)))))[0]


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except Exception:
        return False
    return True


def _is_users(module: object) -> bool:
    file = vars(module).get("__file__") if type(module) is types.ModuleType else None
    return isinstance(file, str) and installed_part(file) is None and not package_of(module.__name__)  # type: ignore[attr-defined]


def _may_read(fn: object) -> bool:
    try:
        return not Reach(fn).names.isdisjoint(READING)
    except Unfollowable:
        return True
