"""What the core queues, and what it hands to a sink."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from asynclog._formats.tfrecord import FOOTER_BYTES, HEADER_BYTES, TFRECORD, frame_parts

if TYPE_CHECKING:
    from asynclog._core.sink import Sink

# What Python spends on a queued record beyond its content.
RECORD_OVERHEAD = 64
# Enough to spread the cost of waking the worker, and little enough to frame in under 1 ms.
BATCH_BYTES = 256 * 2**10
# From this size on, a payload is written alone and from its parts, without being joined.
LARGE_BYTES = 64 * 2**10
# A write takes at most this much, so that slow storage can be told from stalled storage.
SLICE_BYTES = 2**20

Parts = list[bytes | memoryview]
# Work that needs storage. The worker calls it once every earlier record is in the file, and again
# after an `OSError`. Its payloads, if any, go side by side into one file and count as one record.
# None drops the record.
StorageTask = Callable[["Sink"], list[Parts] | None]


class DeferredRecord:
    """A record that the worker still has to encode. Not an ABC, whose `isinstance` is slow."""

    is_on_device = False  # whether it may take long to become ready

    def __len__(self) -> int:
        """The bytes that its snapshot holds."""
        raise NotImplementedError

    def describe(self) -> str:
        """What messages call it."""
        raise NotImplementedError

    def snapshot(self) -> DeferredRecord:
        """Replace the input with a copy of it, and return this record."""
        raise NotImplementedError

    def is_ready(self) -> bool:
        """Whether `encode` would not wait for a device."""
        return True

    def encode(self) -> Parts | StorageTask | None:
        """The payload, or None to drop the record. Does not raise."""
        raise NotImplementedError


Record = bytes | DeferredRecord


class Chunk:
    """Bytes on their way to a sink. Owns how far they have got, so that a retry goes on there."""

    def __init__(self, *buffers: bytes | memoryview, sizes: Sequence[int] = ()) -> None:
        self.buffers = buffers
        self.source: DeferredRecord | None = None  # if it is one large record
        self.sizes = sizes  # of the payloads of the records that the buffers hold
        self.size = sum(map(len, buffers))
        self.position = 0  # the bytes before this are stored
        self._furthest = 0

    @classmethod
    def of_payloads(cls, payloads: Sequence[bytes], sizes: Sequence[int] = ()) -> Chunk:
        sizes = sizes or [*map(len, payloads)]
        return cls(TFRECORD.encode_many(payloads, sizes), sizes=sizes)

    @classmethod
    def of_parts(cls, payloads: list[Parts], source: DeferredRecord) -> Chunk:
        """One large record. Only its small parts are copied."""
        buffers: Parts = []
        framed = [part for parts in payloads for part in frame_parts(parts)]
        for is_large, run in itertools.groupby(framed, lambda part: len(part) >= LARGE_BYTES):
            group = list(run)
            buffers += group if is_large else [b"".join(group)]
        chunk = cls(*buffers, sizes=[sum(map(len, framed)) - HEADER_BYTES - FOOTER_BYTES])
        chunk.source = source
        return chunk

    def payloads(self) -> list[bytes]:
        data, ends = b"".join(self.buffers), record_ends(self.sizes)
        starts = [0, *ends[:-1]]
        return [
            data[a + HEADER_BYTES : b - FOOTER_BYTES] for a, b in zip(starts, ends, strict=True)
        ]

    def slice_at(self, position: int) -> bytes | memoryview:
        """The next bytes to write from `position`; empty at the end."""
        for buffer in self.buffers:
            if position < len(buffer):
                is_whole = not position and len(buffer) <= SLICE_BYTES
                return buffer if is_whole else memoryview(buffer)[position:][:SLICE_BYTES]
            position -= len(buffer)
        return b""

    def advance(self, count: int) -> bool:
        """Note that `count` more bytes are stored. Returns whether they are for the first time."""
        self.position += count
        is_progress = self.position > self._furthest
        self._furthest = max(self._furthest, self.position)
        return is_progress

    def stored_records(self) -> int:
        return bisect.bisect_right(record_ends(self.sizes), self.position)

    def rewind(self) -> None:
        """Go back to the start of the record that is cut, so that a new file gets all of it."""
        if self.position:
            self.position = [0, *record_ends(self.sizes)][self.stored_records()]


def record_ends(sizes: Sequence[int]) -> list[int]:
    """Where each record ends once payloads of these sizes are framed and joined."""
    return [*itertools.accumulate(size + HEADER_BYTES + FOOTER_BYTES for size in sizes)]
