"""For the tests that enable kilncache.jax in their own process."""

import inspect

import jax
import numpy as np
import pytest
from jax._src import cache_key, compilation_cache, compiler, xla_bridge
from jax._src.interpreters import pxla

from kilncache.jax import _adapter

jax.config.update("jax_platforms", "cpu")

HOOKED = (
    (compiler, "compile_or_get_cached"),
    (compiler, "_cache_read"),
    (compiler, "_cache_write"),
    (cache_key, "_log_cache_key_hash"),
    (compilation_cache, "_get_cache"),
    (xla_bridge, "_init_backend"),
    *(
        (getattr(pxla, name), "from_hlo")
        for name in ("UnloadedMeshExecutable", "UnloadedPmapExecutable")
        if hasattr(pxla, name)
    ),
)


@pytest.fixture
def untouched_jax(monkeypatch):
    for module, name in (*HOOKED, (_adapter, "_hooks")):
        monkeypatch.setattr(module, name, inspect.getattr_static(module, name))
    before = dict(jax.config.values)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    yield
    for name, value in before.items():
        if jax.config.values[name] != value:
            jax.config.update(name, value)


def run(function=lambda x: x * 2 + 1):
    """Asks for an executable as a new process would."""
    jax.clear_caches()
    assert jax.jit(function)(np.float32(3)).item() == 7


def counts(cache):
    stats = cache.stats()
    return stats.store_writes, stats.store_hits, stats.store_rejections
