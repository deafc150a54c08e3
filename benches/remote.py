"""Starts Valkey and SeaweedFS for the remote benchmarks. Its arguments are passed to `cargo bench`.

First it counts the requests of a process that waits for another's build. Then it runs benches/remote.rs.
"""

import os
import subprocess
import sys
import tempfile
import time

from proxy import Proxy
from servers import HOST, SeaweedFS, Valkey
from support import ROOT

import kilncache

# From when to when, in seconds of waiting.
WINDOWS = ((0, 1), (1, 10), (10, 20))


def count_requests(name: str, server: Valkey | SeaweedFS) -> None:
    arrivals: list[float] = []
    with Proxy(server) as proxy:
        proxy.answer = lambda request: arrivals.append(time.monotonic())
        holder = kilncache.Cache[bytes](compat="bench", store=server.location("waiter"))
        store = kilncache.Store(proxy.location("waiter"), peer_wait=WINDOWS[-1][1])
        with holder.acquire("key"), kilncache.Cache[bytes](compat="bench", store=store).acquire("key"):
            pass
    for start, end in WINDOWS:
        count = sum(start <= arrival - arrivals[0] < end for arrival in arrivals)
        print(f"{name}, a waiter from {start} s to {end} s: {count / (end - start):.1f} requests a second", flush=True)


def main() -> None:
    for name in [name for name in os.environ if name.startswith(("AWS_", "KILN_"))]:
        del os.environ[name]
    os.environ.update(SeaweedFS.environment, AWS_CONFIG_FILE=os.devnull, KILN_LOG="off")
    with tempfile.TemporaryDirectory() as folder, Valkey(f"{folder}/valkey") as valkey, SeaweedFS(f"{folder}/s3") as s3:
        count_requests("Valkey", valkey)
        count_requests("S3", s3)
        servers = [f"redis://{HOST}:{valkey.port}", s3.endpoint, s3.bucket]
        command = ["cargo", "bench", "--locked", "--bench", "remote", *sys.argv[1:], "--", *servers]
        subprocess.run(command, cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
