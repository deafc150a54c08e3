"""Forms for the values of NumPy and PyTorch. Whoever has such a value has imported its framework; this never does."""

import sys
from typing import Any

from .names import Local, look_up

_TORCH_CONSTANTS = ("dtype", "layout", "memory_format", "qscheme")
_INERT = (
    ("_thread", "LockType"),
    ("_thread", "RLock"),
    ("logging", "Logger"),
    *(("threading", name) for name in ("Barrier", "Condition", "Event", "Semaphore")),
)


def derives(kind: type, module: str, name: str) -> bool:
    base = look_up(module, name)
    return isinstance(base, type) and issubclass(kind, base)


def is_inert(kind: type) -> bool:
    """Whether its objects order or report the work, and are no input to it."""
    return any(derives(kind, *base) for base in _INERT)


def framework_form(part: Any) -> tuple[str, object] | None:
    kind = type(part)
    if kind.__module__ == "torch":
        if kind.__name__ in _TORCH_CONSTANTS:
            return f"<torch.{kind.__name__}>", str(part)
        if kind.__name__ == "device":
            return "<torch.device>", (part.type, part.index)
        if kind.__name__ == "Size":
            return "<torch.Size>", tuple(part)
    if derives(kind, "numpy", "dtype"):
        return _dtype(part)
    if derives(kind, "numpy", "generic") and not part.dtype.hasobject:
        content = part.dtype, _scalar(part)
        return "<numpy.generic>", content if kind is part.dtype.type else {"self": Local(part), "value": content}
    if derives(kind, "torch", "Tensor"):
        return "<torch.Tensor>", _tensor(part)
    return None


def _dtype(dtype: Any) -> tuple[str, object] | None:
    # The scalar type tells apart extensions such as the kinds of float8, whose codes are all the same.
    form: dict[str, object] = {"type": f"{dtype.type.__module__}.{dtype.type.__name__}"}
    if dtype.kind == "T":
        form.update(coerce=dtype.coerce, na=(dtype.na_object,) if hasattr(dtype, "na_object") else ())
    elif getattr(type(dtype), "_legacy", True):
        form["code"] = dtype.str
    else:  # It may have parameters of any kind.
        return None
    if dtype.names is not None:
        form.update(fields=tuple((name, *dtype.fields[name]) for name in dtype.names), aligned=dtype.isalignedstruct)
    if dtype.subdtype is not None:
        form["array"] = dtype.subdtype
    if dtype.metadata:
        form["metadata"] = dict(dtype.metadata)
    return "<numpy.dtype>", form


def _scalar(scalar: Any) -> object:
    # The bytes of a long double include padding, which holds anything.
    if scalar.dtype.char == "g":
        return sys.modules["numpy"].format_float_scientific(scalar, unique=True)
    if scalar.dtype.char == "G":
        return scalar.real, scalar.imag
    return scalar.item() if scalar.dtype.kind in "biufc" else scalar.tobytes()


def _tensor(tensor: Any) -> dict[str, object]:
    """The tensor itself and what it holds. Its version alone would miss writes through `.data`, NumPy or DLPack."""
    form: dict[str, object] = {"self": Local(tensor, by_identity=True), "requires_grad": tensor.requires_grad}
    try:
        form["content"] = tensor_content(tensor.detach())
    except (RuntimeError, ValueError) as error:
        raise TypeError(
            f"a tensor of type {type(tensor).__qualname__} cannot be part of a key, because a change of its data could "
            "not be seen: pass what the result depends on, such as its shape and dtype"
        ) from error
    # A write of the same values still outdates a result's autograd graph.
    form["version"] = None if tensor.is_inference() else tensor._version
    return form


def tensor_content(tensor: Any) -> object:
    import ctypes
    import hashlib

    torch = sys.modules["torch"]
    if tensor.is_nested:
        return tuple(map(tensor_content, tensor.unbind()))
    if tensor.is_quantized:
        return tensor.dtype, tensor_content(tensor.dequantize())
    if tensor.is_mkldnn:
        return tensor_content(tensor.to_dense())
    if tensor.layout != torch.strided:
        sparse = tensor.to_sparse_coo()
        return tuple(tensor.shape), tensor_content(sparse._indices()), tensor_content(sparse._values())
    layout = str(tensor.dtype), str(tensor.device), tuple(map(str, (*tensor.shape, *tensor.stride())))
    storage = tensor.untyped_storage()
    if storage.device.type == "meta" or tensor.numel() == 0:
        return layout
    if storage.data_ptr() == 0:
        raise ValueError("the tensor has no memory of its own")
    once = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
    plain = once.resolve_conj().resolve_neg().cpu().contiguous()
    size = plain.numel() * plain.element_size()
    if plain.untyped_storage().data_ptr() == 0 or plain.untyped_storage().nbytes() < size:
        raise ValueError("the tensor's memory cannot be read")
    return layout, hashlib.sha256((ctypes.c_char * size).from_address(plain.data_ptr())).digest()
