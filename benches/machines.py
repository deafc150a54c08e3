"""Simulated machines that run a Python program together. Each has its own home, temporary folder and first tier."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from typing import Any


def _cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def run(program: str, folder: str, count: int, variables: dict[str, str]) -> tuple[float, list[Any]]:
    """The CPU seconds of all the machines, and the JSON that each printed."""

    def start(home: str) -> subprocess.Popen[bytes]:
        own = {"HOME": home, "TMPDIR": home, "KILN_STORE": f"{home}/store"}
        command = [sys.executable, "-c", program]
        return subprocess.Popen(command, env=os.environ | variables | own, stdout=subprocess.PIPE)

    before = _cpu_seconds()
    machines = [start(tempfile.mkdtemp(dir=folder)) for _ in range(count)]
    printed = [json.loads(each.communicate()[0]) for each in machines]
    return _cpu_seconds() - before, printed
