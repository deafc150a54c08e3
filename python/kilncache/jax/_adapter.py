"""JAX's persistent compilation cache, on a kilncache store.

JAX has no public hook, so `enable` replaces some of its private functions. JAX still makes the keys, serializes and
loads executables, logs and counts; this module adds the claim between a miss and the write that follows it.

JAX's releases add, drop and move parameters of those functions, so arguments are read and passed by name.
"""

from __future__ import annotations

import contextvars
import functools
import importlib
import inspect
import json
import os
import platform
import threading
from typing import Any, NamedTuple

from .._adapters.adapter import Call, Seam, UnsupportedError, difference, replace
from .._adapters.claims import Entries, assigned
from .._cache.cache import Cache
from .._cache.log import warn
from .._cache.store import Store
from .._keys.walker import digest
from .._native import compat_cpu
from . import _first_call, _job
from ._compilation import Compilation, Loaded, Module, current
from ._cores import Cores
from ._preload import Preloader, Request

_OLDEST, _NEWEST = "0.6.1", "0.12.2"

# What is replaced or called.
_SEAMS = {
    "jax._src.compiler:compile_or_get_cached": Seam(
        "backend computation host_callbacks executable_devices", calls="_cache_read"
    ),
    "jax._src.compiler:_cache_read": Seam(
        "cache_key compile_options backend executable_devices", calls="get_executable_and_time"
    ),
    "jax._src.compiler:_compile_and_write_cache": Seam(calls="_cache_write"),
    # JAX's own is not run, so a parameter unknown here could be a reason not to store.
    "jax._src.compiler:_cache_write": Seam(
        "cache_key compile_time_secs module_name backend executable", may_take="host_callbacks"
    ),
    "jax._src.cache_key:_log_cache_key_hash": Seam("hash_obj last_serialized hashfn"),
    "jax._src.compilation_cache:_get_cache": Seam(),
    "jax._src.compilation_cache:compress_executable": Seam(),
    "jax._src.compilation_cache:decompress_executable": Seam(),
    "jax._src.compilation_cache:extract_executable_and_time": Seam(),
    "jax._src.compilation_cache:get_executable_and_time": Seam(calls="_get_cache"),
    "jax._src.compilation_cache:put_executable_and_time": Seam(
        "cache_key module_name executable backend compile_time", may_take="", calls="_get_cache"
    ),
    "jax._src.xla_bridge:_init_backend": Seam(),
    "jax._src.xla_bridge:backends": Seam(calls="_init_backend"),
    "jax._src.interpreters.pxla:UnloadedMeshExecutable.from_hlo": Seam(),
    "jax._src.interpreters.pxla:UnloadedMeshExecutable.build_unsafe_call": Seam(calls="ExecuteReplicated"),
    "jax._src.interpreters.pxla:ExecuteReplicated.__call__": Seam(calls="xla_executable execute_sharded consume_token"),
}
_THRESHOLD, _DEFAULT_THRESHOLD = "jax_persistent_cache_min_compile_time_secs", 1.0
_FLAGS = (
    _THRESHOLD,
    "jax_compilation_cache_max_size",
    "jax_persistent_cache_enable_xla_caches",
    "jax_raise_persistent_cache_errors",
    "jax_remove_custom_partitioning_ptr_from_cache_key",
    "jax_share_binary_between_hosts",
)

# JAX keeps the loaded executables, so their bytes are seldom asked for twice.
_ENTRIES_IN_MEMORY = 8


class _Settings(NamedTuple):
    """What one call of `enable` has set up."""

    entries: Entries
    preloader: Preloader
    multiprocess_wait: bool | None


class _Scope(NamedTuple):
    """What the hooks know of the compile under way."""

    settings: _Settings
    has_callbacks: bool
    is_tied_to_process: bool
    spans_processes: bool
    passes_binary_on: bool
    requests: list[Request]


_scope: contextvars.ContextVar[_Scope] = contextvars.ContextVar("scope")
# The entry that the preloader is loading.
_guessed: contextvars.ContextVar[dict[str, bytes] | None] = contextvars.ContextVar("guessed", default=None)


class _Hooks:
    """The replacements. A compile that was under way when they were installed goes on with JAX's own functions."""

    def __init__(self, jax: Any, settings: _Settings) -> None:
        self.settings = settings
        self._config = jax.config
        compiler, compilation_cache = jax._src.compiler, jax._src.compilation_cache
        self._put = compilation_cache.put_executable_and_time
        # An executable works with host callbacks only if JAX hands it this process's when it is loaded.
        self._loads_callbacks = "host_callbacks" in inspect.signature(compiler._cache_read).parameters
        replace(compilation_cache, "_get_cache", self._get_cache)
        replace(jax._src.cache_key, "_log_cache_key_hash", self._note_part)
        replace(compiler, "_cache_read", self._read)
        replace(compiler, "_cache_write", self._write)
        replace(compiler, "compile_or_get_cached", self._compile)

        pxla, xla_bridge = jax._src.interpreters.pxla, jax._src.xla_bridge
        replace(pxla.UnloadedMeshExecutable, "from_hlo", _first_call.watch)
        if hasattr(pxla, "UnloadedPmapExecutable"):  # In later releases, a `pmap` is a `jit`.
            replace(pxla.UnloadedPmapExecutable, "from_hlo", _first_call.watch)

        self._cores = Cores()
        replace(xla_bridge, "_init_backend", self._init_backend)
        for backend in xla_bridge.backends().values() if xla_bridge.backends_are_initialized() else ():
            if _is_cpu(backend):
                self._cores.note_older_client(backend)

    def _init_backend(self, call: Call) -> Any:
        if _is_cpu(backend := call.proceed()):
            self._cores.note_client(backend)
        return backend

    def _compile(self, call: Call) -> Any:
        settings, arguments = self.settings, call.arguments
        # Where JAX passes both, the `executable_devices` of a `pmap` are only this process's.
        devices = list(arguments["devices"].flat if "devices" in arguments else arguments["executable_devices"])
        backend, module = arguments["backend"], Module(arguments["computation"])
        processes = sorted({device.process_index for device in devices})
        spans_processes = len(processes) > 1
        # With a shared binary the ranks wait for the first one inside JAX, so that one must never wait for them.
        shares_binary = spans_processes and self._config.values["jax_share_binary_between_hosts"]
        # The CPU's compiler talks to no other rank. That for GPUs divides the autotuning among them.
        is_independent = _is_cpu(backend) if settings.multiprocess_wait is None else settings.multiprocess_wait
        may_wait, ranks = not spans_processes or (is_independent and not shares_binary), None
        if not may_wait and not shares_binary and _platform(backend) == "gpu":
            ranks = _job.ranks_of(processes, backend.process_index(), (module.name, module.inputs))

        settings.preloader.start(backend)
        is_first = min(devices, key=lambda device: device.id).process_index == backend.process_index()
        has_callbacks = bool(arguments["host_callbacks"])
        is_tied = (has_callbacks and not self._loads_callbacks) or (len(devices) > 1 and self._has_unkeyed_rule(module))
        scope = _Scope(settings, has_callbacks, is_tied, spans_processes, shares_binary and is_first, [])
        parts = self._own_parts(backend, module, devices if spans_processes else [])
        with (
            settings.entries.claim(wait=may_wait or ranks is not None) as claim,
            assigned(current, Compilation(settings.entries, claim, module, ranks, parts)),
            assigned(_scope, scope),
        ):
            return call.proceed()

    def _own_parts(self, backend: Any, module: Module, devices_of_ranks: list[Any]) -> dict[str, object]:
        parts: dict[str, object] = {}
        if _platform(backend) not in ("gpu", "tpu") or module.may_compute_on_host():
            parts["host"] = digest(compat_cpu())
        if _is_cpu(backend):
            parts["cores"] = self._cores.for_compile()
            if devices_of_ranks:  # JAX's part differs among the ranks, although their executables are the same.
                parts["accelerator_config"] = " ".join(f"{each.process_index}:{each.id}" for each in devices_of_ranks)
        return parts

    def _has_unkeyed_rule(self, module: Module) -> bool:
        """JAX's key has only the address of a custom partitioning, and another process may have another rule there."""
        is_accepted = self._config.values["jax_remove_custom_partitioning_ptr_from_cache_key"]
        return not is_accepted and module.has_custom_partitioning()

    def _get_cache(self, call: Call) -> Any:
        return current.get() or _guessed.get() or call.proceed()

    def _note_part(self, call: Call) -> None:
        if (compilation := current.get()) is not None:
            compilation.note_part(*(call.arguments[name] for name in ("last_serialized", "hash_obj", "hashfn")))
        call.proceed()

    def _read(self, call: Call) -> Any:
        if (compilation := current.get()) is None:
            return call.proceed()
        scope = _scope.get()
        if scope.is_tied_to_process:
            compilation.pass_through("it has a host callback or custom partitioning")
            return None, None
        arguments, preloader = call.arguments, scope.settings.preloader
        key = compilation.key_of(arguments["cache_key"])
        devices = tuple(device.id for device in arguments["executable_devices"])
        options = arguments["compile_options"].SerializeAsString().hex()
        request = Request(json.dumps(key), arguments["backend"].platform, devices, options)
        if not scope.has_callbacks:
            scope.requests.append(request)

        def load(data: bytes) -> Loaded:
            loaded: Loaded = (scope.requests and preloader.take(request, data)) or call.proceed()
            if scope.requests and loaded[0] is not None:
                preloader.note(request, loaded[1])
            if scope.passes_binary_on and loaded[0] is not None:
                _pass_on(arguments["cache_key"], data)
            return loaded

        if _dumps(arguments["compile_options"]):
            compilation.pass_through("xla_dump_to asks for the compiler's dump")
            return compilation.load_or_claim(None, load, [])
        # The CPU's released keys lack the cores.
        released = [] if _is_cpu(arguments["backend"]) else compilation.released_keys(arguments["cache_key"])
        loaded = compilation.load_or_claim(key, load, released)
        if loaded[0] is not None:
            reject = functools.partial(scope.settings.entries.cache.reject, key)
            _first_call.note_load(_first_call.Suspect(reject, is_local=not scope.spans_processes))
        return loaded

    def _write(self, call: Call) -> None:
        """Unlike JAX's, this writes on any rank: the one that holds the claim is the one that others wait for."""
        if (compilation := current.get()) is None:
            call.proceed()
            return
        seconds, module_name = call.arguments["compile_time_secs"], call.arguments["module_name"]
        if (ticket := compilation.claim.ticket) is None or seconds < getattr(self._config, _THRESHOLD):
            return
        ticket.set_cost(seconds)
        for request in (scope := _scope.get()).requests:
            scope.settings.preloader.note(request, seconds)
        entry = {name: call.arguments[name] for name in ("cache_key", "module_name", "executable", "backend")}
        try:
            self._put(**entry, compile_time=int(seconds))
        except Exception as error:
            if self._config.jax_raise_persistent_cache_errors:
                raise
            warn(f"cannot store '{module_name}': {type(error).__name__}: {error}")


def _platform(backend: Any) -> str:
    return str(backend.platform)


def _is_cpu(backend: Any) -> bool:
    return _platform(backend) == "cpu"


def _dumps(options: Any) -> bool:
    """Whoever asks for XLA's dump wants a compile."""
    overrides = dict(options.env_option_overrides)
    return bool(overrides.get("xla_dump_to", options.executable_build_options.debug_options.xla_dump_to))


def _pass_on(cache_key: str, entry: bytes) -> None:
    """JAX's first rank shares only what it has compiled, so a cold rank would wait in vain beside a warm one."""
    codec = importlib.import_module("jax._src.compilation_cache")
    executable, _ = codec.extract_executable_and_time(codec.decompress_executable(entry))
    if (client := importlib.import_module("jax._src.distributed").global_state.client) is not None:
        client.key_value_set_bytes(cache_key, codec.compress_executable(executable), allow_overwrite=True)


def _load_guess(backend: Any, request: Request, data: bytes) -> Loaded:
    read = importlib.import_module("jax._src.compilation_cache").get_executable_and_time
    xla = importlib.import_module("jax._src.lib").xla_client
    by_id = {device.id: device for device in backend.devices()}
    known = {
        "cache_key": "guess",
        "compile_options": xla.CompileOptions.ParseFromString(bytes.fromhex(request.options)),
        "backend": backend,
        "executable_devices": xla.DeviceList(tuple(by_id[each] for each in request.devices)),
        "host_callbacks": (),
    }
    _guessed.set({"guess": data})
    loaded: Loaded = read(**{name: known[name] for name in inspect.signature(read).parameters})
    return loaded


_lock = threading.Lock()
_hooks: _Hooks | None = None


def enable(
    location: Store | str | os.PathLike[str] | None = None, *, multiprocess_wait: bool | None = None
) -> Cache[bytes]:
    """Keeps JAX's compiled executables in a store, where processes compile each one once between them.

    It may be called at any time, and applies to the compiles that follow. Another call changes the store.
    `location` is a `Store` or what `Store` takes, and by default the environment's stores. Returns the cache, or raises
    `UnsupportedError` if JAX's internals differ from those expected.

    `multiprocess_wait` says whether a compile whose devices span processes waits for a peer. By default it does only on
    the CPU: elsewhere such compiles may talk to each other, and on GPUs the ranks agree to all load or all compile.
    """
    global _hooks
    jax: Any = importlib.import_module("jax")
    with _lock:
        missing = (f"it has no option {flag}" for flag in _FLAGS if flag not in jax.config.values)
        if _hooks is None and (found := difference(_SEAMS) or next(missing, None)):
            raise UnsupportedError(
                f"kilncache.jax cannot work with JAX {jax.__version__}: {found}. Nothing was changed. "
                f"Install 'jax>={_OLDEST},<={_NEWEST}', or use JAX's own cache with jax_compilation_cache_dir."
            )
        budget = jax.config.jax_compilation_cache_max_size
        has_own_variables = any(os.environ.get(name, "").strip() for name in ("KILN_REMOTE", "KILN_MAX_SIZE"))
        if not isinstance(location, Store) and (location is not None or (budget >= 0 and not has_own_variables)):
            location = Store(location, max_bytes=None if budget < 0 else max(budget, 1))
        # JAX's key covers jaxlib, the backend and XLA's flags.
        entries, compat = Entries(), f"jax {jax.__version__} {platform.machine()}"
        released = f"jax {jax.__version__} {compat_cpu()}"
        cache = entries.open("jax", compat, location, max_entries=_ENTRIES_IN_MEMORY, released_compat=released)
        settings = _Settings(entries, Preloader(entries, location, _load_guess), multiprocess_wait)

        # XLA's own caches would put the path in jax_compilation_cache_dir into every key.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
        if _hooks is not None:
            _hooks.settings = settings
            return cache
        if jax.config.values[_THRESHOLD] == _DEFAULT_THRESHOLD and _THRESHOLD.upper() not in os.environ:
            jax.config.update(_THRESHOLD, 0.0)
        _hooks = _Hooks(jax, settings)
        return cache
