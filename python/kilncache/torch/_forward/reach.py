"""The values that some code can read, starting from a module and its arguments."""

from __future__ import annotations

import collections
import contextvars
import copyreg
import enum
import functools
import hashlib
import operator
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ... import _native
from ..._cached.bytecode import captured_by
from ..._keys.names import derives, is_built_in, is_inert, package_of
from ..._native import Fingerprint, TensorState
from .call import Call, Uncacheable
from .code import Code

#: Each gives parts of an object, at the miss and again at each hit: see `_native.Snapshot`. A reader may raise
#: `Uncacheable`. It must not refer to the object, which the cache would then keep alive.
Readers = tuple[object, ...]

_BY_IDENTITY, _BY_TYPE = True, False
_MOST_VALUES = 1_000_000
_FIXED = (object, type(...), types.CodeType, torch.dtype, torch.layout, Fingerprint)
_COLLECTIONS = (tuple, list, set, frozenset, collections.deque)
# Their state is code, or they read an object's attributes where no bytecode shows it.
_HIDDEN = (*weakref.ProxyTypes, operator.attrgetter, operator.methodcaller)


def _getters(*names: str) -> Readers:
    return tuple(map(operator.attrgetter, names))


_CALL = _getters("module", "args", "kwargs")
_BASES = _getters("__bases__")
_FUNCTION = _getters("__code__", "__defaults__", "__kwdefaults__")
_ABSENT = object()
_PARTS: dict[type, Readers] = {
    **dict.fromkeys((tuple, list, dict), (...,)),
    **dict.fromkeys((staticmethod, classmethod), _getters("__func__")),
    types.MethodType: _getters("__func__", "__self__"),
    functools.partial: _getters("func", "args", "keywords"),
    property: _getters("fget"),
    weakref.ref: (weakref.ref.__call__,),
    contextvars.ContextVar: (operator.methodcaller("get", _ABSENT),),
    torch.device: (str,),
}
# Each module has these. Its members count whatever the code names, and the rest never do.
_MODULE_FIELDS = frozenset(vars(torch.nn.Module()))
_MEMBERS = frozenset(("training", "_parameters", "_buffers", "_modules"))
_PRIVATE = ("__", "_abc_")


class Reach:
    """Reads the values. `of_module` gives more readers for a module."""

    def __init__(self, call: Call, code: Code, of_module: Callable[[Any], Readers] = lambda _: ()) -> None:
        self._code, self._of_module = code, of_module
        self._module_names = code.names - _MODULE_FIELDS | _MEMBERS
        self.tensors: list[torch.Tensor] = []
        try:
            #: It holds for a later call that reaches the same values. Of a tensor, it does not check the data.
            self.snapshot = _native.Snapshot(call, self._describe, _MOST_VALUES)
        except OverflowError:
            raise Uncacheable(f"it reads over {_MOST_VALUES:,} values") from None
        except Uncacheable:
            raise
        except Exception as error:  # Iterating or pickling may raise anything.
            raise Uncacheable(f"reading one of its inputs raised {type(error).__name__}: {error}") from None

    def _describe(self, value: Any) -> tuple[bool, Readers]:
        kind, code = type(value), self._code
        if issubclass(kind, torch.Tensor):
            self.tensors.append(value)
            return _BY_IDENTITY, self._attributes(value) + ((_grad,) if "grad" in code.reads else ())
        if issubclass(kind, torch.nn.Module):
            attributes = self._attributes(value, self._module_names, but=_MODULE_FIELDS)
            return _BY_IDENTITY, (_check_module, type, *attributes, *self._of_module(value))
        if issubclass(kind, type):
            return _BY_IDENTITY, self._class(value)
        if kind is types.FunctionType:
            return _BY_IDENTITY, _FUNCTION + self._attributes(value) + ((_captured,) if value.__closure__ else ())
        if kind is Call:
            return _BY_TYPE, _CALL + ((functools.partial(_variables, code),) if code.variables else ())
        if _is_fixed(value, kind):
            return _BY_IDENTITY, ()
        if issubclass(kind, types.ModuleType):
            return _BY_IDENTITY, (type, *self._attributes(value, home=vars(value).get("__name__")))
        counts_by, readers = _content(value, kind)
        if not is_built_in(kind):
            readers += (type, _slots) if copyreg._slotnames(kind) else (type,)  # type: ignore[attr-defined]
        if kind.__dictoffset__:
            readers += self._attributes(value)
        return counts_by, readers

    def _class(self, kind: type) -> Readers:
        if issubclass(kind, torch.jit.ScriptModule):
            raise Uncacheable("it uses a ScriptModule")
        if kind is torch.nn.Module or is_built_in(kind) or kind.__module__ == __package__:
            return ()
        return _BASES + self._attributes(kind, home=kind.__module__) + (() if type(kind) is type else (type,))

    def _attributes(
        self, value: object, names: frozenset[str] | None = None, but: frozenset[str] = frozenset(), home: object = None
    ) -> Readers:
        """`home` is the module of a class's or a module's attributes. Those of an installed one count only by name."""
        code = self._code
        readers: Readers = (names := names or code.names,)
        if code.logs and (logs := [name for name in code.logs if type(vars(value).get(name)) is list]):
            readers = names.difference(logs), functools.partial(_check_logs, logs)
        if code.may_compute is not None and not (isinstance(home, str) and package_of(home)):
            readers += (functools.partial(_computed, code.may_compute, but),)
        return readers


def _is_fixed(value: Any, kind: Any) -> bool:
    """Whether nothing inside it is an input."""
    if kind in (tuple, list, dict):
        return value is sys.modules  # `Function` has found the modules that are taken from it.
    if issubclass(kind, types.ModuleType):
        return str(vars(value).get("__name__")).partition(".")[0] == "torch"
    return kind in _FIXED or is_inert(kind) or value is sys.stdout or value is sys.stderr


def _content(value: Any, kind: Any) -> tuple[bool, Readers]:
    """How an object counts, apart from its attributes."""
    if kind in _PARTS:
        return _BY_TYPE, _PARTS[kind]
    if issubclass(kind, enum.Enum):
        return _BY_IDENTITY, ()
    if issubclass(kind, (dict, types.MappingProxyType)):
        return _BY_TYPE, (_items,)
    if issubclass(kind, _COLLECTIONS):
        return _BY_TYPE, (list,)
    if kind is types.SimpleNamespace or not _is_native(kind):
        return bool(kind.__weakrefoffset__), ()
    if issubclass(kind, _HIDDEN):
        raise Uncacheable(f"it reads attributes through a {kind.__name__}")
    if hasattr(kind, "__get__") or (callable(value) and hasattr(value, "__name__")):
        name, owner = getattr(value, "__name__", ""), getattr(value, "__self__", None)
        if getattr(owner, "__name__", None) == "time" and name != "sleep":
            raise Uncacheable(f"it uses time.{name}")
        is_method = owner is not None and hasattr(type(owner), name)  # Such as `random.random`.
        return (_BY_TYPE, _getters("__name__", "__self__")) if is_method else (_BY_IDENTITY, ())
    return _BY_TYPE, (_native_state,)


@functools.lru_cache(maxsize=256)
def _is_native(kind: Any) -> bool:
    """Whether its objects have state outside their attributes."""
    bases = kind.__mro__[:-1]
    return any(is_built_in(each) or isinstance(vars(each).get("__new__"), types.BuiltinFunctionType) for each in bases)


# ---- Readers ----


def _variables(code: Code, _call: Call) -> list[object]:
    values = []
    for (_, chain, is_read), namespace in code.variables.items():
        value = namespace.get(chain[0], _ABSENT)
        for name in chain[1:]:
            if type(value) is not types.ModuleType or name not in value.__dict__:
                break
            value = value.__dict__[name]
        if is_read:
            values.append(value)
        else:
            _check_only_written(chain[0], value)
    return values


def _captured(fn: types.FunctionType) -> dict[str, object]:
    values = {}
    for name, cell, value, uses in captured_by(fn):
        if "read" not in uses:
            _check_only_written(name, value)
        elif value is not cell:
            values[name] = value
    return values


def _computed(may_compute: Callable[[str], object], but: frozenset[str], value: object) -> dict[str, object]:
    fields = vars(value).copy().items()
    return {name: each for name, each in fields if may_compute(name) and not (name.startswith(_PRIVATE) or name in but)}


def _slots(value: object) -> types.SimpleNamespace:
    names = copyreg._slotnames(type(value))  # type: ignore[attr-defined]
    return types.SimpleNamespace(**{name: getattr(value, name, _ABSENT) for name in names})


def _grad(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor.grad if tensor.is_leaf or tensor.retains_grad else None


def _items(mapping: Mapping[Any, Any]) -> list[object]:
    return [*mapping.keys(), *mapping.values()]


def _native_state(value: Any) -> object:
    if type(value) is torch.Generator:
        return bytes(value.get_state().tolist())
    if derives(type(value), "numpy", "ndarray") and not value.dtype.hasobject:
        address, axes = value.__array_interface__["data"][0], (value.shape, value.strides)
        as_bytes = TensorState(address, (1, 0), (1, 8), (*axes[0], value.itemsize), (*axes[1], 1), version=0, storage=0)
        return repr((axes, value.dtype, as_bytes.with_content().version))
    return hashlib.blake2b(pickle.dumps(value)).digest()


def _check_module(module: torch.nn.Module) -> None:
    fields = module.__dict__
    if (
        fields["_forward_hooks"]
        or fields["_forward_pre_hooks"]
        or fields["_backward_hooks"]
        or fields["_backward_pre_hooks"]
    ):
        raise Uncacheable(f"a {type(module).__name__} has hooks")
    # Normalization writes its running statistics without raising their versions.
    if fields["_buffers"].get("running_mean") is not None and module.training:
        raise Uncacheable(f"a {type(module).__name__} updates its running statistics")


def _check_logs(names: list[str], value: object) -> bool:
    """Returns whether each is still a list."""
    logs = {name: vars(value).get(name) for name in names}
    for name, log in logs.items():
        _check_only_written(name, log)
    return all(type(log) is list for log in logs.values())


def _check_only_written(name: str, value: object) -> None:
    """A count or a log may fall behind. A tensor is a result, such as a loss, which each call must deliver."""
    written = value[-1:] if type(value) is list else list(value.values()) if type(value) is dict else value
    if any(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(written)):
        raise Uncacheable(f"it writes tensors to {name}")
