"""Each argument names a thing to compile. Only `host` and `call` are run, since the others need a GPU."""

import hashlib
import os
import re
import sys
from pathlib import Path

import spy

# What the DSL's .pth file does, for this machine's copy.
import nvidia_cutlass_dsl  # isort: skip

sys.path.insert(0, f"{nvidia_cutlass_dsl.__path__[0]}/dsl_packages")
spy.drifts("cutlass.base_dsl.dsl:BaseDSL.get_module_hash")

import cutlass  # noqa: E402
import numpy  # noqa: E402
from cutlass import cute  # noqa: E402

spy.watch("cutlass.base_dsl.diagnostics:CompilerDiagnosticSession.enable", lambda _: "passes")

OPTIONS = os.environ.get("OPTIONS", "")
FACTOR = 3.0


def scaled(value):
    return value * FACTOR


@cute.kernel
def kernel(x: cute.Tensor):
    at, _, _ = cute.arch.thread_idx()
    x[at] = scaled(cute.math.sin(x[at]))


@cute.jit
def launch(x: cute.Tensor):
    kernel(x).launch(grid=[1, 1, 1], block=[32, 1, 1])


@cute.jit
def on_host(x: cute.Tensor):
    x[0] = scaled(x[1])


@cute.kernel
def calling_out(x: cute.Tensor):
    library = cute.BitCode(str(Path(__file__).with_name("cute_library.ptx")))
    x[0] = cute.ffi(name="answer", params_types=[], return_type=cutlass.Float32, source=library)()


@cute.jit
def launch_calling_out(x: cute.Tensor):
    calling_out(x).launch(grid=[1, 1, 1], block=[1, 1, 1])


def cubins_of(compiled):
    """A digest of the binaries in its MLIR."""
    binaries = re.findall(r'"[^"]*\\7FELF[^"]*"', str(compiled.ir_module))
    assert binaries
    return hashlib.sha256("".join(binaries).encode()).hexdigest()


def device(function=launch):
    tensor = cute.runtime.make_fake_compact_tensor(cutlass.Float32, (32,))
    return cubins_of(cute.compile(function, tensor, options=OPTIONS))


def linked():
    return device(launch_calling_out)


def linked_call():
    """A direct call goes through the DSL's own cache. Only its launch is left out."""
    cutlass.base_dsl.jit_executor.JitCompiledFunction.run_compiled_program = lambda *_: None
    launch_calling_out(cute.runtime.from_dlpack(numpy.zeros(1, numpy.float32)))
    return "called"


def host():
    x = numpy.array([0, 14], numpy.float32)
    tensor = cute.runtime.make_fake_compact_tensor(cutlass.Float32, (2,), memspace=cutlass.AddressSpace.generic)
    cute.compile(on_host, tensor, options="--enable-tvm-ffi")(x)
    return x[0]


def call():
    on_host(cute.runtime.from_dlpack(x := numpy.array([0, 14], numpy.float32)))
    return x[0]


def attention():
    import torch
    from flash_attn.cute import flash_attn_func, interface
    from torch._subclasses.fake_tensor import FakeTensorMode

    with FakeTensorMode():
        q = torch.empty(1, 1024, 8, 128, dtype=torch.bfloat16, device="cuda")
        flash_attn_func(q, q, q, causal=True)
    (compiled,) = interface._flash_attn_fwd.compile_cache.cache.values()
    return cubins_of(compiled)


with spy.gate():
    for name in sys.argv[1:]:
        spy.say("result", globals()[name]())
