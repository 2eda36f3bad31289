"""A queue, its worker and a sink, with the rules that hold for every kind of caller.

The writers only differ in how they wait. What a wait's outcome means is decided here.
"""

from __future__ import annotations

import errno
import math
import sys
import time
from collections.abc import Callable

from asynclog._framing.codec import Codec
from asynclog._records import lifecycle
from asynclog._records.config import WriterConfig, as_timeout
from asynclog._records.queue import Record
from asynclog._records.sink import Sink
from asynclog._records.waiter import Action, Waiter
from asynclog._records.worker import RETRY_SECONDS, Worker
from asynclog._warn import warn
from asynclog.errors import AsynclogWarning, QueueFullError, WriteError

# A signal handler that uses the writer can swallow a wake-up of the call that it interrupted.
_RECHECK_SECONDS = 0.05


class Pipeline:
    def __init__(self, sink: Sink, codec: Codec, config: WriterConfig) -> None:
        self.codec = codec
        self.config = config
        self.on_refusal: Callable[[Record], None] = lambda _: None
        self._attach(sink)
        lifecycle.everyone.add(self)

    def _attach(self, sink: Sink) -> None:
        self.sink = sink
        self.notices = sink.notices
        self.worker = Worker(sink, self.codec, self.config, self._on_start, self._forget_if_silent)
        self.queue = self.worker.queue
        self._loss_reported = False

    # Beginning a call.

    def put(self, record: Record, new_waiter: Callable[[], Waiter] | None) -> Waiter | None:
        """Hand a record over. Wait for the waiter, if there is one, then call `conclude`."""
        config, failure = self.config, self.queue.failure
        # A buffered write waits too while storage is failing: an error it raises must be fresh.
        until_stored = (
            config.auto_flush
            or (failure is not None and config.on_error == "raise")
            or lifecycle.last_hook_ran
        )
        try:
            waiter = self.queue.put(record, new_waiter, until_stored)
        except QueueFullError:
            self._refuse(record, failure)
            return None
        if self.worker.finished and self.worker.loss is None:  # a signal handler has just closed
            if not self.queue.is_empty():
                self.queue.check_open()
            return None
        if waiter is None and failure is not None:
            self._note_failure(failure)
        return waiter

    def request(self, new_waiter: Callable[[], Waiter], action: Action | None) -> Waiter | None:
        """Ask for everything earlier to be stored, and then for `action`."""
        if action is None and self.queue.is_empty():
            return None
        waiter = new_waiter()
        waiter.action = action
        with self.queue.lock:
            if self.worker.finished:
                return None
            return self.queue.wait_for_all(waiter)  # also while closing, which has not ended

    def close(self, closer: Waiter | None = None) -> None:
        """Begin to close. Safe from a finaliser."""
        self.worker.close("the writer is closed", closer)

    # Waiting on a thread.

    def block(self, waiter: Waiter, since: float | None = None) -> None:
        """Wait for the waiter; with `since`, no longer than storage keeps making progress."""
        if lifecycle.is_our_thread():
            return  # a finaliser that one of our threads happened to run: it may be the one needed
        if since is None and sys.is_finalizing():
            since = time.monotonic()
        try:
            with self.queue.lock:
                while not waiter.done:
                    left = _RECHECK_SECONDS if since is None else self.patience_left(since)
                    if not (
                        waiter.done or self.queue.waker.threads.wait(min(left, _RECHECK_SECONDS))
                    ):
                        self.worker.remind()
        except BaseException as error:
            self.queue.withdraw(waiter)
            interruption = error.__context__
            if type(error) is RuntimeError and isinstance(interruption, KeyboardInterrupt):
                raise interruption from None  # it came while `wait` had let go of the lock
            raise

    def patience_left(self, since: float) -> float:
        """How long to wait before asking again. When there is no time left, gives up for all."""
        left = self.worker.patience_left(since)
        if left <= 0:
            self.worker.abandon()
        return as_timeout(left)

    # Ending a call.

    def conclude(self, waiter: Waiter) -> None:
        error = waiter.error
        if error is None:
            return
        if waiter.record is not None:
            self._refuse(waiter.record, error)
        elif isinstance(error, FileExistsError) and waiter.action == self.sink.open:
            raise error
        elif self.config.on_error == "warn":
            self._note_failure(error)
        elif waiter.action in (self.sink.open, self.sink.prepare):
            raise self._write_error(error, "the writer cannot start") from error
        elif waiter.action is not None and self.queue.failure is None and not self.worker.loss:
            raise self._write_error(error, "the records are written, but not durable") from error
        else:
            fate = "has given up" if self.worker.loss else "keeps its records and tries again"
            raise self._write_error(error, f"the writer {fate}") from error

    def conclude_close(self) -> None:
        try:
            if (error := self._take_loss()) is not None:
                if self.config.on_error == "raise":
                    raise error
                warn(str(error))
        finally:
            self.notices.say()
            self._forget_if_silent()

    def _refuse(self, record: Record, failure: OSError | None) -> None:
        reason = f"the queue is full (max_pending_bytes={self.config.max_pending_bytes})"
        if failure is not None:
            reason += f" and {self.sink.name} is failing: {failure}"
        if self.config.on_full == "wait" and (failure is None or self.config.on_error == "raise"):
            self.on_refusal(record)
            raise QueueFullError(f"{reason}; the record was not accepted") from failure
        self.queue.count_drop()
        self.notices.add("drop", f"{reason}; records are being dropped, and stats() counts them")

    def _note_failure(self, error: OSError) -> None:
        message = str(self._write_error(error, "the writer keeps its records and tries again"))
        self.notices.add(("failure", error.errno), message)

    def _write_error(self, cause: OSError, consequence: str) -> WriteError:
        reason = cause.strerror or str(cause) or type(cause).__name__
        return WriteError(cause.errno or errno.EIO, f"{reason}; {consequence}", self.sink.name)

    def _take_loss(self) -> WriteError | None:
        if self.worker.loss is None or self._loss_reported:
            return None
        self._loss_reported = True
        count, cause, remark = self.worker.loss
        outcomes = [remark] if remark else []
        if count:
            outcomes.append(f"{count} {self.sink.noun}{' was' if count == 1 else 's were'} lost")
        error = self._write_error(cause, "; ".join(outcomes) or "it could not be closed properly")
        error.__cause__ = cause
        return error

    # The process.

    def _on_start(self) -> None:
        lifecycle.unfinished.add(self)

    def _forget_if_silent(self) -> None:
        unreported = self.worker.loss is not None and not self._loss_reported
        if self.worker.finished and not unreported and not self.notices.unsaid:
            lifecycle.unfinished.discard(self)

    def become_child(self) -> None:
        """Start afresh. The parent's locks may be held for ever, so none of them is touched."""
        parent_sink, closed_because = self.sink, self.queue.closed_because
        sink = parent_sink.for_child()
        if sink is None:
            closed_because = closed_because or (
                f"{parent_sink.name} belongs to the parent process, and a forked child cannot "
                "write to it; make a writer in the child, or give the parent's a log directory"
            )
        self._attach(sink or parent_sink)
        self.notices.unsaid.clear()
        if closed_because is not None:
            self.queue.close(closed_because)
            self.worker.finished = True

    def drain_for_exit(self, since: float) -> None:
        """Store what is pending, but stay open: other exit handlers may still write."""
        self.sink.exiting = True
        give_up_at = math.inf
        while waiter := self.request(Waiter, self.sink.before_exit):
            self.block(waiter, since)
            if waiter.error is None:
                break
            give_up_at = min(give_up_at, time.monotonic() + self.config.close_timeout)
            overdue = time.monotonic() >= give_up_at or self.worker.patience_left(since) <= 0
            if overdue or self.sink.is_lasting(waiter.error):
                self.worker.abandon(waiter.error)
            else:
                time.sleep(min(RETRY_SECONDS, self.config.close_timeout))
        if (error := self._take_loss()) is not None:
            self.notices.unsaid.append(f"at exit: {error}")
        while self.notices.unsaid:
            try:
                self.notices.say()
            except AsynclogWarning as warning:  # as an error, it would stop the other writers
                print(f"AsynclogWarning: {warning}", file=sys.stderr)
