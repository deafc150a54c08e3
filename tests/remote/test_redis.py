"""What only a Redis location has."""

import os
from urllib.parse import quote

import pytest
from peers import new_cache
from servers import HOST, Valkey, ValkeyCluster, make_certificates
from shelves import CHUNK_SIZE

PASSWORD = "p@ss:w/rd=?#& é"
# Takes two chunks, even compressed.
LONG = os.urandom(CHUNK_SIZE)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("guarded"), password=PASSWORD) as server:
        server.command("ACL", "SETUSER", "a@b", "on", ">100%", "~team:*", "+@all", "-@dangerous", "-@admin")
        yield server


def round_trip(location):
    cache = new_cache(location)
    cache.get_or_create("key", lambda: b"value", refresh=True)
    return new_cache(location).get("key") == b"value" and cache.stats().store_errors == 0


@pytest.mark.parametrize("login", [f":{PASSWORD}", f":{quote(PASSWORD, safe='')}", f"default:{PASSWORD}"])
def test_a_password_works_escaped_or_not(guarded, login):
    assert round_trip(f"redis://{login}@{HOST}:{guarded.port}")


def test_a_password_in_a_file_is_read_again_for_each_connection(guarded, tmp_path, capfd):
    def rotate(token):
        guarded.command("ACL", "SETUSER", "pod", "on", "resetpass", f">{token}", "~*", "+@all")
        guarded.command("CLIENT", "KILL", "USER", "pod")
        (tmp_path / "token").write_text(f"{token}\r\n")

    cache = new_cache(f"redis://pod@{HOST}:{guarded.port}?password_file={tmp_path}/token")
    for token in "first", "second":
        rotate(token)
        cache.put(token, b"value")
    assert (cache.stats().store_writes, cache.stats().store_errors) == (2, 0)
    assert not round_trip(f"redis://pod@{HOST}:{guarded.port}?password_file={tmp_path}/missing")
    assert "password_file: No such file" in capfd.readouterr().err
    with pytest.raises(ValueError, match="both a password and a password_file"):
        new_cache(f"redis://pod:first@{HOST}?password_file={tmp_path}/token")


def test_a_user_needs_only_ordinary_commands_on_its_prefix(guarded):
    location = f"redis://a%40b:100%25@{HOST}:{guarded.port}?prefix="
    assert round_trip(f"{location}team:")
    new_cache(f"{location}team:").clear(stores=True)
    assert guarded.keys("team:*") == []
    assert not round_trip(f"{location}others:")


@pytest.mark.parametrize("login, words", [(":mistaken@", "the user or the password is wrong"), ("", "NOAUTH")])
def test_a_failed_login_is_named_without_the_password(guarded, capfd, login, words):
    assert not round_trip(f"redis://{login}{HOST}:{guarded.port}")
    warnings = capfd.readouterr().err
    assert words in warnings and "mistaken" not in warnings


def test_databases_are_apart(valkey, prefix):
    assert round_trip(f"redis://{HOST}:{valkey.port}/3?prefix={prefix}")
    assert [len(valkey.keys(f"{prefix}*", database)) for database in (0, 3)] == [0, 1]
    assert not round_trip(f"redis://{HOST}:{valkey.port}/99")


def test_clear_keeps_to_its_prefix_though_that_looks_like_a_pattern(valkey, prefix):
    ours, longer, matching = (valkey.location(prefix + end) for end in ("[a]*", "[a]*b", "ab"))
    assert all(map(round_trip, (ours, longer, matching)))
    valkey.command("SET", f"{prefix}[a]*{{foreign}}", "value")
    new_cache(ours).clear(stores=True)
    assert [new_cache(location).get("key") for location in (ours, longer, matching)] == [None, b"value", b"value"]
    assert valkey.command("GET", f"{prefix}[a]*{{foreign}}") == b"value"


def test_an_entry_expires_only_on_request_and_from_its_last_use(valkey, prefix):
    location = valkey.location(prefix)
    assert round_trip(location)
    (key,) = valkey.keys(f"{prefix}*")
    assert valkey.command("TTL", key) == -1
    new_cache(f"{location}&expire=1h").put("key", b"value", refresh=True)
    assert 0 < valkey.command("TTL", key) <= 3600
    assert new_cache(f"{location}&expire=7d").get("key") == b"value"
    assert 3600 < valkey.command("TTL", key) <= 7 * 86400


def test_an_entry_of_several_chunks_does_not_depend_on_the_copy_of_its_head(valkey, prefix):
    new_cache(valkey.location(prefix)).put("key", LONG)
    valkey.command("HSET", *valkey.keys(f"{prefix}*"), "head", "damaged")
    assert new_cache(valkey.location(prefix)).get("key") == LONG


def test_a_short_entry_leaves_no_chunk_of_the_long_one_that_it_replaces(valkey, prefix):
    for value in (os.urandom(2 * CHUNK_SIZE), b"short"):
        new_cache(valkey.location(prefix)).put("key", value, refresh=True)
    assert sorted(valkey.command("HKEYS", *valkey.keys(f"{prefix}*"))) == [b"0", b"head", b"size"]


def test_an_entry_that_is_larger_than_maxmemory_is_refused_and_evicts_nothing(tmp_path, capfd):
    with Valkey(tmp_path, "--maxmemory", 5 * CHUNK_SIZE, "--maxmemory-policy", "allkeys-lru") as server:
        cache = new_cache(server.location())
        cache.put("small", b"value")
        cache.put("too large", os.urandom(6 * CHUNK_SIZE))
        assert "larger than the server's maxmemory" in capfd.readouterr().err
        cache.put("large", LONG)
        assert (cache.stats().store_writes, cache.stats().store_errors, len(server.keys())) == (2, 1, 2)


def test_a_user_without_info_stores_an_entry_of_several_chunks(guarded):
    location = f"redis://a%40b:100%25@{HOST}:{guarded.port}?prefix=team:"
    new_cache(location).put("large", LONG)
    assert new_cache(location).erase("large")


def test_a_certificate_from_another_authority_is_refused(valkey_tls, tmp_path, capfd):
    assert not round_trip(f"rediss://{HOST}:{valkey_tls.port}?ca={make_certificates(tmp_path)}")
    assert "certificate" in capfd.readouterr().err


@pytest.mark.parametrize("name", ["valkey", "valkey_tls"])
def test_valkeys_schemes_name_the_same_stores_as_those_of_redis(request, name, prefix):
    location = request.getfixturevalue(name).location(prefix)
    new_cache(location.replace("redis", "valkey", 1)).put("key", b"value")
    assert new_cache(location).get("key") == b"value"


def test_the_nodes_of_a_tls_cluster_may_have_the_certificate_of_the_host_that_was_named(tmp_path, capfd):
    ca = make_certificates(tmp_path, "DNS:localhost")
    with ValkeyCluster(tmp_path, tls=tmp_path) as cluster:
        assert not round_trip(cluster.location())
        assert "certificate" in capfd.readouterr().err
        cache = new_cache(f"rediss://localhost:{cluster.nodes[0].port}?ca={ca}")
        for key in range(30):
            cache.put(key, b"value")
        assert (len(cluster.keys()), cache.stats().store_errors) == (30, 0)
        assert all(node.keys() for node in cluster.nodes)

        # A node whose certificate names neither is refused, and one that names its own address is not.
        for names, is_trusted in [("DNS:other.test", False), (f"IP:{HOST}", True)]:
            other = make_certificates(tmp_path / str(is_trusted), names).parent
            files = "tls-cert-file", other / "server.pem", "tls-key-file", other / "server.key"
            cluster.nodes[1].command("CONFIG", "SET", *files)
            cluster.nodes[1].ca = other / "ca.pem"
            (both := other / "both.pem").write_text(ca.read_text() + (other / "ca.pem").read_text())
            cache = new_cache(f"rediss://localhost:{cluster.nodes[0].port}?ca={both}")
            assert all(cache.get(key) for key in range(30)) == is_trusted


def test_a_cluster_spreads_entries_and_any_node_leads_to_them(valkey_cluster, prefix):
    cache = new_cache(valkey_cluster.location(prefix))
    for key in range(30):
        cache.put(key, b"value")
    for node in valkey_cluster.nodes:
        assert node.keys(f"{prefix}*")
        cache = new_cache(node.location(prefix))
        assert all(cache.get(key) == b"value" for key in range(30))


def test_an_entry_is_read_and_written_at_each_stage_of_its_slots_migration(tmp_path):
    with ValkeyCluster(tmp_path) as cluster:
        cache = new_cache(cluster.location())
        cache.put("key", b"first")
        (key,) = cluster.keys()
        source, target, third = sorted(cluster.nodes, key=lambda node: node.keys(), reverse=True)
        slot = source.command("CLUSTER", "KEYSLOT", key)
        source_id, target_id = (node.command("CLUSTER", "MYID") for node in (source, target))

        def read():
            cache.clear()
            return cache.get("key")

        def rebuild(value):
            assert cache.erase("key")
            cache.get_or_create("key", lambda: value)
            return read() == value

        target.command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        assert read() == b"first"
        source.command("MIGRATE", HOST, target.port, key, 0, 60_000)
        assert read() == b"first"
        assert rebuild(b"second")
        for node in (target, source, third):
            node.command("CLUSTER", "SETSLOT", slot, "NODE", target_id)
        assert read() == b"second"
        assert rebuild(LONG)
        assert (target.keys(), cache.stats().store_errors) == ([key], 0)
