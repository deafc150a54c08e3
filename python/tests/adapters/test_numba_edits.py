"""After any edit, a warm start gives what Numba gives without a cache."""

import pytest
from differential import Framework
from numba_edits import QUICK, UNCACHED, WIDE

PRELUDE = """
import kilncache.numba, numba, numba.experimental

kilncache._keys.names.package_of("numba"), kilncache._keys.names.package_of("numpy")  # Each run would look them up.
numba.njit(lambda x: x + 1)(1)  # Numba loads most of itself for its first compile.
save = numba.core.caching.Cache.save_overload
numba.core.caching.Cache.save_overload = lambda cache, *rest: print("compiled") or save(cache, *rest)
"""
CASES = QUICK | WIDE | UNCACHED


@pytest.fixture(scope="module")
def numba():
    enable = "import kilncache.numba; kilncache.numba.enable()"
    with Framework(PRELUDE, enable) as framework:
        yield framework


@pytest.mark.parametrize("name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.wide) for x in CASES])
def test_a_warm_start_gives_the_uncached_result(numba, tmp_path, name):
    numba.check(tmp_path, *CASES[name], seed=len(name), is_stored=name not in UNCACHED)


def test_an_ordinary_function_has_only_the_fields_of_the_released_key(numba, tmp_path):
    spy = """
from kilncache._adapters.claims import Claim
Claim.load = lambda claim, key, *_: print("key", *key)
"""
    files = WIDE["helpers and globals"][0]
    done = numba.run(tmp_path / "home", files | {"main.py": spy + files["main.py"]}, tmp_path / "store")
    assert done.result == ["key function signature code file overloads settings target"] * 2 + ["39"]


def test_a_function_is_cached_where_numba_can_write_to_no_folder(numba, tmp_path):
    files = QUICK["a lowering"][0] | {"__pycache__": ""}  # Not even root can make a folder in a file.
    nowhere = {"XDG_CACHE_HOME": "{home}/checkout/__pycache__"}
    cold, warm = (numba.run(tmp_path / name, files, tmp_path / "store", **nowhere) for name in "ab")
    assert cold.compiled and warm == (["17"], [], "")
