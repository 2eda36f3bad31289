"""How tasks and threads wait for tickets, and how they share the interpreter lock."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import threading
from collections.abc import Sequence
from time import monotonic

from asynclog._core.queue import Queue, Ticket
from asynclog._core.records import LARGE_BYTES
from asynclog._core.worker import Worker, is_our_thread

# Suspending a task costs a turn of its loop, which on a busy loop is a hundred times the cost of
# the write. So a task first blocks for this long, and suspends only if that misses.
WAIT_BOUND = 0.0005
# Writes that never suspend give way to other tasks, and to the worker, this often.
TURN_SECONDS = 0.001
# Once the loop's turn has had that long, each further task gets only this.
SHORT_TURN_SECONDS = 2e-5
_LONGEST_WATCH = 0.05
# Ctrl-C can lose a timer. But a notebook's loop has no turn for hours, and must not gather many.
_LOST_TIMER_SECONDS = 10.0

_Timer = tuple[asyncio.AbstractEventLoop | None, float]


class _Burst(threading.local):
    """The writes that this thread has made since its loop last had a turn."""

    began_at = 0.0  # 0 if there are none

    def begin(self) -> None:
        asyncio.get_running_loop().call_soon(setattr, self, "began_at", 0.0)
        self.began_at = monotonic()

    def is_longer_than(self, seconds: float) -> bool:
        """Begins a burst if there is none, so its first write need not cost a turn."""
        if self.began_at:
            return monotonic() - self.began_at > seconds
        self.begin()
        return False


burst = _Burst()


class HandOver:
    """A timer on the caller's loop that lets the worker run, while anything is pending.

    A loop that never idles lets go of the interpreter lock only for an instant at each turn.
    CPython takes that as fair play, and a waiting thread can lose the race for seconds.
    """

    def __init__(self, queue: Queue, worker: Worker) -> None:
        self._queue = queue
        self._worker = worker
        # The latest timer's loop and time, replaced as one. A race costs one needless timer.
        self._timer: _Timer = None, 0.0
        self.is_on = True  # False once a finaliser may call, perhaps from inside the loop's timers

    def watch(self, since: float | None = None) -> None:
        loop = asyncio._get_running_loop()
        if loop is None or not self.is_on:
            return
        now = monotonic()
        timer_loop, timer_at = self._timer
        has_timer = timer_loop is loop and timer_at > now - _LOST_TIMER_SECONDS
        if has_timer and timer_at <= now + TURN_SECONDS:
            return
        # The longer the worker has made no progress, the more likely that it waits for storage.
        stalled_for = now - max(since or now, self._queue.progress_at)
        delay = max(self._worker.seconds_until_due(), stalled_for / 16, TURN_SECONDS)
        delay = min(delay, _LONGEST_WATCH)
        if not has_timer or now + delay < timer_at:
            self._timer = timer = loop, now + delay
            loop.call_later(delay, self._on_timer, timer, since or now)

    def _on_timer(self, timer: _Timer, since: float) -> None:
        if timer is not self._timer:  # another has taken its place
            return
        self._timer = None, 0.0
        if not self._queue.is_idle():
            was_due = self._worker.yield_gil()
            now = monotonic()
            # Encoding a small record lets go of the lock several times, and on a busy loop each
            # would cost its waiting task a turn. If it takes long, storage is what is slow.
            is_small = self._queue.pending_bytes() < LARGE_BYTES
            if is_small and self._queue.has_tickets() and now - since < _LONGEST_WATCH / 2:
                self._worker.wait_until_idle(now + WAIT_BOUND / 2)
            self.watch(since if was_due else None)


async def suspend(ticket: Ticket, timeout: float | None = None) -> None:
    """Suspend until the ticket is done, or for `timeout`."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[None] = loop.create_future()

    def resume() -> None:
        if not future.done():
            future.set_result(None)

    def resume_from_thread() -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed, so nobody is waiting
            loop.call_soon_threadsafe(resume)

    ticket.callbacks = [
        resume_from_thread
    ]  # before the look at `done`, which is set before they run
    if not ticket.done:
        await (future if timeout is None else asyncio.wait([future], timeout=timeout))


def block_until_drained(closing: Sequence[tuple[Queue, Ticket]]) -> None:
    """Block for the tickets of `close` or exit, for as long as storage makes progress.

    Writers that close together share one limit: the progress of any of them counts for all.
    """
    # A finaliser may run on one of our threads, and that may be the thread that it needs.
    while not is_our_thread():
        waiting = [(queue, ticket) for queue, ticket in closing if not ticket.done]
        if not waiting:
            return
        if not sys.is_finalizing():
            deadline = monotonic() + min(queue.poll_seconds for queue, _ in waiting)
            for _, ticket in waiting:
                ticket.wait(max(deadline - monotonic(), 0.0))
        progress_at = max(queue.last_progress(ticket) for queue, ticket in closing)
        for queue, ticket in waiting:
            queue.give_up_if_stalled(ticket, progress_at)
            queue.remind_worker(ticket)
