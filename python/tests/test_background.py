"""Lookups and uploads in the background, stores of the host's own, and what a cache says that it did."""

import asyncio
import copy
import gc
import multiprocessing
import pickle
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import run_python, until

from kilncache import BuildError, Cache, HostStore, Store


class Shelf(HostStore):
    def __init__(self):
        self.entries = {}

    def get(self, name):
        return self.entries.get(name)

    def put(self, name, entry, replace):
        self.entries[name] = entry

    def remove(self, name):
        return self.entries.pop(name, None) is not None


def held_up(event, value):
    return lambda: event.wait() and value


def test_a_future_is_pending_until_the_one_build_ends():
    cache, ends = Cache(), threading.Event()
    futures = [cache.get_or_start("key", held_up(ends, number)) for number in range(100)]
    assert not any(future.done() or future.cancel() for future in futures)
    ends.set()
    assert {future.result() for future in futures} == {0}
    assert cache.get_or_start("key", pytest.fail).done()
    assert cache.get_or_start("absent").result() is None


def test_the_event_loop_runs_while_it_awaits_and_a_cancelled_task_stops_no_build():
    async def main():
        cache, ends = Cache(), threading.Event()
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(cache.get_or_start("key", held_up(ends, "built")), 0.01)
        asyncio.get_running_loop().call_soon(ends.set)
        return await cache.get_or_start("key", pytest.fail), await cache.get_or_start("key", pytest.fail)

    assert asyncio.run(main()) == ("built", "built")


def test_the_builder_gets_its_own_exception_and_the_others_its_message():
    cache, ends = Cache(), threading.Event()
    own, other = (cache.get_or_start("key", lambda: ends.wait() / 0) for _ in range(2))
    ends.set()
    assert isinstance(own.exception(), ZeroDivisionError)
    with pytest.raises(BuildError, match="division by zero"):
        other.result()


def test_work_runs_on_the_given_executor_and_fails_once_that_has_shut_down():
    with ThreadPoolExecutor(thread_name_prefix="ours") as pool:
        cache = Cache(executor=pool)
        assert cache.get_or_start("key", lambda: threading.current_thread().name).result().startswith("ours")
    with pytest.raises(ValueError, match="no thread"):
        cache.get_or_start("other", pytest.fail).result()


def test_work_keeps_its_cache_alive_and_then_lets_go():
    class Value:
        pass

    ends = threading.Event()
    future = Cache().get_or_start("key", lambda: ends.wait() and Value())
    gc.collect()
    ends.set()
    value = weakref.ref(future.result())
    del future
    until(lambda: gc.collect() is None or value() is None)


def test_the_exit_writes_what_is_queued_and_the_next_run_prefetches_it(tmp_path):
    program = """
        import sys, kilncache
        cache = kilncache.Cache(compat="1", store=sys.argv[1], write_behind="1M")
        cache.prefetch_last_run()
        cache.flush()
        print(cache.stats().entries)
        for key in range(20):
            cache.get_or_start(key, lambda: b"value") if key % 2 else cache.get_or_create(key, lambda: b"value")
    """
    assert [run_python(program, tmp_path) for _ in range(3)] == ["0", "20", "20"]


def test_prefetch_loads_a_list(tmp_path):
    for key in ("a", ("b", 1)):
        Cache(compat="1", store=tmp_path).put(key, b"value")
    cache = Cache(compat="1", store=tmp_path)
    cache.prefetch(["a", ("b", 1), "absent"])
    cache.flush("1m")
    assert cache.stats().entries == 2
    with pytest.raises(TypeError, match="a list of keys"):
        cache.prefetch("ab")


def test_flush_keeps_its_deadline():
    class Slow(Shelf):
        def put(self, *arguments):
            return ends.wait() and super().put(*arguments)

    ends, shelf = threading.Event(), Slow()
    cache = Cache(compat="1", store=shelf, write_behind="1M")
    assert cache.get_or_create("key", lambda: b"value") == b"value"
    for timeout in (0, "10ms"):
        with pytest.raises(TimeoutError):
            cache.flush(timeout)
    ends.set()
    cache.flush()
    assert Cache(compat="1", store=shelf).get("key") == b"value"


def test_a_host_stores_claim_is_renewed_by_the_library_and_released():
    class WithClaims(Shelf):
        lease = "30ms"

        def claim(self, name, holder, seconds):
            terms.append(seconds)
            return holder

    terms = []
    with Cache(compat="1", store=WithClaims()).acquire("key") as ticket:
        while len(terms) < 3:
            time.sleep(0)
        ticket.publish(b"value")
    assert (set(terms[:-1]), terms[-1]) == ({0.03}, 0)


def test_a_host_stores_exception_is_a_counted_miss(capfd):
    class Broken(Shelf):
        def get(self, name):
            raise OSError("the tape is torn")

    cache = Cache(compat="1", store=Broken())
    assert cache.get_or_create("key", lambda: b"value") == b"value"
    assert cache.store_stats()[0].errors > 0
    assert "the tape is torn" in capfd.readouterr().err


def test_prometheus_reads_the_metrics_whatever_the_labels_hold(tmp_path):
    name = 'a"b\\c\n} 1\nforged{é'
    cache = Cache(name, compat="1", store=Store(tmp_path, compress=True))
    with cache.acquire("key") as ticket:
        ticket.set_cost(2.5)
        ticket.publish(bytes(100_000))
    cache.clear()
    assert "key" in cache and "absent" not in cache
    samples = [each for family in text_string_to_metric_families(cache.prometheus()) for each in family.samples]
    assert {sample.labels["cache"] for sample in samples} == {name}
    values = {sample.name.removeprefix("kilncache_"): sample.value for sample in samples}
    assert values["saved_seconds_total"] == values["build_seconds_total"] == 2.5
    assert (values["store_hits_total"], values["store_misses_total"]) == (1, 2)
    assert 0 < values["store_read_bytes_total"] == cache.store_stats()[0].bytes_written < 1000


@pytest.mark.parametrize(("end", "failures"), [(lambda ticket: ticket.fail("no\0"), 1), (lambda t: t.abandon(), 0)])
def test_a_ticket_can_be_ended_without_a_with_block(end, failures):
    cache = Cache()
    ticket = cache.acquire("key")
    end(ticket)
    assert (cache.get_or_create("key", lambda: "next"), cache.stats().build_failures) == ("next", failures)


def read_in_worker(store):
    return Cache(compat="1", store=store).get("key")


def test_a_store_reaches_a_worker_with_its_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = Store("relative", secret="sesame", pickle_secrets=True)
    Cache(compat="1", store=store).put("key", b"value")
    monkeypatch.chdir("/")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(read_in_worker, [store]) == b"value"
    reader = pickle.loads(pickle.dumps(Store(tmp_path / "other", read_only=True)))
    Cache(compat="1", store=reader).put("key", b"value")
    assert not (tmp_path / "other").exists()


def test_a_pickle_holds_no_secret_unasked_and_never_opens_unsigned(tmp_path, monkeypatch):
    store = Store(tmp_path, secret="sesame")
    Cache(compat="1", store=copy.deepcopy(store)).put("key", b"value")
    assert b"sesame" not in (pickled := pickle.dumps(store))
    with pytest.raises(pickle.UnpicklingError, match="set KILN_SECRET"):
        pickle.loads(pickled)
    monkeypatch.setenv("KILN_SECRET", "sesame")
    assert read_in_worker(pickle.loads(pickled)) == b"value"
    with pytest.raises(pickle.PicklingError, match="holds a password"):
        pickle.dumps(Store("redis://:sesame@127.0.0.1:1"))


def test_a_process_of_multiprocessing_uploads_before_it_ends(tmp_path):
    program = """
import multiprocessing, sys, threading, kilncache
from kilncache._cache import cache as module

class Slow:
    "Starts each task only once a flush has begun."
    def submit(self, task):
        threading.Thread(target=lambda: (flushing.wait(), task()), daemon=True).start()

def work():
    global cache
    cache = kilncache.Cache(compat="1", store=sys.argv[1], write_behind="1M", executor=Slow())
    cache.put("key", b"value")

flushing, flush_all = threading.Event(), module._flush_all
module._flush_all = lambda: (flushing.set(), flush_all())
(process := multiprocessing.get_context("fork").Process(target=work)).start()
process.join()
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    assert Cache(compat="1", store=tmp_path).get("key") == b"value"
