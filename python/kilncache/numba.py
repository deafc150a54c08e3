"""Numba's functions with `cache=True`, on a kilncache store. docs/numba.md is the manual.

Numba still serializes and loads them. Its key is a path and the time of one file; this one follows the code.
"""

from __future__ import annotations

import contextvars
import functools
import importlib
import itertools
import linecache
import os
import pickle
import secrets
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ._adapters.adapter import Call, Seam, replace, require
from ._adapters.claims import Claim, Entries, assigned
from ._adapters.libraries import host
from ._cache.cache import Cache
from ._cache.log import warn
from ._cache.store import Location, Store
from ._cached.reach import Reach
from ._keys.names import package_of
from ._keys.walker import Unfollowable, digest

__all__ = ["enable"]

_TESTED = "0.67 and 0.68"
_SEAMS = {
    "numba.core.dispatcher:Dispatcher.compile": Seam("self sig", calls="load_overload save_overload"),
    "numba.core.caching:Cache._load_overload": Seam("self sig target_context", "", "_enabled _impl rebuild"),
    "numba.core.caching:Cache._save_overload": Seam("self sig data", "", "_enabled _impl check_cachable reduce"),
    "numba.core.caching:Cache._index_key": Seam(calls="_py_func magic_tuple"),
    "numba.core.bytecode:FunctionIdentity.from_function": Seam(calls="_unique_ids"),
    "numba.core.serialize:dumps": Seam(),
}
# The settings that change the generated code, and that Numba's key lacks.
_SETTINGS = "BOUNDSCHECK DEBUGINFO_DEFAULT ENABLE_AVX LOOP_VECTORIZE OPT SLP_VECTORIZE USING_SVML".split()

_entries = Entries()


class _Compile(NamedTuple):
    dispatcher: Any
    claim: Claim


# The compiles under way on this thread, from the outermost to the innermost.
_compiles: contextvars.ContextVar[tuple[_Compile, ...]] = contextvars.ContextVar("compiles", default=())
# For each of Numba's caches, by signature: who is to store it, or None if nobody may.
_claims: weakref.WeakKeyDictionary[Any, dict[Any, Claim | None]] = weakref.WeakKeyDictionary()
# The states of its code in which each of the user's functions was compiled.
_compiled_as: weakref.WeakKeyDictionary[Callable[..., Any], set[str | None]] = weakref.WeakKeyDictionary()


def _numba() -> Any:
    return importlib.import_module("numba")


def _is_users(fn: Any) -> bool:
    return package_of(getattr(fn, "__module__", None) or "") is None


def _state_of(fn: Callable[..., Any]) -> str | None:
    try:
        return digest(Reach(fn).fields)
    except Unfollowable:
        return None


def _compile(call: Call) -> Any:
    dispatcher, outer = call.arguments["self"], _compiles.get()
    known = len(dispatcher.overloads)
    with _entries.claim() as claim, assigned(_compiles, (*outer, _Compile(dispatcher, claim))):
        entry_point = call.proceed()
    if len(dispatcher.overloads) > known and _is_users(dispatcher.py_func):
        _compiled_as.setdefault(dispatcher.py_func, set()).add(_state_of(dispatcher.py_func))
    return entry_point


def _overloads() -> Iterator[Callable[..., Any]]:
    """The user's `@overload` functions, which Numba finds by a table and not through the code that uses them."""
    registry = _numba().core.typing.templates.builtin_registry
    found = (getattr(template, "_overload_func", None) for template in (*registry.functions, *registry.attributes))
    return filter(_is_users, filter(None, found))


def _key(fn: Any, sig: Any, codegen: Any, reach: Reach) -> dict[str, object]:
    return {
        "function": f"{fn.__module__}.{fn.__qualname__}",
        "signature": str(sig),
        "code": reach.fields,
        "file": digest(linecache.getlines(fn.__code__.co_filename)),
        "overloads": digest(sorted({digest(Reach(each).fields) for each in _overloads()})),
        "settings": {name: str(getattr(_numba().config, name, None)) for name in _SETTINGS},
        "target": digest(codegen.magic_tuple()),
    }


def _load(call: Call) -> Any:
    cache, sig, context = (call.arguments[name] for name in ("self", "sig", "target_context"))
    caching, fn, compiles = _numba().core.caching, cache._py_func, _compiles.get()
    if isinstance(cache._impl, caching.CodeLibraryCacheImpl):
        # A gufunc's wrapper names its kernel by a number that differs from one compile to the next.
        _claims.setdefault(cache, {})[sig] = None
        return None
    if not cache._enabled or not isinstance(cache, caching.FunctionCache):
        return call.proceed()
    own = compiles[-1] if compiles and compiles[-1].dispatcher._cache is cache else None
    try:
        reach = Reach((own.dispatcher if own else fn, sig))
        key = _key(fn, sig, context.codegen(), reach)
    except Unfollowable as error:
        warn(f"{fn.__qualname__} runs on Numba's own cache: {''.join(reversed(error.path))} {error}")
        return call.proceed()

    claims = _claims.setdefault(cache, {})
    # Numba links a function as it was compiled, with the globals of that time, which the key does not describe.
    if any(
        reach.has(each) and each is not fn and states != {_state_of(each)}
        for each, states in list(_compiled_as.items())
    ):
        claims[sig] = None
        return None
    # Of two functions that call each other, a peer may hold the one and wait for the other.
    may_wait = own is not None and not any(reach.has(each.dispatcher.py_func) for each in compiles[:-1])
    with _entries.claim(wait=False) as brief:
        claims[sig] = claim = own.claim if own and may_wait else brief
        return claim.load(key, lambda data: cache._impl.rebuild(context, pickle.loads(data)))


def _save(call: Call) -> None:
    cache, sig, result = (call.arguments[name] for name in ("self", "sig", "data"))
    if sig not in (claims := _claims.get(cache, {})):
        call.proceed()
    elif (claim := claims.pop(sig)) is not None and cache._impl.check_cachable(result):
        claim.publish(lambda: _numba().core.serialize.dumps(cache._impl.reduce(result)))


def _number_functions_apart() -> None:
    """A symbol has its function's name and number, so closures of one name from two processes could be confused."""
    _numba().core.bytecode.FunctionIdentity._unique_ids = itertools.count(secrets.randbits(60))


@functools.cache
def _install() -> None:
    core = _numba().core
    _number_functions_apart()
    os.register_at_fork(after_in_child=_number_functions_apart)
    replace(core.caching.Cache, "_load_overload", _load)
    replace(core.caching.Cache, "_save_overload", _save)
    replace(core.dispatcher.Dispatcher, "compile", _compile)


def enable(location: Store | Location | None = None) -> Cache[bytes]:
    """Keeps the functions that have `cache=True` in a store, where processes compile each one once between them.

    Call it before anything is compiled. Another call changes the store.
    `location` is a `Store` or what `Store` takes, and by default the environment's stores. Returns the cache, or raises
    `UnsupportedError` if the framework's internals differ from those expected.
    """
    require("Numba", _numba().__version__, _TESTED, _SEAMS)
    versions = " ".join(f"{name} {sys.modules[name].__version__}" for name in ("numba", "llvmlite", "numpy"))
    cache = _entries.open("numba", f"{versions} {host()}", location)
    _install()
    return cache


_enable_from_environment = enable
