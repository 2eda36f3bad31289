"""A quick PNG encoder: one filter for all rows, then the fastest deflate that compresses well."""

from __future__ import annotations

import struct

import numpy as np
from numpy.typing import NDArray

from asynclog._formats.compression import fast_zlib
from asynclog._formats.wire import Parts

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
_UP_FILTER = 2
_LEVEL = 1


def encode(pixels: NDArray[np.uint8]) -> Parts:
    """`pixels` is uint8, of shape (height, width, channels)."""
    height, width, channels = pixels.shape
    rows = pixels.reshape(height, width * channels)
    filtered = np.empty((height, 1 + width * channels), np.uint8)
    filtered[:, 0] = _UP_FILTER
    filtered[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    return container(pixels.shape, 8, fast_zlib.compress(filtered.data, _LEVEL))


def container(shape: tuple[int, ...], bit_depth: int, deflated: bytes) -> Parts:
    """The PNG file around the filtered, deflated rows of a (height, width, channels) image."""
    height, width, channels = shape
    header = struct.pack(">IIBB3x", width, height, bit_depth, _COLOUR_TYPES[channels])
    return [_SIGNATURE, *_chunk(b"IHDR", header), *_chunk(b"IDAT", deflated), *_chunk(b"IEND", b"")]


def _chunk(name: bytes, data: bytes) -> Parts:
    checksum = fast_zlib.crc32(data, fast_zlib.crc32(name))
    return [struct.pack(">I", len(data)) + name, data, struct.pack(">I", checksum)]
