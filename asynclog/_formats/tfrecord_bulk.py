"""Finds and verifies the records of an undamaged log, with no Python code run for each record.

A log is mostly records of some fifty bytes, where a loop and a checksum call for each would take
most of a reader's time. From the first byte that is not plainly good, `FrameScanner` takes over.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from asynclog._formats.checksum import mask
from asynclog._formats.tfrecord import FOOTER_BYTES, HEADER_BYTES
from asynclog._formats.tfrecord_scan import FRAME_BYTES, Frames, FrameScanner, Positions, gather

_LENGTH_BYTES = 8
# The start of a record is copied again with each chunk, which would be quadratic for a huge one.
_MAX_CARRIED_BYTES = 4 << 20

_MASK_DELTA = mask(np.zeros(1, np.uint32))[0]
# The four bytes whose CRC-32C is 0, like that of no bytes. See `_checksums_match`.
_RESTART = np.uint32(0x9BE09BAB)


def _length_checksums() -> NDArray[np.uint32]:
    """What a header stores, for each length of two bytes. A CRC is linear, so XOR joins them."""
    low, high = (
        np.array([crc32c((n * scale).to_bytes(_LENGTH_BYTES, "little")) for n in range(256)], "u4")
        for scale in (1, 256)
    )
    return mask((high[:, None] ^ low ^ low[0]).ravel())


_LENGTH_CHECKSUMS = _length_checksums()


def scan_log(chunks: Iterator[bytes], *, resync: bool) -> Iterator[Frames]:
    """The same records and damage as `FrameScanner.scan` gives."""
    offset, data = 0, b""
    for chunk in chunks:
        data += chunk
        bounds = _claimed_bounds(data)
        size = int(bounds[-1])
        if len(data) - size > _MAX_CARRIED_BYTES or not _checksums_match(data, bounds):
            break
        if size:
            yield Frames(data, offset, bounds[:-1] + HEADER_BYTES, bounds[1:] - FOOTER_BYTES, [])
        offset, data = offset + size, data[size:]
    if data:
        scanner = FrameScanner(resync=resync)
        scanner.offset = offset
        yield from scanner.scan(chain([data], chunks))


def _claimed_bounds(data: bytes) -> Positions:
    """Where each whole record starts, going by the lengths alone, and where the last one ends."""
    if len(data) < FRAME_BYTES:
        return np.zeros(1, np.int64)
    starts, ends = _short_records(data)
    # Short records that lie end to end are taken as one stretch, and any other by itself.
    stretch_ends = np.append(np.flatnonzero(ends[:-1] != starts[1:]) + 1, len(starts))
    pieces = [np.zeros(1, np.int64)]
    position = 0
    while position + FRAME_BYTES <= len(data):
        first = starts.searchsorted(position)
        if first < len(starts) and starts[first] == position:
            pieces.append(ends[first : stretch_ends[stretch_ends.searchsorted(first, "right")]])
        else:
            length = int.from_bytes(data[position : position + _LENGTH_BYTES], "little")
            if position + FRAME_BYTES + length > len(data):
                break
            pieces.append(np.array([position + FRAME_BYTES + length], np.int64))
        position = int(pieces[-1][-1])
    return np.concatenate(pieces)


def _short_records(data: bytes) -> tuple[Positions, Positions]:
    """The spans of what looks like a record under 64 KiB: its length has six or seven zeros."""
    # Of six zeros in a row, four are two aligned pairs. Pairs halve the arrays to be searched.
    is_zero = np.frombuffer(data, np.uint16, (len(data) - HEADER_BYTES) // 2 + 2) == 0
    is_zero[0] = False
    quads = 2 * np.flatnonzero((is_zero[1:-1] & is_zero[2:]) > is_zero[:-2]).astype(np.int64) + 2
    octets = np.frombuffer(data, np.uint8)
    zeros = quads - (octets.take(quads - 1) == 0)  # where the run begins
    starts = np.minimum(zeros - 2 + (octets.take(zeros + 6) == 0), len(data) - HEADER_BYTES).clip(0)
    lengths = gather(data, starts, "<u2").astype(np.int64)
    ends = starts + lengths + FRAME_BYTES
    is_record = _LENGTH_CHECKSUMS.take(lengths) == gather(data, starts + _LENGTH_BYTES, "<u4")
    is_record &= ends <= len(data)
    return starts[is_record], ends[is_record]


def _checksums_match(data: bytes, bounds: Positions) -> bool:
    """Verify every length and payload in one pass of CRC-32C.

    Any bytes followed by their own CRC XOR `_RESTART` have the CRC 0, which is also where a new
    CRC starts. So with each stored checksum rewritten like that, good records add up to 0. A
    damaged record spoils the sum exactly when it would fail its own check.
    """
    if len(bounds) == 1:
        return True
    copy = bytearray(memoryview(data)[: bounds[-1]])
    words: NDArray[np.uint32] = np.ndarray(len(copy) - 3, "<u4", copy, strides=(1,))
    for places in (bounds[:-1] + _LENGTH_BYTES, bounds[1:] - FOOTER_BYTES):
        rotated = words[places] - _MASK_DELTA
        words[places] = (rotated << np.uint32(15) | rotated >> np.uint32(17)) ^ _RESTART
    return crc32c(copy) == 0
