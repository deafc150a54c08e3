import pytest
from promises import Promises

VARIABLES = {"KILN_ENABLE": "triton", "TRITON_DISABLE_LINE_INFO": "1"}
PROGRAM = "triton_tuning.py"
FIRST, SECOND = ["result 128 zeros"], ["result 64 zeros"]


@pytest.mark.wide
class TestTuning(Promises):
    small = PROGRAM


def test_a_fresh_machine_takes_the_choice_unless_that_is_switched_off(machine):
    assert machine().run(PROGRAM).result == FIRST
    fresh = machine().run(PROGRAM, FASTEST=64)
    assert (fresh.compiled, fresh.result, fresh.warnings) == ([], FIRST, [])
    assert machine().run(PROGRAM, FASTEST=64, TRITON_CACHE_AUTOTUNING=0).result == SECOND


def test_another_device_size_or_constant_is_tuned_again_whatever_tritons_folder_holds(machine):
    host = machine(CACHE_RESULTS=1)
    assert host.run(PROGRAM).result == FIRST
    for change in {"GPU": "H20"}, {"PROCESSORS": 16}, {"SIZE": 201}, {"OFFSET": 1}:
        assert host.run(PROGRAM, FASTEST=64, **change).result == SECOND, change
    assert host.run(PROGRAM, FASTEST=64).result == FIRST
    assert host.edit("triton_settings.py", "(3)", "(30)").run(PROGRAM, FASTEST=64).result == SECOND


@pytest.mark.parametrize(
    ("old", "new", "is_shared"),
    [
        ("tl.store(", "tl.store(", True),
        ("tl.store(", "tl.atomic_add(", False),
        ('key=["n"],', 'key=["n"], do_bench=lambda launch, quantiles: launch() or 1.0,', False),
    ],
)
def test_a_rank_times_a_kernel_for_itself_if_its_peers_may_be_waiting_in_it(machine, old, new, is_shared):
    cold, rank, single = (machine().edit(PROGRAM, old, new).run(PROGRAM, WORLD_SIZE=size) for size in (1, 2, 1))
    assert (len(cold.compiled), len(rank.compiled), len(single.compiled)) == (2, 0 if is_shared else 2, 0)
