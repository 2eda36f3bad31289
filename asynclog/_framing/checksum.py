"""The masked CRC-32C of TFRecord files."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MASK_DELTA = 0xA282EAD8
# On more items NumPy lets go of the interpreter lock, and a busy program is slow to give it back.
_BLOCK = 500


def load() -> Callable[[Any], int]:
    """The package is a quarter of our import time, so the first checksum imports it.

    For a writer, that is on the worker thread.
    """
    global _crc32c
    from crc32c import crc32c

    _crc32c = crc32c
    return crc32c


_crc32c: Callable[[Any], int] = lambda data: load()(data)  # noqa: E731
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=load)  # a child could never finish a thread's half-done import


def masked_crc(data: bytes | bytearray | memoryview) -> int:
    crc = _crc32c(data)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def mask(crcs: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return (crcs >> np.uint32(15) | crcs << np.uint32(17)) + np.uint32(_MASK_DELTA)


def masked_crcs(items: Sequence[bytes]) -> NDArray[np.uint32]:
    crcs = np.fromiter(map(_crc32c, items), np.uint32, len(items))
    for start in range(0, len(crcs), _BLOCK):
        crcs[start : start + _BLOCK] = mask(crcs[start : start + _BLOCK])
    return crcs
