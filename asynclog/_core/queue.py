"""All that a writer's callers share with its worker: the records, the tickets and the counts.

A pending record is in one of three places, which are always in this order:

    the store's backlog  <  the appender's buffer  <  the inbox

The appender refuses records while the inbox has any, and the worker empties the buffer before it
moves the inbox to the backlog. So no record overtakes another.

`close` sets `closed_because`, which refuses new writes. The state then follows:

    State   Ends when
    OPEN    closing has begun, and every accepted record is stored
    SEALED  all is delivered, and the sink is closed
    CLOSED  never. `give_up` leads here from any state, with a `loss`.

Writes take no lock, so Ctrl-C cannot leave one held, and a signal handler or a finaliser can enter
a call that it has interrupted.
"""

from __future__ import annotations

import enum
import errno
import itertools
import math
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from time import monotonic

from asynclog._core.appender import Appender
from asynclog._core.config import WriterConfig, as_timeout
from asynclog._core.records import BATCH_BYTES, Chunk, DeferredRecord, Record, cost_of
from asynclog._core.sink import Sink
from asynclog._io.streams import as_os_error
from asynclog.errors import WriteError, WriterClosedError
from asynclog.stats import WriterStats

RETRY_SECONDS = 0.25


class State(enum.IntEnum):
    OPEN, SEALED, CLOSED = range(3)


class Operation(enum.Enum):
    """What the worker does for a ticket, once every earlier record is stored."""

    ADMIT = enum.auto()  # nothing, and earlier: the ticket ends when its own record is accepted
    FLUSH = enum.auto()  # nothing
    CHECK = enum.auto()  # find out whether storage is usable
    OPEN = enum.auto()  # make the file
    SYNC = enum.auto()  # make the records durable, and deliver them
    DRAIN = enum.auto()  # deliver them, and stay open for other writers or exit handlers
    CLOSE = enum.auto()  # deliver them, and close the sink


class Ticket:
    """A call that waits for the worker. Only an attempt that began after it can fail it."""

    # Set by the worker alone. Defaults on the class make a ticket quick to create.
    position: float = math.inf  # how many records of the backlog come before it, once that is known
    delivery: Future[None] | None = None  # the part of its operation that goes on elsewhere
    # Set by whoever ends it, `error` before `done`.
    error: OSError | None = None
    done = False
    # Set by its caller alone.
    number = 0  # its place among the calls
    is_withdrawn = False
    # For `DRAIN` and `CLOSE`. Caller and worker both count; a race costs at most one poll's time.
    stalled_seconds = counted_at = progress_at = 0.0

    def __init__(self, operation: Operation, record: Record | None = None) -> None:
        self.operation = operation
        self.record = record  # one that found no room; None once it is accepted
        self.is_final = operation is Operation.CLOSE or operation is Operation.DRAIN
        self.callbacks: list[Callable[[], None]] = []  # called on the thread that ends it
        # A lock of its own, so that a signal handler's call cannot take this one's wake-up.
        self._gate = threading.Lock()
        self._gate.acquire()

    def wait(self, timeout: float = -1) -> bool:
        """Block the one thread that waits for it. Returns whether it is done."""
        return self.done or self._gate.acquire(True, timeout) or self.done

    def complete(self, error: OSError | None = None) -> None:
        if not self.done:
            self.error = error
            self.done = True
            for callback in self.callbacks:
                callback()
            self._gate.release()


class Queue:
    """`call_worker(delay)` has the worker come within that many seconds."""

    def __init__(
        self, sink: Sink, config: WriterConfig, call_worker: Callable[[float], None]
    ) -> None:
        self._sink = sink
        self._config = config
        self._call_worker = call_worker
        # Half the interval, which leaves the other half for encoding and writing.
        delay = 0.0 if config.auto_flush else as_timeout(config.flush_interval) / 2
        # How soon the worker looks at what the appender has done by itself.
        self.look_seconds = min(delay or RETRY_SECONDS, (config.fsync_interval or math.inf) / 2)
        # How often closing looks for progress.
        self.poll_seconds = min(RETRY_SECONDS, config.close_timeout / 4)
        self._max_bytes = int(min(config.max_pending_bytes, sys.maxsize))

        # Any thread changes these, each time with one atomic operation. Whoever pops an entry of
        # the inbox decides its fate: the worker accepts it, or its caller takes it back.
        self._numbers = itertools.count()
        self._inbox: dict[int, Record | Ticket] = {}  # a ticket stands for its waiting record
        self._blocked: set[Ticket] = set()  # those tickets
        self._tickets: dict[Ticket, None] = {}  # all that have not ended, in order
        self._refusals: Counter[int] = Counter()  # each thread adds only to its own entry
        self._unreported: list[WriteError] = []
        # Ctrl-C, or a race without the GIL, can lose an addition. An empty inbox resets the sum.
        self._inbox_bytes = 0
        # When the worker is already called for. It resets this before it reads the inbox.
        self._called_within = math.inf
        self.closed_because: str | None = None  # never goes back to None

        # Changed under `_lock`, which orders the worker against `close` and `give_up`, and read
        # without it. The lock is never held during I/O, encoding or a copy.
        self._lock = threading.RLock()  # re-entrant, for a handler that interrupts `give_up`
        self.state = State.OPEN
        self.loss: OSError | None = None  # why it gave up
        self._accepted = 0  # records that have left the inbox
        self._taken = self._written = self._dropped = 0  # records of the backlog
        self._backlog_bytes = 0

        # Changed by the worker alone.
        self.failure: OSError | None = None  # of the last attempt
        self._attempt: list[Ticket] = []  # the tickets that the current attempt answers

        inline = config.inline and config.auto_flush
        self.appender = Appender(self._inbox, self._on_appended, delay=delay, inline=inline)
        self.appender.capacity = self._max_bytes

    # The callers' side.

    def has_room_for(self, record: Record) -> bool:
        pending = self.pending_bytes()
        # One record that is larger than the bound passes when nothing else is pending.
        fits = pending <= 0 or pending + cost_of(record) <= self._max_bytes
        return fits and not self._blocked

    def put(self, record: Record) -> bool:
        """Add to the inbox, unless there is no room. Then `schedule`, or `submit` a ticket."""
        self.check_open()
        if not self.has_room_for(record):
            return False
        if isinstance(record, DeferredRecord):
            record.snapshot()
        number = next(self._numbers)
        self._inbox_bytes += cost_of(record)
        self._inbox[number] = record
        # `seal` sets the state and then reads the inbox, so one of us sees the other.
        if self.state >= State.SEALED and self._inbox.pop(number, None) is not None:
            self.check_open()
        return True

    def schedule(self, *, is_urgent: bool) -> None:
        """Have the worker come for records that nobody waits for."""
        # A small queue is emptied early, so that it fills only when storage is behind.
        is_batch = self._inbox_bytes >= min(BATCH_BYTES, self._max_bytes / 4)
        is_now = self._config.auto_flush or ((is_urgent or is_batch) and self.failure is None)
        delay = 0.0 if is_now else as_timeout(self._config.flush_interval) / 2
        if delay < self._called_within:
            try:
                self._called_within = delay
                self._call_worker(delay)
            except BaseException:  # after Ctrl-C, the next write must call the worker
                self._called_within = math.inf
                raise

    def submit(self, ticket: Ticket) -> None:
        """The ticket ends after a fresh attempt on every earlier call, and on its operation."""
        ticket.number = next(self._numbers)
        if ticket.is_final:
            ticket.counted_at = monotonic()
        if ticket.record is not None:
            self._blocked.add(ticket)
            self._inbox[ticket.number] = ticket
        self._tickets[ticket] = None
        if self.loss is None:
            self._call_worker(0.0)
        else:
            self.complete([ticket], self.loss)

    def withdraw(self, ticket: Ticket) -> Record | None:
        """The call was cancelled. An accepted record stays; gives one that never will be."""
        ticket.is_withdrawn = True
        was_waiting = self._inbox.pop(ticket.number, None) if ticket in self._blocked else None
        self._blocked.discard(ticket)
        self._tickets.pop(ticket, None)
        ticket.callbacks = []
        if self.state is not State.CLOSED:
            self._call_worker(0.0)
        if was_waiting is None and not ticket.done:
            return None
        record, ticket.record = ticket.record, None  # a stalled worker may still hold the ticket
        return record

    def close(self, reason: str, *, is_unused: bool) -> Ticket:
        """Begin to close. `is_unused` says that the worker was never called, and need not be."""
        self.closed_because = self.closed_because or reason
        self.appender.close()
        ticket = Ticket(Operation.CLOSE)
        if is_unused and self.seal():
            self.finish_closing()
        if self.state is State.CLOSED:
            ticket.complete()
        else:
            self.submit(ticket)
        return ticket

    def remind_worker(self, ticket: Ticket) -> None:
        """Where no thread can run, there are no timers, and this is what makes it retry."""
        if not ticket.done:
            self._call_worker(RETRY_SECONDS)

    def check_open(self) -> None:
        if self.closed_because is not None:
            raise WriterClosedError(self.closed_because)

    def count_refusal(self) -> None:
        self._refusals[threading.get_ident()] += 1

    def pending_bytes(self) -> int:
        return self._inbox_bytes + self.appender.pending_bytes + self._backlog_bytes

    def is_empty(self) -> bool:
        # The inbox comes first: a record that leaves it has been counted by then.
        return not self._inbox and self._unstored() <= 0

    def is_idle(self) -> bool:
        return not self._tickets and self.is_empty()

    def has_tickets(self) -> bool:
        return bool(self._tickets)

    def stats(self) -> WriterStats:
        queued = len(self._inbox)
        if self._blocked:
            queued = sum(type(entry) is not Ticket for entry in self._inbox.copy().values())
        pending = queued + max(self._unstored(), 0)
        return WriterStats(
            written=self._written + self.appender.written,
            dropped=self._dropped + sum(self._refusals.copy().values()),
            pending=pending,
            errors=self._sink.status.errors,
        )

    def _unstored(self) -> int:
        ended = self.appender.written + self._written + self._dropped
        return self.appender.accepted + self._accepted - ended

    def _on_appended(self, is_urgent: bool) -> None:
        self._call_worker(0.0 if is_urgent else self.look_seconds)

    # Giving up. Any thread may, since the worker can be stuck in a system call.

    @property
    def progress_at(self) -> float:
        return max(self._sink.status.progress_at, self.appender.progress_at)

    def last_progress(self, ticket: Ticket) -> float:
        """When a ticket of `close` or exit last came nearer to its end.

        Records that came after it do not count, or a thread that keeps writing would hold it up.
        """
        if not ticket.done:
            stored_at = 0.0 if self._is_reached(ticket) else min(self.progress_at, monotonic())
            ticket.progress_at = max(ticket.progress_at, stored_at, self._sink.status.delivered_at)
        return ticket.progress_at

    def seconds_stalled(self, ticket: Ticket, others_progress_at: float = 0.0) -> float:
        """For how long `close` or exit has seen no progress.

        Each look adds at most one poll's time, so a stopped process (Ctrl-Z) is no stall.
        """
        progress_at = max(self.last_progress(ticket), others_progress_at)
        now = monotonic()
        if progress_at > ticket.counted_at:
            ticket.stalled_seconds = 0.0
        ticket.stalled_seconds += min(now - max(ticket.counted_at, progress_at), self.poll_seconds)
        ticket.counted_at = now
        return ticket.stalled_seconds

    def give_up_if_stalled(self, ticket: Ticket, others_progress_at: float = 0.0) -> None:
        is_stalled = self.seconds_stalled(ticket, others_progress_at) >= self._config.close_timeout
        if (is_stalled or sys.is_finalizing()) and not ticket.done:
            self.give_up()

    def give_up(self, cause: OSError | None = None) -> None:
        """Count what is pending as lost, and end every ticket."""
        if sys.is_finalizing():  # Python has stopped the worker, perhaps while it held the lock
            self._lock = threading.RLock()
            usual_cause = OSError(errno.ECANCELED, "Python is exiting")
        else:
            stall = f"storage made no progress for {self._config.close_timeout:g} s"
            usual_cause = OSError(errno.ETIMEDOUT, stall)
        cause = cause or self.failure or usual_cause
        with self._lock:
            if self.state is not State.CLOSED:
                reason = "the writer gave up on its storage and is closed"
                self.closed_because = self.closed_because or reason
                self.appender.close()
                self.state = State.SEALED
                for number, entry in self._inbox.copy().items():
                    if not isinstance(entry, Ticket):
                        self._accept(number, entry)
                lost = self._unstored()
                self._dropped += lost
                self._unreported.append(self._loss_error(cause, lost))
                self.loss = cause
                self.state = State.CLOSED
            self.complete(self._tickets.copy(), cause)
        self._call_worker(0.0)  # it lets go of the sink, when storage lets it

    def take_loss(self) -> WriteError | None:
        """What giving up has cost, the first time that it is asked."""
        try:
            return self._unreported.pop()
        except IndexError:
            return None

    def _loss_error(self, cause: OSError, lost: int) -> WriteError:
        noun = self._sink.noun
        whereabouts = self._sink.abort()
        outcomes = [whereabouts] if whereabouts else []
        if lost:
            outcomes.append(f"{lost} {noun}{' was' if lost == 1 else 's were'} lost")
        unsure = f"it could not be closed properly, so its last {noun}s may be missing"
        return self._sink.write_error(cause, "; ".join(outcomes) or unsure)

    # The worker's side.

    def look(self) -> bool:
        """Whether there is anything to `take`. The next write calls the worker again."""
        self._called_within = math.inf
        has_appended = self.appender.look() or self.appender.has_failed
        return has_appended or bool(self._inbox or self._tickets)

    def take(self) -> tuple[list[Chunk], list[Record]]:
        """Begin an attempt. Gives the appender's records, and then those of the inbox.

        The tickets are read first, so that each covers every call before it.
        """
        self._attempt = list(self._tickets.copy())
        entries = self._inbox.copy()
        chunks = self._take_appended()
        records, first_waiting = [], math.inf
        for number, entry in entries.items():
            if isinstance(entry, Ticket):
                if not self._fits(entry):
                    first_waiting = number
                    break
                record = self._admit(entry)
            else:
                record = entry if self._accept(number, entry) else None
                self._inbox_bytes -= cost_of(entry)
            if record is not None:
                records.append(record)
        if not self._inbox:
            self._inbox_bytes = 0
        for ticket in self._attempt:
            if ticket.record is None and ticket.number < first_waiting:
                ticket.position = min(ticket.position, self._taken)
                if ticket.operation is Operation.ADMIT:
                    self.complete([ticket])
        return chunks, records

    def settle(self, freed_bytes: int, *, written: int = 0, dropped: int = 0) -> None:
        """Note what has become of records of the backlog."""
        with self._lock:
            if self.loss is None:
                self._backlog_bytes -= freed_bytes
                self._written += written
                self._dropped += dropped

    def end_attempt(self, error: OSError | None) -> None:
        self.failure = error
        self._update_capacity()

    def tickets(self, *, reached: bool) -> list[Ticket]:
        """Those of this attempt whose earlier records are all stored, or the others."""
        live = [ticket for ticket in self._attempt if not (ticket.done or ticket.is_withdrawn)]
        return [ticket for ticket in live if self._is_reached(ticket) == reached]

    def complete(self, tickets: Iterable[Ticket], error: OSError | None = None) -> None:
        with self._lock:
            for ticket in tickets:
                if ticket.is_final and error is None:
                    ticket.progress_at = monotonic()  # for the writers that close with this one
                if ticket.record is not None:
                    self._inbox.pop(ticket.number, None)
                    self._blocked.discard(ticket)
                self._tickets.pop(ticket, None)
                ticket.complete(error)

    def fail(self, tickets: Iterable[Ticket], error: OSError) -> None:
        """End these tickets. Those of `close` and exit go on until storage has stalled too long."""
        patience = min(self._config.close_timeout, self._sink.patience(error))
        for ticket in tickets:
            if not ticket.is_final:
                self.complete([ticket], error)
            elif self.seconds_stalled(ticket) >= patience:
                self.give_up(error)

    def seal(self) -> bool:
        """Take no more records, unless one is still pending. Returns whether it did."""
        with self._lock:
            if self.state is State.OPEN:
                self.state = State.SEALED  # before the look, so that a racing write sees it
                if not self.is_empty():
                    self.state = State.OPEN
            return self.state is State.SEALED

    def finish_closing(self) -> None:
        with self._lock:
            self.state = State.CLOSED

    def _is_reached(self, ticket: Ticket) -> bool:
        return ticket.position <= self._written + self._dropped

    def _update_capacity(self) -> None:
        # While storage is failing, writes take the long way, where they hear of it.
        room = max(self._max_bytes - self._backlog_bytes, 0)
        self.appender.capacity = room if self.failure is None else 0

    def _take_appended(self) -> list[Chunk]:
        data, sizes, position = self.appender.take()
        if not sizes:
            return []
        with self._lock:
            self._taken += len(sizes)
            self._backlog_bytes += len(data)
        self._update_capacity()
        chunks = list(Chunk.of_framed(data, sizes))
        chunks[0].advance(position)
        return chunks

    def _accept(self, number: int, record: Record) -> bool:
        """Move an entry from the inbox to the backlog, unless its caller has taken it back."""
        with self._lock:
            if self.state is State.CLOSED:
                return False
            cost = cost_of(record)
            # Counted first, so that a caller never finds the record in neither place.
            self._accepted += 1
            self._backlog_bytes += cost
            self._update_capacity()
            if self._inbox.pop(number, None) is None:
                self._accepted -= 1
                self._backlog_bytes -= cost
                return False
            self._taken += 1
            return True

    def _fits(self, ticket: Ticket) -> bool:
        record = ticket.record
        if record is None or not self._backlog_bytes:
            return True
        return self.pending_bytes() + cost_of(record) <= self._max_bytes

    def _admit(self, ticket: Ticket) -> Record | None:
        """Copy and accept a record that has waited for room."""
        record = ticket.record
        if record is None:  # withdrawn
            return None
        if self.state >= State.SEALED:  # too late, which its caller sees from `ticket.record`
            self.complete([ticket])
            return None
        try:
            if isinstance(record, DeferredRecord):
                record.snapshot()
        except Exception as error:  # no memory for the copy; the others must go on
            self.complete([ticket], as_os_error(error))
            return None
        with self._lock:
            if not self._accept(ticket.number, record):
                return None
            ticket.record = None
            self._blocked.discard(ticket)
        return record
