import os
import socket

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


def test_a_graph_depends_on_the_threads_and_the_cpu_only_if_it_has_host_code(machine):
    """torchrun sets OMP_NUM_THREADS=1. As for a GPU, the code of `small` has no C++."""
    cases = [("2", ""), ("1", ""), ("2", "other_cpu")]
    runs = [machine(**QUICK).run(f"{PROGRAM} {cpu} small inference", OMP_NUM_THREADS=count) for count, cpu in cases]
    assert [str(each.compiled).count("graph") for each in runs] == [2, 1, 1]
    assert runs[0].result == runs[1].result == runs[2].result


def test_a_loaded_kernel_is_tuned_where_its_writers_folders_are_gone(machine, tmp_path):
    writer, reader = (machine(ENTRY=tmp_path / "entry") for _ in range(2))
    writer.run(f"{PROGRAM} tuned_kernel")
    writer.vanish()
    assert reader.run(f"{PROGRAM} tuned_kernel").result == ["result 1"]


def test_a_probe_is_built_once_even_if_it_does_not_load(machine):
    runs = [machine().run(f"{PROGRAM} probes", KILN_LOG="explain") for _ in range(2)]
    assert ["miss" in each.log for each in runs] == [True, False]
    assert [(len(each.compiled), each.result) for each in runs] == [(count, ["result True False"]) for count in (2, 0)]


@wide
class TestTorch(Promises):
    small, variables_of_small = f"{PROGRAM} small", QUICK
    large = f"{PROGRAM} inference training guards extension"


@wide
def test_guards_choose_among_the_entries_of_a_key(machine):
    few, many = (machine(**QUICK).run(f"{PROGRAM} guards best_config", ROWS=rows) for rows in ("3", "7"))
    both = machine(**QUICK).run(f"{PROGRAM} guards best_config", ROWS="7 3")
    assert [len(each.compiled) for each in (few, many, both)] == [2, 1, 0]
    assert both.result == [many.result[0], *few.result]


@wide
def test_other_vector_instructions_miss_and_torchrun_hits(machine, tmp_path):
    machine(**QUICK).run(f"{PROGRAM} small inference")
    scalar = machine(**QUICK).run(f"{PROGRAM} inference", ATEN_CPU_CAPABILITY="default")
    assert "graph" in str(scalar.compiled)
    (host := machine(**QUICK)).programs.joinpath("launch.py").write_text(
        "from torch.distributed.run import main; main()"
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        meeting = f"--master-addr 127.0.0.1 --master-port {probe.getsockname()[1]}"
    launched = host.run(f"launch.py --nproc-per-node 2 {meeting} {host.programs / PROGRAM} small")
    assert (launched.compiled, len(launched.result)) == ([], 2) and "OMP_NUM_THREADS" in launched.log


@wide
def test_a_miss_names_the_setting_and_a_warm_start_needs_no_compile(machine):
    machine(**QUICK).run(f"{PROGRAM} small training")
    assert machine(**QUICK).run(f"{PROGRAM} small training", KILN_NO_COMPILE=1).compiled == []
    changed = machine(**QUICK).start(f"{PROGRAM} small", KILN_NO_COMPILE=1, TORCHINDUCTOR_SHAPE_PADDING=0).finish(1)
    assert "settings.shape_padding: true -> (absent)" in changed.log


@wide
def test_what_release_0_1_1_stored_is_found(machine):
    stored = machine(**QUICK, KILN_ENABLE="").run(f"{PROGRAM} as_released inference")
    found, again = (machine(**QUICK).run(f"{PROGRAM} inference traces") for _ in range(2))
    assert [(each.compiled, each.result) for each in (found, again)] == [([], [*stored.result, "result 0 traces"])] * 2


@wide
def test_enable_reaches_inductors_workers(machine, tmp_path):
    hosts = [machine(KILN_ENABLE="", KILN_REMOTE="", STORE=tmp_path / "store") for _ in range(2)]
    first, second = (host.run("torch_workers.py").result for host in hosts)
    assert (first, second) == (["result worker compiled None"], ["result worker loaded {'XBLOCK': 128}"])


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
