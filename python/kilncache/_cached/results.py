"""The results of a cached function: no caller gets one that another has changed."""

import collections
import contextlib
import copy
import functools
import io
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any

from .._cache.cache import Cache
from .._cache.hooks import Hooks
from .._cache.parts import parts
from .._keys.frameworks import tensor_content
from .._keys.names import derives
from .._keys.walker import SCALARS

_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict)
_SEQUENCES = (list, collections.deque)
_CONTAINERS = frozenset((*_MAPPINGS, *_SEQUENCES, collections.Counter, set, bytearray))
# A stored `str` starts with the first. Bytes are stored as they are, unless they start with the common part.
_MARK = b"\xffkilncache result\0"
_TEXT, _BYTES = _MARK + b"s", _MARK + b"b"


def snapshot(result: Any, name: str) -> Any:
    """What the cache keeps. The function may have returned a list or an array that someone else goes on to change."""
    if type(result) in SCALARS:
        return result
    inside = list(parts(result))
    for part in filter(_is_one_shot, inside):
        if isinstance(part, Coroutine):
            part.close()  # Or Python would warn that it was never awaited.
        raise TypeError(
            f"the result of {name} {'is' if part is result else 'holds'} a {type(part).__qualname__}, "
            "which can be used only once, so it cannot be cached: return what it yields, as a tuple or as bytes"
        )
    return _copied(result, _frozen) if any(map(_is_copied, inside)) else result


def giver_for(kept: Any) -> Callable[[], object] | None:
    """None if all callers may share it. Else what makes a caller's own, or NotImplemented once a tensor has changed."""
    if type(kept) in SCALARS:
        return None
    if type(kept) in _CONTAINERS and all(type(each) in SCALARS for each in _members(kept)):
        return kept.copy  # type: ignore[no-any-return]
    inside = list(parts(kept))
    is_copied = (isinstance(kept, tuple) or _is_copied(kept)) and any(map(_is_copied, inside))
    give: Callable[[], object] = functools.partial(_copied, kept, _read_only) if is_copied else lambda: kept
    if tensors := [each for each in inside if derives(type(each), "torch", "Tensor")]:
        states = list(map(_state_of, tensors))
        return lambda: give() if list(map(_state_of, tensors)) == states else NotImplemented
    return give if is_copied else None


def _members(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else () if type(container) is bytearray else container


def _is_array(value: object) -> bool:
    return derives(type(value), "numpy", "ndarray")


def _is_copied(value: object) -> bool:
    return type(value) in _CONTAINERS or _is_array(value)


def _copied(value: Any, of_array: Callable[[Any], Any]) -> Any:
    """Plain containers at any depth. Parts that were one object still are."""
    copies: dict[int, Any] = {}
    pending = []

    def visit(part: Any) -> Any:
        kind = type(part)
        if id(part) in copies:
            return copies[id(part)]
        if kind in _CONTAINERS:
            pending.append(new := copy.copy(part))
        elif kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
            items = [each if type(each) in SCALARS else visit(each) for each in part]
            new = part if all(a is b for a, b in zip(items, part, strict=True)) else tuple.__new__(kind, items)
        else:
            new = of_array(part) if _is_array(part) else part
        copies[id(part)] = new
        return new

    top = visit(value)
    while pending:
        new = pending.pop()
        for at, each in list(
            new.items() if type(new) in _MAPPINGS else enumerate(new if type(new) in _SEQUENCES else ())
        ):
            if type(each) not in SCALARS:
                new[at] = visit(each)
    return top


def _frozen(array: Any) -> Any:
    if derives(type(array), "numpy", "memmap"):  # It is a file, and may be larger than memory.
        return array
    array = array.copy(order="K")
    array.flags.writeable = False
    return array


def _read_only(array: Any) -> Any:
    # A view has a shape of its own, but would share a mask.
    array = array.copy(order="K") if hasattr(array, "mask") else array.view()
    array.flags.writeable = False
    return array


def _state_of(tensor: Any) -> object:
    """Its version alone would miss writes through `.data`, NumPy or DLPack."""
    content = None
    with contextlib.suppress(RuntimeError, ValueError):
        content = tensor_content(tensor.detach())
    return content, tensor.requires_grad, None if tensor.is_inference() else tensor._version


def _is_one_shot(value: object) -> bool:
    if isinstance(value, io.IOBase):
        return not value.closed and value.readable()
    if isinstance(value, Iterator):
        return iter(value) is value
    if isinstance(value, AsyncIterator):
        return aiter(value) is value
    return isinstance(value, Coroutine) or derives(type(value), "contextlib", "_GeneratorContextManagerBase")


# ---- Storing ----


class _TextHooks(Hooks):
    def serialize(self, value: object) -> bytes:
        if type(value) is str:
            return _TEXT + value.encode(errors="surrogatepass")
        data = super().serialize(value)
        return _BYTES + data if data.startswith(_MARK) else data

    def deserialize(self, data: bytes) -> object:
        if data.startswith(_TEXT):
            return data.removeprefix(_TEXT).decode(errors="surrogatepass")
        return data.removeprefix(_BYTES)


class Results(Cache[Any]):
    """A cached function's own cache, which stores `str` as well as `bytes`."""

    _hooks_type = _TextHooks


class Serializer:
    """The user's `serialize`, which can run before the value is published. After that, another thread has it too."""

    def __init__(self, serialize: Callable[[Any], bytes]) -> None:
        self._serialize = serialize
        self._ready: dict[int, tuple[object, bytes]] = {}

    def __call__(self, value: object) -> bytes:
        ready = self._ready.get(id(value))
        return self._serialize(value) if ready is None else ready[1]

    def ahead(self, value: object) -> bytes | None:
        """The bytes serve until `forget`. None if it raises, which the cache will find and report."""
        try:
            return self._ready.setdefault(id(value), (value, self(value)))[1]
        except Exception:
            return None

    def forget(self, value: object) -> None:
        self._ready.pop(id(value), None)


def is_partly_shared(kept: object) -> bool:
    """Whether a caller could change it."""
    return not all(type(each) in SCALARS or type(each) is tuple or _is_copied(each) for each in parts(kept))
