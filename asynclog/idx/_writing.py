"""Writing an array as an IDX file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asynclog._io.durability import replacing
from asynclog._io.streams import BufferedOutput, StrPath, Writable
from asynclog._io.urls import local_path
from asynclog.errors import InvalidValueError
from asynclog.idx._header import TYPE_CODES, Header

_BLOCK_VALUES = 1 << 17  # so that converting needs no second copy of the array
_MAX_DIMENSION = 2**32 - 1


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
    if (same := dtype.newbyteorder(">")) in TYPE_CODES:
        return same
    nearest_float = ">f4" if dtype.itemsize < 4 else ">f8"
    stored: np.dtype[Any] = np.dtype({"b": "u1", "f": nearest_float}.get(dtype.kind, ">i4"))
    for block in () if np.can_cast(dtype, stored) else _blocks(values):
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
