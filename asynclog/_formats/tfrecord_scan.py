"""Finds and verifies the records of a TFRecord file, and the next good one after damage.

A log is mostly records of some fifty bytes, where a loop and a checksum call for each would take
most of a reader's time. So each chunk is first taken in bulk, with NumPy and one checksum. Only
what is left, which is an unfinished record or a chunk with damage, is taken record by record.

Time is linear in the size of the file, whatever it holds. The result does not depend on where
the chunks are cut.
"""

from __future__ import annotations

import re
import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from asynclog._formats.codec import add_format_hint
from asynclog._formats.signatures import HEAD_BYTES, is_tfrecord
from asynclog._formats.tfrecord import (
    FOOTER_BYTES,
    FRAME_BYTES,
    HEADER_BYTES,
    MASK_DELTA,
    TFRECORD,
    mask,
)
from asynclog.errors import CorruptDataError

Positions = NDArray[np.int64]

# Only one huge record makes a batch larger, and searching it would take several times its size.
MAX_BULK_BYTES = 4 << 20

_LENGTH = struct.Struct("<Q")
_MAX_GATHERED_BYTES = 255  # NumPy cuts short slices faster, but takes a pass for each length
_SEARCH_BYTES = 1 << 20  # a search takes some tens of times its block in memory

# Crafted headers can each claim most of the file. Once false claims have cost this many times the
# bytes seen so far, only short claims are checked.
_MAX_WASTE_RATIO = 4
_SHORT_CLAIM_BYTES = 4096

# A CRC is linear, so that of a length is the XOR of what each of its four low bytes contributes.
_CRC_OF_ZERO = crc32c(_LENGTH.pack(0))
_CRC_BY_BYTE = np.array(
    [
        [crc32c(_LENGTH.pack(byte << shift)) ^ _CRC_OF_ZERO for byte in range(256)]
        for shift in (0, 8, 16, 24)
    ],
    np.uint32,
)
# What a header stores, for each length below 64 KiB.
_SHORT_LENGTH_CHECKSUMS = mask(
    (_CRC_BY_BYTE[1, :, None] ^ _CRC_BY_BYTE[0] ^ np.uint32(_CRC_OF_ZERO)).ravel()
)
# The four bytes whose CRC-32C is 0, like that of no bytes. See `_checksums_match`.
_RESTART = np.uint32(0x9BE09BAB)


@dataclass(frozen=True)
class Damage:
    """`size` bytes from `offset` on that hold no good record."""

    offset: int
    size: int
    reason: str


@dataclass(frozen=True)
class Frames:
    """Verified payloads `data[starts[i]:ends[i]]`, and the damage found among them."""

    data: bytes
    offset: int  # of `data` in the file
    starts: Positions
    ends: Positions
    damage: list[Damage]

    def __len__(self) -> int:
        return len(self.starts)

    def payload(self, index: int) -> bytes:
        return self.data[self.starts.item(index) : self.ends.item(index)]

    def holding(self, word: bytes) -> list[int]:
        """The indices of the records that hold these bytes, found without cutting any out."""
        places = [found.start() for found in re.finditer(re.escape(word), self.data)]
        indices = self.starts.searchsorted(places, "right") - 1
        pairs = zip(indices.tolist(), places, strict=True)
        return sorted({index for index, at in pairs if index >= 0 and at < self.ends[index]})

    def payloads(self) -> Iterator[bytes]:
        return iter(slices(self.data, self.starts, self.ends))

    def damage_at(self, index: int, reason: str) -> Damage:
        """For a record whose checksums are right and whose content is not."""
        start, end = int(self.starts[index]), int(self.ends[index])
        return Damage(self.offset + start - HEADER_BYTES, end - start + FRAME_BYTES, reason)


class FrameScanner:
    """Takes one file in chunks, and gives its good frames and its damage.

    With `resync`, it searches for the next good frame after damage. Without, stop feeding it there.
    """

    def __init__(self, *, resync: bool) -> None:
        self.offset = 0  # of the first byte that is neither returned nor given up
        self.held = 0  # after `finish`, the size of the cut tail
        self._resync = resync
        self._pieces: list[bytes] = []  # the bytes from `offset` on
        self._needed = 0  # until this many are held, another scan would find nothing
        self._open_damage: Damage | None = None  # damage whose end is not yet found
        self._wasted = 0  # the bytes that were checked for frames that proved bad

    def feed(self, chunk: bytes) -> Frames:
        self._pieces.append(chunk)
        self.held += len(chunk)
        if self.held < self._needed:
            return self._no_frames([])
        return self._scan(final=False)

    def pause(self) -> Frames:
        """The file may grow, but has nothing more for now: report damage that has no end yet."""
        damage = self._open_damage
        if damage is None or damage.size or damage.offset == self.offset:
            return self._no_frames([])
        end = self.offset + (self.held if self.held < HEADER_BYTES else 0)
        self._open_damage = replace(damage, size=end - damage.offset)
        return self._no_frames([self._open_damage])

    def finish(self) -> Frames:
        return self._scan(final=True)

    def scan(self, chunks: Iterable[bytes]) -> Iterator[Frames]:
        """Feed a whole file, and finish."""
        yield from map(self.feed, chunks)
        if self.held or self._open_damage:
            yield self.finish()

    def _no_frames(self, damage: list[Damage]) -> Frames:
        return Frames(b"", self.offset, np.empty(0, np.int64), np.empty(0, np.int64), damage)

    def _scan(self, *, final: bool) -> Frames:
        data = b"".join(self._pieces)
        bounds = np.zeros(1, np.int64) if self._open_damage else _intact_bounds(data)
        spans: list[tuple[int, int]] = []
        damage: list[Damage] = []
        position, needed = self._salvage(_Buffer(data, final), int(bounds[-1]), spans, damage)
        starts, ends = bounds[:-1], bounds[1:]
        if spans:
            more_starts, more_ends = zip(*spans, strict=True)
            starts, ends = np.append(starts, more_starts), np.append(ends, more_ends)
        frames = Frames(data, self.offset, starts + HEADER_BYTES, ends - FOOTER_BYTES, damage)
        self._pieces = [data[position:]]
        self.offset += position
        self.held = len(data) - position
        self._needed = needed - position
        return frames

    def _salvage(
        self, buffer: _Buffer, position: int, spans: list[tuple[int, int]], damage: list[Damage]
    ) -> tuple[int, int]:
        """Go on frame by frame. Returns where it stopped, and how far the data must reach."""
        data = buffer.data
        while True:
            end = _claimed_end(data, position)
            if self._open_damage and (end is None or self._is_too_costly(end - position)):
                following = buffer.header_after(position)
                if following is not None:
                    position = following
                    continue
                if not buffer.final:  # the last bytes may be the start of a header
                    return max(position, len(data) - HEADER_BYTES + 1), len(data) + 1
                self._close_damage(len(data), damage)
                return len(data), len(data)
            try:
                payload, end = _decode(data, position)
            except CorruptDataError as error:
                reason = error.reason
                if self.offset + position == 0:
                    reason = add_format_hint(reason, TFRECORD, data[:HEAD_BYTES])
            else:
                if payload is not None:
                    self._close_damage(position, damage)
                    spans.append((position, end))
                    position = end
                    continue
                if not buffer.final:
                    return position, end
                if position == len(data) or buffer.chain_to(len(data), position) == len(data):
                    self._close_damage(position, damage)
                    return position, end
                reason = "a record is cut short, and others were appended to it"

            self._open_damage = self._open_damage or Damage(self.offset + position, 0, reason)
            if not self._resync:
                damage.append(self._open_damage)
                return position, len(data) + 1
            if end is not None:
                resume = buffer.resume_point(position, end)
                if resume is None:
                    return position, end + HEADER_BYTES
                self._wasted += min(end, len(data)) - position
                position = resume

    def _is_too_costly(self, claim: int) -> bool:
        seen = self.offset + self.held
        return claim > _SHORT_CLAIM_BYTES and self._wasted > _MAX_WASTE_RATIO * seen

    def _close_damage(self, position: int, damage: list[Damage]) -> None:
        if self._open_damage is None:
            return
        unreported = self._open_damage.offset + self._open_damage.size
        size = self.offset + position - unreported
        if size > 0:
            damage.append(Damage(unreported, size, self._open_damage.reason))
        self._open_damage = None


class _Buffer:
    """Bytes that may be damaged, and the valid headers in them."""

    def __init__(self, data: bytes, final: bool) -> None:
        self.data = data
        self.final = final

    @cached_property
    def _headers(self) -> list[int]:
        blocks = range(0, len(self.data) - HEADER_BYTES + 1, _SEARCH_BYTES)
        return [at for start in blocks for at in _find_headers(self.data, start).tolist()]

    def header_after(self, position: int) -> int | None:
        index = bisect_left(self._headers, position + 1)
        return self._headers[index] if index < len(self._headers) else None

    def chain_to(self, end: int, after: int) -> int:
        """The start of the longest series of frames past `after` that ends exactly at `end`."""
        first, last = bisect_left(self._headers, after + 1), bisect_left(self._headers, end)
        for start in reversed(self._headers[first:last]):
            if start + FRAME_BYTES + _LENGTH.unpack_from(self.data, start)[0] == end:
                end = start
        return end

    def resume_point(self, start: int, end: int) -> int | None:
        """Where to search on from the bad frame `start:end`, or None if more data must tell.

        Frames inside it were either appended to a cut record, and are good, or are part of its
        payload, and must not come out as records. Only appended ones run on to its end or past it.
        """
        inner = self.header_after(start)
        if inner is None or inner >= end:
            return start + 1
        if len(self.data) < end + HEADER_BYTES and not self.final:
            return None
        if end >= len(self.data) or _claimed_end(self.data, end) is not None:
            return self.chain_to(min(end, len(self.data)), start)
        return inner


def gather(data: bytes, positions: Positions, dtype: str) -> NDArray[Any]:
    """The items of `dtype` that start at these byte positions, aligned or not."""
    count = max(len(data) - np.dtype(dtype).itemsize + 1, 0)
    items: NDArray[Any] = np.ndarray(count, dtype, data, strides=(1,))
    return items[positions]


def slices(data: bytes, starts: Positions, ends: Positions) -> list[bytes]:
    lengths = ends - starts
    if lengths.max(initial=0) > _MAX_GATHERED_BYTES:
        return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    found = np.empty(len(starts), object)
    for length in np.flatnonzero(np.bincount(lengths)).tolist():
        chosen = np.flatnonzero(lengths == length)
        found[chosen] = gather(data, starts[chosen], f"V{length}")
    return list(found.tolist())


def _decode(data: bytes, start: int) -> tuple[bytes | None, int]:
    """Refuses an impossible length at once, instead of collecting the rest of the file for it."""
    payload, end = TFRECORD.decode(data, start)
    length = end - start - FRAME_BYTES
    if length > TFRECORD.max_payload_bytes:
        raise CorruptDataError(
            f"a record claims {length:,} bytes, expected at most {TFRECORD.max_payload_bytes:,}"
        )
    return payload, end


def _intact_bounds(data: bytes) -> Positions:
    """The boundaries of the whole records that `data` starts with, or just 0 if any is damaged."""
    if FRAME_BYTES <= len(data) <= MAX_BULK_BYTES:
        bounds = _claimed_bounds(data)
        if _checksums_match(data, bounds):
            return bounds
    return np.zeros(1, np.int64)


def _claimed_bounds(data: bytes) -> Positions:
    """Where each whole record starts, going by the lengths alone, and where the last one ends."""
    starts, ends = _short_records(data)
    # Short records that lie end to end are taken as one stretch, and any other by itself.
    stretch_ends = np.append(np.flatnonzero(ends[:-1] != starts[1:]) + 1, len(starts))
    pieces = [np.zeros(1, np.int64)]
    position = 0
    while position + FRAME_BYTES <= len(data):
        first = starts.searchsorted(position)
        if first < len(starts) and starts[first] == position:
            stop = stretch_ends[stretch_ends.searchsorted(first, "right")]
            pieces.append(ends[first:stop])
        else:
            end = _claimed_end(data, position)
            if end is None or end > len(data):
                break
            pieces.append(np.array([end], np.int64))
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
    starts = zeros - 2 + (octets.take(zeros + 6) == 0)  # a seventh zero is the length's second byte
    starts = np.maximum(np.minimum(starts, len(data) - HEADER_BYTES), 0)
    lengths = gather(data, starts, "<u2").astype(np.int64)
    ends = starts + lengths + FRAME_BYTES
    is_record = _SHORT_LENGTH_CHECKSUMS.take(lengths) == gather(data, starts + _LENGTH.size, "<u4")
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
    for places in (bounds[:-1] + _LENGTH.size, bounds[1:] - FOOTER_BYTES):
        rotated = words[places] - np.uint32(MASK_DELTA)
        words[places] = (rotated << np.uint32(15) | rotated >> np.uint32(17)) ^ _RESTART
    return crc32c(copy) == 0


def _claimed_end(data: bytes, position: int) -> int | None:
    """Where the frame at `position` ends, if it has a valid header."""
    if not is_tfrecord(data[position : position + HEADER_BYTES]):
        return None
    length: int = _LENGTH.unpack_from(data, position)[0]
    return position + FRAME_BYTES + length if length <= TFRECORD.max_payload_bytes else None


def _find_headers(data: bytes, start: int) -> Positions:
    """The valid headers that start in one block."""
    count = min(_SEARCH_BYTES, len(data) - HEADER_BYTES + 1 - start)
    words: NDArray[np.uint32] = np.ndarray(count + 8, "<u4", data, start, strides=(1,))
    # A length is below 2**32, and a zero checksum would make every run of zeros a candidate.
    candidates = start + np.flatnonzero((words[4:-4] == 0) & (words[8:] != 0)).astype(np.int64)
    return candidates[_is_header(data, candidates)]


def _is_header(data: bytes, positions: Positions) -> NDArray[np.bool_]:
    lengths = gather(data, positions, "<i8")
    crcs = np.full(len(positions), _CRC_OF_ZERO, np.uint32)
    for index, table in enumerate(_CRC_BY_BYTE):
        crcs ^= table[lengths >> 8 * index & 0xFF]
    stored = gather(data, positions + _LENGTH.size, "<u4")
    valid: NDArray[np.bool_] = (lengths >> 32 == 0) & (mask(crcs) == stored)
    return valid
