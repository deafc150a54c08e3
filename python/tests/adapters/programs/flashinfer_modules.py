"""Builds the modules that its arguments name. Without a GPU, it can only load a kernel and look into its file."""

import os
import sys
from pathlib import Path

import spy

spy.drifts("flashinfer.jit.core:run_ninja")

from flashinfer.jit import build_jit_specs, gen_act_and_mul_module, gen_jit_spec  # noqa: E402

spy.watch_ninja()
HERE = Path(__file__).parent


def own(name):
    return gen_jit_spec(
        name, [HERE / "tvm_ffi_answer.c"], ["-xc", "-w", f"-I{HERE}", *os.environ.get("FLAGS", "").split()]
    )


with spy.gate():
    if "own" in sys.argv:
        spy.say("result", own("own").build_and_load().answer())
    if "many" in sys.argv:
        build_jit_specs(specs := [own("first"), own("second")])
        spy.say("result", *(spec.load().answer() for spec in specs))
    if "kernel" in sys.argv:
        module = (spec := gen_act_and_mul_module("silu")).build_and_load()
        library = spec.get_library_path().read_bytes()
        fat_binary = library[library.index(b"\x50\xed\x55\xba\x01\x00") :]  # Its first image names its architecture.
        spy.say("result", callable(module.silu_and_mul), f"sm_{fat_binary[44]}")
