"""Compiles a kernel for a GPU without one, and says what is in it. With `workers`, another process compiles."""

import os
import re
import sys
from pathlib import Path

import spy

spy.drifts("tilelang.cache.kernel_cache:KernelCache._save_kernel_to_disk")

import tilelang  # noqa: E402
import tilelang.language as T  # noqa: E402

spy.watch("tilelang.jit.kernel:JITKernel._compile_artifact", lambda *_: "lowering")
spy.watch("subprocess:Popen._execute_child", lambda _, words, *__: label(list(map(str, words))))

# The cubin has a variable whose name says what the preprocessor saw.
PRELUDE = """#include "tilelang_factor.h"
#define JOIN(factor, arch) marker_##factor##_##arch
#define MARKER(factor, arch) JOIN(factor, arch)
__device__ int MARKER(FACTOR, __CUDA_ARCH__);
"""


def label(words):
    if words[0].endswith("nvcc") and "--cubin" in words and "--dryrun" not in words:
        return "cubin"
    return "library" if "-shared" in words else None


def compile_and_keep(*arguments, **options):
    cubins.append(cubin := compile_cuda(*arguments, **options))
    return cubin


cubins, compile_cuda = [], tilelang.contrib.nvcc.compile_cuda
tilelang.contrib.nvcc.compile_cuda = compile_and_keep


@T.prim_func
def scale(x: T.Tensor((128,), "float32")):
    with T.Kernel(1, threads=128, prelude=PRELUDE):
        for i in T.Parallel(128):
            x[i] = x[i] * 3


if "postproc" in sys.argv:
    tilelang.register_cuda_postproc(lambda code, _: code.replace("MARKER(FACTOR,", "MARKER(9,"))

if __name__ == "__main__":
    with spy.gate():
        options = {
            "target": {"kind": "cuda", "arch": os.environ.get("ARCH", "sm_80")},
            "compile_flags": [f"-I{Path(__file__).parent}", *os.environ.get("FLAGS", "").split()],
        }
        if "workers" in sys.argv:
            (kernel,) = tilelang.par_compile([scale], executor="process", **options)
        else:
            kernel = tilelang.compile(scale, **options)
        library = getattr(kernel.adapter, "libpath", None)  # A kernel that was just compiled has none.
        content = Path(library).read_bytes() if library else cubins[-1]
        marker = re.search(rb"marker_\d+_\d+", content)[0].decode()
        spy.say("result", marker, re.search(r"\* (0x\S+)f", kernel.get_kernel_source())[1])
