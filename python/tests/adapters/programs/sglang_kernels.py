"""Builds the modules that its arguments name, for a GPU that is not there."""

import os
import sys
from pathlib import Path

import spy

spy.drifts("sglang.kernels.jit.utils.compile.ninja:build")

import torch  # noqa: E402
from sglang.kernels.jit.utils import load_jit  # noqa: E402
from sglang.kernels.ops.elementwise.add_constant import _jit_add_constant_module  # noqa: E402

spy.watch_ninja()
torch.cuda.get_device_capability = lambda *_: (int(os.environ.get("ARCH", "9")), 0)
HERE = Path(__file__).parent

with spy.gate():
    if "own" in sys.argv:
        module = load_jit(
            "own",
            cpp_files=[str(HERE / "sglang_answer.h")],
            cpp_wrappers=[("answer", "answer")],
            extra_cflags=["-O0", *os.environ.get("FLAGS", "").split()],
            extra_include_paths=[str(HERE / "early"), str(HERE)],
        )
        spy.say("result", module.answer())
    if "kernel" in sys.argv:
        spy.say("result", callable(_jit_add_constant_module(3).add_constant))
