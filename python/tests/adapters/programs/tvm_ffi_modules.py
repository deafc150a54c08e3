"""Builds the modules that its arguments name."""

import os
import sys
from pathlib import Path

import spy

spy.drifts("tvm_ffi.cpp.extension:build_ninja")

import tvm_ffi.cpp  # noqa: E402

spy.watch_ninja()
HERE = Path(__file__).parent
FLAGS = os.environ.get("FLAGS", "").split()

with spy.gate():
    if "c" in sys.argv:
        paths = [str(HERE / "early"), str(HERE)]
        module = tvm_ffi.cpp.load(
            "in_c", sources=str(HERE / "tvm_ffi_answer.c"), extra_include_paths=paths, extra_cflags=FLAGS
        )
        spy.say("result", module.answer())
    if "cpp" in sys.argv:
        source = 'int half(int x) { TVM_FFI_CHECK(x % 2 == 0, ValueError) << "odd"; return x / 2; }'
        spy.say("result", tvm_ffi.cpp.load_inline("in_cpp", cpp_sources=source, functions="half").half(42))
    if "cuda" in sys.argv:
        (HERE / "fill.cu").write_text('#include "number.h"\n__global__ void fill(int* x) { *x = ANSWER; }')
        library = Path(tvm_ffi.cpp.build("in_cuda", sources=str(HERE / "fill.cu"))).read_bytes()
        spy.say("result", *(arch for arch in ("sm_80", "sm_90") if arch.encode() in library))
