import os

import pytest
from promises import Promises, together

VARIABLES = {"KILN_ENABLE": "torch", "GLOO_SOCKET_IFNAME": "lo"}
# Leaves out the probes and the header, which take most of the time.
QUICK = {"TORCHINDUCTOR_VEC_ISA_OK": "1", "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0"}
PROGRAM = "torch_models.py"
wide = pytest.mark.wide


def test_two_machines_build_a_graph_and_its_kernel_once(machine):
    runs = together([machine(**QUICK).start(f"{PROGRAM} inference") for _ in range(2)])
    assert sum(len(each.compiled) for each in runs) == 2
    assert runs[0].result == runs[1].result != [] and not runs[0].warnings


def test_a_probe_is_built_once_even_if_it_does_not_load(machine):
    runs = [machine().run(f"{PROGRAM} probes") for _ in range(2)]
    assert [(len(each.compiled), each.result) for each in runs] == [(count, ["result True False"]) for count in (2, 0)]


@wide
class TestTorch(Promises):
    small, variables_of_small = f"{PROGRAM} small", QUICK
    large = f"{PROGRAM} inference training guards extension"


@wide
def test_guards_choose_among_the_entries_of_a_key_and_other_vector_instructions_miss(machine):
    few, many = (machine(**QUICK).run(f"{PROGRAM} guards best_config", ROWS=rows) for rows in ("3", "7"))
    both = machine(**QUICK).run(f"{PROGRAM} guards best_config", ROWS="7 3")
    assert [len(each.compiled) for each in (few, many, both)] == [2, 1, 0]
    assert both.result == [many.result[0], *few.result]
    scalar = machine(**QUICK).run(f"{PROGRAM} guards", ROWS="3", ATEN_CPU_CAPABILITY="default")
    assert len(scalar.compiled) == 1


@wide
def test_two_ranks_finish_cold_warm_and_one_of_each(machine, tmp_path):
    def job(*hosts):
        meeting = tmp_path / os.urandom(8).hex()
        return together(
            [host.start(f"{PROGRAM} collectives", RANK=at, MEETING=meeting) for at, host in enumerate(hosts)]
        )

    first, second, third = (machine(**QUICK, KILN_REMOTE="") for _ in range(3))
    cold, warm, mixed = job(first, second), job(first, second), job(first, third)
    assert [rank.result for rank in cold] == [rank.result for rank in warm] == [rank.result for rank in mixed]
    assert len(cold[0].result) == 2
    assert len(warm[0].compiled) == len(mixed[0].compiled) < len(mixed[1].compiled) == len(cold[1].compiled)


@wide
def test_a_kernel_that_does_not_load_is_built_again(machine):
    runs = [machine(**QUICK).run(f"{PROGRAM} inference", FAULT=fault) for fault in ("garbage", "", "")]
    assert [len(each.compiled) for each in runs] == [2, 2, 0]
    assert runs[0].result == runs[1].result == runs[2].result


@wide
def test_candidates_are_timed_once(machine):
    first, second = (machine(**QUICK).run(f"{PROGRAM} autotune") for _ in range(2))
    assert "compiled timings" in first.compiled and "compiled timings" not in second.compiled
    assert first.result == second.result == ["result [1152.0]"]
