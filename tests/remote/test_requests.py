"""How many requests a lookup takes, and what they look like on their way."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from clouds import Nginx
from faults import OBJECT_STORES, VALUE, new_cache, warm_cache
from proxy import Proxy, s3_error
from servers import HOST, Valkey, until

LARGE = random.Random(1).randbytes(33 << 20)
WITH_PARTS = OBJECT_STORES[:-1]


@pytest.fixture
def proxy(request):
    with Proxy(request.getfixturevalue(request.param)) as proxy:
        yield proxy


@pytest.mark.parametrize("proxy", WITH_PARTS, indirect=True)
def test_a_cold_miss_waits_for_four_requests_and_a_hit_for_one(proxy, prefix):
    returned = threading.Event()
    proxy.answer = lambda request: returned.wait() and None if request.method == "DELETE" else None
    cache = new_cache(proxy.location(prefix) + "&timeout=1h&lease=1h")
    cache.get_or_create("key", lambda: VALUE)
    returned.set()
    until(lambda: len(proxy.server.objects(prefix)) == 1)
    assert cache.get("key") == VALUE
    assert [request.method for request in proxy.requests] == ["GET", "PUT", "GET", "PUT", "DELETE", "GET"]


@pytest.mark.parametrize("proxy", WITH_PARTS, indirect=True)
def test_a_large_entry_moves_in_parts_side_by_side(proxy, prefix):
    uploads, downloads = threading.Barrier(5, timeout=60), threading.Barrier(3, timeout=60)

    def meet(request):
        if "partNumber" in request.query or "blockid" in request.query:
            uploads.wait()
        elif not request.headers.get("range", "bytes=0-").startswith("bytes=0-"):
            downloads.wait()

    proxy.answer = meet
    cache = new_cache(proxy.location(prefix) + "&timeout=60s")
    cache.put("key", LARGE)
    assert cache.get("key") == LARGE
    assert (cache.stats().store_errors, len(proxy.requests) >= 11) == (0, True)


@pytest.mark.parametrize("proxy", ["seaweedfs"], indirect=True)
def test_parts_that_are_refused_or_fail_and_an_entry_that_is_replaced_between_two(proxy, prefix):
    cache, direct = (new_cache(each.location(prefix) + "&timeout=60s") for each in (proxy, proxy.server))
    proxy.answer = lambda request: s3_error(400, "InvalidPart") if request.query.get("partNumber") == "2" else None
    cache.put("key", LARGE)
    # The proxy may still be reading a part that was given up.
    last = [request for request in proxy.requests if "partNumber" not in request.query][-1]
    assert (last.method, "uploadId" in last.query, direct.get("key")) == ("DELETE", True, None)
    proxy.answer = lambda request: s3_error(403, "AccessDenied") if request.method == "POST" else None
    cache.put("key", LARGE)
    assert direct.get("key") == LARGE

    def replace(request):
        if request.headers["range"].startswith(f"bytes={24 << 20}"):
            direct.put("key", LARGE[::-1], refresh=True)

    proxy.answer = replace
    assert (cache.get("key"), cache.stats().store_rejections) == (None, 0)


@pytest.mark.parametrize("proxy", ["seaweedfs"], indirect=True)
def test_a_waiter_asks_for_the_entry_and_the_lease_by_turns(proxy, prefix, start_peer):
    with new_cache(proxy.server.location(prefix)).acquire("key") as ticket, ThreadPoolExecutor() as pool:
        waiter = pool.submit(lambda: start_peer(lambda: new_cache(proxy.location(prefix))).finish()[0])
        until(lambda: len(proxy.requests) >= 9)
        polls = [(request.method, "/leases/" in request.path) for request in proxy.requests[3:9]]
        ticket.publish(VALUE)
        assert waiter.result() == VALUE
    assert polls == [("GET", False), ("GET", True)] * 3


@pytest.mark.parametrize("proxy", ["valkey"], indirect=True)
def test_valkey_tells_a_waiter_whose_next_poll_is_days_away(proxy, prefix, start_peer, monkeypatch):
    monkeypatch.setenv("KILN_WAITERS", "4000000000")
    holder = start_peer(lambda: new_cache(proxy.server.location(prefix)))
    assert holder.state() == "building"
    waiter = start_peer(lambda: new_cache(proxy.location(prefix), peer_wait="1d"))
    assert waiter.state() == "waiting"
    holder.finish(VALUE)
    assert waiter.finish()[0] == VALUE
    assert [request.method for request in proxy.requests] == ["HMGET", "EVAL", "SUBSCRIBE", "HMGET"]


def test_a_waiter_that_may_not_subscribe_polls(tmp_path, start_peer):
    with Valkey(tmp_path) as server:
        server.command("ACL", "SETUSER", "default", "-@pubsub")
        holder = start_peer(lambda: new_cache(server.location()))
        assert holder.state() == "building"
        waiter = start_peer(lambda: new_cache(server.location()))
        assert waiter.state() == "waiting"
        assert [stats.store_errors for _, stats in (holder.finish(VALUE), waiter.finish())] == [0, 0]


@pytest.mark.parametrize("proxy", ["nginx"], indirect=True)
def test_a_web_server_gets_its_login_or_token_and_bazels_names(proxy, prefix):
    warm_cache(proxy.location(prefix).replace("://", "://user:p%40ss@"))
    assert {request.headers["authorization"] for request in proxy.requests} == {"Basic dXNlcjpwQHNz"}
    proxy.requests.clear()
    new_cache(proxy.location(prefix) + "layout=bazel&token=abc").get_or_create("key", lambda: VALUE)
    ((folder, name),) = {request.path.split(f"/{prefix}/")[1].partition("/")[::2] for request in proxy.requests}
    assert (folder, len(name), proxy.requests[0].headers["authorization"]) == ("ac", 64, "Bearer abc")


def test_folders_are_made_where_webdav_wants_that(tmp_path):
    def conflict(request):
        if request.method == "PUT" and not (tmp_path / "root" / request.path[1:]).parent.exists():
            return s3_error(409, "")

    with Nginx(tmp_path, "dav_methods PUT DELETE MKCOL;") as server, Proxy(server) as proxy:
        proxy.answer = conflict
        warm_cache(proxy.location("a/b"))


@pytest.mark.parametrize("proxy", ["minio"], indirect=True)
def test_a_proxy_gets_whole_urls_and_its_login_unless_the_host_is_exempt(proxy, prefix, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f" me:p%40ss@{HOST}:{proxy.port}/\n")
    warm_cache(f"s3://kiln/{prefix}?endpoint=http://s3.invalid")
    assert all(request.data.split()[1].startswith(b"http://s3.invalid/kiln/") for request in proxy.requests)
    assert {request.headers["proxy-authorization"] for request in proxy.requests} == {"Basic bWU6cEBzcw=="}

    proxy.requests.clear()
    proxy.answer = lambda request: s3_error(404, "NoSuchKey")
    new_cache(f"s3://kiln/{prefix}?endpoint=http://s3.invalid&addressing=virtual").get("key")
    warm_cache(proxy.server.location(prefix))
    assert [(each.headers["host"], each.path.split("/")[1]) for each in proxy.requests] == [("kiln.s3.invalid", prefix)]
