"""A call that waits for the worker, on any event loop or on a plain thread."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asynclog._records.queue import Record

Action = Callable[[], "Future[None] | None"]


class Waiter:
    """`future` is how a task waits; a thread has none and waits on the queue's condition."""

    __slots__ = ("action", "attempt", "done", "error", "future", "record", "until_stored")

    def __init__(self, future: asyncio.Future[None] | None = None) -> None:
        self.future = future
        self.record: Record | None = None  # set for as long as the record is not admitted
        self.until_stored = True  # otherwise the call returns once its record is admitted
        self.action: Action | None = None  # for the worker, once all before it is stored
        self.attempt = 0  # the worker's attempts that began before this call
        self.done = False
        self.error: OSError | None = None


def for_task() -> Waiter:
    return Waiter(asyncio.get_running_loop().create_future())


def wake(waiters: Iterable[Waiter], threads: threading.Condition, error: OSError | None) -> None:
    """Resume the waiters in order, with one callback for each loop."""
    by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
    any_thread = False
    for waiter in waiters:
        waiter.error = error
        waiter.done = True
        if waiter.future is None:
            any_thread = True
        else:
            by_loop.setdefault(waiter.future.get_loop(), []).append(waiter.future)
    if any_thread:
        with threads:
            threads.notify_all()
    for loop, futures in by_loop.items():
        try:
            loop.call_soon_threadsafe(_resolve, futures)
        except RuntimeError:
            continue  # the loop is closed, so nobody is waiting


def _resolve(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
