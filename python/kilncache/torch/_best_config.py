"""The best configuration of one of Inductor's Triton kernels. Inductor's workers read it too."""

from __future__ import annotations

import importlib
import os
from typing import Any

from .._adapters.adapter import Call, Seam, replace
from .._adapters.claims import Entries

SEAMS = {
    "torch._inductor.remote_cache:LocalCacheBackend._get": Seam("self key", ""),
    "torch._inductor.remote_cache:LocalCacheBackend._put": Seam("self key data", ""),
    "torch._inductor.runtime.autotune_cache:AutotuneCache.save": Seam(calls="local_cache"),
    "torch._inductor.runtime.triton_heuristics:CachingAutotuner.recheck_autotune_cache": Seam("self", calls="filename"),
}


def _key(call: Call) -> dict[str, str] | None:
    """The file is named after the kernel's source, which describes the device."""
    name = os.path.basename(call.arguments["key"])
    return {"best_config": name} if name.endswith(".best_config") else None


def _move_here(call: Call) -> Any:
    """A graph's entry holds its kernels as pickles, each with the folder in which its writer kept the configuration."""
    kernel = call.arguments["self"]
    if kernel.filename is not None:
        get_path = importlib.import_module("torch._inductor.codecache").get_path
        _, folder, kernel.filename = get_path(*os.path.basename(kernel.filename).rsplit(".", 1))
        if (saver := getattr(kernel.save_cache_hook, "__self__", None)) is not None and saver.local_cache:
            cache, path = saver.local_cache
            saver.local_cache = cache, os.path.join(folder, os.path.basename(path))
    return call.proceed()


def install(entries: Entries) -> None:
    def get(call: Call) -> Any:
        found, key = call.proceed(), _key(call)
        return entries.peek(key) or entries.released(key) if found is None and key else found

    def put(call: Call) -> None:
        call.proceed()
        if key := _key(call):
            entries.cache.put(key, call.arguments["data"], refresh=True)

    backend = importlib.import_module("torch._inductor.remote_cache").LocalCacheBackend
    replace(backend, "_get", get)
    replace(backend, "_put", put)
    heuristics = importlib.import_module("torch._inductor.runtime.triton_heuristics")
    replace(heuristics.CachingAutotuner, "recheck_autotune_cache", _move_here)
