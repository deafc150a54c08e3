"""Backs GT4Py's `CachedStep`. docs/python.md is the manual."""

from __future__ import annotations

import functools
from typing import Any

from gt4py.next.otf import workflow

from ._cache.cache import Cache

__all__ = ["CachedStep", "StepCache"]

_MISSING = object()


class StepCache:
    """A `Cache` as the mapping that GT4Py's steps take. The arguments are those of `Cache`.

    A mapping is not told when a step raises, so a miss here claims nothing. `CachedStep` adds the claim.
    """

    def __init__(self, name: str = "gt4py", **options: Any) -> None:
        self.cache: Cache[Any] = Cache(name, **options)
        self._remake = functools.partial(type(self), name, **options)

    def __getitem__(self, key: str) -> Any:
        value = self.cache.get(key, _MISSING)
        if value is _MISSING:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        self.cache.put(key, value)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self.cache.erase(key)

    def __contains__(self, key: str) -> bool:
        return self.cache.get(key, _MISSING) is not _MISSING

    def __reduce__(self) -> tuple[Any, ...]:
        """GT4Py pickles steps for its compiling processes. Each opens the store anew, with nothing in memory."""
        return self._remake, ()


class CachedStep(workflow.CachedStep):  # type: ignore[misc]
    """GT4Py's step, which with a `StepCache` runs once for each key among threads, and processes that share a store."""

    cache: Any

    @classmethod
    def in_memory(cls, step: Any, *, input_fingerprinter: Any, cache: Any = None) -> Any:
        cache = StepCache() if cache is None else cache
        return super().in_memory(step, input_fingerprinter=input_fingerprinter, cache=cache)

    def __call__(self, inp: Any) -> Any:
        if not isinstance(self.cache, StepCache):
            raise TypeError(
                f"the cache of a kilncache.gt4py.CachedStep is a {type(self.cache).__name__}: pass a StepCache, as in "
                "StepCache(store=location, serialize=pickle.dumps, deserialize=pickle.loads)"
            )
        return self.cache.cache.get_or_create(self.cache_key(inp), lambda: self.step(inp))
