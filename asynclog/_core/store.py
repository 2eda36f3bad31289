"""The worker's side of one writer: take, encode, write, and serve the tickets.

It never warns and never raises: it records what it found, for a caller to report. After a failure
it keeps every record, and tries again when a call asks for it or after `RETRY_SECONDS`.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import sys
import threading
from collections import deque
from collections.abc import Callable
from time import monotonic

from asynclog._core.config import WriterConfig
from asynclog._core.files import NO_ROOM, AppendFile
from asynclog._core.queue import RETRY_SECONDS, Operation, Queue, State, Ticket
from asynclog._core.records import (
    BATCH_BYTES,
    LARGE_BYTES,
    Chunk,
    DeferredRecord,
    Parts,
    StorageTask,
    cost_of,
)
from asynclog._core.sink import Sink
from asynclog._core.waiting import HandOver
from asynclog._core.worker import Exit, Worker, start_thread
from asynclog._io.streams import as_os_error

# A record that is ready waits no longer than this for later ones to be encoded.
_GATHER_SECONDS = 0.01
# Far enough to see past the scalars that a training step writes between two large records.
_LOOKAHEAD = 4
_SLOW_ENCODING_SECONDS = 0.001
# How long a large record that does not fit may hold up the others.
_NO_ROOM_SECONDS = 5.0
# How often a device is asked: if a call waits, and if not.
_QUICK_POLL_SECONDS, _SLOW_POLL_SECONDS = 1e-4, 0.01
_DEVICE_SHARE = 0.75  # of `close_timeout`; the rest is for the records behind the device's


class _Entry:
    """A deferred record in the backlog, and how far its encoding has got."""

    def __init__(self, record: DeferredRecord) -> None:
        self.record = record
        self.size = cost_of(record)
        self.is_encoded = False
        self._encoded: Parts | StorageTask | None = None
        self._thread: threading.Thread | None = None  # joined before its result is read

    @property
    def is_ready(self) -> bool:
        return self.is_encoded or self._thread is not None or self.record.is_ready()

    @property
    def wants_thread(self) -> bool:
        # A small record holds the interpreter lock for most of its encoding, so it gains nothing.
        is_large = self.size >= BATCH_BYTES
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
            self._encoded = self.record.encode()
            self.is_encoded = True


class Store:
    """Moves the records of a queue to a sink. Callers use `call` and the public fields.

    The private fields belong to the worker alone.
    """

    def __init__(self, sink: Sink, config: WriterConfig, worker: Worker) -> None:
        self.sink = sink
        self.worker = worker
        self.queue = Queue(sink, config, self.call)
        self.hand_over = HandOver(self.queue, worker)
        self.is_used = False  # only ever set
        self._config = config
        self._backlog: deque[Chunk | _Entry] = deque()
        self._chunk: Chunk | None = None  # the one that the sink has begun
        self._counted = 0  # the records of that chunk that already count as written
        self._chunk_failed_at = math.inf
        self._appenders_file: AppendFile | None = None  # while the appender may write to it
        self._appended = 0  # the appender's count of written records, at the last look
        self._encoding_seconds = math.inf  # of the last large record
        self._unready_since: float | None = None  # since when the head waits for its device
        self._device_is_stuck = False
        self._sync_at = self._sink_due_at = math.inf

    def call(self, delay: float = 0.0) -> None:
        """Have the worker come within `delay` seconds. Safe from any thread."""
        if not self.is_used:
            self.sink.on_first_call()
            self.is_used = True
        self.worker.call(self, delay)
        self.hand_over.watch()

    def begin_close(self, reason: str) -> Ticket:
        """Safe from any thread, and from a finaliser."""
        return self.queue.close(reason, is_unused=not (self.is_used or self.sink.works_at_close))

    def make_drop_known(self) -> None:
        """Warn of a drop whose own warning found no room. Safe from any thread."""
        warnings = self.sink.status.warnings
        if warnings.is_full:
            message = f"{self.sink.noun}s are being dropped, and stats() counts them"
            warnings.add("dropped", message, is_loss=True)

    def step(self) -> float | None:
        """Make one attempt: store one chunk, and serve the tickets that it reaches."""
        queue = self.queue
        if queue.loss is not None:
            self._let_go()
            return None
        failure = None
        try:
            if self._needs_file():
                self._take()
                self._store_chunk()
            self._run_timers()
        except BaseException as error:  # a stream may raise anything, even `SystemExit`
            failure = as_os_error(error)
        queue.end_attempt(failure)
        if not self._serve_tickets(failure):
            return monotonic() + RETRY_SECONDS
        due_at = min(self._sync_at, self._sink_due_at)
        if self._unready_since is not None:
            return min(self._next_poll(self._unready_since), due_at)
        if self._backlog or queue.tickets(reached=False):
            return 0.0
        self._device_is_stuck = False
        return None if queue.state is State.CLOSED else due_at

    def _let_go(self) -> None:
        self._backlog.clear()
        self._chunk = None
        with contextlib.suppress(BaseException):
            self.queue.appender.take()
            self.sink.close()

    # Sharing the file with the appender. Only one of the two has it at a time.

    def _needs_file(self) -> bool:
        """False for a mere look: while the worker has the file, scalars wait for the GIL."""
        has_work = self.queue.look()
        return has_work or self._appenders_file is None or self._sink_due_at <= monotonic()

    def _take(self) -> None:
        chunks, records = self.queue.take()
        if self._appenders_file is not None:
            self._appenders_file.note_size(self.queue.appender.size)
            self._appenders_file = None
        self._backlog += chunks
        for is_encoded, run in itertools.groupby(records, lambda record: type(record) is bytes):
            if is_encoded:
                self._add_payloads(list(run))  # type: ignore[arg-type]
            else:
                self._backlog += map(_Entry, run)  # type: ignore[arg-type]

    def _add_payloads(self, payloads: list[bytes]) -> None:
        chunks = list(Chunk.of_payloads(payloads))
        self._backlog += chunks
        self.queue.settle(sum(map(cost_of, payloads)) - sum(chunk.size for chunk in chunks))

    def _resume_appender(self) -> None:
        queue = self.queue
        if self._backlog or self._appenders_file or queue.failure or queue.closed_because:
            return
        file = self.sink.open_file()
        if file is None or Exit.is_last_hook_over:
            return
        limit = min(file.size + self.sink.room(), sys.maxsize)
        if queue.appender.resume(file.fileno(), file.path, file.size, limit):
            self._appenders_file = file
        elif queue.appender.pending_bytes:  # they end the file, which only the sink can do
            self.worker.call(self)

    # Records.

    def _store_chunk(self) -> None:
        chunk = self._chunk = self._chunk or self._next_chunk()
        if chunk is None:
            return
        self._note_unsynced(monotonic())
        try:
            self.sink.write(chunk)
        except OSError as error:
            stored = chunk.stored_records()
            self.queue.settle(0, written=stored - self._counted)
            self._counted = stored
            if not self._makes_way(chunk, error):
                raise
            what = chunk.source.describe() if chunk.source else f"one {self.sink.noun}"
            message = f"{what} of {chunk.size:,} bytes did not fit and was dropped: {error}"
            self.sink.status.warnings.add(("no room", what), message)
            self._count_dropped(chunk.size)
        else:
            self.queue.settle(chunk.size, written=len(chunk.sizes) - self._counted)
        self._chunk, self._counted, self._chunk_failed_at = None, 0, math.inf

    def _makes_way(self, chunk: Chunk, error: OSError) -> bool:
        """Take back a record that has used the last free space, if others wait behind it."""
        now = monotonic()
        self._chunk_failed_at = min(self._chunk_failed_at, now)
        patience = min(_NO_ROOM_SECONDS, self._config.close_timeout / 3)
        if error.errno not in NO_ROOM or now - self._chunk_failed_at < patience:
            return False
        return len(chunk.sizes) == 1 and bool(self._backlog) and self.sink.discard(chunk)

    def _count_dropped(self, size: int) -> None:
        self.make_drop_known()
        self.queue.settle(size, dropped=1)

    def _next_chunk(self) -> Chunk | None:
        """Encode from the head of the backlog until there is enough for one write."""
        backlog = self._backlog
        chunks: list[Chunk] = []
        size, deadline = 0, monotonic() + _GATHER_SECONDS
        while backlog and size < BATCH_BYTES:
            head = backlog[0]
            # A large record goes alone: it is not copied, and may fail for a reason of its own.
            is_large = head.size >= LARGE_BYTES
            if chunks and (is_large or monotonic() > deadline):
                break
            if isinstance(head, _Entry):
                if not self._encode_head(head, is_first=not chunks):
                    break
                continue
            backlog.popleft()
            chunks.append(head)
            size += head.size
            if is_large:
                break
        if not chunks:
            return None
        chunk = Chunk.joined(chunks)
        room = self.sink.room()
        if chunk.size > room:
            chunk, *rest = chunk.split(room)
            backlog.extendleft(rest)
        return chunk

    def _encode_head(self, head: _Entry, *, is_first: bool) -> bool:
        """Put the head's bytes in its place, or drop it. Returns False if it has to wait.

        `is_first` says that every earlier record is in the file.
        """
        payloads: list[Parts] | None = None
        if head.is_ready:
            encoded = self._encode(head)
            if callable(encoded):
                if not is_first:
                    return False
                self._unready_since = None
                payloads = encoded(self.sink)
            elif encoded is not None:
                payloads = [encoded]
        elif not (is_first and self._gives_up_on_device(head)):
            return False
        self._unready_since = None
        self._backlog.popleft()
        if payloads is None:
            self._count_dropped(head.size)
        elif not payloads:
            self.queue.settle(head.size, written=1)
        else:
            chunk = Chunk.of_parts(payloads)
            chunk.source = head.record
            self._backlog.appendleft(chunk)
            self.queue.settle(head.size - chunk.size)
        return True

    def _encode(self, head: _Entry) -> Parts | StorageTask | None:
        # A second thread encodes the next large record meanwhile, where that repays its start.
        is_large = head.wants_thread
        if is_large and self._encoding_seconds > _SLOW_ENCODING_SECONDS:
            for entry in itertools.islice(self._backlog, 1, _LOOKAHEAD):
                if isinstance(entry, _Entry) and entry.wants_thread:
                    entry.encode_on_thread()
                    break
        if head.is_encoded:
            return head.encoded()
        status, began_at = self.sink.status, monotonic()
        status.progress_at = math.inf  # an encoding may be slow, but it is no stall
        try:
            return head.encoded()
        finally:
            status.progress_at = monotonic()
            if is_large:
                self._encoding_seconds = status.progress_at - began_at

    def _gives_up_on_device(self, head: _Entry) -> bool:
        """Closing drops what a device does not deliver, in time to store the rest."""
        self._unready_since = self._unready_since or monotonic()
        patience = self._config.close_timeout * _DEVICE_SHARE
        for ticket in self.queue.tickets(reached=False):
            if ticket.is_final and self.queue.seconds_stalled(ticket) >= patience:
                self._device_is_stuck = True
                ticket.progress_at = monotonic()
        if self._device_is_stuck:
            what = head.record.describe()
            message = f"{what} was dropped, as its device did not answer in time"
            self.sink.status.warnings.add(("device", what), message)
        return self._device_is_stuck

    def _next_poll(self, unready_since: float) -> float:
        """Asking is safer than waiting in the library, which exit could not interrupt."""
        now = monotonic()
        shortest = _QUICK_POLL_SECONDS if self.queue.has_tickets() else _SLOW_POLL_SECONDS
        return now + min(max((now - unready_since) / 32, shortest), _SLOW_POLL_SECONDS)

    # Timers.

    def _run_timers(self) -> None:
        now = monotonic()
        if self._appenders_file is None:
            self._sink_due_at = self.sink.run_timer(now)
        appended = self.queue.appender.written
        if appended != self._appended:
            self._appended = appended
            self._note_unsynced(now - self.queue.look_seconds)
        if self._sync_at <= now:
            self._sync_in_background()

    def _note_unsynced(self, written_at: float) -> None:
        if self._config.fsync_interval:
            self._sync_at = min(self._sync_at, written_at + self._config.fsync_interval)

    def _sync_in_background(self) -> None:
        self._sync_at = math.inf
        try:
            self.sink.sync()
        except OSError as error:
            # Linux reports a failed fsync once, so a retry would claim a false success.
            self.sink.status.count_error()
            message = f"fsync of {self.sink.name} failed: {error}"
            self.sink.status.warnings.add("fsync", message, is_loss=True)

    # Tickets.

    def _serve_tickets(self, failure: OSError | None) -> bool:
        """Do each operation once for all who ask for it. Returns whether all went well."""
        queue = self.queue
        groups: dict[Operation, list[Ticket]] = {}
        for ticket in queue.tickets(reached=True):
            groups.setdefault(ticket.operation, []).append(ticket)
        flushes = groups.pop(Operation.FLUSH, [])
        if not groups:
            self._resume_appender()  # before the callers wake, so that their next writes are quick
        queue.complete(flushes)
        if failure is not None:
            self.sink.status.count_error()
            queue.fail(queue.tickets(reached=False), failure)
        went_well = failure is None
        for operation in sorted(groups, key=lambda each: each.value):
            try:
                self._perform(operation, groups[operation])
            except BaseException as error:
                self.sink.status.count_error()
                queue.fail(groups[operation], as_os_error(error))
                went_well = False
        if groups and went_well:
            self._resume_appender()
        return went_well

    def _perform(self, operation: Operation, tickets: list[Ticket]) -> None:
        queue, sink = self.queue, self.sink
        if queue.state is State.CLOSED:
            if operation is Operation.SYNC and queue.loss is None:
                sink.sync()
        elif operation is Operation.CHECK:
            sink.check()
        elif operation is Operation.OPEN:
            sink.open()
        elif operation is Operation.CLOSE:
            is_sealed = queue.seal()
            if not is_sealed:  # a write raced with `close`, which now has to cover it too
                for ticket in tickets:
                    ticket.position = math.inf
                return
            tickets = self._delivered(operation, tickets)
            if tickets:
                self._finish_sink(sink.close)
                queue.finish_closing()
        else:
            tickets = self._delivered(operation, tickets)
            if tickets and operation is Operation.DRAIN and Exit.is_last_hook_over:
                self._finish_sink(sink.release)
        queue.complete(tickets)

    def _delivered(self, operation: Operation, tickets: list[Ticket]) -> list[Ticket]:
        """Start a delivery for the tickets that have none. Gives those whose delivery is over."""
        fresh = [ticket for ticket in tickets if ticket.delivery is None]
        if fresh:
            if operation is Operation.SYNC:
                self.sink.sync()
            elif self._sync_at < math.inf:
                self._sync_in_background()
            delivery = self.sink.deliver(is_final=operation is not Operation.SYNC)
            if delivery is None:
                return tickets
            for ticket in fresh:
                ticket.delivery = delivery
            delivery.add_done_callback(lambda _: self.worker.call(self))
        delivered = []
        for ticket in tickets:
            if ticket.delivery is None or not ticket.delivery.done():
                continue
            error = ticket.delivery.exception()
            if error is None:
                delivered.append(ticket)
            else:
                ticket.delivery = None  # `close` and exit try again
                self.queue.fail([ticket], as_os_error(error))
                self.worker.call(self, RETRY_SECONDS)
        return delivered

    def _finish_sink(self, finish: Callable[[], None]) -> None:
        try:
            finish()
        except BaseException as error:  # the descriptor is gone, so a retry would hide the error
            self.queue.give_up(as_os_error(error))
