"""JAX's persistent compilation cache, on a kilncache store.

JAX has no public hook, so `enable` replaces four of its private functions. JAX still makes the keys, serializes and
loads executables, logs and counts; this module adds the claim between a miss and the write that follows it.

JAX's releases add, drop and move parameters of those functions, so arguments are read and passed by name.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib
import inspect
import os
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from kilncache import Cache, Store, Ticket, compat_cpu

__all__ = ["UnsupportedJaxError", "enable"]

_OLDEST, _NEWEST = "0.6.1", "0.12.2"


class _Seam(NamedTuple):
    """What the hooks need of one of JAX's functions. Each field is a list of words."""

    needs: str = ""
    """The parameters that it must have."""
    may_take: str | None = None
    """Its only other parameters. None allows any, for a function that is given its arguments by JAX."""
    calls: str = ""
    """The names that its body must use, for the replacements to be reached."""


# What is replaced or called, under jax._src.
_SEAMS = {
    "compiler.compile_or_get_cached": _Seam(
        "host_callbacks executable_devices", calls="_cache_read _compile_and_write_cache"
    ),
    "compiler._cache_read": _Seam("cache_key", calls="get_executable_and_time"),
    "compiler._compile_and_write_cache": _Seam(calls="_cache_write"),
    # JAX's own is not run, so a parameter unknown here could be a reason not to store.
    "compiler._cache_write": _Seam(
        "cache_key compile_time_secs module_name backend executable", may_take="host_callbacks"
    ),
    "compilation_cache._get_cache": _Seam(),
    "compilation_cache.get_executable_and_time": _Seam(calls="_get_cache"),
    "compilation_cache.put_executable_and_time": _Seam(
        "cache_key module_name executable backend compile_time", may_take="", calls="_get_cache"
    ),
}
_FLAGS = (
    "jax_compilation_cache_max_size",
    "jax_persistent_cache_enable_xla_caches",
    "jax_persistent_cache_min_compile_time_secs",
    "jax_raise_persistent_cache_errors",
    "jax_share_binary_between_hosts",
)

# JAX keeps the loaded executables, so their bytes are seldom asked for twice.
_ENTRIES_IN_MEMORY = 8


class UnsupportedJaxError(RuntimeError):
    """The installed JAX differs from the one that this module was written for. Nothing was changed."""


class _Compilation:
    """One call of `compile_or_get_cached`, and what JAX takes for its cache during that call.

    JAX skips the write after a short compile or an error, so the claim must end with the call and not with `put`.
    """

    def __init__(self, cache: Cache[bytes], *, storable: bool, wait_for_peers: bool) -> None:
        self.storable = storable
        self.ticket: Ticket[bytes] | None = None
        self._cache = cache
        self._wait_for_peers = wait_for_peers
        self._exits = contextlib.ExitStack()
        self._load: Callable[[], tuple[Any, Any]] | None = None
        self._found: bytes | None = None
        self._loaded: tuple[Any, Any] | None = None
        self._error: Exception | None = None

    def load_or_claim(self, key: str, load: Callable[[], tuple[Any, Any]]) -> tuple[Any, Any]:
        """Returns JAX's executable and compile time, or two Nones with the ticket to build it.

        A load may fail for this process alone, so nothing is removed: the rebuild replaces the entry, if it succeeds.
        """
        self._load = load
        try:
            ticket = self._acquire(key)
            # Bytes from memory or from another thread did not pass through `_deserialize` in this call.
            if ticket.hit and self._loaded is None and not self.accepts(ticket.value):
                ticket = self._acquire(key, refresh=True)
            if self._error is not None:
                raise self._error
            if ticket.hit and self._loaded is not None:
                return self._loaded
            self.ticket = ticket
            return None, None
        finally:
            self._load = self._loaded = self._error = None

    def _acquire(self, key: str, *, refresh: bool = False) -> Ticket[bytes]:
        return self._exits.enter_context(self._cache.acquire(key, refresh=refresh, wait_for_peers=self._wait_for_peers))

    def accepts(self, data: bytes) -> bool:
        """Has JAX load the bytes, if it has asked for an executable. False if that failed."""
        if self._load is None:
            return True
        self._found = data
        try:
            loaded = self._load()
        except Exception as error:  # JAX only warns, unless it was told to raise. The cache would swallow this.
            self._error = error
            return False
        finally:
            self._found = None
        self._loaded = None if loaded[0] is None else loaded
        return self._loaded is not None

    def get(self, key: str) -> bytes | None:
        # Profile-guided compiles also ask whether a key is there, with no intent to build it.
        return self._cache.get(key) if self._found is None else self._found

    def put(self, key: str, value: bytes) -> None:
        if self.ticket is not None:
            self.ticket.publish(value)

    def close(self) -> None:
        """Abandons an unpublished ticket, also after an error: each waiter should see JAX's own exception."""
        self._exits.close()


_compilation: contextvars.ContextVar[_Compilation | None] = contextvars.ContextVar("compilation", default=None)


def _deserialize(data: bytes) -> bytes:
    """Loading here lets the cache pass over an entry that fails, and have one process among many rebuild it."""
    compilation = _compilation.get()
    if compilation is not None and not compilation.accepts(data):
        raise ValueError("JAX could not load the executable")
    return data


class _Call(NamedTuple):
    """A call that JAX made to one of its own functions."""

    arguments: dict[str, Any]
    proceed: Callable[[], Any]


def _replace(module: Any, name: str, hook: Callable[[_Call], Any]) -> None:
    original = getattr(module, name)
    signature = inspect.signature(original)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return hook(_Call(bound.arguments, functools.partial(original, *args, **kwargs)))

    setattr(module, name, replacement)


class _Hooks:
    """The replacements. A compile that was under way when they were installed goes on with JAX's own functions."""

    def __init__(self, jax: Any, cache: Cache[bytes], multiprocess_wait: bool) -> None:
        self.settings = cache, multiprocess_wait
        self._config = jax.config
        compiler, compilation_cache = jax._src.compiler, jax._src.compilation_cache
        self._put = compilation_cache.put_executable_and_time
        # An executable works with host callbacks only if JAX hands it this process's when it is loaded.
        self._loads_callbacks = "host_callbacks" in inspect.signature(compiler._cache_read).parameters
        _replace(compilation_cache, "_get_cache", self._get_cache)
        _replace(compiler, "_cache_read", self._read)
        _replace(compiler, "_cache_write", self._write)
        _replace(compiler, "compile_or_get_cached", self._compile)

    def _compile(self, call: _Call) -> Any:
        cache, multiprocess_wait = self.settings
        arguments = call.arguments
        # Where JAX passes both, the `executable_devices` of a `pmap` are only this process's.
        devices = arguments["devices"].flat if "devices" in arguments else arguments["executable_devices"]
        spans_processes = len({device.process_index for device in devices}) > 1
        # With a shared binary the ranks wait for the first one inside JAX, so that one must never wait for them.
        may_wait = not spans_processes or (
            multiprocess_wait and not self._config.values["jax_share_binary_between_hosts"]
        )
        storable = self._loads_callbacks or not arguments["host_callbacks"]
        compilation = _Compilation(cache, storable=storable, wait_for_peers=may_wait)
        token = _compilation.set(compilation)
        try:
            return call.proceed()
        finally:
            _compilation.reset(token)
            compilation.close()

    def _get_cache(self, call: _Call) -> Any:
        return _compilation.get() or call.proceed()

    def _read(self, call: _Call) -> Any:
        compilation = _compilation.get()
        if compilation is None:
            return call.proceed()
        if not compilation.storable:
            return None, None
        return compilation.load_or_claim(call.arguments["cache_key"], call.proceed)

    def _write(self, call: _Call) -> None:
        """Unlike JAX's, this writes on any rank: the one that holds the claim is the one that others wait for."""
        compilation = _compilation.get()
        if compilation is None:
            call.proceed()
            return
        seconds, module_name = call.arguments["compile_time_secs"], call.arguments["module_name"]
        if compilation.ticket is None or seconds < self._config.jax_persistent_cache_min_compile_time_secs:
            return
        compilation.ticket.set_cost(seconds)
        entry = {name: call.arguments[name] for name in ("cache_key", "module_name", "executable", "backend")}
        try:
            self._put(**entry, compile_time=int(seconds))
        except Exception as error:
            if self._config.jax_raise_persistent_cache_errors:
                raise
            warnings.warn(f"kilncache: cannot store '{module_name}': {type(error).__name__}: {error}", stacklevel=3)


def _difference(jax: Any) -> str | None:
    """The first way in which JAX is not what the hooks expect."""
    for name, seam in _SEAMS.items():
        module, _, attribute = name.partition(".")
        try:
            function = inspect.unwrap(getattr(importlib.import_module(f"jax._src.{module}"), attribute))
            found, names = list(inspect.signature(function).parameters), function.__code__.co_names
        except (ImportError, AttributeError, TypeError, ValueError):
            return f"it has no function jax._src.{name}"
        takes = f"jax._src.{name} takes ({', '.join(found)})"
        if missing := [parameter for parameter in seam.needs.split() if parameter not in found]:
            return f"{takes}, without {missing[0]}"
        if seam.may_take is not None and (unknown := set(found) - {*seam.needs.split(), *seam.may_take.split()}):
            return f"{takes}, and {min(unknown)} is new"
        for used in seam.calls.split():
            if used not in names:
                return f"jax._src.{name} does not call {used}"
    return next((f"it has no option {flag}" for flag in _FLAGS if flag not in jax.config.values), None)


_lock = threading.Lock()
_hooks: _Hooks | None = None


def enable(location: Store | str | os.PathLike[str] | None = None, *, multiprocess_wait: bool = False) -> Cache[bytes]:
    """Keeps JAX's compiled executables in a store, where processes compile each one once between them.

    It may be called at any time, and applies to the compiles that follow. Another call changes the store.

    Args:
        location: A `Store`, or what `Store` takes. The latter has `jax_compilation_cache_max_size` as its budget, if
            that is set.
        multiprocess_wait: Lets a compile whose devices span processes wait for a peer too. Such compiles may talk to
            each other, and then all of them must run.

    Returns:
        The cache, for its `stats` and `report`.

    Raises:
        UnsupportedJaxError: JAX's internals differ from those expected.
    """
    global _hooks
    jax: Any = importlib.import_module("jax")
    with _lock:
        if _hooks is None and (difference := _difference(jax)):
            raise UnsupportedJaxError(
                f"kilncache.jax cannot work with JAX {jax.__version__}: {difference}. Nothing was changed. "
                f"Install 'jax>={_OLDEST},<={_NEWEST}', or use JAX's own cache with jax_compilation_cache_dir."
            )
        if not isinstance(location, Store):
            budget = jax.config.jax_compilation_cache_max_size
            location = Store(location, max_bytes=None if budget < 0 else max(budget, 1))
        # JAX's key covers jaxlib, the backend and XLA's flags.
        compat = f"jax {jax.__version__} {compat_cpu()}"
        cache: Cache[bytes] = Cache(
            "jax",
            compat=compat,
            max_entries=_ENTRIES_IN_MEMORY,
            store=location,
            serialize=bytes,
            deserialize=_deserialize,
        )

        # XLA's own caches would put the path in jax_compilation_cache_dir into every key.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
        if _hooks is None:
            _hooks = _Hooks(jax, cache, multiprocess_wait)
        else:
            _hooks.settings = cache, multiprocess_wait
        return cache
