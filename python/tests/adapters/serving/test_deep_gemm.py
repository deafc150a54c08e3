"""`kilncache-nvcc`, on DeepGEMM's headers and with the command line of its JIT."""

import json

from operating import COMMAND
from promises import together

VARIABLES = {"NVCC": COMMAND.with_name("kilncache-nvcc")}
INSTALLED = ["deep_gemm"]
PROGRAM = "deep_gemm_kernel.py"


def test_machines_compile_a_kernel_once_and_again_after_an_edit(machine, tmp_path):
    def compiles():
        return sum(json.loads(line).get("compiled", 0) for line in tally.read_text().splitlines())

    (tally := tmp_path / "tally").touch()
    three = together([machine().start(PROGRAM, KILN_TALLY=tally) for _ in range(3)])
    fourth = machine().run(PROGRAM, KILN_TALLY=tally)
    assert compiles() == 1
    assert [each.result for each in three] == [fourth.result] * 3 and fourth.result[0].endswith(" sm_90a")

    assert machine().run(PROGRAM, KILN_TALLY=tally, ARCH="80").result[0].endswith(" sm_80")
    header = "../site-packages/deep_gemm/include/deep_gemm/impls/sm90_bf16_gemm.cuh"
    machine().edit(header, "#pragma once", "#pragma  once").run(PROGRAM, KILN_TALLY=tally)
    assert compiles() == 3
