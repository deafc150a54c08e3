"""verify, prune, clear and copy."""

import fcntl
import shutil
import signal
import stat
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from operating import COMMAND, DAY, add, cache, data, error, file_of, flip_last_bit, keys, run, set_age, text

import kilncache

DAMAGE = {
    "checksum is wrong": flip_last_bit,
    "size is not": lambda entry: entry[:-1],
    "does not start as an entry": lambda entry: b"",
}


def alter(store, id, change):
    file_of(store, id).write_bytes(change(file_of(store, id).read_bytes()))


@pytest.mark.parametrize("flaw", DAMAGE)
def test_verify_finds_damage_and_repair_removes_only_that(store, ids, flaw):
    assert text("verify", store) == "3 entries sound (3.0 MiB), 0 damaged\n"
    alter(store, ids["old"], DAMAGE[flaw])
    assert flaw in text("verify", store, code=1)
    assert [found["id"] for found in data("verify", store, code=1)["flaws"]] == [ids["old"]]
    assert data("verify", store, "--repair", "--name", "plans")["damaged"] == 0
    assert len(keys(store)) == data("stats", store)["entries"] == 3
    assert text("verify", store, "--repair").endswith("1 damaged and removed\n")
    assert keys(store) == ["young", "middle"]


def test_an_entry_under_the_name_of_another_is_damaged(store, ids):
    shutil.copy(file_of(store, ids["young"]), file_of(store, ids["old"]))
    assert "of another key" in text("verify", store, code=1)


def test_repair_spares_a_newer_format(store, ids):
    alter(store, ids["old"], lambda entry: entry[:8] + struct.pack("<ii", 4, ~4) + entry[16:])
    assert "in a newer format" in text("verify", store, "--repair")
    assert "in a newer format" in error("show", store, ids["old"])
    assert data("stats", store)["unreadable"] == 1


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("--max-size 1M", "young middle"),
        ("--max-size 21k", "young"),
        ("--max-size 10G", "young middle old"),
        ("--max-entries 1", "young"),
        ("--older-than 7d", "young middle"),
        ("--name kernels", "young"),
        ("--compat v2", "middle old"),
        ("--name kernels --max-size 2k", "young middle"),
    ],
)
def test_prune_removes_what_its_dry_run_lists(store, ids, options, kept):
    doomed = [id for key, id in ids.items() if key not in kept.split()]
    assert "would remove" in text("prune", store, *options.split(), "--dry-run")
    for rest in ["--dry-run"], []:
        assert len(keys(store)) == 3
        assert [entry["id"] for entry in data("prune", store, *options.split(), *rest)["entries"]] == doomed
    assert keys(store) == kept.split()


def test_prune_must_be_told_what_to_remove(store, ids):
    assert "needs a filter or a budget" in error("prune", store)
    assert len(keys(store)) == 3


def test_a_hit_saves_an_entry_from_pruning(store, ids):
    assert cache(store).get(b"old")
    run("prune", store, "--older-than", "1d")
    assert keys(store) == ["old", "young"]


@pytest.mark.parametrize("words", ["clear", "prune --max-size 0", "verify --repair"])
def test_foreign_files_are_left_alone(store, ids, words):
    entry = file_of(store, ids["old"])
    foreign = [store / "notes.txt", store / "backup" / entry.name, store / entry.name, entry.with_name("mine.kiln")]
    foreign += [entry.with_suffix(".kiln.bak"), entry.with_suffix(".tmp")]
    for path in foreign:
        path.parent.mkdir(exist_ok=True)
        path.write_text("precious")
        set_age(path, 100 * DAY)
    run(*words.split(), store)
    assert all(path.read_text() == "precious" for path in foreign)
    assert len(keys(store)) == (3 if "verify" in words else 0)


def test_clear_says_what_went_from_where(store, ids):
    assert text("clear", store, "--compat", "v1") == f"removed 1 entry (3.0 MiB) from {store}\n"
    assert data("clear", store)["removed"] == 2


def test_a_copy_hits(store, ids):
    assert text("copy", store, "image", "--name", "plans") == "copied 1 entry (19.7 KiB); 0 already there\n"
    copied = data("copy", store, "image")
    assert (copied["copied"], copied["already_there"]) == (2, 1)
    assert cache("image").get(b"old") == bytes(3 << 20)


def test_copy_neither_keeps_nor_changes_the_budget_of_its_target(store, ids, tmp_path):
    kilncache.Cache("kernels", compat="cc-1", store=kilncache.Store("image", max_entries=1, max_bytes=1000))
    run("copy", store, "image")
    assert len(keys("image")) == 3
    assert struct.unpack_from("<QQ", (tmp_path / "image/usage").read_bytes(), 24) == (1, 1000)


def test_copy_leaves_damage_behind(store, ids):
    alter(store, ids["old"], flip_last_bit)
    assert "checksum is wrong" in text("copy", store, "image", code=1)
    assert sorted(keys("image")) == ["middle", "young"]


def test_a_shared_copy_is_as_open_as_its_folder(store, ids, tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o755)
    run("copy", store, "private")
    run("copy", store, "open", "--shared")
    modes = [stat.S_IMODE(file_of(tmp_path / name, ids["old"]).stat().st_mode) for name in ("private", "open")]
    assert modes == [0o600, 0o664]


def test_with_a_secret_only_signed_entries_are_sound(store):
    add(store, b"signed", secret="right"), add(store, b"unsigned"), add(store, b"other", secret="another")
    assert data("verify", store)["sound"] == 3
    assert text("verify", store, code=1, KILN_SECRET="right").count("not signed") == 2
    run("copy", store, "image", code=1, KILN_SECRET="right")
    assert "check the secret" in text("verify", store, "--repair", code=1, KILN_SECRET="right")
    assert (len(keys(store)), keys("image")) == (3, ["signed"])
    run("copy", store, "without the secret")
    assert cache("without the secret", secret="right").get(b"signed") == b"value"


def test_a_secret_may_end_in_a_line_break_but_not_be_empty(store):
    add(store, b"signed", secret="right")
    assert data("verify", store, "--repair", KILN_SECRET="right\n")["sound"] == 1
    assert "KILN_SECRET is empty" in error("verify", store, KILN_SECRET="")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_copy_leaves_no_debris_and_the_next_one_finishes(store, tmp_path, stop):
    job, image = cache(store), tmp_path / "image"
    for number in range(20):
        job.put(number, b"value")
    image.mkdir()
    with open(image / "usage", "w") as tally:
        # Holds each writer up between its temporary file and the rename.
        fcntl.lockf(tally, fcntl.LOCK_EX)
        with subprocess.Popen([COMMAND, "copy", store, image]) as copy:
            while not any(image.glob("*/*.tmp")):
                assert copy.poll() is None
            copy.send_signal(stop)
    assert copy.returncode == -stop
    assert not any(image.rglob("*.tmp"))
    done = data("copy", store, image)
    assert done["copied"] + done["already_there"] == data("verify", image)["sound"] == 20


def test_a_mistyped_secret_does_not_empty_the_store(store):
    add(store, b"signed", secret="right")
    assert "check the secret" in error("verify", store, "--repair", KILN_SECRET="rihgt")
    assert keys(store) == ["signed"]


@pytest.mark.parametrize("target", ["image", "store"])
def test_copy_signs_into_another_store_or_in_place(store, target):
    add(store, b"key")
    assert "set KILN_SECRET" in error("copy", store, target, "--sign")
    assert [data("copy", store, target, "--sign", KILN_SECRET="s")["copied"] for _ in range(2)] == [1, 0]
    assert cache(target, secret="s").get(b"key") == b"value"


def test_a_build_in_flight_survives_clear(store, ids):
    with cache(store).acquire(b"key") as ticket:
        run("clear", store)
        ticket.publish(b"value")
    assert keys(store) == ["key"]


def test_running_jobs_and_the_command_do_not_disturb_each_other(store, ids):
    stop, started = threading.Event(), threading.Barrier(3)

    def job():
        jobs = kilncache.Cache("kernels", compat="v1", store=kilncache.Store(store, max_entries=20))
        started.wait()
        while not stop.is_set():
            for number in range(30):
                value = bytes([number]) * 10_000
                assert jobs.get_or_create(number, lambda value=value: value) == value
            jobs.clear()
        return jobs.stats().store_errors + jobs.stats().store_rejections

    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(job) for _ in range(2)]
        try:
            started.wait()
            for _ in range(5):
                for words in "stats", "ls", "verify", "prune --max-entries 5", "verify --repair", "clear":
                    run(*words.split(), store)
                run("copy", store, "image")
        finally:
            stop.set()
        assert [job.result() for job in jobs] == [0, 0]
    run("verify", "image")
