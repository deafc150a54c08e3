import os
import subprocess
import sys
from pathlib import Path

import pytest
from differential import Edit, Framework
from promises import Promises, together

# vLLM runs on the CPU, and reaches out to nothing.
OFFLINE = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1",
    "TORCHINDUCTOR_VEC_ISA_OK": "1",
    "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",
}
VARIABLES = {"KILN_ENABLE": "vllm", **OFFLINE}
INSTALLED = ["vllm"]
PROGRAM = "vllm_start.py"
PROGRAMS = Path(__file__).parents[1] / "programs"
COMPILED = ["compiled model"]


@pytest.fixture(scope="module", autouse=True)
def bytecode(tmp_path_factory):
    """Each machine's copy of vLLM would otherwise make its own."""
    home = tmp_path_factory.mktemp("first")
    variables = os.environ | OFFLINE | {"HOME": str(home), "TMPDIR": str(home), "KILN_ENABLE": ""}
    subprocess.run([sys.executable, PROGRAMS / PROGRAM], env=variables, stdin=subprocess.DEVNULL, check=True)


class TestVllm(Promises):
    small, large = PROGRAM, f"{PROGRAM} gated"

    def test_an_unknown_version_runs_on_its_own_cache_with_one_warning(self, new, alone):
        """PyTorch's adapter goes on, so the store is not empty."""
        runs = [new().run(self.small, FAULT="drift") for _ in range(2)]
        assert [(each.compiled, each.result) for each in runs] == [(COMPILED, alone.result)] * 2
        assert ["vllm runs on its own cache" in line for line in runs[0].warnings] == [True]


def test_all_adapters_together_serve_a_fresh_machine_until_its_vllm_is_edited(machine):
    cold = (writer := machine(KILN_ENABLE="all")).run(PROGRAM)
    writer.vanish()
    fresh = (host := machine(KILN_ENABLE="all")).run(PROGRAM, VLLM_FORCE_AOT_LOAD=1)
    a_pass = "../site-packages/vllm/compilation/passes/pass_manager.py"
    edited = host.edit(a_pass, "import functools", "import functools, os").run(PROGRAM)
    assert [(each.compiled, each.warnings) for each in (cold, fresh, edited)] == [
        (COMPILED, []),
        ([], []),
        (COMPILED, []),
    ]
    assert cold.result == fresh.result == edited.result


def test_two_ranks_all_load_or_all_compile(machine, tmp_path):
    def job(*hosts, second={}):  # noqa: B006
        meeting = tmp_path / os.urandom(8).hex()
        variables = [{"RANK": 0}, {"RANK": 1, **second}]
        ranks = together(
            [host.start(PROGRAM, MEETING=meeting, **own) for host, own in zip(hosts, variables, strict=True)]
        )
        results.append([rank.result for rank in ranks])
        return [rank.compiled for rank in ranks]

    results = []
    first, second, third = (machine(KILN_REMOTE="") for _ in range(3))
    assert job(first, second) == [COMPILED] * 2
    assert job(first, second) == [[], []]
    assert job(first, third) == [COMPILED] * 2
    # The second rank has its model only in vLLM's own folder, and no store.
    assert list(second.home.glob(".cache/vllm/**/rank_1_0/model"))
    assert job(first, second, second={"KILN_STORE": second.programs / PROGRAM / "store"}) == [COMPILED] * 2
    assert results == [results[0]] * 4 and results[0][0] != results[0][1]


def test_a_warm_run_gives_what_a_run_without_a_cache_gives(tmp_path):
    prelude = f"""
        import gc, os
        os.environ.update({OFFLINE}, OMP_NUM_THREADS="1")
        import vllm.compilation.backends, vllm.model_executor.layers.layernorm, torch._inductor.compile_fx
        gc.freeze()
    """
    files = {path.name: path.read_text() for path in (*PROGRAMS.glob("vllm_*.py"), PROGRAMS / "spy.py")}
    files["main.py"] = files.pop(PROGRAM).replace(", spy.gate()", "").replace('spy.say("seconds", seconds[0])', "")
    edits = [
        Edit("vllm_layers.py", "self.gain * 1", "self.gain * 3"),
        # vLLM's own check sees none of these.
        Edit("vllm_settings.py", "0.5", "0.25"),
        Edit("vllm_operators.py", "x @ weight,", "x @ weight @ weight,"),
        Edit("main.py", "gain=2.0", "gain=4.0"),
        Edit("main.py", '"LAYERS", "1"', '"LAYERS", "2"'),
        Edit("main.py", "", "# A comment.\n", matters=False),
    ]
    enable = "import kilncache.vllm; kilncache.vllm.enable()"
    with Framework(prelude, enable, TORCHINDUCTOR_CACHE_DIR="{home}/inductor") as vllm:
        vllm.check(tmp_path, files, edits)
