"""A call that waits for the worker."""

from __future__ import annotations

import enum
import threading
from collections.abc import Callable
from concurrent.futures import Future

from asynclog._core.records import Record


class Operation(enum.Enum):
    """What the worker does for a ticket, once every earlier record is stored."""

    ADMIT = enum.auto()  # nothing, and earlier: the ticket ends when its own record is accepted
    FLUSH = enum.auto()  # nothing
    CHECK = enum.auto()  # find out whether storage is usable
    OPEN = enum.auto()  # make the file
    SYNC = enum.auto()  # make the records durable, and deliver them
    EXIT = enum.auto()  # deliver them, and stay open for other exit handlers
    CLOSE = enum.auto()  # deliver them, and close the sink


class Ticket:
    """The caller fills it in and submits it. From then on the core owns it, until it is `done`."""

    # Defaults on the class make a ticket quick to create.
    record: Record | None = None  # a record that found no room, until it is accepted
    since: float | None = None  # when the time limit of `EXIT` or `CLOSE` began
    position = 0  # how many records come before it
    delivery: Future[None] | None = None  # the part of its operation that goes on elsewhere
    is_reached = is_withdrawn = done = False
    error: OSError | None = None

    def __init__(self, operation: Operation, record: Record | None = None) -> None:
        self.operation = operation
        self.record = record
        self.callbacks: list[Callable[[], None]] = []  # called on the thread that ends it
        # A lock of its own, so that a signal handler's call cannot take this one's wake-up.
        self._gate = threading.Lock()
        self._gate.acquire()

    def wait(self, timeout: float = -1) -> bool:
        """Block the one thread that waits for it. Returns whether it is done."""
        return self.done or self._gate.acquire(True, timeout) or self.done

    def complete(self, error: OSError | None = None) -> None:
        if not self.done:
            self.error, self.done = error, True
            for callback in self.callbacks:
                callback()
            self._gate.release()
