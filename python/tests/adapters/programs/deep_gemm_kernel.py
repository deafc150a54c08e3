"""Compiles one of DeepGEMM's kernels as its JIT does, which itself needs a GPU. NVCC names the compiler."""

import hashlib
import importlib.util
import os
import re
import subprocess
import uuid
from pathlib import Path

SOURCE = """#include <deep_gemm/impls/sm90_bf16_gemm.cuh>
using namespace deep_gemm;
static void instantiate() {
  auto kernel = reinterpret_cast<void*>(&sm90_bf16_gemm_impl<cute::UMMA::Major::K, cute::UMMA::Major::K,
      0, 4096, 4096, 1, 64, 64, 64, 128, 128, 128, 4, 128, 128, 1, false, 132,
      GemmType::Normal, false, cutlass::bfloat16_t>);
}
"""
FLAGS = (
    "-O3 --compiler-options=-O3 --ptxas-options=--verbose -std=c++20 --compiler-options=-fPIC --expt-relaxed-constexpr"
)
(PACKAGE,) = importlib.util.find_spec("deep_gemm").submodule_search_locations


def command(nvcc, folder, *, source=SOURCE, arch="90a"):
    folder.mkdir(parents=True)
    (folder / "kernel.cu").write_text(source)
    files = [folder / "kernel.cu", "--cubin", "--output-file", folder / "kernel.cubin"]
    return [nvcc, *files, f"--gpu-architecture=sm_{arch}", *FLAGS.split(), "--include-path", f"{PACKAGE}/include"]


if __name__ == "__main__":
    import spy

    with spy.gate():
        folder = Path.home() / ".deep_gemm/tmp" / uuid.uuid4().hex
        words = command(os.environ["NVCC"], folder, arch=os.environ.get("ARCH", "90a"))
        done = subprocess.run(words, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert done.returncode == 0, done.stdout
        digest = hashlib.sha256((folder / "kernel.cubin").read_bytes()).hexdigest()
        spy.say("result", digest, *re.findall(r"for '(sm_\w+)'", done.stdout))
