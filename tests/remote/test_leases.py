"""Claims on a server. Time is counted in the requests that pass a proxy: a holder renews thrice a lease."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from faults import compile_c, new_cache, wide
from proxy import Proxy, reset
from servers import Valkey, until

LEASE = "&lease=900ms"
HOUR = 3600

# Says whether it builds, and what time it has. It then builds the line that it is sent, or gives up at an empty one.
RANK = """
import sys, time, kilncache
cache = kilncache.Cache("faults", compat="1", store=sys.argv[1])
with cache.acquire("key") as ticket:
    print("hit" if ticket.hit else "builds", time.time(), flush=True)
    if not ticket.hit and (value := input()):
        ticket.publish(value.encode())
"""


@pytest.fixture(params=["valkey", "seaweedfs", *wide("minio", "azurite", "gcs")])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def proxy(server):
    with Proxy(server) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def skew_library(tmp_path_factory):
    return compile_c("skew.c", tmp_path_factory.mktemp("skew") / "skew.so", "-shared", "-fPIC")


@pytest.fixture
def start_rank(skew_library):
    def start(location, skew=0):
        environment = os.environ | {"LD_PRELOAD": str(skew_library), "SKEW_SECONDS": str(skew)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        rank = stack.enter_context(subprocess.Popen([sys.executable, "-c", RANK, location], env=environment, **pipes))
        stack.callback(rank.kill)
        rank.skew = skew
        return rank

    with contextlib.ExitStack() as stack:
        yield start


def role(rank):
    word, clock = rank.stdout.readline().split()
    assert round((float(clock) - time.time()) / HOUR) * HOUR == rank.skew
    return word


def finish(rank, value):
    rank.communicate(value + "\n", timeout=60)
    assert rank.returncode == 0


def holders(server, prefix):
    """The token in each lease."""
    if isinstance(server, Valkey):
        leases = [server.command("GET", key) for key in server.keys(f"{prefix}*.lease")]
    else:
        leases = [server.request("GET", name) for name in server.objects(f"{prefix}/leases")]
    return [lease.split()[0] for lease in leases if lease]


def await_requests(proxy, count):
    goal = len(proxy.requests) + count
    until(lambda: len(proxy.requests) >= goal)


def test_a_lease_lasts_through_a_build_ten_times_as_long_with_clocks_apart(server, proxy, prefix, start_rank):
    holder = start_rank(proxy.location(prefix) + LEASE, skew=-HOUR)
    assert role(holder) == "builds"
    waiters = [start_rank(server.location(prefix) + LEASE, skew) for skew in (0, HOUR)]
    await_requests(proxy, 30)
    finish(holder, "first")
    assert [role(waiter) for waiter in waiters] == ["hit", "hit"]


@pytest.mark.parametrize("skew", [-HOUR, HOUR])
def test_a_lease_lapses_about_one_lease_after_its_holder_dies(server, proxy, prefix, start_rank, skew):
    holder = start_rank(server.location(prefix) + LEASE, skew)
    assert role(holder) == "builds"
    # The holder's term counts, not the waiter's.
    cache = new_cache(proxy.location(prefix) + "&lease=1h", peer_wait=30)
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(cache.get_or_create, "key", lambda: len(proxy.requests).to_bytes(4, "big"))
        until(lambda: cache.stats().peer_waits == 1)
        holder.kill()
        holder.wait()
        at_death = len(proxy.requests)
        at_takeover = int.from_bytes(waiter.result(), "big")
    # A waiter's pauses have a least length: these are more requests than it can make in two leases.
    assert at_takeover - at_death < (66 if isinstance(server, Valkey) else 44)
    assert cache.stats().store_writes == 1
    until(lambda: not holders(server, prefix))


@pytest.mark.parametrize("value", ["late", ""])
def test_a_holder_that_lost_its_lease_does_not_release_its_successor(server, prefix, start_rank, value):
    first = start_rank(server.location(prefix) + LEASE)
    assert role(first) == "builds"
    first.send_signal(signal.SIGSTOP)
    second = start_rank(server.location(prefix))
    assert role(second) == "builds"
    (token,) = holders(server, prefix)
    first.send_signal(signal.SIGCONT)
    finish(first, value)
    assert holders(server, prefix) == [token]
    finish(second, "")
    assert token not in holders(server, prefix)


def test_a_lease_survives_a_renewal_that_fails(server, proxy, prefix):
    with new_cache(proxy.location(prefix) + "&lease=3600ms").acquire("key"):
        (token,) = holders(server, prefix)
        failed = len(proxy.requests) + 2
        proxy.deliver = lambda client, data: reset(client) if len(proxy.requests) <= failed else client.sendall(data)
        await_requests(proxy, 5)
        assert holders(server, prefix) == [token]


@pytest.mark.parametrize("victim", ["a lookup", "a renewal"])
def test_a_lease_is_renewed_after_a_timeout(server, proxy, prefix, start_peer, victim):
    def is_renewal(request):
        return request.method in ("PUT", "EVAL")

    def stall_once(request):
        if is_renewal(request) == (victim == "a renewal") and not stalled:
            stalled.append(len(proxy.requests))
            return b""

    stalled, cache = [], new_cache(proxy.location(prefix) + "&lease=2400ms&timeout=1s")
    with cache.acquire("key"):
        tokens = holders(server, prefix)
        proxy.answer = stall_once
        if victim == "a lookup":
            assert cache.get("other") is None
        rival = start_peer(lambda: new_cache(server.location(prefix)))
        assert rival.state() == "waiting"
        until(lambda: stalled and sum(map(is_renewal, proxy.requests[stalled[0] :])) >= 4)
        assert holders(server, prefix) == tokens
        assert not rival.pipe.poll()


def test_waiters_build_side_by_side_when_the_holder_stores_nothing(server, prefix, start_rank):
    with Proxy(server) as one, Proxy(server) as other, Proxy(server) as own:
        with new_cache(own.location(prefix)).acquire("key") as ticket:
            waiters = [start_rank(proxy.location(prefix)) for proxy in (one, other)]
            until(lambda: min(len(one.requests), len(other.requests)) >= 5)
            ticket.publish("not bytes, and so not stored")
        assert [role(waiter) for waiter in waiters] == ["builds", "builds"]


def renewing_threads():
    names = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            names.append((task / "comm").read_text())
    return sum(name.startswith("kilncache") for name in names)


@pytest.mark.parametrize("end", ["publish", "abandon", "fail"])
def test_a_thread_runs_only_while_a_claim_is_held(server, prefix, end):
    cache = new_cache(server.location(prefix))
    with contextlib.suppress(ZeroDivisionError), cache.acquire("key") as ticket:
        until(lambda: renewing_threads() == 1)
        if end == "publish":
            ticket.publish(b"built")
        elif end == "fail":
            raise ZeroDivisionError
    until(lambda: renewing_threads() == 0)
