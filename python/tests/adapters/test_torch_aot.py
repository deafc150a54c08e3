"""AOTInductor. The model gives 10 * WEIGHT + 1."""

import pytest
from promises import together

VARIABLES = {"KILN_ENABLE": "torch", "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0"}
PROGRAM = "torch_aot.py"
EVERYTHING = ["kernel", "library", "weights", "wrapper"]
pytestmark = pytest.mark.wide


def outcome(*runs):
    """What they built between them, and the one result that they all gave."""
    assert not any(each.warnings for each in runs)
    (result,) = {line for each in runs for line in each.result}
    return sorted(line.split()[1] for each in runs for line in each.compiled), float(result.split()[1])


def test_machines_build_a_model_once_and_new_weights_cost_a_link(machine):
    assert outcome(*together([machine().start(PROGRAM) for _ in range(2)])) == (EVERYTHING, 21)
    fresh = (host := machine()).run(PROGRAM)
    assert (outcome(fresh), fresh.header) == (([], 21), [])
    assert outcome(host.run(PROGRAM, WEIGHT=3)) == (["library"], 31)
    assert outcome(host.run(PROGRAM)) == ([], 21)
    assert outcome(machine().run(f"{PROGRAM} library")) == ([], 21)


def test_edited_code_is_built_again_also_under_the_same_name(machine):
    host = machine(NAME="model")
    assert outcome(host.run(PROGRAM))[1] == 21
    assert outcome(host.edit(PROGRAM, "weight + 1", "weight + 5").run(PROGRAM))[1] == 25


def test_an_edited_header_or_flag_is_built_again(machine):
    host = machine(FLAGS="")
    (host.programs / "compiler").write_text(f'#!/bin/sh\nexec g++ -include {host.programs}/one.h $FLAGS "$@"\n')
    (host.programs / "compiler").chmod(0o755)
    (host.programs / "one.h").write_text("#ifndef ONE\n#define ONE 1\n#endif\n")
    # The kernel gets its constant from the header.
    rewrite = """
compile_model = torch._inductor.codecache.AotCodeCompiler.compile
torch._inductor.codecache.AotCodeCompiler.compile = lambda graph, wrapper, kernel, *rest, **named: compile_model(
    graph, wrapper, kernel.replace("(1.0)", "(ONE)"), *rest, **named
)
with spy.gate()"""
    host.edit(PROGRAM, "with spy.gate()", f"import torch._inductor.compile_fx{rewrite}")
    compiler = {"CXX": host.programs / "compiler"}
    assert outcome(host.run(PROGRAM, **compiler)) == (EVERYTHING, 21)
    assert outcome(host.edit("one.h", "ONE 1", "ONE 7").run(PROGRAM, **compiler)) == (EVERYTHING, 27)
    assert outcome(host.run(PROGRAM, FLAGS="-DONE=9", **compiler)) == (EVERYTHING, 29)


def test_an_entry_that_is_no_object_is_built_again_and_replaced(machine):
    runs = [machine().run(PROGRAM, FAULT=fault) for fault in ("garbage", "", "")]
    assert "neither an object nor a library" in runs[1].warnings.pop()
    assert [outcome(each) for each in runs] == [(EVERYTHING, 21), (EVERYTHING, 21), ([], 21)]
