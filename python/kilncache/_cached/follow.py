"""The keys of a cached function that has a store and no compat. They follow its code."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from .._keys.values import Describer, Unfollowable
from .reach import Reach

#: Bytecode differs between versions.
COMPAT = f"follows its code, {sys.implementation.cache_tag}"


class Follower:
    def __init__(self, fn: Callable[..., Any], name: str) -> None:
        self._fn, self._name = fn, name
        self._reach: Reach | None = None
        #: For a native hit: the field of the function, the watch that says whether that holds, and the watch's checks.
        self.last: tuple[dict[str, object], Any, object] | None = None

    def current(self) -> tuple[dict[str, object], Any, object]:
        self.key({})
        assert self.last is not None
        return self.last

    def key(self, arguments: dict[str, object]) -> dict[str, object]:
        place = self._name
        try:
            if (reach := self._reach) is None or not reach.holds():
                self._reach = reach = Reach(self._fn)
                self.last = {"def": reach.key}, reach.watch, reach.checks
            place, describer = "the argument ", _Arguments(reach)
            return {"def": reach.key} | {name: describer.describe(value, name) for name, value in arguments.items()}
        except Unfollowable as error:
            problem = f"{place}{''.join(reversed(error.path))} {error}"
        except RecursionError:
            problem = "an argument is nested too deeply"
        raise TypeError(
            f"{self._name} cannot be cached by its code: {problem}. Use plain data in its place, give its class "
            "__kiln_key__(), or pass compat= and change that whenever the result would change"
        )


@functools.lru_cache(maxsize=256)
def _last_reach(kind: type) -> list[Reach]:
    return [Reach(kind)]


class _Arguments(Describer):
    """Read anew at each call, so nothing of them is watched but their classes."""

    def __init__(self, reach: Reach) -> None:
        super().__init__()
        self._globals = reach.met

    def describe(self, value: Any, place: str = "") -> object:
        known = self._globals.get(id(value))
        return super().describe(value, place) if known is None else {"global": known[1]}

    def watch(self, subject: Any, content: Any = None) -> None:
        pass

    def code(self, value: Any) -> object:
        if not isinstance(value, type):
            return {"code": Reach(value).key}
        last = _last_reach(value)
        if not last[0].holds():
            last[0] = Reach(value)
        return {"code": last[0].key}
