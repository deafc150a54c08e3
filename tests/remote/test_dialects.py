"""S3 endpoints that depart from AWS. The proxy gives SeaweedFS the habits of each."""

import threading
import time

import pytest
from faults import VALUE, new_cache, warm_cache
from peers import first_to_speak
from proxy import Proxy, s3_error
from servers import until

import kilncache

REFUSED = s3_error(412, "PreconditionFailed")
THROTTLED = s3_error(429, "TooManyRequests")


@pytest.fixture
def proxy(seaweedfs):
    with Proxy(seaweedfs) as proxy:
        yield proxy


def ceph(request):
    """DigitalOcean Spaces too."""
    return REFUSED if '"' in request.headers.get("if-match", "") else None


def matches_nothing(request):
    return REFUSED if "if-match" in request.headers else None


class R2:
    """One write a second to a key."""

    def __init__(self, writes=("PUT",)):
        self.writes, self.written, self.refusals, self.lock = writes, {}, 0, threading.Lock()

    def __call__(self, request):
        if request.method not in self.writes:
            return None
        with self.lock:
            if time.monotonic() - self.written.get(request.path, -1) < 1:
                self.refusals += 1
                return THROTTLED
            self.written[request.path] = time.monotonic()


def test_on_ceph_a_lease_is_renewed_and_one_waiter_takes_it_over(proxy, seaweedfs, prefix, start_peer):
    def connect():
        return new_cache(proxy.location(prefix) + "&lease=1500ms")

    proxy.answer = ceph
    holder = start_peer(connect)
    assert holder.state() == "building"
    (lease,) = seaweedfs.objects(prefix)
    waiters = [start_peer(connect) for _ in range(2)]
    assert [waiter.state() for waiter in waiters] == ["waiting"] * 2
    until(lambda: int(seaweedfs.request("GET", lease).split()[2]) >= 3, seconds=20)
    assert sum(ceph(request) is not None for request in proxy.requests) == 1, "the form is remembered"
    holder.kill()
    successor = first_to_speak(waiters)
    assert successor.state() == "building"
    successor.finish(b"value")
    assert [waiter.finish()[0] for waiter in waiters if waiter is not successor] == [b"value"]


@pytest.mark.parametrize("endpoint", [ceph, matches_nothing])
def test_a_lease_and_a_rejected_entry_are_removed_where_a_quoted_etag_never_matches(proxy, seaweedfs, prefix, endpoint):
    proxy.answer = endpoint
    cache = new_cache(proxy.location(prefix))
    cache.get_or_create("key", lambda: VALUE)
    until(lambda: len(seaweedfs.objects(prefix)) == 1)
    cache = kilncache.Cache("faults", compat="1", store=proxy.location(prefix))
    assert cache.get("key") == VALUE
    assert cache.reject("key")
    assert seaweedfs.objects(prefix) == []


def test_an_entry_that_was_replaced_just_before_its_removal_is_spared_on_ceph(proxy, seaweedfs, prefix):
    direct = warm_cache(seaweedfs.location(prefix))

    def replace_first(request):
        if request.method == "DELETE":
            direct.put("key", b"newer", refresh=True)
        return ceph(request)

    proxy.answer = replace_first
    cache = kilncache.Cache("faults", compat="1", store=proxy.location(prefix))
    assert cache.get("key") == VALUE
    cache.reject("key")
    assert direct.get("key") == b"newer"


def test_a_dead_holders_lease_that_cannot_be_replaced_is_not_waited_on(proxy, prefix, start_peer, capfd):
    proxy.answer = matches_nothing
    holder = start_peer(lambda: new_cache(proxy.location(prefix) + "&lease=300ms"))
    assert holder.state() == "building"
    holder.kill()
    assert new_cache(proxy.location(prefix), peer_wait=20).get_or_create("key", lambda: VALUE) == VALUE
    assert "of waiting" not in capfd.readouterr().err


def test_on_r2_a_short_build_is_never_throttled_and_leaves_no_lease(proxy, seaweedfs, prefix):
    proxy.answer = r2 = R2()
    cache = new_cache(proxy.location(prefix))
    for key in range(3):
        cache.get_or_create(key, lambda: VALUE)
    until(lambda: len(seaweedfs.objects(prefix)) == 3)
    assert (r2.refusals, cache.stats().store_errors) == (0, 0)


def test_on_r2_a_second_write_and_a_delete_wait_for_their_turn(proxy, seaweedfs, prefix):
    proxy.answer = R2(writes=("PUT", "DELETE"))
    cache = warm_cache(proxy.location(prefix))
    cache.put("key", b"newer", refresh=True)
    cache.get_or_create("other", lambda: VALUE)
    until(lambda: len(seaweedfs.objects(prefix)) == 2)
    assert (cache.get("key"), cache.stats().store_errors) == (b"newer", 0)


def test_on_r2_waiters_are_told_that_a_short_build_stored_nothing(proxy, seaweedfs, prefix):
    proxy.answer = R2()
    with new_cache(proxy.location(prefix)).acquire("key") as ticket:
        ticket.publish("not bytes, and so not stored")
    (lease,) = seaweedfs.objects(prefix)
    assert seaweedfs.request("GET", lease).startswith(b"futile:")


def test_on_r2_those_who_are_throttled_in_the_race_for_a_lease_wait_for_its_winner(proxy, prefix, start_peer):
    r2, everyone = R2(), threading.Barrier(3)

    def race(request):
        if "if-none-match" in request.headers and "/leases/" in request.path and not r2.written:
            everyone.wait()
        return r2(request)

    proxy.answer = race
    peers = [start_peer(lambda: new_cache(proxy.location(prefix))) for _ in range(everyone.parties)]
    states = [peer.state() for peer in peers]
    assert sorted(states) == ["building", "waiting", "waiting"]
    peers.pop(states.index("building")).finish(b"value")
    assert [(value, stats.store_errors) for value, stats in (peer.finish() for peer in peers)] == [(b"value", 0)] * 2


def test_a_free_lease_whose_writes_are_always_throttled_is_not_waited_on(proxy, prefix, capfd):
    proxy.answer = lambda request: THROTTLED if request.method == "PUT" and "/leases/" in request.path else None
    cache = new_cache(proxy.location(prefix), peer_wait=20)
    assert cache.get_or_create("key", lambda: VALUE) == cache.get("key") == VALUE
    assert "of waiting" not in capfd.readouterr().err
