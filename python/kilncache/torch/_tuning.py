"""Inductor's autotuning results: the timings of an operator's candidates."""

from __future__ import annotations

import importlib
import json
from typing import Any

from .._adapters.adapter import Call, Seam, replace
from .._adapters.claims import Entries
from .._keys.walker import digest
from . import _host
from ._graphs import is_distributed

SEAMS = {
    "torch._inductor.codecache:PersistentCache.lookup": Seam("self choices op inputs benchmark", "hint_override"),
    "torch._inductor.codecache:CacheBase.get_system": Seam(),
}


def install(entries: Entries) -> None:
    torch: Any = importlib.import_module("torch")

    def time_choices(call: Call) -> Any:
        arguments, config = call.arguments, torch._inductor.config
        if not config.autotune_local_cache or config.force_disable_caches:
            return call.proceed()
        choices = {choice.hash_key(): choice for choice in arguments["choices"]}
        released = {
            "autotune": arguments["op"],
            "inputs": f"{arguments['inputs']} {arguments.get('hint_override')}",
            "precision": (torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision),
            "threads": torch.get_num_threads(),
            "choices": digest(sorted(choices)),
            "system": arguments["self"].get_system()["hash"],
        }
        is_on_gpu = all(choice.layout.device.type == "cuda" for choice in choices.values())
        key = released | ({"threads": None} if is_on_gpu else {"cpu": _host.cpu()})

        def load(data: bytes) -> dict[Any, float]:
            seconds = json.loads(data)
            return {choice: seconds[choice.hash_key()] for choice in arguments["choices"]}

        # Ranks may time a collective together.
        with entries.claim(wait=arguments["benchmark"] is not None and not is_distributed()) as claim:
            if (timings := claim.load(key, load, released=[released])) is None:
                timings = call.proceed()
                if all(choice in timings for choice in arguments["choices"]):
                    claim.publish(lambda: json.dumps({name: timings[each] for name, each in choices.items()}).encode())
            return timings

    replace(torch._inductor.codecache.PersistentCache, "lookup", time_choices)
