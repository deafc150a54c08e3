"""Written against 0.1.0, and never to be edited. usage: program.py STORE [SECRET]. Prints how many values it built."""

import collections
import dataclasses
import enum
import pathlib
import sys
import typing

from kilncache import Cache, Store, cached

STORE = Store(sys.argv[1], secret=sys.argv[2] if len(sys.argv) > 2 else None)
CACHE = Cache("python", compat="compiler 1", store=STORE)
BUILT = []


def build(label):
    """Each value is its key's label, so that one key cannot pass with another's entry."""
    BUILT.append(label)
    return label.encode()


class Layout(enum.Enum):
    ROWS = "r"


class Level(enum.IntEnum):
    HIGH = 3


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Grid(typing.NamedTuple):
    x: int
    y: int


@dataclasses.dataclass
class Options:
    unroll: int
    flags: list
    note: str = dataclasses.field(default="", compare=False)


@dataclasses.dataclass(frozen=True)
class Compiler:
    target: str

    @cached(compat="compiler 1", store=STORE)
    def compile(self, source):
        return build(f"{self.target} {source}")


class Module:
    def __init__(self, text):
        self.text = text

    def __kiln_key__(self):
        return {"text": self.text}

    @cached(CACHE)
    def lower(self):
        return build(f"lowered {self.text}")


KEYS = {
    "raw": b"\x00\xff",
    "none": None,
    "bool": True,
    "int": 1,
    "edges of int": (-(2**63), 2**64 - 1, 2**64, -(2**100)),
    "float": (1.0, 0.0, -0.0, float("inf"), float("nan")),
    "complex": 1 - 2j,
    "str": "größe\0",
    "surrogate": "\udcff",
    "bytes in a tuple": (b"\x00\xff",),
    "empty": ((), [], {}, set(), ""),
    "list": [1, [2, (3,)]],
    "map": {"b": 2, "a": {"c": None}},
    "dict": {2: "b", (1,): "a", "<x": 0, "": 1},
    "set": {3, "a", (1, 2), b"z"},
    "frozenset": frozenset({frozenset({1, 2}), frozenset({frozenset({3})}), 300}),
    "range": range(0, 8, 2),
    "slice": slice(None, 4),
    "path": pathlib.Path("kernels/add.cu"),
    "pure path": pathlib.PurePosixPath("/kernels"),
    "enum": Layout.ROWS,
    "int enum": Level.HIGH,
    "flag": Access.READ | Access.WRITE,
    "typed namedtuple": Grid(1, 2),
    "namedtuple": collections.namedtuple("Block", "x y")(1, 2),
    "dataclass": Options(4, ["-O2"], note="not compared"),
    "frozen dataclass": Compiler("cpu"),
    "__kiln_key__": Module("add"),
}


@cached(compat="compiler 1", store=STORE)
def function(source, /, level=2, *passes, debug=False, **defines):
    return build(f"{source} {level} {len(passes)} {debug} {len(defines)}")


@cached(CACHE)
def on_a_shared_cache():
    return build("shared")


@cached(name="python.text", compat="compiler 1", store=STORE, serialize=str.encode, deserialize=bytes.decode)
def with_hooks(shape):
    return build(f"hooks {shape}").decode()


def main():
    for label, key in KEYS.items():
        assert CACHE.get_or_create(key, lambda label=label: build(label)) == label.encode(), label

    @cached(compat="compiler 1", store=STORE)
    def local(size):
        return build(f"local {size}")

    assert function("add") == b"add 2 0 False 0"
    assert function("add", 3, "cse", "dce", debug=True, N=8) == b"add 3 2 True 1"
    assert on_a_shared_cache() == b"shared"
    assert with_hooks([8, 128]) == "hooks [8, 128]"
    assert local(8) == b"local 8"
    assert Compiler("cpu").compile("add") == b"cpu add"
    assert Compiler("gpu").compile(source="add") == b"gpu add"
    assert Module("mul").lower() == b"lowered mul"
    print(len(BUILT))


main()
