"""Simulated machines: each has its own home, temporary folder, first tier and copy of the programs.

A test module has `VARIABLES` for its machines. In `INSTALLED` it may name packages that each installs in its own home.
"""

import contextlib
import importlib.util
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from servers import Valkey

pytest.register_assert_rewrite("promises")


class Run(subprocess.Popen):
    def go(self):
        self.stdin.write("\n")
        self.stdin.flush()

    def await_line(self, line):
        assert f"{line}\n" in iter(self.stdout.readline, ""), self.log.read_text()

    def finish(self, status=0):
        lines = self.communicate()[0].splitlines()
        assert self.returncode == status, self.log.read_text()
        said = {word: [line for line in lines if line.startswith(word)] for word in ("compiled", "result", "header")}
        warnings = [line for line in self.log.read_text().splitlines() if line.startswith("kilncache: warning")]
        warnings = [line for line in warnings if "waits up to" not in line]  # That one depends on the machine's speed.
        return SimpleNamespace(**said, warnings=warnings, log=self.log.read_text())


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


class Machine:
    def __init__(self, home, variables, packages, stack):
        self.home, self._stack = home, stack
        self.programs = shutil.copytree(Path(__file__).with_name("programs"), home / "programs")
        (home / "tmp").mkdir()
        for name in packages:
            (folder,) = importlib.util.find_spec(name).submodule_search_locations
            shutil.copytree(folder, home / "site-packages" / name, copy_function=link_or_copy)
        variables = {"PYTHONPATH": f"{home}/site-packages:{os.environ['PYTHONPATH']}"} | variables
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("KILN_", "XDG_"))}
        self._variables = inherited | {"HOME": home, "TMPDIR": home / "tmp", "KILN_STORE": home / "store"} | variables

    def start(self, program, **variables):
        script, *arguments = program.split()
        environment = {name: str(value) for name, value in (self._variables | variables).items()}
        with open(self.home / "log", "w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            run = Run([sys.executable, self.programs / script, *arguments], env=environment, text=True, **pipes)
        self._stack.enter_context(run)
        self._stack.callback(run.kill)
        run.log = self.home / "log"
        return run

    def run(self, program, **variables):
        return self.start(program, **variables).finish()

    def vanish(self):
        """Its folders are gone, and nobody can make them again."""
        shutil.rmtree(self.home)
        self.home.touch()

    def edit(self, name, old, new):
        """`name` starts at the programs, so a package's file is in `../site-packages`."""
        text = (self.programs / name).read_text()
        assert old in text
        (self.programs / name).unlink()  # It may be a link to what all machines have.
        (self.programs / name).write_text(text.replace(old, new))
        return self


@pytest.fixture(scope="session")
def valkey(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey")) as server:
        yield server


@pytest.fixture
def machine(request, tmp_path, valkey):
    """Makes a machine. Those of one test share a prefix on Valkey."""
    numbers = itertools.count()
    shared = request.module.VARIABLES | {"KILN_REMOTE": valkey.location(f"{tmp_path.name}:")}
    packages = getattr(request.module, "INSTALLED", ())
    with contextlib.ExitStack() as stack:
        yield lambda **variables: Machine(tmp_path / f"machine{next(numbers)}", shared | variables, packages, stack)
