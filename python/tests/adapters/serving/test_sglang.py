import os

from promises import Promises

VARIABLES = {
    "KILN_ENABLE": "sglang",
    "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1",
    "LD_LIBRARY_PATH": f"{os.environ['CUDA_HOME']}/lib",
}
INSTALLED = ["sglang", "tvm_ffi"]
PROGRAM = "sglang_kernels.py"


class TestSglang(Promises):
    small, large = f"{PROGRAM} own", f"{PROGRAM} kernel"


def test_an_edit_is_built_again_whatever_the_librarys_folder_holds(machine):
    host = machine()
    runs = [host.run(f"{PROGRAM} own"), host.run(f"{PROGRAM} own", FLAGS="-DMORE=1")]
    runs.append(host.edit("sglang_answer.h", "+ MORE", "+ 2").run(f"{PROGRAM} own"))
    (host.programs / "early").mkdir()
    (host.programs / "early/number.h").write_text("#define ANSWER 60")
    runs.append(host.run(f"{PROGRAM} own"))
    assert [(len(each.compiled), *each.result) for each in runs] == [(1, f"result {n}") for n in (42, 43, 44, 62)]


def test_a_kernel_is_built_again_for_another_architecture(machine):
    runs = [machine().run(f"{PROGRAM} kernel", ARCH=arch) for arch in (8, 9, 8)]
    assert [len(each.compiled) for each in runs] == [1, 1, 0]
    assert "usable dependency" not in runs[2].log


def test_sglangs_own_switches_work(machine):
    (host := machine()).run(f"{PROGRAM} own")
    assert host.run(f"{PROGRAM} own", SGLANG_JIT_FORCE_RECOMPILE=1).compiled
    assert host.run(f"{PROGRAM} own", SGLANG_CRASH_ON_JIT_COMPILE=1).result == ["result 42"]
