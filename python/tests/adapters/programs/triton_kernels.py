"""Compiles for a GPU without one. With the argument `launch`, it runs the kernels on one too."""

import hashlib
import sys

import spy

spy.drifts("triton.runtime.cache:FileCacheManager.put_group")

import triton  # noqa: E402
import triton.language as tl  # noqa: E402
from triton.backends.compiler import GPUTarget  # noqa: E402

spy.watch("triton.compiler.compiler:ASTSource.make_ir", lambda source, *_: (source.name, *source.constants.values()))


@triton.jit
def scale(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) * 3, mask=at < n)


with spy.gate():
    for block in (64, 128):
        if "launch" in sys.argv:
            import torch

            x = torch.arange(200.0, device="cuda")
            scale[(4,)](x, out := torch.empty_like(x), 200, block)
            spy.say("result", out.sum().item())
        else:
            signature = {"x": "*fp32", "out": "*fp32", "n": "i32", "BLOCK": "constexpr"}
            source = triton.compiler.ASTSource(scale, signature, {"BLOCK": block})
            kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32))
            spy.say("result", sorted(kernel.asm), hashlib.sha256(kernel.kernel).hexdigest())
