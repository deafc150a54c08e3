"""What work in the background and compression save, against a real Valkey behind a proxy that slows it down."""

import multiprocessing
import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from proxy import Proxy
from servers import Valkey

from kilncache import Cache, Store

FORK = multiprocessing.get_context("fork")


@contextmanager
def slowed(server: Valkey, *, delay: Callable[[Any], float] = lambda _: 0, rate: float = 0) -> Iterator[str]:
    """The location of a proxy in a process of its own, which holds up each request and sends so many bytes a second."""

    def deliver(client: Any, data: bytes) -> None:
        nonlocal free_at
        free_at = max(free_at, time.perf_counter() - 0.001) + len(data) / rate
        time.sleep(max(free_at - time.perf_counter(), 0))
        client.sendall(data)

    proxy, free_at = Proxy(server), 0.0
    proxy.answer = lambda request: time.sleep(delay(request))
    proxy.deliver = deliver if rate else proxy.deliver
    process = FORK.Process(target=lambda: (proxy.__enter__(), threading.Event().wait()))
    process.start()
    try:
        yield proxy.location("bench")
    finally:
        process.kill()


def seconds(body: Callable[..., object], *arguments: Any) -> float:
    started = time.perf_counter()
    body(*arguments)
    return time.perf_counter() - started


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def lookups(server: Valkey) -> None:
    with slowed(server, delay=lambda _: 0.5) as location:
        cache, times = Cache[bytes](compat="lookups", store=location), []
        for step in range(5000):
            times.append(seconds(cache.get_or_start, step % 16, lambda: b"value") * 1e3)
            time.sleep(0.0002)
        cache.flush()
    median, tail = statistics.median(times), statistics.quantiles(times, n=100)[-1]
    print(f"get_or_start, store 500 ms away: median {median:.3f} ms, 99% within {tail:.3f} ms: {verdict(tail <= 1)}")


def write_behind(server: Valkey) -> None:
    value, ended, served = os.urandom(3_000_000), [], []

    def build() -> bytes:
        while cache.stats().waits < 3:
            time.sleep(0.001)
        ended.append(time.perf_counter())
        return value

    def ask() -> None:
        cache.get_or_create("key", build)
        served.append(time.perf_counter())

    with slowed(server, delay=lambda request: 2 * (len(request.data) > len(value))) as location:
        cache = Cache[bytes](compat="behind", store=location, write_behind="1G")
        threads = [threading.Thread(target=ask) for _ in range(4)]
        for step in threading.Thread.start, threading.Thread.join:
            list(map(step, threads))
        peer = FORK.Process(target=peer_builds_nothing, args=(server.location("bench"),))
        peer.start()
        upload = seconds(cache.flush)
        peer.join()
    late = (max(served) - ended[0]) * 1e3
    print(
        f"write-behind, upload of {upload:.1f} s: builder and 3 waiters served within {late:.1f} ms, and another "
        f"process compiled {'nothing' if peer.exitcode == 0 else 'TOO'}: {verdict(late <= 50 and peer.exitcode == 0)}"
    )


def peer_builds_nothing(location: str) -> None:
    Cache[bytes](compat="behind", store=location).get_or_create("key", lambda: sys.exit(1))


def prefetch(server: Valkey) -> None:
    keys, writer = range(200), Cache[bytes](compat="prefetch", store=server.location("bench"))
    for key in keys:
        writer.put(key, os.urandom(20_000))
    with slowed(server, delay=lambda _: 0.02) as location:
        one, other = (Cache[bytes](compat="prefetch", store=location) for _ in range(2))
        in_turn = seconds(lambda: [one.get(key) for key in keys])
        ahead = seconds(lambda: (other.prefetch(keys), other.flush()))
    assert one.stats().entries == other.stats().entries == len(keys)
    ratio = in_turn / ahead
    print(
        f"200 entries at 20 ms: {in_turn:.2f} s in turn, {ahead:.2f} s prefetched, {ratio:.1f}x: {verdict(ratio >= 5)}"
    )


def executable(layers: int) -> bytes:
    import jax
    from jax_transformer import example_inputs, train_step

    compiled = jax.jit(train_step).lower(*example_inputs(layers)).compile()
    return bytes(jax.devices()[0].client.serialize_executable(compiled.runtime_executable()))


def compression(server: Valkey, layers: int) -> None:
    with FORK.Pool(1) as pool:
        value = pool.apply(executable, [layers])
    with slowed(server, rate=1e9 / 8) as location:
        caches = [
            Cache[bytes](compat=f"{layers} {compress}", max_entries=0, store=Store(location, compress=compress))
            for compress in (False, True)
        ]
        for cache in caches:
            cache.put("key", value)
        rounds = [[seconds(cache.get, "key") * 1e3 for cache in caches] for _ in range(21)]
    plain, packed = (cache.store_stats()[0].bytes_written for cache in caches)
    plain_ms, packed_ms = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"XLA executable of {layers} layers: {plain} bytes stored as {packed} (1/{plain / packed:.1f}); at 1 Gbit/s "
        f"{plain_ms:.1f} ms -> {packed_ms:.1f} ms: {verdict(5 * packed <= plain and packed_ms <= plain_ms)}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Valkey(folder) as valkey:
        lookups(valkey)
        write_behind(valkey)
        prefetch(valkey)
        compression(valkey, layers=2)
        compression(valkey, layers=12)
