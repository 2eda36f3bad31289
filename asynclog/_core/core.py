"""The one owner of a writer's shared state: its records, its tickets and its place in life.

    State    Writes    Left for                 when
    OPEN     accepted  CLOSING                  a close ticket is submitted
    CLOSING  refused   SEALED                   every accepted record is stored
    SEALED   refused   CLOSED                   all is delivered, and the sink is closed
    any                CLOSED, with a `loss`    `give_up`: closing has timed out, or has failed
    CLOSED   refused

Callers take no lock, so Ctrl-C, a signal handler, a finaliser or a fork cannot leave one held.
They change `_inbox`, `_submitted` and `_blocked` with single atomic operations, and then call the
worker. A write that races with `close` looks at the state again after its append.

`_lock` orders the worker's methods against the two rare paths that end a writer from outside:
`give_up` and `seal`. It is never held during I/O, encoding or a copy.

Records get positions in the order in which the worker takes them: taken >= written + dropped. A
ticket is taken before the records, so its position covers every call that came before it, and
only an attempt that began after it can fail it.
"""

from __future__ import annotations

import enum
import errno
import math
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import NamedTuple

from asynclog._core.config import WriterConfig, as_timeout
from asynclog._core.inline import Appended, Loan
from asynclog._core.records import (
    BATCH_BYTES,
    LARGE_BYTES,
    RECORD_OVERHEAD,
    DeferredRecord,
    Record,
)
from asynclog._core.sink import Sink, Tally
from asynclog._core.ticket import Operation, Ticket
from asynclog._io.streams import as_os_error
from asynclog.errors import WriterClosedError


class State(enum.IntEnum):
    OPEN, CLOSING, SEALED, CLOSED = range(4)


class WriterStats(NamedTuple):
    """What `stats()` returns: counts since the writer was made.

    Attributes:
        written: Records that storage has.
        dropped: Records that were given up, each with a warning or an error.
        pending: Records that are accepted and not yet stored.
        errors: Failed attempts on storage.
    """

    written: int
    dropped: int
    pending: int
    errors: int


class Loss(NamedTuple):
    """Why a writer gave up."""

    records: int
    cause: OSError
    remark: str  # the sink's word on what remains where


class Core:
    """`call_worker(delay)` has the worker come within that many seconds."""

    def __init__(
        self, sink: Sink, config: WriterConfig, call_worker: Callable[[float], None]
    ) -> None:
        self._sink = sink
        self._config = config
        self._call_worker = call_worker
        self._lock = threading.RLock()  # re-entrant, for a handler that interrupts `give_up`

        self.state = State.OPEN
        self.closed_because: str | None = None
        self.failure: OSError | None = None  # of the last attempt
        self.loss: Loss | None = None
        self.loan: Loan | None = None

        # Changed by callers.
        self._inbox: list[Record] = []
        self._inbox_bytes = 0
        self._offer_limit = 0  # up to this many bytes in the inbox, the worker is already called
        self._submitted: dict[Ticket, None] = {}  # an ordered set
        self._blocked: set[Ticket] = set()  # whoever removes a ticket decides its record's fate
        self._refused = Tally()

        # Changed by the worker.
        self._unplaced: deque[Ticket] = deque()  # from the first whose record has no room
        self._placed: list[Ticket] = []
        self._held_bytes = self._taken = self._written = self._dropped = 0

    # The callers' side.

    def offer(self, payload: bytes) -> bool:
        """The short way to `accept` and `schedule` a payload. After False, take the long one."""
        total = len(payload) + RECORD_OVERHEAD + self._inbox_bytes
        if total > self._offer_limit:
            return False
        self._inbox_bytes = total
        self._inbox.append(payload)
        if not self._offer_limit or self.closed_because:  # the worker or `close` came in between
            self._refuse_if_late(payload)
            self.schedule()
        return True

    def accept(self, record: Record) -> bool:
        """Queue the record, unless it has no room. Then `schedule`, or `submit` a ticket."""
        self.check_open()
        if self._blocked or not self._has_room(record):
            return False
        if isinstance(record, DeferredRecord):
            record.snapshot()
        cost = len(record) + RECORD_OVERHEAD
        self._inbox_bytes += cost
        self._inbox.append(record)
        if self.closed_because:
            self._refuse_if_late(record)
        return True

    def schedule(self) -> None:
        """Have the worker come for records that nobody waits for."""
        config = self._config
        # A small queue is emptied early, so that it fills only when storage is behind.
        batch = min(BATCH_BYTES, config.max_pending_bytes / 4)
        is_urgent = config.auto_flush or (self._inbox_bytes >= batch and self.failure is None)
        if self._inbox_bytes < self._offer_limit and not is_urgent:
            return  # it is called already
        try:
            if not (self._blocked or self.failure):
                limit = self._inbox_bytes + batch if is_urgent else batch
                self._offer_limit = int(min(limit, config.max_pending_bytes - self._held_bytes))
            # Half the interval, which leaves the other half for encoding and writing.
            self._call_worker(0.0 if is_urgent else as_timeout(config.flush_interval) / 2)
        except BaseException:  # after Ctrl-C, the next write must call the worker
            self._offer_limit = 0
            raise

    def write_inline(self, record: Record) -> Appended:
        """Append to the file on this thread, if the worker has lent it and nothing is queued."""
        if self._blocked or self._inbox or (loan := self.loan) is None or self.closed_because:
            return Appended.NOT
        return loan.append(record) if type(record) is bytes else Appended.NOT

    def submit(self, ticket: Ticket) -> None:
        """The ticket ends after a fresh attempt on every earlier call, and on its operation."""
        if (loan := self.loan) is not None:
            loan.revoke_own_claim()
        if ticket.record is not None:
            self._blocked.add(ticket)
            self._offer_limit = 0
        self._submitted[ticket] = None
        if self.loss is None:
            self._call_worker(0.0)
        else:
            with self._lock:
                self._complete_all(self.loss.cause)

    def withdraw(self, ticket: Ticket) -> Record | None:
        """The call gave up. A record that was accepted stays; gives one that never will be."""
        try:
            self._blocked.remove(ticket)
            unwritten = ticket.record
        except KeyError:
            unwritten = ticket.record if ticket.done else None
        ticket.is_withdrawn = True
        self._submitted.pop(ticket, None)
        self.remind_worker()
        return unwritten

    def remind_worker(self) -> None:
        if self.state is not State.CLOSED:
            self._call_worker(0.0)

    def close(self, reason: str, *, is_unused: bool) -> Ticket:
        """Begin to close. `is_unused` says that the worker was never called, and need not be."""
        self.closed_because = self.closed_because or reason
        self._offer_limit = 0
        if self.state is State.OPEN:
            self.state = State.CLOSING
        ticket = Ticket(Operation.CLOSE)
        ticket.since = monotonic()
        if is_unused and self.seal():
            self.state = State.CLOSED
        if self.state is State.CLOSED:
            ticket.complete()
        else:
            self.submit(ticket)
        return ticket

    def give_up(self, cause: OSError | None = None) -> None:
        """Count what is pending as lost, and end every ticket. Safe from any thread."""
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
                self.closed_because, self._offer_limit = self.closed_because or reason, 0
                self.state = State.SEALED
                self._take_inbox()
                lost = self._taken - self._written - self._dropped
                self._dropped += lost
                self.loss = Loss(lost, cause, self._sink.abort())
                self.state = State.CLOSED
            self._complete_all(cause)
        self._call_worker(0.0)  # it lets go of the sink, when storage lets it

    def check_open(self) -> None:
        if self.closed_because is not None:
            raise WriterClosedError(self.closed_because)

    @property
    def progress_at(self) -> float:
        return self._sink.status.progress_at

    def count_refusal(self) -> None:
        self._refused.add()

    def is_empty(self) -> bool:
        # In the order in which a record passes through them, so that none slips by.
        if self._blocked or self._inbox or ((loan := self.loan) and loan.is_claimed):
            return False
        return self._taken == self._written + self._dropped

    def is_idle(self) -> bool:
        """Whether nothing is pending, and the next write has to call the worker."""
        has_tickets = self._submitted or self._unplaced or self._placed
        return not (self._offer_limit or has_tickets) and self.is_empty()

    def pending_bytes(self) -> int:
        return self._inbox_bytes + self._held_bytes

    def stats(self) -> WriterStats:
        while True:
            taken = self._taken
            queued = len(self._inbox)
            if taken == self._taken:
                break
        written, dropped, loan = self._written, self._dropped, self.loan
        return WriterStats(
            written=written + (loan.count if loan else 0),
            dropped=dropped + self._refused.total(),
            pending=max(taken + queued - written - dropped, 0),
            errors=self._sink.status.errors.total(),
        )

    def _has_room(self, record: Record) -> bool:
        """One record that is larger than the bound passes when nothing else is pending."""
        pending, limit = self.pending_bytes(), self._config.max_pending_bytes
        return pending <= 0 or pending + len(record) + RECORD_OVERHEAD <= limit

    def _refuse_if_late(self, record: Record) -> None:
        """A record that came after the seal is still in the inbox, and nobody else will take it."""
        if self.state >= State.SEALED:
            with self._lock:
                if self.state >= State.SEALED and record in self._inbox:
                    self._inbox.remove(record)
                    self.check_open()

    # The worker's side.

    def take(self) -> list[Record]:
        """Begin an attempt: take the new tickets, then the new records, then what was blocked."""
        with self._lock:
            self._offer_limit = 0
            for ticket in list(self._submitted):
                self._unplaced.append(ticket)
                self._submitted.pop(ticket, None)
            records = self._take_inbox() if self.state < State.SEALED else []
            while self._unplaced and self._unplaced[0].record is None:
                self._place(self._unplaced.popleft())
        if self._unplaced:
            self._admit_blocked(records)
        return records

    def is_light(self) -> bool:
        """Whether a call waits, and all that is pending takes only microseconds to store."""
        return bool(self._placed) and self._held_bytes < LARGE_BYTES

    def has_waiting_calls(self) -> bool:
        return bool(self._placed or self._unplaced)

    def seconds_left_to_close(self) -> float:
        """Infinite unless `close` or exit is waiting."""
        tickets = (*self._placed, *self._unplaced)
        times = [self.last_progress(ticket) for ticket in tickets if ticket.since is not None]
        return self.seconds_until_timeout(min(times)) if times else math.inf

    def has_blocked_tickets(self) -> bool:
        return bool(self._unplaced)

    def can_lend(self) -> bool:
        """Whether the worker is done with the file until it is called again."""
        only_flushes = all(ticket.operation is Operation.FLUSH for ticket in self._placed)
        return self.state is State.OPEN and only_flushes and self.is_empty()

    def end_loan(self, unsettled_sizes: Sequence[int]) -> None:
        """Count what callers wrote, and take over a record that one of them left unfinished."""
        with self._lock:
            count = self.loan.count if self.loan else 0
            self._held_bytes += sum(unsettled_sizes) + len(unsettled_sizes) * RECORD_OVERHEAD
            self._taken += count + len(unsettled_sizes)
            self._written, self.loan = self._written + count, None

    def commit(self, freed_bytes: int, *, written: int = 0, dropped: int = 0) -> None:
        with self._lock:
            if self.loss is None:
                self._held_bytes -= freed_bytes
                self._written += written
                self._dropped += dropped

    def end_attempt(self, error: OSError | None) -> list[Ticket]:
        """End the flushes that are covered, and give the other tickets that are reached.

        After an error the records stay, and the calls that waited for them get it.
        """
        with self._lock:
            self.failure = error
            stored, reached, waiting = self._written + self._dropped, [], []
            for ticket in self._placed:
                if ticket.position > stored:
                    waiting.append(ticket)
                elif ticket.operation is Operation.FLUSH:
                    ticket.complete()
                elif not ticket.done:
                    if ticket.since is not None:
                        ticket.since = self.last_progress(ticket)
                    ticket.is_reached = True
                    reached.append(ticket)
            self._placed = reached + waiting
            if error is not None:
                self._offer_limit = 0
                self._sink.status.errors.add()
                self.complete([*waiting, *self._unplaced], error)
            return reached

    def complete(self, tickets: Iterable[Ticket], error: OSError | None = None) -> None:
        """End these tickets. With an error, those of `close` and exit go on while there is hope."""
        with self._lock:
            for ticket in tickets:
                if error is None or ticket.since is None:
                    if ticket.since is not None:  # progress, for those closing with it
                        ticket.since = monotonic()
                    ticket.complete(error)
                    self._blocked.discard(ticket)
                elif self.seconds_until_timeout(self.last_progress(ticket), error) <= 0:
                    self.give_up(error)
            self._placed = [ticket for ticket in self._placed if not ticket.done]
            self._unplaced = deque(ticket for ticket in self._unplaced if not ticket.done)

    def seal(self) -> bool:
        """Take no more records, unless one is still pending. Returns whether it did."""
        with self._lock:
            if self.state is State.CLOSING:
                self.state = State.SEALED  # before the look, so that a racing write sees it
                if not self.is_empty():
                    self.state = State.CLOSING
            return self.state is State.SEALED

    def finish_closing(self) -> None:
        with self._lock:
            self.state = State.CLOSED

    def last_progress(self, ticket: Ticket) -> float:
        """When a ticket of `close` or exit last came nearer to its end.

        Records that came after it do not count, or a thread that keeps writing would hold it up.
        """
        status, since = self._sink.status, ticket.since or 0.0
        if ticket.done:
            return since
        stored_at = 0.0 if ticket.is_reached else min(status.progress_at, monotonic())
        return max(since, stored_at, status.delivered_at)

    def seconds_until_timeout(self, last_progress: float, error: OSError | None = None) -> float:
        """How much longer closing waits, if storage makes no more progress."""
        patience = math.inf if error is None else self._sink.patience(error)
        return min(self._config.close_timeout, patience) - (monotonic() - last_progress)

    def _take_inbox(self) -> list[Record]:
        records = self._inbox[:]
        count = len(records)
        cost = sum(map(len, records)) + count * RECORD_OVERHEAD
        self._held_bytes += cost
        self._taken += count
        del self._inbox[:count]
        self._inbox_bytes -= cost
        if not self._inbox:  # without a GIL, two callers can lose one of their additions
            self._inbox_bytes = 0
        return records

    def _admit_blocked(self, records: list[Record]) -> None:
        while True:
            with self._lock:
                if not self._unplaced:
                    return
                ticket = self._unplaced[0]
                record = ticket.record
                if record is None or ticket not in self._blocked or self.state >= State.SEALED:
                    self._place(self._unplaced.popleft())
                    continue
                if not self._has_room(record):
                    return
            if isinstance(record, DeferredRecord):
                try:
                    record.snapshot()
                except Exception as error:  # no memory for the copy; the others must go on
                    self.complete([ticket], as_os_error(error))
                    continue
            with self._lock:
                self._taken += 1  # first, so that `is_empty` does not miss it
                try:
                    self._blocked.remove(ticket)
                except KeyError:  # withdrawn during the copy
                    self._taken -= 1
                    continue
                self._held_bytes += len(record) + RECORD_OVERHEAD
                records.append(record)
                ticket.record = None

    def _place(self, ticket: Ticket) -> None:
        if ticket.operation is Operation.ADMIT or ticket.record is not None:
            self._blocked.discard(ticket)
            ticket.complete()
        else:
            ticket.position = self._taken
            self._placed.append(ticket)

    def _complete_all(self, error: OSError) -> None:
        for ticket in (*self._placed, *self._unplaced, *list(self._submitted)):
            ticket.complete(error)
            self._blocked.discard(ticket)
            self._submitted.pop(ticket, None)
        self._placed, self._unplaced = [], deque()
