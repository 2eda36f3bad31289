"""NumPy arrays to `TensorProto` and back, bit for bit, and the values that hold such tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asynclog._formats import wire
from asynclog.errors import CorruptDataError, InvalidValueError
from asynclog.proto import SummaryMetadata, TensorProto
from asynclog.proto import tensor_pb2 as dt
from asynclog.proto.summary_pb2 import DATA_CLASS_TENSOR

DTYPE_CODES: dict[np.dtype[Any], dt.DataType] = {
    np.dtype("?"): dt.DT_BOOL,
    np.dtype("i1"): dt.DT_INT8,
    np.dtype("<i2"): dt.DT_INT16,
    np.dtype("<i4"): dt.DT_INT32,
    np.dtype("<i8"): dt.DT_INT64,
    np.dtype("u1"): dt.DT_UINT8,
    np.dtype("<u2"): dt.DT_UINT16,
    np.dtype("<u4"): dt.DT_UINT32,
    np.dtype("<u8"): dt.DT_UINT64,
    np.dtype("<f2"): dt.DT_HALF,
    np.dtype("<f4"): dt.DT_FLOAT,
    np.dtype("<f8"): dt.DT_DOUBLE,
    np.dtype("<c8"): dt.DT_COMPLEX64,
    np.dtype("<c16"): dt.DT_COMPLEX128,
}

_BFLOAT16_BITS = np.dtype("<u2")
_STORED_DTYPES: dict[int, np.dtype[Any]] = {
    **{code: dtype for dtype, code in DTYPE_CODES.items()},
    dt.DT_BFLOAT16: _BFLOAT16_BITS,
    dt.DT_STRING: np.dtype(object),
}

# Where a tensor without `tensor_content` keeps its items, and what the list's entries are.
_LISTS: dict[int, tuple[str, str]] = {
    dt.DT_BOOL: ("bool_val", "?"),
    dt.DT_INT64: ("int64_val", "<i8"),
    dt.DT_UINT32: ("uint32_val", "<u4"),
    dt.DT_UINT64: ("uint64_val", "<u8"),
    dt.DT_HALF: ("half_val", "<i4"),
    dt.DT_BFLOAT16: ("half_val", "<i4"),
    dt.DT_FLOAT: ("float_val", "<f4"),
    dt.DT_DOUBLE: ("double_val", "<f8"),
    dt.DT_COMPLEX64: ("scomplex_val", "<f4"),
    dt.DT_COMPLEX128: ("dcomplex_val", "<f8"),
    dt.DT_STRING: ("string_val", "O"),
}
_SMALL_INTEGERS = ("int_val", "<i4")

# A short list is padded to the shape, so a few bytes can claim any size. This is the most that
# a tensor with all its items can hold.
_MAX_PADDED_BYTES = 2**31

_PluginData = SummaryMetadata.PluginData
_DATA_CLASS = SummaryMetadata(data_class=DATA_CLASS_TENSOR).SerializeToString()


def encode(array: NDArray[Any], code: dt.DataType | None = None) -> wire.Parts:
    """A serialized `TensorProto`, which shares the array's memory where it can.

    The array holds `bytes`, `str`, bfloat16 or a dtype of `DTYPE_CODES`. `code` says what it is,
    if it holds only the bits of another type.
    """
    if array.dtype.kind in "OSU":
        strings = (string_item(_as_bytes(item)) for item in array.flat)
        return [header(dt.DT_STRING, array.shape), *map(b"".join, strings)]
    if array.dtype.name == "bfloat16":  # from ml_dtypes, which JAX and TensorFlow use
        array, code = array.view(np.uint16), dt.DT_BFLOAT16
    stored = array.dtype.newbyteorder("<")
    if stored not in DTYPE_CODES:
        raise InvalidValueError(f"a tensor cannot hold {array.dtype}")
    parts: wire.Parts = [header(code or DTYPE_CODES[stored], array.shape)]
    if array.size:
        content = wire.view_of(array.astype(stored, order="C", copy=False))
        parts += wire.field(TensorProto.TENSOR_CONTENT_FIELD_NUMBER, content)
    return parts


def header(code: dt.DataType, shape: tuple[int, ...]) -> bytes:
    """The start of a serialized `TensorProto`: all but its items."""
    dimensions = [{"size": size} for size in shape]
    return TensorProto(dtype=code, tensor_shape={"dim": dimensions}).SerializeToString()


def string_item(*parts: wire.Part) -> wire.Parts:
    """One item of a tensor of strings. They follow the `header` in C order."""
    return wire.field(TensorProto.STRING_VAL_FIELD_NUMBER, *parts)


def plugin_value(
    plugin: str, tag: str, tensor: wire.Parts, *content: wire.Part, description: str = ""
) -> wire.Parts:
    """One value of a summary. `content` is the dashboard's own message, serialized.

    Every value carries the metadata, so that each file of a run can be read alone.
    """
    details = wire.field(_PluginData.PLUGIN_NAME_FIELD_NUMBER, plugin.encode())
    if any(content):
        details += wire.field(_PluginData.CONTENT_FIELD_NUMBER, *content)
    plugin_data = wire.field(SummaryMetadata.PLUGIN_DATA_FIELD_NUMBER, *details)
    metadata = list(plugin_data)
    if description:
        metadata += wire.field(
            SummaryMetadata.SUMMARY_DESCRIPTION_FIELD_NUMBER, description.encode()
        )
    return wire.tensor_value(tag, tensor, [*metadata, _DATA_CLASS])


def to_proto(array: NDArray[Any]) -> TensorProto:
    """The same as a message, for a small array."""
    return TensorProto.FromString(b"".join(encode(array)))


def to_array(proto: TensorProto) -> NDArray[Any]:
    """A new array. Strings are `bytes` objects; bfloat16 widens to float32, which is exact."""
    if proto.dtype not in _STORED_DTYPES:
        raise CorruptDataError(f"a tensor has dtype {proto.dtype}, which NumPy cannot hold")
    dtype = _STORED_DTYPES[proto.dtype]
    shape = tuple(dim.size for dim in proto.tensor_shape.dim)
    if min(shape, default=0) < 0:
        raise CorruptDataError(f"a tensor has the negative shape {shape}")
    content = proto.tensor_content
    try:
        if content and proto.dtype != dt.DT_STRING:
            items = np.frombuffer(content, dtype)
        else:
            items = _padded(_listed_items(proto, dtype), math.prod(shape))
        if proto.dtype == dt.DT_BFLOAT16:
            items = (items.astype(np.uint32) << np.uint32(16)).view(np.float32)
        return items.astype(items.dtype.newbyteorder("=")).reshape(shape)
    except ValueError as error:
        raise CorruptDataError(f"a tensor does not fit its shape {shape}: {error}") from None


def _as_bytes(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, bytes):
        return bytes(item)
    raise InvalidValueError(f"a tensor cannot hold {type(item).__name__} objects")


def _listed_items(proto: TensorProto, dtype: np.dtype[Any]) -> NDArray[Any]:
    field, entry = _LISTS.get(proto.dtype, _SMALL_INTEGERS)
    if proto.dtype == dt.DT_UINT8 and proto.uint32_val:  # where PyTorch puts them
        field, entry = _LISTS[dt.DT_UINT32]
    entries = np.array(list(getattr(proto, field)), entry)
    if field == "half_val":
        return _halves(entries, dtype)
    return entries.view(dtype) if dtype.kind == "c" else entries.astype(dtype, copy=False)


def _halves(entries: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if ((entries >= -(2**15)) & (entries < 2**16)).all():
        return entries.astype("<u2").view(dtype)
    # PyTorch lists the bits of each number as a float32, which only for zero fit in 16.
    return (entries >> 16 if dtype == _BFLOAT16_BITS else entries.view("<f4")).astype(dtype)


def _padded(items: NDArray[Any], count: int) -> NDArray[Any]:
    if len(items) >= count:
        return items
    if count * items.itemsize > _MAX_PADDED_BYTES:
        raise ValueError(f"it has {len(items)} items")
    if len(items) == 0:
        return np.full(count, b"" if items.dtype.kind == "O" else 0, items.dtype)
    return np.pad(items, (0, count - len(items)), mode="edge")
