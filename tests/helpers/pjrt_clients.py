"""Runs clients on the wrapper. Between it and the real plugin stands spy.cpp, which tells of each compile."""

import subprocess
from types import SimpleNamespace

from support import BUILD, ROOT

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


def assert_compiles_once(run, uncached):
    """`run()` starts a client on the wrapper, and `uncached` is what it did without."""
    together = [client.finish() for client in [run() for _ in range(4)]]
    restart = run().finish()
    assert (sum(each.compiles for each in together), restart.compiles) == (uncached.compiles, 0)
    assert uncached.compiles > 0 and uncached.results
    assert [each.results for each in (*together, restart)] == [uncached.results] * 5


def listing(store, whole=False):
    """With `whole`, all that the command shows of the store's first entry."""
    listed = subprocess.check_output([BUILD / "bin/kilncache", "ls", store], text=True)
    first = listed.splitlines()[1].split()[0]
    return subprocess.check_output([BUILD / "bin/kilncache", "show", store, first], text=True) if whole else listed
