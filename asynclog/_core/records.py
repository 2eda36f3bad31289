"""What the core queues, and what it hands to a sink."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from asynclog._formats.tfrecord import FOOTER_BYTES, HEADER_BYTES, TFRECORD, frame_parts

if TYPE_CHECKING:
    from asynclog._core.sink import Sink

# Enough to spread the cost of waking the worker, and little enough to frame in under 1 ms.
BATCH_BYTES = 256 * 2**10
BATCH_RECORDS = 2048
# From this size on, a payload is written alone and from its parts, without being joined.
LARGE_BYTES = 64 * 2**10
# A write takes at most this much, so that slow storage can be told from stalled storage.
SLICE_BYTES = 2**20
# What Python spends on a queued record beyond its content: the object, its key and its slot.
_RECORD_OVERHEAD = 128

Parts = list[bytes | memoryview]
# Work that needs storage. The worker calls it once every earlier record is in the file, and again
# after an `OSError`. Its payloads, if any, go side by side into one file and count as one record.
# None drops the record.
StorageTask = Callable[["Sink"], list[Parts] | None]


class DeferredRecord:
    """A record that the worker still has to encode. Not an ABC, whose `isinstance` is slow."""

    is_on_device = False  # whether it may take long to become ready
    is_quick = False  # whether `encode_on_caller` ends sooner than the worker could wake up
    is_lost_if_refused = True  # False if its sender keeps the values, so that nothing is dropped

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

    def encode_on_caller(self) -> Parts | None:
        """As `snapshot` and `encode`, but Ctrl-C and any other error reach the caller."""
        raise NotImplementedError

    def encode(self) -> Parts | StorageTask | None:
        """The payload, or None to drop the record. Does not raise."""
        raise NotImplementedError


Record = bytes | DeferredRecord


def cost_of(record: Record) -> int:
    """What a queued record counts against `max_pending_bytes`."""
    return len(record) + _RECORD_OVERHEAD


class Chunk:
    """Framed records on their way to a sink, and how far they have got.

    After a failure the sink gets the same chunk again, so half a record is only ever followed by
    its other half.
    """

    def __init__(self, *buffers: bytes | memoryview, sizes: Sequence[int] = ()) -> None:
        self.buffers = buffers
        self.sizes = sizes  # of its records, with their frames
        self.size = sum(map(len, buffers))
        self.source: DeferredRecord | None = None  # if it is one record, for messages
        self.position = 0  # the bytes before this are stored
        self._furthest = 0

    @classmethod
    def of_parts(cls, payloads: Sequence[Parts]) -> Chunk:
        """Payloads that count as one record. Only their small parts are copied."""
        framed = [part for parts in payloads for part in frame_parts(parts)]
        size = sum(map(len, framed))
        if size < LARGE_BYTES:
            return cls(b"".join(framed), sizes=[size])
        buffers: Parts = []
        for is_large, run in itertools.groupby(framed, lambda part: len(part) >= LARGE_BYTES):
            group = list(run)
            buffers += group if is_large else [b"".join(group)]
        return cls(*buffers, sizes=[size])

    @classmethod
    def of_payloads(cls, payloads: Sequence[bytes]) -> Iterator[Chunk]:
        for is_large, run in itertools.groupby(payloads, lambda each: len(each) >= LARGE_BYTES):
            if is_large:
                yield from (cls.of_parts([[payload]]) for payload in run)
                continue
            while batch := list(itertools.islice(run, BATCH_RECORDS)):
                sizes = [*map(len, batch)]
                yield from cls.of_framed(TFRECORD.encode_many(batch, sizes), sizes)

    @classmethod
    def of_framed(cls, data: bytes, payload_sizes: Sequence[int]) -> Iterator[Chunk]:
        """Cut small framed records into batches."""
        count = min(BATCH_BYTES // (max(payload_sizes) + 1) + 1, BATCH_RECORDS)
        start = 0
        for first in range(0, len(payload_sizes), count):
            batch = payload_sizes[first : first + count]
            sizes = [HEADER_BYTES + size + FOOTER_BYTES for size in batch]
            end = start + sum(sizes)
            yield cls(data[start:end], sizes=sizes)
            start = end

    @classmethod
    def joined(cls, chunks: Sequence[Chunk]) -> Chunk:
        if len(chunks) == 1:
            return chunks[0]
        data = b"".join([buffer for chunk in chunks for buffer in chunk.buffers])
        whole = cls(data, sizes=[size for chunk in chunks for size in chunk.sizes])
        whole.advance(chunks[0].position)
        return whole

    def split(self, room: int) -> list[Chunk]:
        """The records up to the first that reaches `room` bytes, and the rest, if there is any."""
        ends = [*itertools.accumulate(self.sizes)]
        count = bisect.bisect_left(ends, room + self.position) + 1
        if count >= len(ends):
            return [self]
        (data,) = self.buffers  # only a single record has several
        first = Chunk(data[: ends[count - 1]], sizes=self.sizes[:count])
        first.advance(self.position)
        return [first, Chunk(data[first.size :], sizes=self.sizes[count:])]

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
        return bisect.bisect_right([*itertools.accumulate(self.sizes)], self.position)

    def rewind(self) -> None:
        """Go back to the start of the record that is cut, so that a new file gets all of it."""
        if self.position:
            self.position = sum(self.sizes[: self.stored_records()])
