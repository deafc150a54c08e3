"""One of JAX's compiles, as kilncache sees it: its key, its claim and its load."""

from __future__ import annotations

import contextlib
import contextvars
import hashlib
from collections.abc import Callable
from typing import Any

from .._cache.cache import Cache
from .._cache.ticket import Ticket

#: JAX's executable and its compile time, or two Nones.
Loaded = tuple[Any, Any]

_MOST_INPUTS_SHOWN = 1024
# The part of JAX's key that differs among the ranks of a job on the CPU.
_TOPOLOGY = "accelerator_config"


class Compilation:
    """One call of `compile_or_get_cached`, and what JAX takes for its cache during that call.

    JAX skips the write after a short compile or an error, so the claim must end with the call and not with `put`.
    """

    def __init__(
        self, cache: Cache[bytes], module: Any, *, wait_for_peers: bool, shared_by: object, cores: object
    ) -> None:
        """`shared_by` describes the devices of a program whose executable is the same on all of its ranks.

        `cores` is what XLA's CPU compiler sees, and None for other devices.
        """
        self.ticket: Ticket[bytes] | None = None
        self._cache, self._module = cache, module
        self._wait_for_peers, self._shared_by, self._cores = wait_for_peers, shared_by, cores
        self._exits = contextlib.ExitStack()
        self._parts: dict[str, str] = {}
        self._parts_by_digest: dict[str, dict[str, str]] = {}
        self._found: bytes | None = None

    def note_part(self, name: str, so_far: Any, add_part: Callable[[Any], object]) -> None:
        """JAX has added a part to a key. The first is the program, which is too dear to hash again."""
        if name == "computation":
            self._parts, alone = {}, so_far
        else:
            add_part(alone := hashlib.sha256())
        self._parts = self._parts | {name: alone.hexdigest()[:32]}
        self._parts_by_digest[so_far.hexdigest()] = self._parts

    def key_of(self, jax_key: str) -> dict[str, Any]:
        """JAX's key by its parts, the cores that it lacks, and what a person would recognize."""
        function, _, digest = jax_key.rpartition("-")
        parts: dict[str, object] = dict(self._parts_by_digest.get(digest, {"key": digest}))
        if self._shared_by is not None and _TOPOLOGY in parts:
            parts[_TOPOLOGY] = self._shared_by
        if self._cores is not None:
            parts["cores"] = self._cores
        functions = (each for each in self._module.body.operations if "function_type" in each.attributes)
        inputs = next((each.attributes["function_type"].value.inputs for each in functions), ())
        shown = {str(at): str(each) for at, each in enumerate(inputs) if at < _MOST_INPUTS_SHOWN}
        return {"function": function, "inputs": shown, "parts": parts}

    def load_or_claim(self, key: object, load: Callable[[bytes], Loaded], older: Callable[[], bytes | None]) -> Loaded:
        """Returns two Nones with the ticket to build it. `older` gives an entry that release 0.1.0 stored.

        A load may fail for this process alone, so nothing is removed: the rebuild replaces the entry, if it succeeds.
        """
        loaded: Loaded = None, None
        errors: list[Exception] = []

        def works(data: bytes) -> bool:
            nonlocal loaded
            self._found = data
            try:
                loaded = load(data)
            except Exception as error:  # JAX only warns, unless it was told to raise.
                errors.append(error)
            finally:
                self._found = None
            return loaded[0] is not None

        def insist(data: bytes) -> bool:
            if not works(data):
                raise ValueError("JAX could not load the executable")
            return True

        ticket = self._exits.enter_context(self._cache.acquire(key, load=insist, wait_for_peers=self._wait_for_peers))
        if not ticket.hit and not errors and (data := older()) is not None and works(data):
            self._cache.put(key, data)
        if errors:
            raise errors[0]
        self.ticket = ticket if loaded[0] is None else None
        return loaded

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
