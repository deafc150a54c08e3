import pytest
from promises import Promises

VARIABLES = {"KILN_ENABLE": "numba"}
PROGRAM = "numba_functions.py"


class TestNumba(Promises):
    small = PROGRAM


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("OFFSET = 1", "OFFSET = 2", "28.0 18.0"),
        ("x + OFFSET", "x - OFFSET", "4.0 0.0"),
        ("x * 2", "x * 3", "30.0 18.0"),
    ],
)
def test_an_edit_to_what_a_function_calls_gives_the_new_result(machine, old, new, expected):
    assert (host := machine()).run(PROGRAM).result == ["result 20.0 12.0"]
    assert host.edit("numba_helpers.py", old, new).run(PROGRAM).result == [f"result {expected}"]


def test_a_function_that_links_an_outdated_one_is_not_stored(machine):
    assert machine().run(f"{PROGRAM} late_change").result == ["result 20.0 18.0"]
    assert machine().run(f"{PROGRAM} early_change").result == ["result 28.0 18.0"]


def test_closures_of_one_name_from_two_processes_stay_apart(machine):
    assert [machine().run(f"{PROGRAM} closures {name}").result for name in ("first", "second", "both")] == [
        ["result 10"],
        ["result 15"],
        ["result (10, 15)"],
    ]


def test_ufuncs_and_callbacks_load_on_another_machine(machine):
    first, second = (machine().run(f"{PROGRAM} ufuncs") for _ in range(2))
    assert first.result == second.result == ["result 3.0 5.0 6.0"]
    assert first.compiled and not second.compiled and not second.warnings


def test_functions_without_cache_true_and_a_gufuncs_wrapper_load_and_the_rest_is_silent(machine):
    first, second = (machine().run("numba_unasked.py") for _ in range(2))
    assert first.result == second.result == ["result 7 [3.0] 5 [1] True"]
    assert first.compiled.count("compiled wrapper") == 1 and len(first.compiled) > len(second.compiled)
    assert sorted(second.compiled) == [f"compiled {name}" for name in ("inspected", "native", "peek", "untyped")]
    assert first.log == second.log == ""
