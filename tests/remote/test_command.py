"""The command on servers. tests/cli has what does not depend on the kind of store."""

import random

import pytest
from operating import add, add_variant, cache, data, error, flip_last_bit, hits, keys, run, text
from servers import HOST, Valkey, ValkeyCluster, free_ports
from shelves import BucketShelf, ValkeyShelf

KINDS = ["valkey", "valkey_cluster", "seaweedfs", "azurite", "gcs", "nginx"]


def shelf_on(server, prefix):
    return (ValkeyShelf if isinstance(server, Valkey | ValkeyCluster) else BucketShelf)(server, prefix)


def name_of(shelf, id):
    (name,) = [name for name in shelf.names() if id[:32] in name]
    return name


@pytest.fixture(params=KINDS)
def shelf(request, prefix):
    return shelf_on(request.getfixturevalue(request.param), prefix)


@pytest.fixture
def ids(shelf):
    """The oldest first."""
    return [
        add(shelf.location, {"shape": (8, 128)}, random.randbytes(100_000), cost=30),
        add(shelf.location, {"shape": (8, 256)}, b"value"),
        add(shelf.location, b"plan", b"value", name="plans", compat="v2"),
    ]


def listed(shelf, *options):
    return [entry["id"] for entry in data("ls", shelf.location, *options)]


def test_stats_ls_show_and_diff(shelf, ids):
    stats = data("stats", shelf.location)
    assert (stats["entries"], stats["build_ns"], len(stats["caches"])) == (3, 32 * 10**9, 2)
    assert 100_000 < stats["bytes"] < 101_000
    assert listed(shelf) == listed(shelf, "--newer-than", "1h") == ids[::-1]
    assert listed(shelf, "--larger-than", "50k") == listed(shelf, "--min-build-time", "10s") == ids[:1]
    assert "shape: [8,128]" in text("show", shelf.location, ids[0][:8])
    assert text("diff", shelf.location, *ids[:2], code=1) == "shape: [8,128] -> [8,256]\n"


def test_verify_finds_and_removes_damage(shelf, ids):
    run("verify", shelf.location)
    flipped, cut = name_of(shelf, ids[0]), name_of(shelf, ids[1])
    shelf.write(flipped, flip_last_bit(shelf.read(flipped)))
    shelf.write(cut, shelf.read(cut)[:50])
    assert data("verify", shelf.location, code=1)["damaged"] == 2
    run("verify", shelf.location, "--repair")
    assert listed(shelf) == ids[2:]


def test_prune_and_clear_remove_only_entries(shelf, ids):
    foreign = [f"{shelf.prefix}/notes", name_of(shelf, ids[0]) + ".bak"]
    for name in foreign:
        shelf.write(name, b"precious")
    neighbour = shelf_on(shelf.server, f"{shelf.prefix}/inner").location
    add(neighbour, b"theirs")
    assert data("prune", shelf.location, "--older-than", "7d")["removed"] == 0
    assert data("clear", shelf.location, "--dry-run")["removed"] == 3
    run("prune", shelf.location, "--max-size", "50k")
    assert listed(shelf) == [ids[2], ids[1]]
    run("prune", shelf.location, "--name", "plans", "--compat", "v2")
    assert listed(shelf) == [ids[1]]
    with cache(shelf.location).acquire(b"in flight") as ticket:
        assert data("clear", shelf.location)["removed"] == 1
        ticket.publish(b"value")
    assert (keys(shelf.location), keys(neighbour)) == (["in flight"], ["theirs"])
    assert [shelf.read(name) for name in foreign] == [b"precious"] * 2


def test_copies_between_all_kinds_hit(request, prefix, tmp_path):
    servers = [shelf_on(request.getfixturevalue(kind), prefix).location for kind in [*KINDS, "valkey_tls"]]
    stores = [tmp_path / "first", *servers, tmp_path / "last"]
    values, job = [bytes([number]) * (3 << 20 if number == 0 else 100) for number in range(40)], cache(stores[0])
    for number, value in enumerate(values):
        job.put(number, value)
    for source, target in zip(stores, stores[1:], strict=False):
        assert [data("copy", source, target)["copied"] for _ in range(2)] == [len(values), 0]
        job = cache(target)
        assert [job.get(number) for number in range(len(values))] == values


def test_variants_are_merged_pruned_and_cleared_with_their_manifest(shelf, tmp_path):
    add_variant(shelf.location, "a", b"a" + random.randbytes(100_000))
    add_variant(shelf.location, "b"), add_variant(tmp_path, "c")
    assert data("copy", tmp_path, shelf.location)["copied"] == 1
    assert (len(listed(shelf)), hits(shelf.location, "abc")) == (3, "abc")
    assert data("prune", shelf.location, "--larger-than", "50k")["removed"] == 1
    assert (data("verify", shelf.location)["flaws"], hits(shelf.location, "abc")) == ([], "bc")
    assert (data("clear", shelf.location)["removed"], shelf.names()) == (2, [])


def test_a_hit_on_a_variant_puts_off_its_own_expiry_and_its_manifests(valkey, prefix):
    location = valkey.location(prefix)
    unused, _ = (add_variant(f"{location}&expire=1h", device) for device in "ab")
    assert hits(f"{location}&expire=7d", "b") == "b"
    names = ValkeyShelf(valkey, prefix).names()
    assert len(names) == 3
    assert all((valkey.command("TTL", name) <= 3600) == (unused[:32] in name) for name in names)


def test_copy_signs_what_a_server_has_unsigned(shelf, ids):
    assert data("verify", shelf.location, code=1, KILN_SECRET="s")["damaged"] == 3
    assert data("copy", shelf.location, shelf.location, "--sign", KILN_SECRET="s")["copied"] == 3
    run("verify", shelf.location, KILN_SECRET="s")
    assert cache(shelf.location, secret="s").get({"shape": (8, 256)}) == b"value"


@pytest.mark.parametrize("location", ["redis://{}", "s3://bucket?endpoint=http://{}"])
def test_a_dead_server_is_an_error(location, tmp_path):
    dead = location.format(f"{HOST}:{free_ports(1)[0]}")
    assert "refused" in error("stats", dead)
    error("copy", dead, tmp_path / "image")
    assert not (tmp_path / "image").exists()


def test_a_mistyped_bucket_is_an_error(seaweedfs):
    assert "kilm" in error("ls", f"s3://kilm?endpoint={seaweedfs.endpoint}")


def test_a_password_is_never_printed(tmp_path):
    with Valkey(tmp_path, password="sesame") as server:
        right, wrong = (f"redis://:{password}@{HOST}:{server.port}" for password in ("sesame", "sesame2"))
        outputs = [text(command, right, *form) for command in ("stats", "clear") for form in ((), ("--json",))]
        outputs += [error("ls", wrong), error("show", right), error("show", right, "00")]
    assert "sesame" not in "".join(outputs)


def findings(location, code=0, **variables):
    return {check["check"]: check for check in data("doctor", location, code=code, **variables)["checks"]}


def test_doctor_finds_a_sound_store_sound_and_leaves_nothing(shelf):
    notes = [name for name, check in findings(shelf.location).items() if check["result"] != "ok" and name != "latency"]
    assert notes == (["claims"] if shelf.location.startswith("http") else [])
    assert (
        shelf.server.keys(f"{shelf.prefix}*") if isinstance(shelf, ValkeyShelf) else shelf.server.objects(shelf.prefix)
    ) == []


def test_doctor_says_what_is_wrong_and_what_to_do(seaweedfs, tmp_path):
    untrusted = seaweedfs.location().replace(seaweedfs.endpoint, seaweedfs.tls_endpoint)
    for location, variables, advice in [
        (f"redis://{HOST}:{free_ports(1)[0]}", {}, "that the server runs"),
        (f"s3://kilm?endpoint={seaweedfs.endpoint}", {}, "create the bucket"),
        (untrusted, {}, "?ca="),
        (seaweedfs.location(), {"AWS_SECRET_ACCESS_KEY": "mistaken"}, "Check the credentials"),
        (seaweedfs.location(), {"AWS_SECRET_ACCESS_KEY": ""}, "no credentials were found"),
    ]:
        assert advice in findings(location, code=1, **variables)["read"]["detail"]
    with Valkey(tmp_path, "--maxmemory", 1) as full:
        assert findings(full.location(), code=1)["write"]["result"] == "failed"
