"""doctor on directories, Prometheus's format, and stores too large for memory. tests/remote has doctor on servers."""

import json
import os
import subprocess
import sys

import pytest
from operating import COMMAND, add, data, text

# A child starts with its parent's peak, so the parent must be small.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


@pytest.mark.parametrize("name", ["", "new"])
def test_an_empty_directory_is_sound(tmp_path, name):
    lines = text("doctor", tmp_path / name).splitlines()
    assert [line.split()[:2] for line in lines[:-1]] == [
        ["ok", check] for check in ("read", "latency", "write", "locks", "list", "remove")
    ]
    assert lines[-1].endswith("is sound") and data("ls", tmp_path / name) == []


def test_a_directory_that_cannot_be_made_is_a_finding():
    assert "Check the path" in text("doctor", "/proc/kilncache", code=1)


def test_stats_prints_prometheus_text_with_its_labels_escaped(tmp_path):
    add(tmp_path, b"key", b"value", name='a"b\n', cost=1.5)
    assert f'kilncache_stored_build_seconds{{store="{tmp_path}",cache="a\\"b\\n",compat="v1"}} 1.5' in text(
        "stats", tmp_path, "--prometheus"
    )


@pytest.mark.parametrize("count", [2_000, pytest.param(1_000_000, marks=pytest.mark.wide)])
def test_ls_and_prune_sort_in_under_100_mib(tmp_path, count):
    def run(*arguments):
        with open(tmp_path / "output", "w") as output:
            peak = subprocess.run(
                [sys.executable, "-c", METER, COMMAND, *arguments], stdout=output, stderr=subprocess.PIPE, check=True
            )
        print(arguments[0], int(peak.stderr) >> 10, "MiB")
        assert int(peak.stderr) < 100 << 10
        return open(tmp_path / "output")

    store = tmp_path / "store"
    # A compat of 60 kB makes a few entries as large as many.
    add(store, "key", b"value", compat="c" * min(120_000_000 // count, 60_000))
    (first,) = store.rglob("*.kiln")
    entry = first.read_bytes()
    first.unlink()
    for number in range(count):
        (folder := store / f"{number % 256:02x}").mkdir(exist_ok=True)
        path = folder / f"{number % 256:02x}{number:030x}-{0:016x}.kiln"
        if number % (count // 50) == 0:
            (original := path).write_bytes(entry)
            os.utime(path, (number + 1, number + 1))
        else:
            os.link(original, path)

    with run("ls", store, "--json") as output:
        numbers = (int(json.loads(line.split(": ")[1].rstrip(",\n"))[2:32], 16) for line in output if '"id"' in line)
        batches = bytes(number // (count // 50) for number in numbers)
    assert batches == b"".join(bytes([batch]) * (count // 50) for batch in reversed(range(50)))
    with run("prune", store, "--max-entries", "10") as output:
        assert output.read().startswith(f"removed {count - 10} entries")
    assert len(data("ls", store)) == 10
