"""Keys that a release made soundly. Their bytes, in test_key_bytes.py, hold this module's name."""

import dataclasses
import enum
import functools
import threading
import types
from pathlib import Path
from typing import NamedTuple

from kilncache import Cache, CachedFunction, Directory, DirectoryCache, Store, UnsupportedError, cached


class Level(enum.IntEnum):
    ONE = 1


class Bits(enum.Flag):
    A, B = 1, 2


class Pair(NamedTuple):
    a: int
    b: object


class PairWithEq(Pair):
    __slots__ = ()

    def __eq__(self, other):
        return self.a == other.a


@dataclasses.dataclass(frozen=True, slots=True)
class Options:
    a: object
    note: str = dataclasses.field(default="", compare=False)


@dataclasses.dataclass
class OptionsWithEq:
    a: object

    def __post_init__(self):
        self.scratch = object()

    def __eq__(self, other):
        return self.a == other.a


class Base:
    def __kiln_key__(self):
        return 1

    def run(self):
        return b""


class Derived(Base):
    @cached(compat="1")
    def run(self):
        return super().run()


def logged(fn, label=object()):  # noqa: B008
    @functools.wraps(fn)
    def wrapper(*args):
        return label and fn(*args)

    return wrapper


@cached(compat="1")
def plain(source, level=2, *rest, **more):
    return b""


@cached(compat="1")
@logged
def decorated(source):
    return b""


def make_counted():
    calls, count, by_name, lock = [], 0, {"n": 0}, threading.Lock()

    @cached(compat="1")
    def counted(n):
        nonlocal count
        with lock:
            calls.append(n)
            count += 1
            by_name["n"] += 1
        return counted(n - 1) if n else b""

    return counted


def local_with_key():
    class Keyed(Base):
        pass

    return Keyed()


KEYS = {
    "scalars": (None, True, -1, 2**64 - 1, 2**64, -0.0, 1j, "é", "\ud800", b"b"),
    "fields": {"shape": (8, 128), "op": "add"},
    "sequences": ([1], range(3), slice(None, 2), Path("a/b")),
    "set": {300, 2, -1, "b", "aa", (1,), (1, 0), (), None, 0.5},
    "nested sets": frozenset({frozenset({2, 1}), frozenset({frozenset({"a", 1}), 0}), 3}),
    "dict": {2: "b", 1: {"<": 0, "": 1}, (0,): None},
    "enums": (Level.ONE, Bits.A | Bits.B),
    "named tuples": (Pair(1, 2), PairWithEq(1, [2])),
    "dataclasses": (Options(1, "x"), OptionsWithEq({"b": 1, "a": 2})),
    "__kiln_key__": (Base(), local_with_key()),
    "function": plain.key("a", 3, 4, x=5),
    "method": Derived.run.key(Derived()),
    "decorated function": decorated.key("a"),
    "function that counts its calls": make_counted().key(1),
}

LOOP, SHARED = [1], object()
LOOP.append({"loop": LOOP})
# For a function that follows its code. They hold no bytecode, which differs between Pythons.
ARGUMENTS = {
    "containers": ([1], {"b": 1, "a": 2}, {1: 2}, {}, {1, "a"}, frozenset(), types.MappingProxyType({"a": 1})),
    "a long number": 2**5000,
    "a cycle": LOOP,
    "one object twice": (SHARED, SHARED, object()),
    "a lock": threading.Lock(),
    "installed code": (int, len, functools, functools.wraps, staticmethod(len)),
    "kilncache's own names": (cached, CachedFunction, Cache, Store, Directory, DirectoryCache, UnsupportedError),
}
