import shutil

import pytest
from promises import Promises

VARIABLES = {"KILN_ENABLE": "tvm_ffi", "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1", "TVM_FFI_GPU_BACKEND": "cuda"}
INSTALLED = ["tvm_ffi"]
PROGRAM = "tvm_ffi_modules.py"


class TestTvmFfi(Promises):
    small, large = f"{PROGRAM} c", f"{PROGRAM} c cpp"


def test_an_edit_is_built_again_whatever_the_librarys_folder_holds(machine):
    def run(**variables):
        done = host.run(f"{PROGRAM} c", **variables)
        return len(done.compiled), int(done.result[0].split()[1])

    host = machine()
    assert [run(), run(), run(FLAGS="-DMORE=1")] == [(1, 42), (0, 42), (1, 43)]
    host.edit("tvm_ffi_answer.c", "+ MORE", "+ 2")
    assert run() == (1, 44)
    host.edit("number.h", "42", "50")
    assert run() == (1, 52)
    (host.programs / "early").mkdir()
    (host.programs / "early/number.h").write_text("#define ANSWER 60")
    assert run() == (1, 62)
    shutil.rmtree(host.programs / "early")
    assert run() == (0, 52)
    host.edit("../site-packages/tvm_ffi/include/tvm/ffi/c_api.h", "kTVMFFIInt = 1,", "kTVMFFIInt = 0 + 1,")
    assert run() == (1, 52)


@pytest.mark.wide
def test_cuda_is_built_once_for_each_architecture_and_each_flag_of_nvccs_variables(machine):
    def run(arch, **variables):
        done = machine().run(f"{PROGRAM} cuda", TVM_FFI_CUDA_ARCH_LIST=arch, **variables)
        assert not done.warnings
        return len(done.compiled), done.result[0]

    assert [run(arch) for arch in ("9.0", "9.0", "8.0")] == [
        (1, "result sm_90"),
        (0, "result sm_90"),
        (1, "result sm_80"),
    ]
    for variable in "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS":
        assert run("9.0", **{variable: f"-gencode=arch=compute_80,code=sm_80 -D{variable}"}) == (
            1,
            "result sm_80 sm_90",
        )
