"""stats, ls, show and diff."""

import ctypes
import runpy
import unicodedata
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import pytest
from operating import BUILD, DAY, add, data, error, file_of, keys, run, snapshot, text


def test_stats_sums_each_cache(store, ids):
    assert text("stats", store).splitlines() == [
        f"{store}: 3 entries, 3.0 MiB, built in 1.6 min",
        "NAME     ENTRIES      SIZE     BUILD  YOUNGEST  COMPAT",
        "kernels        1   3.0 MiB     4.0 s    10.0 d  v1",
        "kernels        1   1.2 KiB   1.5 min     2.0 d  v3",
        "plans          1  19.7 KiB  500.0 ms     1.0 h  v2",
    ]
    stats = data("stats", store, "--name", "kernels")
    sizes = [file_of(store, ids[key]).stat().st_size for key in ("old", "middle")]
    assert (stats["entries"], stats["bytes"], stats["build_ns"]) == (2, sum(sizes), 94 * 10**9)
    assert [cache["bytes"] for cache in stats["caches"]] == sizes


def test_ls_has_a_row_for_each_entry(store, ids):
    title, *rows = text("ls", store).splitlines()
    assert title.split() == ["ID", "NAME", "COMPAT", "AGE", "SIZE", "BUILD", "KEY"]
    assert rows[2].split()[1:] == 'kernels v1 10.0 d 3.0 MiB 4.0 s "old"'.split()
    assert [data("show", store, row.split()[0])["id"] for row in rows] == list(ids.values())
    assert data("ls", store)[2]["age_seconds"] == pytest.approx(10 * DAY, rel=0.01)


def test_ls_sorts_by_each_column(store, ids):
    for column, order in {
        "age": "young middle old",
        "name": "middle old young",
        "compat": "old young middle",
        "size": "old young middle",
        "build-time": "middle old young",
    }.items():
        assert keys(store, "--sort", column) == order.split()
        assert keys(store, "--sort", column, "--reverse") == order.split()[::-1]


def test_an_entry_must_pass_every_filter(store, ids):
    for filters, passed in {
        "--name kernels": "middle old",
        "--name kernel": "",
        "--compat v2": "young",
        "--older-than 36h": "middle old",
        "--newer-than 7d": "young middle",
        "--larger-than 10k": "young old",
        "--min-build-time 4s": "middle old",
        "--name kernels --newer-than 7d": "middle",
    }.items():
        assert keys(store, *filters.split()) == passed.split()


def test_looking_leaves_no_trace(store, ids):
    before = snapshot(store)
    for command in "stats", "ls", "verify":
        run(command, store)
    run("show", store, ids["old"])
    run("diff", store, ids["old"], ids["young"], code=1)
    run("copy", store, "elsewhere")
    run("clear", store, "--dry-run")
    assert snapshot(store) == before


def test_show_decodes_the_whole_key(store):
    source = "x" * 10_000
    id = add(store, {"op": "matmul", "shape": (8, 128), "source": source})
    lines = text("show", store, id).splitlines()
    assert lines[:3] == [f"id          {id}", "name        kernels", "compat      v1"]
    assert [line[12:] for line in lines[-3:]] == ['op: "matmul"', "shape: [8,128]", f'source: "{source}"']
    assert source in data("show", store, id)["key"]
    assert max(map(len, text("ls", store).splitlines())) < 160


def test_an_id_may_be_short_or_a_path(store):
    id = add(store, b"key")
    for spelling in id[:4], f" {id.upper()} ", file_of(store, id):
        assert data("show", store, spelling)["id"] == id
    twin = add(store, b"key", compat="v2")
    assert "2 entries start with" in error("show", store, id[:4])
    assert data("show", store, f"{twin[:4]}-{twin[33:39]}")["id"] == twin
    assert "has no entry" in error("show", store, "0" * 32)
    for words in ("show", store), ("show", store, ""), ("diff", store, id):
        assert "an id is missing" in error(*words)


def test_diff_names_what_differs(store):
    key = {"op": "matmul", "shape": (8, 128)}
    first, twin = add(store, key), add(store, key, compat="v2")
    second = add(store, {"op": "matmul", "shape": (8, 256), "fast": True})
    assert text("diff", store, first, second, code=1) == "fast: (absent) -> true\nshape: [8,128] -> [8,256]\n"
    assert data("diff", store, first, twin, code=1) == [{"field": "compat", "first": '"v1"', "second": '"v2"'}]
    assert text("diff", store, first, first) == ""
    assert text("diff", store, add(store, b"a"), add(store, b"\xff"), code=1) == 'key: "a" -> 0xff\n'


def add_sequence(store, *records):
    """Only the C API has tries."""
    ffi = runpy.run_path(Path(__file__).parents[2] / "examples/ffi/share.py")
    kiln, options = (
        ffi["load"](BUILD / "lib/libkilncache.so"),
        ffi["Options"](ctypes.sizeof(ffi["Options"]), b"f", b"1"),
    )
    cache, opened, trie, cursor, ticket = (c_void_p() for _ in range(5))
    assert kiln.kiln_cache_new(byref(options), byref(cache)) == 0
    assert kiln.kiln_store_open(bytes(store), None, byref(opened)) == kiln.kiln_cache_attach(cache, opened) == 0
    assert kiln.kiln_trie_new(cache, None, byref(trie)) == kiln.kiln_cursor_new(trie, byref(cursor)) == 0
    for record in records:
        ffi["check"](kiln, kiln.kiln_cursor_step(cursor, record, c_size_t(len(record)), 0))
    ref = ffi["Ref"]()
    assert kiln.kiln_cursor_acquire(cursor, None, byref(ref), byref(ticket), None) == ffi["KILN_MISS"]
    assert kiln.kiln_ticket_publish(ticket, kiln.kiln_bytes_new(b"code", 4), byref(ref)) == 0
    (id,) = [entry["id"] for entry in data("ls", store) if entry["key"].endswith(f'"{records[-1].decode()}"')]
    return id


def test_a_sequence_of_a_trie_is_shown_and_compared_by_record(store):
    add_, mul = add_sequence(store, b"load", b"add"), add_sequence(store, b"load", b"mul")
    longer = add_sequence(store, b"load", b"add", b"store")
    assert [line[12:] for line in text("show", store, mul).splitlines()[-2:]] == ['record 0: "load"', 'record 1: "mul"']
    assert text("diff", store, add_, mul, code=1) == 'record 1: "add" -> "mul"\n'
    assert text("diff", store, add_, longer, code=1) == 'record 2: (absent) -> "store"\n'
    assert data("copy", store, "image")["copied"] == data("verify", "image")["sound"] == 3


def test_control_characters_are_printed_as_escapes(tmp_path):
    odd = "a\x1b[2J\n\r\x7f\x9bz"
    store = tmp_path / odd
    store.mkdir()
    ids = [add(store, key, name=odd, compat=odd) for key in ({odd: odd}, odd.encode(), b"a\nb", {"plain": 1})]
    commands = [("stats",), ("ls",), ("clear", "--dry-run"), *(("show", id) for id in ids)]
    outputs = [error("ls", store / odd), error("show", store, "0" * 32)]
    for form in (), ("--json",):
        outputs += [text(command, store, *rest, *form) for command, *rest in commands]
        outputs += [text("diff", store, ids[0], other, *form, code=1) for other in ids[1:]]
    assert {character for character in "".join(outputs) if unicodedata.category(character) == "Cc"} == {"\n"}
    assert len(text("ls", store).splitlines()) == 1 + len(ids)
    assert r"a\u{1b}[2J\n\r\u{7f}\u{9b}z" in text("show", store, ids[0])
    assert data("show", store, ids[0])["name"] == odd
