import copy
import gc
import io
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import zipfile

import pytest

import kilncache
from kilncache import Directory, DirectoryCache


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def build(size=10):
    folder = Directory()
    (folder / "lib/empty").mkdir(parents=True)
    (folder / "lib/k\u00e9rnel.so.1").write_bytes(b"x" * size)
    (folder / "lib/kernel.so").symlink_to("k\u00e9rnel.so.1")
    (folder / "run").write_text("#!/bin/sh\necho ran")
    (folder / "run").chmod(0o700)
    return folder


def open_cache(tmp_path, **options):
    return DirectoryCache("files", compat="1", store=tmp_path / "store", **options)


def test_another_cache_finds_the_files(tmp_path):
    built = open_cache(tmp_path).get_or_create("key", build)
    for found in (open_cache(tmp_path).get("key"), copy.deepcopy(built)):
        assert found.path != built.path and (found / "lib/empty").is_dir()
        assert (found / "lib/kernel.so").read_bytes() == b"x" * 10
        assert subprocess.check_output([found / "run"]) == b"ran\n"


def test_the_budget_removes_only_folders_that_nobody_holds(tmp_path, scratch):
    cache = open_cache(tmp_path, max_bytes=25_000)
    held = cache.get_or_create(0, lambda: build(10_000))
    for key in range(1, 6):
        cache.get_or_create(key, lambda: build(10_000))
    gc.collect()
    assert len(os.listdir(scratch)) == 2 and (held / "run").exists()
    del held
    cache.clear()
    assert os.listdir(scratch) == []


@pytest.mark.parametrize(
    ("names", "compression"),
    [
        (["../escaped"], 0),
        (["a/../../escaped"], 0),
        (["/escaped"], 0),
        (["a", "a/b"], 0),
        (["a"], zipfile.ZIP_DEFLATED),
    ],
)
def test_an_entry_that_leaves_its_folder_or_unpacks_in_part_is_built_again(tmp_path, scratch, names, compression):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", compression) as archive:
        for name in names:
            archive.writestr(name, bytes(100_000))
    kilncache.Cache("files", compat="1", store=tmp_path / "store").put("key", packed.getvalue())
    cache = open_cache(tmp_path)
    found = cache.get_or_create("key", build)
    gc.collect()
    assert (found / "run").exists() and cache.stats().builds == 1
    assert os.listdir(scratch) == [found.path.name]


@pytest.mark.parametrize("swept", ["", "lib", "lib/empty", "run"])
@pytest.mark.parametrize("has_store", [True, False])
def test_a_hit_never_returns_a_folder_that_a_cleaner_has_been_through(tmp_path, swept, has_store):
    cache = open_cache(tmp_path) if has_store else DirectoryCache()
    path = cache.get_or_create("key", build) / swept
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    found = cache.get_or_create("key", build)
    assert (found / "run").exists() and (found / "lib/empty").is_dir()
    assert cache.get("key") is found and cache.stats().builds == (1 if has_store else 2)


def test_a_later_step_may_add_to_a_cached_folder_and_each_key_keeps_its_own_files(tmp_path):
    cache = open_cache(tmp_path)

    def link():
        ((folder := cache.get_or_create("compiled", build)) / "linked").write_text("code")
        assert (copy.deepcopy(folder) / "linked").exists()
        return folder

    cache.get_or_create("linked", link)
    for each in cache, open_cache(tmp_path):
        assert [(each.get(key) / "linked").exists() for key in ("compiled", "linked")] == [False, True]


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_cached_function_unpacks_a_swept_folder_again(tmp_path, is_nested):
    @kilncache.cached(compat="1", store=tmp_path / "store", serialize=pickle.dumps, deserialize=pickle.loads)
    def function():
        return {"kernel": (1, build())} if is_nested else build()

    def folder():
        return function()["kernel"][1] if is_nested else function()

    for _ in range(2):
        assert folder() is folder()
        (folder() / "run").unlink()
        assert (folder() / "run").exists()
    assert function.cache.stats().builds == 1


def test_a_name_need_not_be_text(tmp_path):
    name = os.fsdecode(b"-\xff\\\n")
    ((folder := Directory()) / name).write_text("code")
    open_cache(tmp_path).put("key", folder)
    assert (open_cache(tmp_path).get("key") / name).read_text() == "code"


def test_a_pickle_names_the_function_that_those_of_each_release_name():
    assert pickle.dumps(build(), protocol=0).startswith(b"ckilncache._directory\n_unpack\n")


def test_a_directory_past_the_limit_is_returned_but_not_cached(tmp_path, capfd):
    ((folder := Directory()) / ("a/" * 129)).mkdir(parents=True)
    cache = open_cache(tmp_path)
    assert cache.get_or_create("key", lambda: folder) is folder and cache.get("key") is None
    assert "over 128 levels deep" in capfd.readouterr().err


def test_a_link_to_elsewhere_is_not_stored(tmp_path):
    (folder := Directory()).path.joinpath("link").symlink_to(__file__)
    assert open_cache(tmp_path).put("key", folder) is folder
    assert open_cache(tmp_path).get("key") is None


def test_the_folder_of_a_killed_process_is_removed_and_that_of_a_live_one_is_not(scratch):
    def run(program):
        subprocess.run(
            [sys.executable, "-c", f"import kilncache, os; {program}"], env=os.environ | {"TMPDIR": str(scratch)}
        )

    live = Directory()
    run("folder = kilncache.Directory(); os._exit(0)")
    assert len(os.listdir(scratch)) == 2
    for path in scratch.iterdir():
        os.utime(path, (0, 0))
    run("cache = kilncache.DirectoryCache(); cache.put(1, kilncache.Directory())")
    assert os.listdir(scratch) == [live.path.name]


def test_the_child_of_a_fork_leaves_the_folder_to_its_parent():
    folder = build()
    if (child := os.fork()) == 0:
        del folder
        os._exit(0)
    os.waitpid(child, 0)
    assert (folder / "run").exists()
