"""A check of src/tiers/simulation.rs: 1,250 waiters, one for each machine of 10,000 ranks, at a real MinIO.

Each is a thread with its own cache. nginx stands between, and notes the time of each request.
"""

import collections
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from clouds import MinIO, Nginx
from servers import SeaweedFS

import kilncache

WAITERS, BUILD_SECONDS = 1250, 60
BUILDER = """
import sys, kilncache
with kilncache.Cache("waiting", compat="1", store=sys.argv[1]).acquire("key") as ticket:
    print(flush=True)
    ticket.publish(input().encode())
"""

os.environ |= SeaweedFS.environment | {"KILN_WAITERS": str(WAITERS), "KILN_LOG": "off"}
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
with (
    tempfile.TemporaryDirectory() as folder,
    MinIO(Path(folder, "minio")) as server,
    Nginx(Path(folder, "nginx"), f"proxy_pass {server.endpoint}; proxy_set_header Host $http_host;") as front,
    subprocess.Popen(
        [sys.executable, "-c", BUILDER, server.location()], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as builder,
    ThreadPoolExecutor(WAITERS) as pool,
):
    assert builder.stdout is not None and builder.stdout.readline()
    location, start = (
        f"{server.location().replace(server.endpoint, front.endpoint)}&timeout=60s",
        threading.Barrier(WAITERS + 1),
    )

    def wait() -> tuple[bytes, float]:
        cache = kilncache.Cache[bytes]("waiting", compat="1", store=location)
        start.wait()
        return cache.get_or_create("key", lambda: b"built again"), time.time()

    waiters = [pool.submit(wait) for _ in range(WAITERS)]
    start.wait()
    started = time.time()
    time.sleep(BUILD_SECONDS)
    builder.communicate(b"built once\n")
    values, ends = zip(*(waiter.result() for waiter in waiters), strict=True)
    counts = collections.Counter(
        int(float(line) - started) for line in Path(folder, "nginx/access.log").read_text().split()
    )
rates = [counts[second] for second in range(BUILD_SECONDS)]
print(f"\n{WAITERS} waiters at MinIO, a build of {BUILD_SECONDS} s: {values.count(b'built again')} built it again")
print(f"requests in each of the first 8 seconds: {rates[:8]}")
print(
    f"then up to {max(rates[8:])}, mean {statistics.mean(rates[8:]):.0f}, last 10 s {statistics.mean(rates[-10:]):.0f}"
)
print(f"the last waiter had the entry {max(ends) - started - BUILD_SECONDS:.1f} s after the build")
