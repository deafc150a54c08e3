"""A function's key. Numba's own is a path and the state of one file; this one follows the code."""

from __future__ import annotations

import linecache
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._keys.walker import digest
from ._extensions import Registered, describe
from ._history import USUAL_MODES, History, settings
from ._reach import Code

# The names of the types of a compiled function and of a jitclass have an address, as no other process has those types.
_ADDRESS = re.compile(r" at 0x[0-9a-f]+>|#[0-9a-f]+<")

registered = Registered()
history = History(registered)


class Subject(NamedTuple):
    """What is being compiled."""

    function: Any
    root: object
    """Its dispatcher, which has its options; or else the function."""
    options: Mapping[str, object]
    """Those that `root` lacks."""
    inherited: dict[str, object]
    modes: dict[str, object]
    """With those that it sets itself."""


def key_of(subject: Subject, signature: Any, codegen: Any) -> tuple[dict[str, object], Code] | None:
    """None if no key describes what Numba would compile now. Raises `Unfollowable`."""
    if _ADDRESS.search(str(signature)):
        return None
    function, code = subject.function, Code((subject.root, signature))
    used = registered.used_by(code)
    readings = [code, *(each.read() for each in used)]
    linked = {each for one in readings for each in one.functions if each is not function or each in code.met_again}
    if history.is_outdated(linked):
        return None
    for intrinsic in {each for one in readings for each in one.intrinsics}:
        Code(intrinsic._defn).require_self_contained()
    stubs, jitable = {each.stub for each in used}, registered.jitable
    key = {
        "function": f"{function.__module__}.{function.__qualname__}",
        "signature": str(signature),
        "code": code.fields,
        "file": digest(linecache.getlines(function.__code__.co_filename)),
        "overloads": registered.digest_of_overloads(),
        "settings": settings(),
        "target": digest(codegen.magic_tuple()),
    }
    # Most functions have none of these.
    further = {
        "extensions": (extensions := describe(used, code, registered)) and digest(extensions),
        "extending_packages": dict(sorted(registered.packages)),
        "python_calls": tuple(x.name for one in readings for x in one.python_calls(jitable) if x.value not in stubs),
        "classes": tuple(each for one in readings for each in one.foreign_classes(function.__module__)),
        "declarations": _digest_of([each for one in readings for each in one.declarations()]),
        "package_globals": _digest_of([each for one in readings for each in one.frozen_from_packages(jitable)]),
        "options": _digest_of(sorted(subject.options.items())),
        "inherited": {name: value for name, value in subject.inherited.items() if value != USUAL_MODES[name]},
        "linked": history.other_modes(readings, subject.modes),
    }
    return key | {name: value for name, value in further.items() if value}, code


def _digest_of(parts: list[Any]) -> str | None:
    return Code(parts).digest if parts else None
