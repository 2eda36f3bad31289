"""How tasks and threads wait for tickets, and how they share the interpreter with the worker.

Suspending a task costs a turn of its loop, which on a busy loop is a hundred times the cost of
the write. So a task first blocks for at most `WAIT_BOUND`, and suspends only if that misses.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import sys
import threading
from collections.abc import Sequence
from time import monotonic, time

from asynclog._core.affinity import yield_cpu
from asynclog._core.config import as_timeout
from asynclog._core.core import Core
from asynclog._core.records import LARGE_BYTES
from asynclog._core.sink import Sink
from asynclog._core.store import RETRY_SECONDS
from asynclog._core.ticket import Operation, Ticket
from asynclog._core.worker import Worker, is_our_thread

WAIT_BOUND = 0.0005
# Writes that never suspend give way to other tasks, and to the worker, this often.
TURN_SECONDS = 0.001
# Writes of different tasks that are closer together than this are worth a batch.
_CROWD_SECONDS = 0.0002
_LONGEST_PAUSE = 1.0  # of bounded waits, while storage stays slow
_LONGEST_WATCH = 0.05
# When other programs take the yielded processor, they cost at most one part in this many.
_LOST_CPU_SHARE = 20


def turn_end() -> float:
    """When a turn that begins now ends. It is on the wall clock, which a scalar reads anyway."""
    return time() + TURN_SECONDS


def is_over(ends_at: float) -> bool:
    """Whether that turn has ended, or the clock has been set back since it began.

    The scalars' fast path only compares, but it leaves for this check once in every batch.
    """
    return not 0 < ends_at - time() < 2 * TURN_SECONDS


class _Burst(threading.local):
    ends_at = 0.0  # 0 if this thread's loop has had a turn since the last write


burst = _Burst()


def _end_burst() -> None:
    burst.ends_at = 0.0


class _Batch:
    """Tasks that have written in one turn of a loop. The first to resume makes their ticket."""

    ticket: Ticket | None = None


class Waiter:
    """Owns what one writer's callers have learnt: who wrote last, and whether storage is quick.

    These are hints that several loops may share. A race costs time, and never a record.
    """

    def __init__(self, core: Core, worker: Worker, sink: Sink) -> None:
        self._core = core
        self._worker = worker
        self._may_block = not sink.needs_loop
        self._share_cpu_at = 0.0 if sink.is_local else math.inf
        self._batch: _Batch | None = None
        self._last_task, self._last_write_at = 0, 0.0
        self._missed: Ticket | None = None
        self._pause, self._paused_until = 0.0, 0.0
        self._watched_loop, self._watch_at = 0, 0.0

    def is_alone(self) -> bool:
        """Whether this task should wait by itself. If it always did, nobody could join a batch."""
        task, last_task = id(asyncio.current_task()), self._last_task
        self._last_task = task
        if self._batch is not None:
            return False
        return task == last_task or monotonic() - self._last_write_at > _CROWD_SECONDS

    def flush_within_bound(self) -> Ticket:
        """Submit a flush, and block for it if that is likely to be short."""
        ticket, missed = Ticket(Operation.FLUSH), self._missed
        is_paused = missed is not None and not (
            (missed.done or missed.is_withdrawn) and monotonic() > self._paused_until
        )
        if is_paused or not self._may_block or self._core.pending_bytes() >= LARGE_BYTES:
            self._core.submit(ticket)
        elif self._submit_and_wait(ticket):
            self._missed, self._pause = None, 0.0
        else:  # without a pause, a stall would cost the bound for every task
            self._missed, self._paused_until = ticket, monotonic() + self._pause
            self._pause = min(2 * self._pause or WAIT_BOUND, _LONGEST_PAUSE)
        self._last_write_at = monotonic()
        return ticket

    def _submit_and_wait(self, ticket: Ticket) -> bool:
        """Returns whether the ticket was done within the bound."""
        now = monotonic()
        deadline = now + WAIT_BOUND
        shares_cpu = now > self._share_cpu_at and self._worker.bind_to_caller()
        self._core.submit(ticket)
        while shares_cpu and not ticket.done and now < deadline:
            yield_cpu()
            before, now = now, monotonic()
            if now - before > WAIT_BOUND:
                self._share_cpu_at = now + min((now - before) * _LOST_CPU_SHARE, _LONGEST_PAUSE)
                self._worker.unbind()
        return ticket.done or ticket.wait(max(deadline - now, 0.0))

    async def flush_with_others(self) -> Ticket:
        """Let the other tasks write too, then share one flush with them."""
        if (batch := self._batch) is None:
            batch = self._batch = _Batch()
        try:
            await asyncio.sleep(0)
        except BaseException:
            self._core.remind_worker()  # the record is accepted, and nobody may be left to flush it
            raise
        finally:
            if self._batch is batch:
                self._batch = None
        self._last_write_at = monotonic()
        batch.ticket = batch.ticket or self.flush_within_bound()
        return batch.ticket

    async def suspend(self, ticket: Ticket, timeout: float | None = None) -> None:
        """Suspend until the ticket is done, or for `timeout`."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[None] = loop.create_future()

        def resume() -> None:
            if not future.done():
                future.set_result(None)

        def resume_from_thread() -> None:
            with contextlib.suppress(RuntimeError):  # the loop is closed, so nobody is waiting
                loop.call_soon_threadsafe(resume)

        ticket.callbacks.append(resume_from_thread)
        if not ticket.done:
            self.watch(loop)
            await (future if timeout is None else asyncio.wait([future], timeout=timeout))

    async def yield_to_loop(self) -> None:
        """Call after a write that did not suspend, once `burst.ends_at` has passed."""
        if burst.ends_at:
            burst.ends_at = 0.0
            self._worker.yield_gil()
            await asyncio.sleep(0)
        else:  # the first write of a burst need not cost a turn
            asyncio.get_running_loop().call_soon(_end_burst)
            burst.ends_at = turn_end()

    def watch(self, loop: asyncio.AbstractEventLoop, since: float | None = None) -> None:
        """Have the loop hand over the interpreter lock now and then, while anything is pending."""
        now = monotonic()
        # The longer the worker has made no progress, the more likely that it waits for storage.
        stalled_for = now - max(since or now, self._core.progress_at)
        delay = max(self._worker.seconds_until_due(), stalled_for / 16, TURN_SECONDS)
        when = now + min(delay, _LONGEST_WATCH)
        if self._watched_loop != id(loop) or not now < self._watch_at <= when:
            self._watched_loop, self._watch_at = id(loop), when
            loop.call_later(when - now, self._hand_over, loop, when, since or now)

    def _hand_over(self, loop: asyncio.AbstractEventLoop, when: float, since: float) -> None:
        if when == self._watch_at:  # otherwise an earlier timer has taken its place
            self._watch_at = 0.0
            if not self._core.is_idle():
                is_due = self._worker.seconds_until_due() <= 0
                self._worker.yield_gil()
                self.watch(loop, since if is_due else None)

    def block(self, ticket: Ticket) -> None:
        """Submit the ticket, and block this thread until it is done, however long that takes."""
        if ticket.operation is not Operation.FLUSH or self._core.pending_bytes() >= LARGE_BYTES:
            self._core.submit(ticket)
        elif self._submit_and_wait(ticket):
            return
        if sys.is_finalizing() and not ticket.done:  # the worker is gone, so nothing will change
            self._core.give_up()
        # A finaliser may run on one of our threads, and that may be the thread that it needs.
        while not (ticket.done or is_our_thread()):
            if not ticket.wait(-1 if self._worker.has_thread else RETRY_SECONDS):
                self._core.remind_worker()


def seconds_until_timeout(core: Core, tickets: Sequence[tuple[Core, Ticket]]) -> float:
    """How long to wait for `core` to close before asking again. At 0, it has been given up.

    Writers that close together share one limit: the progress of any of them counts for all.
    """
    left = core.seconds_until_timeout(max(each.last_progress(ticket) for each, ticket in tickets))
    if left <= 0 or sys.is_finalizing():
        core.give_up()
    return as_timeout(min(left, RETRY_SECONDS))


def block_until_drained(tickets: Sequence[tuple[Core, Ticket]]) -> None:
    """Block for the tickets of `close` or exit, for as long as storage makes progress."""
    for core, ticket in tickets:
        while not (ticket.done or is_our_thread()):
            if not ticket.wait(seconds_until_timeout(core, tickets)):
                core.remind_worker()  # which is how it retries where it has no thread
