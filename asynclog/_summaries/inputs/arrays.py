"""Arrays of any library as NumPy arrays. The libraries are recognised, never imported."""

from __future__ import annotations

import contextlib
import math
import numbers
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asynclog._summaries.draft import Note, invalid, show
from asynclog.errors import InvalidValueError

Array = NDArray[Any]

_MAX_DIMENSIONS = 32
_DEFERRED_OVERHEAD = 2048  # a `DeferredArray`, and an open Pillow image with its header
_NUMPY_FLOATS = ("torch.float16", "torch.float32", "torch.float64")
# NumPy has no bfloat16. No value that we accept has this dtype, so it can stand for its bits.
_BFLOAT16_BITS = np.dtype("V2")


class DeferredArray:
    """An array that is only built on the writer's thread, by `numpy.asarray`.

    It holds a snapshot of the caller's value, such as a file's bytes, so a draft need not copy it.
    """

    def __init__(
        self, shape: tuple[int, ...], dtype: Any, held_bytes: int, build: Callable[[], Array]
    ) -> None:
        self.shape = shape
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.size = math.prod(shape)
        self._held_bytes = held_bytes
        self._build = build

    def __len__(self) -> int:
        return self.shape[0]

    def __sizeof__(self) -> int:
        return _DEFERRED_OVERHEAD + self._held_bytes

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return self._build()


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


def as_real_or_bfloat16(tag: str, value: object) -> Array:
    """As `as_real_array`, but bfloat16 stays as it is until `widened`, which spares a copy."""
    if is_bfloat16(value):
        return bfloat16_bits(tag, value).view(_BFLOAT16_BITS)
    return as_real_array(tag, value)


def widened(array: Array) -> Array:
    """Real numbers, from what `as_real_or_bfloat16` gave."""
    if array.dtype != _BFLOAT16_BITS:
        return array
    bits = array.view(np.uint16).astype(np.uint32)
    bits <<= np.uint32(16)
    return bits.view(np.float32)


def finite_float32(note: Note, tag: str, array: Array, what: str) -> Array:
    """With 0 for NaN and infinity, which would spoil a whole 3-D view. May change `array`."""
    with np.errstate(over="ignore"):
        array = array.astype(np.float32, copy=False)
    finite = np.isfinite(array)
    if not finite.all():
        note(tag, "non-finite", f"NaN and infinite {what} were written as 0")
        array[~finite] = 0
    return array


def is_bfloat16(value: object) -> bool:
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype):  # its `str` is slow
        return dtype.type.__name__ == "bfloat16" and not hasattr(value, "mask")
    return "bfloat16" in str(dtype)


def bfloat16_bits(tag: str, value: Any) -> Array:
    """A bfloat16 array of any library, viewed as 16-bit integers."""
    try:
        if is_torch_tensor(value):
            value = _dense_local(value).resolve_neg().view(sys.modules["torch"].int16)
        elif type(value).__module__ == "mlx.core":
            value = value.view(sys.modules["mlx.core"].uint16)
        return _convert(value, 0).view(np.uint16)
    except Exception as error:
        raise _unusable(tag, value, error) from error


def as_array(tag: str, value: object) -> Array:
    """The true values. Types that NumPy lacks, such as bfloat16 and int4, widen without loss."""
    try:
        return _widen(value if type(value) is np.ndarray else _convert(value, 0))
    except Exception as error:
        raise _unusable(tag, value, error) from error


def _unusable(tag: str, value: object, error: Exception) -> InvalidValueError:
    return invalid(tag, f"a {type(value).__name__} is not a usable array: {show(error)}")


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


def _dense_local(tensor: Any) -> Any:
    tensor = tensor.detach()
    if hasattr(tensor, "full_tensor"):  # a DTensor. Gathering one would need every rank to call.
        if not all(placement.is_replicate() for placement in tensor.placements):
            raise ValueError("it is spread over ranks; pass full_tensor() or to_local()")
        tensor = tensor.to_local()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    return tensor.to_dense() if "sparse" in str(tensor.layout) else tensor


def _from_torch(tensor: Any) -> Array:
    tensor = _dense_local(tensor).cpu()
    if tensor.is_floating_point() and str(tensor.dtype) not in _NUMPY_FLOATS:
        tensor = tensor.float()
    elif str(tensor.dtype) == "torch.complex32":
        tensor = tensor.cfloat()
    return np.asarray(tensor.resolve_conj().resolve_neg().numpy())


def _is_real(item: object) -> bool:
    return isinstance(item, numbers.Number) and not isinstance(item, complex | np.complexfloating)
