"""What foreign code has registered with PyTorch: its operators, and its changes to the way that PyTorch's compile."""

from __future__ import annotations

import itertools
import operator
import re
import sys
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._adapters.adapter import Call, Seam, replace
from .._adapters.claims import Entries
from .._keys.names import qualified
from ._origins import foreign_in, is_foreign_operator, is_own_place, operator_name, torch

RECORDING_SEAMS = {"torch.library:Library.impl": Seam("self op_name fn dispatch_key", calls="_impls ns dispatch_key m")}
SEAMS = {
    "torch.library:Library.define": Seam(calls="_defs"),
    "torch._library.custom_ops:CustomOpDef.__init__": Seam(
        calls="OPDEFS _init_fn _qualname _abstract_fn _autocast_dtype _backend_fns _backward_fn _setup_context_fn "
        "_torch_dispatch_fns _vmap_fn"
    ),
    "torch._library.simple_registry:SimpleOperatorEntry.__init__": Seam(calls="effect fake_impl torch_dispatch_rules"),
    "torch._library.utils:lookup_op": Seam("qualname", ""),
    "torch._library.utils:get_layout_constraint_tag": Seam("fn"),
    "torch._ops:OperatorBase.__init__": Seam(calls="functorch_table py_kernels python_key_table"),
    "torch._inductor.lowering:fallback_handler": Seam(calls="_is_fallback_handler"),
    "torch._inductor.lowering:maybe_layout_constraints": Seam(calls="_maybe_layout_constraints"),
    "torch._inductor.lowering:tag_to_layout_constraint": Seam("tag", ""),
    "torch._inductor.pattern_matcher:PatternMatcherPass.__init__": Seam(calls="patterns"),
    "torch.fx.node:has_side_effect": Seam(calls="_side_effectful_functions"),
}
# By module, the tables that say what to do with an operator or a device.
_TABLES = {
    "torch._decomp": "decomposition_table meta_table pre_autograd_decomposition_table",
    "torch._inductor.codegen.common": "custom_backend_passes device_codegens",
    "torch._inductor.decomposition": "decompositions",
    "torch._inductor.fx_passes.reinplace": "inplaceable_ops",
    "torch._inductor.lowering": "_maybe_layout_constraints lowerings user_lowerings",
    "torch._subclasses.fake_impls": "op_implementations_dict",
    "torch.distributed.tensor": "DTensor._op_dispatcher._custom_op_handlers "
    "DTensor._op_dispatcher.sharding_propagator.op_single_dim_strategy_funcs "
    "DTensor._op_dispatcher.sharding_propagator.op_strategy_funcs "
    "DTensor._op_dispatcher.sharding_propagator.op_to_rules",
}
_PASSES = {
    "torch._inductor.fx_passes.freezing_patterns": "pass_patterns",
    "torch._inductor.fx_passes.joint_graph": "early_patterns pass_patterns",
    "torch._inductor.fx_passes.post_grad": "pass_patterns",
    "torch._inductor.fx_passes.split_cat": "POST_GRAD_PATTERNS PRE_GRAD_PATTERNS",
}
# The attributes of a `custom_op`, each with the dispatch key that it serves.
_CUSTOM = {
    "_abstract_fn": "Meta",
    "_autocast_dtype": "Autocast",
    "_backward_fn": "Autograd backward",
    "_setup_context_fn": "Autograd context",
    "_torch_dispatch_fns": "Python",
    "_vmap_fn": "FuncTorchBatched",
}
# The dispatch keys whose kernels work on real data. The compiled code calls those, and does not contain them.
_DEVICES = re.compile(r"(Sparse\w*|Quantized|Mkldnn|NestedTensor)?(CPU|CUDA|HIP|HPU|MPS|MTIA|XLA|XPU|PrivateUse\d)")
_ALL_DEVICES = "CompositeExplicitAutograd"
_KERNEL_IN_DUMP = re.compile(r"^(\w+)(?:\[alias\])?: (.*?) :: ", re.MULTILINE)

# Stands for the operator of a pattern, which may match several.
_ANY = "a pattern"

#: Stands for a kernel in C++, or for one that was registered before `record` was called.
UNREADABLE = object()


class Registration(NamedTuple):
    role: str
    """A dispatch key, or the name of a table."""
    value: object


# By operator and dispatch key. The dispatcher gives no Python kernel back.
_kernels: dict[tuple[str, str], list[tuple[weakref.ref[Any], object]]] = {}
# The operators of ATen that got a kernel from foreign code before `record` was called, with its dispatch key.
_missed: list[tuple[str, str]] = []
# PyTorch's own registrations, of which there are thousands, by their ids.
_own: dict[tuple[int, int], object] = {}


def record(_: Entries) -> None:
    """Remembers the kernels that are registered from now on."""

    def register(call: Call) -> Any:
        result, library, op = call.proceed(), call.arguments["self"], call.arguments["op_name"]
        name = f"{library.ns}::{(operator_name(op) or op).rpartition('::')[2]}"
        key = call.arguments["dispatch_key"] or library.dispatch_key or "CompositeImplicitAutograd"
        _kernels[name, key] = [*_live(name, key), (weakref.ref(library), call.arguments["fn"])]
        return result

    for namespace, name, key in (each.split("/") for each in sorted(torch().library._impls)):
        if namespace == "aten" and key != "Meta" and not _is_for_devices(key):
            places = _places_of_kernels(f"aten::{name}")
            if not is_own_place(places.get(key or "CompositeImplicitAutograd", "")):
                _missed.append((f"aten::{name}", key))
    replace(torch().library.Library, "impl", register)


def _live(name: str, key: str) -> list[tuple[weakref.ref[Any], object]]:
    return [each for each in _kernels.get((name, key), ()) if getattr(each[0](), "m", None) is not None]


def _is_for_devices(key: str) -> bool:
    return key.startswith(_ALL_DEVICES) or _DEVICES.fullmatch(key) is not None


def _places_of_kernels(name: str) -> dict[str, str]:
    return dict(_KERNEL_IN_DUMP.findall(torch()._C._dispatch_dump(name)))


def registrations(decompositions: Mapping[Any, object]) -> dict[str, list[Registration]]:
    """By operator: what the tables have for a foreign one, and the foreign code that they have for one of PyTorch's."""
    found: dict[str, list[Registration]] = {}
    for role, op, value in _unsettled(decompositions):
        if (id(op), id(value)) in _own:
            continue
        name = operator_name(op) or (op if isinstance(op, str) else qualified(op))
        # As text, since a dispatch key raises when it is compared with a string that names none.
        role = qualified(role) if isinstance(role, type) else getattr(role, "name", role)
        if not is_foreign_operator(name) and not foreign_in(value):
            _own[id(op), id(value)] = op, value
        elif not _is_default(role, op, value):
            found.setdefault(name, []).append(Registration(role, value))
    for name, key in _missed:
        found.setdefault(name, []).append(Registration(key, UNREADABLE))
    return found


def _is_default(role: object, op: Any, value: object) -> bool:
    """Inductor registers these when it first compiles a call of a foreign operator."""
    if role == "_maybe_layout_constraints" and isinstance(op, torch()._ops.OpOverload):
        tag = torch()._library.utils.get_layout_constraint_tag(op)
        return value is None or value is torch()._inductor.lowering.tag_to_layout_constraint(tag)
    return role == "lowerings" and hasattr(value, "_is_fallback_handler")


def _imported(places: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    for module, paths in places.items():
        if module in sys.modules:
            yield from ((path, operator.attrgetter(path)(sys.modules[module])) for path in paths.split())


def _unsettled(decompositions: Mapping[Any, object]) -> Iterator[tuple[Any, Any, object]]:
    """Each with its role and operator. This runs for every graph, so it leaves out most of `_own` at once."""
    for role, table in (*_imported(_TABLES), ("given decompositions", decompositions)):
        yield from [(role, op, each) for op, each in dict(table).items() if (id(op), id(each)) not in _own]
    for role, held in _imported(_PASSES):
        for one in held.values() if isinstance(held, dict) else held if isinstance(held, list) else [held]:
            entries = itertools.chain(*one.patterns.values())
            yield from [(role, _ANY, each) for each in entries if (id(_ANY), id(each)) not in _own]
    yield from [
        (key, op, each)
        for op in _operators()
        for table in (op.py_kernels, op.python_key_table, op.functorch_table)
        if table
        for key, each in table.items()
        if (id(op), id(each)) not in _own
    ]
    for name, entry in torch()._library.simple_registry.singleton._data.copy().items():
        for kernel in entry.fake_impl.kernels[-1:]:
            yield "Meta", name, kernel.func
        for kind, rule in entry.torch_dispatch_rules._data.items():
            yield kind, name, rule
    for name, custom in list(torch()._library.custom_ops.OPDEFS.items()):
        yield from [(role, name, value) for each, role in _CUSTOM.items() if (value := getattr(custom, each))]
    for (name, key), kernels in _kernels.copy().items():
        if any((id(name), id(each)) not in _own for _, each in kernels) and not _is_for_devices(key):
            yield from [(key, name, each) for _, each in _live(name, key) if not is_foreign_operator(name)]


def _operators() -> list[Any]:
    """Those that Python has looked up. No other can have a Python implementation."""
    ops = torch()._ops
    spaces = [each for each in list(vars(ops.ops).values()) if isinstance(each, ops._OpNamespace)]
    packets = [each for space in spaces for each in list(vars(space).values()) if type(each) is ops.OpOverloadPacket]
    return [*ops._higher_order_ops.values(), *(getattr(packet, name) for packet in packets for name in packet._dir)]


def overloads() -> dict[str, list[str]]:
    """The names of all operators outside ATen, by their names without an overload's."""
    found: dict[str, list[str]] = {}
    for name in sorted(torch()._C._dispatch_get_all_op_names()):
        if not name.startswith("aten::") or name in torch().library._defs:
            found.setdefault(name.partition(".")[0], []).append(name)
    return found


def definition(name: str) -> Iterator[Registration]:
    """What the dispatcher has for a foreign operator, other than the kernels that a compile never runs."""
    try:
        op = torch()._library.utils.lookup_op(name)
    except AttributeError:  # It has kernels, and no schema yet.
        return
    entry = torch()._library.simple_registry.singleton.find(name)
    has_side_effects = not torch().fx.node._side_effectful_functions.isdisjoint((op, op.overloadpacket))
    tags = sorted(tag.name for tag in op.tags)
    yield Registration("schema", (str(op._schema), tags, str(entry.effect.effect), has_side_effects))

    is_folded = "pointwise" in tags  # Inductor runs such an operator on constants.
    if is_folded and (custom := torch()._library.custom_ops.OPDEFS.get(name)) is not None:
        yield Registration("kernels", (custom._init_fn, custom._backend_fns))
    places, has_fake = _places_of_kernels(name), entry.fake_impl.kernel is not None
    for key, place in sorted(places.items()):
        is_in_tables = "_library/custom_ops.py" in place or (key == "Meta" and has_fake)
        serves_as_fake = key.startswith(_ALL_DEVICES) and "Meta" not in places
        if not is_in_tables and (is_folded or serves_as_fake or not _is_for_devices(key)):
            live = _live(name, key)
            yield Registration(key, live[-1][1] if live else UNREADABLE)
