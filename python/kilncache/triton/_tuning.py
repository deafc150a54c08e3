"""The timings of `@triton.autotune`. An entry lists them in the order of the candidates, and holds nothing else."""

from __future__ import annotations

import functools
import importlib
import json
import math
import os
import re
import sys
from typing import Any

from .._adapters.adapter import Call, Seam, replace
from .._adapters.claims import Entries
from .._adapters.naming import origin_of
from .._cached.bytecode import captured_by
from .._cached.reach import Reach
from .._keys.walker import SCALARS, Unfollowable, digest
from ._reach import KernelReach

SEAMS = {
    "triton.runtime.autotuner:Autotuner.run": Seam(calls="prune_configs cache_results check_disk_cache"),
    "triton.runtime.autotuner:Autotuner.prune_configs": Seam("self"),
    "triton.runtime.autotuner:Autotuner.check_disk_cache": Seam(
        "self tuning_key configs bench_fn",
        "",
        "triton_key make_backend get_cache_invalidating_env_vars cache configs_timings",
    ),
    "triton.runtime.autotuner:Heuristics.run": Seam(calls="values arg_names"),
}
# The attribute in which a tuner keeps the `cache_results` that it was made with.
_ASKED = "_kilncache_asked"
# Where launchers say how many ranks a job has.
_JOB_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS")
# A kernel needs one of these to wait for another device, or to signal to one.
_MAY_TALK = re.compile(r"\bwhile\b|atomic|volatile|inline_asm|extern|shmem|symm|signal")


def _autotuner() -> Any:
    return importlib.import_module("triton.runtime.autotuner")


def _is_in_job() -> bool:
    torch: Any = sys.modules.get("torch.distributed")
    if torch is not None and torch.is_available() and torch.is_initialized() and torch.get_world_size() > 1:
        return True
    return any(os.environ.get(name, "1") not in ("", "1") for name in _JOB_SIZES)


def _device() -> dict[str, object]:
    """Triton's own key has only the architecture, which an H100 shares with an H20 and with a slice of itself."""
    module = _autotuner()
    driver = module.driver.active
    number, target = driver.get_current_device(), driver.get_current_target()
    backend = sys.modules["triton.compiler.compiler"].make_backend(target)
    return {
        "device": driver.get_device_interface().get_device_name(number),
        "properties": dict(driver.utils.get_device_properties(number)),
        "compiler": digest(
            (module.triton_key(), backend.hash(), sorted(module.get_cache_invalidating_env_vars().items()))
        ),
    }


def _hooks(tuner: Any, configs: list[Any]) -> list[object]:
    """The user's Python that runs while a candidate is timed."""
    hooks = tuner._do_bench, tuner.pre_hook, tuner.post_hook, *(config.pre_hook for config in configs)
    return [each for each in hooks if each is not None and origin_of(each) != "triton"]


def _reach(tuner: Any, configs: list[Any], arguments: dict[str, Any]) -> KernelReach:
    """The kernel, with each candidate's constants. Those outside the tuner's `key` too decide which ones fit."""
    kernel, heuristics = tuner.fn, []
    while type(kernel) is _autotuner().Heuristics:
        heuristics += kernel.values.items()
        kernel = kernel.fn
    if not isinstance(kernel, _autotuner().JITFunction):
        raise Unfollowable(f"is wrapped in a {type(kernel).__name__}")
    at_run_time = {each.name for each in kernel.params if not each.is_constexpr}
    constants = {}
    for number, config in enumerate(configs):
        given = arguments | config.all_kwargs()
        for name, heuristic in heuristics:
            given[name] = heuristic(dict(given))
        for name, value in given.items():
            is_constant = name not in at_run_time or value is None or name in config.kwargs
            if is_constant and name not in ("grid", "warmup"):
                constants[number, name] = value
    return KernelReach(kernel, constants)


def _key(tuner: Any, call: Call, arguments: dict[str, Any]) -> dict[str, object] | None:
    """None if the ranks of a job may be timing this kernel together: one that hit would leave the others waiting.

    Nor can they agree, since nothing says that all of them will come here.
    """
    configs = call.arguments["configs"]
    reach, hooks = _reach(tuner, configs, arguments), _hooks(tuner, configs)
    if _is_in_job() and (hooks or any(map(_MAY_TALK.search, reach.sources()))):
        return None
    tuned_for = tuple(each if type(each) in SCALARS else str(each) for each in call.arguments["tuning_key"])
    return {
        "autotune": tuner.base_fn.__name__,
        "for": tuned_for,
        **_device(),
        "candidates": len(configs),
        "reaches": digest(reach.fields),
        "timing": digest((Reach(hooks).fields, tuner.num_warmups, tuner.num_reps, tuner.use_cuda_graph)),
    }


def _timings(configs: list[Any], data: bytes) -> dict[Any, Any]:
    timings = dict(zip(configs, json.loads(data), strict=True))
    min(timings.values())  # Raises if they are not comparable.
    return timings


def _save(tuner: Any, configs: list[Any]) -> bytes | None:
    timings = [tuner.configs_timings[config] for config in configs]
    best = min(timings)
    has_run = math.isfinite(best[0] if isinstance(best, list | tuple) else best)
    return json.dumps(timings, default=float).encode() if has_run else None


def _tune(entries: Entries, call: Call) -> Any:
    """Returns whether the timings were found."""
    tuner, configs, benchmark = (call.arguments[name] for name in ("self", "configs", "bench_fn"))
    try:
        # Only `run` has the keywords, and a hook on that would slow down every launch.
        arguments = tuner.nargs | {name: value for name, _, value, _ in captured_by(benchmark)}["kwargs"]
        key = _key(tuner, call, arguments)
    except Exception:  # A kernel that cannot be followed, or a driver that does not name its device.
        key = None
    if key is None:
        return call.proceed() if vars(tuner).get(_ASKED, True) else bool(benchmark())
    # A rank's GPU may be waiting for a collective that the rank behind it has yet to launch.
    with entries.claim(wait=not _is_in_job()) as claim:
        if (timings := claim.load(key, functools.partial(_timings, configs))) is None:
            benchmark()
            claim.publish(lambda: _save(tuner, configs))
            return False
    tuner.configs_timings = timings
    tuner.cache[call.arguments["tuning_key"]] = best = min(timings, key=timings.__getitem__)
    tuner.pre_hook(arguments | best.all_kwargs(), reset_only=True)  # As after timing: it applies `reset_to_zero`.
    return True


def _prune(call: Call) -> Any:
    """This runs just before a tuner reads `cache_results`, also in one that was made before `enable`."""
    tuner, knobs = call.arguments["self"], _autotuner().knobs
    is_refused = knobs.runtime.interpret or ("TRITON_CACHE_AUTOTUNING" in os.environ and not knobs.autotuning.cache)
    tuner.cache_results = vars(tuner).setdefault(_ASKED, tuner.cache_results) or not is_refused
    return call.proceed()


def take_over(autotuner: type, entries: Entries) -> None:
    replace(autotuner, "prune_configs", _prune)
    replace(autotuner, "check_disk_cache", functools.partial(_tune, entries))
