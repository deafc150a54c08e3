"""One of JAX's compiles, as kilncache sees it: its key, its claim and its load."""

from __future__ import annotations

import contextlib
import contextvars
import hashlib
from collections.abc import Callable
from typing import Any

from .._cache.cache import Cache, Ticket

#: JAX's executable and its compile time, or two Nones.
Loaded = tuple[Any, Any]

_MOST_INPUTS_SHOWN = 1024
# The part of JAX's key that differs among the ranks of a job on the CPU.
_TOPOLOGY = "accelerator_config"


class Compilation:
    """One call of `compile_or_get_cached`, and what JAX takes for its cache during that call.

    JAX skips the write after a short compile or an error, so the claim must end with the call and not with `put`.
    """

    def __init__(self, cache: Cache[bytes], module: Any, *, wait_for_peers: bool, shared_by: object = None) -> None:
        """`shared_by` describes the devices of a program whose executable is the same on all of its ranks."""
        self.ticket: Ticket[bytes] | None = None
        self._cache, self._module = cache, module
        self._wait_for_peers, self._shared_by = wait_for_peers, shared_by
        self._exits = contextlib.ExitStack()
        self._parts: dict[str, str] = {}
        self._parts_by_digest: dict[str, dict[str, str]] = {}
        self._load: Callable[[bytes], Loaded] | None = None
        self._found: bytes | None = None
        self._loaded: Loaded | None = None
        self._error: Exception | None = None

    def note_part(self, name: str, so_far: Any, add_part: Callable[[Any], object]) -> None:
        """JAX has added a part to a key. The first is the program, which is too dear to hash again."""
        if name == "computation":
            self._parts, alone = {}, so_far
        else:
            add_part(alone := hashlib.sha256())
        self._parts = self._parts | {name: alone.hexdigest()[:32]}
        self._parts_by_digest[so_far.hexdigest()] = self._parts

    def key_of(self, jax_key: str) -> dict[str, Any]:
        """JAX's key by its parts, and beside them what a person would recognize. That adds nothing that they lack."""
        function, _, digest = jax_key.rpartition("-")
        parts: dict[str, object] = dict(self._parts_by_digest.get(digest, {"key": digest}))
        if self._shared_by is not None and _TOPOLOGY in parts:
            parts[_TOPOLOGY] = self._shared_by
        functions = (each for each in self._module.body.operations if "function_type" in each.attributes)
        inputs = next((each.attributes["function_type"].value.inputs for each in functions), ())
        shown = {str(at): str(each) for at, each in enumerate(inputs) if at < _MOST_INPUTS_SHOWN}
        return {"function": function, "inputs": shown, "parts": parts}

    def load_or_claim(self, key: object, load: Callable[[bytes], Loaded], older: Callable[[], bytes | None]) -> Loaded:
        """Returns two Nones with the ticket to build it. `older` gives an entry that release 0.1.0 stored.

        A load may fail for this process alone, so nothing is removed: the rebuild replaces the entry, if it succeeds.
        """
        self._load = load
        try:
            ticket = self._acquire(key)
            # Bytes from memory or from another thread did not pass through `deserialize` in this call.
            if ticket.hit and self._loaded is None and not self.accepts(ticket.value):
                ticket = self._acquire(key, refresh=True)
            elif not ticket.hit and self._error is None and (data := older()) is not None and self.accepts(data):
                self._cache.put(key, data)
                ticket = Ticket(None, data)
            if self._error is not None:
                raise self._error
            if ticket.hit and self._loaded is not None:
                return self._loaded
            self.ticket = ticket
            return None, None
        finally:
            self._load = self._loaded = self._error = None

    def _acquire(self, key: object, *, refresh: bool = False) -> Ticket[bytes]:
        return self._exits.enter_context(self._cache.acquire(key, refresh=refresh, wait_for_peers=self._wait_for_peers))

    def accepts(self, data: bytes) -> bool:
        """Has JAX load the bytes, if it has asked for an executable. False if that failed."""
        if self._load is None:
            return True
        self._found = data
        try:
            loaded = self._load(data)
        except Exception as error:  # JAX only warns, unless it was told to raise. The cache would swallow this.
            self._error = error
            return False
        finally:
            self._found = None
        self._loaded = None if loaded[0] is None else loaded
        return self._loaded is not None

    def get(self, jax_key: str) -> bytes | None:
        # Profile-guided compiles also ask whether a key is there, with no intent to build it.
        return self._cache.get(self.key_of(jax_key)) if self._found is None else self._found

    def put(self, jax_key: str, value: bytes) -> None:
        if self.ticket is not None:
            self.ticket.publish(value)

    def close(self) -> None:
        """Abandons an unpublished ticket, also after an error: each waiter should see JAX's own exception."""
        self._exits.close()


current: contextvars.ContextVar[Compilation | None] = contextvars.ContextVar("compilation", default=None)


def deserialize(data: bytes) -> bytes:
    """Loading here lets the cache pass over an entry that fails, and have one process among many rebuild it."""
    compilation = current.get()
    if compilation is not None and not compilation.accepts(data):
        raise ValueError("JAX could not load the executable")
    return data
