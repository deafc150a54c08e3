"""What this process has compiled. Numba links a function as it was first compiled, whatever has changed since."""

from __future__ import annotations

import sys
import types
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .._keys.walker import digest
from ._extensions import Registered
from ._reach import Code

# The settings that change the generated code, and that Numba's key lacks.
_SETTINGS = "BOUNDSCHECK DEBUGINFO_DEFAULT ENABLE_AVX LOOP_VECTORIZE OPT SLP_VECTORIZE USING_SVML".split()
# Those that count only where they are on.
_SWITCHES = "DEBUG_ARRAY_OPT_RUNTIME DEBUG_JIT DEBUG_NRT EXTEND_VARIABLE_LIFETIMES".split()

#: The options that a function takes from the first caller for which it is compiled, unless it sets them itself.
USUAL_MODES: Mapping[str, object] = {"fastmath": (), "error_model": "python", "_nrt": True}


def settings() -> dict[str, str]:
    config = sys.modules["numba"].config
    config.reload_config()  # As each compile does.
    found = {name: str(getattr(config, name, None)) for name in _SETTINGS}
    found |= {name: str(value) for name in _SWITCHES if (value := getattr(config, name, 0))}
    return found | ({"python -O": str(sys.flags.optimize)} if sys.flags.optimize else {})


def modes_in(options: Mapping[str, Any]) -> dict[str, object]:
    found = {name: options[name] for name in USUAL_MODES if name in options}
    if "fastmath" in found:
        found["fastmath"] = tuple(sorted(sys.modules["numba.core.cpu"].FastMathOptions(found["fastmath"]).flags))
    return found


def inherited_modes(options: Mapping[str, Any]) -> dict[str, object]:
    """What a function with these options would take from the compile that is under way."""
    flags = sys.modules["numba.core.targetconfig"].ConfigStack.top_or_none()
    offered = {"fastmath": flags.fastmath, "error_model": flags.error_model, "_nrt": flags.nrt} if flags else {}
    return {name: value for name, value in {**USUAL_MODES, **modes_in(offered)}.items() if name not in options}


class _Inheritance(NamedTuple):
    modes: dict[str, object]
    caller: weakref.ref[types.FunctionType] | None


def _read(function: types.FunctionType) -> Code | None:
    try:
        return Code(function)
    except Exception:  # Following runs the user's code, which may raise anything.
        return None


class History:
    """Use it under Numba's compiler lock."""

    def __init__(self, registered: Registered) -> None:
        self._registered = registered
        # The states of its code in which each of the user's functions was compiled, or typed if it is an extension.
        self._states: weakref.WeakKeyDictionary[Any, set[str | None]] = weakref.WeakKeyDictionary()
        self._inherited: weakref.WeakKeyDictionary[Any, list[_Inheritance]] = weakref.WeakKeyDictionary()

    def _state(self, code: Code | None) -> str | None:
        return None if code is None else digest((code.digest, settings()))

    def add(self, function: types.FunctionType, modes: dict[str, object], caller: types.FunctionType | None) -> None:
        self._inherited.setdefault(function, []).append(_Inheritance(modes, weakref.ref(caller) if caller else None))
        readings = {function: (code := _read(function))}
        try:
            if code is not None:
                used = self._registered.used_by(code)
                readings |= {each.function: each.read_function() for each in used if each.function}
                intrinsics = (each for one in (code, *(x.read() for x in used)) for each in one.intrinsics)
                readings |= {each._defn: _read(each._defn) for each in intrinsics}
        except Exception:  # No caller of this function has a key.
            readings[function] = None
        for each, reading in readings.items():
            self._states.setdefault(each, set()).add(self._state(reading))

    def is_outdated(self, functions: Iterable[types.FunctionType]) -> bool:
        """Whether one of these was compiled with globals or settings other than those of now."""
        return any(each in self._states and self._states[each] != {self._state(_read(each))} for each in functions)

    def other_modes(self, readings: list[Code], modes: Mapping[str, object]) -> dict[str, object]:
        """The functions that other callers had compiled first, in other modes than these."""
        found: dict[str, object] = {}
        for function in dict.fromkeys(each for code in readings for each in code.functions):
            others = {
                f"{name}={value}"
                for inherited, caller in self._inherited.get(function, ())
                if caller is None or not any(code.has(caller()) for code in readings)
                for name, value in inherited.items()
                if value != modes[name]
            }
            found |= {function.__qualname__: tuple(sorted(others))} if others else {}
        return found
