"""What the callers of a cached function get, and what its store does."""

import asyncio
import collections
import functools
import inspect
import pickle
import types

import numpy as np
import pytest

from kilncache import CycleError, cached

Pair = collections.namedtuple("Pair", "a b")


@pytest.fixture(params=[{}, {"compat": "1"}, {"write_behind": "1M"}], ids=str)
def stored(request, tmp_path):
    return cached(store=tmp_path, serialize=pickle.dumps, deserialize=pickle.loads, **request.param)


def nested():
    return {"a": [1], "b": Pair({2}, bytearray(b"3")), "c": (collections.deque([[4]]),), "d": np.zeros(2)}


def test_no_caller_gets_what_another_has_changed(stored):
    for function in stored(nested), stored(nested):
        for _ in range(3):
            result = function()
            assert repr(result) == repr(nested())
            result["a"].append(0), result["b"].a.add(0), result["b"].b.clear(), result["c"][0][0].clear()
            with pytest.raises(ValueError, match="read-only"):
                result.pop("d")[0] = 1
        function.cache.flush()
    assert function.cache.stats().builds == 0


def test_a_result_does_not_change_with_the_list_or_the_array_that_it_was():
    items, array = [1], np.zeros(1)
    function = cached(compat="1")(lambda: SHARED)
    SHARED[:] = items, array
    function()
    items.append(2)
    array[0] = 1
    assert repr(function()) == "[[1], array([0.])]"


SHARED = []


def test_other_objects_are_shared_and_stored_as_they_were_built(stored):
    def executable():
        return [types.SimpleNamespace(runs=0)]

    first = stored(executable)
    first()[0].runs += 1
    assert first()[0].runs == 1
    first.cache.flush()
    assert stored(executable)()[0].runs == 0


@pytest.mark.parametrize("value", ["", "größe \ud800", b"", b"text", b"\xffkilncache result\0sx"])
def test_text_and_bytes_are_stored_as_what_they_are(tmp_path, value):
    functions = [cached(store=tmp_path)(lambda: value) for _ in range(2)]
    assert [each() for each in functions] == [value] * 2 and functions[1].cache.stats().store_hits == 1


def repeat(text, times):
    return text * times


def test_a_partial_is_stored_by_its_function_and_its_arguments(stored):
    results = []
    for times in 1, 2, 1:
        function = stored(functools.partial(repeat, times=times))
        results.append((function("a"), function.cache.stats().store_hits))
        function.cache.flush()
    assert results == [("a", 0), ("aa", 0), ("a", 1)]


async def slow(n):
    await asyncio.sleep(0)
    return [n]


def test_tasks_share_one_run_of_a_coroutine(stored):
    async def gather(function):
        return await asyncio.gather(*(function(n % 2) for n in range(40)))

    for function, builds in (cached(slow), 2), (stored(slow), 2), (stored(slow), 0):
        assert inspect.iscoroutinefunction(function)
        assert asyncio.run(gather(function)) == [[0], [1]] * 20
        function.cache.flush()
        assert function.cache.stats().builds == builds


def test_a_task_takes_over_from_one_that_is_cancelled():
    async def main():
        started = asyncio.Event()

        @cached(compat="1")
        async def function():
            if not started.is_set():
                started.set()
                await asyncio.Future()
            return 1

        first, second = asyncio.create_task(function()), asyncio.create_task(function())
        await started.wait()
        first.cancel()
        return await second

    assert asyncio.run(main()) == 1


@cached
async def endless():
    return await endless()


def test_a_coroutine_that_awaits_itself_raises():
    with pytest.raises(CycleError):
        asyncio.run(endless())


def test_a_coroutine_depends_on_what_it_reads(tmp_path):
    @cached
    async def read(path):
        return await asyncio.to_thread(open_and_read, path)

    for text in "1", "2":
        (tmp_path / "in").write_text(text)
        assert asyncio.run(read(tmp_path)) == asyncio.run(read(tmp_path)) == text


def open_and_read(folder):
    return (folder / "in").read_text()
