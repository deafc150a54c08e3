"""Reads entries on the chance that they are there. A miss is neither counted nor explained."""

from __future__ import annotations

import concurrent.futures
from typing import Any

from .._adapters.adapter import open_cache
from .._cache.request import settings
from .._cache.store import Location, Store


class CallingThread(concurrent.futures.Executor):
    """With this executor, a prefetch has ended by the time that it returns."""

    def submit(self, task: Any, /, *_: Any, **__: Any) -> Any:
        task()


class Peeker:
    def __init__(self, compat: str, location: Store | Location | None) -> None:
        self._cache = open_cache("jax", compat, location, executor=CallingThread())

    def get(self, key: object) -> bytes | None:
        self._cache.prefetch([key])
        found: bytes | None = self._cache._handle.probe(key, settings({}))
        self._cache.erase(key, memory_only=True)
        return found
