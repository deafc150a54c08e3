"""Starts a model as vLLM's workers do, on the CPU. `gated` asks for layers that have kernels.

With MEETING, it is one of two ranks whose compile has a collective.
"""

import datetime
import hashlib
import os
import resource
import sys
import types

import spy

spy.drifts("vllm.compilation.decorators:_try_load_aot_compiled_fn")

import torch  # noqa: E402
import torch._inductor.cpu_vec_isa  # noqa: E402
import vllm_model  # noqa: E402
from vllm.compilation.backends import VllmBackend  # noqa: E402
from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass  # noqa: E402
from vllm.config import CompilationConfig, ParallelConfig, PassConfig, VllmConfig, set_current_vllm_config  # noqa: E402
from vllm.distributed import parallel_state  # noqa: E402
from vllm.forward_context import set_forward_context  # noqa: E402
from vllm.platforms.cpu import CpuPlatform  # noqa: E402

# The first would turn vLLM's own back end off, and the second names operators of its native libraries.
CpuPlatform.check_and_update_config = classmethod(lambda *_: None)
FixFunctionalizationPass.__call__ = lambda *_: None
is_plain = "gated" not in sys.argv
if is_plain:  # Probing the CPU would take longer than all the rest.
    torch._inductor.cpu_vec_isa.valid_vec_isa_list = list

spy.watch("torch._dynamo.convert_frame:fullgraph_capture", lambda *_: "model")
spy.watch("torch._inductor.cpp_builder:run_compile_cmd", lambda command, **_: "kernel" if ".so" in command else None)
if spy.FAULT == "garbage":  # Only in the model's entry, which keeps its dependencies.
    spy.FAULT, sys.modules["kilncache.vllm._adapter"]._save = None, lambda _: b"garbage"


def join(rank):
    patience = datetime.timedelta(seconds=120)
    meeting = f"file://{os.environ['MEETING']}"
    torch.distributed.init_process_group("gloo", meeting, timeout=patience, rank=rank, world_size=2)
    parallel_state._TP = types.SimpleNamespace(
        cpu_group=torch.distributed.group.WORLD, rank_in_group=rank, world_size=2
    )
    configure = VllmBackend.configure_post_pass

    def configure_together(backend):
        """This is where `AllReduceFusionPass` has the ranks make their workspace."""
        ranks = [None, None]
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            torch.distributed.all_gather_object(ranks, rank)
        assert ranks == [0, 1]
        configure(backend)

    VllmBackend.configure_post_pass = configure_together


def cpu_seconds():
    return sum(sum(resource.getrusage(whose)[:2]) for whose in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


rank = int(os.environ.get("RANK", "0"))
config = VllmConfig(
    parallel_config=ParallelConfig(rank=rank),
    compilation_config=CompilationConfig(
        mode="VLLM_COMPILE",
        backend="inductor",
        cudagraph_mode="NONE",
        custom_ops=["none"],
        splitting_ops=["toy::attend"],
        compile_sizes=[],
        pass_config=PassConfig(**{name: False for name in vars(PassConfig()) if name.startswith("fuse_")}),
    ),
)
torch.manual_seed(rank)
with set_current_vllm_config(config), torch.inference_mode(), spy.gate():
    if "MEETING" in os.environ:
        join(rank)
    layers = int(os.environ.get("LAYERS", "1"))
    model = vllm_model.Decoder(vllm_config=config, layers=layers, gain=2.0, is_plain=is_plain)
    seconds = []
    for tokens in 8, 3:
        with set_forward_context(None, config):
            before, output = cpu_seconds(), model(torch.randn(tokens, 16))
        seconds.append(cpu_seconds() - before)
        spy.say("result", hashlib.sha256(output.numpy().tobytes()).hexdigest())
    spy.say("seconds", seconds[0])
