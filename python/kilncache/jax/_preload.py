"""Loads the executables that this program needed last time, on a second thread, while Python is still tracing.

A guess is used only if the real key leads to the very same bytes, for the same devices and compile options.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from .._adapters.adapter import Peeker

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


class Preloader:
    def __init__(self, entries: Peeker, lists: Peeker, load: Callable[[Any, Request, bytes], Any]) -> None:
        self._entries, self._lists, self._load = entries, lists, load
        main = getattr(sys.modules.get("__main__"), "__file__", "")
        self._program = {"program": "/".join(os.path.abspath(main).split(os.sep)[-2 if "__main__" in main else -1 :])}
        self._lock = threading.Lock()
        self._guesses: dict[Request, Future[tuple[bytes, Any]]] = {}
        self._last: list[Request] = []
        self._used: dict[Request, int] = {}
        self._thread: threading.Thread | None = None
        self._ending = threading.Event()
        self._process = os.getpid()

    def start(self, backend: Any) -> None:
        with self._lock:
            if self._thread is not None:
                return
            self._thread = threading.Thread(target=self._run, args=[backend], name="kilncache-preload", daemon=True)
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

    def _run(self, backend: Any) -> None:
        with contextlib.suppress(Exception):  # Whatever is wrong, the real request will meet it too.
            listed = json.loads(self._lists.get(self._program) or "[]")
            self._last = [Request(key, platform, tuple(devices), options) for key, platform, devices, options in listed]
            size = 0
            for request in self._last[:_MOST_GUESSES]:
                data = self._entries.get(json.loads(request.key)) if request.platform == backend.platform else None
                if data is not None and (size := size + len(data)) <= _MOST_BYTES and not self._ending.is_set():
                    self._guess(backend, request, data)
        count = -1
        while self._guesses and count != len(self._used):
            count = len(self._used)
            self._ending.wait(_PATIENCE)
        with self._lock:
            self._guesses.clear()

    def _guess(self, backend: Any, request: Request, data: bytes) -> None:
        with self._lock:
            if request in self._used:
                return
            guess = self._guesses[request] = Future()
        loaded = None
        try:
            loaded = self._load(backend, request, data)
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
        if worth_it and worth_it != self._last:
            self._lists.cache.put(self._program, json.dumps(worth_it).encode(), refresh=True)
