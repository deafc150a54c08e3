"""A server that stalls, drips, resets, truncates, refuses or dies costs builds, and never a result.

A stall here never ends by itself, so a call that returns has kept its deadline.
"""

import contextlib
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from clouds import Azurite, Gcs, MinIO, Nginx
from faults import OBJECT_STORES, VALUE, assert_recovers, compile_c, new_cache, warm_cache, wide
from proxy import Proxy, reset, s3_error
from servers import HOST, SeaweedFS, Valkey, free_ports, until
from support import BUILD, ROOT

from kilncache import Reason

SHORT_TIMEOUT = "&timeout=400ms"


@pytest.fixture(params=["valkey", "seaweedfs", *wide(*OBJECT_STORES[1:])])
def proxy(request):
    with Proxy(request.getfixturevalue(request.param)) as proxy:
        yield proxy


@pytest.fixture(scope="module", params=[Valkey, SeaweedFS, *wide(MinIO, Azurite, Gcs, Nginx)])
def own_server(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("own")) as server:
        yield server


def warm_through(proxy, prefix, settings=""):
    """The entry is written directly, so that a short timeout does not cover that."""
    warm_cache(proxy.server.location(prefix))
    return new_cache(proxy.location(prefix) + settings)


def assert_unavailable(cache):
    """Lookups build, and the failure counts as an error: not as a plain miss, nor as damage."""
    events, before = [], cache.stats()
    cache.on_event(events.append)
    assert cache.get_or_create("key", lambda: b"built") == b"built"
    cache.on_event(None)
    assert [event.reason for event in events] == [Reason.STORE_UNAVAILABLE]
    assert cache.stats().store_errors > before.store_errors
    assert cache.stats().store_rejections == before.store_rejections


def test_a_miss_is_not_an_error(proxy, prefix):
    cache = new_cache(proxy.location(prefix))
    assert cache.get_or_create("key", lambda: VALUE) == VALUE
    assert (cache.stats().misses, cache.stats().store_errors, cache.stats().store_writes) == (1, 0, 1)


def test_a_stopped_server_costs_a_build_and_is_used_again_once_it_runs(own_server, prefix):
    warm_cache(own_server.location(prefix))
    cache = new_cache(own_server.location(prefix) + SHORT_TIMEOUT)
    own_server.process.send_signal(signal.SIGSTOP)
    try:
        os.waitpid(own_server.process.pid, os.WUNTRACED)
        assert_unavailable(cache)
    finally:
        own_server.process.send_signal(signal.SIGCONT)
    until(lambda: cache.get("key") == VALUE)


def test_a_silent_server_costs_one_timeout_for_many_lookups(proxy, prefix):
    cache = new_cache(proxy.location(prefix) + "&timeout=1s")
    proxy.answer = lambda request: b""
    for key in range(100):
        assert cache.get_or_create(key, lambda: b"built") == b"built"
    assert sum(not request.is_probe for request in proxy.requests) == 1
    assert cache.stats().store_errors >= 100


def test_a_server_that_stalls_on_a_write_does_not_hold_up_the_builder(proxy, prefix):
    cache = new_cache(proxy.location(prefix) + "&timeout=1s")
    proxy.answer = lambda request: b"" if len(request.data) > len(VALUE) else None
    assert cache.get_or_create("key", lambda: VALUE) == VALUE
    assert (cache.stats().store_errors, cache.stats().store_writes) == (1, 0)
    assert new_cache(proxy.server.location(prefix)).get("key") is None


def test_a_dripping_answer_does_not_put_off_the_deadline(proxy, prefix):
    def drip(client, data):
        for byte in data:
            client.sendall(bytes([byte]))
            if proxy.closing.wait(0.05):
                return

    cache = warm_through(proxy, prefix, SHORT_TIMEOUT)
    proxy.deliver = drip
    assert_unavailable(cache)


def test_a_slow_but_steady_answer_may_outlast_the_timeout(proxy, prefix):
    def throttle(client, data):
        client.sendall(data)
        proxy.closing.wait(len(data) / 2e6)

    new_cache(proxy.server.location(prefix), compress=False).put("large", VALUE * 14)
    proxy.deliver = throttle
    assert new_cache(proxy.location(prefix) + "&timeout=1s").get("large") == VALUE * 14


def resets(client, data):
    reset(client)


def truncates(client, data):
    client.sendall(data[: len(data) // 2])
    raise ConnectionError


def garbles(client, data):
    client.sendall(b"\xff\x00 neither protocol\r\n\r\n")


def promises_too_much(client, data):
    is_http = data.startswith(b"HTTP")
    client.sendall((b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" if is_http else b"*2\r\n$%d\r\n") % 2**60)
    raise ConnectionError


@pytest.mark.parametrize("fault", [resets, truncates, garbles, promises_too_much])
def test_a_broken_answer_opens_the_breaker_and_leaves_the_entry(proxy, prefix, fault):
    cache = warm_through(proxy, prefix)
    proxy.deliver = fault
    assert_unavailable(cache)
    assert len(proxy.requests) == 2, "one more try on a new connection, and nothing for the claim or the write"
    proxy.heal()
    until(lambda: cache.get("key") == VALUE)
    assert_recovers(cache)


@pytest.mark.parametrize("lost", range(5))
def test_one_lost_answer_at_any_step_of_a_build_is_made_good(proxy, prefix, lost):
    def deliver(client, data):
        if len(proxy.requests) == lost + 1:
            reset(client)
        client.sendall(data)

    proxy.deliver = deliver
    cache = new_cache(proxy.location(prefix))
    assert cache.get_or_create("key", lambda: VALUE) == VALUE
    until(lambda: len(proxy.requests) > lost + 1)
    assert (cache.get("key"), cache.stats().store_errors) == (VALUE, 0)


def busy(request):
    return s3_error(503, "SlowDown") if request.path else b"-LOADING the dataset\r\n"


def test_a_busy_answer_is_retried(proxy, prefix):
    cache = warm_through(proxy, prefix)
    proxy.answer = lambda request: busy(request) if len(proxy.requests) <= 2 else None
    assert (cache.get("key"), cache.stats().store_errors) == (VALUE, 0)


def test_a_server_that_stays_busy_is_left_alone_for_a_while(proxy, prefix):
    cache = warm_through(proxy, prefix)
    proxy.answer = busy
    assert_unavailable(cache)
    assert len(proxy.requests) == 4
    proxy.heal()
    assert_recovers(cache)


def test_every_call_is_right_when_the_server_is_killed_and_it_is_used_again_after_a_restart(own_server, prefix):
    cache, done = new_cache(own_server.location(prefix)), threading.Event()

    def run(number):
        while not done.wait(0.005):
            number += 1
            value = b"%d " % (number % 50) * 10_000
            assert cache.get_or_create(number % 50, lambda value=value: value) == value

    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        stack.callback(done.set)
        runs = [pool.submit(run, 10 * thread) for thread in range(4)]
        until(lambda: cache.stats().store_hits >= 10)
        own_server.kill()
        until(lambda: cache.stats().store_errors >= 100)
    for finished in runs:
        finished.result()
    own_server.start()
    assert_recovers(cache)


def test_a_restart_between_two_lookups_costs_no_error(tmp_path):
    with Valkey(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as server:
        cache = warm_cache(server.location())
        server.kill()
        server.start()
        assert (cache.get("key"), cache.stats().store_errors) == (VALUE, 0)


def test_a_full_valkey_still_serves_hits(tmp_path):
    with Valkey(tmp_path) as server:
        cache = warm_cache(server.location())
        server.command("CONFIG", "SET", "maxmemory", 1)
        assert cache.get_or_create("other", lambda: VALUE) == VALUE
        assert cache.stats().store_errors > 0
        assert cache.get("key") == VALUE
        assert len(server.keys()) == 1
        server.command("CONFIG", "SET", "maxmemory", 0)
        assert_recovers(cache)


def test_a_user_without_permission_is_an_error_until_it_has_the_documented_ones(tmp_path):
    with Valkey(tmp_path) as server:
        server.command("ACL", "SETUSER", "jit", "on", ">password")
        cache = new_cache(server.location().replace("://", "://jit:password@"))
        assert_unavailable(cache)
        lines = (ROOT / "docs/operations.md").read_text().splitlines()
        rules = [rule for line in lines if "+hmget" in line or "+eval" in line for rule in line.split()]
        server.command("ACL", "SETUSER", "jit", *(rule for rule in rules if rule[0] in "~+"))
        assert_recovers(cache)
        cache.clear(stores=True)
        assert server.keys() == []


def test_writes_follow_an_address_from_a_demoted_primary_to_the_new_one(valkey, prefix, tmp_path):
    with Valkey(tmp_path) as old, Proxy(old) as address:
        cache = warm_cache(address.location(prefix))
        old.command("REPLICAOF", HOST, valkey.port)
        address.server = valkey
        assert_recovers(cache)


def test_a_port_without_a_server_is_an_error():
    (port,) = free_ports(1)
    assert_unavailable(new_cache(f"redis://{HOST}:{port}"))
    assert_unavailable(new_cache(f"s3://bucket?endpoint=http://{HOST}:{port}"))


@pytest.fixture(scope="module")
def c_host(tmp_path_factory):
    library = BUILD / "lib"
    options = f"-I{ROOT}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lkilncache"
    return compile_c("host.c", tmp_path_factory.mktemp("host") / "host", *options)


@pytest.mark.parametrize("name", ["valkey", "valkey_tls", "seaweedfs", "seaweedfs_tls"])
def test_a_write_to_a_closed_connection_raises_no_sigpipe_in_a_c_host(request, name, c_host, prefix):
    server = request.getfixturevalue(name.replace("seaweedfs_tls", "seaweedfs"))
    location = server.location(prefix)
    if name == "seaweedfs_tls":
        location = location.replace(server.endpoint, server.tls_endpoint) + f"&ca={server.ca}"
    assert subprocess.run([c_host, location], timeout=120).returncode == 0
