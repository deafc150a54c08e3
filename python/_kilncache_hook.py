"""Turns on the adapters that KILN_ENABLE names, each once its framework is imported.

kilncache.pth runs this as Python starts, so it lies outside the package and imports nothing that is not loaded by then.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Each adapter, and the module whose import turns it on.
FRAMEWORKS = {
    "jax": "jax",
    "torch": "torch",
    "triton": "triton",
    "numba": "numba",
    "vllm": "vllm",
    "sglang": "sglang.kernels.jit.utils.compile",
    "flashinfer": "flashinfer.jit.core",
    "tvm_ffi": "tvm_ffi",
    "cute": "cutlass",
    "tilelang": "tilelang",
    "warp": "warp",
    "pjrt": "jax",
}
_OTHER_NAMES = {"pytorch": "torch", "inductor": "torch", "cutlass": "cute", "cute_dsl": "cute", "tvmffi": "tvm_ffi"}


class _Finder:
    """Has a module's usual loader tell when it has run."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[], object]]] = {}

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in self.waiting:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(
            filter(None, (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))), None
        )
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, name)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: "Any", name: str) -> None:
        self._loader, self._name = loader, name

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for callback in _finder.waiting.pop(self._name, ()):
            callback()


_finder = _Finder()


def when_imported(name: str, callback: "Callable[[], object]") -> None:
    if name in sys.modules:
        callback()
        return
    _finder.waiting.setdefault(name, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def _enable(name: str) -> None:
    import importlib

    from kilncache._adapters.adapter import or_warn

    # No adapter imports its framework at its top.
    or_warn(name, lambda: importlib.import_module(f"kilncache.{name}")._enable_from_environment())


def start() -> None:
    if _finder in sys.meta_path:  # In a virtual environment, Python reads each .pth file twice.
        return
    sys.meta_path.insert(0, _finder)
    typed = os.environ["KILN_ENABLE"].lower().translate(dict.fromkeys(map(ord, ",;:\"'[]"), " "))
    words = {_OTHER_NAMES.get(word, word) for word in typed.replace("-", "_").split()}
    everything, nothing = {"all", "1", "on", "true", "yes"}, {"none", "0", "off", "false", "no"}
    if unknown := words - {*FRAMEWORKS, *everything, *nothing}:
        from kilncache._cache.log import warn

        warn(f"KILN_ENABLE has {min(unknown)!a}, which is ignored: use {', '.join(FRAMEWORKS)} or all")
    for name, module in FRAMEWORKS.items():
        if name in words or (words & everything and name != "pjrt"):  # That one would store what `jax` stores.
            when_imported(module, lambda name=name: _enable(name))  # type: ignore[misc]
