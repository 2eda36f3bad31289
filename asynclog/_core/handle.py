"""The core as the writers see it: each call as a task's and as a thread's, and what it raises."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from time import monotonic

from asynclog._core import process
from asynclog._core.config import WriterConfig
from asynclog._core.core import Core, State, WriterStats
from asynclog._core.inline import Appended
from asynclog._core.records import DeferredRecord, Record
from asynclog._core.sink import NoSink, Sink
from asynclog._core.store import Store
from asynclog._core.ticket import Operation, Ticket
from asynclog._core.waiting import (
    Waiter,
    block_until_drained,
    burst,
    is_over,
    seconds_until_timeout,
    turn_end,
)
from asynclog._core.worker import Worker, is_our_thread
from asynclog._util.forks import reset_after_fork
from asynclog._util.warn import warn
from asynclog.errors import QueueFullError, WriteError

_CLOSED = "the writer is closed"
_IDLE_SECONDS = 0.5  # how long exit waits for the threads to finish the steps that they are in


class _Pipeline:
    """A core with its sink and its store. It outlives the handle until it has nothing to report."""

    def __init__(self, sink: Sink, config: WriterConfig, worker: Worker) -> None:
        self.sink = sink
        self.worker = worker
        self.core = Core(sink, config, self._call_worker)
        self._store = Store(self.core, sink, config, worker)
        self._is_used = self._has_reported_loss = False

    def _call_worker(self, delay: float) -> None:
        if not self._is_used:
            _live_pipelines.add(self)
            self.sink.on_first_call()
            self._is_used = True
        self.worker.call(self._store, delay)

    def begin_close(self, reason: str = _CLOSED) -> Ticket:
        """Safe from a finaliser."""
        ticket = self.core.close(reason, is_unused=not self._is_used)
        ticket.callbacks.append(self.forget_if_silent)
        self.forget_if_silent()  # in case the ticket is done already
        return ticket

    def write_error(self, cause: OSError, consequence: str) -> WriteError:
        reason = cause.strerror or str(cause) or type(cause).__name__
        error = WriteError(cause.errno or errno.EIO, f"{reason}; {consequence}", self.sink.name)
        error.__cause__ = cause
        return error

    def take_loss(self) -> WriteError | None:
        """What giving up has cost, the first time that it is asked."""
        loss, noun = self.core.loss, self.sink.noun
        if loss is None or self._has_reported_loss:
            return None
        self._has_reported_loss = True
        outcomes = [loss.remark] if loss.remark else []
        if loss.records:
            outcomes.append(
                f"{loss.records} {noun}{' was' if loss.records == 1 else 's were'} lost"
            )
        unsure = f"it could not be closed properly, so its last {noun}s may be missing"
        return self.write_error(loss.cause, "; ".join(outcomes) or unsure)

    def forget_if_silent(self) -> None:
        has_news = self.sink.status.warnings.pending or (
            self.core.loss is not None and not self._has_reported_loss
        )
        if self.core.state is State.CLOSED and not has_news:
            _live_pipelines.discard(self)


_live_pipelines: set[_Pipeline] = set()  # those that exit has to drain or to report on
reset_after_fork(_Pipeline, lambda _: _live_pipelines.clear())


def _drain_for_exit(pipelines: Iterable[_Pipeline] = _live_pipelines) -> None:
    """Store what is pending, but stay open: other exit handlers may still write."""
    pipelines, tickets = list(pipelines), []
    for pipeline in pipelines:
        if pipeline.core.state is not State.CLOSED:
            ticket = Ticket(Operation.CLOSE if pipeline.core.closed_because else Operation.EXIT)
            ticket.since = monotonic()
            pipeline.core.submit(ticket)
            tickets.append((pipeline.core, ticket))
    block_until_drained(tickets)
    deadline = monotonic() + _IDLE_SECONDS
    for pipeline in pipelines:
        if pipeline.core.loss is None and not is_our_thread():
            pipeline.worker.wait_until_idle(deadline)
        if (error := pipeline.take_loss()) is not None:
            pipeline.sink.status.warnings.pending.append(f"at exit: {error}")
        pipeline.sink.status.warnings.emit_without_raising()  # or one would stop the others


last_exit_hook = process.on_exit(_drain_for_exit)


class Handle:
    """Keeps a pipeline open: when the last user lets go of the handle, it drains and closes.

    Writers that are given the same `worker` share its thread.
    """

    def __init__(self, sink: Sink, config: WriterConfig, worker: Worker | None = None) -> None:
        self._config = config
        self._attach(sink, worker or Worker())
        reset_after_fork(self, type(self).reset_in_child)

    def _attach(self, sink: Sink, worker: Worker) -> None:
        self._pipeline = pipeline = _Pipeline(sink, self._config, worker)
        self._core = core = pipeline.core
        self._waiter = Waiter(core, worker, sink)
        self._finalizer = weakref.finalize(self, pipeline.begin_close)
        self._finalizer.atexit = False

        self.warnings = sink.status.warnings
        self.warnings.names_settings = self._config._is_users

        # For the fast path of a call that need not wait: `offer`, and yield when that is due.
        self.is_buffered = not self._config.auto_flush
        self.offer = core.offer
        self.yield_to_loop = self._waiter.yield_to_loop
        self.yield_gil_at = 0.0

    def reset_in_child(self) -> None:
        self._finalizer.detach()
        parent_sink, closed_because = self._pipeline.sink, self._core.closed_because
        parent_sink.disown()
        sink = self.sink_for_child()
        if sink is None:
            closed_because = closed_because or (
                f"{parent_sink.name} belongs to the parent process, and a forked child cannot "
                "write to it; make a writer in the child, or give the parent's a log directory"
            )
        self._attach(sink or NoSink(), self._pipeline.worker)
        if closed_because is not None:
            self._pipeline.begin_close(closed_because)

    def sink_for_child(self) -> Sink | None:
        """Where a forked child writes, if anywhere."""
        return None

    @property
    def path(self) -> Path | None:
        return self._pipeline.sink.path

    @property
    def is_closed(self) -> bool:
        """Whether writes are refused. Closing may still be going on."""
        return self._core.closed_because is not None

    def stats(self) -> WriterStats:
        return self._core.stats()

    def check_open(self) -> None:
        self._core.check_open()

    def begin_close(self) -> None:
        self._pipeline.begin_close()

    def on_refusal(self, record: Record) -> None:
        """Called when a record is not accepted, and its caller may send it again."""

    # As a task.

    async def put(self, record: Record) -> None:
        core, waiter, failure = self._core, self._waiter, self._core.failure
        if process.stage is process.Stage.LAST_HOOK_RAN and not self._pipeline.sink.needs_loop:
            return self.put_blocking(record, wait=True)
        if (outcome := core.write_inline(record)) is Appended.WHOLLY:
            pass
        elif not self._waits_until_stored():
            if core.accept(record):
                core.schedule()
                waiter.watch(asyncio.get_running_loop())
                self._warn_of(failure)
            elif ticket := self._ticket_for_room(record, Operation.ADMIT):
                await self._wait(ticket)
        elif outcome is Appended.PARTLY or core.accept(record):
            if isinstance(record, DeferredRecord) and record.is_on_device:
                core.submit(ticket := Ticket(Operation.FLUSH))
            elif waiter.is_alone():
                ticket = waiter.flush_within_bound()
            else:
                ticket = await waiter.flush_with_others()
            if not ticket.done:
                await waiter.suspend(ticket)
            if ticket.error is not None:
                self._raise_if_failed(ticket)
        elif ticket := self._ticket_for_room(record, Operation.FLUSH):
            await self._wait(ticket)
        if self.warnings.pending:
            self.warnings.emit()
        if is_over(burst.ends_at):
            await waiter.yield_to_loop()

    async def flush(self, *, durable: bool) -> None:
        if durable:
            await self._wait(Ticket(Operation.SYNC))
        elif not self._core.is_empty():
            await self._wait(self._waiter.flush_within_bound(), is_submitted=True)
        self.warnings.emit()

    async def start(self, *, make_file: bool) -> None:
        """Find out whether storage is usable. If it is not, the writer closes."""
        with self._closing_on_error():
            await self._wait(Ticket(Operation.OPEN if make_file else Operation.CHECK))
            self.warnings.emit()

    async def close(self, *, make_file: bool = False) -> None:
        opening = Ticket(Operation.OPEN)
        if make_file and not self.is_closed:
            self._core.submit(opening)
        ticket = self._pipeline.begin_close()
        while not ticket.done:
            timeout = seconds_until_timeout(self._core, [(self._core, ticket)])
            await self._waiter.suspend(ticket, timeout)
        self._report_close()
        if self._core.loss is None:
            self._raise_if_failed(opening)
            self.warnings.emit()

    async def _wait(self, ticket: Ticket, *, is_submitted: bool = False) -> None:
        try:
            if not is_submitted:
                self._core.submit(ticket)
            await self._waiter.suspend(ticket)
        except BaseException:
            self._withdraw(ticket)
            raise
        self._raise_if_failed(ticket)

    # As a thread.

    def put_blocking(self, record: Record, *, wait: bool) -> None:
        core, failure = self._core, self._core.failure
        if process.stage is process.Stage.LAST_HOOK_RAN:  # nothing else will drain the queue
            if not core.accept(record):
                _drain_for_exit([self._pipeline])  # it makes room, or gives up
                if not core.accept(record):
                    self._refuse(record, core.failure)
            return _drain_for_exit([self._pipeline])
        outcome = core.write_inline(record) if wait else Appended.NOT
        operation = Operation.FLUSH if wait and self._waits_until_stored() else Operation.ADMIT
        if outcome is Appended.WHOLLY:
            pass
        elif outcome is Appended.NOT and not core.accept(record):
            if not wait:
                self._refuse(record, failure)
            elif ticket := self._ticket_for_room(record, operation):
                self._block(ticket)
        elif operation is Operation.FLUSH:
            self._block(Ticket(operation))
        else:
            core.schedule()
            self._warn_of(failure)
            if (loop := asyncio._get_running_loop()) is not None:
                self._waiter.watch(loop)
            if is_over(self.yield_gil_at):
                self.yield_gil()
        if self.warnings.pending:
            self.warnings.emit()

    def yield_gil(self) -> None:
        self._pipeline.worker.yield_gil()
        self.yield_gil_at = turn_end()

    def flush_blocking(self, *, durable: bool) -> None:
        if durable or not self._core.is_empty():
            self._block(Ticket(Operation.SYNC if durable else Operation.FLUSH))
        self.warnings.emit()

    def start_blocking(self, *, make_file: bool) -> None:
        with self._closing_on_error():
            self._block(Ticket(Operation.OPEN if make_file else Operation.CHECK))
            self.warnings.emit()

    @staticmethod
    def close_blocking(*handles: Handle) -> None:
        """Close these together, under one time limit."""
        pipelines = [handle._pipeline for handle in handles]
        block_until_drained([(each.core, each.begin_close()) for each in pipelines])
        errors = []
        for handle in handles:
            try:
                handle._report_close()
            except Exception as error:  # the others must still be reported, and forgotten
                errors.append(error)
        if errors:
            raise errors[0]

    def _block(self, ticket: Ticket) -> None:
        try:
            self._waiter.block(ticket)
        except BaseException:
            self._withdraw(ticket)
            raise
        if ticket.error is not None or ticket.record is not None:
            self._raise_if_failed(ticket)

    # What an outcome means.

    def _waits_until_stored(self) -> bool:
        # A buffered write waits too while storage is failing: an error that it raises is fresh.
        return (
            self._config.auto_flush
            or (self._core.failure is not None and self._config.on_error == "raise")
            or process.stage is process.Stage.LAST_HOOK_RAN
        )

    def _withdraw(self, ticket: Ticket) -> None:
        if (record := self._core.withdraw(ticket)) is not None:
            self.on_refusal(record)

    def _ticket_for_room(self, record: Record, operation: Operation) -> Ticket | None:
        if self._config.on_full == "wait":
            return Ticket(operation, record)
        self._refuse(record, self._core.failure)
        return None

    def _refuse(self, record: Record, failure: OSError | None) -> None:
        self.on_refusal(record)
        config = self._config
        reason = f"the queue is full (max_pending_bytes={config.max_pending_bytes})"
        if failure is not None:
            reason += f" and {self._pipeline.sink.name} is failing: {failure}"
        if config.on_full == "wait" and (failure is None or config.on_error == "raise"):
            raise QueueFullError(f"{reason}; the record was not accepted") from failure
        self._core.count_refusal()
        self.warnings.add("drop", f"{reason}; records are being dropped, and stats() counts them")

    def _raise_if_failed(self, ticket: Ticket) -> None:
        error, operation = ticket.error, ticket.operation
        if ticket.record is not None and ticket.done:
            if error is None:  # it came too late for a writer that was closing
                self._core.check_open()
            self._refuse(ticket.record, error)
        elif error is None:
            return
        elif isinstance(error, FileExistsError) and operation is Operation.OPEN:
            raise error
        elif self._config.on_error == "warn":
            self._warn_of(error)
        elif operation in (Operation.OPEN, Operation.CHECK):
            raise self._pipeline.write_error(error, "the writer cannot start")
        elif operation is Operation.SYNC and not (self._core.failure or self._core.loss):
            raise self._pipeline.write_error(error, "the records are written, but not durable")
        else:
            raise self._pipeline.write_error(error, self._fate())

    def _fate(self) -> str:
        if self._core.loss is not None:
            return "the writer has given up"
        if not self._pipeline.sink.can_recover:
            return "the stream has failed for good, so make a new writer"
        return "the writer keeps its records and tries again"

    def _warn_of(self, failure: OSError | None) -> None:
        if failure is not None:
            message = str(self._pipeline.write_error(failure, self._fate()))
            self.warnings.add(("failure", failure.errno), message)

    def _report_close(self) -> None:
        try:
            if (error := self._pipeline.take_loss()) is not None:
                if self._config.on_error == "raise":
                    raise error
                warn(str(error))
        finally:
            self.warnings.emit()
            self._pipeline.forget_if_silent()

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        """When `with` or a constructor fails, nobody is left to close the writer."""
        self.check_open()
        try:
            yield
        except BaseException:
            self.begin_close()
            raise
