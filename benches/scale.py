"""Each thing that a job has many of, at the usual size and at ten times that. The argument is the `kilncache` command.

Each step is a process of its own, under a cap on memory. A figure is the step's time, and what it added to the peak.
"""

import contextlib
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from clouds import Azurite, Gcs, MinIO, Nginx
from servers import SeaweedFS, Valkey

import kilncache

MOST_MEMORY = 6 << 30

Step = Callable[[], object]


def new_cache(store: str) -> kilncache.Cache:
    return kilncache.Cache("scale", compat="1", store=store, max_entries=None)


def dependencies(step: str, size: int, store: str) -> Step:
    cache, headers = new_cache(store), [Path(f"{number}.h") for number in range(size)]

    def build() -> bytes:
        for header in headers:
            kilncache.Build.current().depends_on_file(header)
        return b"code"

    if step == "load":
        return lambda: cache.get("key")
    for header in headers:
        header.write_text(header.name * 100)
    time.sleep(0.1)  # So that no header counts as changed during the build.
    return lambda: cache.get_or_create("key", build)


def files(step: str, size: int, store: str) -> Step:
    cache, folder = kilncache.DirectoryCache("scale", compat="1", store=store), kilncache.Directory()
    if step == "load":
        return lambda: cache.get("key")
    for number in range(size):
        (folder / str(number)).write_bytes(os.urandom(1024))
    return lambda: cache.put("key", folder)


def value(step: str, size: int, store: str) -> Step:
    """Three quarters of it are random, so that a compressed copy is made, and is large."""
    cache = new_cache(store)
    if step == "load":
        return lambda: cache.get("key")
    content = (os.urandom(3 << 20) + bytes(1 << 20)) * (size // 4)
    return lambda: cache.put("key", content)


def lookups(_step: str, size: int, _store: str) -> Step:
    cache, all_are_queued = kilncache.Cache(max_entries=None), threading.Event()

    def run() -> object:
        futures = [cache.get_or_start(str(number), all_are_queued.wait) for number in range(size)]
        all_are_queued.set()
        return all(future.result() for future in futures)

    return run


def functions(_step: str, size: int, store: str) -> Step:
    body = "@cached(store={store!r})\ndef f{number}(x):\n    return str(x + {number})\n"
    bodies = (body.format(store=store, number=number) for number in range(size))
    Path("program.py").write_text("from kilncache import cached\n" + "".join(bodies))
    sys.path.insert(0, os.getcwd())

    def run() -> object:
        program = __import__("program")
        return all(getattr(program, f"f{number}")(0) == str(number) for number in range(size))

    return run


def record(_step: str, size: int, store: str) -> Step:
    os.environ["KILN_RECORD"] = "record"
    cache = new_cache(store)
    return lambda: all(cache.get_or_create(str(number), lambda: b"code") for number in range(size))


def peak() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(case: str, step: str, size: str, store: str) -> None:
    """Prints the step's seconds and MiB."""
    run = globals()[case](step, int(size), store)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, started = peak(), time.perf_counter()
    if not run():
        raise RuntimeError(f"{case}, {step}: it missed")
    print(json.dumps([time.perf_counter() - started, (peak() - before) / 1024]))


def cap_memory() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))


def run_step(case: str, step: str, size: int, store: str, folder: str) -> list[float]:
    if step != "report":
        command = sys.executable, __file__, case, step, str(size), store
        figures: list[float] = json.loads(subprocess.check_output(command, cwd=folder, preexec_fn=cap_memory))
        return figures
    started, report = time.perf_counter(), (Path(sys.argv[1]).absolute(), "report", "record")
    process = subprocess.Popen(report, cwd=folder, stdout=subprocess.DEVNULL, preexec_fn=cap_memory)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError("the report failed")
    return [time.perf_counter() - started, usage.ru_maxrss / 1024]


def compare(title: str, case: str, steps: list[str], usual: int, server: Callable[[Path], Any] | None = None) -> None:
    rows = []
    for size in (usual, 10 * usual):
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            store = stack.enter_context(server(Path(folder, "server"))).location() if server else "store"
            rows.append([run_step(case, step, size, store, folder) for step in steps])
    for step, small, large in zip(steps, *rows, strict=True):
        figures = "".join(f"{seconds:>9.3f}{memory:>7.0f}" for seconds, memory in (small, large))
        print(f"{f'{usual:,} {title}: {step}':<40}{figures}{large[0] / small[0]:>8.1f}", flush=True)


def main() -> None:
    os.environ.update(SeaweedFS.environment | Azurite.environment)
    print(f"{'':<40}{'seconds':>9}{'MiB':>7}{'10x: s':>9}{'MiB':>7}{'ratio':>8}")
    both = ["store", "load"]
    compare("dependencies", "dependencies", both, 1000)
    compare("files in a directory", "files", both, 1000)
    compare("queued lookups", "lookups", ["build"], 10_000)
    compare("@cached functions", "functions", both, 1000)
    compare("entries in a record", "record", ["store", "report"], 10_000)
    servers = {"a directory": None, "Redis": Valkey, "S3": MinIO, "Azure": Azurite, "GCS": Gcs, "HTTP": Nginx}
    for name, server in servers.items():
        compare(f"MiB in {name}", "value", both, 100, server)


if __name__ == "__main__":
    main() if len(sys.argv) == 2 else measure(*sys.argv[1:])
