"""`@cached`."""

from __future__ import annotations

import contextvars
import functools
import inspect
import types
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from .. import _native
from .._cache.cache import Cache
from .._cache.request import DETACHED, Settings, settings
from .._cache.ticket import Ticket, entered
from .call import Call
from .closures import Identity
from .follower import Follower
from .results import Results, Serializer, giver_for, is_partly_shared, snapshot

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

# At 16 KiB each, a program with more has a leak.
MOST_FUNCTIONS = 1_000_000
_alive: weakref.WeakSet[object] = weakref.WeakSet()


class CachedFunction(_native.CachedFunction, Generic[P, R]):
    """A function that runs once for each set of arguments. Its `cache` holds the results."""

    __qualname__: str

    def __init__(self, fn: Callable[P, R], cache: Cache[Any] | None, options: dict[str, Any]) -> None:
        if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            raise TypeError(f"the result of {fn!r} can be used only once, so it cannot be cached: return a tuple")
        if len(_alive) >= MOST_FUNCTIONS:
            raise ValueError(f"{MOST_FUNCTIONS:,} functions are cached, which is the limit: decorate each only once")
        _alive.add(self)
        named: Any = fn
        while isinstance(named, functools.partial):
            named = named.func
        functools.update_wrapper(self, fn)
        self._fn = fn
        self._signature = inspect.signature(fn, follow_wrapped=False)
        name = getattr(named, "__qualname__", type(named).__qualname__)
        self._name = f"{getattr(named, '__module__', '')}.{name}"
        self._has_store = options.get("store") is not None
        self._keys: Identity | Follower
        if options.get("compat") if cache is None else cache._compat:
            name, scope = self._name, (options.get("name"), options.get("compat"))
            self._keys = Identity(fn, name, shares_cache=cache is not None, scope=scope)
        else:
            self._keys = Follower(fn, name, store=options.get("store"), shares_cache=cache is not None)
            name, options = (name, options | {"compat": Follower.compat}) if self._has_store else (self._name, options)
        self._serializer = Serializer(options["serialize"]) if callable(options.get("serialize")) else None
        self._stores_all = self._has_store and not options.get("min_store_time")
        options = {"name": name} | options | ({"serialize": self._serializer} if self._serializer else {})
        self.cache: Cache[R] = Results(**options) if cache is None else cache
        is_plain = type(fn) is types.FunctionType and not hasattr(fn, "__signature__")
        self._binder = _native.Binder(fn.__code__) if is_plain else None
        # For a native hit.
        self._parts: tuple[object, ...] = self._binder, fn, self._keys, self.cache._handle, giver_for

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def _look_up(self, /, *args: Any, **kwargs: Any) -> Any:
        """A call that the base class could not answer from memory."""
        arguments = self._arguments(args, kwargs)
        if (simple := self._keys.simple) and simple.reach.holds() and (key := simple.key(arguments)):
            hit = self.cache._handle.probe(key, simple.request, giver_for)
            if hit is not None and hit is not NotImplemented:
                return hit
        if (call := self._keys.call(arguments)) is None:
            return self._fn(*args, **kwargs)
        with self._acquire(call.key, call.settings) as ticket:
            if ticket.hit:
                return ticket.value
            with call.building(self.cache, ticket):
                result = self._fn(*args, **kwargs)
            return self._publish(call, ticket, result)

    def key(self, /, *args: P.args, **kwargs: P.kwargs) -> dict[str, object]:
        """The key of a call in `cache`: each argument by its parameter's name, with the defaults filled in."""
        return self._keys.key(self._arguments(args, kwargs))

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, object]:
        if self._binder is not None and (arguments := self._binder.arguments(self._fn, args, kwargs)) is not None:
            return arguments
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    def _acquire(self, key: object, request: Settings) -> Ticket[Any]:
        """If a caller has changed the value in memory, it comes from a store, or else from a new build."""
        handle = self.cache._handle
        duty, value = handle.acquire(key, request, giver_for)
        if value is NotImplemented:
            self.cache.erase(key, memory_only=True)
            duty, value = handle.acquire(key, request, giver_for)
        if value is NotImplemented:  # It is still on its way to a store.
            duty, value = handle.acquire(key, _with(request, settings({"refresh": True})[0]), giver_for)
        return Ticket(duty, value)

    def _publish(self, call: Call, ticket: Ticket[Any], result: object) -> Any:
        kept, serializer = snapshot(result, self._name), self._serializer

        def serialized() -> object:
            return (
                serializer.ahead(kept) if serializer else kept.encode(errors="replace") if type(kept) is str else kept
            )

        try:
            if not call.conclude(serialized):
                ticket.abandon()
                return result
            if serializer and self._stores_all and is_partly_shared(kept):
                serializer.ahead(kept)
            given = ticket._miss().publish(kept, giver_for)
            return result if given is NotImplemented else given
        finally:
            if serializer:
                serializer.forget(kept)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> CachedFunction[P, R]: ...
    @overload
    def __get__(
        self: CachedFunction[Concatenate[Any, Q], R], instance: object, owner: type | None = None
    ) -> Callable[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> object:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        """Pickles and copies by name, as a function does."""
        return self.__qualname__


# The keys that this task is building, each with its cache.
_awaited: contextvars.ContextVar[tuple[object, ...]] = contextvars.ContextVar("awaited", default=())


class _CachedCoroutineFunction(CachedFunction[P, R]):
    """It keeps what the coroutine returns. Neither a wait nor a store blocks the event loop."""

    def __init__(self, fn: Callable[P, R], cache: Cache[Any] | None, options: dict[str, Any]) -> None:
        super().__init__(fn, cache, options)
        self._parts = None, *self._parts[1:]
        # By these `inspect.iscoroutinefunction` knows it.
        self.__name__ = self._name.rpartition(".")[2]
        self.__code__, self.__defaults__, self.__kwdefaults__ = self._look_up.__code__, None, None
        self.__annotations__ = getattr(fn, "__annotations__", {})

    async def _look_up(self, /, *args: Any, **kwargs: Any) -> Any:
        import asyncio  # Slow to import, and in use by whoever awaits.

        fn: Any = self._fn
        if (call := self._keys.call(self._arguments(args, kwargs))) is None:
            return await fn(*args, **kwargs)
        hit = self.cache._handle.probe(call.key, call.settings, giver_for)
        if hit is not None and hit is not NotImplemented:
            return hit
        if (mark := (self.cache, repr(call.key))) in _awaited.get():
            raise _native.CycleError(f"{self._name} awaits its own result")

        # A build around this one inherits dependencies only from what its own thread does.
        is_aside = self._has_store and not entered.get()

        async def run(step: Callable[..., Any], *arguments: object) -> Any:
            return await asyncio.to_thread(step, *arguments) if is_aside else step(*arguments)

        # A thread that waited could be the one that the builder needs, so this asks again instead.
        request, pause = _with(call.settings, DETACHED | settings({"timeout": 0})[0]), 0.0005
        while True:
            try:
                ticket = await run(self._acquire, call.key, request)
                break
            except (TimeoutError, _native.CycleError):  # The builder may be another task of this thread.
                await asyncio.sleep(pause := min(2 * pause, 0.05))
        if ticket.hit:
            return ticket.value
        outer = _awaited.set((*_awaited.get(), mark))
        try:
            with ticket:
                ticket.adopt()
                with call.building(self.cache, ticket):
                    result = await fn(*args, **kwargs)
                return await run(self._publish, call, ticket, result)
        finally:
            _awaited.reset(outer)


def _with(request: Settings, flags: int) -> Settings:
    return request[0] | flags, *request[1:]


def _decorate(fn: Any, cache: Cache[Any] | None, options: dict[str, Any]) -> Any:
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(_decorate(fn.__func__, cache, options))
    return (_CachedCoroutineFunction if inspect.iscoroutinefunction(fn) else CachedFunction)(fn, cache, options)


@overload
def cached(target: Callable[P, R], /, **options: Any) -> CachedFunction[P, R]: ...
@overload
def cached(target: Cache[Any] | None = None, /, **options: Any) -> Callable[[Callable[P, R]], CachedFunction[P, R]]: ...
def cached(target: Any = None, /, **options: Any) -> Any:
    """Memoizes a function or a method: `@cached`, `@cached(cache)`, or `@cached(...)` with the keywords of `Cache`.

    Without a `compat`, the key follows the code: it covers the arguments and all that the function reaches, and the
    entry depends on the files and variables that its build read. With one, the key is the function's name, its closure
    and its arguments, and all else belongs in `compat`.
    """
    if callable(target) or isinstance(target, classmethod):
        return _decorate(target, None, options)
    if target is not None and (options or not isinstance(target, Cache)):
        raise TypeError("cached takes either a Cache, or the keywords for a new one")
    return lambda fn: _decorate(fn, target, options)
