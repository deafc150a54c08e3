"""Functions without `cache=True`. `native`, `peek` and `untyped` cannot be stored, and `inspected` must be compiled."""

import ctypes

import numba
import numpy as np
import spy
from llvmlite import ir

OWN = ("plain", "last", "native", "peek", "untyped", "inspected")
spy.watch("numba.core.compiler:compile_extra", lambda *given, func=None, **_: _own(func or given[2]))
spy.watch("numba.np.ufunc.wrappers:_GufuncWrapper._build_wrapper", lambda *_: "wrapper")
absolute = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(("abs", ctypes.CDLL(None)))
CELL = ctypes.c_int64(1)


def _own(function):
    return function.__name__ if function.__name__ in OWN else None


@numba.extending.intrinsic
def cell(_):
    def load(context, builder, *_):
        return builder.load(ir.IntType(64)(ctypes.addressof(CELL)).inttoptr(ir.IntType(64).as_pointer()))

    return numba.int64(), load


@numba.njit
def plain(x):
    return x * 2 + 1


@numba.guvectorize(["float64[:], float64[:]"], "(n)->()")
def last(values, out):
    out[0] = values[-1] + 1


@numba.njit
def native(x):
    return absolute(x)


@numba.njit
def peek():
    return cell()


@numba.jit(forceobj=True)
def untyped(x):
    return [x]


@numba.njit
def inspected(x):
    return x + 1


inspected(1)
has_code = "inspected" in inspected.inspect_asm(inspected.signatures[0]) and inspected.get_metadata()[(numba.int64,)]
spy.say("result", plain(3), last(np.arange(3.0)[None]).tolist(), native(-5), untyped(peek()), bool(has_code))
