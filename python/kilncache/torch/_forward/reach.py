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
import struct
import sys
import types
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..._cached.bytecode import captured_by
from ..._keys.names import derives, is_built_in, is_inert, package_of
from ..._native import Fingerprint, TensorState
from .code import Code

#: Immutable, and told apart by `==` within their type.
PLAIN = frozenset((type(None), bool, int, str, bytes, type(...), torch.dtype, torch.device, torch.layout))
_MOST_VALUES = 1_000_000
_COLLECTIONS = (tuple, list, set, frozenset, collections.deque)
# Their state is code, or they read an object's attributes where no bytecode shows it.
_HIDDEN = (*weakref.ProxyTypes, operator.attrgetter, operator.methodcaller)
_PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
# Each module has these. They are read whatever the code names.
_MODULE_FIELDS = frozenset(vars(torch.nn.Module()))
_PRIVATE = ("__", "_abc_")
_ABSENT = object()


class Uncacheable(Exception):
    """The call depends on something whose changes cannot be seen."""


class Reach:
    """Two of these are alike if their `facts` are equal, their `tensors` the same, and the earlier's `named` alive."""

    __slots__ = ("_code", "_queue", "_seen", "facts", "modules", "named", "tensors")

    def __init__(self, roots: list[Any], code: Code) -> None:
        #: Flat, and with no reference to anything that could be large or lead back to the module.
        self.facts: list[object] = []
        self.tensors: list[torch.Tensor] = []
        self.modules: list[torch.nn.Module] = []
        #: The objects whose `id` is among the facts.
        self.named: list[object] = []
        self._code = code
        #: Holds each value too, so that its `id` stays its own.
        self._seen: dict[int, tuple[int, object]] = {}
        queue = list(roots)
        for (_, chain, is_read), namespace in code.variables.items():
            value = namespace.get(chain[0], _ABSENT)
            for name in chain[1:]:
                if type(value) is not types.ModuleType or name not in value.__dict__:
                    break
                value = value.__dict__[name]
            if value is _ABSENT:
                self.facts.append(chain)
            elif is_read:
                queue.append(value)
            else:
                _check_only_written(value)
        self.add(queue)

    def add(self, queue: list[Any]) -> None:
        """Takes the list over, and goes breadth first, so that no depth of nesting is too much."""
        facts, seen, self._queue = self.facts, self._seen, queue
        for value in queue:
            kind = type(value)
            if kind in PLAIN:
                facts += kind, value
            elif kind is float:
                facts += kind, struct.pack("d", value)
            elif id(value) in seen:
                facts += None, seen[id(value)][0]
            else:
                seen[id(value)] = len(seen), value
                if issubclass(kind, torch.Tensor):
                    facts.append(torch.Tensor)
                    self.tensors.append(value)
                    if value.__dict__ or "grad" in self._code.reads:
                        self._attributes(value.__dict__)
                        queue.append(value.grad if "grad" in self._code.reads and value.is_leaf else None)
                elif issubclass(kind, torch.nn.Module):
                    self._module(value)
                elif issubclass(kind, type):
                    self._class(value)
                elif kind is types.FunctionType:
                    self._function(value)
                else:
                    try:
                        self._other(value, kind)
                    except Exception:  # Iterating or pickling may raise anything.
                        raise Uncacheable from None
                if len(queue) > _MOST_VALUES:
                    raise Uncacheable

    def _identity(self, value: object) -> None:
        self.named.append(value)
        self.facts.append(id(value))

    def _attributes(self, fields: Mapping[str, Any], but: frozenset[str] = frozenset(), home: object = None) -> None:
        """`home` is the module of a class's or a module's attributes. Those of an installed one count only by name."""
        code = self._code
        names: Iterable[str] = code.names.intersection(fields)
        computed: Sequence[str] = ()
        if code.may_compute is not None and not (isinstance(home, str) and package_of(home)):
            computed = [name for name in list(fields) if code.may_compute(name) and not name.startswith(_PRIVATE)]
            names = dict.fromkeys((*names, *computed))
        for name in names:
            if name not in but:
                value = fields.get(name)
                if type(value) is not list or name in code.reads or name in computed:
                    self.facts.append(name)
                    self._queue.append(value)
                else:
                    _check_only_written(value)
        self.facts.append(None)

    def _module(self, module: torch.nn.Module) -> None:
        facts, queue, fields = self.facts, self._queue, module.__dict__
        if (
            fields["_forward_hooks"]
            or fields["_forward_pre_hooks"]
            or fields["_backward_hooks"]
            or fields["_backward_pre_hooks"]
            # Normalization writes its running statistics without raising their versions.
            or (module.training and fields["_buffers"].get("running_mean") is not None)
        ):
            raise Uncacheable
        self.modules.append(module)
        self.named.append(module)
        facts += id(module), module.training
        queue.append(type(module))
        for members in fields["_parameters"], fields["_buffers"], fields["_modules"]:
            if members:
                facts += members
                queue += members.values()
            facts.append(None)
        self._attributes(fields, _MODULE_FIELDS)

    def _class(self, kind: type) -> None:
        if issubclass(kind, torch.jit.ScriptModule):
            raise Uncacheable
        self._identity(kind)
        for base in kind.__mro__:
            if base is not torch.nn.Module and not is_built_in(base) and base.__module__ != __package__:
                self._attributes(base.__dict__, home=base.__module__)

    def _function(self, fn: types.FunctionType) -> None:
        self.named += fn, fn.__code__
        self.facts += id(fn), id(fn.__code__)
        self._queue += fn.__defaults__, fn.__kwdefaults__
        if fn.__closure__:
            for _, cell, value, uses in captured_by(fn):
                self._queue.append(value if value is not cell and "read" in uses else None)
                if "read" not in uses:
                    _check_only_written(value)
        if fn.__dict__:
            self._attributes(fn.__dict__)

    def _other(self, value: Any, kind: Any) -> None:
        queue = self._queue
        self._identity(kind)
        if _is_fixed(value, kind):
            self._identity(value)
            return
        if issubclass(kind, (dict, types.MappingProxyType)):
            self.facts.append(len(value))
            queue += *value.keys(), *value.values()
        elif issubclass(kind, _COLLECTIONS):
            self.facts.append(len(value))
            queue.extend(value)
        elif kind in _PARTS:
            queue += [getattr(value, name) for name in _PARTS[kind]]
        elif kind is weakref.ref:
            queue.append(value())
        elif kind is contextvars.ContextVar:
            queue.append(value.get(_ABSENT))
        elif issubclass(kind, types.ModuleType):
            self._attributes(value.__dict__, home=value.__name__)
        elif kind is types.SimpleNamespace:
            self._attributes(value.__dict__)
        elif _is_native(kind):
            self._native(value, kind)
        elif kind.__weakrefoffset__:
            self._identity(value)
        if not is_built_in(kind):
            queue.append(kind)
            slots = copyreg._slotnames(kind)  # type: ignore[attr-defined]
            self._attributes(
                {name: getattr(value, name, None) for name in slots} | dict(getattr(value, "__dict__", ()))
            )

    def _native(self, value: Any, kind: type) -> None:
        """An object with state outside its attributes."""
        if issubclass(kind, _HIDDEN):
            raise Uncacheable
        if hasattr(kind, "__get__") or (callable(value) and hasattr(value, "__name__")):
            name, owner = getattr(value, "__name__", ""), getattr(value, "__self__", None)
            if getattr(owner, "__name__", None) == "time" and name != "sleep":
                raise Uncacheable
            if hasattr(type(owner), name):  # A method, such as `random.random`.
                self._queue += name, owner
            else:
                self._identity(value)
        elif kind is torch.Generator:
            self.facts.append(bytes(value.get_state().tolist()))
        elif derives(kind, "numpy", "ndarray") and not value.dtype.hasobject:
            address, axes = value.__array_interface__["data"][0], (value.shape, value.strides)
            as_bytes = TensorState(
                address, (1, 0), (1, 8), (*axes[0], value.itemsize), (*axes[1], 1), version=0, storage=0
            )
            self.facts.append((axes, repr(value.dtype), as_bytes.with_content().version))
        else:
            self.facts.append(hashlib.blake2b(pickle.dumps(value)).digest())


@functools.lru_cache(maxsize=256)
def _is_native(kind: Any) -> bool:
    bases = kind.__mro__[:-1]
    return any(is_built_in(each) or isinstance(vars(each).get("__new__"), types.BuiltinFunctionType) for each in bases)


@functools.lru_cache(maxsize=256)
def _is_immutable_or_inert(kind: Any) -> bool:
    return kind in (object, Fingerprint) or issubclass(kind, enum.Enum) or is_inert(kind)


def _check_only_written(value: object) -> None:
    """A count or a log may fall behind. A tensor is a result, such as a loss, which each call must deliver."""
    written = value[-1:] if type(value) is list else list(value.values()) if type(value) is dict else value
    if any(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(written)):
        raise Uncacheable


def _is_fixed(value: Any, kind: Any) -> bool:
    """Whether nothing inside it is an input."""
    if kind in (tuple, list, dict):
        return value is sys.modules  # `Function` has found the modules that are taken from it.
    if issubclass(kind, types.ModuleType):
        return bool(value.__name__.partition(".")[0] == "torch")
    return _is_immutable_or_inert(kind) or value is sys.stdout or value is sys.stderr
