import numba
from numba.extending import overload

OFFSET = 1


@numba.njit(cache=True)
def shifted(x):
    return x + OFFSET


def doubled(x):
    raise NotImplementedError


@overload(doubled)
def _doubled(x):
    return lambda x: x * 2
