import sys

import spy

spy.drifts("numba.core.caching:Cache._load_overload")

import numba  # noqa: E402
import numba_helpers  # noqa: E402
import numpy as np  # noqa: E402
from numba_helpers import doubled, shifted  # noqa: E402


def label(compiler, args, _):
    fn = compiler.py_func
    return (
        None
        if fn.__module__.startswith("numba.")
        else (fn.__name__, args, fn.__closure__ and fn.__closure__[0].cell_contents)
    )


spy.watch("numba.core.dispatcher:_FunctionCompiler.compile", label)


@numba.njit(cache=True)
def total(values):
    result = 0.0
    for value in values:
        result += doubled(shifted(value))
    return result


def times(factor):
    return numba.njit(cache=True)(lambda x: x * factor)


with spy.gate():
    if "closures" in sys.argv:
        first, second = times(2), times(3)
        for name in sys.argv[2:]:
            both = numba.njit(lambda x: (first(x), second(x)))
            spy.say("result", globals()[name](5))
    elif "ufuncs" in sys.argv:

        @numba.guvectorize(["float64[:], float64[:]"], "(n)->()", cache=True)
        def last(values, out):
            out[0] = shifted(values[-1])

        elementwise = numba.vectorize(["float64(float64)"], cache=True)(lambda x: shifted(x))
        callback = numba.cfunc("float64(float64)", cache=True)(lambda x: (x + numba_helpers.OFFSET) * 3)
        spy.say("result", last(np.arange(3.0)), elementwise(4.0), callback.ctypes(1.0))
    else:
        if "late_change" in sys.argv:
            shifted(1.0)
        if len(sys.argv) > 1:
            numba_helpers.OFFSET = 2
        spy.say("result", total(np.arange(4.0)), total(np.arange(3)))
