"""A plain `@cached` follows its code, and takes whatever it cannot follow by identity."""

import contextlib
import ctypes
import functools
import gc
import os
import sqlite3
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from kilncache import Cache, HostStore, cached
from kilncache._cached import decorator


@pytest.fixture
def module_of(monkeypatch):
    def make(source):
        monkeypatch.setitem(sys.modules, "notebook", module := types.ModuleType("notebook"))
        vars(module).update(cached=cached, mock=mock, patch=monkeypatch.setattr)
        exec(
            "import builtins, collections, contextvars, dataclasses, enum, functools, itertools, pathlib, string\n"
            "import sys, threading, types, typing, numpy as np\n" + source,
            vars(module),
        )
        return module

    return make


@pytest.mark.parametrize(
    ("setup", "expression", "change"),
    [
        ("s = types.SimpleNamespace(n=1)", "s.n", "s.n = 2"),
        ("d = dict(a=1, b=2)", "list(d)", "d['a'] = d.pop('a')"),
        ("d = collections.OrderedDict(a=1, b=2)", "list(d)", "d.move_to_end('a')"),
        ("class D(dict):\n    items = list\nd = D(a=[1])", "d['a'][0]", "d['a'][0] = 2"),
        ("d = {'a': 1}\nview = types.MappingProxyType(d)", "view['a']", "d['a'] = 2"),
        ("v = contextvars.ContextVar('v', default=1)", "v.get()", "v.set(2)"),
        ("t = threading.local()\nt.n = 1", "t.n", "t.n = 2"),
        ("class T(threading.local):\n    n = 1\nt = T()", "t.n", "t.n = 2"),
        ("class A: pass", "len(A.__subclasses__())", "class B(A): pass"),
        ("g = functools.singledispatch(lambda x: 1)", "g(0)", "g.register(int, lambda x: 2)"),
        ("N = 1", "globals()['N']", "N = 2"),
        ("N = 1", "eval('N')", "N = 2"),
        ("N = 1", "getattr(sys.modules[__name__], 'N')", "N = 2"),
        ("", "string.digits", "patch(string, 'digits', '01')"),
        ("", "string.capwords('a')", "patch(string, 'capwords', lambda text: text)"),
        ("g = cached(lambda: 0)\ng.table = [[1]]", "g.table[0][0]", "g.table[0][0] = 2"),
        ("class S:\n    n, items = 1, (x for x in ())", "S.n", "S.n = 2"),
        ("d = {'a': 1}\nvalues = d.values()", "list(values)", "d['a'] = 2"),
        ("patch(builtins, 'LEVEL', 1, raising=False)", "LEVEL", "builtins.LEVEL = 2"),
        ("E = enum.Enum('E', 'A')\nE.A.cost = 1", "E.A.cost", "E.A.cost = 2"),
        ("E = enum.Enum('E', 'A')\nE.costs = [1]", "E.costs[0]", "E.costs[0] = 2"),
        ("class A: __registry__ = {}", "list(A.__registry__)", "A.__registry__['b'] = 1"),
        ("def g(): pass", "g.__name__", "g.__name__ = 'h'"),
        ("N = 1", "sys._getframe().f_globals['N']", "N = 2"),
        ("N = 1\ng = np.frompyfunc(lambda x: x * N, 1, 1)", "g(1)", "N = 2"),
        ("class A: n = 1\nclass B: n = 2\nclass S(A): pass", "S.n", "S.__bases__ = (B,)"),
        ("class A: n = 1\nclass B: n = 2\ns = A()", "s.n", "s.__class__ = B"),
        ("class A: n = 1\ns = A()", "s.n", "s.__dict__ = {'n': 2}"),
        ("s = types.SimpleNamespace(a=1, b=2)", "list(vars(s))", "del s.a; s.a = 1"),
    ],
)
def test_a_change_between_two_calls_is_seen(module_of, setup, expression, change):
    module = module_of(f"{setup}\n@cached\ndef f(): return {expression}")
    before = module.f()
    assert (module.f(), module.f.cache.stats().builds) == (before, 1)
    exec(change, vars(module))
    assert module.f() == module.f.__wrapped__() != before


@pytest.mark.parametrize("padding", ["0", "[0] * 100"], ids=["simple", "walked"])
@pytest.mark.parametrize(
    ("setup", "expression", "change"),
    [
        ("class A: n = 1\nv = A()", "x.n", "v.n = 2"),
        ("class A: n = 1\nv = A()", "x.n", "A.n = 2"),
        ("class A: n = 1\nv = A", "x.n", "A.n = 2"),
        ("class A: pass\nv = A()", "id(x)", "kept, v = v, A()"),
        ("N = 1\nclass A:\n    def n(self): return N\nv = A()", "x.n()", "N = 2"),
        ("class A: pass\nv = A()\nv.a = A()\nv.a.n = [1]", "x.a.n[0]", "v.a.n[0] = 2"),
        ("class A: pass\nv = A()\nv.a = v.b = 1", "list(vars(x))", "del v.a; v.a = 1"),
        ("class A: __slots__ = 'n', '__dict__', '__weakref__'\nv = A()\nv.n = 1", "x.n", "v.n = 2"),
        ("@dataclasses.dataclass\nclass A: n: float\nv = A(1)", "repr(x.n)", "v = A(1.0)"),
        ("@dataclasses.dataclass\nclass A: pass\nv = [A(), A()]", "x[0] is x[1]", "v[1] = v[0]"),
        ("class A(typing.NamedTuple): n: int\nv = A(1)", "x.n", "v = A(2)"),
        ("class A:\n    n = 1\n    def __kiln_key__(self): return self.n\nv = A()", "x.n", "v.n = 2"),
        ("E = enum.Flag('E', 'A B C')\nv = E.A | E.B", "x.value", "v = E.A | E.C"),
        ("v = dict(a=1, b=2)", "list(x)", "v['a'] = v.pop('a')"),
        ("v = [1]", "repr(x)", "v = (1,)"),
        ("v = pathlib.Path('a')", "x.name", "v /= 'b'"),
        ("v = np.dtype('f4')", "x.str", "v = np.dtype('i4')"),
        ("v = np.dtype('<f4')", "x.str", "v = np.dtype('>f4')"),
        ("v = np.dtype('U1')", "x.str", "v = np.dtype('U2')"),
    ],
)
def test_a_change_in_an_argument_is_seen(module_of, setup, expression, change, padding):
    module = module_of(f"{setup}\npadding = {padding}\n@cached\ndef f(x, padding): return {expression}")
    before = module.f(module.v, module.padding)
    assert (module.f(module.v, module.padding), module.f.cache.stats().builds) == (before, 1)
    exec(change, vars(module))
    assert module.f(module.v, module.padding) == module.f.__wrapped__(module.v, 0) != before


def test_an_argument_with_an_equality_of_its_own_may_be_deep_or_large():
    f, deep, nested = cached(lambda value: 0), None, {}
    for _ in range(50):
        deep, nested = types.SimpleNamespace(following=deep), {"inner": nested}
    arguments = deep, nested, types.SimpleNamespace(data=b"x" * (65 << 20))
    assert ([*map(f, arguments), f(deep), f(nested)], f.cache.stats().builds) == ([0] * 5, 3)


@pytest.mark.parametrize(
    ("setup", "statement"),
    [
        ("n = 0", "global n; n += 1; assert n < 9"),
        ("seen = {}", "seen[x] = len(seen)"),
        ("calls = []", "calls.append(x); assert len(calls) < 9"),
        ("s = types.SimpleNamespace(n=0)", "s.n += 1; assert s.n"),
        ("ids = itertools.count()", "next(ids)"),
        ("spy = mock.Mock()", "spy(x)"),
        ("table = None", "global table; table = table or {1: 2}"),
        ("class C:\n    n = 0\n    def bump(self): self.n += 1\nc = C()\nc.n = 0", "c.bump()"),
        ("", "f.calls += 1; assert f.calls"),
        ("", "exec('y = 1', {})"),
    ],
)
def test_what_the_function_itself_writes_is_not_in_the_key(module_of, setup, statement):
    f = module_of(f"{setup}\n@cached\ndef f(x):\n    {statement}\n    return x\nf.calls = 0").f
    assert ([f(1), f(2), f(1), f(2)], f.cache.stats().builds) == ([1, 2, 1, 2], 2)


def test_a_method_may_count_its_calls_and_still_sees_other_changes():
    class Compiler:
        def __init__(self):
            self.calls, self.level = 0, 1

        @cached
        def run(self, n):
            self.calls += 1
            return n * self.level

    compiler = Compiler()
    assert ([compiler.run(n) for n in (1, 2, 1, 2)], compiler.calls) == ([1, 2, 1, 2], 2)
    compiler.level = 3
    assert compiler.run(2) == 6
    compiler.calls = 10
    assert (compiler.run(2), compiler.run(2), compiler.calls) == (6, 6, 11)


def test_a_setting_that_a_build_changes_for_the_calls_inside_it_is_in_their_keys(module_of):
    source = """
mode = "outer"
@cached
def f(depth):
    global mode
    if not depth:
        return mode
    mode = "inner"
    result = f(0)
    mode = "outer"
    return result
"""
    f = module_of(source).f
    assert [f(1), f(0), f(1)] == ["inner", "outer", "inner"]


def test_a_result_is_not_kept_if_another_thread_changes_a_setting_meanwhile():
    settings, barrier = types.SimpleNamespace(n=1), threading.Barrier(2)

    @cached
    def read():
        barrier.wait(), barrier.wait()
        return settings.n

    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(read)
        barrier.wait()
        settings.n = 2
        barrier.wait()
        assert (result.result(), read.cache.stats().entries) == (2, 0)


def test_what_cannot_be_followed_counts_by_identity():
    with contextlib.closing(sqlite3.connect(":memory:")) as a, contextlib.closing(sqlite3.connect(":memory:")) as b:
        same = cached(lambda value: (value, a))
        assert [same(each)[0] for each in (a, b, a, b)] == [a, b, a, b] and same.cache.stats().builds == 2


def test_a_long_chain_of_helpers_or_of_objects_is_no_obstacle(module_of):
    module = module_of("def f0(): return 0\n" + "".join(f"def f{n + 1}(): return f{n}()\n" for n in range(300)))
    chain, f = None, cached(lambda chain: module.f300())
    for _ in range(2000):
        chain = Link(chain)
    assert (f(chain), f(chain), f.cache.stats().builds) == (0, 0, 1)
    exec("def f0(): return 1", vars(module))
    assert f(chain) == 1


class Link:
    def __init__(self, following):
        self.following = following


def test_a_cache_without_a_compat_follows_code_too():
    n = 1
    f = cached(Cache())(lambda: types.SimpleNamespace(n=n))
    assert f() is f()
    n = 2
    assert f().n == 2


def test_a_build_depends_on_what_it_hands_to_a_pool_and_not_on_other_threads(tmp_path):
    own, other = tmp_path / "own", tmp_path / "other"
    own.write_text("1"), other.write_text("1")
    barrier = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        pool.submit(lambda: (barrier.wait(), other.read_text(), barrier.wait()))
        submit = mock.Mock(side_effect=lambda fn: pool.submit(fn))

        @cached
        def read(waits):
            if waits:
                barrier.wait(), barrier.wait()
            return submit(own.read_text).result()

        assert read(True) == read(False) == "1"
        other.write_text("2")
        assert (read(True), read.cache.stats().builds) == ("1", 2)
        own.write_text("2")
        assert read(False) == "2"


def test_a_file_that_is_an_argument_counts_unless_the_build_writes_it(tmp_path):
    @cached
    def convert(source, target):
        with open(target, "w") as file:
            file.write("made")
        return int(ctypes.CDLL(None).access(source.encode(), os.F_OK))

    source, target = tmp_path / "source", tmp_path / "target"
    source.write_text("1"), target.write_text("old")
    results = [convert(str(source), str(target)) for _ in range(2)]
    source.unlink()
    assert (*results, convert(str(source), str(target)), convert.cache.stats().builds) == (0, 0, -1, 2)


def test_a_build_depends_on_what_an_lru_cache_read_for_an_earlier_one(tmp_path):
    read = functools.lru_cache(lambda: (tmp_path / "in").read_text())
    times = cached(lambda n: read() * n)
    (tmp_path / "in").write_text("a")
    assert ([times(n) for n in (1, 2, 1, 2)], times.cache.stats().builds) == (["a", "aa"] * 2, 2)
    (tmp_path / "in").write_text("b")
    read.cache_clear()
    assert times(2) == "bb"


def test_a_store_written_in_python_is_no_dependency_of_an_outer_build(tmp_path):
    class Files(HostStore):
        def get(self, name):
            return (tmp_path / "index").read_bytes() or None

        def put(self, name, entry, replace):
            pass

        remove = put

    (tmp_path / "index").touch()
    inner = cached(compat="1", store=Files())(base)
    outer = cached(lambda: inner(b"a"))
    outer()
    (tmp_path / "index").unlink()
    assert (outer(), outer.cache.stats().builds) == (b"a", 1)


def base(text):
    return text


def test_the_spies_leave_with_the_last_build():
    before = os.stat, type(os.environ).__getitem__, threading.Thread.start
    assert cached(lambda: os.stat in os.supports_fd)()
    after = os.stat, type(os.environ).__getitem__, threading.Thread.start
    assert list(map(id, before)) == list(map(id, after))


def test_functions_past_the_limit_are_refused_until_others_have_gone(monkeypatch):
    gc.collect()
    monkeypatch.setattr(decorator, "MOST_FUNCTIONS", len(decorator._alive) + 2)
    functions = [cached(lambda: 1), cached(lambda: 2)]
    with pytest.raises(ValueError, match="the limit"):
        cached(lambda: 3)
    functions.pop()
    gc.collect()
    assert cached(lambda: 3)() == 3
