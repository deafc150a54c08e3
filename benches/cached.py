"""Times a hit of @kilncache.cached against cachetools' LRU cache, without a lock."""

import dataclasses
import tempfile
from collections.abc import Callable
from typing import Any

import cachetools
from rounds import compare, heading, timer

import kilncache


def square(size: int) -> object:
    return object()


def kernel(size: int, dtype: str, shape: tuple[int, ...], *, level: int = 2) -> object:
    return object()


def closure(scale: int) -> Callable[[int], object]:
    def scaled(size: int) -> object:
        return [size * scale]

    return scaled


@dataclasses.dataclass(frozen=True)
class Options:
    target: str
    level: int


class Compiler:
    def __init__(self) -> None:
        self.target, self.level = "x86", 2

    def compile(self, size: int) -> object:
        return object()


OBJECTS = {"options": Options("x86", 2), "compiler": Compiler()}
REPEATS = 2


def alone(size: int) -> bytes:
    return b"%d" % size


def repeated(size: int) -> bytes:
    return alone(size) * REPEATS


def with_helpers(size: int) -> bytes:
    return repeated(size)


def chain_of(helpers: int) -> Callable[[int], bytes]:
    namespace: dict[str, Any] = {"__name__": __name__, "f0": alone}
    exec("".join(f"def f{n + 1}(size): return f{n}(size)\n" for n in range(helpers)), namespace)
    return namespace[f"f{helpers}"]


WORKLOADS: list[tuple[str, Callable[..., Any], str, float | None]] = [
    ("1 argument", square, "f(8)", 1.25),
    ("3 arguments and a default", kernel, "f(8, 'f32', (8, 128))", 1.25),
    ("1 argument and 3 keywords", kernel, "f(8, dtype='f32', shape=(8, 128), level=3)", 1.25),
    ("1 argument and a closure", closure(2), "f(8)", None),
    ("a dataclass of 2 fields", square, "f(options)", None),
    ("a method, with 2 attributes", Compiler.compile, "f(compiler, 8)", None),
    ("two helpers and a global", with_helpers, "f(8)", None),
    ("100 helpers", chain_of(100), "f(8)", None),
]


def main() -> None:
    heading("A hit of @cached", "cachetools")
    for name, function, call, most in WORKLOADS:
        peers = kilncache.cached(function), cachetools.cached(cachetools.LRUCache(2048))(function)
        scopes = [OBJECTS | {"f": peer} for peer in peers]
        if any(eval(call, scope) != eval(call, scope) for scope in scopes) or peers[0].cache.stats().hits != 1:
            raise RuntimeError(f"{name}: a second call missed")
        compare(name, *(timer(call, f=peer, **OBJECTS) for peer in peers), calls=3000, most=most)

    heading("A hit that follows the code", "a compat")
    with tempfile.TemporaryDirectory() as store:
        for name, function in ("it reaches nothing", alone), ("two helpers and a global", with_helpers):
            peers = kilncache.cached(function, store=store), kilncache.cached(function, store=store, compat="1")
            compare(name, *(timer("f(8)", f=peer) for peer in peers), calls=3000, most=None)


if __name__ == "__main__":
    main()
