"""`kilncache compile`, on the real C compiler behind a script that counts its compiles."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from operating import COMMAND

SPY = """#!/bin/sh
case " $* " in *" -### "* | *" -E "* | *--verbose* | *" -print-"*) ;; *) echo >>"$COUNT"; eval "$MEANWHILE" ;; esac
exec cc "$@"
"""
SOURCE = '#include <stdio.h>\n#include "answer.h"\nint main(void) { int unused; printf("%d", ANSWER + MORE); }\n'


class Checkout:
    def __init__(self, folder):
        self.folder, self._top = folder, folder.parent
        self.write("src/main.c", SOURCE).write("include/answer.h", "#define ANSWER 40\n")

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)
        return self

    def start(self, *words, command=(COMMAND, "compile", "--"), **variables):
        shared = {"KILN_STORE": str(self._top / "store"), "COUNT": str(self._top / "count"), "LC_ALL": "C.UTF-8"}
        flags = [f"-I{self.folder}/early", f"-I{self.folder}/include", "-DMORE=2"]
        line = [*command, self._top / "cc", *flags, *(str(word).format(self.folder) for word in words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(line, cwd=self.folder, env=os.environ | shared | variables, text=True, **pipes)

    def run(self, *words, **options):
        """Its exit code and its two streams."""
        streams = (process := self.start(*words, **options)).communicate()
        return process.returncode, *streams

    def answer(self, *flags, **variables):
        assert self.run("src/main.c", "-o", "main", *flags, **variables) == (0, "", "")
        return int(subprocess.check_output(self.folder / "main"))


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "cc").write_text(SPY)
    (tmp_path / "cc").chmod(0o755)
    (tmp_path / "count").touch()
    return lambda name: Checkout(tmp_path / name)


def compiles():
    """Since the last call."""
    count = len(Path("count").read_text())
    Path("count").write_text("")
    return count


def test_three_checkouts_that_ask_together_compile_once_and_a_fourth_nothing(checkout):
    checkouts = [checkout(name) for name in "abcd"]
    processes = [each.start("-c", "{}/src/main.c", "-o", f"{each.folder.name}.o") for each in checkouts[:3]]
    assert [(*process.communicate(), process.returncode) for process in processes] == [("", "", 0)] * 3
    assert compiles() == 1
    assert checkouts[3].run("-c", "{}/src/main.c") == (0, "", "") and compiles() == 0
    objects = [Path(name) for name in ("a/a.o", "b/b.o", "c/c.o", "d/main.o")]
    assert len({(each.read_bytes(), each.stat().st_mode) for each in objects}) == 1


def test_an_edited_source_header_flag_or_variable_compiles_again(checkout):
    one = checkout("one")
    assert (one.answer(), one.answer(), compiles()) == (42, 42, 1)
    assert one.answer("-UMORE", "-DMORE=3") == 43
    assert one.write("include/answer.h", "#include <other.h>\n").write("a/other.h", "#define ANSWER 50\n")
    assert one.answer(CPATH="a") == 52
    assert one.write("b/other.h", "#define ANSWER 60\n").answer(CPATH="b") == 62
    assert one.write("early/answer.h", "#define ANSWER 70\n").answer() == 72
    assert one.write("src/answer.h", "#define ANSWER 80\n").answer() == 82
    assert one.write("src/main.c", SOURCE.replace("+", "-")).answer() == 78
    assert (compiles(), checkout("other").answer(), compiles()) == (6, 42, 0)


def test_messages_and_dependency_files_are_replayed_with_the_readers_paths(checkout):
    words = "-Wall", "-MMD", "-MP", "-c", "{}/src/main.c", "-o", "main.o"
    checkout("writer").run(*words)
    reader, depfile = checkout("a #1 $reader"), Path("a #1 $reader/main.d")
    replayed = reader.run(*words), depfile.read_text().replace("\\\n", "").split()
    assert compiles() == 1 and "unused variable" in replayed[0][2]
    assert replayed == (reader.run(*words, command=()), depfile.read_text().replace("\\\n", "").split())


def test_a_source_in_a_folder_with_a_random_name_hits(checkout):
    one = checkout("one")
    for name in "3f9a", "c07e":
        assert (
            one.write(f"{name}/kernel.c", SOURCE).run("-c", f"{{}}/{name}/kernel.c", "-o", f"{name}/kernel.o")[0] == 0
        )
    assert compiles() == 1 and Path("one/c07e/kernel.o").exists()


def test_a_failure_is_the_compilers_own_and_is_not_stored(checkout):
    broken = checkout("one").write("include/answer.h", "#error no answer\n")
    first, second, plain = (broken.run("-c", "src/main.c", **options) for options in ({}, {}, {"command": ()}))
    assert first == second == plain and first[0] == 1 and compiles() == 3


@pytest.mark.parametrize("edited", ["src/main.c", "include/answer.h"])
def test_a_file_that_changes_during_the_compile_leaves_no_entry(checkout, edited):
    assert checkout("one").run("-c", "src/main.c", MEANWHILE=f"echo >>{edited}")[0] == 0
    assert not list(Path("store").rglob("*.kiln"))


def test_after_a_compile_that_is_killed_the_next_process_builds(checkout):
    assert checkout("one").run("-c", "src/main.c", MEANWHILE="kill -9 $PPID")[0] == -signal.SIGKILL
    assert checkout("two").answer() == 42


@pytest.mark.parametrize(
    "line",
    [
        "--version",
        "-E -P src/main.c",
        "-MM src/main.c",
        "-S src/main.c -o -",
        "-c src/main.c -o /dev/null",
        "-c src/main.c src/other.c",
        "-c missing.c",
        "-c src/main.c -fsyntax-only -o main.o",
        "-c src/main.c -save-temps",
        "-c src/main.c -fstack-usage",
        "-c src/main.c -Wp,-MD,main.d",
        "src/main.c -o main -Wl,-Map=main.map",
        "src/main.c",
    ],
)
def test_any_other_command_runs_unchanged(checkout, line):
    one, two = (checkout(name).write("src/other.c", "") for name in ("one", "two"))
    assert repr(one.run(*line.split())) == repr(two.run(*line.split(), command=())).replace("/two/", "/one/")
    assert sorted(os.listdir("one")) == sorted(os.listdir("two"))
    assert not list(Path("store").rglob("*.kiln"))


def test_a_malformed_store_costs_one_warning(checkout):
    code, _, errors = checkout("one").run("-c", "src/main.c", KILN_REMOTE="nosuch://store")
    assert (code, errors.count("\n")) == (0, 1) and "KILN_REMOTE" in errors and Path("one/main.o").exists()


def test_a_link_to_the_wrapper_runs_the_compiler_in_its_name(checkout, tmp_path):
    one, link = checkout("one"), tmp_path / "kilncache-cc"
    link.symlink_to(COMMAND.with_name("kilncache-compile"))
    variables = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "COUNT": f"{tmp_path}/count"}
    (tmp_path / "cc").write_text(SPY.replace("exec cc", "exec gcc"))
    for _ in range(2):
        subprocess.run([link, "-c", "src/main.c", "-Iinclude", "-DMORE"], cwd=one.folder, env=variables, check=True)
    assert compiles() == 1


def test_a_compiler_that_is_missing_is_named():
    done = subprocess.run([COMMAND, "compile", "no-such-cc", "--version"], capture_output=True, text=True)
    assert done.returncode == 127 and "no-such-cc" in done.stderr
