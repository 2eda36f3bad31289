"""What the worker has taken from the queue, on its way to the sink: encoded, framed, then stored.

Each step can be resumed, so after an error `store` goes on exactly where it stopped.
"""

from __future__ import annotations

import math
from collections import deque
from time import monotonic

from asynclog._framing.codec import Codec
from asynclog._records import lookahead
from asynclog._records.queue import BATCH_BYTES, PAYLOAD_OVERHEAD, Entry, Job, RecordQueue
from asynclog._records.sink import Sink

# Records that are ready wait no longer than this for later ones to be encoded.
_GATHER_SECONDS = 0.01


class Backlog:
    def __init__(self, queue: RecordQueue, sink: Sink, codec: Codec) -> None:
        self._queue = queue
        self._sink = sink
        self._codec = codec
        self.entries: deque[Entry] = deque()
        self._payloads: list[bytes] = []  # encoded, and next in turn
        self._framed: list[bytes] = []  # the first of them, which `_chunk` holds
        self._chunk = b""
        self.encoded_at = 0.0  # infinite during an encoding, which may be slow but is no stall
        self.needs_sync = False

    def store(self) -> None:
        """Store everything, and let in the calls that wait as room comes free."""
        queue, entries = self._queue, self.entries
        while not queue.is_abandoned:
            if queue.line:
                queue.admit_from_line()
            if self._payloads:
                self._store_chunk()
            elif not entries:
                return
            elif len(entries) == 1 and isinstance(work := entries[0][0], list):
                self._payloads = work  # the usual case, with nothing to gather
                entries.clear()
            else:
                self._gather()

    def stored_of_chunk(self) -> int:
        """How many records of the unfinished chunk storage has. Safe from any thread."""
        return self._count_records(self._framed, self._sink.taken)

    def clear(self) -> None:
        self.entries.clear()
        self._payloads, self._framed, self._chunk = [], [], b""

    def _gather(self) -> None:
        """Encode from the head until there is enough for one write."""
        gathered, deadline = 0, math.inf
        while self.entries and gathered < BATCH_BYTES:
            work, cost = self.entries[0]
            gathered += cost
            if isinstance(work, list):
                self._payloads += work
                self.entries.popleft()
            elif not isinstance(work, Job):
                self._replace_head(work(self._sink))
            elif (now := monotonic()) < deadline:
                deadline = min(deadline, now + _GATHER_SECONDS)
                self._encode_head(work, cost)
            else:
                return

    def _encode_head(self, job: Job, cost: int) -> None:
        self.encoded_at = math.inf
        lookahead.start_next(self.entries)
        encoded = job.encode()
        self.encoded_at = monotonic()
        if callable(encoded):
            self.entries[0] = encoded, cost
        else:
            self._replace_head(encoded)

    def _replace_head(self, payload: bytes | None) -> None:
        """The payload takes the place of the input that it was made from."""
        _, cost = self.entries.popleft()
        if payload is None:
            self._queue.release(cost, dropped=1)
        else:
            self._payloads.append(payload)
            self._queue.release(cost - len(payload) - PAYLOAD_OVERHEAD)

    def _store_chunk(self) -> None:
        if not self._chunk:
            self._framed, self._chunk = self._payloads, self._codec.encode_many(self._payloads)
            if len(self._chunk) > (room := self._sink.room()):
                self._framed = self._payloads[: self._count_records(self._payloads, room - 1) + 1]
                self._chunk = self._codec.encode_many(self._framed)
        self._sink.write(self._chunk)
        stored, self._framed, self._chunk = self._framed, [], b""
        count = len(stored)
        self._payloads = self._payloads[count:]
        self.needs_sync = True
        self._queue.release(sum(map(len, stored)) + count * PAYLOAD_OVERHEAD, count)

    def _count_records(self, payloads: list[bytes], size: int) -> int:
        """How many of the payloads, framed, lie wholly within `size` bytes."""
        for count, payload in enumerate(payloads):
            if len(payload) > size or (size := size - len(self._codec.encode(payload))) < 0:
                return count
        return len(payloads)
