"""An entry is vLLM's ahead-of-time artifact: one rank's traced model, with the code that Inductor made for it.

vLLM looks for the artifact in one call, and compiles in a later one. Here the first finds nothing and the second does
both, so that a claim spans one call. So vLLM's own folder is not read: neither can it bring back a stale model, nor let
one rank skip a compile in which the others wait for it.
"""

from __future__ import annotations

import functools
import importlib
import platform
import sys
import tempfile
from pathlib import Path
from typing import Any

from _kilncache_hook import when_imported

from .. import torch as torch_adapter
from .._adapters.adapter import Call, Seam, or_warn, replace, require
from .._adapters.claims import Entries
from .._adapters.libraries import write
from .._adapters.ranks import ALONE, Conditions, Ranks, Step
from .._cache.cache import Cache
from .._cache.log import warn
from .._cache.store import Location, Store
from .._keys.names import qualified
from .._keys.walker import digest
from .._native import compat_cpu
from ._sources import Sources

_TESTED = "0.36"
_SEAMS = {
    "vllm.compilation.decorators:_try_load_aot_compiled_fn": Seam(
        "model aot_compilation_path", "", "load_compiled_function _verify_source_unchanged"
    ),
    "vllm.compilation.wrapper:TorchCompileWithNoGuardsWrapper.aot_compile": Seam("self args kwargs", ""),
    "vllm.compilation.compiler_interface:is_compile_cache_enabled": Seam("vllm_additional_inductor_config", ""),
    "vllm.compilation.caching:aot_compile_hash_factors": Seam(calls="VLLM_USE_MEGA_AOT_ARTIFACT"),
    "vllm.config:VllmConfig.compile_debug_dump_path": Seam("self", ""),
    "vllm.distributed.parallel_state:get_tp_group": Seam(calls="_TP"),
    "torch._dynamo.aot_compile:AOTCompiledFunction.serialize": Seam("fn"),
    "torch._dynamo.aot_compile:AOTCompiledFunction.source_info": Seam("self", ""),
}
# The attribute in which a model keeps vLLM's lookup, from then until its compile.
_LOOKUP = "_kilncache_lookup"

_entries = Entries()


def _module(name: str) -> Any:
    return importlib.import_module(name)


def _ranks() -> Ranks:
    """Those of tensor parallelism, which make a workspace together while they compile."""
    group = _module("vllm.distributed.parallel_state")._TP
    if group is None or group.world_size == 1:
        return ALONE

    def gather(said: bytes) -> list[bytes]:
        everyone = [b""] * group.world_size
        _module("torch.distributed").all_gather_object(everyone, said, group=group.cpu_group)
        return everyone

    return Ranks(group.rank_in_group, gather)


def _is_shared(model: Any) -> bool:
    """It depends only on the job's settings, so all ranks give the same answer."""
    config = model.vllm_config
    multimodal = getattr(config.model_config, "multimodal_config", None)
    # Such an encoder runs only on the ranks that are given an image, so they cannot meet.
    runs_apart = model._is_encoder and getattr(multimodal, "mm_encoder_tp_mode", "") == "data" and _ranks() is not ALONE
    is_cached = _module("vllm.compilation.compiler_interface").is_compile_cache_enabled
    return bool(
        _module("vllm.envs").VLLM_USE_MEGA_AOT_ARTIFACT  # Otherwise the artifact lacks the generated code.
        and is_cached(config.compilation_config.inductor_compile_config)
        and config.compilation_config.backend != "eager"
        and not (runs_apart or config.compile_debug_dump_path())
    )


def _is_on_cpu(model: Any) -> bool:
    return bool(model.vllm_config.device_config.device_type == "cpu")


def _outline(value: Any) -> object:
    """What Dynamo takes for granted of an argument or a weight."""
    torch = _module("torch")
    if isinstance(value, torch.Tensor):
        dynamic = {*getattr(value, "_dynamo_dynamic_indices", ()), *getattr(value, "_dynamo_unbacked_indices", ())}
        shape = ", ".join("?" if at in dynamic else str(size) for at, size in enumerate(value.shape))
        strides = "" if value.layout is not torch.strided or value.is_contiguous() else f" by {value.stride()}"
        return f"{value.dtype}[{shape}]{strides} on {value.device}"
    value = getattr(value, "tensors", value)  # What the previous stage of a pipeline sends.
    if isinstance(value, dict):
        return {str(name): _outline(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_outline, value))
    return value if type(value) in (type(None), bool, int, float, str) else qualified(type(value))


def _key(model: Any, path: Path, arguments: dict[str, Any]) -> dict[str, object]:
    """vLLM's hash covers its settings and variables, the GPU, PyTorch and Inductor's settings. It checks no guards."""
    torch, weights = _module("torch"), dict([*model.named_parameters(), *model.named_buffers()])
    key = {
        "model": type(model).__qualname__,
        "name": getattr(model.vllm_config.model_config, "model", ""),
        "part": getattr(model, "_compile_tag", ""),
        "rank": path.parent.name,
        "inputs": _outline(dict(enumerate(arguments["args"])) | arguments["kwargs"]),
        "layers": digest([(name, qualified(type(each))) for name, each in model.named_modules()]),
        "weights": digest(_outline(weights)),
        "settings": path.parents[1].name,
    }
    if _is_on_cpu(model):
        key["host"] = f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
        key["features"] = digest(compat_cpu())
    return key


def _load(lookup: Call, data: bytes) -> Any:
    model = lookup.arguments["model"]
    if _is_on_cpu(model):
        # vLLM loads in several threads. If they all probe the CPU, they garble Inductor's flags, and no kernel hits.
        _module("torch._inductor.cpu_vec_isa").pick_vec_isa()
    config = model.compilation_config
    # This runs inside vLLM's compile, which will count the same seconds.
    seconds = config.compilation_time, config.encoder_compilation_time
    with tempfile.NamedTemporaryFile(prefix="kilncache-") as file:
        file.write(data)
        file.flush()
        loaded = lookup.proceed_with(aot_compilation_path=file.name)
    config.compilation_time, config.encoder_compilation_time = seconds
    if loaded is None:
        raise ValueError("vLLM cannot load it, and has logged why")
    return loaded


def _save(function: Any) -> bytes:
    data: bytes = type(function).serialize(function).serialized_data
    # vLLM is about to serialize it again.
    function.save_compiled_function = functools.partial(write, data, is_executable=False)
    return data


def _put_off(lookup: Call) -> Any:
    if not _is_shared(model := lookup.arguments["model"]):
        return lookup.proceed()
    vars(model)[_LOOKUP] = lookup
    return None


def _compile(call: Call) -> Any:
    model = call.arguments["self"]
    if (lookup := vars(model).pop(_LOOKUP, None)) is None:
        return call.proceed()
    key, conditions, compiled = None, None, None
    try:
        sources = Sources(model)
        conditions = Conditions(sources.tell, sources.hold, sources.roots)
        key = _key(model, Path(lookup.arguments["aot_compilation_path"]), call.arguments)
    except Exception as error:
        warn(f"vLLM compiles {type(model).__name__} in each process: {type(error).__name__}: {error}")

    def build() -> Any:
        nonlocal compiled
        if _module("vllm.envs").VLLM_FORCE_AOT_LOAD:
            return lookup.proceed()  # It raises unless vLLM's folder has the model.
        return (compiled := call.proceed())

    step = Step(_entries, _ranks(), key, functools.partial(_load, lookup), conditions)
    function = step.get_or_build(build, lambda built: _save(built) if built is compiled else None)
    if function is not compiled:
        model.was_aot_compile_fn_loaded_from_disk = True
        _module("vllm.compilation.counter").compilation_counter.num_aot_compiles -= 1  # The caller adds one.
    return function


@functools.cache
def _install() -> None:
    replace(_module("vllm.compilation.decorators"), "_try_load_aot_compiled_fn", _put_off)
    replace(_module("vllm.compilation.wrapper").TorchCompileWithNoGuardsWrapper, "aot_compile", _compile)


def _open(location: Store | Location | None) -> Cache[bytes]:
    version = _module("vllm").__version__
    require("vLLM", version, _TESTED, _SEAMS)
    # The artifact holds bytecode, and PyTorch refuses that of any other release of Python.
    python = f"{sys.implementation.name} {platform.python_version()} {platform.machine()}"
    return _entries.open("vllm", f"vllm {version} torch {_module('torch').__version__} {python}", location)


def enable(location: Store | Location | None = None) -> Cache[bytes]:
    """Keeps vLLM's compiled models in a store, where servers compile each one once between them.

    Call it in every worker of a job, before the model is imported. Another call changes the store. It enables
    `kilncache.torch` too, without which Inductor's folder could put outdated code into a new artifact.
    `location` is a `Store` or what `Store` takes, and by default the environment's stores. Returns the cache, or raises
    `UnsupportedError` if the framework's internals differ from those expected.
    """
    cache = _open(location)
    torch_adapter.enable(location)
    _install()
    return cache


def _enable_from_environment() -> None:
    """PyTorch's adapter starts at once, to see the operators that vLLM registers."""

    def start() -> None:
        _open(None)
        _install()

    torch_adapter._enable_from_environment()
    when_imported("vllm.compilation.decorators", functools.partial(or_warn, "vllm", start))
