"""Keys that have dependencies, and so a manifest and variants."""

import shutil
from pathlib import Path

import pytest
from operating import DAY, add, add_variant, cache, data, error, file_of, flip_last_bit, hits, run, set_age, text


@pytest.fixture
def variants(store):
    """a, b and c, which were last used 3, 2 and 1 days ago."""
    found = {device: add_variant(store, device) for device in "abc"}
    for days, id in zip((3, 2, 1), found.values(), strict=True):
        set_age(file_of(store, id), days * DAY)
    return found


@pytest.fixture
def manifest(store, variants):
    return data("show", store, variants["a"])["manifest"]


def listed(store, manifest):
    return [entry["id"] for entry in data("show", store, manifest)["entries"]]


def files(store):
    return list(Path(store).rglob("*.kiln"))


def assert_consistent(store, **environment):
    for path in files(store):
        set_age(path, DAY)
    assert data("verify", store, **environment)["flaws"] == []


def test_variants_are_entries_and_a_manifest_only_takes_room(store, variants, manifest):
    add(store, b"plain")
    rows = data("ls", store)
    assert [row["manifest"] for row in rows] == [None, manifest, manifest, manifest]
    stats = data("stats", store)
    assert (stats["entries"], stats["manifests"], stats["build_ns"]) == (4, 1, 4 * 10**9)
    assert stats["bytes"] == sum(path.stat().st_size for path in files(store))
    oldest = sum(file_of(store, id).stat().st_size for id in (manifest, variants["a"]))
    assert data("stats", store, "--older-than", "60h")["bytes"] == oldest
    assert text("verify", store).startswith("4 entries sound")


def test_show_and_diff_tell_variants_apart_by_their_dependencies(store, tmp_path):
    ids, header = [], tmp_path / "tile.h"
    for source in "16", "32":
        header.write_text(source)
        with cache(store).acquire(b"kernel", roots=[tmp_path]) as ticket:
            ticket.depends_on_file(header)
            ticket.depends_on_variable("UNSET\x1b")
            ticket.publish(b"code")
        ids += {entry["id"] for entry in data("ls", store)} - {*ids}
    old, new = (data("show", store, id)["dependencies"][0]["digest"][:8] for id in ids)
    file, variable = "file tile.h (in root 0)", r"-         variable UNSET\u{1b}"
    assert text("show", store, ids[0]).splitlines()[-2:] == [f"depends on  {old}  {file}", f"{'':12}{variable}"]
    assert text("diff", store, *ids, code=1) == f"{file}: {old} -> {new}\n"
    assert text("show", store, data("show", store, ids[0])["manifest"]).splitlines()[-5:] == [
        f"lists       {ids[1][:12]}-{ids[1][33:39]}",
        f"{'':14}{new}  {file}",
        f"{'':12}{ids[0][:12]}-{ids[0][33:39]}",
        f"{'':14}{old}  {file}",
        f"all need    {variable}",
    ]


def test_repair_strikes_what_is_gone_or_damaged_from_the_manifest(store, variants, manifest):
    file_of(store, variants["a"]).unlink()
    assert text("verify", store).endswith("0 damaged; 1 stale, which --repair mends\n")
    damaged = file_of(store, variants["b"])
    damaged.write_bytes(flip_last_bit(damaged.read_bytes()))
    assert text("verify", store, "--repair").endswith("1 damaged and removed; 1 stale and mended\n")
    assert (listed(store, manifest), hits(store, "abc")) == ([variants["c"]], "c")
    assert_consistent(store)


@pytest.mark.parametrize("is_lost", [True, False])
def test_repair_removes_the_entries_of_a_lost_or_damaged_manifest_unless_they_are_new(
    store, variants, manifest, is_lost
):
    path = file_of(store, manifest)
    path.unlink() if is_lost else path.write_bytes(flip_last_bit(path.read_bytes()))
    set_age(file_of(store, variants["c"]), 0)
    assert text("verify", store, code=int(not is_lost)).count("no manifest lists it") == 2
    assert data("verify", store, "--repair")["repaired"]
    assert files(store) == [file_of(store, variants["c"])]


def test_repair_spares_the_entries_of_a_manifest_in_a_newer_format(store, variants, manifest):
    path = file_of(store, manifest)
    path.write_bytes(path.read_bytes()[:8] + b"\4\0\0\0\xfb\xff\xff\xff" + path.read_bytes()[16:])
    run("verify", store, "--repair")
    assert len(files(store)) == 4


@pytest.mark.parametrize(
    ("options", "kept"), [("--older-than 60h", "bc"), ("--max-entries 1", "c"), ("--newer-than 36h", "ab")]
)
def test_prune_keeps_the_manifest_of_what_it_keeps_however_old(store, variants, manifest, options, kept):
    set_age(file_of(store, manifest), 100 * DAY)
    assert data("prune", store, *options.split(), "--dry-run")["removed"] == 3 - len(kept)
    assert len(listed(store, manifest)) == 3
    assert data("prune", store, *options.split())["removed"] == 3 - len(kept)
    assert listed(store, manifest) == [variants[device] for device in reversed(kept)]
    assert hits(store, "abc") == kept


def test_a_budget_counts_the_manifest(store, variants):
    size = data("stats", store)["bytes"]
    assert [data("prune", store, "--max-size", f"{limit}B")["removed"] for limit in (size, size - 1)] == [0, 1]


@pytest.mark.parametrize("words", ["clear", "prune --max-entries 0", "prune --name kernels"])
@pytest.mark.parametrize("gone", ["", "abc"])
def test_a_manifest_goes_with_its_last_entry(store, variants, words, gone):
    for device in gone:
        file_of(store, variants[device]).unlink()
    assert len(data("ls", store)) == data(*words.split(), store)["removed"] == 3 - len(gone)
    assert files(store) == []


def test_without_the_secret_a_signed_manifest_keeps_its_signature(store):
    for device in "abc":
        add_variant(store, device, secret="s")
    run("copy", store, "image", "--name", "kernels")
    run("prune", store, "--max-entries", "2")
    assert "needs its KILN_SECRET" in text("verify", store, "--repair")
    assert data("verify", store, "--repair", KILN_SECRET="s")["repaired"]
    assert_consistent(store, KILN_SECRET="s")
    add_variant(store, "d", secret="s")
    assert "set KILN_SECRET" in run("copy", store, "image", code=2).stderr
    assert hits("image", "abcd", secret="s") == "abc"
    run("copy", store, "image", KILN_SECRET="s")
    assert (hits(store, "abcd", secret="s"), hits("image", "abcd", secret="s")) == ("bcd", "abcd")


def test_prune_does_not_sign_a_manifest_that_was_not_signed(store, variants, manifest):
    run("prune", store, "--max-entries", "2", KILN_SECRET="s")
    assert manifest in [flaw["id"] for flaw in data("verify", store, code=1, KILN_SECRET="s")["flaws"]]


def test_a_filtered_copy_lists_what_it_copied_and_the_next_adds_to_that(store, variants, manifest):
    assert data("copy", store, "image", "--newer-than", "36h")["copied"] == 1
    assert listed("image", manifest) == [variants["c"]]
    add_variant("image", "d")
    done = data("copy", store, "image")
    assert (done["copied"], done["already_there"], hits("image", "abcd")) == (2, 1, "abcd")
    assert_consistent("image")


@pytest.mark.parametrize("direction", [1, -1])
def test_copy_joins_an_entry_without_dependencies_to_the_variants_of_its_key(store, tmp_path, direction):
    plain = tmp_path / "plain"
    add(plain, b"kernel", b"plain"), add_variant(store, "a")
    source, target = (store, plain)[::direction]
    assert [data("copy", source, target)["copied"] for _ in range(2)] == [1, 0]
    assert hits(target, "az") == "ap"
    assert_consistent(target)


def test_copy_drops_nothing_from_a_full_manifest(store, variants, manifest):
    for number in range(63):
        with cache("image").acquire(b"kernel") as ticket:
            ticket.depends_on_guard(bytes([number]))
            ticket.publish(b"theirs")
    before, done = listed("image", manifest), data("copy", store, "image")
    assert (done["copied"], done["left_out"]) == (1, 2)
    assert listed("image", manifest) == [*before, variants["c"]]


def test_copy_leaves_damaged_and_unlisted_variants_behind(store, variants, manifest):
    shutil.copy(file_of(store, variants["a"]), file_of(store, variants["b"]))
    run("copy", store, "image", code=1)
    assert hits("image", "abc") == "ac"
    assert_consistent("image")
    file_of(store, manifest).write_bytes(flip_last_bit(file_of(store, manifest).read_bytes()))
    assert "checksum is wrong" in error("show", store, manifest)
    assert (data("copy", store, "second", code=1)["left_out"], files("second")) == (2, [])


@pytest.mark.parametrize("target", ["image", "store"])
def test_copy_signs_variants_and_their_manifest(store, variants, target):
    sign = ["copy", store, target, "--sign"]
    assert [data(*sign, *more, KILN_SECRET="s")["copied"] for more in (["--older-than", "60h"], [], [])] == [1, 2, 0]
    assert hits(target, "abc", secret="s") == "abc"
    assert_consistent(target, KILN_SECRET="s")
