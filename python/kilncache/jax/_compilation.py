"""One of JAX's compiles, as kilncache sees it: its key, its claim and its load."""

from __future__ import annotations

import contextvars
import functools
import hashlib
import io
import itertools
import re
from collections.abc import Callable
from typing import Any

from .._adapters.claims import Claim, Entries
from .._adapters.ranks import ALONE, Ranks, Step

#: JAX's executable and its compile time, or two Nones.
Loaded = tuple[Any, Any]

_MOST_INPUTS_SHOWN = 1024


def _as_in_hlo(mlir_type: str) -> str:
    """`tensor<4x128xf32>` is `f32[4,128]`."""
    found = re.fullmatch(r"tensor<((?:\d+x)*)(\w+)>", mlir_type)
    return f"{found[2]}[{found[1].rstrip('x').replace('x', ',')}]" if found else mlir_type


class Module:
    """The MLIR that is compiled."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self.name = str(module.operation.attributes["sym_name"]).strip('"')
        functions = (each for each in module.body.operations if "function_type" in each.attributes)
        inputs = next((each.attributes["function_type"].value.inputs for each in functions), ())
        self.inputs = tuple(map(str, itertools.islice(inputs, _MOST_INPUTS_SHOWN)))

    @functools.cached_property
    def _bytecode(self) -> bytes:
        self._module.operation.write_bytecode(file=(code := io.BytesIO()))
        return code.getvalue()

    def has_custom_partitioning(self) -> bool:
        return b"CustomSPMDPartitioning" in self._bytecode

    def may_compute_on_host(self) -> bool:
        """By `compute_on`, or because XLA moves work to where an array lies."""
        return b"_xla_compute_type" in self._bytecode or b"pinned_host" in self._bytecode


class Compilation:
    """One call of `compile_or_get_cached`, and what JAX takes for its cache during that call.

    JAX skips the write after a short compile or an error, so the claim must end with the call and not with `put`.
    """

    def __init__(
        self, entries: Entries, claim: Claim, module: Module, ranks: Ranks | None, own_parts: dict[str, object]
    ) -> None:
        """`ranks` must all load or all compile. `own_parts` are added to those of JAX's key, or replace them."""
        self.claim = claim
        self._entries, self._module, self._ranks, self._own_parts = entries, module, ranks or ALONE, own_parts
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
        """JAX's key by its parts, what it lacks, and what a person would recognize."""
        function, _, digest = jax_key.rpartition("-")
        parts = self._parts_by_digest.get(digest, {"key": digest}) | self._own_parts
        return {"function": function, "inputs": tuple(map(_as_in_hlo, self._module.inputs)), "parts": parts}

    def released_keys(self, jax_key: str) -> list[object]:
        """Those of releases 0.1.1 and 0.1.0."""
        key, inputs = self.key_of(jax_key), {str(at): each for at, each in enumerate(self._module.inputs)}
        key["parts"].pop("host", None)
        return [key | {"inputs": inputs}, jax_key]

    def pass_through(self, why: str) -> None:
        self.claim.pass_through(self._module.name, why)

    def load_or_claim(self, key: object, load: Callable[[bytes], Loaded], released: list[object]) -> Loaded:
        """Returns two Nones if this process is to compile, as it always is without a key.

        A load may fail for this process alone, so nothing is removed: the rebuild replaces the entry, if it succeeds.
        """
        errors: list[Exception] = []

        def insist(data: bytes) -> Loaded:
            self._found = data
            try:
                loaded = load(data)
            except Exception as error:  # JAX only warns, unless it was told to raise.
                errors.append(error)
                raise
            finally:
                self._found = None
            if loaded[0] is None:
                raise ValueError("JAX could not load the executable")
            return loaded

        loaded = Step(self._entries, self._ranks, key, insist, released=released).find(self.claim)
        if errors:
            raise errors[0]
        return loaded or (None, None)

    def get(self, jax_key: str) -> bytes | None:
        if self._found is not None:
            return self._found
        # A profile-guided compile asks whether a key is there. Ranks that differed would then wait for a profile.
        data = self._entries.cache.get(self.key_of(jax_key))
        return data if {*self._ranks.gather(b"+" if data else b"-")} == {b"+"} else None

    def put(self, jax_key: str, value: bytes) -> None:
        if self.claim.ticket is not None:
            self.claim.ticket.publish(value)


current: contextvars.ContextVar[Compilation | None] = contextvars.ContextVar("compilation", default=None)
