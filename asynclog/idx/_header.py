"""The IDX header. It is big-endian, and so are the values that follow it in C order:

two zero bytes | type code | number of dimensions | uint32 for each dimension
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asynclog._formats.signatures import HEAD_BYTES, describe_start
from asynclog.errors import CorruptDataError, InvalidValueError, TruncatedDataError

TYPE_CODES: dict[np.dtype[Any], int] = {
    np.dtype("u1"): 0x08,
    np.dtype("i1"): 0x09,
    np.dtype(">i2"): 0x0B,
    np.dtype(">i4"): 0x0C,
    np.dtype(">f4"): 0x0D,
    np.dtype(">f8"): 0x0E,
}
_DTYPES = {code: dtype for dtype, code in TYPE_CODES.items()}
_MAGIC_BYTES = 4
_DIMENSION_BYTES = 4


class Header(NamedTuple):
    """What an IDX file says about its array. `dtype` is big-endian, as on disk."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return _MAGIC_BYTES + _DIMENSION_BYTES * len(self.shape)

    @property
    def data_size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def encode(self) -> bytes:
        ndim = len(self.shape)
        return struct.pack(f">2xBB{ndim}I", TYPE_CODES[self.dtype], ndim, *self.shape)

    def check_data_size(self, found: int, path: str) -> None:
        expected = f"{self.dtype.name} of shape {self.shape} takes {self.data_size:,} bytes"
        if found < self.data_size:
            reason = f"the data is cut: {expected}, found {found:,}"
            raise TruncatedDataError(reason, path, self.size + found)
        if found > self.data_size:
            reason = f"more bytes follow the data: {expected}"
            raise CorruptDataError(reason, path, self.size + self.data_size)

    def shaped(self, values: NDArray[Any], path: str) -> NDArray[Any]:
        try:
            return values.reshape(self.shape)
        except ValueError as error:
            reason = f"NumPy cannot hold the shape {self.shape}: {error}"
            raise CorruptDataError(reason, path, _MAGIC_BYTES) from None


def parse_magic(magic: bytes | bytearray | memoryview | int) -> tuple[np.dtype[Any], int]:
    """The dtype of an IDX file, big-endian as on disk, and its number of dimensions.

    Args:
        magic: The start of the file, or its first four bytes as a number such as 2051.

    Raises:
        InvalidValueError: `magic` is neither bytes nor a 32-bit number.
        CorruptDataError: It is not the start of an IDX file, or has under four bytes.
    """
    try:
        if isinstance(magic, bytes | bytearray | memoryview):
            head = bytes(magic[:HEAD_BYTES])
        else:
            head = operator.index(magic).to_bytes(_MAGIC_BYTES, "big")
    except (TypeError, OverflowError):
        raise InvalidValueError(f"expected bytes or a 32-bit number, got {magic!r}") from None
    if any(head[:2]) or (len(head) > 2 and head[2] not in _DTYPES):
        codes = ", ".join(f"{code:02x}" for code in _DTYPES)
        raise CorruptDataError(
            f"not an IDX file, as {describe_start(head)} "
            f"(expected two zero bytes, then one of {codes})"
        )
    if len(head) < _MAGIC_BYTES:
        raise TruncatedDataError(_describe_cut(len(head), _MAGIC_BYTES))
    return _DTYPES[head[2]], head[3]


def read_header(read_exact: Callable[[int], bytes], path: str) -> Header:
    head = read_exact(_MAGIC_BYTES)
    if head and not head.startswith(b"\0\0"):
        head += read_exact(HEAD_BYTES)  # for the error to show
    try:
        dtype, ndim = parse_magic(head)
    except CorruptDataError as error:
        raise type(error)(error.reason, path, 0) from None
    expected = _DIMENSION_BYTES * ndim
    dimensions = read_exact(expected)
    if len(dimensions) < expected:
        reason = _describe_cut(_MAGIC_BYTES + len(dimensions), _MAGIC_BYTES + expected)
        raise TruncatedDataError(reason, path, 0)
    return Header(dtype, struct.unpack(f">{ndim}I", dimensions))


def _describe_cut(found: int, expected: int) -> str:
    return f"the IDX header is cut: found {found} bytes, expected {expected}"
