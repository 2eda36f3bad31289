"""The bounded queue between any number of callers and one worker.

- Records leave in the order in which they were put.
- What is admitted counts against `max_pending_bytes` until it is stored. One larger record passes
  when nothing else is pending.
- A call that finds no room joins the line, uncopied, and nobody overtakes it. The worker admits
  it, so the line moves even when the call's loop does not.
- `lock` guards every field, and is never held during I/O, encoding or a copy. It is re-entrant
  because finalisers and signal handlers can interrupt its holder.
"""

from __future__ import annotations

import math
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from asynclog._records.config import WriterConfig, as_timeout
from asynclog._records.sink import Sink
from asynclog._records.waiter import Waiter, Waker
from asynclog.errors import QueueFullError, WriterClosedError

# What Python spends on a queued bytes object beyond its content.
PAYLOAD_OVERHEAD = 64
# Enough to spread the cost of waking the worker, and little enough to frame in under 1 ms.
BATCH_BYTES = 256 * 2**10

# Stores files beside the records, then gives the record that goes with them. It may be retried.
Errand = Callable[[Sink], bytes]


class Job:
    """A record that the worker still has to encode. Not an ABC, whose `isinstance` is slow."""

    cost: int  # the bytes that its snapshot holds

    def snapshot(self) -> Job:
        """The same job on its own copy of the input."""
        raise NotImplementedError

    def encode(self) -> bytes | Errand | None:
        """The payload, or None to write nothing. Does not raise."""
        raise NotImplementedError


Record = bytes | Job


Entry = tuple[list[bytes] | Job | Errand, int]  # the work, and its cost in bytes


class WriterStats(NamedTuple):
    """Counts of records, and of failed attempts on storage."""

    written: int
    dropped: int
    pending: int
    errors: int


def _cost(record: Record) -> int:
    return len(record) + PAYLOAD_OVERHEAD if isinstance(record, bytes) else record.cost


class RecordQueue:
    def __init__(self, config: WriterConfig, wake_worker: Callable[[], None]) -> None:
        self._config = config
        self._wake_worker = wake_worker
        self.lock = threading.RLock()
        self.waker = Waker(self.lock)

        self._batch: list[bytes] = []  # the newest payloads
        self._batch_bytes = 0
        self._batch_limit = 0  # up to here, `offer` has nothing to check and nobody to wake
        self._entries: list[Entry] = []  # older than the batch, and not yet with the worker
        self._entry_bytes = 0
        self._held_bytes = self._held_records = 0  # the entries, and what the worker holds
        self.line: OrderedDict[Waiter, None] = OrderedDict()
        self._waiters: dict[Waiter, None] = {}  # an ordered set: those of the next attempt
        self._attempts = self._written = self._dropped = self._errors = 0

        self.due_at = math.inf  # when the worker must come, on the monotonic clock
        self.failure: OSError | None = None  # of the last attempt
        self.closed_because: str | None = None
        self.is_abandoned = False

    # The callers' side.

    def offer(self, payload: bytes) -> bool:
        """The short way for a buffered payload. After False, use `put`."""
        with self.lock:
            total = self._batch_bytes + len(payload) + PAYLOAD_OVERHEAD
            if total > self._batch_limit:
                return False
            self._batch_bytes = total
            self._batch.append(payload)
            return True

    def offer_and_wait(self, payload: bytes, waiter: Waiter) -> bool:
        """The short way for a payload whose call waits until it is stored."""
        with self.lock:
            total = self._batch_bytes + len(payload) + PAYLOAD_OVERHEAD
            room = self._config.max_pending_bytes - self._held_bytes
            if total > BATCH_BYTES or total > room or self.line or self.closed_because is not None:
                return False
            self._batch_bytes = total
            self._waiters[waiter] = None
            self._batch.append(payload)
            if self.due_at:
                self._call_worker(0.0)
            return True

    def put(
        self, record: Record, new_waiter: Callable[[], Waiter] | None, until_stored: bool
    ) -> Waiter | None:
        """Accept the record, or put it in line. A waiter says that the call is not over.

        A call without `new_waiter` cannot wait, and gets `QueueFullError` instead.
        """
        cost, is_copied = _cost(record), True
        if not isinstance(record, bytes) and (is_copied := not self.line and self._fits(cost)):
            record = record.snapshot()
        with self.lock:
            self.check_open()
            if is_copied and not self.line and self._fits(cost):
                self._append(record, cost)
                if not until_stored:
                    self._buffer()
                elif new_waiter is not None:
                    return self._enlist(new_waiter())
                else:
                    self._call_worker(0.0)
                return None
            if new_waiter is None or self._config.on_full == "drop":
                raise QueueFullError
            waiter = new_waiter()
            waiter.record, waiter.until_stored = record, until_stored
            return self._enlist(waiter)

    def wait_for_all(self, waiter: Waiter) -> Waiter:
        """Have the waiter woken after a fresh attempt on every earlier call."""
        with self.lock:
            return self._enlist(waiter)

    def withdraw(self, waiter: Waiter) -> None:
        """The call gave up. A record that was admitted stays; one in line is never written."""
        with self.lock:
            self._waiters.pop(waiter, None)
            self.line.pop(waiter, None)

    def close(self, reason: str) -> None:
        with self.lock:
            if self.closed_because is None:
                self.closed_because = reason
                self._batch_limit = 0
                self.due_at = 0.0

    def check_open(self) -> None:
        if self.closed_because is not None:
            raise WriterClosedError(self.closed_because)

    def count_drop(self) -> None:
        with self.lock:
            self._dropped += 1

    def count_error(self) -> None:
        with self.lock:
            self._errors += 1

    def is_empty(self) -> bool:
        with self.lock:
            return not (self._batch or self._held_records or self.line)

    def stats(self) -> WriterStats:
        with self.lock:
            pending = self._held_records + len(self._batch)
            return WriterStats(self._written, self._dropped, pending, self._errors)

    def _fits(self, cost: int) -> bool:
        pending = self._held_bytes + self._batch_bytes
        return not pending or pending + cost <= self._config.max_pending_bytes

    def _append(self, record: Record, cost: int) -> None:
        self._batch_limit = 0
        if isinstance(record, bytes):
            if self._batch_bytes + cost > BATCH_BYTES:
                self._seal_batch()
            self._batch_bytes += cost
            self._batch.append(record)
        else:
            self._seal_batch()
            self._entry_bytes += cost
            self._held_bytes += cost
            self._held_records += 1
            self._entries.append((record, cost))

    def _seal_batch(self) -> None:
        batch, cost = self._batch, self._batch_bytes
        if count := len(batch):
            # Ctrl-C lands after a call, and here only the last line has one.
            self._batch, self._batch_bytes = [], 0
            self._entry_bytes += cost
            self._held_bytes += cost
            self._held_records += count
            self._entries.append((batch, cost))

    def _buffer(self) -> None:
        """Nobody waits for what was just appended: decide when the worker should come."""
        limit = self._config.max_pending_bytes
        # A small queue is emptied early, so that it fills only when storage is behind.
        enough = min(BATCH_BYTES, limit / 4)
        if self.failure is None and self._entry_bytes + self._batch_bytes >= enough:
            self._call_worker(0.0)
        else:  # half the interval, which leaves the other half for encoding and writing
            self._call_worker(time.monotonic() + as_timeout(self._config.flush_interval) / 2)
        if self.failure is None and self.due_at < math.inf:
            self._batch_limit = int(min(enough, limit - self._held_bytes))

    def _enlist(self, waiter: Waiter) -> Waiter:
        waiter.attempt = self._attempts
        if self.line or waiter.record is not None:
            self._batch_limit = 0
            self.line[waiter] = None
        else:
            self._waiters[waiter] = None
        self._call_worker(0.0)
        return waiter

    def _call_worker(self, due_at: float) -> None:
        if due_at < self.due_at:
            before, self.due_at = self.due_at, due_at
            try:
                self._wake_worker()
            except BaseException:  # after Ctrl-C, the next call must try again
                self.due_at = before
                raise

    # The worker's side.

    def take(self, backlog: deque[Entry]) -> Iterable[Waiter]:
        """Begin an attempt: move all that is admitted to `backlog`, and give who waits for it."""
        with self.lock:
            self._seal_batch()
            backlog += self._entries
            waiters = self._waiters
            self._entries, self._waiters = [], {}
            self._entry_bytes = self._batch_limit = 0
            self._attempts += 1
            self.due_at = math.inf
            return waiters

    def release(self, cost: int, written: int = 0, dropped: int = 0) -> None:
        with self.lock:
            if not self.is_abandoned:
                self._held_bytes -= cost
                self._held_records -= written + dropped
                self._written += written
                self._dropped += dropped

    def admit_from_line(self) -> None:
        admitted = []
        while self.line:
            with self.lock:
                if not self.line:
                    break
                waiter = next(iter(self.line))
                record = waiter.record
                if record is not None and not self._fits(_cost(record)):
                    break
            if isinstance(record, Job):
                record = record.snapshot()
            with self.lock:
                if waiter not in self.line:
                    continue  # withdrawn during the copy
                del self.line[waiter]
                if waiter.future is not None and waiter.future.cancelled():
                    continue  # its task has yet to withdraw it
                waiter.record = None
                if record is not None:
                    self._append(record, _cost(record))
                if waiter.until_stored:
                    self._waiters[waiter] = None
                else:
                    admitted.append(waiter)
                self.due_at = 0.0
        if admitted:
            self.waker.wake(admitted)

    def fail(self, error: OSError) -> list[Waiter]:
        """End an attempt badly. Gives those in line who were there before it began."""
        with self.lock:
            self.failure = error
            self._errors += 1
            self._batch_limit = 0
            refused = [waiter for waiter in self.line if waiter.attempt < self._attempts]
            for waiter in refused:
                del self.line[waiter]
            return refused

    def abandon(self, written: int) -> tuple[int, list[Waiter]]:
        """Give up all but `written` of what is pending: how much that is, and who still waits."""
        with self.lock:
            waiters = self.take(deque())
            lost = self._held_records - written
            self.release(self._held_bytes, written, lost)
            self.is_abandoned = True
            waiting = [*waiters, *self.line]
            self.line.clear()
            return lost, waiting
