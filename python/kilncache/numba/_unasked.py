"""Functions without `cache=True`. They get a cache at their first compile, and must behave as if they had none."""

from __future__ import annotations

import contextlib
import importlib
import weakref
from collections.abc import Mapping
from typing import Any

from .._adapters.adapter import Call, replace

# A function that was loaded has no IR to show.
_INSPECTIONS = (
    "get_annotation_info get_metadata inspect_asm inspect_cfg inspect_disasm_cfg inspect_llvm inspect_types "
    "parallel_diagnostics"
).split()

_given: weakref.WeakSet[Any] = weakref.WeakSet()


def give_cache(owner: Any, attribute: str, function: Any, options: Mapping[str, Any], *, is_nested: bool) -> Any:
    """Returns the owner's cache. The implementation of an overload, and Numba's own helpers, go with their caller."""
    caching = importlib.import_module("numba.core.caching")
    is_part = is_nested and (options.get("no_cpython_wrapper") or str(function.__module__).startswith("numba."))
    if type(getattr(owner, attribute)) is caching.NullCache and not is_part:
        with contextlib.suppress(Exception):  # Numba finds no file for it.
            setattr(owner, attribute, cache := caching.FunctionCache(function))
            _given.add(cache)
    return getattr(owner, attribute)


def is_given(cache: Any) -> bool:
    return cache in _given


def _inspect(call: Call) -> Any:
    dispatcher = call.arguments["self"]
    if is_given(cache := getattr(dispatcher, "_cache", dispatcher)) and cache._enabled:
        cache.disable()
        if dispatcher._cache_hits:
            dispatcher.recompile()
    return call.proceed()


def _flush(call: Call) -> None:
    """It would write an index into the program's folder."""
    if not is_given(call.arguments["self"]):
        call.proceed()


def install(core: Any) -> None:
    replace(core.caching.Cache, "flush", _flush)
    for name in _INSPECTIONS:
        replace(core.dispatcher.Dispatcher, name, _inspect)
