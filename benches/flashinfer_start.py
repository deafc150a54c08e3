"""FlashInfer's decode kernel on simulated machines: with KILN_ENABLE=flashinfer on one Valkey, and without it."""

import tempfile
from pathlib import Path

from machines import run
from servers import Valkey

PROGRAM = """
import time, torch
from flashinfer.jit import gen_batch_decode_module
started = time.perf_counter()
half = torch.float16
gen_batch_decode_module(half, half, half, torch.int32, 128, 128, 0, False, False).build()
print(time.perf_counter() - started)
"""
PLAIN = {"FLASHINFER_CUDA_ARCH_LIST": "9.0a", "FLASHINFER_NO_DOWNLOAD": "1"}

with tempfile.TemporaryDirectory() as folder, Valkey(Path(folder, "valkey")) as server:
    cached = PLAIN | {"KILN_ENABLE": "flashinfer", "KILN_REMOTE": server.location()}
    _, (compiling,) = run(PROGRAM, folder, 1, PLAIN)
    (without, _), (together, _) = (run(PROGRAM, folder, 3, variables) for variables in (PLAIN, cached))
    _, (loading,) = run(PROGRAM, folder, 1, cached)
print(f"\n{'FlashInfer, s':<36}{'kilncache':>12}{'without':>12}{'ratio':>8}")
for name, ours, theirs, most in (
    ("A fresh machine gets the kernel", loading, compiling, 0.05),
    ("CPU time of three machines", together, without, 0.5),
):
    verdict = "met" if ours / theirs <= most else "MISSED"
    print(f"{name:<36}{ours:>12.2f}{theirs:>12.2f}{ours / theirs:>8.3f}  at most {most}: {verdict}")
