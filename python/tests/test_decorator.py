"""`@cached` never returns what another function, or an earlier state of this one, has made."""

import contextlib
import dataclasses
import functools
import io
import math
import re
import sys
import threading
import types

import numpy as np
import pytest
from support import run_python

from kilncache import Cache, cached


@pytest.fixture
def stored(tmp_path):
    return cached(compat="1", store=tmp_path)


def scaled(factor):
    def decorate(fn):
        return functools.wraps(fn)(lambda *args: fn(*args) * factor)

    return decorate


def base(text):
    return text


@dataclasses.dataclass
class Repeater:
    times: int

    def run(self, text):
        return text * self.times


def repeat(times, text):
    return text * times


def calling(helper):
    def kernel(text):
        return helper(text)

    return kernel


def with_default(n):
    def kernel(text, n=n):
        return text * n

    return kernel


def capturing(value, read):
    def kernel(text):
        return text * read(value)

    return kernel


def recursive(n):
    def even(text, left):
        return odd(text, left - 1) + text if left else b""

    def odd(text, left):
        return even(text, left - 1) + text if left else b""

    return calling(lambda text: even(text, n))


def with_attribute(n):
    def kernel(text):
        return text * kernel.times

    kernel.times = n
    return kernel


FACTORIES = {
    "number": lambda n: capturing(n, int),
    "list": lambda n: capturing([0] * n, len),
    "array": lambda n: capturing(np.array(n), int),
    "module": lambda n: capturing((math, n), lambda pair: pair[0].floor(pair[1])),
    "default": with_default,
    "attribute": with_attribute,
    "helper": lambda n: calling(lambda text: text * n),
    "helper's code": lambda n: calling([None, lambda text: text, lambda text: text + text][n]),
    "helper's default": lambda n: calling(with_default(n)),
    "cached helper": lambda n: calling(cached(with_default(n))),
    "bound method": lambda n: calling(Repeater(n).run),
    "partial": lambda n: calling(functools.partial(repeat, n)),
    "wrapper": lambda n: scaled(n)(base),
    "wrapped default": lambda n: scaled(1)(with_default(n)),
    "recursion": recursive,
}


@pytest.mark.parametrize("name", FACTORIES)
def test_functions_from_one_factory_share_a_result_only_if_they_captured_the_same(name, stored):
    functions = [stored(FACTORIES[name](n)) for n in (1, 2, 1, 2)]
    assert [function(b"a") for function in functions] == [b"a", b"aa"] * 2
    assert [function.cache.stats().store_hits for function in functions] == [0, 0, 1, 1]


def test_a_closure_is_keyed_alike_in_every_process(tmp_path):
    code = """
        import sys, kilncache

        def make(names):
            join = lambda: " ".join(sorted(names))

            @kilncache.cached(compat="1", store=sys.argv[1])
            def kernel():
                return join().encode()

            return kernel

        kernel = make(set(sys.argv[2]))
        print(kernel(), kernel.cache.stats().store_hits)
    """
    assert [run_python(code, tmp_path, names) for names in ("abc", "xy", "cba")] == [
        "b'a b c' 0",
        "b'x y' 0",
        "b'a b c' 1",
    ]


@pytest.mark.parametrize(
    "source",
    [
        "@stored\ndef kernel(): return b'a' * {}",
        "@stored\n@scaled({})\ndef kernel(): return b'a'",
        "@stored\n@scaled(1)\ndef kernel(n={}): return b'a' * n",
        "@shared\ndef kernel(): return b'a' * {}",
    ],
)
def test_a_redefined_function_gets_its_own_results(source, stored, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, tmp_path.name, module := types.ModuleType(tmp_path.name))
    vars(module).update(stored=stored, shared=cached(Cache(compat="1")), scaled=scaled)
    results = []
    for n in 1, 2, 1, 2:
        exec(source.format(n), vars(module))
        results.append(module.kernel())
    assert results == [b"a", b"aa"] * 2 and module.kernel.cache.stats().builds == (2 if "shared" in source else 0)


def test_a_change_of_what_was_captured_is_a_miss():
    width, flags, repeater = 1, [], Repeater(1)

    def describe(level=0):
        return width, *flags, level

    kernel, method = cached(describe), cached(repeater.run)
    assert (kernel(), method("a")) == ((1, 0), "a")
    width = repeater.times = 2
    assert (kernel(), method("a")) == ((2, 0), "aa")
    flags.append("-g")
    assert kernel() == (2, "-g", 0)
    describe.__defaults__ = (3,)
    assert kernel() == (2, "-g", 3)


def test_a_function_may_keep_state_in_its_closure(stored):
    calls, count, seen, lock = [], 0, {}, threading.Lock()

    def note(n):
        seen[n] = len(seen)

    @stored
    def kernel(n):
        nonlocal count
        with lock:
            calls.append(n)
            count += 1
            note(n)
        return b"%d %d" % (len(calls), count)

    assert [kernel(n) for n in (0, 1, 0, 1)] == [b"1 1", b"2 2"] * 2
    assert kernel.cache.stats().store_writes == 2


class Compiler:
    def __init__(self, n):
        self.n = n


class UnhashableCompiler(Compiler):
    __hash__ = None


@pytest.mark.parametrize("kind", [Compiler, UnhashableCompiler])
def test_a_closure_without_a_stable_key_stays_in_memory_with_one_warning(kind, stored, capfd):
    functions = [stored(capturing(kind(n), lambda compiler: compiler.n)) for n in (1, 2)]
    assert [function(b"a") for function in functions * 2] == [b"a", b"aa"] * 2
    warning = rf"kilncache: warning: .* captures 'value', .* {kind.__name__} .*__kiln_key__\(\)\n"
    assert re.fullmatch(warning, capfd.readouterr().err)
    assert [(function.cache.stats().hits, function.cache.stats().store_writes) for function in functions] == [
        (1, 0)
    ] * 2


@pytest.mark.filterwarnings("error")
def test_without_a_store_a_function_may_capture_anything():
    loop = [UnhashableCompiler(1)]
    loop.append(loop)
    kernel = cached(capturing(loop, len))
    assert kernel((0,)) is kernel((0,))


async def coroutine():
    pass


async def stream():
    yield


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (1, {"a": [x]}), Repeater])
@pytest.mark.parametrize(
    "make",
    [
        lambda: (n for n in "a"),
        lambda: map(str, "a"),
        io.BytesIO,
        coroutine,
        stream,
        contextlib.contextmanager(lambda: (yield)),
    ],
)
def test_a_result_that_can_be_used_only_once_is_refused(make, wrap):
    kernel = cached(lambda: wrap(make()))
    with pytest.raises(TypeError, match=r"<lambda> (is|holds) a \w+, which can be used only once"):
        kernel()
    assert kernel.cache.stats().entries == 0


def test_a_result_that_can_be_iterated_again_is_kept_even_if_it_contains_itself():
    @cached
    def kernel():
        result = [range(3), {"a": 1}.keys()]
        result.append(result)
        return result

    result = kernel()
    assert result[2] is result and result[1] is kernel()[1]


class Kernels:
    @cached
    @staticmethod
    def static(n):
        return (n,)

    @cached(compat="1")
    @classmethod
    def named(cls, n):
        return f"{cls.__name__} {n}".encode()


class MoreKernels(Kernels):
    pass


def test_static_and_class_methods_can_be_cached(tmp_path):
    assert Kernels().static(1) is Kernels.static(1) == (1,)
    Kernels.named.cache.attach(tmp_path)
    assert (Kernels.named(1), MoreKernels().named(1)) == (b"Kernels 1", b"MoreKernels 1")
    assert Kernels().named(1) is Kernels.named(1) and Kernels.named.cache.stats().store_writes == 2


def test_an_argument_past_the_limit_of_depth_is_refused_and_later_calls_hit():
    wrap, deep = cached(lambda value: (value,)), ()
    for _ in range(100):
        deep = (deep,)
    with pytest.raises(ValueError, match="limit of 64"):
        wrap(deep)
    assert wrap(1) is wrap(value=1)
