"""Reading, mapping and writing IDX files. The header is big-endian, and so are the values:

two zero bytes | type code | number of dimensions | uint32 for each dimension | values in C order
"""

from __future__ import annotations

import contextlib
import io
import math
import mmap
import operator
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asynclog._formats.signatures import HEAD_BYTES, describe_start, detect_compression
from asynclog._io.durability import replacing
from asynclog._io.sources import ByteSource, Source, file_size, require_uncompressed
from asynclog._io.streams import BufferedOutput, StrPath, Writable, stream_name
from asynclog._io.urls import local_path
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

# Several times the largest file of the MNIST family, EMNIST's 0.55 GB.
MAX_BYTES = 4 << 30

_SWAP_BLOCK_BYTES = 1 << 20  # read, then swapped into place while it is still in the cache

_BLOCK_VALUES = 1 << 17  # so that converting needs no second copy of the array
_MAX_DIMENSION = 2**32 - 1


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


class HasDescriptor(Protocol):
    """An open file of the operating system."""

    def fileno(self) -> int: ...


def read_idx(source: Source, *, max_bytes: int = MAX_BYTES) -> NDArray[Any]:
    """Read an IDX file into a writable array in the machine's byte order.

    Args:
        source: A local path, or a binary stream, which stays the caller's to close. gzip and xz
            are recognised by content.
        max_bytes: The most that compressed data may inflate to.

    Raises:
        InvalidValueError: The source is a URL, a text stream or an async stream.
        CorruptDataError: The data is not IDX, is damaged or cut, or is over `max_bytes`.
        OSError: The path cannot be read.
    """
    with ByteSource(source) as file:
        compression = detect_compression(file.peek(HEAD_BYTES))
        if compression:
            file.decompress()
        header = read_header(file.read_exact, file.name)
        if compression and header.data_size > max_bytes:
            raise CorruptDataError(
                f"the shape {header.shape} takes {header.data_size:,} bytes, over the limit of "
                f"{max_bytes:,} for compressed data: raise max_bytes if you trust the file",
                file.name,
                0,
            )
        remaining = None if compression else file.remaining()
        values = _collect(file, header) if remaining is None else _fill(file, header, remaining)
        return header.shaped(values, file.name)


def _collect(source: ByteSource, header: Header) -> NDArray[Any]:
    """Read the values from a source of unknown size. Memory grows only as data arrives."""
    data, expected = bytearray(), header.data_size
    while len(data) <= expected and (chunk := source.read()):
        data += chunk
    header.check_data_size(len(data), source.name)
    values = np.frombuffer(data, header.dtype)
    if header.dtype.isnative:
        return values
    return values.byteswap(inplace=True).view(header.dtype.newbyteorder())


def _fill(source: ByteSource, header: Header, remaining: int) -> NDArray[Any]:
    """Read the values from a source of known size, straight into their array."""
    header.check_data_size(remaining, source.name)
    values = np.empty(remaining // header.dtype.itemsize, header.dtype.newbyteorder("="))
    if header.dtype.isnative:
        filled = source.read_into(values.view(np.uint8).data)
    else:
        block = np.empty(_SWAP_BLOCK_BYTES // values.itemsize, header.dtype)
        filled = 0
        for start in range(0, len(values), len(block)):
            stored = block[: len(values) - start]
            filled += source.read_into(stored.view(np.uint8).data)
            values[start : start + len(stored)] = stored
    header.check_data_size(filled, source.name)  # the file may have shrunk meanwhile
    return values


def mmap_idx(source: StrPath | HasDescriptor | int) -> NDArray[Any]:
    """Map an uncompressed IDX file as a read-only array.

    Nothing is copied, so the dtype is big-endian as on disk.

    Args:
        source: A local path, a file object or a descriptor. The last two are neither moved nor
            closed, and the array outlives them.

    Raises:
        InvalidValueError: The source is compressed, or is not a file on disk.
        CorruptDataError: The data is not IDX, or its size does not match its header.
        OSError: The path cannot be read.
    """
    if isinstance(source, str | os.PathLike):
        with io.FileIO(local_path(source)) as file:
            return mmap_idx(file)
    name = f"<descriptor {source}>" if isinstance(source, int) else stream_name(source)
    try:
        descriptor = source if isinstance(source, int) else source.fileno()
    except (AttributeError, io.UnsupportedOperation):
        size = None
    else:
        size = file_size(descriptor)
    if size is None:
        raise InvalidValueError(f"{name} is not a file on disk and cannot be mapped: use read_idx")
    if size == 0:  # an empty file cannot be mapped: raise the error of a cut header
        read_header(io.BytesIO().read, name)
    mapped = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    require_uncompressed(name, mapped[:HEAD_BYTES], "decompress it first, or use read_idx")
    header = read_header(mapped.read, name)
    header.check_data_size(len(mapped) - header.size, name)
    return header.shaped(np.frombuffer(memoryview(mapped)[header.size :], header.dtype), name)


def write_idx(target: StrPath | Writable, array: ArrayLike) -> None:
    """Write an array as an IDX file.

    Args:
        target: A local path, which is replaced atomically, and compressed if it ends in `.gz` or
            `.xz`; or a binary stream, which stays the caller's to close.
        array: Of any shape. IDX has uint8, int8, int16, int32, float32 and float64. Other integers
            are stored as int32, bool as uint8, and other floats as float32 or float64.

    Raises:
        InvalidValueError: The array is ragged or not numbers, or storing it would change a value.
        OSError: Storage is failing. A path keeps its old content.
    """
    try:
        values = np.asarray(array)
    except ValueError as error:
        raise InvalidValueError(f"IDX holds one rectangular array: {error}") from None
    if max(values.shape, default=0) > _MAX_DIMENSION:
        raise InvalidValueError(f"an IDX dimension is at most 2**32 - 1, got {values.shape}")
    header = Header(_stored_dtype(values), values.shape)
    with _opened(target) as output:
        output.add(header.encode())
        for block in _blocks(values):
            if output.add(block.astype(header.dtype, copy=False).tobytes()):
                output.spill()
        output.close()


@contextlib.contextmanager
def _opened(target: StrPath | Writable) -> Iterator[BufferedOutput]:
    if not isinstance(target, str | os.PathLike):
        yield BufferedOutput(target)
        return
    target = local_path(target)
    suffix = Path(target).suffix.lower()
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(replacing(target))
        if suffix == ".xz":
            import lzma  # some builds of Python lack it

            file = stack.enter_context(lzma.LZMAFile(file, "w"))
        output = BufferedOutput(file, "gzip" if suffix == ".gz" else None)
        output.name = target
        yield output


def _stored_dtype(values: NDArray[Any]) -> np.dtype[Any]:
    """The choice ignores the values, so that all parts of a dataset get the same dtype."""
    dtype = values.dtype
    if dtype.kind not in "biuf":
        raise InvalidValueError(f"IDX holds integers and floats, got an array of {dtype}")
    big_endian = dtype.newbyteorder(">")
    if big_endian in TYPE_CODES:
        return big_endian
    nearest_float = ">f4" if dtype.itemsize < 4 else ">f8"
    stored: np.dtype[Any] = np.dtype({"b": "u1", "f": nearest_float}.get(dtype.kind, ">i4"))
    if np.can_cast(dtype, stored):
        return stored
    for block in _blocks(values):
        with np.errstate(over="ignore"):
            changed = (block.astype(stored) != block) & ~np.isnan(block)
        if changed.any():
            raise InvalidValueError(
                f"IDX has no {dtype.name}, and {block[changed][0]!s} does not fit "
                f"{stored.name} exactly: convert the array first"
            )
    return stored


def _blocks(values: NDArray[Any]) -> Iterator[Any]:
    """The values in C order, as flat arrays."""
    return np.nditer(
        values, ("external_loop", "buffered", "zerosize_ok"), order="C", buffersize=_BLOCK_VALUES
    )
