"""PNG with 16 bits a channel. In colour, Pillow cannot write it and reads only the high bytes."""

from __future__ import annotations

import io
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES = {(): 0, (3,): 2, (4,): 6}  # by the shape of a pixel
_DEPTH_AND_COLOUR_TYPE = slice(24, 26)


def encode_png16(pixels: NDArray[Any], level: int) -> bytes:
    height, width = pixels.shape[:2]
    header = struct.pack(">IIBB3x", width, height, 16, _COLOUR_TYPES[pixels.shape[2:]])
    rows = b"".join(b"\0" + row.tobytes() for row in pixels.astype(">u2"))  # 0: no filter
    chunks = ((b"IHDR", header), (b"IDAT", zlib.compress(rows, level)), (b"IEND", b""))
    return _SIGNATURE + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks
    )


def is_colour_png16(body: bytes) -> bool:
    return body.startswith(_SIGNATURE) and body[_DEPTH_AND_COLOUR_TYPE] in (b"\x10\2", b"\x10\6")


def decode_colour_png16(body: bytes) -> NDArray[np.uint16]:
    """Decoded twice: told that the samples are little-endian, Pillow keeps the low bytes."""
    high = np.asarray(Image.open(io.BytesIO(body)), np.uint16)
    low: Any = Image.open(io.BytesIO(body))
    low.tile = [(*low.tile[0][:3], f"{low.mode};16L")]
    return np.array(high << 8 | np.asarray(low), np.uint16)
