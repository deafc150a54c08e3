"""`@cached`."""

from __future__ import annotations

import functools
import inspect
import io
import types
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from .. import _native
from .._cache.cache import Cache
from .._cache.parts import parts
from .._keys.names import derives
from .closures import Identity
from .reach import Follower

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


class CachedFunction(_native.CachedFunction, Generic[P, R]):
    """A function that runs once for each set of arguments. Its `cache` holds the results."""

    __qualname__: str

    def __init__(self, fn: Callable[P, R], cache: Cache[Any] | None, options: dict[str, Any]) -> None:
        if inspect.iscoroutinefunction(fn) or inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            raise TypeError(f"the result of {fn!r} can be used only once, so it cannot be cached: return a tuple")
        functools.update_wrapper(self, fn)
        self._fn = fn
        self._signature = inspect.signature(fn, follow_wrapped=False)
        self._name = name = f"{getattr(fn, '__module__', '')}.{getattr(fn, '__qualname__', type(fn).__qualname__)}"
        self._identity: Identity | Follower
        if options.get("store") is not None and not options.get("compat"):
            name = getattr(fn, "__qualname__", type(fn).__qualname__)
            options, self._identity = options | {"compat": Follower.compat}, Follower(fn, name)
        else:
            scope = options.get("name"), options.get("compat")
            self._identity = Identity(fn, name, shares_cache=cache is not None, scope=scope)
        self.cache: Cache[R] = Cache(**{"name": name, **options}) if cache is None else cache
        is_plain = type(fn) is types.FunctionType and not hasattr(fn, "__signature__")
        self._binder = _native.Binder(fn.__code__) if is_plain else None

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def _look_up(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """A call that the base class could not answer from memory."""
        return self.cache.get_or_create(self.key(*args, **kwargs), lambda: self._reusable(self._fn(*args, **kwargs)))

    def key(self, /, *args: P.args, **kwargs: P.kwargs) -> dict[str, object]:
        """The key of a call in `cache`: each argument by its parameter's name, with the defaults filled in."""
        if self._binder is not None and (arguments := self._binder.arguments(self._fn, args, kwargs)) is not None:
            return self._identity.key(arguments)
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return self._identity.key(bound.arguments)

    def _reusable(self, result: R) -> R:
        for part in parts(result):
            if _is_one_shot(part):
                if isinstance(part, Coroutine):
                    part.close()  # Or Python would warn that it was never awaited.
                raise TypeError(
                    f"the result of {self._name} {'is' if part is result else 'holds'} a {type(part).__qualname__}, "
                    "which can be used only once, so it cannot be cached: return what it yields, as a tuple or as bytes"
                )
        return result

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


def _is_one_shot(value: object) -> bool:
    if isinstance(value, io.IOBase):
        return not value.closed and value.readable()
    if isinstance(value, Iterator):
        return iter(value) is value
    if isinstance(value, AsyncIterator):
        return aiter(value) is value
    return isinstance(value, Coroutine) or derives(type(value), "contextlib", "_GeneratorContextManagerBase")


def _decorate(fn: Any, cache: Cache[Any] | None, options: dict[str, Any]) -> Any:
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(_decorate(fn.__func__, cache, options))
    return CachedFunction(fn, cache, options)


@overload
def cached(target: Callable[P, R], /, **options: Any) -> CachedFunction[P, R]: ...
@overload
def cached(target: Cache[Any] | None = None, /, **options: Any) -> Callable[[Callable[P, R]], CachedFunction[P, R]]: ...
def cached(target: Any = None, /, **options: Any) -> Any:
    """Memoizes a function or a method: `@cached`, `@cached(cache)`, or `@cached(...)` with the keywords of `Cache`.

    With a `store` and no `compat`, the key follows the code: it covers the arguments and all that the function reaches.
    Otherwise it is the function's name, its closure and its arguments, and its code and globals belong in `compat`.
    """
    if callable(target) or isinstance(target, classmethod):
        return _decorate(target, None, options)
    if target is not None and (options or not isinstance(target, Cache)):
        raise TypeError("cached takes either a Cache, or the keywords for a new one")
    return lambda fn: _decorate(fn, target, options)
