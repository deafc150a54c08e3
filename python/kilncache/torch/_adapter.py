"""torch.compile and torch's C++ extensions, on a kilncache store. docs/torch.md is the manual.

Each part is hooked once torch imports its module, since importing Inductor takes seconds.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from _kilncache_hook import when_imported

from .._adapters.adapter import Seam, or_warn, require
from .._adapters.claims import Entries
from .._adapters.libraries import host
from .._adapters.workers import repeat_there
from .._cache.cache import Cache
from .._cache.store import Location, Store
from .._native import compat_cpu
from . import _aot, _best_config, _extensions, _graphs, _host, _kernels, _registry, _traced, _tuning

_TESTED = "2.13 to 2.16"


class _Part(NamedTuple):
    seams: Mapping[str, Seam]
    installs: tuple[Callable[[Entries], None], ...]


_PARTS = {
    "torch.library": _Part(_registry.RECORDING_SEAMS, (_registry.record,)),
    "torch._inductor.compile_fx": _Part(
        _graphs.SEAMS | _host.SEAMS | _traced.SEAMS | _kernels.SEAMS | _aot.SEAMS | _tuning.SEAMS,
        (_graphs.install, _host.install, _traced.install, _kernels.install, _aot.install, _tuning.install),
    ),
    "torch._inductor.runtime.triton_heuristics": _Part(_best_config.SEAMS, (_best_config.install,)),
    "torch.utils.cpp_extension": _Part(_extensions.SEAMS, (_extensions.install,)),
}

_entries = Entries()


def _require(module: str) -> None:
    require("PyTorch", importlib.import_module("torch").__version__, _TESTED, _PARTS[module].seams)


def _open(location: Store | Location | None) -> Cache[bytes]:
    torch = importlib.import_module("torch")
    compat = f"torch {torch.__version__} {torch.version.git_version} {host()}"
    return _entries.open("torch", compat, location, released_compat=f"{compat} {compat_cpu()}")


@functools.cache
def _install(module: str) -> None:
    _require(module)
    for install in _PARTS[module].installs:
        install(_entries)


def enable(location: Store | Location | None = None) -> Cache[bytes]:
    """Keeps what torch.compile and `cpp_extension.load` make in a store, where processes build each thing once.

    It applies to the compiles that follow. Another call changes the store.
    `location` is a `Store` or what `Store` takes, and by default the environment's stores. Returns the cache, or raises
    `UnsupportedError` if the framework's internals differ from those expected.
    """
    for module in _PARTS:
        _require(module)
    cache = _open(location)
    for module in _PARTS:
        _install(module)
    repeat_there("torch", _enable_lazily, location)
    return cache


@functools.cache  # vLLM's adapter calls it too.
def _enable_from_environment() -> None:
    _enable_lazily(None)


def _enable_lazily(location: Store | Location | None) -> None:
    _open(location)
    for module in _PARTS:
        when_imported(module, functools.partial(or_warn, "torch", functools.partial(_install, module)))
