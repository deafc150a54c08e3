"""A warm start of flax_train.py, from launch to the end of the first step: KILN_ENABLE=jax beside JAX's own cache."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LAYERS, ROUNDS = 12, 3
SCRIPT = Path(__file__).with_name("flax_train.py")


def run(script: Path, variables: dict[str, str]) -> tuple[float, float]:
    started = time.time()
    output = subprocess.check_output([sys.executable, script, str(LAYERS)], env=os.environ | variables)
    loss, ended = map(float, output.split())
    return loss, ended - started


with tempfile.TemporaryDirectory() as folder:
    own, ours = {"JAX_COMPILATION_CACHE_DIR": f"{folder}/jax"}, {"KILN_ENABLE": "jax", "KILN_STORE": f"{folder}/kiln"}
    everything = {"JAX_COMPILATION_CACHE_DIR": f"{folder}/all", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    caches = {"kilncache": ours, "JAX's cache": own, "JAX's cache, threshold 0": everything}
    losses = {run(SCRIPT, variables)[0] for variables in caches.values()}
    times: dict[str, list[float]] = {}
    for number in range(ROUNDS):
        # Under a new name, a script has no last run to learn from.
        (renamed := Path(folder, f"{number}.py")).write_text(SCRIPT.read_text())
        runs = {name: (SCRIPT, variables) for name, variables in caches.items()}
        for name, arguments in (runs | {"kilncache, nothing preloaded": (renamed, ours)}).items():
            loss, seconds = run(*arguments)
            losses.add(loss)
            times.setdefault(name, []).append(seconds)
assert len(losses) == 1
print(f"\nA warm start of a {LAYERS}-layer Flax model (median of {ROUNDS}); JAX's cache should take 1.3 times as long")
for name, seconds_of_each in times.items():
    ratio = statistics.median(theirs / own for theirs, own in zip(seconds_of_each, times["kilncache"], strict=True))
    print(f"{name:32}{statistics.median(seconds_of_each):7.2f} s{ratio:7.2f}")
