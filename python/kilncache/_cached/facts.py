"""What a build learned that no kind of dependency states, such as that a folder exists. Each fact is a guard."""

import hashlib
import json
import os
import stat
from collections.abc import Callable
from typing import Any

from .. import _native
from .._keys.names import version_of
from .checkout import Checkout

#: A kind, and a name.
Fact = tuple[str, str]

#: Of these kinds, the name is a path.
OF_PATHS = ("kind", "link", "mode", "size", "time", "kinds in", "sizes in", "times in", "left", "cwd")
#: Shells set these, and they differ between any two sessions.
SHELLS_OWN = frozenset(("_", "OLDPWD", "PWD", "SHLVL"))


def _kind(found: os.stat_result) -> int:
    return stat.S_IFMT(found.st_mode) | found.st_mode & stat.S_IXUSR


def stamp(path: str) -> tuple[int, ...] | None:
    """Changes with each write to the file, and ends with the time of that."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _of_entries(kind: str) -> Callable[[str], object]:
    def observer(folder: str) -> object:
        return digest_of(repr([observe((kind, os.path.join(folder, name))) for name in sorted(os.listdir(folder))]))

    return observer


def digest_of(text: str | None) -> str | None:
    return text and hashlib.sha256(os.fsencode(text)).hexdigest()


_OBSERVERS: dict[str, Callable[[str], object]] = {
    "kind": lambda path: _kind(os.stat(path)),
    "link": lambda path: os.readlink(path) if os.path.islink(path) else _kind(os.lstat(path)),
    "mode": lambda path: os.stat(path).st_mode,
    "size": lambda path: os.stat(path).st_size,
    "time": lambda path: os.stat(path).st_mtime_ns,
    "kinds in": _of_entries("link"),
    "sizes in": _of_entries("size"),
    "times in": _of_entries("time"),
    # A file that the build made because it was missing. This also holds where it is missing again.
    "left": lambda path: [(found := os.stat(path)).st_size, found.st_mtime_ns],
    "cwd": lambda path: os.getcwd() == path,
    "variable": lambda name: digest_of(os.environ.get(name)),
    "names of variables": lambda _: digest_of("=".join(sorted(os.environ.keys() - SHELLS_OWN))),
    "package": version_of,
    "cpu": lambda _: _native.compat_cpu(),
    # It always holds, and tells a build around this one that the working directory matters.
    "relative paths": lambda _: None,
}


def observe(fact: Fact, checkout: Checkout | None = None) -> object:
    kind, name = fact
    if kind == "ancestor":
        return checkout and checkout.ancestor(int(name))
    try:
        return _OBSERVERS[kind](name)
    except OSError:
        return None


def encode(fact: Fact, state: object, moving: Checkout | None) -> bytes:
    """A path in a checkout that may move is kept relative to it."""
    kind, name = fact
    way = moving.way_to(name) if moving and kind in OF_PATHS else None
    return json.dumps([kind, name if way is None else [way], state]).encode()


def holding(guard: bytes, checkout: Checkout | None) -> tuple[Fact, Any] | None:
    """The fact and its state, if that is as the guard says. The bytes may come from anyone's `depends_on_guard`."""
    try:
        kind, name, state = json.loads(guard)
        fact = kind, checkout.root + name[0] if checkout and isinstance(name, list) else name
        states = (state, None) if kind == "left" else (state,)
        return (fact, state) if isinstance(fact[1], str) and observe(fact, checkout) in states else None
    except (ValueError, TypeError, LookupError):
        return None
