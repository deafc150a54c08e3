"""What dependencies cost a load. The arguments are the folder of the built benchmarks, and ccache.

First a new process checks 700 headers and loads, against ccache's direct mode. Then variants.cpp runs on a Valkey.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from servers import Valkey

HEADERS, DECLARATIONS, ROUNDS, TARGET = 700, 160, 201, 1.5

Command = list[str | Path]


def write_checkout(folder: Path) -> None:
    """Each header has about 10 KB."""
    (folder / "include").mkdir(parents=True)
    for header in range(HEADERS):
        lines = (f"int operation_{header}_{n}(const float* in, float* out, int size);\n" for n in range(DECLARATIONS))
        (folder / f"include/{header}.h").write_text("".join(lines))
    includes = "".join(f'#include "{header}.h"\n' for header in range(HEADERS))
    (folder / "kernel.c").write_text(includes + "int kernel(void) { return 1; }\n")


def time_hit(command: Command, checkout: Path, expected: bytes) -> float:
    (checkout / "kernel.o").unlink(missing_ok=True)
    started = time.perf_counter()
    output = subprocess.check_output(command, cwd=checkout)
    seconds = time.perf_counter() - started
    if output or (checkout / "kernel.o").read_bytes() != expected:
        raise RuntimeError(f"{command[0]} compiled again, or wrote another object")
    return seconds


def compare_with_ccache(scratch: Path, ours: Path, ccache: Path) -> None:
    os.environ.update(KILN_STORE=str(scratch / "store"), CCACHE_DIR=str(scratch / "ccache"))
    write_checkout(scratch / "built")
    checkouts = {"Where it was built": scratch / "built", "In another checkout": scratch / "copy"}
    shutil.copytree(scratch / "built", scratch / "copy")
    time.sleep(3)  # ccache remembers no digest of a newer file.

    commands: list[Command] = [[ours], [ccache, "cc", "-c", "kernel.c", "-Iinclude"]]
    for command in commands:
        subprocess.check_output(command, cwd=scratch / "built")
    expected = (scratch / "built/kernel.o").read_bytes()

    print(f"{f'A new process, {HEADERS} headers, ms':<36}{'kilncache':>12}{'ccache':>12}{'ratio':>8}")
    for name, checkout in checkouts.items():
        rounds = [[time_hit(command, checkout, expected) for command in commands] for _ in range(ROUNDS)]
        times = "".join(f"{statistics.median(column) * 1e3:>12.2f}" for column in zip(*rounds, strict=True))
        ratio = statistics.median(first / second for first, second in rounds)
        print(f"{name:<36}{times}{ratio:>8.2f}  at most {TARGET}: {'met' if ratio <= TARGET else 'MISSED'}")
    counters = subprocess.check_output([ccache, "--print-stats"], text=True).splitlines()
    if f"direct_cache_hit\t{ROUNDS * len(checkouts)}" not in counters:
        raise RuntimeError("ccache did not always hit in direct mode")


def main() -> None:
    programs, ccache = (Path(argument).absolute() for argument in sys.argv[1:])
    for name in [name for name in os.environ if name.startswith(("CCACHE_", "KILN_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as scratch:
        compare_with_ccache(Path(scratch), programs / "bench_cached_cc", ccache)
        print(flush=True)
        with Valkey(f"{scratch}/valkey") as valkey:
            subprocess.run(
                [programs / "bench_variants"], env=os.environ | {"KILN_STORE": valkey.location()}, check=True
            )


if __name__ == "__main__":
    main()
