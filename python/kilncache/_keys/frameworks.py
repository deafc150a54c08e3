"""The values of NumPy, PyTorch and others. Whoever has such a value has imported its framework; this never does."""

import ctypes
import hashlib
import os
import sys
import types
from typing import Any

from .names import derives
from .walker import Form, Local


def framework_form(value: Any) -> Form | None:
    kind = type(value)
    if kind.__module__ == "torch":
        if kind.__name__ in ("dtype", "layout", "memory_format", "qscheme"):
            return {f"<torch.{kind.__name__}>": str(value)}
        if kind.__name__ == "device":
            return {"<torch.device>": (value.type, value.index)}
        if kind.__name__ == "Size":
            return {"<torch.Size>": tuple(value)}
    if derives(kind, "numpy", "dtype"):
        return _dtype(value)
    if derives(kind, "numpy", "generic") and not value.dtype.hasobject:
        content = value.dtype, _scalar(value)
        return {"<numpy.generic>": content if kind is value.dtype.type else {"self": Local(value), "value": content}}
    return {"<torch.Tensor>": _tensor(value)} if derives(kind, "torch", "Tensor") else None


def _dtype(dtype: Any) -> Form | None:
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
    return {"<numpy.dtype>": form}


def _scalar(scalar: Any) -> object:
    # The bytes of a long double include padding, which holds anything.
    if scalar.dtype.char == "g":
        return sys.modules["numpy"].format_float_scientific(scalar, unique=True)
    if scalar.dtype.char == "G":
        return scalar.real, scalar.imag
    return scalar.item() if scalar.dtype.kind in "biufc" else scalar.tobytes()


def array_content(array: Any) -> object:
    data = hashlib.sha256(array.tobytes()).hexdigest()
    return str(array.dtype.descr), array.dtype.name, array.shape, array.strides, data


def device_parts(value: Any) -> object:
    """One of JAX's devices, which pickle refuses. Its class is native, and has moved between modules."""
    if not issubclass(type(value), getattr(sys.modules.get("jax"), "Device", ())):
        return None
    return value.platform, value.device_kind, value.id, value.process_index, value.client.platform_version


def is_table(kind: type) -> bool:
    pandas: Any = sys.modules.get("pandas")
    return any(kind is getattr(pandas, name, None) for name in ("DataFrame", "Series", "Index", "RangeIndex"))


def table_parts(table: Any) -> object:
    """A value of pandas, by its columns. Its pickle also tells how they happen to lie in memory."""
    pandas = sys.modules["pandas"]
    if isinstance(table, pandas.RangeIndex):
        return table.name, table.start, table.stop, table.step
    if isinstance(table, pandas.Index):
        return table.name, _column(table)
    columns = [table] if table.ndim == 1 else [column for _, column in table.items()]
    labels = table.name if table.ndim == 1 else table.columns
    return labels, table.index, tuple(map(_column, columns)), table.attrs, table.flags.allows_duplicate_labels


def _column(column: Any) -> object:
    if column.dtype == object or isinstance(column.dtype, sys.modules["pandas"].StringDtype):
        return repr(column.dtype), tuple(column.tolist())
    is_numpys = isinstance(column.dtype, sys.modules["numpy"].dtype)
    return array_content(column.to_numpy().copy()) if is_numpys else column.array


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


def unusual_settings(package: str) -> tuple[str, ...]:
    """The settings of PyTorch or JAX that change what its functions return, and are not at their defaults."""
    module: Any = sys.modules.get(package)
    settings: dict[str, object] = {}
    if package == "jax" and hasattr(module, "config"):
        settings = {"x64": module.config.jax_enable_x64, "precision": module.config.jax_default_matmul_precision}
    elif package == "jax":
        settings = {"x64": os.environ.get("JAX_ENABLE_X64", "").lower() in ("1", "y", "yes", "t", "true", "on")}
    elif hasattr(module, "get_default_dtype"):
        settings = {
            "dtype": module.get_default_dtype() is not module.float32 and module.get_default_dtype(),
            "no_grad": not module.is_grad_enabled(),
            "autocast": module.is_autocast_enabled("cpu") and module.get_autocast_dtype("cpu"),
            "CUDA autocast": module.is_autocast_enabled("cuda") and module.get_autocast_dtype("cuda"),
        }
    return tuple([f"{name} {value}" for name, value in settings.items() if value])


def numba_parts(value: Any) -> object:
    """What decides the behaviour of a function or a type of Numba's. Their pickles differ in each process.

    Those of a compiled function start with its Python function.
    """
    kind = type(value)
    if derives(kind, "numba.core.dispatcher", "Dispatcher"):
        fixed = None if value._can_compile else tuple(value.nopython_signatures)
        # A compile adds the versions of each variable, such as `total.1`.
        declared = {name: each for name, each in value.locals.items() if "." not in name}
        pipeline = value._compiler.pipeline_class
        custom = () if pipeline is sys.modules["numba.core.compiler"].Compiler else (pipeline,)
        return value.py_func, dict(sorted(value.targetoptions.items())), declared, fixed, *custom
    if derives(kind, "numba.np.ufunc.dufunc", "DUFunc"):
        inner, identity = value._dispatcher, () if value.identity is None else (value.identity,)
        return inner.py_func, dict(sorted(inner.targetoptions.items())), value._frozen and tuple(value.types), *identity
    if derives(kind, "numba.np.ufunc.gufunc", "GUFunc"):
        builder = value.gufunc_builder
        options = dict(sorted(builder.targetoptions.items()))
        return builder.py_func, options, builder.signature, builder.writable_args, value._frozen and tuple(value.types)
    if derives(kind, "numba.stencils.stencil", "StencilFunc"):
        # Its decorator has read the globals already.
        read = (getattr(step, "value", step) for block in value.kernel_ir.blocks.values() for step in block.body)
        frozen = [each.value for each in read if type(each).__name__ in ("Global", "FreeVar")]
        data = tuple(each for each in frozen if not isinstance(each, types.ModuleType))
        return value.kernel_ir.func_id.func, value.mode, dict(sorted(value.options.items())), data
    if derives(kind, "numba.core.typing.templates", "Signature"):
        return value.return_type, value.args
    if derives(kind, "numba.core.types", "ClassInstanceType"):
        return (value.class_type,)
    if derives(kind, "numba.core.types", "ClassType"):  # Its key is its address.
        return value.class_name, dict(value.struct), value.jit_methods, value.jit_props, value.jit_static_methods
    return (value.key,) if derives(kind, "numba.core.types", "Type") else None
