"""A call that waits for the worker, on any event loop or on a plain thread."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TYPE_CHECKING

from asynclog._records.mailbox import Futures, Mailbox

if TYPE_CHECKING:
    from asynclog._records.queue import Record

Action = Callable[[], "Future[None] | None"]

# A loop that lives for a call or two would not repay setting up its mailbox.
_CALLS_BEFORE_LISTENING = 8


class Waiter:
    """`future` is how a task waits; a thread has none and waits on `Waker.threads`."""

    # Defaults on the class make a waiter quick to create.
    future: asyncio.Future[None] | None = None
    record: Record | None = None  # set for as long as the record is not admitted
    until_stored = True  # otherwise the call returns once its record is admitted
    action: Action | None = None  # for the worker, once all before it is stored
    attempt = 0  # the worker's attempts that began before this call
    done = False
    error: OSError | None = None


class Waker:
    """Makes and resumes one queue's waiters. The loop that came first has a mailbox of its own."""

    def __init__(self, lock: threading.RLock) -> None:
        self.threads = threading.Condition(lock)
        self._mailbox: Mailbox | None = None
        self._calls = 0
        self._is_closed = False

    def for_task(self) -> Waiter:
        loop, mailbox = asyncio.get_running_loop(), self._mailbox
        if mailbox is not None and mailbox.loop is loop:
            self._calls += 1
            if self._calls == _CALLS_BEFORE_LISTENING:
                mailbox.listen()
        elif not self._is_closed and (mailbox is None or mailbox.loop.is_closed()):
            self._mailbox, self._calls = Mailbox(loop), 0
        waiter = Waiter()
        waiter.future = loop.create_future()
        return waiter

    def wake(self, waiters: Iterable[Waiter], error: OSError | None = None) -> None:
        """Resume the waiters in order, with one callback for each loop."""
        by_loop: dict[asyncio.AbstractEventLoop, Futures] = {}
        any_thread = False
        for waiter in waiters:
            if waiter.done:
                continue
            waiter.error = error
            waiter.done = True
            if waiter.future is None:
                any_thread = True
            else:
                by_loop.setdefault(waiter.future.get_loop(), []).append(waiter.future)
        if any_thread:
            with self.threads:
                self.threads.notify_all()
        for loop, futures in by_loop.items():
            mailbox = self._mailbox
            (mailbox if mailbox and mailbox.loop is loop else Mailbox(loop)).post(futures)

    def close(self) -> None:
        """Let go of the loop. Waking goes on working."""
        mailbox, self._mailbox, self._is_closed = self._mailbox, None, True
        if mailbox is not None:
            mailbox.close()
