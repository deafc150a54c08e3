"""Stores and loads a directory of 400 MiB, against the same bytes as one value and the same files written plainly.

Each step is a process of its own, so that its peak memory is its own.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import kilncache

FILES, FILE_SIZE, ROUNDS = 100, 4 << 20, 5


def fill(folder: kilncache.Directory, content: bytes, files: int = FILES) -> kilncache.Directory:
    for number in range(files):
        (folder / str(number)).write_bytes(content)
    return folder


def prepare(step: str, store: str) -> Callable[[], object]:
    directories = kilncache.DirectoryCache("bench", compat="1", store=store)
    content = os.urandom(FILE_SIZE)
    if step == "store":
        folder = fill(kilncache.Directory(), content)
        return lambda: directories.put("key", folder, refresh=True)
    if step == "load":
        return lambda: directories.get("key")
    if step == "write the files":
        return lambda: fill(kilncache.Directory(), content)
    if step == "read the entry's file":
        return next(Path(store).glob("*/*.kiln")).read_bytes
    return lambda: kilncache.Cache("bench", compat="1", store=store).get("key")


def measure(step: str, store: str) -> None:
    """Prints the step's seconds, and the MiB that it added to the peak."""
    run = prepare(step, store)
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    result = run()
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if result is None:
        raise RuntimeError(f"{step}: it missed")
    print(json.dumps([seconds, (peak - before) / 1024]))


def hit(files: int) -> float:
    cache = kilncache.DirectoryCache()
    cache.put("key", fill(kilncache.Directory(), b"", files))
    return min(timeit.repeat(lambda: cache.get("key"), number=20, repeat=20)) / 20


def main() -> None:
    steps = "store", "load", "load the bytes", "read the entry's file", "write the files"
    with tempfile.TemporaryDirectory() as scratch:
        command = sys.executable, __file__, Path(scratch, "store")
        rounds = [[json.loads(subprocess.check_output([*command, step])) for step in steps] for _ in range(ROUNDS)]
    print(f"\n{f'A directory of {FILES * FILE_SIZE >> 20} MiB':<28}{'seconds':>10}{'peak MiB':>10}")
    for step, results in zip(steps, zip(*rounds, strict=True), strict=True):
        seconds, peak = map(statistics.median, zip(*results, strict=True))
        print(f"{step:<28}{seconds:>10.3f}{peak:>10.0f}")
    times = [{step: result[0] for step, result in zip(steps, each, strict=True)} for each in rounds]
    for peer in steps[2:4]:
        ratio = statistics.median(each["load"] / (each[peer] + each["write the files"]) for each in times)
        print(f"load / ({peer} + write the files): {ratio:.2f}")
    for files in 10, 1000:
        print(f"A hit in memory, {files} files: {hit(files) * 1e6:.1f} us")


if __name__ == "__main__":
    measure(sys.argv[2], sys.argv[1]) if len(sys.argv) > 1 else main()
