"""Settings as they come from a config file, and keys that memory cannot hold."""

import pytest
from support import run_python

import kilncache


@pytest.mark.parametrize(("typed", "is_set"), [("false", False), ("No", False), ("0", False), (" True\n", True)])
def test_a_flag_may_be_text(tmp_path, typed, is_set):
    kilncache.Store(tmp_path / "shared", shared=typed)
    assert bool((tmp_path / "shared").stat().st_mode & 0o070) == is_set
    cache = kilncache.Cache(compat="1", store=kilncache.Store(tmp_path, read_only=typed))
    cache.put("k", b"old")
    assert cache.stats().store_writes == (not is_set)
    assert cache.put("k", b"new", refresh=typed) == (b"new" if is_set else b"old")
    cache.clear(stores=typed)
    assert cache.get("k") == (None if is_set else b"old")


def test_sizes_durations_and_choices_may_be_text(tmp_path):
    store = kilncache.Store(tmp_path, max_bytes="2k", peer_wait="5M")
    cache = kilncache.Cache(compat="1", store=store, max_bytes="1.5 GiB", max_entries="100", min_store_time="1h")
    assert (cache.stats().max_bytes, cache.stats().max_entries) == (3 << 29, 100)
    cache.get_or_create("quick", bytes)
    cache.put("small", bytes(1000))
    cache.put("large", bytes(2000))
    assert cache.stats().store_writes == 1
    with cache.acquire("k", timeout="0s"), pytest.raises(TimeoutError):
        cache.acquire("k", timeout="0s")
    assert kilncache.Cache(mode="Off ", policy="COST").get_or_create("k", lambda: 1) == 1


@pytest.mark.parametrize(
    ("name", "typed"),
    [("shared", "maybe"), ("max_bytes", "10"), ("max_bytes", "1G\0"), ("max_bytes", 1.5), ("peer_wait", "30")],
)
def test_an_unclear_setting_is_refused_by_name(tmp_path, name, typed):
    with pytest.raises((ValueError, TypeError), match=name):
        kilncache.Store(tmp_path / "store", **{name: typed})
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("spare", range(30, 300, 60))
def test_a_large_key_under_a_cap_on_memory_is_an_error_and_no_abort(tmp_path, spare):
    program = """
        import os, pathlib, resource, sys, kilncache
        os.environ["KILN_LOG"] = "off"
        cache, large = kilncache.Cache(compat="1", store=sys.argv[1]), bytes(60 << 20)
        owners = [cache.new_owner(), cache.new_owner()]
        used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (int(sys.argv[2]) << 20), -1))
        refused = 0
        for key in large, {"b": large, "a": 1}:
            for call in (
                lambda: cache.get_or_create(key, bytes),
                lambda: cache.clear() or cache.get(key),
                lambda: cache.put(key, b"", refresh=True),
                lambda: cache.put(key, b"", owners=owners),
                lambda: cache.erase(key),
            ):
                try:
                    call()
                except ValueError as error:
                    assert "out of memory" in str(error)
                    refused += 1
        print(cache.get_or_create("small", lambda: "works"), refused)
    """
    outcome, refused = run_python(program, tmp_path, spare).split()
    assert outcome == "works" and (spare > 60 or refused != "0")
