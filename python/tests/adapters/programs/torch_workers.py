"""Has one of Inductor's workers compile a Triton kernel, after `enable` in this process alone."""

import os
from pathlib import Path

import torch
import torch._inductor.runtime.triton_heuristics
import triton
import triton.language as tl


@triton.jit
def fill(out):
    tl.store(out, 1.0)


class Kernel:
    """What a worker does with an autotuner, whose making needs a GPU."""

    def precompile(self, **_):
        cache = torch._inductor.remote_cache.LocalAutotuneCache("local-autotune")
        self.process, self.config = os.getpid(), cache.get(path := str(Path.home() / "ab/abcdef.best_config"))
        cache.put(path, {"XBLOCK": 128})
        triton.knobs.compilation.listener = lambda cache_hit, **_: setattr(self, "is_loaded", cache_hit)
        target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
        triton.compile(triton.compiler.ASTSource(fill, {"out": "*fp32"}), target)

    def prepare_for_pickle(self):
        pass


if __name__ == "__main__":
    import torch_workers
    from torch._inductor import async_compile, config

    import kilncache.torch
    import kilncache.triton

    store = kilncache.Store(os.environ["STORE"], secret="that only this process knows")
    kilncache.torch.enable(store), kilncache.triton.enable(store)
    config.compile_threads = 2
    pool = async_compile.AsyncCompile.process_pool()
    kernel, _ = pool.submit(async_compile._worker_compile_triton, torch_workers.Kernel, {}, {}).result()
    place = "here" if kernel.process == os.getpid() else "worker"
    print("result", place, "loaded" if kernel.is_loaded else "compiled", kernel.config)
