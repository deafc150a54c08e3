"""A C++ client that knows nothing of kilncache."""

import ctypes
import os
import shutil
import socket
import subprocess
import sys

import pytest
from pjrt_clients import REAL, SPY, WRAPPER, assert_compiles_once, listing
from support import BUILD, ROOT

CLIENT = BUILD / "examples/xla_executor/pjrt_client"
PROGRAM = """
module @scale {
  func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
    %c = stablehlo.constant dense<2.0> : tensor<4xf32>
    %0 = stablehlo.multiply %x, %c : tensor<4xf32>
    return %0 : tensor<4xf32>
  }
}
"""


@pytest.fixture
def run(start, tmp_path):
    def run(habits="", *, program=PROGRAM, plugin=WRAPPER, **variables):
        if not (path := tmp_path / f"{hash(program)}.mlir").exists():
            path.write_text(program)
        return start([CLIENT, plugin, path], habits, **variables)

    return run


@pytest.fixture
def expected(run):
    return run(plugin=REAL).finish().results


def test_the_wrapper_exports_one_symbol_and_the_client_needs_no_kilncache():
    assert subprocess.check_output(["nm", "-D", "--defined-only", "-j", WRAPPER], text=True).split() == ["GetPjrtApi"]
    for binary in WRAPPER, CLIENT:
        assert "libkilncache" not in subprocess.check_output(["readelf", "-d", binary], text=True).split("RUNPATH")[0]


@pytest.mark.parametrize("habits", ["", "older", "newer"])
def test_four_processes_compile_once_and_a_restart_not_at_all(run, tally, tmp_path, habits):
    assert_compiles_once(lambda: run(habits), run(habits, plugin=SPY).finish())
    assert (tally()["compiled"], tally()["loaded"]) == (1, 4)
    assert '{module: "scale"' in listing(tmp_path / "store")


def test_the_calls_of_a_newer_plugin_are_forwarded(start):
    code = f"""
import ctypes
get = ctypes.CDLL({str(WRAPPER)!r}).GetPjrtApi
get.restype = ctypes.POINTER(ctypes.c_size_t)
print(ctypes.string_at(get()[get()[0] // {ctypes.sizeof(ctypes.c_size_t)} - 1]).decode())
"""
    assert start([sys.executable, "-c", code], "newer").finish().results == ["a later call"]


def test_a_changed_constant_flag_or_plugin_is_an_explained_miss(run, expected, tmp_path):
    run().finish()
    changed = run(program=PROGRAM.replace("2.0", "3.0"), KILN_LOG="explain").finish()
    assert (changed.compiles, changed.results != expected) == (1, True)
    assert "; program.code: " in changed.log

    changed = run(XLA_FLAGS="--xla_cpu_enable_fast_math=true", KILN_LOG="explain").finish()
    assert changed.compiles == 1
    assert 'runtime.XLA_FLAGS: "" -> "--xla_cpu_enable_fast_math=true"' in changed.log

    assert run(KILN_PJRT_PLUGIN=shutil.copy(SPY, tmp_path / "moved.so")).finish().compiles == 0
    assert "compat differs" in run(KILN_PJRT_PLUGIN=REAL, KILN_LOG="explain").finish().log


def test_a_file_of_flags_counts_by_its_content(run, tmp_path):
    for value in "true", "false":
        (tmp_path / "flags").write_text(f"--xla_cpu_enable_fast_math={value}")
        assert run(XLA_FLAGS=tmp_path / "flags").finish().compiles == 1


def test_a_waiter_takes_over_from_a_killed_builder(run, expected):
    builder = run("gated")
    builder.await_compile()
    waiter = run(KILN_LOG="debug")
    waiter.await_log("waiting for another process")
    builder.kill()
    done = waiter.finish()
    assert (done.compiles, done.results, run().finish().compiles) == (1, expected, 0)


def test_nobody_waits_when_the_devices_span_processes(run, expected):
    run("gated spanning").await_compile()
    assert run("spanning").finish().results == expected


def test_the_client_runs_with_the_store_gone_silent_full_or_misspelt(run, expected, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for variables in (
            {"KILN_STORE": "/proc/no/such/store"},
            {"KILN_REMOTE": f"redis://127.0.0.1:{silent.getsockname()[1]}?timeout=200ms"},
            {"KILN_STORE": tmp_path / "small", "KILN_MAX_SIZE": "100B"},
            {"KILN_MAX_SIZE": "plenty"},
        ):
            done = run(**variables).finish()
            assert (done.compiles, done.results) == (1, expected)
            assert "kilncache: warning" in done.log


def test_an_entry_that_does_not_load_is_compiled_again_and_replaced(run, expected):
    run("garbage").finish()
    assert [(done.compiles, done.results) for done in (run().finish(), run().finish())] == [
        (1, expected),
        (0, expected),
    ]


def test_an_entry_that_fails_at_its_first_run_breaks_one_start(run):
    assert run("failing_execute").finish(status=1).compiles == 1
    assert run("failing_execute").finish(status=1).compiles == 0
    assert [run().finish().compiles for _ in range(2)] == [1, 0]


def test_the_cores_are_in_the_key_as_xla_counts_them(run):
    cores = os.sched_getaffinity(0)
    more = len(cores) + 8
    for variables, compiles in (
        ({}, 1),
        ({"NPROC": len(cores)}, 0),
        ({"NPROC": "8 cores"}, 0),
        ({"NPROC": more}, 1),
        ({"PJRT_NPROC": f" +{more} ", "NPROC": 1}, 0),
    ):
        assert run(**variables).finish().compiles == compiles, variables
    try:
        os.sched_setaffinity(0, [min(cores)])
        assert run(NPROC=more).finish().compiles == (len(cores) > 1)
    finally:
        os.sched_setaffinity(0, cores)


def test_a_plugin_without_serialize_passes_through_and_is_counted(run, expected, tally):
    done = run("no_serialize", KILN_LOG="explain").finish()
    assert (done.results, tally()["passed_through"]) == (expected, 1)
    assert "the plugin cannot serialize" in done.log


def test_a_failure_to_serialize_is_only_a_warning(run, expected):
    done = run("failing_serialize").finish()
    assert done.results == expected
    assert "a value is not stored" in done.log


def test_the_plugins_error_reaches_the_client_unchanged(run):
    program = (ROOT / "examples/xla_executor/programs/invalid.mlir").read_text()
    direct, wrapped = (run(program=program, plugin=plugin).finish(status=1) for plugin in (REAL, WRAPPER))
    assert "no_such_op" in wrapped.log
    assert wrapped.log.partition("pjrt_client: ")[2] == direct.log.partition("pjrt_client: ")[2]


@pytest.mark.parametrize("typed", [" {}\r\n", '"{}"'])
def test_the_plugins_path_may_be_typed_loosely(run, expected, typed):
    assert run(KILN_PJRT_PLUGIN=typed.format(SPY)).finish().results == expected


@pytest.mark.parametrize(
    ("inner", "habits", "message"),
    [
        ("", "", "KILN_PJRT_PLUGIN is not set"),
        ("/no/such.so", "", "KILN_PJRT_PLUGIN: /no/such.so: cannot open"),
        (BUILD / "lib/libkilncache.so", "", "does not export GetPjrtApi"),
        (WRAPPER, "", "is kilncache's own plugin"),
        (SPY, "ancient", "has PJRT 0.56"),
    ],
)
def test_a_missing_or_wrong_plugin_gets_one_clear_message(run, inner, habits, message):
    (line,) = run(habits, KILN_PJRT_PLUGIN=inner).finish(status=1).log.splitlines()
    assert message in line


def test_an_extension_other_than_the_profilers_passes_through(start, tally):
    code = f"""
from ctypes import *
get = CDLL({str(WRAPPER)!r}).GetPjrtApi
get.restype = POINTER(c_void_p)
def call(position, *words):
    args = (c_size_t * 32)(8 * (len(words) + 1), *words)
    assert not CFUNCTYPE(c_void_p, c_void_p)(get()[5 + position])(args)
    return args
def text(data):
    return cast(c_char_p(data), c_void_p).value, len(data)
code, form, options = {PROGRAM.encode()!r}, b"mlir", b"\\x1a\\x04\\x20\\x01\\x28\\x01"
client = call(10, *[0] * 10)[8]
program = (c_size_t * 6)(48, 0, *text(code), *text(form))
for kind, later_field in (1, 0), (1, 0), (10, 0), (1, 1):
    extension = (c_size_t * 8)(64, kind)
    call(20, addressof(extension), client, addressof(program), *text(options), 0, later_field)
"""
    assert start([sys.executable, "-c", code]).finish().compiles == 3
    assert (tally()["compiled"], tally()["loaded"], tally()["passed_through"]) == (1, 1, 2)


def test_a_client_that_may_not_compile_loads_or_gets_an_error(run, expected):
    refused = run(KILN_NO_COMPILE=1).finish(status=1)
    assert "KILN_NO_COMPILE forbids a compile" in refused.log and 'module: "scale"' in refused.log
    run().finish()
    assert run(KILN_NO_COMPILE=1).finish().results == expected
