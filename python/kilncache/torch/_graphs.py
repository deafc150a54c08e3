"""Inductor's cache of generated code, and AOTAutograd's in front of it. Guards choose among the entries of a key."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib
import itertools
import os
import pickle
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._adapters.adapter import Call, Seam, replace
from .._adapters.claims import Claim, Entries, assigned
from .._native import WouldCompileError
from . import _host
from ._traced import compilers, is_single_use

SEAMS = {
    "torch._inductor.codecache:GuardedCache.iterate_over_candidates": Seam("cls local remote_cache key", ""),
    "torch._inductor.codecache:GuardedCache.find_guarded_entry": Seam(
        "cls key local remote_cache evaluate_guards hints", calls="iterate_over_candidates"
    ),
    "torch._inductor.codecache:FxGraphCache._write_to_local_cache": Seam("key content", ""),
    "torch._inductor.codecache:FxGraphCache._get_tmp_dir": Seam(may_take="cls"),
    "torch._functorch._aot_autograd.autograd_cache:AOTAutogradCache._get_tmp_dir": Seam(may_take="cls"),
    "torch._inductor.codecache:FxGraphCache._save_graph": Seam(calls="_write_to_local_cache"),
    "torch._inductor.compile_fx:compile_fx_inner": Seam(calls="_compile_fx_inner"),
    "torch._inductor.compile_fx:_compile_fx_inner": Seam("gm"),
    "torch._functorch._aot_autograd.autograd_cache:AOTAutogradCache._write_to_local_cache": Seam("key content", ""),
    "torch._functorch._aot_autograd.autograd_cache:AOTAutogradCache.save": Seam(calls="_write_to_local_cache"),
    "torch._dynamo.backends.common:aot_module_simplified": Seam("mod args fw_compiler bw_compiler partition_fn"),
    "torch._guards:TracingContext.get_traced_code": Seam(),
}
# With one of these set, ranks exchange what they decide while they compile.
_SETTINGS_THAT_TALK = (
    "_functorch.config._sync_decision_cross_ranks",
    "_inductor.config.aten_distributed_optimizations.enable_overlap_scheduling",
    "_inductor.config.distributed_max_autotune_gemm",
    "_inductor.config.reorder_for_compute_comm_overlap",
    "_inductor.config.runtime_estimations_align_across_all_distributed_ranks",
)
_MOST_INPUTS_SHOWN = 1024

# Those of one graph. The first names its function and what changed, but PyTorch swallows it and goes on to the next.
_refusals: contextvars.ContextVar[list[WouldCompileError] | None] = contextvars.ContextVar("refusals", default=None)


def _torch() -> Any:
    return importlib.import_module("torch")


def is_distributed() -> bool:
    distributed = _torch().distributed
    return bool(distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1)


def _ranks_talk() -> bool:
    def is_set(path: str) -> bool:
        return bool(functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), _torch()))

    return is_distributed() and any(map(is_set, _SETTINGS_THAT_TALK))


def _nodes(module: Any) -> list[Any]:
    return [node for each in module.modules() if hasattr(each, "graph") for node in each.graph.nodes]


def _has_collectives(module: Any) -> bool:
    targets = (f"{getattr(node.target, '__module__', '')} {node.target}" for node in _nodes(module))
    return is_distributed() and any("c10d" in each or "torch.distributed" in each for each in targets)


def _guard(torchs_key: str, entry: bytes) -> bytes:
    """The host, if the entry depends on that, and then PyTorch's own guards."""
    host = _host.description() if _host.is_needed_by(torchs_key, entry) else ""
    return f"{host}|{pickle.loads(entry).guards_expr or ''}".encode()


def _label(module: Any) -> dict[str, object]:
    """What a person would recognize a graph of Dynamo's by."""
    torch = _torch()
    code = torch._guards.TracingContext.get_traced_code()
    examples = {node.name: node.meta.get("example_value") for node in _nodes(module) if node.op == "placeholder"}
    tensors = [(name, each) for name, each in examples.items() if isinstance(each, torch.Tensor)]
    return {
        "function": re.sub(r"_at_\d+", "", code[0].co_name) if code else "",  # Without line numbers.
        "inputs": {name: f"{each.dtype}{list(each.shape)}" for name, each in tensors[:_MOST_INPUTS_SHOWN]},
    }


def _settings() -> dict[str, object]:
    """The plain settings that are on. PyTorch's key has them too, but only a field can name one that has changed."""
    torch = _torch()
    settings = {
        **torch._inductor.config.save_config_portable(ignore_private_configs=False),
        **{f"functorch.{name}": value for name, value in torch._functorch.config.save_config_portable().items()},
        "default_dtype": str(torch.get_default_dtype()),
        "deterministic_algorithms": torch.are_deterministic_algorithms_enabled(),
        "fp32_precision": torch.backends.cuda.matmul.fp32_precision,
    }
    return {name: value for name, value in settings.items() if type(value) in (bool, int, float, str) and value}


@contextlib.contextmanager
def _first_refusal() -> Iterator[None]:
    try:
        yield
    except WouldCompileError as error:
        if (refusals := _refusals.get()) is None:
            raise
        refusals.append(error)
        raise refusals[0] from None


class _Compile(NamedTuple):
    claim: Claim
    label: dict[str, object]


class _Level:
    """Stands in for the local folder of one of the two caches."""

    def __init__(self, entries: Entries, name: str, torchs_class: Any) -> None:
        self._entries, self._name = entries, name
        self._current: contextvars.ContextVar[_Compile | None] = contextvars.ContextVar(name, default=None)
        # By torch's key, the last lookup. A training graph is saved only once its backward pass has been compiled.
        self._claims: dict[str, Claim] = {}
        replace(torchs_class, "find_guarded_entry", self._find)
        replace(torchs_class, "_write_to_local_cache", self._write)

    def compile(self, call: Call, label: dict[str, object], *, wait: bool) -> Any:
        with self._entries.claim(wait=wait) as claim, assigned(self._current, _Compile(claim, label)):
            try:
                return call.proceed()
            finally:
                _host.forget()

    def _find(self, call: Call) -> Any:
        """torch goes through the candidates as usual, and the store's come after its own."""
        arguments, torchs_class = call.arguments, call.arguments["cls"]

        def holds(guard: str | None) -> bool:
            return not guard or bool(arguments["evaluate_guards"](guard, arguments["hints"]))

        def candidates(local: bool, remote_cache: Any, key: str) -> Iterator[tuple[Any, bytes, bool]]:
            if _ranks_talk():  # A rank that hit would leave the others waiting for its word.
                return
            yield from torchs_class.iterate_over_candidates(local, remote_cache, key)
            # What PyTorch has cached by itself, as in the artifacts of `load_cache_artifacts`.
            has_own = remote_cache is not None or os.path.isdir(torchs_class._get_tmp_dir())
            if has_own and (own := _host.own_key(key)) != key:
                yield from torchs_class.iterate_over_candidates(local, remote_cache, own)
            if arguments["local"] and (found := self._load(arguments["key"], holds)) is not None:
                yield *found, True

        members = {"iterate_over_candidates": staticmethod(candidates)}
        _, entry, _ = found = call.proceed_with(cls=type(torchs_class.__name__, (torchs_class,), members))
        _host.is_needed_by(arguments["key"], entry or b"")  # It remembers that.
        return found

    def _load(self, torchs_key: str, holds: Callable[[str | None], bool]) -> tuple[Any, bytes] | None:
        def load(content: bytes) -> tuple[Any, bytes] | None:
            graph = pickle.loads(content)
            return (graph, content) if holds(graph.guards_expr) else None

        def fits(guard: bytes) -> bool:
            host, _, torchs_guard = guard.decode().partition("|")
            return (not host or host == _host.description()) and holds(torchs_guard)

        # A hit of AOTAutograd's looks up Inductor's entry outside any compile.
        with self._entries.claim(wait=False) as brief:
            claim, label = self._current.get() or (brief, {})
            if is_single_use(torchs_key):
                claim.pass_through(str(label.get("function", "")), "its code below Dynamo cannot be followed")
                self._claims[torchs_key] = claim  # It has no key, and so stores nothing.
                return None
            self._claims[torchs_key] = claim
            key = label | {self._name: _host.without_threads(torchs_key)} | ({"settings": _settings()} if label else {})
            with _first_refusal():
                if (found := claim.load(key, load, guard=fits)) is not None:
                    return found
            # Format 2 has no guards and no manifests: there a key's entries are numbered.
            released = label | _host.released_fields(self._name, torchs_key)
            numbered = (self._entries.released(released | {"variant": number}) for number in itertools.count())
            with contextlib.suppress(Exception):
                found = next(filter(None, map(load, itertools.takewhile(bool, numbered))), None)  # type: ignore[arg-type]
            if found is not None:
                claim.publish(lambda: found[1], guard=_guard(torchs_key, found[1]))
            return found

    def _write(self, call: Call) -> None:
        if (claim := self._claims.pop(call.arguments["key"], None)) is None:
            call.proceed()  # As from `load_cache_artifacts`.
        else:
            content = call.arguments["content"]
            claim.publish(lambda: content, guard=_guard(call.arguments["key"], content))


def install(entries: Entries) -> None:
    torch = _torch()
    graphs = _Level(entries, "inductor_graph", torch._inductor.codecache.FxGraphCache)
    autograd = _Level(entries, "traced_graph", torch._functorch._aot_autograd.autograd_cache.AOTAutogradCache)

    def generate(call: Call) -> Any:
        return graphs.compile(call, {}, wait=not _has_collectives(call.arguments["gm"]))

    def trace(call: Call) -> Any:
        module = call.arguments["mod"]
        inputs = (*call.arguments["args"], *module.parameters())
        # No entry comes of this call, so a peer does better to trace meanwhile, and to wait for the generated code.
        trains = torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in inputs)
        given = (call.arguments[name] for name in ("fw_compiler", "bw_compiler", "partition_fn"))
        with assigned(compilers, [getattr(each, "compiler_fn", each) for each in given]), assigned(_refusals, []):
            return autograd.compile(call, _label(module), wait=not trains and not _has_collectives(module))

    # By its name, since it may be just finishing its import.
    replace(importlib.import_module("torch._inductor.compile_fx"), "_compile_fx_inner", generate)
    replace(torch._dynamo.backends.common, "aot_module_simplified", trace)
