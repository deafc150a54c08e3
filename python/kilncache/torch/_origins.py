"""Tells PyTorch's own operators and functions from *foreign* ones: the user's, and those of other packages."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import os
import re
import types
from collections.abc import Iterable
from typing import Any

from .._adapters.adapter import Seam
from .._keys.names import module_of, package_of
from .._keys.walker import SCALARS

SEAMS = {
    "torch._library.fake_class_registry:FakeScriptObject.__init__": Seam("wrapped_obj"),
    "torch._ops:HigherOrderOperator.__init__": Seam(calls="_higher_order_ops"),
    "torch._ops:OpOverloadPacket.__init__": Seam(calls="_qualified_op_name"),
}
# PyTorch, and the packages that its own functions are made of.
_OWN_PACKAGES = (
    "functorch",
    "kilncache",
    "numpy",
    "optree",
    "sympy",
    "torch",
    "torchgen",
    "triton",
    "typing_extensions",
)
_OWN_NAMESPACES = ("_test", "debugprims", "prim", "prims")
_OWN_CPP = re.compile(r"\b(aten/src/ATen|torch/csrc)/")


@functools.cache
def torch() -> Any:
    return importlib.import_module("torch")


@functools.cache
def _is_foreign_module(name: str) -> bool:
    return name.partition(".")[0] not in _OWN_PACKAGES and package_of(name) != ("python", "")


def is_own_place(place: str) -> bool:
    """Whether PyTorch registered something for itself there. `torch.library` registers things for anybody."""
    _, is_inside, rest = place.partition(os.path.dirname(torch().__file__) + os.sep)
    return not rest.startswith(("library.py", "_library")) if is_inside else bool(_OWN_CPP.search(place))


def operator_name(value: Any) -> str | None:
    """As the dispatcher has it, such as `aten::add.Tensor`. None for what is no operator."""
    kind: type = type(value)
    if (attribute := _naming_attribute(kind)) is None:
        return None
    name = str(getattr(value, attribute))
    return name if "::" in name else f"higher_order::{name}"


@functools.lru_cache(maxsize=1024)
def _naming_attribute(kind: type) -> str | None:
    ops = torch()._ops
    attributes = {
        ops.OpOverload: "_name",
        ops.HigherOrderOperator: "_name",
        ops.OpOverloadPacket: "_qualified_op_name",
        torch().library.CustomOpDef: "_qualname",
    }
    return next((attribute for base, attribute in attributes.items() if issubclass(kind, base)), None)


def is_foreign_operator(name: str) -> bool:
    namespace, _, rest = name.partition("::")
    if namespace == "higher_order" and rest in torch()._ops._higher_order_ops:
        return _is_foreign_module(module_of(type(torch()._ops._higher_order_ops[rest])))
    if not rest or namespace in _OWN_NAMESPACES or (namespace == "aten" and name not in torch().library._defs):
        return False
    schemas = torch()._C._jit_get_schemas_for_operator(name.partition(".")[0])
    try:
        return not schemas or not all(is_own_place(_place_of(each.name, each.overload_name)) for each in schemas)
    except RuntimeError:  # Only TorchScript has it.
        return False


def _place_of(packet: str, overload: str) -> str:
    """The file that defines an operator."""
    library, name = torch()._library, f"{packet}.{overload}" if overload else packet
    if (custom := library.custom_ops.OPDEFS.get(name)) is not None:
        return getattr(getattr(custom._init_fn, "__code__", None), "co_filename", "")
    place = torch()._C._dispatch_find_schema_or_throw(packet, overload).debug()
    if torch().library.__file__ in place and (fake := library.simple_registry.singleton.find(name).fake_impl.kernel):
        return str(fake.source)  # `torch.library.define` does not record its caller.
    return str(place)


def foreign_in(*values: object) -> list[Any]:
    """The foreign operators, functions, classes and objects among the values, or inside PyTorch's wrappers of them."""
    found: list[object] = []
    seen: dict[int, object] = {}
    pending = list(values)
    for value in pending:
        if type(value) in SCALARS or id(value) in seen:
            continue
        seen[id(value)] = value
        if not _is_foreign(value):
            pending.extend(_parts(value))
            continue
        found.append(value)
        if isinstance(value, type) and issubclass(value, torch().Tensor):
            # A package's subclass may have a table of handlers, to which the user adds.
            pending.extend(each for base in value.__mro__ for each in vars(base).values() if isinstance(each, dict))
    return found


def _is_foreign(value: Any) -> bool:
    kind = type(value)
    if kind is types.FunctionType:
        return _is_foreign_module(value.__globals__.get("__name__") or value.__module__ or "")
    if kind is types.BuiltinFunctionType:
        return _is_foreign_module(value.__module__ or "builtins")
    if issubclass(kind, type):
        return _is_foreign_module(module_of(value))
    if (name := operator_name(value)) is not None:
        return is_foreign_operator(name)
    # The data of these is an input of the graph, so only their classes count.
    return _is_foreign_module(module_of(kind)) and not issubclass(kind, (torch().Tensor, torch().nn.Module))


def _parts(value: Any) -> Iterable[object]:
    kind = type(value)
    if kind is types.FunctionType:
        # Its other variables are PyTorch's tables, and the operator that it was made for.
        captured = closure_of(value).values()
        return [each for each in captured if (callable(each) or _is_record(each)) and operator_name(each) is None]
    if issubclass(kind, dict):
        return list(value.values())
    if issubclass(kind, list | tuple):
        return list(value)
    if issubclass(kind, functools.partial):
        return value.func, value.args, value.keywords
    if kind is types.MethodType:  # PyTorch generates some of its methods, which then have no module.
        return value.__self__, value.__func__ if value.__module__ else None
    if issubclass(kind, torch().autograd.function.FunctionMeta):
        return value.forward, value.backward
    if issubclass(kind, torch().Tensor):
        names, context = value.__tensor_flatten__() if hasattr(kind, "__tensor_flatten__") else ((), None)
        return kind, context, *(getattr(value, name) for name in names)
    if issubclass(kind, torch().nn.Module) and not issubclass(kind, torch().fx.GraphModule):
        return kind, vars(value)
    if kind is torch()._library.fake_class_registry.FakeScriptObject:
        return type(value.wrapped_obj), type(value.real_obj)
    return [getattr(value, each.name, None) for each in dataclasses.fields(value)] if _is_record(value) else ()


def closure_of(fn: types.FunctionType) -> dict[str, object]:
    found = {}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is not assigned.
            found[name] = cell.cell_contents
    return found


def _is_record(value: object) -> bool:
    return hasattr(type(value), "__dataclass_fields__")
