"""JAX, unchanged, on the wrapper."""

import sys

import pytest
from pjrt_clients import SPY, WRAPPER, assert_compiles_once, listing

PROGRAM = """
import jax, numpy as np
def step(x):
    return jax.numpy.tanh(x @ x.T * 0.25).sum()
print(jax.jit(step, compiler_options={options})(np.arange(12, dtype=np.float32).reshape(3, 4) / 9))
"""
OPTIONS = {"xla_cpu_enable_fast_math": False, "xla_cpu_enable_fast_min_max": True, "xla_embed_ir_in_executable": False}


@pytest.fixture
def run(start):
    def run(program=None, plugin=WRAPPER, **variables):
        jax = {"JAX_PLATFORMS": "kiln", "PJRT_NAMES_AND_LIBRARY_PATHS": f"kiln:{plugin}"}
        return start([sys.executable, "-c", program or PROGRAM.format(options=OPTIONS)], **jax, **variables)

    return run


def test_four_processes_compile_once_and_a_restart_not_at_all(run, tmp_path):
    assert_compiles_once(run, run(plugin=SPY).finish())
    assert '{module: "jit_step"' in listing(tmp_path / "store")

    changed = run(PROGRAM.format(options=OPTIONS | {"xla_cpu_enable_fast_math": True}), KILN_LOG="explain").finish()
    assert changed.compiles == 1
    assert "options.env_option_overrides.xla_cpu_enable_fast_math: " in changed.log


def test_an_executable_that_was_loaded_can_be_saved_by_the_client(run):
    program = """
import jax, numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
x = np.arange(3, dtype=np.float32)
saved = serialize(jax.jit(lambda x: jax.numpy.tanh(x) * 0 + x).lower(x).compile())
print(deserialize_and_load(*saved, execution_devices=jax.devices()[:1])(x))
"""
    runs = [run(program).finish() for _ in range(2)]
    assert [(each.compiles, each.results) for each in runs] == [(1, ["[0. 1. 2.]"]), (0, ["[0. 1. 2.]"])]


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        ("xla_ffi_python_cpu_callback", "it has a host callback"),
        ("CustomSPMDPartitioning", "it has custom partitioning"),
    ],
)
def test_what_is_tied_to_the_process_passes_through(run, tally, target, reason):
    # The plugin has no handler for either, and says so.
    program = f"""
import contextlib, jax, numpy as np
with contextlib.suppress(jax.errors.JaxRuntimeError):
    jax.ffi.ffi_call({target!r}, jax.ShapeDtypeStruct((), np.float32))(np.float32(1))
"""
    done = run(program, KILN_LOG="explain").finish()
    assert (done.compiles, tally()["passed_through"]) == (1, 1)
    assert reason in done.log


def test_a_missing_plugin_is_an_exception_that_names_the_variable(run):
    assert "KILN_PJRT_PLUGIN is not set" in run(KILN_PJRT_PLUGIN="").finish(status=1).log
