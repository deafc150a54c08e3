"""What a build read, and choosing among the entries of a key."""

import asyncio
import os

import pytest

from kilncache import Build, Cache, Reason, cached


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Each call is a new process on the same store."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return lambda: Cache("test", compat="1", store=tmp_path / "store")


def write(path, text="changed"):
    with open(path, "w") as file:
        file.write(text)


@pytest.mark.parametrize(
    ("method", "name", "change", "explanation"),
    [
        ("depends_on_file", "tile.h", lambda patch: write("tile.h"), "tile.h changed"),
        ("depends_on_file", b"caf\xe9.h", lambda patch: write(b"caf\xe9.h"), ".h changed"),
        ("depends_on_absence", "other.h", lambda patch: write("other.h"), "other.h"),
        ("depends_on_listing", "bin", lambda patch: write("bin/other"), "bin"),
        ("depends_on_variable", "CPATH", lambda patch: patch.setenv("CPATH", "new"), "CPATH changed"),
        ("depends_on_program", "tool", lambda patch: write("bin/tool"), "tool"),
        ("depends_on_depfile", "kernel.d", lambda patch: write("tile.h"), "tile.h changed"),
    ],
)
def test_an_entry_is_used_until_what_it_read_changes(machine, monkeypatch, method, name, change, explanation):
    os.mkdir("bin")
    for path in "tile.h", b"caf\xe9.h", "bin/tool":
        write(path, "first")
    write("kernel.d", "kernel.o: tile.h\n")
    os.chmod("bin/tool", 0o755)
    monkeypatch.setenv("PATH", os.path.abspath("bin"))
    first, events = machine(), []
    with first.acquire("key") as ticket:
        getattr(ticket, method)(name)
        ticket.publish(b"value")
    assert first.get("key") == machine().get("key") == b"value"

    change(monkeypatch)
    for cache in first, machine():
        cache.on_event(events.append)
        assert cache.get("key") is None
        assert events[-1].reason == Reason.DEPENDENCY_CHANGED and explanation in events[-1].message


def test_another_checkout_hits_only_if_it_is_equal(machine, tmp_path):
    def build_in(name, text):
        (root := tmp_path / name).mkdir()
        (root / "tile.h").write_text(text)

        def build():
            Build.current().depends_on_file(root / "tile.h")
            return f"{text} from {name}".encode()

        return machine().get_or_create("key", build, roots=root)

    assert [build_in("a", "8"), build_in("b", "8"), build_in("c", "9")] == [b"8 from a", b"8 from a", b"9 from c"]


def test_a_cached_function_inherits_what_the_ones_it_calls_read(machine):
    @cached(compat="1")
    def inner():
        Build.current().depends_on_file("tile.h")
        with open("tile.h") as file:
            return file.read()

    outer = cached(compat="1")(lambda: f"<{inner()}>")
    for text in "8", "16":
        write("tile.h", text)
        assert (inner(), outer(), outer()) == (text, f"<{text}>", f"<{text}>")


def test_check_on_load_leaves_a_hit_in_memory_unchecked(machine):
    write("tile.h", "8")
    cache = machine()
    cache.get_or_start("key", lambda: Build.current().depends_on_file("tile.h") or b"8").result()
    write("tile.h")
    assert (cache.get("key", check_on_load=True), cache.get("key")) == (b"8", None)
    assert machine().get("key", check_on_load=True) is None


def test_tasks_that_take_turns_on_a_thread_each_tell_their_own_build(machine):
    cache = machine()

    async def build(name):
        write(name, "first")
        with cache.acquire(name) as ticket:
            await asyncio.sleep(0)
            Build.current().depends_on_file(name)
            ticket.publish(b"value")

    async def both():
        await asyncio.gather(build("a"), build("b"))

    asyncio.run(both())
    write("a")
    assert cache.get("a") is None


def test_a_guard_chooses_an_entry_before_it_is_fetched(machine):
    def look_up(cache, size):
        def build():
            Build.current().depends_on_guard(b"%d\0" % size)
            return b"for %d" % size

        return cache.get_or_create("key", build, guard=lambda guard: guard == b"%d\0" % size)

    assert [look_up(machine(), size) for size in (1, 2, 3)] == [b"for 1", b"for 2", b"for 3"]
    fetched = []
    reader = Cache("test", compat="1", store="../store", serialize=bytes, deserialize=lambda d: fetched.append(d) or d)
    assert (look_up(reader, 1), fetched, reader.stats().builds) == (b"for 1", [b"for 1"], 0)
    with pytest.raises(ZeroDivisionError):
        reader.get("key", guard=lambda guard: 1 / 0)


def test_load_declines_an_entry_that_stays_and_breaks_one_that_is_replaced(machine):
    for value in b"cpu", b"gpu":
        assert machine().get_or_create("key", lambda value=value: value, load=value.__eq__) == value
    assert [machine().get("key", load=value.__eq__) for value in (b"cpu", b"gpu", b"tpu")] == [b"cpu", b"gpu", None]

    def load(value):
        if value == b"gpu":
            raise OSError("it does not load")
        return value == b"mended"

    assert machine().get_or_create("key", lambda: b"mended", load=load) == b"mended"
    assert [machine().get("key", load=value.__eq__) for value in (b"cpu", b"gpu")] == [b"cpu", None]


def test_a_load_that_forgets_to_answer_is_an_error_and_no_verdict(machine):
    (cache := machine()).put("key", b"value")
    with pytest.raises(TypeError, match="load must return True or False"):
        cache.get("key", load=lambda value: None)
    assert cache.get("key") == b"value"


def test_a_name_that_cannot_be_one_is_refused_and_the_value_is_not_kept(machine):
    with (cache := machine()).acquire("key") as ticket:
        with pytest.raises(ValueError):
            ticket.depends_on_file("a\0b")
        assert ticket.publish(b"value") == b"value"
    assert cache.get("key") is None


def test_there_is_nothing_to_tell_outside_a_build():
    with pytest.raises(ValueError, match="no build"):
        Build.current().depends_on_file("tile.h")
