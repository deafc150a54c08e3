"""kilncache.weakref_lru_cache. A test that takes `make` also runs on jaxlib's, so it states what the two share."""

import gc
import random
import re
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from jaxlib.weakref_lru_cache import weakref_lru_cache as theirs

from kilncache import weakref_lru_cache as ours


@pytest.fixture(params=[ours, theirs], ids=["kilncache", "jaxlib"])
def make(request):
    return request.param


class Key:
    """Equal by name. Hashes collide often, so that equality has to decide."""

    def __init__(self, name=0):
        self.name = name

    def __hash__(self):
        return self.name % 3

    def __eq__(self, other):
        return isinstance(other, Key) and self.name == other.name


def no_context():
    return None


def fresh(*args, **kwargs):
    return object()


def counts(cache):
    info = cache.cache_info()
    return info.hits, info.misses, info.currsize


def listing(keys):
    """The result of cache_keys(), in an order, and with the identity of each weak key."""
    return sorted(
        repr(([id(ref()) for ref in (weak if isinstance(weak, tuple) else [weak])], ctx, args, sorted(kwargs.items())))
        for weak, ctx, args, kwargs in keys
    )


@pytest.mark.parametrize("num_weakrefs", [0, 1, 2, 3])
@pytest.mark.parametrize("maxsize", [None, 0, 1, 2, 7, 40])
@pytest.mark.parametrize("seed", range(3))
def test_random_sequences_agree_with_jaxlib(seed, maxsize, num_weakrefs):
    rng = random.Random(f"{seed} {maxsize} {num_weakrefs}")
    context = step = 0
    caches = [
        make(lambda: context, lambda *args, **kwargs: step, maxsize, num_weakrefs=num_weakrefs)
        for make in (ours, theirs)
    ]
    pool = [Key(rng.randrange(4)) for _ in range(6)]
    values = [1, 1.0, True, -1, -2, "a", (1, 2), None]
    recent = []

    for step in range(1000):
        if recent and rng.random() < 0.5:
            slots, args, kwargs = rng.choice(recent[-5:])
        else:
            slots = rng.choices(range(len(pool)), k=num_weakrefs)
            args = rng.choices(values, k=rng.randrange(3))
            kwargs = [(name, rng.choice(values)) for name in rng.sample("xyz", rng.choice([0, 0, 1, 2, 3]))]
            recent.append((slots, args, kwargs))
        rng.shuffle(kwargs)

        action = rng.random()
        if action < 0.88:
            first, second = [cache(*[pool[slot] for slot in slots], *args, **dict(kwargs)) for cache in caches]
            assert first == second, step
        elif action < 0.93:
            pool[rng.randrange(len(pool))] = Key(rng.randrange(4))
        elif action < 0.96:
            context = rng.randrange(2)
        elif action < 0.995:
            for cache in caches:
                cache.evict_weakref(pool[slots[0]] if num_weakrefs == 1 else tuple(pool[slot] for slot in slots))
        else:
            for cache in caches:
                cache.cache_clear()

        assert repr(caches[0].cache_info()) == repr(caches[1].cache_info()), step
        if step % 20 == 0:
            assert listing(caches[0].cache_keys()) == listing(caches[1].cache_keys()), step


def test_cache_info_has_jaxlibs_fields_and_repr(make):
    cache, key = make(cache_context_fn=no_context, fn=fresh), Key()
    assert cache(key, x=1, y=2) is cache(Key(), y=2, x=1) is cache.__call__(key, **{"x": 1, "y": 2})
    assert (*counts(cache), cache.cache_info().maxsize) == (2, 1, 1, 2048)
    assert repr(cache.cache_info()) == "WeakrefLRUCache(hits=2, misses=1, maxsize=2048, currsize=1)"
    assert cache.cache_keys() == [(weakref.ref(key), None, (), {"x": 1, "y": 2})]


def test_bad_arguments_are_type_errors(make):
    cache, key = make(no_context, fresh), Key()
    for call, message in [
        (lambda: cache(1), "cannot create weak reference to 'int' object"),
        (lambda: cache.evict_weakref(1), "cannot create weak reference to 'int' object"),
        (lambda: cache(key=key), "Missing weakref_key argument(s). Expected 1"),
        (lambda: cache(set()), "unhashable type: 'set'"),
        (lambda: cache(key, []), "unhashable type: 'list'"),
        (lambda: cache(key, x={}), "unhashable type: 'dict'"),
        (lambda: make(list, fresh)(key), "unhashable type: 'list'"),
        (lambda: make(no_context, 1), "incompatible function arguments"),
        (type(cache), "WeakrefLRUCache"),
    ]:
        with pytest.raises(TypeError, match=re.escape(message)):
            call()
    assert counts(cache) == (0, 0, 0)


def test_the_number_of_weak_keys_is_checked():
    with pytest.raises(ValueError, match="num_weakrefs"):
        ours(no_context, fresh, num_weakrefs=-1)
    for wrong in (Key(), (Key(),)):
        with pytest.raises(TypeError, match="tuple of 2"):
            ours(no_context, fresh, num_weakrefs=2).evict_weakref(wrong)


@pytest.mark.parametrize("method", ["__hash__", "__eq__"])
@pytest.mark.parametrize("place", ["weak", "positional", "keyword", "context"])
def test_an_exception_from_hash_or_eq_is_passed_on(make, method, place):
    def fail(*args):
        raise KeyError(method)

    faulty = type("Faulty", (), {"__hash__": lambda self: 0, method: fail})
    objects = dict.fromkeys(["weak", "positional", "keyword", "context"], Key())
    cache = make(lambda: objects["context"], fresh)
    # The newest jaxlib wraps it.
    with pytest.raises(KeyError if make is ours else (KeyError, ValueError), match=method):
        for objects[place] in [faulty(), faulty()]:
            cache(objects["weak"], objects["positional"], x=objects["keyword"])


def test_a_failure_arrives_unchanged_and_leaves_nothing():
    error, key = ValueError("no"), Key()

    def fail(key):
        raise error

    cache = ours(no_context, fail)
    for _ in range(2):
        with pytest.raises(ValueError) as caught:
            cache(key)
        assert caught.value is error
    assert counts(cache) == (0, 2, 0)
    assert weakref.getweakrefcount(key) == 0


def test_only_a_call_that_needs_itself_is_a_recursion_error(make):
    cache, key = make(no_context, lambda key, n: n and cache(key, n if n < 0 else n - 1) + 1), Key()
    assert cache(key, 20) == 20
    with pytest.raises(RecursionError, match="Recursively calling <weakref at"):
        cache(key, -1)


def test_it_does_not_bind_as_a_method(make):
    class Model:
        size = make(no_context, lambda self: id(self))

    model = Model()
    assert model.size(model) == id(model)
    with pytest.raises(TypeError, match="Missing weakref_key"):
        model.size()


def test_explain_is_asked_on_each_miss_before_the_call(make):
    log, key, enabled = [], Key(), True

    def explain(keys, *args, **kwargs):
        log.append((keys, args, kwargs))

    cache = make(
        lambda: "ctx", lambda *args, **kwargs: log.append("call"), explain=lambda: explain if enabled else None
    )
    cache(key, 1, x=2)
    cache(key, 1, x=2)
    cache(key, 3)
    enabled = False
    cache(key, 4)
    known = (weakref.ref(key), "ctx", (1,), {"x": 2})
    assert log == [([], (key, 1), {"x": 2}), "call", ([known], (key, 3), {}), "call", "call"]


@pytest.mark.parametrize("explain", [lambda: 1 / 0, lambda: lambda *args: 1 / 0])
def test_an_exception_from_explain_is_passed_on(make, explain):
    with pytest.raises(ZeroDivisionError):
        make(no_context, fresh, explain=explain)(Key())


def test_a_dying_key_releases_its_arguments_and_results(make):
    cache, key, argument = make(no_context, lambda *args: Key()), Key(), Key()
    held = [weakref.ref(argument), weakref.ref(cache(key, argument))]
    del argument
    assert all(ref() is not None for ref in held)
    del key
    assert all(ref() is None for ref in held)


def test_an_evicted_key_is_no_longer_watched(make):
    cache, keys = make(no_context, fresh, 2), [Key(name) for name in range(5)]
    for key in keys:
        cache(key)
    assert [weakref.getweakrefcount(key) for key in keys] == [0, 0, 0, 1, 1]


def test_many_keys_are_all_found_until_they_die(make):
    cache, keys = make(no_context, fresh), [Key(name) if name % 10 == 0 else lambda: None for name in range(1000)]
    results = list(map(cache, keys))
    del keys[::3], results[::3]
    assert list(map(cache, keys)) == results
    assert counts(cache) == (666, 1000, 666)


def test_a_listed_key_may_outlive_the_cache(make):
    cache, key = make(no_context, fresh), Key()
    cache(key)
    [(ref, *_)] = cache.cache_keys()
    del cache, key
    assert ref() is None


@pytest.mark.parametrize("through", ["context_fn", "fn", "explain", "context", "positional", "keyword", "result"])
def test_a_cycle_through_the_cache_is_collected(through):
    class Node:
        def __call__(self, *args, **kwargs):
            return None

    def leave_a_cycle():
        node = Node()
        context, result = ([node if through == name else None] for name in ("context", "result"))
        node.cache = ours(
            node if through == "context_fn" else context.pop,
            node if through == "fn" else lambda *args, **kwargs: result.pop(),
            explain=node if through == "explain" else None,
        )
        node.cache(key, through == "positional" and node, x=through == "keyword" and node)

    key = Key()
    leave_a_cycle()
    gc.collect()
    # A weak reference to the node would be cleared even if the cycle were found but not broken.
    assert not any(isinstance(found, Node) for found in gc.get_objects())
    assert weakref.getweakrefcount(key) == 0


@pytest.mark.parametrize("drop", [lambda cache, key: cache.cache_clear(), lambda cache, key: cache.evict_weakref(key)])
def test_a_result_is_not_kept_if_it_was_dropped_while_it_was_made(drop):
    cache, key = ours(no_context, lambda key: drop(cache, key) or "made"), Key()
    assert cache(key) == "made"
    assert cache.cache_info().currsize == 0


def test_comparisons_and_finalizers_may_use_the_cache():
    rng, anchor = random.Random(0), Key(7)

    def meddle():
        rng.choice(
            [cache.cache_clear, cache.cache_keys, lambda: cache.evict_weakref(anchor), lambda: cache(anchor, 1)]
        )()

    class Meddler(Key):
        def __hash__(self):
            return 0

        def __eq__(self, other):
            meddle()
            return super().__eq__(other)

    class Result(int):
        def __del__(self):
            meddle()

    cache = ours(no_context, lambda key, arg: None if key is anchor else Result(10 * key.name + arg.name), 4)
    pool = [Meddler(name % 3) for name in range(6)]
    for _ in range(3000):
        key, arg = rng.choices(pool, k=2)
        assert cache(key, arg) == 10 * key.name + arg.name
        pool[rng.randrange(6)] = Meddler(rng.randrange(3))
    cache.cache_clear()


def test_threads_with_equal_keys_share_one_call():
    arrived, calls, keys = threading.Semaphore(0), [], [Key() for _ in range(6)]

    def build(key):
        calls.append(None)
        for _ in keys:
            arrived.acquire()
        return object()

    cache = ours(arrived.release, build)
    with ThreadPoolExecutor(len(keys)) as pool:
        assert len(set(pool.map(cache, keys))) == 1
    assert (len(calls), *counts(cache)) == (1, 5, 1, 1)


def test_each_waiter_of_a_failing_call_sees_its_own_exception():
    arrived, first = threading.Semaphore(0), iter([6])

    def fail(key):
        for _ in range(next(first, 0)):
            arrived.acquire()
        raise ValueError(threading.get_ident())

    def call(key):
        with pytest.raises(ValueError, match=str(threading.get_ident())):
            cache(key)

    cache = ours(arrived.release, fail)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(call, [Key()] * 6))


def test_a_cycle_across_threads_is_a_recursion_error():
    both, started, key = threading.Barrier(2), set(), Key()

    def build(key, side):
        if side not in started:
            started.add(side)
            both.wait()
        return cache(key, 1 - side)

    cache = ours(no_context, build)
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(cache, key, side) for side in (0, 1)]
    assert all(isinstance(call.exception(), RecursionError) for call in calls)


def test_threads_get_right_results_while_keys_die():
    cache, pool = ours(no_context, lambda key, arg: (key.name, arg.name), 8), [Key(name) for name in range(6)]

    def work(seed):
        rng = random.Random(seed)
        for _ in range(3000):
            key, name = rng.choice(pool), rng.randrange(6)
            assert cache(key, Key(name)) == (key.name, name)
            if rng.random() < 0.1:
                pool[name] = Key(rng.randrange(6))
            elif rng.random() < 0.05:
                cache.evict_weakref(key)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    pool.clear()
    assert cache.cache_info().currsize == 0
