"""A hit of `kilncache compile` on nvcc, beside ccache's direct hit. The arguments are the command and ccache.

The kernel is one of DeepGEMM's. It is compiled to an object, since ccache does not cache a cubin.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from deep_gemm_kernel import command

ROUNDS, TARGET = 21, 1.5


def seconds_of(words: list[str | Path], folder: Path) -> float:
    started = time.perf_counter()
    subprocess.run(words, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


kilncache, ccache = (Path(argument).absolute() for argument in sys.argv[1:])
with tempfile.TemporaryDirectory() as scratch:
    os.environ.update(KILN_STORE=f"{scratch}/store", CCACHE_DIR=f"{scratch}/ccache")
    nvcc, folder = f"{os.environ['CUDA_HOME']}/bin/nvcc", Path(scratch, "kernel")
    spellings = {"--cubin": "-c", "--output-file": "-o", "--include-path": "-I"}  # The only ones that ccache knows.
    spellings["--gpu-architecture=sm_90a"] = "-gencode=arch=compute_90a,code=sm_90a"  # An object would get PTX too.
    plain = [spellings.get(word, word) for word in command(nvcc, folder)]
    commands = {
        "kilncache compile": [kilncache, "compile", "--", *plain],
        "ccache": [ccache, *plain],
        "nvcc --dryrun, which a hit runs": [*plain, "--dryrun"],
        "Starting Python, which a hit does": [sys.executable, "-c", "import kilncache"],
    }
    time.sleep(3)  # ccache remembers no digest of a newer file.
    compiling = seconds_of(plain, folder)
    rounds = [[seconds_of(words, folder) for words in commands.values()] for _ in range(1 + ROUNDS)][1:]
    if f"direct_cache_hit\t{ROUNDS}" not in subprocess.check_output([ccache, "--print-stats"], text=True).splitlines():
        raise RuntimeError("ccache did not always hit in direct mode")

print(f"\n{'A hit on nvcc':<36}{'ms':>12}{'over ccache':>14}")
for at, name in enumerate(commands):
    ratio = statistics.median(times[at] / times[1] for times in rounds)
    verdict = "" if at else f"  at most {TARGET}: {'met' if ratio <= TARGET else 'MISSED'}"
    print(f"{name:<36}{statistics.median(times[at] for times in rounds) * 1e3:>12.1f}{ratio:>14.2f}{verdict}")
print(f"{'Compiling':<36}{compiling * 1e3:>12.1f}")
