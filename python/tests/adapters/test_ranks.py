"""The agreement among ranks, with threads for ranks. Each has its own cache, as a process has."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kilncache._adapters.claims import Entries
from kilncache._adapters.ranks import Conditions, Ranks, Step

PATIENCE = 60


class Job:
    """Two ranks, whose compile waits for both."""

    def __init__(self, stores, keys=("model", "model"), conditions=None, broken=(), compats=("1", "1")):
        self._given = list(zip(stores, keys, compats, strict=True))
        self._conditions, self._broken = conditions, broken
        self._meeting, self._compiling = (threading.Barrier(2, timeout=PATIENCE) for _ in range(2))
        self._said = [b"", b""]
        self.on_gather = self.on_compile = lambda: None

    def run(self):
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(self._run, range(2)))

    def _run(self, rank):
        def gather(said):
            self._said[rank] = said
            self._meeting.wait()
            everyone = list(self._said)
            self._meeting.wait()
            self.on_gather()
            return everyone

        def load(data):
            if rank in self._broken:
                raise ValueError("not on this device")
            assert data == key.encode()
            return "loaded"

        def build():
            self._compiling.wait()
            self.on_compile()
            return "compiled"

        store, key, compat = self._given[rank]
        (entries := Entries()).open("ranks", compat, store)
        step = Step(entries, Ranks(rank, gather), key, load, self._conditions)
        return step.get_or_build(build, lambda _: key.encode())


LOADED, COMPILED = ["loaded"] * 2, ["compiled"] * 2
OWN_KEYS = {"keys": ("left", "right")}


@pytest.mark.parametrize("options", [{}, OWN_KEYS])
def test_cold_ranks_all_compile_and_warm_ones_all_load(tmp_path, options):
    assert [Job([tmp_path] * 2, **options).run() for _ in range(2)] == [COMPILED, LOADED]


@pytest.mark.parametrize("order", [1, -1])
def test_a_rank_is_handed_the_entry_that_it_lacks_and_keeps_it(tmp_path, order):
    warm, cold = tmp_path / "warm", tmp_path / "cold"
    Job([warm, warm]).run()
    assert Job([warm, cold][::order]).run() == Job([cold, cold]).run() == LOADED


def test_a_rank_that_cannot_reach_its_store_is_handed_the_entry(tmp_path):
    Job([tmp_path] * 2).run()
    (tmp_path / "file").touch()
    assert Job([tmp_path, tmp_path / "file/store"]).run() == LOADED


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("options", [OWN_KEYS, {"compats": ("1", "2")}, {"conditions": Conditions(lambda *_: None)}])
def test_all_compile_if_one_lacks_an_entry_that_no_other_can_vouch_for(tmp_path, options, order):
    Job([tmp_path / "warm"] * 2, **options).run()
    stores = [tmp_path / "warm", tmp_path / "cold"][::order]
    assert [Job(stores, **options).run() for _ in range(2)] == [COMPILED, LOADED]


@pytest.mark.parametrize("options", [{"broken": [0]}, {"broken": [1]}, {"keys": ("model", None)}])
def test_all_compile_if_one_cannot_load_or_has_no_key(tmp_path, options):
    Job([tmp_path] * 2).run()
    assert Job([tmp_path] * 2, **options).run() == COMPILED


def test_a_rank_that_compiles_only_for_company_does_not_store_its_entry_without_its_dependencies(tmp_path):
    (source := tmp_path / "source").write_text("1")
    options = {"conditions": Conditions(lambda build, _: build.depends_on_file(source)), **OWN_KEYS}
    for other in "warm", "cold":
        assert Job([tmp_path / "warm", tmp_path / other], **options).run() == COMPILED
    source.write_text("22")
    assert Job([tmp_path / "other", tmp_path / "cold"], **options).run() == COMPILED
    assert Job([tmp_path / "warm", tmp_path / "cold"], **options).run() == COMPILED


@pytest.mark.parametrize("options", [{}, OWN_KEYS])
def test_a_job_that_starts_while_another_compiles_loads_what_that_stores(tmp_path, options):
    first, second = (Job([tmp_path] * 2, **options) for _ in range(2))
    forking = multiprocessing.get_context("fork")  # A process never waits for a claim of its own.
    is_compiling, has_missed = forking.Event(), forking.Event()
    first.on_compile = lambda: is_compiling.set() or has_missed.wait(PATIENCE)
    second.on_gather = has_missed.set
    (compiling := forking.Process(target=lambda: sys.exit(first.run() != COMPILED))).start()
    assert is_compiling.wait(PATIENCE)
    assert (second.run(), compiling.join(), compiling.exitcode) == (LOADED, None, 0)
