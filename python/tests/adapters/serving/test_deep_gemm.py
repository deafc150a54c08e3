"""`kilncache-nvcc`, on DeepGEMM's headers and with the command line of its JIT."""

import json
import os
import shutil
import subprocess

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


def test_native_means_this_machines_gpu_and_another_nvcc_compiles_again(tmp_path):
    def replace(program, script):
        (cuda / "bin" / program).unlink()
        (cuda / "bin" / program).write_text(f"#!/bin/sh\n{script}\n")
        (cuda / "bin" / program).chmod(0o755)

    def compile_on(gpu):
        variables = {"CUDA_HOME": cuda, "GPU": gpu, "KILN_STORE": tmp_path / "store"}
        command = [VARIABLES["NVCC"], "-arch=native", "-ptx", "kernel.cu", "-o", "kernel.ptx"]
        subprocess.run(command, cwd=tmp_path, env=os.environ | variables, check=True)
        assert f".target sm_{gpu}" in (tmp_path / "kernel.ptx").read_text()
        return len(list(tmp_path.rglob("*.kiln")))

    cuda = shutil.copytree(os.environ["CUDA_HOME"], tmp_path / "cuda")
    replace("__nvcc_device_query", "printf $GPU")
    (tmp_path / "kernel.cu").write_text("__global__ void kernel() {}\n")
    first, again, other = map(compile_on, ("90", "90", "80"))
    with open(cuda / "bin/nvcc", "ab") as nvcc:
        nvcc.write(b"another build")
    assert 0 < first == again < other < compile_on("80")
