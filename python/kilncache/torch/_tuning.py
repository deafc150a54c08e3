"""Inductor's autotuning results: the timings of an operator's candidates, and the best configuration of a kernel."""

from __future__ import annotations

import importlib
import json
import os
from typing import Any

from .._adapters.adapter import Call, Seam, replace
from .._adapters.claims import Entries
from .._keys.walker import digest
from ._graphs import is_distributed

SEAMS = {
    "torch._inductor.codecache:PersistentCache.lookup": Seam("self choices op inputs benchmark", "hint_override"),
    "torch._inductor.codecache:CacheBase.get_system": Seam(),
    "torch._inductor.remote_cache:LocalCacheBackend._get": Seam("self key", ""),
    "torch._inductor.remote_cache:LocalCacheBackend._put": Seam("self key data", ""),
}


def install(entries: Entries) -> None:
    torch: Any = importlib.import_module("torch")

    def time_choices(call: Call) -> Any:
        arguments, config = call.arguments, torch._inductor.config
        if not config.autotune_local_cache or config.force_disable_caches:
            return call.proceed()
        choices = {choice.hash_key(): choice for choice in arguments["choices"]}
        key = {
            "autotune": arguments["op"],
            "inputs": f"{arguments['inputs']} {arguments.get('hint_override')}",
            "precision": (torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision),
            "threads": torch.get_num_threads(),
            "choices": digest(sorted(choices)),
            "system": arguments["self"].get_system()["hash"],
        }

        def load(data: bytes) -> dict[Any, float]:
            seconds = json.loads(data)
            return {choice: seconds[choice.hash_key()] for choice in arguments["choices"]}

        # Ranks may time a collective together.
        with entries.claim(wait=arguments["benchmark"] is not None and not is_distributed()) as claim:
            if (timings := claim.load(key, load)) is None:
                timings = call.proceed()
                if all(choice in timings for choice in arguments["choices"]):
                    claim.publish(lambda: json.dumps({name: timings[each] for name, each in choices.items()}).encode())
            return timings

    # The file is named after the kernel's source, which describes the device.
    def best_config(call: Call) -> dict[str, str] | None:
        name = os.path.basename(call.arguments["key"])
        return {"best_config": name} if name.endswith(".best_config") else None

    def get(call: Call) -> Any:
        found, key = call.proceed(), best_config(call)
        return entries.cache.get(key) if found is None and key else found

    def put(call: Call) -> None:
        call.proceed()
        if key := best_config(call):
            entries.cache.put(key, call.arguments["data"], refresh=True)

    replace(torch._inductor.codecache.PersistentCache, "lookup", time_choices)
    replace(torch._inductor.remote_cache.LocalCacheBackend, "_get", get)
    replace(torch._inductor.remote_cache.LocalCacheBackend, "_put", put)
