"""JAX on a PJRT plugin, and restarted on the wrapper in front of it. Usage: pjrt.py WRAPPER PLUGIN"""

import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

ROUNDS = 5


def work() -> None:
    import jax
    import numpy as np
    from jax_transformer import example_inputs, train_step

    lowered = [jax.jit(train_step).lower(*example_inputs(layers)) for layers in (1, 4, 12)]
    started = time.perf_counter()
    for each in lowered:
        each.compile()
    getting = time.perf_counter() - started
    double, array = jax.jit(lambda x: x * 2), jax.device_put(np.ones(8, np.float32))
    execute = min(timeit.repeat(lambda: double(array).block_until_ready(), number=500, repeat=20)) / 500
    print(json.dumps([getting, execute * 1e6]))


def measure(plugin: str) -> list[float]:
    variables = {"JAX_PLATFORMS": "kiln", "PJRT_NAMES_AND_LIBRARY_PATHS": f"kiln:{plugin}"}
    done = subprocess.run([sys.executable, __file__], env=os.environ | variables, capture_output=True, check=True)
    return list(json.loads(done.stdout))


def execute_entry(plugin: str) -> int:
    """The address of PJRT_LoadedExecutable_Execute in its table."""
    get = ctypes.CDLL(plugin).GetPjrtApi
    get.restype = ctypes.POINTER(ctypes.c_void_p)
    return int(get()[60])


def compare(wrapper: str, plugin: str) -> None:
    with tempfile.TemporaryDirectory() as store:
        os.environ.update(KILN_PJRT_PLUGIN=plugin, KILN_STORE=store)
        measure(wrapper)
        rounds = [[*measure(plugin), *measure(wrapper)] for _ in range(ROUNDS)]
    direct, direct_call, wrapped, wrapped_call = map(statistics.median, zip(*rounds, strict=True))
    verdict = "met" if 3 * wrapped <= direct else "MISSED"
    print(
        f"getting three executables: {direct:.2f} s -> {wrapped:.2f} s, {wrapped / direct:.2f}, at most 1/3: {verdict}"
    )
    is_same = execute_entry(wrapper) == execute_entry(plugin)
    print(
        f"a call to execute: {direct_call:.1f} us -> {wrapped_call:.1f} us; it is the plugin's own function: {is_same}"
    )


if __name__ == "__main__":
    compare(*map(os.path.abspath, sys.argv[1:])) if sys.argv[1:] else work()
