"""Ties a graph's entry to the host's CPU and threads only if its generated code depends on them.

That is known only afterwards, so it is part of the entry's guard. PyTorch's own key has the number of threads as soon
as a graph touches a tensor on the CPU, such as attention's random seed. Here that number becomes the key's ending,
which PyTorch's own caches keep and ours leaves out.
"""

from __future__ import annotations

import contextvars
import functools
import importlib
import os
import re
from collections.abc import Callable
from typing import Any

from .._adapters.adapter import Call, Seam, replace
from .._adapters.claims import Entries, assigned
from .._keys.walker import digest
from .._native import compat_cpu

SEAMS = {
    "torch._inductor.codecache:FxGraphHashDetails.__init__": Seam(calls="_may_generate_cpu_cpp_code"),
    "torch._inductor.utils:parallel_num_threads": Seam(may_take=""),
}
# In a graph's source: a kernel for the host, or an operator that Inductor has chosen for this CPU.
_HOST_CODE = re.compile(
    rb"async_compile\.(cpp|halide)|CppWrapperCodeCache|device_str='cpu'|torch\.ops\.(mkl|onednn|quantized)"
)
_INDUCTORS_KEY = re.compile(rb"(?=(f[a-z2-7]{51}))")
_ENDING = re.compile(r"-\d+threads")

# While a key is made: whether PyTorch would have put the threads into it.
_wants_threads: contextvars.ContextVar[list[bool] | None] = contextvars.ContextVar("wants_threads", default=None)
# The keys of Inductor's graphs with host code. AOTAutograd's entry only names them.
_bound: set[bytes] = set()
# Makes the last key of this thread as PyTorch alone would.
_last: contextvars.ContextVar[tuple[str, Callable[[], str]] | None] = contextvars.ContextVar("last", default=None)


def _inductor() -> Any:
    return importlib.import_module("torch._inductor")


def cpu() -> str:
    return digest(compat_cpu())


def _vector_instructions() -> str | None:
    try:
        return str(_inductor().cpu_vec_isa.pick_vec_isa())
    except RuntimeError:  # A machine with a GPU may have no C++ compiler.
        return None


def description() -> str:
    threads = "any" if _inductor().config.cpp.dynamic_threads else _inductor().utils.parallel_num_threads()
    return f"{_vector_instructions()}, {threads} threads, {os.cpu_count()} cores, features {cpu()}"


def is_needed_by(torchs_key: str, entry: bytes) -> bool:
    if is_needed := bool(_HOST_CODE.search(entry)) or not _bound.isdisjoint(_INDUCTORS_KEY.findall(entry)):
        _bound.update(_INDUCTORS_KEY.findall(torchs_key.encode()))
    return is_needed


def without_threads(torchs_key: str) -> str:
    return _ENDING.sub("", torchs_key)


def own_key(torchs_key: str) -> str:
    """The key as PyTorch makes it without this module."""
    made, make_own = _last.get() or ("", str)
    return make_own() + torchs_key.removeprefix(made) if made and torchs_key.startswith(made) else torchs_key


def released_fields(name: str, torchs_key: str) -> dict[str, object]:
    """How release 0.1.1 named the graph and the host."""
    threads = importlib.import_module("torch").get_num_threads()
    machine = {"vector_instructions": _vector_instructions(), "threads": threads, "cores": os.cpu_count()}
    return {name: own_key(torchs_key), "machine": machine}


def _make_key(call: Call) -> Any:
    wants: list[bool] = []
    with assigned(_wants_threads, wants):
        key, lines = call.proceed()
    if any(wants):
        key = f"{key}-{_inductor().utils.parallel_num_threads()}threads"
        _last.set((key, functools.cache(lambda: str(call.proceed()[0]))))
    return key, lines


def _touches_cpu(call: Call) -> Any:
    if (wants := _wants_threads.get()) is None:
        return call.proceed()
    wants.append(call.proceed())
    return False


def forget() -> None:
    """Lets go of the last graph."""
    _last.set(None)


def install(_: Entries) -> None:
    codecache = _inductor().codecache
    replace(codecache.FxGraphHashDetails, "_may_generate_cpu_cpp_code", _touches_cpu)
    replace(codecache, "compiled_fx_graph_hash", _make_key)
    replace(importlib.import_module("torch._functorch._aot_autograd.autograd_cache"), "autograd_cache_key", _make_key)
