"""What the tests of kilncache.jax share with their worker."""

import jax
import numpy as np
from jax.experimental import io_callback

VERSION = jax.__version_info__[:3]

# The function of jax._src.compiler that calls XLA.
COMPILE = "backend_compile_and_load" if VERSION >= (0, 6, 2) else "backend_compile"

# Whether JAX can load an executable that has host callbacks.
STORES_CALLBACKS = VERSION >= (0, 11)

# A compile time, and then what XLA refuses.
GARBAGE = b"\0\0\0\0no executable"


def call_back(n):
    """Runs each kind of host callback. Only they know `n`, so that JAX's key is the same for every `n`."""
    seen = []

    def program(x):
        x = jax.pure_callback(lambda x: np.asarray(x) + np.float32(n), x, x)
        x = io_callback(lambda x: np.asarray(x) * np.float32(n), x, x, ordered=True)
        jax.debug.callback(lambda x: seen.append(np.asarray(x).item() - n), x)
        return x

    result = jax.jit(program)(np.float32(1)).item()
    jax.effects_barrier()
    return [result, *seen]
