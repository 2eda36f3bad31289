"""Arrays of any library as NumPy arrays. The libraries are recognised, never imported."""

from __future__ import annotations

import contextlib
import numbers
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asynclog._summaries.draft import invalid, show

Array = NDArray[Any]

_MAX_DIMENSIONS = 32
_NUMPY_FLOATS = ("torch.float16", "torch.float32", "torch.float64")


def as_real_array(tag: str, value: object) -> Array:
    """Booleans, integers or floats, without a copy where the value allows it."""
    array = as_array(tag, value)
    if array.dtype.kind == "O" and all(map(_is_real, array.flat)):  # decimals and huge integers
        with contextlib.suppress(Exception):
            array = array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        came = show(value) if array.ndim == 0 else f"an array of {array.dtype}"
        raise invalid(tag, f"expected real numbers, got {came}")
    return array


def as_array(tag: str, value: object) -> Array:
    """The true values. Types that NumPy lacks, such as bfloat16 and int4, widen without loss."""
    try:
        return _widen(value if type(value) is np.ndarray else _convert(value, 0))
    except Exception as error:
        problem = f"a {type(value).__name__} is not a usable array: {show(error)}"
        raise invalid(tag, problem) from error


def is_torch_tensor(value: object) -> bool:
    return hasattr(value, "detach") and hasattr(value, "is_quantized")


def _convert(value: Any, depth: int) -> Array:
    if is_torch_tensor(value):
        return _from_torch(value)
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):  # CuPy
        return np.asarray(value.get())
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        return np.where(value.mask, np.nan, np.asarray(value))  # type: ignore[attr-defined]
    if type(value).__module__ == "mlx.core" and "bfloat16" in str(value.dtype):
        value = value.astype(sys.modules["mlx.core"].float32)  # NumPy cannot read its buffer
    if not isinstance(value, list | tuple):
        return np.asarray(value)
    if depth > _MAX_DIMENSIONS:
        raise ValueError(f"it is nested more than {_MAX_DIMENSIONS} deep")
    if set(map(type, value)) <= {bool, int, float}:
        return np.asarray(value)
    # Item by item, since NumPy cannot take tensors that are on a device or need grad.
    items = [_convert(item, depth + 1) for item in value]
    if any(item.shape != items[0].shape for item in items):
        raise ValueError("its items differ in shape")
    return np.array([_widen(item) for item in items])


def _widen(array: Array) -> Array:
    dtype = array.dtype
    if dtype.kind not in "fcV" or dtype.type.__module__ == "numpy":
        return array
    # The types of ml_dtypes, which JAX and TensorFlow use, tell their kind only by their name.
    if "int" in dtype.name:
        return array.astype(np.uint8 if dtype.name.startswith("u") else np.int8)
    return array.astype(np.complex64 if "complex" in dtype.name else np.float32)


def _from_torch(tensor: Any) -> Array:
    tensor = tensor.detach()
    if hasattr(tensor, "full_tensor"):
        raise ValueError("it is spread over ranks; pass full_tensor() or to_local()")
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if "sparse" in str(tensor.layout):
        tensor = tensor.to_dense()
    tensor = tensor.cpu()
    if tensor.is_floating_point() and str(tensor.dtype) not in _NUMPY_FLOATS:
        tensor = tensor.float()
    elif str(tensor.dtype) == "torch.complex32":
        tensor = tensor.cfloat()
    return np.asarray(tensor.resolve_conj().resolve_neg().numpy())


def _is_real(item: object) -> bool:
    return isinstance(item, numbers.Number) and not isinstance(item, complex | np.complexfloating)
