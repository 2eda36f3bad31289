"""The worker's side of one writer: take, encode, frame, write, commit, and serve the tickets.

It never warns and never raises: it records what it found, for a caller to report. After a failure
it keeps every record, and tries again when a call asks for it or after `RETRY_SECONDS`.
"""

from __future__ import annotations

import bisect
import contextlib
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any

from asynclog._core import process
from asynclog._core.config import WriterConfig
from asynclog._core.core import Core, State
from asynclog._core.file import NO_ROOM
from asynclog._core.inline import Loan
from asynclog._core.records import (
    BATCH_BYTES,
    LARGE_BYTES,
    RECORD_OVERHEAD,
    Chunk,
    DeferredRecord,
    Parts,
    StorageTask,
    record_ends,
)
from asynclog._core.sink import Sink
from asynclog._core.ticket import Operation, Ticket
from asynclog._core.worker import Worker, start_thread
from asynclog._io.streams import as_os_error

RETRY_SECONDS = 0.25
# A record that is ready waits no longer than this for later ones to be encoded.
_GATHER_SECONDS = 0.01
_BATCH_RECORDS = 2048  # framing holds the interpreter lock, and this many take under 1 ms
# Far enough to see past the scalars that a training step writes between two large records.
_LOOKAHEAD = 4
_SLOW_ENCODING_SECONDS = 0.001
# How long a large record that does not fit may hold up the others.
_NO_ROOM_SECONDS = 5.0
# How often a device is asked: if a call waits, and if not.
_QUICK_POLL_SECONDS, _SLOW_POLL_SECONDS = 1e-4, 0.01
_TIME_FOR_THE_REST = 0.25  # of `close_timeout`, once a device has been given up
_INLINE_PAUSE_SECONDS = 10.0  # after a slow write on a caller

# Payloads and their sizes. For scalars, each further pass of `len` would cost about 2%.
_Encoded = tuple[list[bytes], list[int]]


class _Entry:
    """A deferred record in the backlog, and how far its encoding has got."""

    def __init__(self, record: DeferredRecord) -> None:
        self.record = record
        self.cost = len(record) + RECORD_OVERHEAD
        self.is_encoded = False
        self._encoded: Parts | StorageTask | None = None
        self._thread: threading.Thread | None = None

    @property
    def is_ready(self) -> bool:
        return self.is_encoded or self._thread is not None or self.record.is_ready()

    @property
    def wants_thread(self) -> bool:
        # A small record holds the interpreter lock for most of its encoding, so it gains nothing.
        is_large = self.cost >= BATCH_BYTES
        return is_large and self._thread is None and not self.is_encoded and self.is_ready

    def encode_on_thread(self) -> None:
        self._thread = start_thread(self._encode, "asynclog-encoder")

    def encoded(self) -> Parts | StorageTask | None:
        if self._thread is not None:
            self._thread.join()
        self._encode()
        return self._encoded

    def _encode(self) -> None:
        if not self.is_encoded:
            self._encoded, self.is_encoded = self.record.encode(), True


class Store:
    """Owns the records that the worker has taken, the unfinished chunk, and the sink's timers."""

    def __init__(self, core: Core, sink: Sink, config: WriterConfig, worker: Worker) -> None:
        self._core = core
        self._sink = sink
        self._config = config
        self._worker = worker
        self._backlog: deque[_Encoded | _Entry] = deque()
        self._chunk: Chunk | None = None
        self._committed = 0  # the records of the chunk that the core already counts as written
        self._chunk_failed_at = math.inf
        self._encoding_seconds = math.inf  # of the last large record
        self._unready_since: float | None = None  # since when the head waits for its device
        self._device_is_stuck = False
        self._is_unsynced = False
        self._sync_at = math.inf
        self._lend_at = 0.0 if config.inline and config.auto_flush else math.inf

    def step(self) -> float | None:
        """Make one attempt: store one chunk, and serve the tickets that it reaches."""
        core = self._core
        if core.loss is not None:
            self._backlog.clear()
            self._chunk = None
            with contextlib.suppress(BaseException):
                if core.loan is not None:
                    core.loan.end()
                self._sink.close()
            return None
        try:
            if core.loan is not None:
                self._end_loan(core.loan)
            if records := core.take():
                self._add_to_backlog(records)
            if not core.is_light():
                self._worker.unbind()
            if self._chunk or self._backlog:
                self._store_chunk()
            due_at, failure = self._run_timers(), None
        except BaseException as error:  # a stream may raise anything, even `SystemExit`
            due_at, failure = math.inf, as_os_error(error)
        tickets = core.end_attempt(failure)
        if (tickets and not self._serve(tickets)) or failure is not None:
            return monotonic() + RETRY_SECONDS
        if self._unready_since is not None:
            return min(self._next_poll(self._unready_since), due_at)
        if self._backlog or core.has_blocked_tickets():
            return 0.0
        self._device_is_stuck = False
        return None if core.state is State.CLOSED else due_at

    # Records.

    def _add_to_backlog(self, records: list[Any]) -> None:
        if len(records) == 1 and type(records[0]) is bytes:  # an awaited write
            return self._backlog.append((records, [len(records[0])]))
        for kind, run in itertools.groupby(records, type):
            if kind is not bytes:
                self._backlog.extend(map(_Entry, run))
                continue
            payloads = list(run)
            sizes = [*map(len, payloads)]
            count = min(BATCH_BYTES // (max(sizes) + 1) + 1, _BATCH_RECORDS)
            for at in range(0, len(payloads), count):
                self._backlog.append((payloads[at : at + count], sizes[at : at + count]))

    def _store_chunk(self) -> None:
        chunk = self._chunk = self._chunk or self._next_chunk()
        if chunk is None:
            return
        self._is_unsynced = True
        try:
            self._sink.write(chunk)
        except OSError as error:
            self._commit(chunk, chunk.stored_records())
            if not self._drop_if_too_large(chunk, error):
                raise
        else:
            self._commit(chunk, len(chunk.sizes))
        self._chunk, self._committed, self._chunk_failed_at = None, 0, math.inf

    def _commit(self, chunk: Chunk, count: int) -> None:
        sizes, self._committed = chunk.sizes[self._committed : count], count
        self._core.commit(sum(sizes) + len(sizes) * RECORD_OVERHEAD, written=len(sizes))

    def _drop_if_too_large(self, chunk: Chunk, error: OSError) -> bool:
        """Give up a record that has taken the last free space, if others would fit in its place."""
        now = monotonic()
        self._chunk_failed_at = min(self._chunk_failed_at, now)
        patience = min(_NO_ROOM_SECONDS, self._config.close_timeout / 3)
        if not (
            error.errno in NO_ROOM
            and len(chunk.sizes) == 1
            and self._backlog
            and now - self._chunk_failed_at >= patience
            and self._sink.discard(chunk)
        ):
            return False
        what = chunk.source.describe() if chunk.source else f"one {self._sink.noun}"
        self._sink.status.warnings.add(
            ("no room", what),
            f"{what} of {chunk.size:,} bytes did not fit and was dropped: {error}",
        )
        self._core.commit(chunk.sizes[0] + RECORD_OVERHEAD, dropped=1)
        return True

    def _next_chunk(self) -> Chunk | None:
        """Encode from the head of the backlog until there is enough for one write."""
        backlog = self._backlog
        payloads: list[bytes] = []
        sizes: list[int] = []
        size, deadline = 0, monotonic() + _GATHER_SECONDS
        while backlog and size < BATCH_BYTES and len(payloads) < _BATCH_RECORDS:
            head = backlog[0]
            if isinstance(head, tuple):
                more_payloads, more_sizes = head
                if payloads and more_sizes[0] >= LARGE_BYTES:
                    break
                payloads += more_payloads
                sizes += more_sizes
                size += sum(more_sizes)
                backlog.popleft()
                continue
            if payloads and (head.cost >= LARGE_BYTES or monotonic() > deadline):
                break
            if not head.is_ready:
                if payloads or not self._gives_up_on_device(head):
                    break
                backlog.popleft()
                self._core.commit(head.cost, dropped=1)
                continue
            self._unready_since = None
            parts = self._encode(head)
            # Side files and large records can fail for a reason of their own, so they go alone.
            if callable(parts):
                if payloads:
                    break
                group = parts(self._sink)
                backlog.popleft()
                if not group:
                    self._core.commit(head.cost, written=group is not None, dropped=group is None)
                    continue
                chunk = Chunk.of_parts(group, head.record)
                self._core.commit(head.cost - chunk.sizes[0] - RECORD_OVERHEAD)
                return chunk
            length = sum(map(len, parts or ()))
            if payloads and length >= LARGE_BYTES:
                break
            backlog.popleft()
            if parts is None:
                self._core.commit(head.cost, dropped=1)
                continue
            self._core.commit(head.cost - length - RECORD_OVERHEAD)  # the payload is all that stays
            if length >= LARGE_BYTES:
                return Chunk.of_parts([parts], head.record)
            payloads.append(b"".join(parts))
            sizes.append(length)
            size += length
        if not payloads:
            return None
        chunk = Chunk.of_payloads(payloads, sizes)
        if chunk.size > (room := self._sink.room()):
            count = bisect.bisect_left(record_ends(chunk.sizes), room) + 1
            if rest := payloads[count:]:
                backlog.appendleft((rest, sizes[count:]))
                chunk = Chunk.of_payloads(payloads[:count])
        return chunk

    def _gives_up_on_device(self, head: _Entry) -> bool:
        """Closing drops what a device does not deliver, in time to store the rest."""
        self._unready_since = self._unready_since or monotonic()
        timeout = self._config.close_timeout
        self._device_is_stuck |= self._core.seconds_left_to_close() < timeout * _TIME_FOR_THE_REST
        if self._device_is_stuck:
            what = head.record.describe()
            self._sink.status.warnings.add(
                ("device", what), f"{what} was dropped, as its device did not answer in time"
            )
            self._unready_since = None
        return self._device_is_stuck

    def _next_poll(self, unready_since: float) -> float:
        """Asking is safer than waiting in the library, which exit could not interrupt."""
        now = monotonic()
        shortest = _QUICK_POLL_SECONDS if self._core.has_waiting_calls() else _SLOW_POLL_SECONDS
        return now + min(max((now - unready_since) / 32, shortest), _SLOW_POLL_SECONDS)

    def _encode(self, head: _Entry) -> Parts | StorageTask | None:
        # A second thread encodes the next large record meanwhile, where that repays its start.
        if head.wants_thread and self._encoding_seconds > _SLOW_ENCODING_SECONDS:
            ahead = itertools.islice(self._backlog, 1, _LOOKAHEAD)
            if second := next((e for e in ahead if isinstance(e, _Entry) and e.wants_thread), None):
                second.encode_on_thread()
        if head.is_encoded:
            return head.encoded()
        status, began_at, is_own_work = self._sink.status, monotonic(), head.wants_thread
        status.progress_at = math.inf  # an encoding may be slow, but it is no stall
        try:
            return head.encoded()
        finally:
            status.progress_at = monotonic()
            if is_own_work:
                self._encoding_seconds = status.progress_at - began_at

    # Timers, and lending the file.

    def _run_timers(self) -> float:
        """Do what is due, and say when something is due next."""
        core, sink, now = self._core, self._sink, monotonic()
        sink_due_at = sink.run_timer(now)
        if self._sync_at <= now:
            self._sync_in_background()
        if self._lend_at <= now and core.can_lend() and (file := sink.lend()) and file.is_regular:
            core.loan = Loan(file, sink.room())
        if self._config.fsync_interval and (self._is_unsynced or core.loan):
            self._sync_at = min(self._sync_at, now + self._config.fsync_interval)
        return min(self._sync_at, sink_due_at)

    def _sync_in_background(self) -> None:
        is_needed, self._is_unsynced, self._sync_at = self._is_unsynced, False, math.inf
        try:
            if is_needed:
                self._sink.sync()
        except OSError as error:
            # Linux reports a failed fsync once, so a retry would claim a false success.
            self._sink.status.errors.add()
            self._sink.status.warnings.add("fsync", f"fsync of {self._sink.name} failed: {error}")

    def _end_loan(self, loan: Loan) -> None:
        self._chunk = loan.end()
        self._core.end_loan(self._chunk.sizes if self._chunk else ())
        self._is_unsynced |= bool(loan.count)
        if loan.was_slow:
            self._lend_at = monotonic() + _INLINE_PAUSE_SECONDS

    # Tickets.

    def _serve(self, tickets: list[Ticket]) -> bool:
        """Do each operation once for all who ask for it. Returns whether all went well."""
        self._worker.unbind()
        went_well = True
        for operation in Operation:
            if group := [ticket for ticket in tickets if ticket.operation is operation]:
                try:
                    self._perform(operation, group)
                except BaseException as error:
                    self._sink.status.errors.add()
                    self._core.complete(group, as_os_error(error))
                    went_well = False
        return went_well

    def _perform(self, operation: Operation, tickets: list[Ticket]) -> None:
        core, sink = self._core, self._sink
        if core.state is State.CLOSED:
            if operation is Operation.SYNC and core.loss is None:
                sink.sync()
        elif operation is Operation.CHECK:
            sink.check()
        elif operation is Operation.OPEN:
            sink.open()
        elif operation is Operation.CLOSE and not core.seal():  # a write raced with `close`
            return self._worker.call(self, RETRY_SECONDS if core.failure else 0.0)
        elif not (tickets := self._delivered(operation, tickets)):
            return
        elif operation is Operation.EXIT and process.stage is process.Stage.LAST_HOOK_RAN:
            self._finish_sink(sink.release)
        elif operation is Operation.CLOSE:
            self._finish_sink(sink.close)
            core.finish_closing()
        core.complete(tickets)

    def _delivered(self, operation: Operation, tickets: list[Ticket]) -> list[Ticket]:
        """Start a delivery for the tickets that have none. Gives those whose delivery is over."""
        if fresh := [ticket for ticket in tickets if ticket.delivery is None]:
            if operation is Operation.SYNC:
                self._sink.sync()
            elif self._config.fsync_interval:
                self._sync_in_background()
            if (delivery := self._sink.deliver()) is None:
                return tickets
            for ticket in fresh:
                ticket.delivery = delivery
            delivery.add_done_callback(lambda _: self._worker.call(self))
        delivered = []
        for ticket in tickets:
            if ticket.delivery is not None and ticket.delivery.done():
                if (error := ticket.delivery.exception()) is None:
                    delivered.append(ticket)
                else:
                    ticket.delivery = None  # `close` and exit try again
                    self._core.complete([ticket], as_os_error(error))
                    self._worker.call(self, RETRY_SECONDS)
        return delivered

    def _finish_sink(self, finish: Callable[[], None]) -> None:
        try:
            finish()
        except BaseException as error:  # the descriptor is gone, so a retry would hide the error
            self._core.give_up(as_os_error(error))
