"""Inductor compiles Triton's kernels in a pool of processes. They inherit `KILN_ENABLE`, but not a call of `enable`.

So each task carries those calls along. The pool's pipes are private, and may carry a store's secrets too.
"""

from __future__ import annotations

import functools
import importlib
import pickle
from collections.abc import Callable
from typing import Any

from _kilncache_hook import when_imported

from .._cache.log import warn
from .._cache.store import Location, Store, _with_secrets
from .adapter import Seam, difference, or_warn

_POOL = "torch._inductor.async_compile"
_SEAMS = {f"{_POOL}:AsyncCompile.triton": Seam(calls="_worker_compile_triton")}

# By adapter: the pickled call that workers are to make, and in a worker the last one that it has made.
_calls: dict[str, bytes] = {}
_made: dict[str, bytes] = {}


def repeat_there(adapter: str, enable: Callable[[Any], object], location: Store | Location | None) -> None:
    if _made:  # This is a worker.
        return
    try:
        _calls[adapter] = pickle.dumps(functools.partial(enable, _with_secrets(location)))
    except Exception as error:
        _calls.pop(adapter, None)
        when_imported(_POOL, functools.partial(warn, f"Inductor's workers cannot use this store: {error}"))
    _watch_pool()


@functools.cache
def _watch_pool() -> None:
    def install() -> None:
        if found := difference(_SEAMS):
            warn(f"Inductor's workers are cached only under KILN_ENABLE: {found}")
        else:
            pool: Any = importlib.import_module(_POOL)
            pool._worker_compile_triton = functools.partial(_work, _calls, pool._worker_compile_triton)

    when_imported(_POOL, install)


def _work(calls: dict[str, bytes], task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    for adapter, call in calls.items():
        if _made.get(adapter) != call:
            _made[adapter] = call
            or_warn(adapter, lambda: pickle.loads(call)())  # noqa: B023
    return task(*args, **kwargs)
