"""What stops requests to a server, and what lets them through again."""

import os
import signal

import pytest
from faults import VALUE, assert_recovers, new_cache, warm_cache
from proxy import Proxy, s3_error
from servers import Valkey, until

TIMEOUT = "&timeout=1s"
# Without a probe, the breaker stays open for 10 s after that timeout.
BEFORE_THE_PAUSE_ENDS = 8


@pytest.fixture(params=["valkey", "seaweedfs"])
def proxy(request):
    with Proxy(request.getfixturevalue(request.param)) as proxy:
        yield proxy


def probes(proxy):
    return sum(request.is_probe for request in proxy.requests)


def test_only_probes_go_to_a_silent_server_and_the_first_that_is_answered_ends_the_pause(proxy, prefix):
    warm_cache(proxy.server.location(prefix))
    cache, other = (new_cache(proxy.location(prefix) + TIMEOUT) for _ in range(2))
    proxy.answer = lambda request: b""
    until(lambda: cache.get("key") is None and other.get("key") is None and probes(proxy), BEFORE_THE_PAUSE_ENDS)
    assert len(proxy.requests) - probes(proxy) == 1
    proxy.heal()
    until(lambda: cache.get("key") == VALUE, BEFORE_THE_PAUSE_ENDS)
    assert [request.is_probe for request in proxy.requests[-2:]] == [True, False]
    assert other.get_or_create("other", lambda: VALUE) == VALUE
    assert other.stats().store_writes == 1


def test_a_probe_gets_through_tls(tmp_path):
    with Valkey(tmp_path, tls=True) as server:
        warm_cache(server.location())
        cache = new_cache(server.location() + TIMEOUT)
        server.process.send_signal(signal.SIGSTOP)
        os.waitpid(server.process.pid, os.WUNTRACED)
        assert cache.get("key") is None
        server.process.send_signal(signal.SIGCONT)
        until(lambda: cache.get("key") == VALUE, BEFORE_THE_PAUSE_ENDS)
        assert b"cmdstat_ping:calls=" in server.command("INFO", "commandstats")


def test_a_server_that_answers_only_probes_is_not_believed_twice(valkey, prefix):
    with Proxy(valkey) as proxy:
        proxy.answer = lambda request: None if request.is_probe else b""
        cache = new_cache(proxy.location(prefix) + "&timeout=300ms")
        until(lambda: cache.get("key") is None and len(proxy.requests) - probes(proxy) == 3)
        assert probes(proxy) <= 1


def refuses(request):
    return s3_error(400, "EntityTooLarge") if request.path else b"-OOM command not allowed\r\n"


def is_busy(request):
    return s3_error(500, "InternalError") if request.path else b"-TRYAGAIN later\r\n"


def hangs_up(request):
    raise ConnectionError


@pytest.mark.parametrize("refusal", [refuses, is_busy, hangs_up])
def test_a_write_that_is_refused_does_not_stop_the_others(proxy, prefix, refusal):
    proxy.answer = lambda request: refusal(request) if len(request.data) > len(VALUE) else None
    cache = new_cache(proxy.location(prefix))
    for key in range(2):
        cache.get_or_create(("large", key), lambda: VALUE)
        assert cache.get_or_create(key, lambda: b"small") == cache.get(key) == b"small"
    assert (cache.stats().store_errors, cache.stats().store_writes) == (2, 2)


def test_a_server_that_refuses_every_write_is_left_alone_for_a_while(proxy, prefix):
    def is_write(request):
        return request.method in ("PUT", "EVAL")

    cache = warm_cache(proxy.location(prefix))
    proxy.requests.clear()
    proxy.answer = lambda request: refuses(request) if is_write(request) else None
    for key in range(30):
        cache.put(key, b"value")
    assert 4 <= sum(map(is_write, proxy.requests)) < 15
    assert cache.get("key") == VALUE
    proxy.heal()
    assert_recovers(cache)
