import pytest
import warp  # noqa: F401  (Its bytecode is then there for each machine's copy.)
from promises import Promises

VARIABLES = {"KILN_ENABLE": "warp"}
INSTALLED = ["warp"]
PROGRAM = "warp_kernels.py"
HEADER = "warp_factor.h"


def scaled(factor=2, offset=0.5):
    return [f"result {[(x + offset) * factor for x in range(3)]}"]


def stored(host):
    return b"".join(file.read_bytes() for file in host.home.rglob("*.kiln"))


class OnTheCpu(Promises):
    small = PROGRAM


@pytest.mark.wide
class TestWarp(OnTheCpu):
    test_three_machines_compile_each_thing_once_and_a_fourth_nothing = None  # It is below, among the short cases.


def test_three_machines_compile_once_and_a_fourth_nothing(machine):
    OnTheCpu().test_three_machines_compile_each_thing_once_and_a_fourth_nothing(machine)


def test_edits_that_warps_own_hash_misses_compile_again(machine):
    assert (host := machine()).run(PROGRAM).result == scaled()
    assert host.edit(HEADER, "FACTOR 2", "FACTOR 3").run(PROGRAM).result == scaled(3)
    # As 32-bit floats the two are equal.
    assert host.edit(PROGRAM, "(0.5)", "(0.500000001)").run(PROGRAM).result == scaled(3, 0.500000001)
    undone = host.edit(PROGRAM, "(0.500000001)", "(0.5)").edit(HEADER, "FACTOR 3", "FACTOR 2").run(PROGRAM)
    assert (undone.compiled, undone.result) == ([], scaled())


@pytest.mark.wide
def test_a_helper_a_flag_a_shadowing_header_and_one_of_warps_each_compile_again(machine):
    machine().run(PROGRAM)
    assert machine().edit(PROGRAM, "x + wp", "x - wp").run(PROGRAM).result == scaled(offset=-0.5)
    assert machine().run(PROGRAM, FLAGS="-march=native -DFACTOR=4").result == scaled(4)
    ((host := machine()).home / HEADER).write_text("#define FACTOR 5\n")
    assert host.run(PROGRAM).result == scaled(5)
    host = machine().edit("../site-packages/warp/native/crt.h", "#pragma once", "#pragma once\n#define FACTOR 6")
    assert host.run(PROGRAM).result == scaled(6)


@pytest.mark.wide
def test_another_cpu_compiles_again(machine):
    machine().run(PROGRAM)
    fewer = "wp.init()\nwp._src.context._get_cpu_feature_set = lambda: frozenset(['+sse2'])"
    assert machine().edit(PROGRAM, "wp.init()", fewer).run(PROGRAM).compiled


@pytest.mark.wide
def test_a_binary_that_names_its_headers_serves_only_where_they_are(machine):
    first, second = (machine().edit(HEADER, "FACTOR 2", 'FACTOR printf(__FILE__ "\\n")') for _ in range(2))
    assert first.run(PROGRAM).compiled and second.run(PROGRAM).compiled
    assert not first.run(PROGRAM).compiled


@pytest.mark.wide
def test_what_cannot_be_followed_is_compiled_and_not_stored(machine):
    computed = machine().edit(HEADER, "#ifndef", '#define NAME "crt.h"\n#include NAME\n#ifndef')
    flagged = machine(FLAGS="-I /")
    for host, reason in (computed, "computes the name of a file"), (flagged, "the files of -I"):
        done = host.run(PROGRAM)
        assert (done.result, [reason in line for line in done.warnings], stored(host)) == (scaled(), [True], b"")


@pytest.mark.wide
def test_a_cubin_is_shared_and_another_architecture_compiles_again(machine):
    program = f"{PROGRAM} cuda"
    first, second, other = machine().run(program), machine().run(program), machine().run(program, ARCH=80)
    assert first.compiled == other.compiled == ["compiled wp_cuda_compile_program"] and second.compiled == []
    assert first.result == second.result != other.result


@pytest.mark.wide
def test_a_routine_of_mathdx_is_shared(machine):
    first, second = (machine().run(f"{PROGRAM} cuda tiles") for _ in range(2))
    assert first.compiled == ["compiled wp_cuda_compile_dot", "compiled wp_cuda_compile_program"]
    assert (second.compiled, second.result) == ([], first.result)
