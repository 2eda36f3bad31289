"""Reading an IDX file into memory, or mapping it."""

from __future__ import annotations

import io
import mmap
import os
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from asynclog._formats.signatures import HEAD_BYTES, detect_compression
from asynclog._io.sources import ByteSource, Source, file_size, require_uncompressed
from asynclog._io.streams import StrPath, stream_name
from asynclog._io.urls import local_path
from asynclog.errors import CorruptDataError, InvalidValueError
from asynclog.idx._header import Header, read_header

# Several times the largest file of the MNIST family, EMNIST's 0.55 GB.
MAX_BYTES = 4 << 30

_SWAP_BLOCK_BYTES = 1 << 20  # read, then swapped into place while it is still in the cache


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
        if compression := detect_compression(file.peek(HEAD_BYTES)):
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
