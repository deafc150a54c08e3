"""What a build of a cached function reads, where it is hard to tell that from what it makes."""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest

from kilncache import Build, cached


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("V", "1")
    Path("d").mkdir()
    Path("d/a").write_text("1"), Path("a").write_text("1")


def rewrite():
    Path("a").write_text("22"), Path("d/a").write_text("22")


def with_default(_):
    if not os.path.exists("e"):
        os.mkdir("e")
        Path("e/settings").write_text("1")
    return Path("e/settings").read_text()


def is_there(path):
    return ctypes.CDLL(None).access(path.encode(), os.F_OK)


def edit_in_place(_):
    subprocess.run(["sed", "-i", "s/x/y/", "a"], check=True)
    return Path("a").read_text()


@pytest.mark.parametrize(
    ("fn", "argument", "change"),
    [
        (with_default, None, lambda: Path("e/settings").write_text("22")),
        (lambda _: [each.stat().st_size for each in os.scandir("d")], None, rewrite),
        (lambda _: [each.is_dir() for each in os.scandir("d")], None, lambda: (os.remove("d/a"), os.mkdir("d/a"))),
        (lambda _: os.stat("a").st_mode, None, lambda: os.chmod("a", 0o400)),
        (lambda _: subprocess.check_output(["sh", "-ec", "cat a"]), None, rewrite),
        (lambda _: subprocess.check_output("echo $V", shell=True), None, lambda: os.environ.update(V="2")),
        (lambda _: len(os.environ), None, lambda: os.environ.pop("V")),
        (lambda _: repr(os.environ), None, lambda: os.environ.update(V="2")),
        (is_there, "a", lambda: os.remove("a")),
        (is_there, "d/b", lambda: Path("d/b").touch()),
    ],
)
def test_a_change_to_what_was_read_is_seen(fn, argument, change):
    f = cached(fn)
    before = f(argument)
    assert (f(argument), f.cache.stats().builds) == (before, 1)
    change()
    assert f(argument) == fn(argument) != before


def test_a_file_that_was_made_because_it_was_missing_may_be_missing_again():
    f = cached(with_default)
    f(None)
    os.remove("e/settings"), os.rmdir("e")
    assert (f(None), f.cache.stats().builds) == ("1", 1)


def test_a_file_that_a_program_edits_in_place_is_an_input():
    f = cached(edit_in_place)
    f(None)
    rewrite()
    assert f(None) == "22"


@pytest.mark.parametrize("edited", ["a", "a.json"])
def test_an_input_that_is_edited_while_a_program_runs_is_not_taken_for_its_output(edited):
    Path("a.json").write_text("1")
    with open(edited, "a") as editor:
        descriptor = editor.fileno()

        @cached
        def f():
            subprocess.run(["cat", "a"], check=True)
            os.write(descriptor, b"2")
            return Path(edited).read_text()

        assert f() == "12"
        Path(edited).write_text("3")
        assert f() == "32"


@pytest.mark.parametrize(
    ("command", "output"),
    [("cp a b", "b"), ("sort a -o d/a", "d/a"), ("split a a.", "a.aa"), ("cc -S unit.c", "unit.s")],
)
def test_a_programs_output_is_no_dependency(command, output):
    Path("unit.c").write_text("int x;"), Path("unit.s").write_text("old")
    f = cached(lambda: subprocess.call(command.split()) or Path(output).read_text())
    before = f()
    os.remove(output)
    assert (f(), f.cache.stats().builds) == (before, 1)


def test_an_output_that_was_there_before_can_be_ignored():
    @cached
    def f():
        Build.current().ignore("d/a")
        subprocess.run(["cp", "a", "d/a"], check=True)
        return Path("d/a").read_text()

    assert (f(), f(), f.cache.stats().builds) == ("1", "1", 1)


@pytest.mark.parametrize(
    "read",
    [
        lambda name: Path(name, "a").read_text(),
        lambda name: os.listdir(name),
        lambda name: subprocess.check_output(["cat", f"{name}/a"]),
    ],
)
def test_a_file_that_was_written_just_before_the_call_did_not_change_during_it(read):
    for name in "bcefghijkl":
        f = cached(lambda name: name and read(name))
        f(None)  # Now the library does not expect this cache's builds to name files.
        os.mkdir(name), Path(name, "a").write_text("1")
        assert (f(name) == f(name), f.cache.stats().builds) == (True, 2)


def test_a_file_that_was_just_written_may_still_change_during_the_build():
    with open("a", "r+b", buffering=0) as editor:
        descriptor = editor.fileno()

        @cached
        def f():
            Path("a").read_text()
            os.pwrite(descriptor, b"2", 0)
            text = Path("a").read_text()
            os.pwrite(descriptor, b"1", 0)
            return text

        assert (f(), f.cache.stats().entries) == ("2", 0)
