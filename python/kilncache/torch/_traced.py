"""Adds to PyTorch's keys of a graph the foreign code that runs below Dynamo, which those know by its name at most.

The addition goes into PyTorch's own key, so that PyTorch's folder misses too. A graph without such code keeps its key.
"""

from __future__ import annotations

import contextvars
import importlib
import operator
import os
import re
import secrets
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from .._adapters.adapter import Call, Seam, replace
from .._adapters.claims import Entries
from .._cache.log import warn
from .._cached.bytecode import summary_of
from .._cached.reach import Reach
from .._keys.names import derives, module_of, package_of
from .._keys.walker import Form, Unfollowable, digest
from . import _origins, _registry
from ._origins import closure_of, foreign_in, is_foreign_operator, operator_name, torch
from ._registry import UNREADABLE, Registration

SEAMS = {
    **_origins.SEAMS,
    **_registry.SEAMS,
    "torch._functorch._aot_autograd.autograd_cache:autograd_cache_key": Seam("mod example_inputs config"),
    "torch._functorch._aot_autograd.autograd_cache:AOTAutogradCache.try_load": Seam(calls="autograd_cache_key"),
    "torch._inductor.codecache:compiled_fx_graph_hash": Seam("gm example_inputs"),
    "torch._inductor.codecache:FxGraphCache.prepare_key": Seam(calls="compiled_fx_graph_hash"),
    "torch.overrides:_get_current_function_mode_stack": Seam(),
    "torch.utils._python_dispatch:_disable_current_modes": Seam(),
    "torch.utils._python_dispatch:_get_current_dispatch_mode_stack": Seam(),
}
# The settings that hold code: those that run before Inductor's key is made, and those that run after it.
_EARLY_SETTINGS = (
    "_functorch.config.joint_custom_pass",
    "_inductor.config.custom_partitioner_fn",
    "_inductor.config.joint_custom_post_pass",
    "_inductor.config.joint_custom_pre_pass",
)
_LATE_SETTINGS = (
    "_inductor.config._fuse_ddp_communication_passes",
    "_inductor.config._post_fusion_custom_pass",
    "_inductor.config._pre_fusion_custom_pass",
    "_inductor.config.external_matmul",
    "_inductor.config.inductor_choices_class",
    "_inductor.config.post_grad_custom_post_pass",
    "_inductor.config.post_grad_custom_pre_pass",
    "_inductor.config.reorder_for_compute_comm_overlap_passes",
)
# What these roles do is in the graph by the time that Inductor gets it.
_EARLY_ROLES = ("Autocast", "Autograd", "DTensor", "FuncTorch")
# Code that uses one of these names may find any operator.
_FINDS_BY_NAME = frozenset("__getattr__ attrgetter getattr lookup_op methodcaller".split())
# Code that uses one of these names depends on something outside the program.
_READS_OUTSIDE = frozenset(
    "argv environ environb exists fromfile get_local_rank get_rank get_world_size getenv glob is_file isfile iterdir "
    "listdir load load_file loadtxt open read_bytes read_csv read_text subprocess".split()
)
# The namespaces of vLLM's operators, such as `vllm_ir`, `_C` and `_moe_C`.
_VLLMS = re.compile(r"vllm_\w+|(_\w+)?_C(_\w+)?")
_SINGLE_USE = "-once"

#: The functions that AOTAutograd will compile the current graph with, which a backend of the user's chooses.
compilers: contextvars.ContextVar[Sequence[object]] = contextvars.ContextVar("compilers", default=())


def is_single_use(key: str) -> bool:
    """Whether this is the key of a graph whose code cannot be followed. No lookup will ever have it again."""
    return key.endswith(_SINGLE_USE)


class _Reach(Reach):
    """Stops at operators, and tells which it has met."""

    def __init__(self, root: object) -> None:
        self.operators: set[str] = set()
        self._triton_kernels: set[object] = set()
        super().__init__(root)

    def code(self, value: Any) -> Form:
        if isinstance(value, type) and issubclass(value, torch().autograd.function.BackwardCFunction):
            return {"generated": True}  # It has a serial number.
        if type(value) is not types.FunctionType:
            return super().code(value)
        if value.__qualname__ == "_check_pystubs_once.<locals>.inner":  # It remembers whether it has run.
            return {"fake": closure_of(value)["func"]}
        is_users = package_of(value.__globals__.get("__name__") or "") is None
        names = summary_of(value.__code__).names if is_users else {value.__name__}
        self.names |= _FINDS_BY_NAME.intersection(names)
        if value not in self._triton_kernels and (outside := _READS_OUTSIDE.intersection(names)):
            raise Unfollowable(f"uses {min(outside)} in {value.__qualname__}, and so reads outside the program")
        return super().code(value)

    def other(self, value: Any) -> Form:
        kind = type(value)
        if (name := operator_name(value)) is not None:
            self.operators.add(name.partition(".")[0])
            return {"operator": name, "class": kind}
        if value is os.environ or value is sys.argv:
            raise Unfollowable("is outside the program")
        if derives(kind, "torch._inductor.pattern_matcher", "PatternEntry"):
            return {"pattern": repr(value.pattern), "code": foreign_in(value)}
        if derives(kind, "triton.runtime.jit", "JITFunction"):
            self._triton_kernels.add(value.fn)
            return {"kernel": value.fn}
        if derives(kind, "triton.runtime.jit", "KernelInterface"):  # An autotuner, or heuristics.
            options = [getattr(value, name, None) for name in ("configs", "keys", "reset_to_zero", "values")]
            return {"kernel": value.fn, "options": options}
        return super().other(value)


class _Addition:
    """A digest for each foreign thing that a graph reaches, by its name."""

    def __init__(self, decompositions: Mapping[Any, object], operators: Iterable[str] = (), *, is_traced: bool) -> None:
        self.fields: dict[str, str] = {}
        self._is_traced = is_traced
        self._registered = _registry.registrations(decompositions)
        self._operators = set(operators)
        self._names: set[str] = set()

    def follow(self, name: str, root: object) -> None:
        try:
            reach = _Reach(root)
        except Unfollowable as error:
            raise Unfollowable(f"{name} {error}") from None
        self.fields[name] = digest(reach.fields)
        self._operators |= reach.operators
        self._names |= reach.names

    def follow_operators(self) -> None:
        """Any of PyTorch's may come of decomposing another, so a change to one counts for every graph."""
        for name in sorted(self._registered):
            if not is_foreign_operator(name):
                self._follow_registrations(name, self._registered[name])
        if not self.fields and not self._operators:
            return
        overloads, done = _registry.overloads(), set[str]()
        while pending := {*self._operators, *filter(self._is_mentioned, overloads)} - done:
            done |= pending
            for packet in filter(is_foreign_operator, pending):
                for name in overloads.get(packet, [packet]):
                    self._follow_registrations(name, [*_registry.definition(name), *self._registered.get(name, ())])

    def _is_mentioned(self, packet: str) -> bool:
        return packet.partition("::")[2] in self._names or not _FINDS_BY_NAME.isdisjoint(self._names)

    def _follow_registrations(self, name: str, registrations: Iterable[Registration]) -> None:
        readable = []
        for role, value in registrations:
            if self._is_traced and (value is UNREADABLE or role.startswith(_EARLY_ROLES)):
                continue
            readable.append((role, _version_of_kernel(name, role) if value is UNREADABLE else value))
        if readable:
            self.follow(name, sorted(readable, key=operator.itemgetter(0)))


def _version_of_kernel(name: str, role: str) -> object:
    """An installed package, such as torchvision, gives its name to the namespace of its operators."""
    namespace = name.partition("::")[0]
    namespace = "vllm" if _VLLMS.fullmatch(namespace) else namespace
    if namespace in sys.modules and (package := package_of(namespace)) is not None and package[1]:
        return package
    raise Unfollowable(f"{name} has a kernel for {role} that is in C++, or was registered before enable()")


def _graphs_in(module: Any) -> list[Any]:
    return [each for each in module.modules() if isinstance(each, torch().fx.GraphModule)]


def _used_by(module: Any, inputs: Sequence[object]) -> Iterator[object]:
    kept = (torch().Tensor, torch()._library.fake_class_registry.FakeScriptObject)
    yield from (each if isinstance(each, kept) else type(each) for each in inputs)
    for graph in _graphs_in(module):
        yield graph.meta.get("_checkpoint_context_fn")
        for node in graph.graph.nodes:
            is_attribute = node.op in ("get_attr", "call_module")
            yield operator.attrgetter(node.target)(graph) if is_attribute else node.target
            yield from (each for each in (*node.args, *node.kwargs.values()) if type(each) is not torch().fx.Node)


def _settings(*, is_traced: bool) -> list[object]:
    paths = _LATE_SETTINGS if is_traced else _EARLY_SETTINGS + _LATE_SETTINGS
    values = [operator.attrgetter(path)(torch()) for path in paths]
    if not is_traced:  # Without a `uuid`, such a pass has run already.
        values += [each for each in foreign_in(torch()._inductor.config.pre_grad_custom_pass) if hasattr(each, "uuid")]
    found = [each if isinstance(each, list | tuple) else [each] for each in values]
    # PyTorch's key has the `uuid`, by which a package's pass describes its own state.
    return [
        type(each) if hasattr(each, "uuid") and package_of(module_of(type(each))) else each
        for each in (each for values in found for each in values)
        if foreign_in(each)
    ]


def _layouts(module: Any) -> list[str]:
    """What the fake kernels gave, also those that cannot be read."""
    values = [node.meta.get("val") for graph in _graphs_in(module) for node in graph.graph.nodes]
    tensors = (each for each in torch().utils._pytree.tree_leaves(values) if isinstance(each, torch().Tensor))
    return [
        f"{x.dtype} {x.device} {x.shape} {x.stride() if x.layout is torch().strided else x.layout}" for x in tensors
    ]


def _addition(
    module: Any, inputs: Sequence[object], decompositions: Mapping[Any, object], *, is_traced: bool
) -> dict[str, str]:
    dispatch = torch().utils._python_dispatch
    modes = torch().overrides._get_current_function_mode_stack(), dispatch._get_current_dispatch_mode_stack()
    with dispatch._disable_current_modes(), torch()._C.DisableTorchFunction():  # The user's tensors are real.
        addition = _Addition(decompositions, is_traced=is_traced)
        roots = {
            "the graph": foreign_in(*_used_by(module, inputs)),
            "a custom pass": _settings(is_traced=is_traced),
            "a mode": foreign_in(*modes),
            "the backend": [] if is_traced else foreign_in(*compilers.get()),
        }
        for name, root in roots.items():
            if root:
                addition.follow(name, root)
        addition.follow_operators()
        if is_traced and roots["the graph"]:
            addition.fields["layouts"] = digest(_layouts(module))
        return addition.fields


def operators_in(module: Any) -> list[str]:
    """The foreign ones that a graph of Dynamo's calls."""
    names = map(operator_name, foreign_in(*_used_by(module, ())))
    return sorted({name.partition(".")[0] for name in names if name is not None})


def code_of(operators: Iterable[str]) -> dict[str, str]:
    """What a graph of these operators adds to its key, for a cache that stands in front of Dynamo."""
    addition = _Addition({}, operators, is_traced=False)
    addition.follow_operators()
    return addition.fields


def _extended(call: Call, addition: Callable[[], dict[str, str]], otherwise: str) -> tuple[str, list[str]]:
    """What cannot be followed gets a random key. Without any, `standalone_compile` could not save its artifacts."""
    key, lines = call.proceed()
    try:
        modules = None
        while modules != len(sys.modules):  # Following code imports what it imports, which may register operators.
            modules, fields = len(sys.modules), sorted(addition().items())
    except Exception as error:
        warn(f"{otherwise}: {error if isinstance(error, Unfollowable) else repr(error)}")
        return f"{key}-{secrets.token_hex(16)}{_SINGLE_USE}", lines
    return f"{key}-{digest(fields)}" if fields else key, [*lines, *(f"[{value}] {name}" for name, value in fields)]


def install(_: Entries) -> None:
    def key_of_trace(call: Call) -> Any:
        module, inputs, config = (call.arguments[name] for name in ("mod", "example_inputs", "config"))
        return _extended(
            call,
            lambda: _addition(module, inputs, config.decompositions or {}, is_traced=False),
            "torch.compile traces a graph in each process",
        )

    def key_of_code(call: Call) -> Any:
        return _extended(
            call,
            lambda: _addition(call.arguments["gm"], call.arguments["example_inputs"], {}, is_traced=True),
            "torch.compile generates a graph's code in each process",
        )

    replace(
        importlib.import_module("torch._functorch._aot_autograd.autograd_cache"), "autograd_cache_key", key_of_trace
    )
    replace(importlib.import_module("torch._inductor.codecache"), "compiled_fx_graph_hash", key_of_code)
