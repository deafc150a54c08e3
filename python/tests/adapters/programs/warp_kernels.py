"""Runs a kernel on the CPU. With the argument `cuda` it compiles that for a GPU instead, and with `tiles` another."""

import hashlib
import os
import sys
from pathlib import Path

import spy

spy.drifts("warp._src.build:build_cpu")

import warp as wp  # noqa: E402

HERE = Path(__file__).parent
OFFSET = wp.constant(0.5)


class Watched:
    """Stands for one of Warp's libraries, and tells of the calls of its compilers."""

    def __init__(self, library):
        self._library = library

    def __getattr__(self, name):
        found = getattr(self._library, name)
        is_compiler = name in ("wp_compile_cpp", "wp_cuda_compile_program", "wp_cuda_compile_dot")
        return (lambda *arguments: run_compiler(name, found, arguments)) if is_compiler else found


def run_compiler(name, compiler, arguments):
    return compiler(*arguments)


spy.watch("__main__:run_compiler", lambda name, *_: name)
wp.config.log_level = wp.LOG_WARNING
wp.config.use_precompiled_headers = False  # Making them takes longer than one small module does.
wp.init()
runtime = wp._src.context.runtime
runtime.llvm, runtime.core = Watched(runtime.llvm), Watched(runtime.core)

preamble = '#include "warp_factor.h"'
headers = wp.ModuleBuildOptions(
    extra_cpu_include_dirs=[HERE.parent, HERE],
    extra_cuda_include_dirs=[HERE.parent, HERE],
    extra_cpu_preamble=preamble,
    extra_cuda_preamble=preamble,
)
wp.set_module_options({"enable_backward": False, "extra_build_options": headers})
wp.set_module_options({"cpu_compiler_flags": os.environ.get("FLAGS"), "mode": os.environ.get("MODE")})


@wp.func_native("return FACTOR;")
def factor() -> wp.float64: ...


@wp.func
def shifted(x: wp.float64):
    return x + wp.float64(OFFSET)


@wp.kernel
def scale(out: wp.array(dtype=wp.float64)):
    out[wp.tid()] = shifted(wp.float64(wp.tid())) * factor()


if "tiles" in sys.argv:

    @wp.kernel
    def square(x: wp.array2d(dtype=float)):
        tile = wp.tile_load(x, shape=(8, 8))
        wp.tile_store(x, wp.tile_matmul(tile, tile))


with spy.gate():
    if "cuda" in sys.argv:
        (cubin,) = wp.compile_aot_module(__name__, arch=int(os.environ.get("ARCH", 90)))
        spy.say("result", hashlib.sha256(cubin.read_bytes()).hexdigest())
    else:
        wp.launch(scale, 3, [out := wp.zeros(3, dtype=wp.float64, device="cpu")], device="cpu")
        spy.say("result", out.numpy().tolist())
