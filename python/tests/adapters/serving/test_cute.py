import sys

import nvidia_cutlass_dsl
from promises import Promises

sys.path.insert(0, f"{nvidia_cutlass_dsl.__path__[0]}/dsl_packages")  # What its .pth file does.
import cutlass.cute  # noqa: E402, F401  (Its bytecode is then there for each machine's copy.)

VARIABLES = {"KILN_ENABLE": "cute", "CUTE_DSL_ARCH": "sm_100a", "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1"}
INSTALLED = ["nvidia_cutlass_dsl", "flash_attn"]
PROGRAM = "cute_kernels.py"
DEVICE = f"{PROGRAM} device"


class TestCute(Promises):
    small, large = DEVICE, f"{PROGRAM} device linked host call"


def test_a_kernel_of_flash_attention_is_shared(machine):
    def run(**variables):
        return machine(FLASH_ATTENTION_ARCH="sm_100", FLASH_ATTENTION_NUM_SMS=148).run(
            f"{PROGRAM} attention", **variables
        )

    alone, first, second = run(KILN_ENABLE=""), run(), run()
    assert (first.compiled, second.compiled) == (["compiled passes"], [])
    assert [(each.result, each.warnings) for each in (first, second)] == [(alone.result, [])] * 2


def test_an_edited_constant_or_helper_gives_the_new_result_and_a_comment_costs_nothing(machine):
    program = f"{PROGRAM} host call"
    assert (host := machine()).run(program).result == ["result 42.0"] * 2
    assert not machine().edit(PROGRAM, "FACTOR = ", "# A comment.\nFACTOR = ").run(program).compiled
    assert host.edit(PROGRAM, "FACTOR = 3", "FACTOR = 4").run(program).result == ["result 56.0"] * 2
    assert host.edit(PROGRAM, "value * FACTOR", "value + FACTOR").run(program).result == ["result 18.0"] * 2


def test_an_option_an_architecture_and_line_tables_each_compile_again(machine):
    results = (host := machine()).run(DEVICE).result
    for variables in {"OPTIONS": "--ptxas-options -O0"}, {"CUTE_DSL_ARCH": "sm_90a"}, {"CUTE_DSL_LINEINFO": 1}:
        results += (result := host.run(DEVICE, **variables).result)
        assert result == host.run(DEVICE, KILN_ENABLE="", **variables).result
    assert len({*results}) == 4
    assert machine().run(DEVICE, CUTE_DSL_LINEINFO=1).compiled  # Its tables name another folder.


def test_an_edited_library_is_linked_again_whatever_the_dsls_folder_holds(machine):
    program = f"{PROGRAM} linked linked_call"
    before = (host := machine()).run(program)
    after = host.edit("cute_library.ptx", "42.0", "43.0").run(program)
    assert len(after.compiled) == 2
    assert before.result != after.result == host.run(program, KILN_ENABLE="").result


def test_an_entry_holds_no_path_of_its_writer(machine):
    (host := machine()).run(f"{PROGRAM} device linked host")
    entries = [file.read_bytes() for file in host.home.rglob("*.kiln")]
    assert [(b"ML\xefR" in entry, bytes(host.home) in entry) for entry in entries] == [(True, False)] * 3


def test_whoever_asks_for_ptx_gets_it(machine):
    for host in machine(), machine():
        host.run(DEVICE, CUTE_DSL_KEEP="ptx", CUTE_DSL_DUMP_DIR=host.home)
        assert list(host.home.glob("*.ptx"))
