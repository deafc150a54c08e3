"""JAX, unchanged, on the wrapper."""

import shutil
import socket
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


def test_whoever_asks_for_a_dump_gets_one_also_from_a_warm_store(run, tmp_path):
    for _ in range(2):
        assert run(XLA_FLAGS=f"--xla_dump_to={tmp_path}/dump").finish().compiles == 1
        assert list((tmp_path / "dump").glob("*jit_step*"))
        shutil.rmtree(tmp_path / "dump")


def test_the_way_in_for_a_tpu_is_its_librarys_path(start):
    command = [sys.executable, "-c", PROGRAM.format(options={})]
    runs = [start(command, JAX_PLATFORMS="tpu", TPU_LIBRARY_PATH=WRAPPER).finish() for _ in range(2)]
    assert [each.compiles for each in runs] == [1, 0] and runs[0].results == runs[1].results


# As the package of a GPU's plugin does it.
PACKAGE = f"""
from jax._src import xla_bridge
def initialize():
    xla_bridge.register_plugin("rocm", priority=500, library_path={str(SPY)!r}, options={{"memory_fraction": 0.5}})
"""
ON_GPUS = f"""
import pathlib, sys, kilncache.pjrt
kilncache.pjrt._WRAPPER = pathlib.Path({str(WRAPPER)!r})
import jax, numpy as np
if len(sys.argv) == 2:
    jax.config.update("jax_rocm_visible_devices", sys.argv[1])
else:
    _, address, rank = sys.argv
    jax.distributed.initialize(
        address, 2, int(rank), [int(rank)], coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
mesh = jax.sharding.Mesh(np.array(jax.devices("gpu")[::2]), "x")
split = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
compiled = jax.jit(lambda x: x * x.sum()).lower(jax.ShapeDtypeStruct((8,), np.float32, sharding=split)).compile()
print("all-reduce" in compiled.as_text())
"""


@pytest.fixture
def on_gpus(start, tmp_path):
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins/stand_in.py").write_text(PACKAGE)
    program = f"import sys; sys.path.append({str(tmp_path)!r}){ON_GPUS}"
    given = {"KILN_ENABLE": "pjrt", "KILN_PJRT_PLUGIN": "", "JAX_PLATFORMS": "rocm"}
    return lambda *words, **more: start([sys.executable, "-c", program, *words], "gpu", **given | more)


def test_a_gpus_plugin_keeps_its_name_and_its_options(on_gpus, tmp_path):
    runs = [on_gpus(visible).finish() for visible in ("0,1", "2,3")]
    assert [(each.compiles, each.results) for each in runs] == [(1, ["True"]), (0, ["True"])]
    assert {"option memory_fraction", "option visible_devices"} <= {*runs[0].log.splitlines()}
    assert "host" not in listing(tmp_path / "store", whole=True)


def test_ranks_whose_compile_waits_for_the_other_all_load_or_all_compile(on_gpus, tmp_path):
    def compiles(*stores, first={}):  # noqa: B006
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        own = zip("01", stores, (first, {}), strict=True)
        ranks = [each.finish() for each in [on_gpus(address, rank, KILN_STORE=at, **more) for rank, at, more in own]]
        assert [rank.results for rank in ranks] == [["True"]] * 2
        return [rank.compiles for rank in ranks]

    warm, unreachable = tmp_path / "warm", "redis://127.0.0.1:1"
    assert compiles(warm, warm) == [1, 1]
    for stores in [warm, warm], [tmp_path / "cold", warm], [warm, unreachable]:
        assert compiles(*stores) == [0, 0]
    assert compiles(unreachable, tmp_path / "empty") == [1, 1]
    assert compiles(warm, warm, first={"XLA_FLAGS": f"--xla_dump_to={tmp_path}/dump"}) == [1, 1]
