"""Takes the place of Numba's cache folder, which is neither read nor written for a function on the CPU."""

from __future__ import annotations

import contextvars
import functools
import importlib
import itertools
import os
import pickle
import secrets
import sys
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._adapters.adapter import Call, Seam, replace, require
from .._adapters.claims import Claim, Entries, assigned
from .._adapters.libraries import host
from .._cache.cache import Cache
from .._cache.log import warn
from .._cache.store import Location, Store
from .._keys.walker import digest
from . import _entry, _extensions, _unasked
from ._history import inherited_modes, modes_in, settings
from ._key import Subject, history, key_of
from ._reach import is_users

_TESTED = "0.67 and 0.68"
_SEAMS = {
    "numba.core.dispatcher:Dispatcher.compile": Seam("self sig", calls="_cache load_overload save_overload"),
    "numba.core.ccallback:CFunc.compile": Seam("self", "", "_cache load_overload save_overload"),
    "numba.core.ccallback:CFunc.__init__": Seam(calls="_pyfunc _compiler"),
    "numba.np.ufunc.ufuncbuilder:UFuncDispatcher.compile": Seam("self sig locals targetoptions", "", "_compile_core"),
    "numba.np.ufunc.ufuncbuilder:UFuncDispatcher._compile_core": Seam(calls="cache load_overload save_overload"),
    "numba.np.ufunc.wrappers:_GufuncWrapper._compile_wrapper": Seam(
        "self wrapper_name", "", "is_parfors cache load_overload enable_object_caching"
    ),
    "numba.core.caching:Cache._load_overload": Seam("self sig target_context", "", "_enabled _impl rebuild"),
    "numba.core.caching:Cache._save_overload": Seam("self sig data", "", "_enabled _impl check_cachable reduce"),
    "numba.core.caching:Cache._index_key": Seam(calls="_py_func magic_tuple"),
    "numba.core.caching:CacheImpl.__init__": Seam(calls="_locator_classes"),
    "numba.core.caching:InTreeCacheLocator.from_function": Seam(calls="ensure_cache_path"),
    "numba.core.bytecode:FunctionIdentity.from_function": Seam(calls="_unique_ids"),
    "numba.core.targetconfig:ConfigStack.top_or_none": Seam(),
    **_entry.SEAMS,
    **_extensions.SEAMS,
}

_entries = Entries()


class _Compile(NamedTuple):
    subject: Subject
    cache: Any
    """Numba's."""
    claim: Claim


# The compiles under way on this thread, from the outermost to the innermost.
_compiles: contextvars.ContextVar[tuple[_Compile, ...]] = contextvars.ContextVar("compiles", default=())
# For each of Numba's caches, by signature: who is to store it.
_claims: weakref.WeakKeyDictionary[Any, dict[Any, Claim]] = weakref.WeakKeyDictionary()
# The code of the functions that have an entry.
_stored: weakref.WeakSet[Any] = weakref.WeakSet()


def _numba() -> Any:
    return importlib.import_module("numba")


def _subject(function: Any, root: object, options: Mapping[str, Any], unkeyed: Mapping[str, Any]) -> Subject:
    inherited = inherited_modes(options)
    unusual = {name: value for name, value in unkeyed.items() if value not in (None, {}) and name != "nopython"}
    return Subject(function, root, unusual, inherited, inherited | modes_in(options))


def _compile(
    call: Call, subject: Subject, attribute: str, options: Mapping[str, Any], results: Mapping[Any, Any]
) -> Any:
    """`attribute` is where the one that compiles keeps Numba's cache."""
    outer, known = _compiles.get(), len(results)
    cache = _unasked.give_cache(call.arguments["self"], attribute, subject.function, options, is_nested=bool(outer))
    with _entries.claim() as claim, assigned(_compiles, (*outer, _Compile(subject, cache, claim))):
        compiled = call.proceed()
    if len(results) > known:
        with _numba().core.compiler_lock.global_compiler_lock:
            for result in list(results.values())[known:]:
                _entry.note(result)
            if is_users(subject.function):
                history.add(subject.function, subject.inherited, outer[-1].subject.function if outer else None)
    return compiled


def _compile_function(call: Call) -> Any:
    own = call.arguments["self"]
    return _compile(call, _subject(own.py_func, own, own.targetoptions, {}), "_cache", own.targetoptions, own.overloads)


def _compile_ufunc(call: Call) -> Any:
    own = call.arguments["self"]
    options = own.targetoptions | call.arguments["targetoptions"]
    unkeyed = options | {"locals": call.arguments["locals"]}
    subject = _subject(own.py_func, own.py_func, options | {"error_model": "numpy"}, unkeyed)
    return _compile(call, subject, "cache", options, own.overloads)


def _compile_callback(call: Call) -> Any:
    own = call.arguments["self"]
    compiler = own._compiler
    unkeyed = compiler.targetoptions | {"cfunc": (compiler.locals, compiler.pipeline_class)}
    return _compile(call, _subject(own._pyfunc, own._pyfunc, compiler.targetoptions, unkeyed), "_cache", {}, {})


def _compile_wrapper(call: Call) -> Any:
    """A gufunc's wrapper names its kernel by a symbol that only one compile has, so that symbol is its key."""
    own, name = call.arguments["self"], call.arguments["wrapper_name"]
    if own.is_parfors or own.cres.library not in _stored:
        return call.proceed()
    codegen = own.context.codegen()
    key = {
        "function": f"the wrapper of {own.py_func.__module__}.{own.py_func.__qualname__}",
        "layout": f"{own.sin} -> {own.sout}",
        "symbol": digest((name, codegen.magic_tuple())),
        "settings": settings(),
    }

    def save(library: Any) -> bytes | None:
        return None if library.has_dynamic_globals else pickle.dumps(library.serialize_using_object_code())

    return _entries.get_or_build(key, lambda data: codegen.unserialize_library(pickle.loads(data)), call.proceed, save)


def _is_replaced(cache: Any) -> bool:
    """A kernel for CUDA has a cache of another kind."""
    caching = _numba().core.caching
    return isinstance(cache, caching.FunctionCache) or isinstance(cache._impl, caching.CodeLibraryCacheImpl)


def _load(call: Call) -> Any:
    cache, sig, context = (call.arguments[name] for name in ("self", "sig", "target_context"))
    if not _is_replaced(cache):
        return call.proceed()
    _claims.get(cache, {}).pop(sig, None)
    # A gufunc's wrapper is no function's compile.
    if not cache._enabled or not (compiles := _compiles.get()) or (own := compiles[-1]).cache is not cache:
        return None
    name, found, problem = own.subject.function.__qualname__, None, "no key describes it"
    try:
        found = key_of(own.subject, sig, context.codegen())
    except Exception as error:  # Following runs the user's code, which may raise anything.
        problem = f"{''.join(reversed(getattr(error, 'path', [])))} {error}".strip()
        if not _unasked.is_given(cache):
            warn(f"{name} is not cached: {problem}")
    if found is None:
        own.claim.pass_through(name, problem)
        return None
    key, code = found
    # Of two functions that call each other, a peer may hold the one and wait for the other.
    may_wait = not any(code.has(each.subject.function) for each in compiles[:-1])
    with _entries.claim(wait=False) as brief:
        _claims.setdefault(cache, {})[sig] = claim = own.claim if may_wait else brief
        result = claim.load(key, functools.partial(_entry.load, cache, context, own.subject.modes))
    if result is not None:
        _stored.add(result.library)
    return result


def _save(call: Call) -> None:
    cache, sig, result = (call.arguments[name] for name in ("self", "sig", "data"))
    if not _is_replaced(cache):
        call.proceed()
    elif (claim := _claims.get(cache, {}).pop(sig, None)) is not None:
        # Numba's own check warns.
        is_silent = _unasked.is_given(cache) and (
            result.objectmode or result.lifted or result.library.has_dynamic_globals
        )

        def save() -> bytes | None:
            try:
                data = _entry.save(cache, result)
            except Exception:
                if _unasked.is_given(cache):
                    return None
                raise
            if data is not None:
                _stored.add(result.library)
            return data

        if not is_silent and cache._impl.check_cachable(result):
            claim.publish(save)


def _pickle(call: Call) -> Any:
    is_for_an_entry = any(each.cache in _claims for each in _compiles.get())
    return NotImplemented if is_for_an_entry and _entry.is_pickled_by_name(call.arguments["obj"]) else call.proceed()


def _number_functions_apart() -> None:
    """A symbol has its function's name and number, so closures of one name from two processes could be confused."""
    _numba().core.bytecode.FunctionIdentity._unique_ids = itertools.count(secrets.randbits(60))


@functools.cache
def _install() -> None:
    core = _numba().core
    _number_functions_apart()
    os.register_at_fork(after_in_child=_number_functions_apart)
    # Numba refuses `cache=True` if it can write to no folder.
    unwritten = type("Unwritten", (core.caching.InTreeCacheLocator,), {"ensure_cache_path": lambda _: None})
    core.caching.CacheImpl._locator_classes.append(unwritten)
    replace(core.caching.Cache, "_load_overload", _load)
    replace(core.caching.Cache, "_save_overload", _save)
    replace(core.codegen.CPUCodeLibrary, "_optimize_final_module", _entry.link_recursion)
    replace(core.codegen.CPUCodeLibrary, "_finalize_final_module", _entry.require_symbols)
    replace(core.serialize.NumbaPickler, "reducer_override", _pickle)
    replace(core.dispatcher.Dispatcher, "compile", _compile_function)
    replace(importlib.import_module("numba.np.ufunc.wrappers")._GufuncWrapper, "_compile_wrapper", _compile_wrapper)
    _unasked.install(core)
    replace(core.ccallback.CFunc, "compile", _compile_callback)
    replace(sys.modules["numba.np.ufunc.ufuncbuilder"].UFuncDispatcher, "compile", _compile_ufunc)


def enable(location: Store | Location | None = None) -> Cache[bytes]:
    """Keeps Numba's compiled functions in a store, where processes compile each one once between them.

    Call it before anything is compiled. Another call changes the store.
    `location` is a `Store` or what `Store` takes, and by default the environment's stores. Returns the cache, or raises
    `UnsupportedError` if the framework's internals differ from those expected.
    """
    require("Numba", _numba().__version__, _TESTED, _SEAMS)
    versions = " ".join(f"{name} {sys.modules[name].__version__}" for name in ("numba", "llvmlite", "numpy"))
    cache = _entries.open("numba", f"{versions} {host()}", location)
    _install()
    return cache
