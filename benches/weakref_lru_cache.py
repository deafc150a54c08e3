"""Times a hit of kilncache.weakref_lru_cache against jaxlib's, with the same arguments and context function."""

import itertools
import timeit
from collections.abc import Callable
from typing import Any

from jaxlib.weakref_lru_cache import weakref_lru_cache as jaxlib_cache
from rounds import compare, heading, timer

import kilncache

CALLS = 4000

# A name, the call, and the number of weak keys.
WORKLOADS = [
    ("weak key alone", "cache(key)", 1),
    ("3 arguments", "cache(key, 1, 'f32', shape)", 1),
    ("2 keywords", "cache(key, 1, dtype='f32', shape=shape)", 1),
    ("2 weak keys", "cache(key, other, 1)", 2),
    ("1,000 keys in turn", "cache(next_key(), 1)", 1),
    ("equal key, __eq__ in Python", "cache(named[1], 1)", 1),
]


class Plain:
    """Hashed and compared by identity, like a function or a jaxpr."""


class Named:
    def __hash__(self) -> int:
        return 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Named)


def warm_timer(make: Callable[..., Any], call: str, num_weakrefs: int) -> tuple[Any, timeit.Timer]:
    cache = make(lambda: None, lambda *args, **kwargs: 0, num_weakrefs=num_weakrefs)
    names = {
        "cache": cache,
        "key": Plain(),
        "other": Plain(),
        "shape": (8, 128),
        "named": (Named(), Named()),
        "next_key": itertools.cycle([Plain() for _ in range(1000)]).__next__,
    }
    timeit.timeit(call.replace("named[1]", "named[0]"), number=CALLS, globals=names)
    return cache, timer(call, **names)


def main() -> None:
    heading("A hit of weakref_lru_cache", "jaxlib")
    for name, call, num_weakrefs in WORKLOADS:
        peers = [warm_timer(make, call, num_weakrefs) for make in (kilncache.weakref_lru_cache, jaxlib_cache)]
        misses = [cache.cache_info().misses for cache, _ in peers]
        compare(name, *(each for _, each in peers), calls=CALLS, most=1)
        if misses != [cache.cache_info().misses for cache, _ in peers]:
            raise RuntimeError(f"{name}: a timed call missed")


if __name__ == "__main__":
    main()
