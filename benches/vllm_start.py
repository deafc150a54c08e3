"""vLLM's compile step for a toy of 32 layers, on the CPU: cold without kilncache, and on a fresh machine with it.

The step is the first call. Each machine has its own home, temporary folder and first tier. They share Valkey.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from servers import Valkey

PROGRAM = Path(__file__).resolve().parents[1] / "python/tests/adapters/programs/vllm_start.py"
VARIABLES = {
    "LAYERS": "32",
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1",
}


def run(home: str, variables: dict[str, str]) -> tuple[float, list[str]]:
    """The CPU seconds of the step, with those of its compilers, and the model's results."""
    environment = os.environ | VARIABLES | variables | {"HOME": home, "TMPDIR": home, "KILN_STORE": f"{home}/store"}
    printed = subprocess.check_output([sys.executable, PROGRAM, "gated"], env=environment, input="", text=True)
    lines = printed.splitlines()
    seconds = next(float(line.split()[1]) for line in lines if line.startswith("seconds"))
    return seconds, [line for line in lines if line.startswith("result")]


with tempfile.TemporaryDirectory() as folder, Valkey(Path(folder, "valkey")) as server:
    ours = {"KILN_ENABLE": "all", "KILN_REMOTE": server.location()}
    machines = {"cold, without kilncache": {"KILN_ENABLE": ""}, "cold": ours, "a fresh machine": ours}
    figures = {name: run(tempfile.mkdtemp(dir=folder), variables) for name, variables in machines.items()}
cold, expected = figures["cold, without kilncache"]
assert all(results == expected for _, results in figures.values())
print(f"\n{'vLLM, 32 layers':28}{'CPU s':>8}{'ratio':>8}")
for name, (seconds, _) in figures.items():
    print(f"{name:28}{seconds:8.2f}{seconds / cold:8.3f}")
