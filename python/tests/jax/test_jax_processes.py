"""Real JAX processes on one store."""

import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from jax_support import STORES_CALLBACKS
from support import ROOT


class Worker:
    """Runs jax_worker.py, which stops before a compile until `finish`."""

    def __init__(self, *options):
        self.lines = []
        self.process = subprocess.Popen(
            [sys.executable, ROOT / "tests/helpers/jax_worker.py", *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
        )

    def state(self):
        self.lines.append(self.process.stdout.readline().strip())
        return self.lines[-1]

    def release(self):
        self.process.stdin.close()

    def finish(self):
        with self.process:
            self.release()
            self.lines += self.process.stdout.read().splitlines()
        assert self.process.returncode == 0
        return SimpleNamespace(compiles=self.lines.count("compiling"), **json.loads(self.lines[-1]))

    def kill(self):
        with self.process:
            self.process.kill()


@pytest.fixture(scope="module")
def loss():
    """What JAX gives alone."""
    return Worker().finish().loss


@pytest.fixture
def start(tmp_path):
    workers = []

    def start(*options, store="store"):
        workers.append(Worker("--store", tmp_path / store, *options))
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()


def finish_all(workers):
    for worker in workers:
        worker.release()
    return [worker.finish() for worker in workers]


def test_four_processes_compile_once_a_restart_compiles_nothing_and_all_give_the_loss_that_jax_gives(start, loss):
    workers = [start() for _ in range(4)]
    assert sorted(worker.state() for worker in workers) == ["compiling", "waiting", "waiting", "waiting"]
    results = finish_all(workers)
    assert sum(result.compiles for result in results) == 1
    assert {result.loss for result in results} == {loss}
    assert start().finish() == SimpleNamespace(compiles=0, rejections=0, loss=loss)


def test_a_second_process_runs_its_own_host_callbacks(start):
    assert start("--call-back=2").finish() == SimpleNamespace(compiles=1, results=[6, 4])
    assert start("--call-back=5").finish() == SimpleNamespace(compiles=0 if STORES_CALLBACKS else 1, results=[30, 25])


def test_one_process_replaces_an_entry_that_jax_cannot_load(start, loss):
    start("--store-garbage").finish()
    workers = [start() for _ in range(2)]
    assert sorted(worker.state() for worker in workers) == ["compiling", "waiting"]
    assert sorted((result.compiles, result.loss) for result in finish_all(workers)) == [(0, loss), (1, loss)]


def test_one_waiter_takes_over_from_a_killed_builder_whatever_its_rank(start, loss):
    workers = [start(f"--rank={rank}") for rank in (1, 2, 3)]
    states = [worker.state() for worker in workers]
    assert sorted(states) == ["compiling", "waiting", "waiting"]
    builder = workers.pop(states.index("compiling"))
    builder.kill()
    assert builder.process.returncode == -signal.SIGKILL
    results = finish_all(workers)
    assert sum(result.compiles for result in results) == 1
    assert {result.loss for result in results} == {loss}


def test_a_truncated_entry_is_repaired_and_then_hits_in_a_moved_store(start, loss, tmp_path):
    start().finish()
    *lists, entry = sorted(tmp_path.rglob("*.kiln"), key=os.path.getsize)
    for each in lists:  # A slow compile is listed for preloading, which would find the damage first, and not count it.
        each.unlink()
    os.truncate(entry, entry.stat().st_size // 2)
    assert start().finish() == SimpleNamespace(compiles=1, rejections=1, loss=loss)
    (tmp_path / "store").rename(tmp_path / "moved")
    assert start(store="moved").finish() == SimpleNamespace(compiles=0, rejections=0, loss=loss)


def test_a_compile_that_spans_processes_waits_only_if_it_may(start, loss):
    builder = start("--spanning")
    assert builder.state() == "compiling"
    eager, patient = start("--spanning"), start("--spanning", "--multiprocess-wait")
    assert (eager.state(), patient.state()) == ("compiling", "waiting")
    eager.kill()
    assert [(result.compiles, result.loss) for result in finish_all([builder, patient])] == [(1, loss), (0, loss)]
