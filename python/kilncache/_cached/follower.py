"""The calls of a function without a compat. Its key follows the code, and each build records what it reads."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .._cache.cache import Cache
from .._cache.log import warn
from .._cache.request import Request, Settings, settings
from .._cache.ticket import Ticket
from .._keys.names import is_importable, package_of
from .._keys.walker import Unfollowable, Unstorable
from .call import Call
from .checkout import Checkout
from .memos import Memos
from .recording import Recording, guard_for, part_of
from .results import giver_for
from .simple import SimpleCalls
from .spies import recorded_in
from .walkers import Arguments, Followed, Setting
from .writes import Place, Writes

_numbers = itertools.count()


class Follower:
    #: Bytecode differs between versions.
    compat = f"follows its code and its reads, {sys.implementation.cache_tag}"

    def __init__(self, fn: Callable[..., Any], name: str, *, store: object, shares_cache: bool) -> None:
        self.name, self.writes, self._fn = name, Writes(), fn
        self.store = os.fsdecode(store) if isinstance(store, str | os.PathLike) else None
        self.is_async = inspect.iscoroutinefunction(fn)
        namespace = getattr(innermost(fn), "__globals__", {})
        with part_of(()):
            checkout = None if store is None else Checkout.around(namespace.get("__file__"))
            home = None if is_importable(innermost(fn)) else _installed(namespace.get("__name__") or "")
        self._in_memory = Setting(False, self.writes, memos := Memos(), None, home)
        self._setting = self._in_memory if store is None else Setting(True, self.writes, memos, checkout, home)
        self._guard = guard_for(checkout)
        # Two closures may capture objects that are alike but not the same, and return them.
        self._own = {"lambda": next(_numbers)} if shares_cache and ("<" in name or not inspect.isfunction(fn)) else {}
        self._reach: Followed | None = None
        #: For a native hit: the fields of the function, the request, and the watch of those fields with its checks.
        self.last: tuple[dict[str, object], Settings, Any, object] | None = None
        #: Without a store, for a hit with arguments that are more than plain.
        self.simple: SimpleCalls | None = None

    def current(self) -> object:
        self.call({})
        return self.last

    def key(self, arguments: dict[str, object]) -> dict[str, object]:
        try:
            return self.read(arguments, {}).key
        except Unfollowable as error:
            raise TypeError(
                f"{self.name} cannot be cached by its code: {_words(error)}. Use plain data in its place, give its "
                "class __kiln_key__(), or pass compat= and change that whenever the result would change"
            ) from None

    def call(self, arguments: dict[str, object]) -> Call | None:
        """None if the call cannot be cached."""
        try:
            return self.read(arguments, {})
        except Unfollowable as error:
            if self._setting.is_stored:
                self.key(arguments)
            warn(f"{self.name} is not cached: {_words(error)}")
            return None

    def read(self, arguments: dict[str, object], at_start: dict[Place, str]) -> _FollowedCall:
        with part_of(()):
            if (reach := self._reach) is None or not reach.holds():
                reach = self._walk(self.name, self._setting, lambda each: Followed(self._fn, each, at_start, None))
                self._reach = reach
                self.last = self._fields(reach), self._request(reach, reach), reach.watcher, reach.checks

            def describe(setting: Setting) -> tuple[Arguments, dict[str, object]]:
                walker = Arguments(reach, setting, at_start)
                return walker, {name: walker.describe(value, name) for name, value in arguments.items()}

            walker, described = self._walk("the argument ", reach.setting, describe)
        key = self._fields(reach) | described
        if walker.locals:
            key["with"] = (*reach.locals, *walker.locals)
        if not reach.setting.is_stored:
            if (simple := self.simple) is None or simple.reach is not reach:
                simple = self.simple = SimpleCalls(reach, self._fields(reach), self._request(reach, reach))
            key = simple.key(arguments) or key
        return _FollowedCall(self, key, self._request(reach, walker), reach, walker, arguments)

    def _walk(self, place: str, setting: Setting, walk: Callable[[Setting], Any]) -> Any:
        try:
            try:
                return walk(setting)
            except Unstorable as error:
                warn(f"the results of {self.name} are not stored: {place}{_words(error)}")
                return walk(self._in_memory)
        except Unfollowable as error:
            error.path.append(place)
            raise
        except RecursionError:
            raise Unfollowable("is nested too deeply", [place.replace("the argument ", "an argument")]) from None

    def _fields(self, reach: Followed) -> dict[str, object]:
        """In the order of their names, which are keywords, so that no parameter has them."""
        # A hit writes a string faster than a map.
        is_alone = len(reach.fields) == 1 and not reach.setting.is_stored
        code = "{} {}".format(*next(iter(reach.fields.items()))) if is_alone else reach.key
        return {"def": code} | self._own | ({"with": tuple(reach.locals)} if reach.locals else {})

    def _request(self, reach: Followed, walker: Followed | Arguments) -> Settings:
        checkout = walker.setting.checkout
        root = checkout.root if checkout and (reach.is_rooted or walker.is_rooted) else None
        return _settings(self._guard, root, walker.setting is not self._setting)


@functools.lru_cache(maxsize=256)
def _settings(guard: Callable[[bytes], bool], root: str | None, memory_only: bool) -> Settings:
    return settings(Request(guard=guard, roots=[root] if root else [], memory_only=memory_only))


class _FollowedCall(Call):
    def __init__(
        self,
        follower: Follower,
        key: dict[str, object],
        request: Settings,
        reach: Followed,
        walker: Arguments,
        arguments: dict[str, object],
    ) -> None:
        super().__init__(key, request)
        self._follower, self._reach, self._walker, self._arguments = follower, reach, walker, arguments

    @contextlib.contextmanager
    def building(self, cache: Cache[Any], ticket: Ticket[Any]) -> Iterator[None]:
        follower, reach, walker, setting = self._follower, self._reach, self._walker, self._walker.setting
        self._recording = recording = Recording(ticket, setting.checkout, walker.names, is_stored=setting.is_stored)
        recording.is_tied = reach.is_tied or walker.is_tied
        if reach.unseen:
            recording.doubt = f"it calls {reach.unseen}(), which is seen only as an attribute of os: import os instead"
        with part_of(()):
            if follower.store and os.path.isdir(follower.store):
                recording.exclude(follower.store)
            for text in walker.texts:
                recording.give(text)
        has_company = follower.is_async or threading.active_count() > 1
        recall, endings = functools.partial(_is_in_memory, cache, self.key, self.settings), []
        follower.writes.builds.append(None)
        try:
            with recorded_in(recording):
                for memo in {*reach.memos, *walker.memos}:
                    endings.append(setting.memos.before_build(memo, recall))
                if None in endings:
                    recording.doubt = "an lru_cache that it uses may hold what a file used to contain"
                yield
        finally:
            if any([after_build() for after_build in filter(None, endings)]) and has_company:
                recording.doubt = "another build filled an lru_cache that it uses, so not all its reads are known"
            try:
                self._read_again(has_company or threading.active_count() > 1)
            finally:
                follower.writes.builds.pop()

    def _read_again(self, has_company: bool) -> None:
        """Takes in what the build has written. With company, any other change may have come while the build ran."""
        reach, walker = self._reach, self._walker
        if not walker.shown and not ((reach.shown or has_company) and not reach.holds()):
            return
        with contextlib.suppress(TypeError):  # The next call raises it.
            steady = self._follower.read(
                self._arguments if walker.shown else {}, reach.shown | walker.shown
            )._reach.steady
            for place, value in reach.steady.items() if has_company else ():
                if steady.get(place, value) != value:
                    self._recording.doubt = f"{place[1]} changed during the build"

    def conclude(self, serialized: Callable[[], object]) -> bool:
        recording = self._recording
        try:
            with part_of(()):
                recording.conclude(is_rooted=bool(self.settings[3]), serialized=serialized)
        except (OSError, ValueError) as error:
            recording.doubt = f"what it reads could not be recorded ({error})"
        if recording.doubt:
            warn(f"a result of {self._follower.name} is not kept: {recording.doubt}")
            recording.pass_on_doubt()
        return not recording.doubt


def _is_in_memory(cache: Cache[Any], key: object, request: Settings) -> bool:
    return cache._handle.probe(key, request, giver_for) is not None


def innermost(fn: Any) -> Any:
    """The function under partials, methods and decorators."""
    while isinstance(fn, functools.partial) or inspect.ismethod(fn):
        fn = fn.func if isinstance(fn, functools.partial) else fn.__func__
    with contextlib.suppress(Exception):
        return inspect.unwrap(fn)
    return fn


def _installed(module: str) -> str | None:
    package = package_of(module)
    return package[0] if package and package[1] else None


def _words(error: Unfollowable) -> str:
    return f"{''.join(reversed(error.path))} {error}"
