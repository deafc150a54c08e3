import tilelang  # noqa: F401  (Its bytecode is then there for each machine's copy.)
from promises import Promises

VARIABLES = {"KILN_ENABLE": "tilelang", "TILELANG_PRINT_ON_COMPILATION": "0", "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1"}
INSTALLED = ["tilelang"]
PROGRAM = "tilelang_kernels.py"
HEADER = "tilelang_factor.h"
EVERYTHING = ["compiled cubin", "compiled library", "compiled lowering"]


def result(factor=2, arch=800, scale="0x1.8p+1"):
    return [f"result marker_{factor}_{arch} {scale}"]


class TestTileLang(Promises):
    small = PROGRAM


def test_an_edit_compiles_again_whatever_the_librarys_folder_holds(machine):
    def run(**variables):
        done = host.run(PROGRAM, **variables)
        assert (sorted(done.compiled), done.warnings) == (EVERYTHING, [])
        return done.result

    host = machine()
    assert run(KILN_ENABLE="") == run() == result()
    host.edit(HEADER, "FACTOR 2", "FACTOR 3")
    assert run() == result(3)
    assert run(FLAGS="-DFACTOR=4") == result(4)
    assert run(ARCH="sm_90a") == result(3, 900)
    undone = host.edit(HEADER, "FACTOR 3", "FACTOR 2").run(PROGRAM)
    assert (undone.compiled, undone.result) == ([], result())
    host.edit(PROGRAM, "* 3", "* 4")
    assert run() == result(scale="0x1p+2")


def test_a_callback_that_edits_the_source_takes_effect_and_its_cubin_is_shared(machine):
    machine().run(PROGRAM)
    first, second = (machine().run(f"{PROGRAM} postproc") for _ in range(2))
    assert first.result == second.result == result(9)
    assert second.compiled == ["compiled lowering"]


def test_workers_see_an_edited_header_and_leave_no_kernel_behind(machine):
    assert (host := machine()).run(f"{PROGRAM} workers").result == result()
    assert host.edit(HEADER, "FACTOR 2", "FACTOR 3").run(f"{PROGRAM} workers").result == result(3)
    assert not list(host.home.rglob("executable.so"))


def test_an_error_of_nvccs_reaches_the_user(machine):
    failed = machine().edit(HEADER, "#endif", "#endif\n#error no good").start(PROGRAM).finish(1)
    assert "Compilation error" in failed.log and "no good" in failed.log
