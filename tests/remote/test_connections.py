"""Pooled connections: who shares them, and which are not used again."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from faults import VALUE, new_cache, warm_cache
from peers import FORK
from proxy import Proxy
from servers import HOST, Valkey, until

import kilncache


@pytest.fixture(params=["valkey", "seaweedfs"])
def proxy(request):
    with Proxy(request.getfixturevalue(request.param)) as proxy:
        yield proxy


def miss_from(server):
    """A sound answer to a read, so that only its timing shows that it is to no request."""
    return b"*2\r\n$-1\r\n$-1\r\n" if isinstance(server, Valkey) else b"HTTP/1.1 404 No\r\nContent-Length: 0\r\n\r\n"


def assert_hits(cache):
    assert (cache.get("key"), cache.stats().store_errors) == (VALUE, 0)


def test_bytes_that_arrive_on_an_idle_connection_are_not_taken_for_an_answer(proxy, prefix):
    cache = warm_cache(proxy.location(prefix))
    proxy.clients[-1].sendall(miss_from(proxy.server))
    assert_hits(cache)
    assert len(proxy.clients) == 2


def test_bytes_that_follow_an_answer_are_not_taken_for_the_next(proxy, prefix):
    cache = warm_cache(proxy.location(prefix))
    answers = [miss_from(proxy.server) * 2]
    proxy.answer = lambda request: answers.pop() if answers else None
    assert cache.get("absent") is None
    assert_hits(cache)
    assert len(proxy.clients) == 2


def test_a_connection_that_gave_a_reply_of_the_wrong_form_is_not_used_again(valkey, prefix):
    with Proxy(valkey) as proxy:
        cache = warm_cache(proxy.location(prefix))
        proxy.answer = lambda request: b"+OK\r\n"
        assert cache.get("key") is None
        proxy.heal()
        assert cache.get("key") == VALUE
        assert len(proxy.clients) == 2


def test_a_connection_with_half_an_answer_to_come_is_not_used_again(seaweedfs, prefix):
    with Proxy(seaweedfs) as proxy:
        cache = warm_cache(proxy.location(prefix))
        # As from an endpoint that ignores the range, and sends a whole entry where only its head is wanted.
        answers = [b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n" + bytes(50_000)]
        proxy.answer = lambda request: answers.pop() if answers else None
        cache.put("key", VALUE)
        assert_hits(cache)
        assert len(proxy.clients) == 2


def test_a_connection_that_was_dropped_without_a_word_while_idle_costs_no_error(proxy, prefix):
    cache = warm_cache(proxy.location(prefix) + "&timeout=3s")
    proxy.forgotten.update(proxy.clients)
    # Idleness is nothing but time.
    time.sleep(1)
    assert_hits(cache)
    assert len(proxy.clients) == 2


@pytest.mark.parametrize("name", ["valkey", "valkey_tls"])
def test_a_connection_that_the_server_closed_while_idle_costs_no_error(request, name, prefix):
    server = request.getfixturevalue(name)
    cache = warm_cache(server.location(prefix))
    assert server.command("CLIENT", "KILL", "TYPE", "normal") > 0
    assert_hits(cache)


def test_caches_that_each_open_one_location_share_a_connection_until_the_last_is_gone(proxy, prefix):
    caches = [warm_cache(proxy.location(prefix))]
    caches += [new_cache(proxy.location(prefix), read_only=True) for _ in range(20)]
    assert all(cache.get("key") == VALUE for cache in caches)
    (client,) = proxy.clients
    caches.clear()
    until(lambda: client.fileno() == -1)


def test_a_child_that_opens_its_parents_location_has_a_connection_of_its_own(proxy, prefix):
    cache = warm_cache(proxy.location(prefix))
    child = FORK.Process(target=lambda: assert_hits(new_cache(proxy.location(prefix))))
    child.start()
    child.join()
    assert_hits(cache)
    assert (child.exitcode, len(proxy.clients)) == (0, 2)


def test_a_login_is_not_lent_to_a_store_with_another(tmp_path):
    with Valkey(tmp_path, password="right") as server:
        cache = warm_cache(server.location().replace("://", "://:right@"))
        for login in ("", ":wrong@", "other:right@"):
            assert new_cache(server.location().replace("://", f"://{login}")).get("key") is None
        assert_hits(cache)


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_keys_are_not_lent_to_a_store_with_others(seaweedfs, prefix, monkeypatch, variable):
    cache = warm_cache(seaweedfs.location(prefix))
    monkeypatch.setenv(variable, "wrong")
    assert new_cache(seaweedfs.location(prefix)).get("key") is None
    assert_hits(cache)


@pytest.mark.parametrize("options", [{}, {"password": "word"}, {"tls": True}], ids=["plain", "password", "tls"])
def test_threads_take_turns_on_the_one_connection_that_a_full_server_gave(tmp_path, options):
    with Valkey(tmp_path, **options) as server:
        cache = warm_cache(server.location().replace("://", f"://:{server.password}@" if server.password else "://"))
        server.command("CONFIG", "SET", "maxclients", 1)
        barrier = threading.Barrier(8)

        def run(thread):
            barrier.wait()
            for key in range(10):
                cache.put((thread, key), VALUE)

        with ThreadPoolExecutor(barrier.parties) as pool:
            list(pool.map(run, range(barrier.parties)))
        assert (cache.stats().store_writes, cache.stats().store_errors) == (81, 0)


def test_a_full_server_is_named_as_such_and_is_used_once_it_has_room(tmp_path, capfd):
    with Valkey(tmp_path, password="word") as server:
        location = f"redis://:word@{HOST}:{server.port}"
        occupant = warm_cache(location)
        server.command("CONFIG", "SET", "maxclients", 1)
        cache = kilncache.Cache("faults", compat="1", store=f"{location}?timeout=200ms")
        assert cache.get("key") is None
        assert "limit of clients" in capfd.readouterr().err
        del occupant
        until(lambda: cache.get("key") == VALUE)
