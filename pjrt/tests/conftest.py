"""Runs clients on the wrapper. Between it and the real plugin stands spy.cpp, which tells of each compile."""

import contextlib
import json
import os
import subprocess
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["KILN_BUILD_DIR"]).resolve()
WRAPPER, SPY, REAL = (
    BUILD / "lib/libkilncache_pjrt.so",
    BUILD / "pjrt/libpjrt_spy.so",
    ROOT / ".deps/xla/xla_cpu_pjrt.so",
)


class Client(subprocess.Popen):
    """With the habit "gated", it compiles once `finish` is called."""

    def __init__(self, command, environment):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        super().__init__(command, env=environment, text=True, **pipes)
        self.said = ""

    def await_compile(self):
        self.said = self.stdout.readline()
        assert self.said == "compiling\n"

    def await_log(self, text):
        assert any(text in line for line in self.stderr)

    def finish(self, status=0):
        self.stdin.close()
        lines, log = (self.said + self.stdout.read()).splitlines(), self.stderr.read()
        assert self.wait() == status, log
        return SimpleNamespace(
            compiles=lines.count("compiling"), results=[line for line in lines if line != "compiling"], log=log
        )


@pytest.fixture
def start(tmp_path):
    def start(command, habits="", **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("KILN_", "XLA_"))}
        defaults = {
            "KILN_PJRT_PLUGIN": SPY,
            "KILN_STORE": tmp_path / "store",
            "KILN_TALLY": tmp_path / "tally",
            "SPY_PLUGIN": REAL,
            "SPY_HABITS": habits,
        }
        environment = {name: str(value) for name, value in (inherited | defaults | variables).items()}
        client = stack.enter_context(Client(command, environment))
        stack.callback(client.kill)
        return client

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def tally(tmp_path):
    def totals():
        lines = map(json.loads, (tmp_path / "tally").read_text().splitlines())
        return sum((Counter({name: line[name] for name in line if name != "cache"}) for line in lines), Counter())

    return totals


def assert_compiles_once(run, uncached):
    """`run()` starts a client on the wrapper, and `uncached` is what it did without."""
    together = [client.finish() for client in [run() for _ in range(4)]]
    restart = run().finish()
    assert (sum(each.compiles for each in together), restart.compiles) == (uncached.compiles, 0)
    assert uncached.compiles > 0 and uncached.results
    assert [each.results for each in (*together, restart)] == [uncached.results] * 5


def listing(store):
    return subprocess.check_output([BUILD / "bin/kilncache", "ls", store], text=True)
