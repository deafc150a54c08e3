"""A cached function that follows its code, within one process."""

import collections
import contextlib
import dataclasses
import datetime
import decimal
import fractions
import functools
import gc
import pathlib
import pickle
import re
import reprlib
import sqlite3
import sys
import types
import typing
import weakref

import numpy as np
import pytest

from kilncache import Cache, cached


@pytest.fixture
def follow(tmp_path):
    return cached(store=tmp_path, serialize=pickle.dumps, deserialize=pickle.loads)


def module_of(source):
    module = types.ModuleType("notebook")
    exec(source, vars(module))
    return module


SOURCE = """
import collections, numpy as np
SCALE, TABLE, ARRAY, SEEN, QUEUE = 1, {"a": [1]}, np.ones(3), {1}, collections.deque([1])
class Settings:
    rate = 1
class Slotted:
    __slots__ = ["n"]
settings, slotted = Settings(), Slotted()
settings.depth = slotted.n = 1
def helper(x=1):
    return x
def make():
    n = 1
    def change():
        nonlocal n
        n = 2
    return (lambda: n), change
read, change = make()
def total():
    parts = SCALE, *TABLE["a"], ARRAY.sum(), *SEEN, *QUEUE, settings.rate, settings.depth, slotted.n, helper(), read()
    return abs(sum(parts))
"""


@pytest.mark.parametrize(
    "change",
    [
        "SCALE = 2",
        "TABLE['a'].append(1)",
        "TABLE['a'] = [2]",
        "ARRAY[0] = 2",
        "SEEN.add(2)",
        "QUEUE.append(1)",
        "Settings.rate = 2",
        "settings.rate = 2",
        "settings.depth += 1",
        "slotted.n = 2",
        "helper = lambda: 2",
        "helper.__defaults__ = (2,)",
        "helper.__code__ = (lambda x: x + 1).__code__",
        "change()",
        "abs = lambda x: -x",
    ],
)
def test_a_change_between_two_calls_is_seen(follow, change):
    module = module_of(SOURCE)
    total = follow(module.total)
    before = total()
    assert (total(), total.cache.stats().hits) == (before, 1)
    exec(change, vars(module))
    assert total() == module.total() != before


def test_a_function_that_counts_its_calls_still_hits(follow):
    module = module_of("calls = 0\ndef double(x):\n    global calls\n    calls += 1\n    return 2 * x")
    double = follow(module.double)
    assert ([double(1), double(1)], module.calls) == ([2, 2], 1)


@dataclasses.dataclass(frozen=True)
class Frozen:
    shape: tuple[int, ...] | None
    names: typing.Optional[list[str]] = None  # noqa: UP045


class Named(typing.NamedTuple):
    x: int


class Plain:
    def __init__(self, x):
        self.x, self.myself = x, self

    @functools.cached_property
    def twice(self):
        return 2 * self.x


class Tagged(list):
    def __init__(self, items, tag):
        super().__init__(items)
        self.tag = tag


def distinct_values():
    return [
        *(0, 0.0, -0.0, False, "0", b"0", None, (), [], {}, set(), frozenset(), 10**5000, 1j, range(3), slice(3), ...),
        *({"a": 1, "b": 2}, {"b": 2, "a": 1}, {1: 2}, {"list": ()}, (1,), [1], {1}, {Frozen((1,))}, {Frozen((2,))}),
        *(Frozen((1,)), Frozen((1,), ["a"]), Named(1), Plain(1), Plain(2), Tagged([1], "a"), Tagged([1], "b")),
        *(collections.OrderedDict(a=1), collections.defaultdict(int), collections.defaultdict(list), bytearray(b"0")),
        *(
            decimal.Decimal(1),
            fractions.Fraction(1),
            datetime.date(2020, 1, 1),
            pathlib.Path("a"),
            types.SimpleNamespace(a=1),
        ),
        *(np.zeros(2), np.ones(2), np.zeros(2, np.float32), np.float32(0), np.dtype("f4"), np.float32, np.sin, np.cos),
        *(len, sum, int, Plain, Named, lambda: 1, lambda: 2, Plain(1).__init__, "a".upper, "b".upper, np, functools),
    ]


def test_arguments_of_any_usual_kind_have_keys_of_their_own_that_outlive_them(follow, tmp_path):
    def number(value):
        calls.append(None)
        return id(value)

    calls, values = [], distinct_values()
    assert [follow(number)(value) for value in values] == list(map(id, values))
    assert [follow(number)(value) for value in distinct_values()] == list(map(id, values))


MISSING, OTHER = object(), object()


def test_objects_that_only_identity_tells_apart_are_told_apart(follow):
    is_missing = follow(lambda value: value is MISSING)
    assert [is_missing(MISSING), is_missing(OTHER)] == [True, False]


@pytest.mark.parametrize(
    "source",
    [
        "@contextlib.contextmanager\ndef scope():\n    yield {}\ndef f():\n    with scope() as n:\n        return n",
        "@functools.singledispatch\ndef g(x): pass\n@g.register\ndef _(x: int): return {}\ndef f(): return g(0)",
        "g = np.vectorize(lambda x: x + {})\ndef f(): return int(g(0))",
        "class A:\n    @classmethod\n    def g(cls): return {}\ndef f(): return A.g()",
        "class A:\n    @functools.cached_property\n    def g(self): return {}\ndef f(): return A().g",
        "class M(type):\n    def g(cls): return {}\nclass A(metaclass=M): pass\ndef f(): return A.g()",
        "G = dict(a=lambda: {})\ndef f(): return G['a']()",
        "N = {}\ndef f():\n    class A:\n        n = N\n    return [A.n for _ in 'a'][0]",
    ],
)
def test_the_users_code_is_found_wherever_it_is_put(follow, source):
    results = []
    for number in 1, 2, 1:
        f = follow(module_of("import contextlib, functools, numpy as np\n" + source.format(number)).f)
        results.append((f(), f.cache.stats().store_hits))
    assert results == [(1, 0), (2, 0), (1, 1)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "STATE = {'db': connection}\ndef f(): return g()\ndef g(): return STATE",
            "f -> g -> STATE.db is a Connection",
        ),
        ("ITEMS = (n for n in [1])\ndef f(): return next(ITEMS)", "f -> ITEMS is a generator"),
        ("def f(): return eval('1')", r"calls eval\(\) in f"),
        ("def f(): return globals()['g']()", r"calls globals\(\) in f"),
        ("import importlib\ndef f(): return importlib.import_module('a')", r"calls import_module\(\)"),
        ("def f(x=[connection]): pass", r"f.__defaults__\[0\]\[0\] is a Connection"),
    ],
)
def test_what_cannot_be_followed_is_named(follow, source, message):
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        exec(source, namespace := {"connection": connection, "__name__": "notebook"})
        with pytest.raises(TypeError, match=f"{message}.*or pass compat="):
            follow(namespace["f"])()


def test_an_argument_that_cannot_be_read_is_named(follow):
    with pytest.raises(TypeError, match="the argument options.source is a generator"):
        follow(lambda options: 1)({"source": (n for n in ())})


def test_a_function_that_reaches_itself_is_collected(follow):
    module = module_of("def f(n): return n and f(n - 1) + 1")
    module.f = follow(module.f)
    assert module.f(3) == 3
    function = weakref.ref(module.f)
    del module
    gc.collect()
    assert function() is None


def test_a_class_counts_by_its_annotations_even_if_they_name_what_does_not_exist(follow):
    def key_with(annotation):
        module = module_of(f"class Config:\n    size: {annotation}\ndef read(): return Config")
        return follow(module.read).key()

    missing = ["Missing", "Absent"] if sys.version_info >= (3, 14) else ["'Missing'", "'Absent'"]
    annotations, cache = ["int", "float", *missing], Cache()
    for each in annotations:
        cache.put(key_with(each), each)
    assert [cache.get(key_with(each)) for each in annotations] == annotations


def held_by_a_package(*parts):
    """A function of the standard library's, whose closure has one of that library's objects."""
    return reprlib.recursive_repr(collections.deque(parts))(len)


def test_the_users_function_inside_a_packages_object_is_not_passed_over(follow, capfd):
    module = module_of("N = 1\ndef user(): return eval('N')\ndef f(): return wrapper and N")
    module.wrapper = held_by_a_package(module.user)
    f = follow(module.f)
    assert f() == 1
    assert re.search(r"are not stored: .* calls eval\(\) in user", capfd.readouterr().err)


def test_the_users_function_counts_even_beside_what_a_package_does_not_let_be_read(follow):
    module = module_of("N = 1\ndef user(): return N\ndef f(): return wrapper.__closure__[0].cell_contents[1]()")
    module.wrapper = held_by_a_package((x for x in ()), module.user)
    f = follow(module.f)
    assert f() == 1
    module.N = 2
    assert f() == 2
