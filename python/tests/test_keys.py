import copy
import dataclasses
import enum
import os
import pickle
from pathlib import Path
from typing import NamedTuple

import pytest
from support import run_python

from kilncache import Cache, cached


class Level(enum.IntEnum):
    ONE = 1


class Pair(NamedTuple):
    a: int
    b: int


@dataclasses.dataclass
class Options:
    a: object


class Keyed:
    def __kiln_key__(self):
        return 1


DISTINCT = [
    *(
        None,
        1,
        1.0,
        True,
        1 + 0j,
        Level.ONE,
        Keyed(),
        0,
        0.0,
        -0.0,
        False,
        float("nan"),
        -1,
        2**64 - 1,
        2**64,
        -(2**64),
    ),
    *("1", b"1", Path("1"), "\ud800", "", b"", (), [], {}, set(), (1,), (1.0,), (True,), [1], {1}, {True}, range(1)),
    *((1, 2), Pair(1, 2), {"a": 1, "b": 2}, {"a": 1}, Options(1), {1: 1}, {True: 1}, {"1": 1}, {"a\0b": 1}, {"": 1}),
    *({"<key>": 1}, {"<list>": (1,)}, ({"<list>": (1,)},), ([1],)),
]


def test_different_keys_are_never_confused_in_a_store(tmp_path):
    writer, reader = (Cache(compat="1", store=tmp_path) for _ in range(2))
    values = [writer.put(key, b"%d" % index) for index, key in enumerate(DISTINCT)]
    assert len(set(values)) == len(DISTINCT)
    assert [reader.get(key) for key in copy.deepcopy(DISTINCT)] == values


def test_order_and_the_hash_seed_do_not_change_a_key(tmp_path):
    code = """
        import sys, kilncache
        names = set("abcdefgh")
        key = names, dict.fromkeys(names), {(name,): 1 for name in names}
        print(kilncache.Cache(compat="1", store=sys.argv[1]).get_or_create(key, sys.argv[2].encode))
    """
    assert {run_python(code, tmp_path, seed, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"} == {"b'1'"}


def test_other_objects_are_compared_by_python_and_the_rest_still_by_type():
    cache = Cache()
    cache.put([1, {"a": "".join}], "v")
    assert cache.get([1, {"a": "".join}]) == "v"
    assert cache.get([True, {"a": "".join}]) is cache.get([1, {"a": "".split}]) is None


@pytest.mark.parametrize("method", ["__hash__", "__eq__"])
def test_an_exception_of_a_key_is_passed_on(method):
    def fail(*_):
        raise LookupError(method)

    key = type("Key", (), {"__hash__": lambda _: 1, method: fail})
    cache = Cache()
    with pytest.raises(LookupError, match=method):
        cache.put(key(), 1)
        cache.get_or_create(key(), int)


def test_a_key_that_contains_itself_or_has_no_hash_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="64"):
        Cache().get(loop)
    with pytest.raises(TypeError, match=r"'key\[1\]', of type bytearray, is not hashable"):
        Cache().get((1, bytearray()))


def test_an_unstable_argument_is_named_once_a_store_is_attached(tmp_path):
    @cached(compat="1")
    def compile_it(source, options):
        return b"code"

    arguments = "a + b", Options([1, object()])
    assert compile_it(*arguments) == b"code"
    compile_it.cache.attach(tmp_path)
    with pytest.raises(TypeError, match=r"'options\.a\[1\]', of type object, has no stable key"):
        compile_it(*arguments)
    assert compile_it.cache.get(compile_it.key(*arguments), memory_only=True) == b"code"


@cached
def listed(a, b=2, *rest, **more):
    """Makes a new object."""
    return object()


def test_a_call_is_keyed_by_its_bound_arguments():
    assert listed(1) is listed(1, 2) is listed(b=2, a=1)
    assert listed(1, x=1, self=2) is listed(x=1, self=2, a=1) is not listed(1, self=2, x=1)
    assert len({id(result) for result in (listed(1), listed(1.0), listed(True), listed(1, 2, 3))}) == 4


def test_a_cached_function_still_looks_like_one():
    assert (listed.__name__, listed.__doc__) == ("listed", "Makes a new object.")
    assert pickle.loads(pickle.dumps(listed)) is listed


def test_a_method_is_keyed_by_its_instance():
    class Compiler:
        @cached
        def run(self, source):
            return self, source

        @classmethod
        @cached
        def shared(cls):
            return (cls,)

    a, b = Compiler(), Compiler()
    assert a.run(1) is a.run(1) is Compiler.run(a, 1) and b.run(1) == (b, 1)
    assert a.shared() is Compiler.shared()


def test_functions_of_one_name_can_share_a_cache():
    cache = Cache()
    functions = [cached(cache)(lambda: 1), cached(cache)(lambda: 2)]
    assert [function() for function in functions * 2] == [1, 2, 1, 2] and cache.stats().hits == 2


def test_a_generator_is_refused():
    with pytest.raises(TypeError, match="only once"):
        cached(lambda: (yield))
