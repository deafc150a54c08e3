"""Runs workers on one directory and one Valkey, kills some of them and the server over and over, and judges the rest.

The seed fixes what each thread and the killer choose. The interleaving is the scheduler's.
"""

import argparse
import contextlib
import json
import random
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from clouds import MinIO
from servers import SeaweedFS, Valkey

DIRECTORY_BYTES = 512 << 10
# What a gauge may gain after the first half of the run.
SLACK = {"heap": 128 << 10, "resident": 4 << 20, "descriptors": 4}
# A run goes on until it has seen each of these, and enough rounds to judge the gauges.
COUNTERS = ("hits", "builds", "evictions", "waits", "peer_waits", "store_hits", "store_errors", "forks")
COUNTERS += ("folder_builds", "folder_loads", "large_builds", "large_loads")
MIN_ROUNDS = 16


class Failure(Exception):
    pass


class Worker:
    """A process of soak_worker, and the figures of each round that it has finished."""

    def __init__(self, command: list[str], environment: dict[str, str], patience: float) -> None:
        self.rounds: list[dict[str, int]] = []
        self._patience = patience
        self._last_heard = time.monotonic()
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe)
        self._listener = threading.Thread(target=self._listen)
        self._listener.start()

    def _listen(self) -> None:
        with self._process.stdout as lines:
            for line in lines:
                self.rounds.append(json.loads(line))
                self._last_heard = time.monotonic()

    def check(self) -> bool:
        """Whether it is still running."""
        status = self._process.poll()
        if status:
            raise Failure(f"process {self._process.pid} ended with status {status}")
        if status is None and time.monotonic() - self._last_heard > self._patience:
            raise Failure(f"process {self._process.pid} hangs: it finished no round in {self._patience} s")
        return status is None

    def finish(self) -> None:
        self._process.stdin.close()
        while self.check():
            self._listener.join(0.1)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._process.stdin.close()
        self._listener.join()


def check_flat(rounds: list[dict[str, int]]) -> None:
    """Compares the low of the last quarter with the high of the first half, so that only a lasting rise counts."""
    grown = []
    for gauge, slack in SLACK.items():
        figures = [sample[gauge] for sample in rounds]
        early, late = max(figures[: len(figures) // 2]), min(figures[-len(figures) // 4 :])
        print(f"  {gauge}: at most {early} in the first half, and down to {late} in the last quarter")
        if late > early + slack:
            grown.append(f"{gauge} grew from {early} to {late}")
    if grown:
        raise Failure(", ".join(grown))


def check_budget(directory: Path) -> None:
    used = sum(entry.stat().st_size for entry in directory.rglob("*.kiln"))
    if used > DIRECTORY_BYTES:
        raise Failure(f"the directory holds {used} bytes, and its budget is {DIRECTORY_BYTES}")


def soak(program: Path, seconds: float, seed: int, fault: str = "none", patience: float = 120) -> None:
    """Two veterans, one for each policy, last the whole run. A third worker is killed and replaced."""
    choices = random.Random(seed)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kilncache-soak-")))
        servers = [stack.enter_context(kind(folder / kind.__name__)) for kind in (Valkey, MinIO)]
        locations = [f"{server.location()}&timeout=500ms&lease=500ms" for server in servers]
        environment = SeaweedFS.environment | {"TMPDIR": str(folder), "AWS_EC2_METADATA_DISABLED": "true"}

        def start(parity: int) -> Worker:
            arguments = (
                program,
                choices.getrandbits(32) * 2 + parity,
                folder / "store",
                DIRECTORY_BYTES,
                *locations,
                fault,
            )
            return Worker([str(argument) for argument in arguments], environment, patience)

        workers: list[Worker] = []
        stack.callback(lambda: [worker.kill() for worker in workers])
        workers.extend(start(parity) for parity in (0, 1, 0))
        veterans = workers[:2]

        def totals() -> dict[str, int]:
            return {name: sum(worker.rounds[-1][name] for worker in veterans) for name in COUNTERS}

        def is_enough() -> bool:
            if min(len(worker.rounds) for worker in veterans) < MIN_ROUNDS:
                return False
            # A run of no length is after a fault, and needs only the rounds.
            return seconds == 0 or (time.monotonic() > end and kills > 0 and all(totals().values()))

        end, kills, outages, down = time.monotonic() + seconds, 0, 0, None
        while not is_enough():
            if time.monotonic() > end + 5 * max(patience, 60):
                raise Failure(f"the run never exercised everything: {totals()}")
            time.sleep(choices.uniform(0, 0.2))
            for worker in workers:
                worker.check()
            if choices.random() < 0.2:
                workers.pop().kill()
                workers.append(start(kills % 2))
                kills += 1
            if down is None and choices.random() < 0.04:
                down, outages = choices.choices(servers, weights=(3, 1))[0], outages + 1
                down.kill()
            elif down is not None and choices.random() < 0.2:
                down.start()
                down = None

        for worker in workers:
            worker.finish()
        print(
            f"{kills} kills, {outages} outages. The veterans:", ", ".join(f"{n} {name}" for name, n in totals().items())
        )
        for worker in veterans:
            print(f"{len(worker.rounds)} rounds")
            check_flat(worker.rounds)
        check_budget(folder / "store")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="soak_worker")
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--seed", type=int, default=random.getrandbits(32))
    options = parser.parse_args()
    print(f"Soaking for {options.seconds:g} s with seed {options.seed}", flush=True)
    try:
        soak(options.program, options.seconds, options.seed)
    except Failure as failure:
        sys.exit(f"Failed: {failure}")
    print("Passed")


if __name__ == "__main__":
    main()
