"""Arrays of any library as NumPy arrays. The libraries are recognised, never imported."""

from __future__ import annotations

import contextlib
import numbers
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
        with contextlib.suppress(ArithmeticError, ValueError):
            array = array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        came = show(value) if array.ndim == 0 else f"an array of {array.dtype}"
        raise invalid(tag, f"expected real numbers, got {came}")
    return array


def as_array(tag: str, value: object) -> Array:
    """The true values. Floats that NumPy lacks, such as bfloat16, widen to float32."""
    try:
        return _widen(value if type(value) is np.ndarray else _convert(value, 0))
    except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
        raise invalid(tag, f"a {type(value).__name__} is not a usable array: {error}") from error


def is_torch_tensor(value: object) -> bool:
    return hasattr(value, "detach") and hasattr(value, "is_quantized")


def _convert(value: Any, depth: int) -> Array:
    if is_torch_tensor(value):
        return _from_torch(value)
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):  # CuPy
        return np.asarray(value.get())
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        return np.where(value.mask, np.nan, np.asarray(value))  # type: ignore[attr-defined]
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
    foreign = array.dtype.kind in "fV" and array.dtype.type.__module__ != "numpy"
    return array.astype(np.float32) if foreign else array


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
    return np.asarray(tensor.resolve_conj().resolve_neg().numpy())


def _is_real(item: object) -> bool:
    return isinstance(item, numbers.Number) and not isinstance(item, complex | np.complexfloating)
