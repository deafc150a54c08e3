"""Runs the cases that its arguments name."""

import os
import pickle
import sys
import types
from pathlib import Path

import spy

spy.drifts("torch._inductor.codecache:_worker_compile_cpp")

import torch  # noqa: E402
import torch._inductor.compile_fx  # noqa: E402
import torch.utils.cpp_extension  # noqa: E402


def command(line, cwd):
    """A precompiled header is each machine's own. Some CPUs are probed even when torch is told not to."""
    source = next(word for word in line.split() if word.endswith((".cpp", ".h", ".hpp")))
    if not source.endswith(".cpp"):
        return spy.say("header")
    code = Path(source).read_bytes()
    return None if b"_chk_kernel" in code and "TORCHINDUCTOR_VEC_ISA_OK" in os.environ else hash_of(code)


def hash_of(content):
    return torch._inductor.codecache.sha256_hash(content)


def graph(gm, inputs, *_, **__):
    return "graph", hash_of(f"{gm.code} {[getattr(each, 'shape', None) for each in inputs]}".encode())


spy.watch("torch._inductor.compile_fx:fx_codegen_and_compile", graph)
spy.watch("torch._inductor.cpp_builder:_run_compile_cmd", command)


def show(*tensors):
    spy.say("result", [each.tolist() for each in tensors])


def matrix(rows):
    return torch.arange(rows * 4.0).reshape(rows, 4) / 7


def small():
    """Needs no C++."""
    show(torch.compile(lambda x: x @ x.T)(matrix(2)))


def inference():
    show(torch.compile(lambda x: (x.sin() * 2).sum(1), dynamic=False)(matrix(2)))


def probes():
    """The second builds and does not load, as every probe does with conda-forge's PyTorch."""
    check = torch._inductor.cpu_vec_isa.invalid_vec_isa.check_build
    spy.say("result", check("int one() { return 1; }"), check("extern int missing; int two() { return missing; }"))


def training():
    weight = matrix(4).requires_grad_()
    loss = torch.compile(lambda x: (x @ weight).tanh().sum())(matrix(2))
    loss.backward()
    show(loss, weight.grad)


def guards():
    """One key, whose entry is right only for some sizes."""

    @torch.library.custom_op("test::pad", mutates_args=())
    def pad(x: torch.Tensor) -> torch.Tensor:
        return x.clone() if len(x) > 5 else x.repeat(2, 1)

    pad.register_fake(lambda x: x.new_empty(x.shape[0] * (1 if x.shape[0] > 5 else 2), x.shape[1]))
    compiled = torch.compile(lambda x: pad(x) @ x.T, dynamic=True)
    for rows in map(int, os.environ.get("ROWS", "3 7 8").split()):
        show(compiled(matrix(rows))[:, 0])


def autotune():
    spy.watch("torch._inductor.select_algorithm:AlgorithmSelectorCache.benchmark", lambda *_, **__: "timings")
    linear = torch.nn.Linear(4, 16).eval()
    with torch.no_grad(), torch._inductor.config.patch(freezing=True, max_autotune_gemm_backends="CPP,ATEN"):
        linear.weight.fill_(2), linear.bias.fill_(1)
        # Without a cache of graphs, so that the timings are asked for.
        compiled = torch.compile(linear, options={"max_autotune": True, "fx_graph_cache": False})
        show(compiled(torch.ones(8, 4)).sum())


def best_config():
    """What Inductor does around a Triton kernel's autotuning, which needs a GPU."""
    cache = torch._inductor.remote_cache.LocalAutotuneCache("local-autotune")
    path = str(Path.home() / "ab/abcdef.best_config")
    if (found := cache.get(path)) is None:
        spy.say("compiled", "configuration")
        cache.put(path, found := {"XBLOCK": 128})
    spy.say("result", found)


def tuned_kernel():
    """A stand-in for a kernel in a graph's entry, which only a GPU would make. A later process tunes it."""
    runtime, entry = torch._inductor.runtime, Path(os.environ["ENTRY"])
    config = types.SimpleNamespace(kwargs={"XBLOCK": 64}, num_warps=4, num_stages=1)
    kernel = object.__new__(runtime.triton_heuristics.CachingAutotuner)
    if not entry.exists():
        *_, file = torch._inductor.codecache.get_path("cabcdef", "py")
        hook = runtime.autotune_cache.AutotuneCache.create({}, file, "configs").save
        results = [types.SimpleNamespace(config=config)]
        entry.write_bytes(pickle.dumps({"filename": file, "save_cache_hook": hook, "compile_results": results}))
    else:
        vars(kernel).update(pickle.loads(entry.read_bytes()), inductor_meta={}, is_statically_launchable=lambda: True)
        kernel._could_rblock_scale = False
        kernel.recheck_autotune_cache(None)
        kernel.save_cache_hook(config, 1)
        spy.say("result", len(list(Path(kernel.filename).parent.glob("*.best_config"))))


def as_released():
    """Stores graphs and kernels as release 0.1.1 did. It needs the adapter to be off."""
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache

    import kilncache
    from kilncache._adapters.adapter import open_cache
    from kilncache._adapters.libraries import host
    from kilncache.torch._kernels import key_of

    compat = f"torch {torch.__version__} {torch.version.git_version} {host()} {kilncache.compat_cpu()}"
    cache, inductor = open_cache("torch", compat, None), torch._inductor
    vectors, threads = str(inductor.cpu_vec_isa.pick_vec_isa()), torch.get_num_threads()
    rest = {"machine": {"vector_instructions": vectors, "threads": threads, "cores": os.cpu_count()}, "variant": 0}
    label = {"function": "<lambda>", "inputs": {"l_x_": "torch.float32[2, 4]"}}
    inductor.codecache.FxGraphCache._write_to_local_cache = lambda k, data: cache.put(
        {"inductor_graph": k} | rest, data
    )
    AOTAutogradCache._write_to_local_cache = lambda k, data: cache.put(label | {"traced_graph": k} | rest, data)
    build = inductor.cpp_builder.CppBuilder.build

    def build_and_store(builder):
        build(builder)
        key = key_of(builder.get_command_line(), target := builder.get_target_file_path())
        cache.put({name: key[name] for name in ("kernel", "flags", "compiler")}, Path(target).read_bytes())

    inductor.cpp_builder.CppBuilder.build = build_and_store


def traces():
    spy.say("result", torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_miss"], "traces")


def other_cpu():
    sys.modules["kilncache.torch._host"].compat_cpu = lambda: "another"


def extension():
    spy.watch("subprocess:run", lambda words, **_: "extension" if words[:2] == ["ninja", "-v"] else None)
    source = Path(__file__).with_name("extension.cpp")
    path = torch.utils.cpp_extension.load("answer", [str(source)], is_python_module=False)
    spy.say("result", __import__("ctypes").CDLL(path).answer())


def keep_gathers():
    """Gloo's thread frees a finished gather under a lock, and can deadlock there on the GIL, cache or no cache."""
    c10d, works = torch.distributed.distributed_c10d, []
    name = "all_gather_single" if torch.__version__ >= "2.15" else "all_gather"
    original = getattr(c10d, name)

    def gather(*args, **kwargs):
        works.append(original(*args, **kwargs, async_op=True))
        works[-1].wait()

    setattr(c10d, name, gather)


def collectives():
    from torch.distributed import _functional_collectives as collective

    keep_gathers()
    rank = int(os.environ["RANK"])
    torch.distributed.init_process_group("gloo", init_method=f"file://{os.environ['MEETING']}", rank=rank, world_size=2)
    for talks in (False, True):
        torch.compiler.reset()
        with torch._functorch.config.patch(_sync_decision_cross_ranks=talks):
            x = (matrix(2) * (rank + 1)).requires_grad_()
            total = torch.compile(lambda x: collective.all_reduce(x.detach() @ x.T.detach(), "sum", "0") @ x)(x)
            total.sum().backward()
        show(x.grad)
    torch.distributed.destroy_process_group()


with spy.gate():
    for case in sys.argv[1:]:
        globals()[case]()
