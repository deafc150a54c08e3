import os

from promises import Promises

VARIABLES = {
    "KILN_ENABLE": "flashinfer",
    "FLASHINFER_CUDA_ARCH_LIST": "9.0a",
    "FLASHINFER_NO_DOWNLOAD": "1",
    "LD_LIBRARY_PATH": f"{os.environ['CUDA_HOME']}/lib",
}
INSTALLED = ["flashinfer", "tvm_ffi"]
PROGRAM = "flashinfer_modules.py"


class TestFlashInfer(Promises):
    small, large = f"{PROGRAM} own", f"{PROGRAM} kernel many"


def test_an_edited_source_header_or_flag_is_built_again(machine):
    host = machine()
    runs = [host.run(f"{PROGRAM} own"), host.run(f"{PROGRAM} own", FLAGS="-DMORE=1")]
    runs.append(host.edit("number.h", "42", "50").run(f"{PROGRAM} own"))
    runs.append(host.edit("tvm_ffi_answer.c", "+ MORE", "+ 2").run(f"{PROGRAM} own"))
    assert [(len(each.compiled), *each.result) for each in runs] == [(1, f"result {n}") for n in (42, 43, 50, 52)]


def test_a_kernel_is_built_again_for_another_architecture_or_header_but_not_for_more_threads(machine):
    runs = [machine().run(f"{PROGRAM} kernel", FLASHINFER_NVCC_THREADS=threads) for threads in (1, 4)]
    runs.append(machine().run(f"{PROGRAM} kernel", FLASHINFER_CUDA_ARCH_LIST="8.0"))
    header = "../site-packages/flashinfer/data/include/flashinfer/activation.cuh"
    runs.append(machine().edit(header, "namespace activation {", "namespace activation  {").run(f"{PROGRAM} kernel"))
    assert [len(each.compiled) for each in runs] == [1, 0, 1, 1]
    assert [each.result for each in runs[1:3]] == [["result True sm_90"], ["result True sm_80"]]
