"""Takes a program through seeded edits, and compares each warm run with one that has no cache at all.

A program is a dict of files, of which `main.py` is run. It prints a line that starts with "compiled" for each compile.
All else that it prints is its result. Each run is a fork of one process that has imported the framework:

    with Framework("import triton", "import kilncache.triton as k; k.enable()", TRITON_HOME="{home}") as triton:
        triton.check(tmp_path, {"main.py": ..., "lib.py": ...}, [Edit("lib.py", "101", "102")], seed=0)
"""

import atexit
import itertools
import json
import os
import random
import runpy
import signal
import subprocess
import sys
import tempfile
import textwrap
import traceback
from pathlib import Path
from typing import NamedTuple


class Edit(NamedTuple):
    """Replaces text in a file. With an empty `old` it appends, to a file that need not exist. `new=None` removes it."""

    file: str
    old: str
    new: str | None
    #: If so, it must change the result. If not, it must cost no compile. None asks only for the right result.
    matters: bool | None = True

    def applied_to(self, files):
        text = files.get(self.file, "")
        assert self.old in text, f"{self} does not apply"
        if self.new is None:
            return {name: each for name, each in files.items() if name != self.file}
        return files | {self.file: text.replace(self.old, self.new) if self.old else text + self.new}


class Outcome(NamedTuple):
    result: list[str]
    compiled: list[str]
    log: str


class Framework:
    """`prelude` runs once, and must start no thread. `enable` runs before each program that has a cache.

    The variables are set for each run, with `{home}` replaced by the machine's folder. So are HOME and TMPDIR.
    """

    def __init__(self, prelude, enable, **variables):
        self._enable, self._variables = enable, variables
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("KILN_", "XDG_"))}
        command = [sys.executable, __file__, textwrap.dedent(prelude)]
        self._parent = subprocess.Popen(
            command, env=inherited, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._parent.communicate()

    def run(self, home, files, store=None, **variables):
        """Runs the program in `home`/checkout, which keeps what earlier runs left. It must end with status 0."""
        _check_out(files, home)
        (home / "tmp").mkdir(exist_ok=True)
        variables = {name: value.format(home=home) for name, value in (self._variables | variables).items()}
        variables = {"HOME": str(home), "TMPDIR": str(home / "tmp"), "KILN_STORE": str(store or "")} | variables
        request = {"home": str(home), "variables": variables, "enable": self._enable if store else ""}
        print(json.dumps(request), file=self._parent.stdin, flush=True)
        status = int(self._parent.stdout.readline())
        lines, log = (home / "output").read_text().splitlines(), (home / "log").read_text()
        assert status == 0, f"status {status} in {home}:\n{log}"
        compiled = [line for line in lines if line.startswith("compiled")]
        return Outcome([line for line in lines if line not in compiled], compiled, log)

    def check(self, folder, files, edits, *, seed=0, is_stored=True):
        """Makes the edits one on top of another, in the seed's order, and then undoes them all.

        Each state runs on a machine that has run all earlier ones, and on a new one whose checkout lies elsewhere. They
        share a store. Without `is_stored` the program is one that cannot be cached, so only its results count.
        """
        chance, store = random.Random(seed), folder / "store"
        homes = (folder / f"machine{number}" for number in itertools.count())
        usual = next(homes)

        def compare(files, expected, step, must_hit):
            for home in chance.sample([usual, next(homes)], 2):
                warm, where = self.run(home, files, store), f"{step}, in {home}, with seed {seed}"
                assert warm.result == expected.result, f"{warm.result} is not {expected.result} {where}\n{warm.log}"
                assert not (is_stored and must_hit and warm.compiled), f"{warm.compiled} {where}\n{warm.log}"
                must_hit = True

        original, first = files, self.run(next(homes), files)
        assert first.result and first.compiled, f"the program must print a result and its compiles: {first}"
        compare(files, last := first, "at first", must_hit=False)
        for edit in chance.sample(edits, len(edits)):
            expected = self.run(next(homes), files := edit.applied_to(files))
            assert edit.matters in (None, expected.result != last.result), f"{edit} gives {expected.result}"
            compare(files, last := expected, f"after {edit}", must_hit=edit.matters is False)
        compare(original, first, "with the edits undone", must_hit=True)


def _check_out(files, home):
    """Touches only the files that differ from those of the last run, as git does."""
    checkout, record = home / "checkout", home / "files.json"
    before = json.loads(record.read_text()) if record.exists() else {}
    for name in before.keys() - files.keys():
        (checkout / name).unlink()
    for name, text in files.items():
        if text != before.get(name):
            (checkout / name).parent.mkdir(parents=True, exist_ok=True)
            (checkout / name).write_text(text)
    record.write_text(json.dumps(files))


# ---- The process that forks ----


def _run_program(home, variables, enable):
    signal.alarm(280)  # Before pytest gives up, so that no process is left behind.
    for descriptor, name in (1, "output"), (2, "log"):
        os.dup2(os.open(Path(home, name), os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    os.environ.update(variables)
    os.chdir(checkout := Path(home, "checkout"))
    # Python would take an edit of the same length, within the same second, for no edit.
    sys.dont_write_bytecode, sys.path[0], tempfile.tempdir = True, str(checkout), None
    sys.argv[:] = ["main.py"]
    exec(enable, {})
    runpy.run_path(str(checkout / "main.py"), run_name="__main__")
    atexit._run_exitfuncs()


def _serve(prelude):
    exec(prelude, {"__name__": "prelude"})
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            status = 1
            try:
                _run_program(**json.loads(line))
                status = 0
            except BaseException:
                traceback.print_exc()
            finally:
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(status)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
