"""Ctrl-C ends a call at a server that says nothing, and threads that only read share one look.

A stall here never ends by itself, and the store's timeout is a day, so a call that returns was cancelled.
"""

import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from faults import VALUE, new_cache
from proxy import Proxy
from servers import HOST, until

NO_TIMEOUT = "&timeout=1d"
CALLS = {
    "get": lambda cache: cache.get("key"),
    "get_or_create": lambda cache: cache.get_or_create("key", pytest.fail),
    "put": lambda cache: cache.put("key", VALUE),
    "erase": lambda cache: cache.erase("key"),
}


@pytest.fixture(params=["valkey", "seaweedfs"])
def proxy(request):
    with Proxy(request.getfixturevalue(request.param)) as proxy:
        yield proxy


def press_ctrl_c():
    """On another thread than the caller's, so that no system call of the library is interrupted."""
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    return b""


@pytest.mark.parametrize("call", CALLS)
def test_ctrl_c_ends_a_call_and_is_not_held_against_the_server(proxy, prefix, call):
    cache = new_cache(proxy.location(prefix) + NO_TIMEOUT)
    proxy.answer = lambda _: press_ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        CALLS[call](cache)
    proxy.heal()
    assert cache.get_or_create("key", lambda: VALUE) == cache.get("key") == VALUE
    assert cache.stats().store_errors == 0


def test_ctrl_c_ends_a_lookup_that_holds_the_claim(proxy, prefix):
    cache, pressed = new_cache(proxy.location(prefix) + NO_TIMEOUT), []

    def answer(_):
        if pressed:
            return b""
        if any(request.method in ("EVAL", "PUT") for request in proxy.requests[:-1]):
            pressed.append(True)
            return press_ctrl_c()
        return None

    proxy.answer = answer
    with pytest.raises(KeyboardInterrupt):
        cache.get_or_create("key", pytest.fail)


@pytest.mark.parametrize("location", ["rediss://{}?prefix=a", "s3://bucket?endpoint=https://{}"])
def test_ctrl_c_ends_a_handshake(valkey_tls, location):
    with socket.create_server((HOST, 0)) as server, ThreadPoolExecutor() as pool:
        authority = valkey_tls.location("").partition("ca=")[2].partition("&")[0]
        cache = new_cache(location.format(f"{HOST}:{server.getsockname()[1]}") + f"&ca={authority}{NO_TIMEOUT}")
        accepted = pool.submit(lambda: (server.accept()[0], press_ctrl_c()))
        with pytest.raises(KeyboardInterrupt):
            cache.get("key")
        accepted.result()[0].close()


def test_threads_that_only_read_a_missing_key_share_one_request(proxy, prefix):
    cache = new_cache(proxy.location(prefix) + NO_TIMEOUT)

    def answer_once_all_wait(_):
        until(lambda: cache.stats().waits == 7)

    proxy.answer = answer_once_all_wait
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(cache.get, ["key"] * 8)) == [None] * 8
    assert (len(proxy.requests), cache.stats().misses) == (1, 8)
