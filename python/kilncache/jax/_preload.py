"""Loads the executables that this program needed last time, on a second thread, while Python is still tracing.

A guess is used only if the real key leads to the very same bytes, for the same devices and compile options.

Each request that is worth a guess is a small entry of its own, and `prefetch_last_run` keeps the list of those.
"""

from __future__ import annotations

import atexit
import contextlib
import hashlib
import json
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

from .._adapters.adapter import open_cache
from .._adapters.claims import CallingThread, Entries
from .._cache.store import Location, Store

# Guesses that have not been asked for: the most there may be, their size as stored, and for how many idle seconds.
_MOST_GUESSES, _MOST_BYTES, _PATIENCE = 32, 64 << 20, 120
# What compiles more quickly also loads too quickly to be worth a guess.
_LEAST_SECONDS = 1


class Request(NamedTuple):
    """All that a load depends on, as text."""

    key: str
    platform: str
    devices: tuple[int, ...]
    options: str


def _script() -> str:
    """By its content too, since many teams have a `train.py`."""
    main = getattr(sys.modules.get("__main__"), "__file__", None)
    return f"{Path(main).name} {hashlib.sha256(Path(main).read_bytes()).hexdigest()[:16]}" if main else "no script"


def _from_json(key: str) -> object:
    fields = json.loads(key)
    return fields | {"inputs": tuple(fields["inputs"])}


class Preloader:
    def __init__(
        self, entries: Entries, location: Store | Location | None, load: Callable[[Any, Request, bytes], Any]
    ) -> None:
        self._peek = entries.peek
        # Only the second thread prefetches from this, and it takes each request as that is deserialized.
        options: dict[str, Any] = {"serialize": bytes, "deserialize": self._preload, "executor": CallingThread()}
        name = "jax (programs to preload)"
        self._requests = open_cache(name, entries.compat, location, max_entries=_MOST_GUESSES, max_threads=1, **options)
        self._load, self._size = load, 0
        self._lock = threading.Lock()
        self._guesses: dict[Request, Future[tuple[bytes, Any]]] = {}
        self._used: dict[Request, int] = {}
        self._thread: threading.Thread | None = None
        self._ending = threading.Event()
        self._process = os.getpid()

    def start(self, backend: Any) -> None:
        with self._lock:
            if self._thread is not None:
                return
            self._backend = backend
            self._thread = threading.Thread(target=self._run, name="kilncache-preload", daemon=True)
        atexit.register(self._end)
        with contextlib.suppress(RuntimeError):  # No thread can be started.
            self._thread.start()

    def take(self, request: Request, data: bytes) -> Any:
        """What was loaded from these bytes for this request, or None."""
        with self._lock:
            guess = self._guesses.pop(request, None) if os.getpid() == self._process else None
            self._used.setdefault(request, 0)
        loaded_from, loaded = (None, None) if guess is None else guess.result()
        return loaded if loaded_from == data else None

    def note(self, request: Request, compile_seconds: float) -> None:
        with self._lock:
            self._used[request] = int(compile_seconds)

    def _run(self) -> None:
        # The script cannot be read, its name is not text, or there is no store.
        with contextlib.suppress(OSError, ValueError):
            self._requests.prefetch_last_run(f"{_script()} {self._backend.platform}")
        count = -1
        while self._guesses and count != len(self._used):
            count = len(self._used)
            self._ending.wait(_PATIENCE)
        with self._lock:
            self._guesses.clear()

    def _preload(self, listed: bytes) -> bytes:
        with contextlib.suppress(Exception):  # Whatever is wrong, the real request will meet it too.
            key, platform, devices, options = json.loads(listed)
            if (
                platform == self._backend.platform
                and not self._ending.is_set()
                and (data := self._peek(_from_json(key)))
            ):
                self._size += len(data)
                if self._size <= _MOST_BYTES:
                    self._guess(Request(key, platform, tuple(devices), options), data)
        return listed

    def _guess(self, request: Request, data: bytes) -> None:
        with self._lock:
            if request in self._used:
                return
            guess = self._guesses[request] = Future()
        loaded = None
        try:
            loaded = self._load(self._backend, request, data)
        finally:
            guess.set_result((data, loaded))

    def _end(self) -> None:
        """XLA must not be loading while the interpreter shuts down."""
        if os.getpid() != self._process or self._thread is None:
            return
        self._ending.set()
        if self._thread.is_alive():
            self._thread.join()
        worth_it = [request for request, seconds in self._used.items() if seconds >= _LEAST_SECONDS][:_MOST_GUESSES]
        for listed in (json.dumps(request).encode() for request in worth_it):
            self._requests.put(listed, listed)
            self._requests.get(listed)  # The list has the keys that were looked up.
        self._requests.flush()
