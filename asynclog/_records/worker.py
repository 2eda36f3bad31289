"""The thread that stores a queue's records: when it runs, whom it tells, and how it ends.

It never warns and never raises: it records what it found, for a caller to say. After a failure it
keeps every record, and tries again when a call asks for it or after `RETRY_SECONDS`.
"""

from __future__ import annotations

import errno
import math
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic, sleep

from asynclog._framing.codec import Codec
from asynclog._records.backlog import Backlog
from asynclog._records.config import WriterConfig, as_timeout
from asynclog._records.queue import RecordQueue
from asynclog._records.sink import Sink, as_os_error
from asynclog._records.waiter import Waiter

RETRY_SECONDS = 0.25
_HANDOVER_SECONDS = 2e-5


class Worker:
    def __init__(
        self,
        sink: Sink,
        codec: Codec,
        config: WriterConfig,
        on_start: Callable[[], None],
        on_end: Callable[[], None],
    ) -> None:
        self.queue = RecordQueue(config, self.wake)
        self._wake_waiters = self.queue.waker.wake
        self.sink = sink
        sink.count_error = self.queue.count_error
        self._config = config
        self._on_start, self._on_end = on_start, on_end

        self.thread: threading.Thread | None = None
        self._only_one_thread = threading.Lock()
        self._doorbell: SimpleQueue[None] = SimpleQueue()

        self._backlog = Backlog(self.queue, sink, codec)
        self._attending: Iterable[Waiter] = ()
        self._is_at_work = False
        self._retry_at = self._fsync_at = self._closing_since = math.inf

        self.finished = False
        self._closers: list[Waiter] = []
        self.loss: tuple[int, OSError, str] | None = None  # records, cause and the sink's remark

    # Called from any thread.

    def wake(self) -> None:
        if sys.is_finalizing():  # no other thread runs any more, but a `__del__` may still write
            if self.sink.needs_threads:
                self.abandon(OSError(errno.ECANCELED, "Python is exiting"))
            else:
                self._attempt()
        elif self.thread is not None:
            self._doorbell.put(None)
        else:
            self._start()

    def _start(self) -> None:
        self._on_start()
        self.sink.first_call()
        thread = threading.Thread(target=self._run, name="asynclog-writer", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # Python 3.12 starts no thread once it is exiting
            self._attempt()
        else:
            self.thread = thread

    def remind(self) -> None:
        if self.queue.due_at == 0 and self._doorbell.empty():
            self._doorbell.put(None)

    def let_run(self) -> None:
        """Hand over the interpreter lock, if the worker may be waiting for it.

        A loop that never idles lets go of the lock only for an instant at each turn. CPython
        takes that as fair play, and a waiting thread can lose the race for seconds.
        """
        if self._is_at_work or self.queue.due_at <= monotonic():
            sleep(_HANDOVER_SECONDS)

    def close(self, reason: str, closer: Waiter | None = None) -> None:
        """Drain, then close the sink. `closer` is woken when that has ended, well or badly."""
        with self.queue.lock:
            self._closing_since = min(self._closing_since, monotonic())
            self.queue.close(reason)
            is_unused = self.thread is None and self.sink.path is None
            if (is_unused or sys.is_finalizing()) and self.queue.is_empty():
                self.finished = True
            if closer is not None:
                closer.done = self.finished
                self._closers.append(closer)
            if not self.finished:
                self.wake()

    def patience_left(self, since: float) -> float:
        """The seconds until storage has made no progress for `close_timeout`."""
        if sys.is_finalizing():
            return 0.0
        last_sign_of_life = max(since, self._backlog.encoded_at, self.sink.progress_at)
        return min(last_sign_of_life - monotonic(), 0.0) + self._config.close_timeout

    def abandon(self, cause: OSError | None = None) -> None:
        """Give up what is pending, and wake everyone. The thread ends when storage lets it."""
        timeout = self._config.close_timeout
        cause = (
            cause
            or self.queue.failure
            or OSError(errno.ETIMEDOUT, f"storage made no progress for {timeout:g} s")
        )
        stored = self._backlog.stored_of_chunk()
        with self.queue.lock:
            if self.finished:
                return
            self.queue.close("the writer gave up on its storage and is closed")
            lost, waiting = self.queue.abandon(stored)
            self.loss = (lost, cause, self.sink.abandon())
            self.finished = True
        self._wake_waiters([*self._attending, *waiting], cause)
        self._wake_closers()
        self._doorbell.put(None)

    # The thread itself.

    def _run(self) -> None:
        if not self._only_one_thread.acquire(blocking=False):
            return  # Ctrl-C interrupted an earlier start, after its thread had begun
        while not self.finished:
            due_at = min(self.queue.due_at, self._retry_at, self._fsync_at, self.sink.tick_at)
            if (delay := due_at - monotonic()) <= 0:
                self._is_at_work = True
                self._attempt()
                self._is_at_work = False
                continue
            try:  # noqa: SIM105 (contextlib.suppress would slow every awaited write)
                self._doorbell.get(timeout=None if delay == math.inf else as_timeout(delay))
            except Empty:
                pass
        self._backlog.clear()
        if self.loss is not None:
            self._close_sink()
        self._on_end()

    def _attempt(self) -> None:
        queue = self.queue
        with queue.lock:
            self._attending = queue.take(self._backlog.entries)
            closing = queue.closed_because is not None
        self._retry_at = math.inf
        try:
            self._backlog.store()
            if self._config.fsync_interval or self.sink.tick_at < math.inf:
                self._do_what_is_due()
        except Exception as error:
            self._fail(as_os_error(error), closing)
            return
        if self.finished:
            return  # it was given up meanwhile, and everyone has been told
        queue.failure = None
        self._answer(self._attending)
        self._attending = ()
        if closing:
            self._finish_if_drained()

    def _do_what_is_due(self) -> None:
        now = monotonic()
        closing = self.queue.closed_because is not None
        if self._config.fsync_interval and self._backlog.needs_sync:
            self._fsync_at = min(self._fsync_at, now + self._config.fsync_interval)
        if self._fsync_at <= now or (closing and self._fsync_at < math.inf):
            self._fsync_at, self._backlog.needs_sync = math.inf, False
            try:
                self.sink.sync()
            except OSError as error:
                # Linux reports a failed fsync once, so a retry would claim a false success.
                self.queue.count_error()
                self.sink.notices.add("fsync", f"fsync of {self.sink.name} failed: {error}")
        if self.sink.tick_at <= now:
            self.sink.tick_at = math.inf
            self.sink.tick()

    def _answer(self, waiters: Iterable[Waiter]) -> None:
        asking: list[Waiter] = []
        served: list[Waiter] = []
        for waiter in waiters:
            (served if waiter.action is None else asking).append(waiter)
        self._wake_waiters(served)
        if asking:
            self._run_actions(asking)

    def _run_actions(self, asking: list[Waiter]) -> None:
        for action in dict.fromkeys(waiter.action for waiter in asking):
            assert action is not None
            group = [waiter for waiter in asking if waiter.action == action]
            try:
                outcome = action()
            except Exception as error:
                self.queue.count_error()
                self._wake_waiters(group, as_os_error(error))
                continue
            if outcome is None:
                self._wake_waiters(group)
            else:
                outcome.add_done_callback(partial(self._answer_later, group))

    def _answer_later(self, waiters: list[Waiter], outcome: Future[None]) -> None:
        error = outcome.exception()
        self._wake_waiters(waiters, None if error is None else as_os_error(error))

    def _fail(self, error: OSError, closing: bool) -> None:
        refused = self.queue.fail(error)
        waiters, self._attending = self._attending, ()
        self._wake_waiters([*waiters, *refused], error)
        self._retry_at = monotonic() + RETRY_SECONDS
        # Neither can be done before the retry, and both would make the thread spin.
        self._fsync_at = max(self._fsync_at, self._retry_at)
        self.sink.tick_at = max(self.sink.tick_at, self._retry_at)
        if closing and (
            self.sink.is_lasting(error) or self.patience_left(self._closing_since) <= 0
        ):
            self.abandon(error)

    def _finish_if_drained(self) -> None:
        if not self.queue.is_empty() or self.queue.due_at < math.inf:
            return
        if (error := self._close_sink()) is not None:
            self.abandon(error)
            return
        with self.queue.lock:
            self.finished = True
            late = self.queue.take(self._backlog.entries)  # flushes that came while the sink closed
        self._answer(late)
        self._wake_closers()

    def _wake_closers(self) -> None:
        self.queue.waker.close()  # first, so that no descriptor outlives `close`
        self._wake_waiters(self._closers)

    def _close_sink(self) -> OSError | None:
        try:
            self.sink.close()
        except Exception as error:
            return as_os_error(error)
        return None
