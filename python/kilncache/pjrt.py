"""Puts kilncache's PJRT plugin in front of one of JAX's, under that one's own name. docs/pjrt.md is the manual.

JAX picks a plugin's options, its lowering rules and its aliases by the name under which it was registered.
"""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from typing import Any

from ._adapters.adapter import Call, Seam, UnsupportedError, replace, require

__all__: list[str] = []

_WRAPPER = Path(__file__).with_name("lib") / "libkilncache_pjrt.so"
_SEAMS = {"jax._src.xla_bridge:register_plugin": Seam("library_path")}


def _enable_from_environment() -> None:
    require("JAX", importlib.import_module("jax").__version__, "0.10.2", _SEAMS)
    if not _WRAPPER.exists():
        raise UnsupportedError(f"{_WRAPPER} is missing: only a package that pip has installed carries it")
    is_used = False

    def register(call: Call) -> Any:
        """A process loads the wrapper once, so it can stand for only one plugin."""
        nonlocal is_used
        if is_used or not (library := call.arguments["library_path"]) or Path(library).name == _WRAPPER.name:
            return call.proceed()
        is_used, os.environ["KILN_PJRT_PLUGIN"] = True, str(library)
        return call.proceed_with(library_path=str(_WRAPPER))

    replace(importlib.import_module("jax._src.xla_bridge"), "register_plugin", register)
