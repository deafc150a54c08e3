"""Many threads at once on everything native. Without a GIL they really run side by side."""

import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import kilncache

THREADS = 8


class Thing:
    def __init__(self, number):
        self.number = number

    def __hash__(self):
        return self.number

    def __eq__(self, other):
        return self.number == other.number


def test_importing_leaves_the_gil_as_it_was():
    assert getattr(sys, "_is_gil_enabled", lambda: True)() == (not sysconfig.get_config_var("Py_GIL_DISABLED"))


def test_hits_evictions_clears_and_dying_keys_give_every_thread_its_own_values():
    cache, barrier = kilncache.Cache(max_entries=16), threading.Barrier(THREADS)
    weak = kilncache.weakref_lru_cache(lambda: None, lambda thing, extra: [thing.number, extra], maxsize=16)
    square = kilncache.cached(lambda number: [number * number], max_entries=16)

    def run(thread):
        barrier.wait()
        for step in range(5000):
            number = (step * (thread + 1)) % 37
            assert cache.get_or_create((number, Thing(number)), lambda number=number: [number]) == [number]
            assert weak(Thing(number % 5), number) == [number % 5, number]
            assert square(number) == [number * number]
            if step % 500 == thread:
                cache.clear(), weak.cache_keys(), weak.evict_weakref(Thing(1))

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(run, range(THREADS)))
    assert weak.cache_info().hits + weak.cache_info().misses == 5000 * THREADS
    assert weak.cache_info().currsize == 0
