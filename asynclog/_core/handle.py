"""The core as the writers see it: each call as a task's and as a thread's, and what it raises."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from time import monotonic
from typing import Any

from typing_extensions import Self

from asynclog._core.appender import CALLED, DONE, DUE, MISSED, QUEUED, REFUSED
from asynclog._core.config import WriterConfig
from asynclog._core.queue import RETRY_SECONDS, Operation, Queue, State, Ticket
from asynclog._core.records import LARGE_BYTES, DeferredRecord, Record
from asynclog._core.sink import NoSink, Sink
from asynclog._core.store import Store
from asynclog._core.waiting import (
    SHORT_TURN_SECONDS,
    TURN_SECONDS,
    WAIT_BOUND,
    block_until_drained,
    burst,
    suspend,
)
from asynclog._core.worker import Exit, Worker, is_our_thread, on_exit
from asynclog._util.forks import reset_after_fork
from asynclog._util.pending_warnings import PendingWarnings
from asynclog._util.warn import warn
from asynclog.errors import QueueFullError
from asynclog.stats import WriterStats

CLOSED = "the writer is closed"
_IDLE_SECONDS = 0.5  # how long exit waits for the threads to finish the steps that they are in

# A store is here until it is closed and its handle is gone. Changed by single atomic operations.
_stores: set[Store] = set()
# What writers found after their handles were gone. Exit says it.
_last_words = PendingWarnings()


def _forget_parents_writers(_: object) -> None:
    _stores.clear()
    _last_words.pending.clear()


reset_after_fork(Store, _forget_parents_writers)


def _abandon(store: Store) -> None:
    """Close a writer that nobody refers to, without waiting."""

    def forget() -> None:
        loss = store.queue.take_loss()
        if loss is not None:
            _last_words.add(str(loss), str(loss), is_loss=True)
        for message in store.sink.status.warnings.take():
            _last_words.add(message, message)
        _stores.discard(store)

    store.hand_over.is_on = False
    store.sink.status.warnings.emit_without_raising()
    ticket = store.begin_close(CLOSED)
    ticket.callbacks = [forget]
    if ticket.done:
        forget()


def _drain_for_exit(stores: Iterable[Store] | None = None) -> None:
    """Store what is pending, but stay open: other exit handlers may still write."""
    stores = list(_stores.copy() if stores is None else stores)
    closing = []
    for store in stores:
        queue = store.queue
        if Exit.is_last_hook_over:
            queue.appender.close()  # from now on, each write waits for its own record
        if queue.state is not State.CLOSED and (store.is_used or not queue.is_empty()):
            ticket = Ticket(Operation.CLOSE if queue.closed_because else Operation.DRAIN)
            queue.submit(ticket)
            closing.append((queue, ticket))
    block_until_drained(closing)
    deadline = monotonic() + _IDLE_SECONDS
    for store in stores:
        if store.queue.loss is None and not is_our_thread():
            store.worker.wait_until_idle(deadline)
        warnings = store.sink.status.warnings
        loss = store.queue.take_loss()
        if loss is not None:
            warnings.add("exit", f"at exit: {loss}", is_loss=True)
        warnings.emit_without_raising()  # or one would stop the others
    _last_words.emit_without_raising()


last_exit_hook = on_exit(_drain_for_exit)


class Handle:
    """Keeps a writer open: when the last user lets go of the handle, it drains and closes.

    Writers that are given the same `worker` share its thread.
    """

    def __init__(self, sink: Sink, config: WriterConfig, worker: Worker | None = None) -> None:
        self._config = config
        self.waits = config.auto_flush
        self._attach(sink, worker or Worker())
        reset_after_fork(self, type(self).reset_in_child)

    def _attach(self, sink: Sink, worker: Worker) -> None:
        self._sink = sink
        self._store = Store(sink, self._config, worker)
        self._queue = self._store.queue
        self.appender = self._queue.appender
        self.warnings = sink.status.warnings
        # Two hints that all callers share. A race on them costs time, and never a record.
        self._missed: Ticket | None = None  # the last flush that outlasted its brief wait
        self._yield_gil_at = 0.0

        _stores.add(self._store)
        if Exit.is_last_hook_over:
            self.appender.close()
        self._finalizer = weakref.finalize(self, _abandon, self._store)
        self._finalizer.atexit = False

    def share(self, other: Handle, keeper: Any) -> None:
        """Use the queue and the sink of `other`, in place of this handle's, which has no records.

        From now on they are forgotten not with `other` but with `keeper`, which both must hold.
        """
        own_store = self._store
        if own_store is other._store:  # Ctrl-C came after an earlier call
            return
        self._finalizer.detach()
        watched = other._finalizer.peek()
        if watched is not None and watched[0] is not keeper:
            other._finalizer.detach()
            other._finalizer = weakref.finalize(keeper, _abandon, other._store)
            other._finalizer.atexit = False
        self._finalizer = other._finalizer
        self.appender, self.warnings = other.appender, other.warnings
        self._sink, self._queue, self._store = other._sink, other._queue, other._store
        _stores.discard(own_store)
        own_store.begin_close(CLOSED)

    def stop_sharing(self) -> Ticket:
        """Close this handle, but not its queue. The ticket ends once its records are delivered."""
        queue, warnings, drain = self._queue, self.warnings, Ticket(Operation.DRAIN)
        self._attach(NoSink(), self._store.worker)
        self._store.begin_close(CLOSED)
        self.warnings = warnings
        queue.submit(drain)
        return drain

    def reset_in_child(self) -> None:
        self._finalizer.detach()
        parent_sink, closed_because = self._sink, self._queue.closed_because
        parent_sink.disown()
        sink = self.sink_for_child()
        if sink is None:
            closed_because = closed_because or (
                f"{parent_sink.name} belongs to the parent process, and a forked child cannot "
                "write to it; make a writer in the child, or give the parent's a log directory"
            )
        self._attach(sink or NoSink(), self._store.worker)
        if closed_because is not None:
            self.begin_close(closed_because)

    def sink_for_child(self) -> Sink | None:
        """Where a forked child writes, if anywhere."""
        return None

    def on_refusal(self, record: Record) -> None:
        """Called when a record is not accepted, and its caller may send it again."""

    @property
    def path(self) -> Path | None:
        return self._sink.path

    @property
    def is_closed(self) -> bool:
        """Whether writes are refused. Closing may still be going on."""
        return self._queue.closed_because is not None

    def stats(self) -> WriterStats:
        return self._queue.stats()

    def check_open(self) -> None:
        self._queue.check_open()

    def begin_close(self, reason: str = CLOSED) -> Ticket:
        return self._store.begin_close(reason)

    def _offer(
        self, record: Record, *, for_room: bool, for_storage: bool, is_brief: bool = False
    ) -> int | Ticket:
        """Give a record its place in the order, given what its caller can wait for.

        Gives an outcome as the appender does, or the ticket with which the record waits for room.
        That ticket waits for storage too, unless the wait for storage `is_brief`.
        """
        queue, failure = self._queue, self._queue.failure
        if for_storage and self.waits and isinstance(record, DeferredRecord) and record.is_quick:
            # The caller would block for longer if the worker encoded it.
            queue.check_open()
            payload = record.encode_on_caller()
            if payload is None:
                self._store.make_drop_known()
                queue.count_refusal()
                return DONE
            record = b"".join(payload)
        is_encoded = type(record) is bytes
        if isinstance(record, bytes):
            outcome = self.appender.append(record, for_storage and self.waits)
            if outcome != REFUSED:
                return outcome
        # A buffered write waits too while storage is failing: an error that it raises is fresh.
        must_hear = failure is not None and self._config.on_error == "raise"
        waits = for_storage and (self.waits or must_hear or Exit.is_last_hook_over)
        if queue.put(record):
            if waits:
                is_on_device = isinstance(record, DeferredRecord) and record.is_on_device
                return MISSED if is_on_device else QUEUED
            # The appender refuses records until the inbox is empty, so hurry if they come.
            queue.schedule(is_urgent=is_encoded)
            self._warn_of(failure)
        elif for_room and self._config.on_full == "wait":
            operation = Operation.FLUSH if waits and not is_brief else Operation.ADMIT
            return self._submit(operation, record)
        else:
            queue.schedule(is_urgent=True)
            self._refuse(record, failure)
        self._store.hand_over.watch()
        return DONE

    def _submit(self, operation: Operation, record: Record | None = None) -> Ticket:
        ticket = Ticket(operation, record)
        try:
            self._queue.submit(ticket)
        except BaseException:
            self._withdraw(ticket)
            raise
        return ticket

    def _wait_briefly(self, ticket: Ticket, seconds: float) -> None:
        """After a miss nobody waits until that ticket has ended, or a stall would cost them all."""
        if not self._is_paused() and not ticket.wait(seconds):
            self._missed = ticket

    def _is_paused(self) -> bool:
        missed = self._missed
        return missed is not None and not (missed.done or missed.is_withdrawn)

    # As a task.

    async def put(self, record: Record) -> None:
        if Exit.is_last_hook_over and not self._sink.needs_loop:
            return self.put_blocking(record, wait=True)
        await self.finish(self._offer(record, for_room=True, for_storage=True))

    async def finish(self, outcome: int | Ticket) -> None:
        """The rest of a write, given what the appender or `_offer` has said."""
        has_suspended = False
        if outcome == CALLED:
            if not burst.began_at:
                burst.begin()
            outcome = DUE if self.appender.flush() else MISSED
        if isinstance(outcome, Ticket):
            has_suspended = await self._wait(outcome)
        elif outcome in (QUEUED, MISSED):
            # Once the loop's turn is long, the remaining tasks suspend, and share one write.
            may_block = outcome == QUEUED and not burst.is_longer_than(TURN_SECONDS)
            has_suspended = await self._wait(self._submit(Operation.FLUSH), may_block=may_block)
        if self.warnings.pending:
            self.warnings.emit()
        if has_suspended:
            return
        # `DUE` comes once a turn, so a burst that is half a turn old cannot wait for the next.
        if burst.is_longer_than(TURN_SECONDS / 2 if outcome == DUE else TURN_SECONDS):
            self._store.worker.yield_gil()
            await self._give_way()

    async def _give_way(self) -> None:
        """The tasks of a loop share one burst, or a hundred of them would hold it for 0.1 s."""
        self.appender.end_turn_in(SHORT_TURN_SECONDS)  # for whichever task writes next
        await asyncio.sleep(0)
        if not burst.began_at:
            burst.begin()
            self.appender.end_turn_in(TURN_SECONDS)

    async def flush(self, *, durable: bool) -> None:
        if durable:
            await self._wait(self._submit(Operation.SYNC))
        elif not self._queue.is_empty():
            await self._wait(self._submit(Operation.FLUSH), may_block=True)
        self.warnings.emit()

    async def start(self, *, make_file: bool) -> None:
        """Find out whether storage is usable. If it is not, the writer closes."""
        with self._closing_on_error():
            await self._wait(self._submit(Operation.OPEN if make_file else Operation.CHECK))
            self.warnings.emit()

    async def close(self, *, make_file: bool = False) -> None:
        queue, opening = self._queue, Ticket(Operation.OPEN)
        if make_file and not self.is_closed:
            queue.submit(opening)
        ticket = self.begin_close()
        while not ticket.done:
            await suspend(ticket, queue.poll_seconds)
            queue.give_up_if_stalled(ticket)
            queue.remind_worker(ticket)
        self._report_close(queue)
        if queue.loss is None:
            self._raise_if_failed(opening)
            self.warnings.emit()

    async def _wait(self, ticket: Ticket, *, may_block: bool = False) -> bool:
        """Wait until the ticket is done. Returns whether the task suspended."""
        queue = self._queue
        try:
            if may_block and not self._sink.needs_loop and queue.pending_bytes() < LARGE_BYTES:
                self._wait_briefly(ticket, WAIT_BOUND)
            must_suspend = not ticket.done
            if must_suspend:
                await suspend(ticket)
        except BaseException:
            self._withdraw(ticket)
            raise
        self._raise_if_failed(ticket)
        return must_suspend

    # As a thread.

    def put_blocking(self, record: Record, *, wait: bool) -> None:
        if Exit.is_last_hook_over:
            self._put_after_exit(record)
        else:
            self.finish_blocking(self._offer(record, for_room=wait, for_storage=wait))

    def finish_blocking(self, outcome: int | Ticket) -> None:
        """The rest of a write, given what the appender or `_offer` has said."""
        if outcome == CALLED:
            outcome = DUE if self.appender.flush() else MISSED
        if isinstance(outcome, Ticket):
            self._block(outcome)
        elif outcome in (QUEUED, MISSED):
            self._block(self._submit(Operation.FLUSH))
        elif monotonic() > self._yield_gil_at:
            self._store.worker.yield_gil()
            self._yield_gil_at = monotonic() + TURN_SECONDS
        if self.warnings.pending:
            self.warnings.emit()

    def put_briefly(self, record: Record, seconds: float) -> None:
        """Wait for room, but at most `seconds` for storage. A failure is a warning."""
        if Exit.is_last_hook_over:
            return self._put_after_exit(record)
        outcome = self._offer(record, for_room=True, for_storage=seconds > 0, is_brief=True)
        self.finish_briefly(outcome, seconds)

    def finish_briefly(self, outcome: int | Ticket, seconds: float = WAIT_BOUND) -> None:
        if outcome == CALLED:
            outcome = DUE if self.appender.flush() else MISSED
        if outcome in (QUEUED, MISSED):
            if outcome == QUEUED and not self._is_paused():
                self._wait_briefly(self._submit(Operation.FLUSH), seconds)
            else:
                self._queue.schedule(is_urgent=True)
            self._warn_of(self._queue.failure)
            outcome = DONE
        self.finish_blocking(outcome)

    def flush_blocking(self, *, durable: bool) -> None:
        if durable or not self._queue.is_empty():
            self._block(self._submit(Operation.SYNC if durable else Operation.FLUSH))
        self.warnings.emit()

    def start_blocking(self, *, make_file: bool) -> None:
        with self._closing_on_error():
            self._block(self._submit(Operation.OPEN if make_file else Operation.CHECK))
            self.warnings.emit()

    @staticmethod
    def close_blocking(*handles: Handle) -> None:
        """Close these together, under one time limit."""
        queues = [handle._queue for handle in handles]  # closing changes a shared one
        tickets = [handle.begin_close() for handle in handles]
        block_until_drained(list(zip(queues, tickets, strict=True)))
        errors = []
        for handle, queue in zip(handles, queues, strict=True):
            try:
                handle._report_close(queue)
            except Exception as error:  # the others must still be reported
                errors.append(error)
        if errors:
            raise errors[0]

    def _block(self, ticket: Ticket) -> None:
        queue, worker = self._queue, self._store.worker
        try:
            if sys.is_finalizing() and not ticket.done:  # the worker is gone for good
                queue.give_up()
            # A finaliser may run on one of our threads, and that may be the thread that it needs.
            while not (ticket.done or is_our_thread()):
                ticket.wait(-1 if worker.has_thread else RETRY_SECONDS)
                queue.remind_worker(ticket)
        except BaseException:
            self._withdraw(ticket)
            raise
        self._raise_if_failed(ticket)

    def _put_after_exit(self, record: Record) -> None:
        """Nothing will drain the queue later, and nothing may wait without a limit."""
        if not self._queue.put(record):
            _drain_for_exit([self._store])  # it makes room, or gives up
            if not self._queue.put(record):
                self._refuse(record, self._queue.failure)
        _drain_for_exit([self._store])

    # What an outcome means.

    def _withdraw(self, ticket: Ticket) -> None:
        record = self._queue.withdraw(ticket)
        if record is not None:
            self.on_refusal(record)

    def _refuse(self, record: Record, failure: OSError | None) -> None:
        self.on_refusal(record)
        config = self._config
        reason = f"the queue is full, at its limit of {config.max_pending_bytes:,} bytes"
        if failure is not None:
            reason += f", and {self._sink.name} is failing: {failure}"
        if config.on_full == "wait" and (failure is None or config.on_error == "raise"):
            message = f"{reason}; the record was not accepted (see max_pending_bytes)"
            raise QueueFullError(message) from failure
        if isinstance(record, DeferredRecord) and not record.is_lost_if_refused:
            return
        self._queue.count_refusal()
        self.warnings.add("drop", f"{reason}; {self._sink.noun}s are being dropped", is_loss=True)

    def _raise_if_failed(self, ticket: Ticket) -> None:
        error, operation = ticket.error, ticket.operation
        if ticket.record is not None and ticket.done:
            if error is None:  # it came too late for a writer that was closing
                self._queue.check_open()
            self._refuse(ticket.record, error)
        elif error is None:
            return
        elif isinstance(error, FileExistsError) and operation is Operation.OPEN:
            raise error
        elif self._config.on_error == "warn":
            self._warn_of(error)
        elif operation in (Operation.OPEN, Operation.CHECK):
            raise self._sink.write_error(error, "the writer cannot start")
        elif operation is Operation.SYNC and not (self._queue.failure or self._queue.loss):
            raise self._sink.write_error(error, "the records are not durable")
        else:
            raise self._sink.write_error(error, self._fate())

    def _fate(self) -> str:
        if self._queue.loss is not None:
            return "the writer has given up"
        if self._sink.status.has_failed_for_good:
            return "it has failed for good, so make a new writer"
        return "the writer keeps its records and tries again"

    def _warn_of(self, failure: OSError | None) -> None:
        if failure is not None:
            message = str(self._sink.write_error(failure, self._fate()))
            self.warnings.add(("failure", failure.errno), message, is_loss=True)

    def _report_close(self, queue: Queue) -> None:
        try:
            loss = queue.take_loss()
            if loss is not None:
                if self._config.on_error == "raise":
                    raise loss
                warn(str(loss))
        finally:
            self.warnings.emit()

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        """When `with` or a constructor fails, nobody is left to close the writer."""
        self.check_open()
        try:
            yield
        except BaseException:
            self.begin_close()
            raise


class AsyncWriter:
    """What every async writer does besides writing."""

    _handle: Handle

    @property
    def path(self) -> Path | None:
        """The current file, or None before there is one."""
        return self._handle.path

    def stats(self) -> WriterStats:
        """How many records are written, dropped and pending, and how often storage has failed."""
        return self._handle.stats()

    async def flush(self, *, durable: bool = False) -> None:
        """Wait until every earlier call is stored.

        It does not suspend when there is nothing to do. If it is cancelled, the records are
        stored all the same.

        Args:
            durable: Also make the records safe from a power loss, and upload them to a URL.

        Raises:
            WriteError: Storage is failing. The records are still queued.
        """
        await self._handle.flush(durable=durable)

    async def close(self) -> None:
        """Store what is pending and let go of the file. Closing twice is fine.

        If it is cancelled, closing goes on in the background.

        Raises:
            WriteError: Storage made no progress for `close_timeout`, or failed for good. The
                message says how many records were lost.
        """
        await self._handle.close()

    async def aclose(self) -> None:
        """The same as `close`."""
        await self.close()

    async def __aenter__(self) -> Self:
        await self._handle.start(make_file=False)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
