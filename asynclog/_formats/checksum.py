"""The masked CRC-32C of TFRecord files."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

_MASK_DELTA = 0xA282EAD8
# NumPy releases the GIL for an operation on more items than this, and winning it back from a busy
# program is slow.
_BLOCK = 500


def masked_crc(*parts: bytes | bytearray | memoryview) -> int:
    """The checksum of the parts, joined."""
    crc = 0
    for part in parts:
        crc = crc32c(part, crc)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def mask(crcs: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return (crcs >> np.uint32(15) | crcs << np.uint32(17)) + np.uint32(_MASK_DELTA)


def masked_crcs(items: Sequence[bytes]) -> NDArray[np.uint32]:
    crcs = np.fromiter(map(crc32c, items), np.uint32, len(items))
    for start in range(0, len(crcs), _BLOCK):
        crcs[start : start + _BLOCK] = mask(crcs[start : start + _BLOCK])
    return crcs
