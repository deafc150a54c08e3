"""A kernel that includes a header, compiled through a cache in each language and on each kind of store.

The programs in story/ all take `STORE CHECKOUT COMMAND`. They print "ready", and look up one key. On a miss they
print why, and run the command, which leaves kernel.i and kernel.d in the working directory. Last, they print the value.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import BUILD, ROOT

PROGRAMS = {
    "c": [BUILD / "tests/remote/story/story_c"],
    "cpp": [BUILD / "tests/remote/story/story_cpp"],
    "python": [sys.executable, ROOT / "tests/remote/story/story.py"],
    "rust": [Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"), "debug/examples/story").resolve()],
}


@pytest.fixture(params=["directory", "valkey", "seaweedfs"])
def location(request, tmp_path, prefix):
    if request.param == "directory":
        return tmp_path / "store"
    return f"{request.getfixturevalue(request.param).location(prefix)}&timeout=60s"


@pytest.fixture
def run(location, tmp_path, monkeypatch):
    """Starts a process for each language, and returns what each printed. No compiler runs until all are ready."""
    monkeypatch.delenv("CPATH", raising=False)

    def run(checkout, *languages):
        cc = "cc", "-E", "-P", "-MD", "-okernel.i", f"-I{checkout}/tuned", f"-I{checkout}/include"
        arguments = location, checkout, f"read _; {shlex.join([*cc, f'{checkout}/kernel.c'])}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with contextlib.ExitStack() as stack:
            processes = []
            for language in languages:
                folder = tempfile.mkdtemp(dir=tmp_path / "work")
                processes.append(subprocess.Popen([*PROGRAMS[language], *arguments], cwd=folder, **pipes))
                stack.enter_context(processes[-1])
                stack.callback(processes[-1].kill)
            assert {process.stdout.readline() for process in processes} == {"ready\n"}
            for process in processes:
                process.stdin.close()
            outputs = [process.stdout.read() for process in processes]
            assert {process.wait() for process in processes} == {0}
            return sorted(outputs)

    (tmp_path / "work").mkdir()
    return run


@pytest.fixture
def checkout(tmp_path):
    set_tile(tmp_path / "main", 8)
    (tmp_path / "main/kernel.c").write_text('#include "tile.h"\ntile TILE\n')
    return tmp_path / "main"


def set_tile(checkout, size):
    (checkout / "include").mkdir(parents=True, exist_ok=True)
    (checkout / "include/tile.h").write_text(f"#define TILE {size}\n")


@pytest.mark.parametrize("language", PROGRAMS)
def test_a_kernel_is_compiled_once_for_each_state_of_its_dependencies(language, run, checkout, monkeypatch):
    assert run(checkout, *[language] * 3) == ["missed: \ntile 8\n", "tile 8\n", "tile 8\n"]

    set_tile(checkout, 4)
    assert run(checkout, language) == ["missed: include/tile.h changed\ntile 4\n"]
    set_tile(checkout, 8)
    assert run(checkout, language) == ["tile 8\n"]

    other = shutil.copytree(checkout, checkout.with_name("another checkout"))
    assert run(other, language) == ["tile 8\n"]
    set_tile(other, 2)
    assert run(other, language) == ["missed: include/tile.h changed\ntile 2\n"]

    shutil.copytree(other / "include", checkout / "tuned")
    assert run(checkout, language) == ["missed: tuned/tile.h appeared\ntile 2\n"]
    monkeypatch.setenv("CPATH", str(checkout / "vendor"))
    assert run(other, language) == ["missed: CPATH changed\ntile 2\n"]


def test_what_one_language_compiled_the_others_load(run, checkout):
    for size, language in enumerate(PROGRAMS):
        set_tile(checkout, size)
        assert run(checkout, language)[0].startswith("missed: ")
    for size in range(len(PROGRAMS)):
        set_tile(checkout, size)
        assert run(checkout, *PROGRAMS) == [f"tile {size}\n"] * len(PROGRAMS)
