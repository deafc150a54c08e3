"""An entry that loads, and then does not work."""

import jax
import numpy as np
import pytest
from jax._src import compiler
from jax._src.interpreters import pxla
from jax_in_process import counts, run, untouched_jax
from jax_support import COMPILE

import kilncache.jax
from kilncache.jax import _first_call

pytestmark = pytest.mark.usefixtures(untouched_jax.__name__)

THREE = np.float32(3)


def start(store, program=run):
    """As a new process would, to its exit."""
    cache = kilncache.jax.enable(store)
    jax.clear_caches()
    try:
        program()
    finally:
        _first_call.judge_dispatched()
    return counts(cache)


def store_in_place_of_run(store, monkeypatch, function, *arguments):
    wrong = jax.jit(function, keep_unused=True).lower(*arguments).compile().runtime_executable()
    with monkeypatch.context() as patch, pytest.raises(Exception):  # noqa: B017
        patch.setattr(compiler, COMPILE, lambda *_: wrong)
        start(store)
    assert list(store.rglob("*.kiln"))


def fails_as_it_runs(x):
    """Long enough for XLA to run it in the background, and LAPACK's handler refuses a type that is not its own."""
    matrix = jax.numpy.sin(jax.numpy.full((64, 64), x) @ jax.numpy.eye(64))
    return jax.ffi.ffi_call("lapack_spotrf_ffi", jax.ShapeDtypeStruct((), np.float32))(matrix)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda x: x.sum(), [np.ones(9, np.float32)]),
        (lambda x, y: x + y, [THREE, THREE]),
        (lambda x: (x, x + 1, x + 2), [THREE]),
        (fails_as_it_runs, [THREE]),
    ],
    ids=["another shape", "another argument", "more results", "an error after the dispatch"],
)
def test_it_breaks_at_most_one_start(tmp_path, monkeypatch, function, arguments):
    jax.numpy.linalg.cholesky(np.eye(2, dtype=np.float32))  # JAX loads LAPACK on first use.
    store_in_place_of_run(tmp_path, monkeypatch, function, *arguments)
    with pytest.raises(Exception):  # noqa: B017
        start(tmp_path)
    assert [start(tmp_path), start(tmp_path)] == [(1, 0, 0), (0, 1, 0)]


def test_an_error_of_the_programs_own_leaves_the_entry(tmp_path):
    def with_a_deleted_argument():
        (argument := jax.device_put(THREE)).delete()
        with pytest.raises(Exception, match="deleted"):
            jax.jit(lambda x: x * 2).lower(THREE).compile()(argument)

    def with_one_buffer_donated_twice():
        argument = jax.device_put(np.ones(4, np.float32))
        with pytest.raises(Exception, match="donate"):
            jax.block_until_ready(jax.jit(lambda x, y: (x + y, x - y), donate_argnums=(0, 1))(argument, argument))

    def with_a_nan():
        with jax.debug_nans(True), pytest.raises(FloatingPointError):
            jax.jit(jax.lax.log)(-THREE)

    for program in with_a_deleted_argument, with_one_buffer_donated_twice, with_a_nan:
        start(tmp_path, program)
        for _ in range(2):
            writes, loads, rejections = start(tmp_path, program)
            assert loads and not writes and not rejections, program


def test_a_failure_is_not_held_against_the_programs_that_are_given_its_result(tmp_path):
    def program():
        with pytest.raises(jax.errors.JaxRuntimeError):
            jax.jit(lambda x: x + 1)(jax.jit(fails_as_it_runs)(THREE)).block_until_ready()

    jax.numpy.linalg.cholesky(np.eye(2, dtype=np.float32))
    assert [start(tmp_path, program) for _ in range(2)] == [(2, 0, 0), (0, 2, 1)]


def test_after_its_first_call_nothing_stands_between_jax_and_the_executable(tmp_path):
    start(tmp_path)
    jax.clear_caches()
    compiled = jax.jit(lambda x: x * 2 + 1).lower(THREE).compile()
    caller = compiled._executable.unsafe_call
    assert caller.xla_executable is not compiled.runtime_executable()
    assert compiled(THREE).item() == 7
    assert caller.xla_executable is compiled.runtime_executable() and type(caller) is pxla.ExecuteReplicated
