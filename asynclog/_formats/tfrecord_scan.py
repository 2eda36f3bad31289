"""Finds and verifies TFRecord frames in bulk, and finds the next good one after damage.

Time is linear in the size of the file, whatever it holds. The result does not depend on where
the chunks are cut.
"""

from __future__ import annotations

import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from asynclog._formats.checksum import mask, masked_crcs
from asynclog._formats.decoder import add_format_hint
from asynclog._formats.signatures import HEAD_BYTES, is_tfrecord
from asynclog._formats.tfrecord import FOOTER_BYTES, HEADER_BYTES, TFRECORD
from asynclog.errors import CorruptDataError

Positions = NDArray[np.int64]

FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES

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

    def payloads(self) -> Iterator[bytes]:
        return iter(slices(self.data, self.starts, self.ends))

    def damage_at(self, index: int, reason: str) -> Damage:
        """For a record whose checksums are right and whose content is not."""
        start, end = int(self.starts[index]), int(self.ends[index])
        return Damage(self.offset + start - HEADER_BYTES, end - start + FRAME_BYTES, reason)


class FrameScanner:
    """Takes one file in chunks, and gives its good frames and its damage.

    It owns the bytes that are not yet decided, and the damage whose end is not yet found. With
    `resync`, it searches for the next good frame after damage. Without, stop feeding it there.
    """

    def __init__(self, *, resync: bool) -> None:
        self.offset = 0  # of the first byte that is neither returned nor given up
        self.held = 0  # after `finish`, the size of the cut tail
        self._resync = resync
        self._pieces: list[bytes] = []
        self._needed = 0
        self._open_damage: Damage | None = None
        self._wasted = 0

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
        yield self.finish()

    def _no_frames(self, damage: list[Damage]) -> Frames:
        return Frames(b"", self.offset, np.empty(0, np.int64), np.empty(0, np.int64), damage)

    def _scan(self, *, final: bool) -> Frames:
        data = b"".join(self._pieces)
        bounds = np.zeros(1, np.int64) if self._open_damage else _intact_bounds(data)
        spans: list[tuple[int, int]] = []
        damage: list[Damage] = []
        position, needed = self._salvage(_Buffer(data, final), int(bounds[-1]), spans, damage)
        starts, ends = np.array(spans, np.int64).reshape(-1, 2).T
        frames = Frames(
            data,
            self.offset,
            np.concatenate([bounds[:-1], starts]) + HEADER_BYTES,
            np.concatenate([bounds[1:], ends]) - FOOTER_BYTES,
            damage,
        )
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
            end = buffer.claimed_end(position)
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
        if size := max(self.offset + position - unreported, 0):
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

    def claimed_end(self, position: int) -> int | None:
        """Where the frame at `position` ends, if it has a valid header."""
        if not is_tfrecord(self.data[position : position + HEADER_BYTES]):
            return None
        length: int = _LENGTH.unpack_from(self.data, position)[0]
        return position + FRAME_BYTES + length if length <= TFRECORD.max_payload_bytes else None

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
        if end >= len(self.data) or self.claimed_end(end) is not None:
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
    if (length := end - start - FRAME_BYTES) > TFRECORD.max_payload_bytes:
        raise CorruptDataError(
            f"a record claims {length:,} bytes, expected at most {TFRECORD.max_payload_bytes:,}"
        )
    return payload, end


def _intact_bounds(data: bytes) -> Positions:
    """The boundaries of the good frames that `data` starts with: one more than there are frames."""
    found: list[int] = []
    position, last = 0, len(data) - FRAME_BYTES
    append, unpack = found.append, _LENGTH.unpack_from  # local names are quicker in this hot loop
    while position <= last:
        append(position)
        position += unpack(data, position)[0] + FRAME_BYTES
    if position <= len(data):
        append(position)
    bounds = np.array(found, np.int64)
    starts, footers = bounds[:-1], bounds[1:] - FOOTER_BYTES
    checksums = masked_crcs(slices(data, starts + HEADER_BYTES, footers))
    good = _is_header(data, starts) & (checksums == gather(data, footers, "<u4"))
    return bounds if good.all() else bounds[: good.argmin() + 1]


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
