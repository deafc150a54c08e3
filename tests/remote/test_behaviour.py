"""What every kind of store does."""

import random
import subprocess
import sys

import pytest
import xxhash
from clouds import Nginx
from faults import OBJECT_STORES
from peers import first_to_speak, new_cache
from shelves import CHUNK_SIZE, BucketShelf, DirectoryShelf, ValkeyShelf

from kilncache import Reason, Store


@pytest.fixture(params=["directory", "valkey", "valkey_cluster", "valkey_tls", *OBJECT_STORES])
def shelf(request, prefix, tmp_path):
    if request.param == "directory":
        return DirectoryShelf(tmp_path / "store")
    kind = BucketShelf if request.param in OBJECT_STORES else ValkeyShelf
    return kind(request.getfixturevalue(request.param), prefix)


@pytest.fixture
def restart(shelf):
    """Makes a new cache on the store. None of them may meet an error."""
    caches = []

    def restart(read_only=False, secret=None, **options):
        caches.append(new_cache(Store(shelf.location, read_only=read_only, secret=secret), **options))
        return caches[-1]

    yield restart
    assert not any(cache.stats().store_errors for cache in caches)


def has_claims(shelf):
    return not isinstance(getattr(shelf, "server", None), Nginx)


def miss(cache, key):
    """Builds the key, and returns why it missed."""
    events = []
    cache.on_event(events.append)
    assert cache.get_or_create(key, lambda: b"rebuilt") == b"rebuilt"
    (event,) = events
    return event


def flip(entry, at):
    entry = bytearray(entry)
    entry[at] ^= 1
    return bytes(entry)


def test_another_process_hits_what_one_has_built(shelf, restart):
    code = (
        "import kilncache, sys; kilncache.Cache('test', compat='v1', store=sys.argv[1]).get_or_create(1, lambda: b'a')"
    )
    subprocess.run([sys.executable, "-c", code, shelf.location], check=True)
    cache = restart()
    assert cache.get_or_create(1, pytest.fail) == b"a"
    assert (cache.stats().store_hits, cache.get(2)) == (1, None)


def test_only_a_refresh_replaces_an_entry(shelf, restart):
    restart().put("key", b"first")
    restart().put("key", b"second")
    assert restart().get("key") == b"first"
    restart().get_or_create("key", lambda: b"third", refresh=True)
    assert (restart().get("key"), len(shelf.names())) == (b"third", 1)


def test_erase_removes_one_entry_and_says_whether_it_was_there(restart):
    for key in "ab":
        restart().put(key, b"value")
    assert [restart().erase("a") for _ in range(2)] == [True, False]
    assert [restart().get(key) for key in "ab"] == [None, b"value"]


def test_clear_removes_more_than_a_page_of_its_own_entries_and_no_others(shelf, restart):
    others = [{"name": "other"}, {"compat": "v2"}]
    for scope in others:
        restart(**scope).put(0, b"other")
    cache = restart()
    for key in range(1050):
        cache.put(key, b"value")
    assert len(shelf.names()) == 1052
    restart().clear(stores=True)
    assert len(shelf.names()) == 2
    assert [restart(**scope).get(0) for scope in others] == [b"other"] * 2


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda entry: flip(entry, -1), id="payload"),
        pytest.param(lambda entry: flip(entry, 0), id="magic"),
        pytest.param(lambda entry: flip(entry, 69), id="size"),
        pytest.param(lambda entry: entry[:-1], id="truncated"),
        pytest.param(lambda entry: entry[:50], id="half_a_head"),
        pytest.param(lambda entry: b"", id="empty"),
    ],
)
def test_a_damaged_entry_is_built_again_and_repaired(shelf, restart, damage):
    restart().put("key", b"value")
    (name,) = shelf.names()
    shelf.write(name, damage(shelf.read(name)))
    assert miss(restart(), "key").reason == Reason.ENTRY_DAMAGED
    assert restart().get("key") == b"rebuilt"


def test_a_rejected_entry_leaves_the_store(shelf, restart):
    restart().put("key", b"value")
    cache = restart()
    assert cache.get("key") == b"value"
    assert cache.reject("key")
    assert shelf.names() == []


def test_an_entry_that_does_not_deserialize_is_replaced(restart):
    restart().put("key", b"value")
    assert miss(restart(serialize=bytes, deserialize=int), "key").reason == Reason.ENTRY_REJECTED
    assert restart().get("key") == b"rebuilt"


def test_a_read_only_store_is_read_and_never_changed(shelf, restart):
    restart().put("key", b"value")
    before = {name: shelf.read(name) for name in shelf.names()}
    cache = restart(read_only=True)
    assert cache.get("key") == b"value"
    cache.reject("key")
    assert miss(cache, "key").reason == Reason.ENTRY_REJECTED
    cache.get_or_create("new", lambda: b"value")
    cache.erase("key")
    cache.clear(stores=True)
    assert {name: shelf.read(name) for name in shelf.names()} == before


def test_a_hit_fills_the_directory_in_front(shelf, restart, tmp_path):
    restart().put("key", b"value")
    assert new_cache(tmp_path / "front", shelf.location).get_or_create("key", pytest.fail) == b"value"
    assert new_cache(tmp_path / "front").get("key") == b"value"


def test_a_hit_in_a_directory_behind_fills_the_store(shelf, restart, tmp_path):
    new_cache(tmp_path / "behind").put("key", b"value")
    assert new_cache(shelf.location, tmp_path / "behind").get_or_create("key", pytest.fail) == b"value"
    assert restart().get("key") == b"value"


def test_a_miss_is_explained_by_its_own_functions_entry_under_any_compat(restart):
    restart(compat="cc 1").put({"function": "step", "batch": 8, "hash": "a" * 32}, b"value")
    restart(compat="cc 2").put({"function": "other", "batch": 8, "hash": "b" * 32}, b"value")
    event = miss(restart(compat="cc 2"), {"function": "step", "batch": 8, "hash": "b" * 32})
    assert (event.reason, event.detail) == (Reason.COMPAT_DIFFERS, "compat: cc 1 -> 2; hash: changed")


def test_a_miss_is_explained_by_what_is_stored(restart):
    restart().put({"batch": 8}, b"value")
    event = miss(restart(compat="v2"), {"batch": 8})
    assert (event.reason, event.detail) == (Reason.COMPAT_DIFFERS, 'compat: "v1" -> "v2"')
    event = miss(restart(), {"batch": 16})
    assert (event.reason, event.detail) == (Reason.NEW, "batch: 8 -> 16")


def test_one_waiter_takes_over_from_a_killed_builder(shelf, restart, start_peer):
    builder = start_peer(restart)
    assert builder.state() == "building"
    waiters = [start_peer(restart) for _ in range(3)]
    if not has_claims(shelf):
        assert [waiter.state() for waiter in waiters] == ["building"] * 3
        return
    assert [waiter.state() for waiter in waiters] == ["waiting"] * 3
    builder.kill()
    heir = first_to_speak(waiters)
    assert heir.state() == "building"
    assert heir.finish(b"value")[0] == b"value"
    assert [waiter.finish()[0] for waiter in waiters if waiter is not heir] == [b"value"] * 2


def test_waiters_build_side_by_side_once_a_builder_has_stored_nothing(shelf, restart, start_peer):
    def never_storing():
        return restart(min_store_time=3600)

    builder = start_peer(never_storing)
    assert builder.state() == "building"
    waiters = [start_peer(never_storing) for _ in range(4)]
    if not has_claims(shelf):
        assert [waiter.state() for waiter in waiters] == ["building"] * 4
        return
    assert [waiter.state() for waiter in waiters] == ["waiting"] * 4
    builder.finish(b"value")
    # The first to take over may be alone. After it, nobody waits for anyone.
    heir = first_to_speak(waiters)
    assert heir.state() == "building"
    heir.finish(b"value")
    assert [waiter.state() for waiter in waiters if waiter is not heir] == ["building"] * 3
    assert shelf.names() == []


def test_entries_of_every_size_around_a_chunk_come_back_whole(shelf, restart):
    restart().put(0, b"")
    assert restart().get(0) == b""
    header_size = len(shelf.read(*shelf.names()))
    for key, size in enumerate([CHUNK_SIZE, CHUNK_SIZE + 1, 4 * CHUNK_SIZE, 6 * CHUNK_SIZE + 1], start=1):
        value = random.randbytes(size - header_size)
        restart().put(key, value)
        assert restart().get(key) == value
    restart().put(key, b"short", refresh=True)
    assert restart().get(key) == b"short"


def test_a_large_entry_that_lacks_its_end_is_repaired(shelf, restart):
    restart().put("key", random.randbytes(CHUNK_SIZE))
    (name,) = shelf.names()
    shelf.write(name, shelf.read(name)[:CHUNK_SIZE])
    assert miss(restart(), "key").reason == Reason.ENTRY_DAMAGED
    assert restart().get("key") == b"rebuilt"


def test_a_signed_entry_is_read_with_its_secret_or_with_none(restart, monkeypatch):
    restart(secret="ours").put("key", b"value")
    assert restart().get("key") == b"value"
    monkeypatch.setenv("KILN_SECRET", "ours")
    assert restart().get("key") == b"value"
    monkeypatch.setenv("KILN_SECRET", "theirs")
    assert restart().get("key") is None


@pytest.mark.parametrize("secret", [None, "theirs"])
def test_an_entry_without_our_signature_is_replaced(restart, secret):
    restart(secret=secret).put("key", b"value")
    assert miss(restart(secret="ours"), "key").reason == Reason.ENTRY_DAMAGED
    assert restart(secret="ours").get("key") == b"rebuilt"


def test_an_altered_entry_with_a_right_checksum_fails_its_signature(shelf, restart):
    restart(secret="ours").put("key", b"value")
    (name,) = shelf.names()
    entry = flip(shelf.read(name), -1)
    shelf.write(name, entry[:16] + xxhash.xxh3_128_digest(entry[32:])[::-1] + entry[32:])
    assert restart().get("key") == b"valud"
    assert miss(restart(secret="ours"), "key").reason == Reason.ENTRY_DAMAGED


def test_a_parent_and_its_children_use_one_cache_at_once(restart, start_peer):
    cache = restart()
    for key in range(8):
        cache.put(key, b"%d" % key)

    def reread():
        for key in list(range(8)) * 4:
            cache.clear()
            assert cache.get(key) == b"%d" % key
        return cache

    children = [start_peer(reread, f"child {number}") for number in range(2)]
    reread()
    for number, child in enumerate(children):
        assert child.state() == "building"
        assert child.finish(b"value")[1].store_errors == 0
        assert cache.get(f"child {number}") == b"value"
