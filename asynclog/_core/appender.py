"""The appender: where callers put small records, and a thread that writes them to a local file.

It is the middle of a writer's queue. The worker's backlog comes before it, and the inbox after it.
It knows nothing of names, rotation or retries: at any fault it stops, and keeps its records. The
worker `take`s the file and the records, writes by itself, and lets the appender `resume`.

The compiled one, in `asynclog/_c`, needs no interpreter lock and encodes scalars itself. The class
here is its twin, with the same interface, for where there was no compiler.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Sized
from queue import Empty, SimpleQueue
from time import monotonic
from typing import TYPE_CHECKING

from asynclog._formats.tfrecord import FOOTER_BYTES, HEADER_BYTES, TFRECORD

if TYPE_CHECKING:
    from typing_extensions import Self

    _Entry = tuple[bytes, threading.Lock | None]  # a framed record, and what its caller waits on

# What became of a caller's record.
REFUSED = 0  # nothing happened, and it has to go through the inbox
DONE = 1  # it is stored, or accepted if the caller does not wait
DUE = 2  # the same, and a millisecond has passed, so other tasks and threads should get a turn
QUEUED = 3  # it is accepted, but only the worker can store it, so the caller has not waited yet
MISSED = 4  # it is accepted, and storage is too slow to wait for
# A caller that waits gets this in place of DUE. The thread is probably asleep, so the caller does
# its chores while that wakes, and then waits with `flush`. The twin has no use for it.
CALLED = 5

_WAIT_BOUND = 0.0005
_TURN_SECONDS = 0.001
_IDLE_SECONDS = 10.0
_MAX_PAYLOAD_BYTES = 64 * 2**10
_MAX_PENDING_BYTES = 2**20
_ENTRY_BYTES = 100  # what Python spends on a record beyond its content
_BATCH_BYTES = 256 * 2**10


class StepState:
    """The part of a tag's state that the fast path of scalars reads and moves."""

    __slots__ = ("last_step",)
    last_step: int

    def __new__(cls, *_: object, **__: object) -> Self:
        state = super().__new__(cls)
        state.last_step = -(2**63)
        return state


class Appender:
    """One writer's appender.

    In this twin, callers take no lock, so Ctrl-C or a signal handler cannot leave one held.

    Args:
        inbox: While it holds anything, records are refused, so that none overtakes.
        on_pending: Called by the caller of the first record since `look` or `take`, and again
            with True once only the worker can go on.
        delay: How long a record that nobody waits for may lie.
        inline: A waiting caller writes by itself. The twin uses its thread all the same, since
            only C can write and count in one step that no signal handler interrupts.

    Attributes:
        capacity: The most bytes that it may hold. Once it is set to 0, nothing more gets in.
        written: The records that it has stored itself.
        size: That of the file.
        has_failed: It has stopped at an error, or at a file that was deleted or changed.
    """

    def __init__(
        self, inbox: Sized, on_pending: Callable[[bool], object], *, delay: float, inline: bool
    ) -> None:
        self._inbox = inbox
        self._on_pending = on_pending
        self._delay = min(delay, threading.TIMEOUT_MAX)
        self._process = os.getpid()
        self.capacity: float = 0
        self._is_closed = False

        # Callers change these two with single atomic operations.
        self._new: deque[_Entry] = deque()
        self._calls: SimpleQueue[bool] = SimpleQueue()  # for the thread; True means "now"
        # These are hints: a race costs time, and never a record.
        self._bytes = 0
        self._told: bool | None = None
        self._is_slow = False
        self._turn_ends_at = 0.0

        # The thread and the worker change these under the lock, which is held during a write.
        self._lock = threading.Lock()
        self._held: list[_Entry] = []
        self._position = 0  # in the first of those
        self._file: tuple[int, str | os.PathLike[str]] | None = None
        self._has_thread = self.has_failed = False
        self._collected = self._settled = self._limit = self.written = self.size = 0
        self.progress_at = 0.0

    @property
    def accepted(self) -> int:
        """All the records that it has ever accepted."""
        while True:
            collected = self._collected
            count = collected + len(self._new)
            if collected == self._collected:
                return count

    @property
    def pending_bytes(self) -> int:
        """The memory that its records take."""
        return self._bytes + _ENTRY_BYTES * (len(self._new) + len(self._held))

    def append(self, payload: bytes, wait: bool) -> int:
        """Frame and accept a record. With `wait`, block for at most 0.5 ms until it is stored."""
        if self._inbox or len(payload) > _MAX_PAYLOAD_BYTES or self._process != os.getpid():
            return REFUSED
        record = TFRECORD.encode(payload)
        has_file = self._file is not None
        pending = self.pending_bytes + len(record)
        ends_file = has_file and self._bytes + len(record) >= self._limit - self.size
        if pending > min(self.capacity, _MAX_PENDING_BYTES) or ends_file or self.has_failed:
            return REFUSED
        stored = None
        if wait and has_file and not self._is_slow:
            stored = threading.Lock()
            stored.acquire()
        self._bytes += len(record)
        self._new.append((record, stored))
        if self.capacity <= 0 or self._is_closed:  # the writer has closed in between
            with contextlib.suppress(ValueError):  # too late: the thread or the worker has it
                self._new.remove((record, stored))
                self._bytes -= len(record)
                return REFUSED

        is_urgent = not self._delay or pending >= min(_BATCH_BYTES, self.capacity / 4)
        if has_file and (wait or is_urgent or len(self._new) == 1):
            self._calls.put(wait or is_urgent)
        is_stored = stored is not None and stored.acquire(timeout=_WAIT_BOUND)
        if stored is not None:
            self._is_slow = not is_stored
        self._tell_worker(is_urgent and self._file is None)
        if wait and not is_stored:
            return MISSED if has_file else QUEUED
        now = monotonic()
        if now < self._turn_ends_at:
            return DONE
        self._turn_ends_at = now + _TURN_SECONDS
        return DUE

    def scalar(self, states: object, tag: object, step: object, value: object, wait: bool) -> int:
        """`append` a scalar event, if the tag is in `states`, its step rises and all is plain.

        It then moves the tag's `last_step`. The twin leaves every scalar to the Python encoder.
        """
        return REFUSED

    def scalars(
        self, states: object, step: object, mapping: object, prefix: object, wait: bool
    ) -> int:
        """The same for a dict of numbers, which may be nested."""
        return REFUSED

    def flush(self) -> bool:
        """Have the thread write now. Returns whether it stored all within the bound."""
        self._calls.put(True)
        return False

    def end_turn_in(self, seconds: float) -> None:
        """Have the first record after so long get `DUE`."""
        self._turn_ends_at = monotonic() + seconds

    def look(self) -> bool:
        """Whether any record is not stored yet. The next one calls `on_pending` again."""
        self._told = None
        return self.accepted > self._settled

    def take(self) -> tuple[bytes, list[int], int]:
        """Take the file back, once no write is in progress, and with it all that is not stored.

        Returns:
            Framed records, the sizes of their payloads, and how many bytes of the first are in
            the file already.
        """
        with self._lock:
            self._file = self._told = None
            self._collect()
            records = [record for record, _ in self._held]
            position, self._position = self._position, 0
            self._forget(len(records))
        sizes = [len(record) - HEADER_BYTES - FOOTER_BYTES for record in records]
        return b"".join(records), sizes, position

    def resume(self, descriptor: int, path: str | os.PathLike[str], size: int, limit: int) -> bool:
        """Write to this file until `take`, and refuse the record that would reach `limit`.

        Returns False if the worker has to `take` what is pending instead.
        """
        with self._lock:
            if not (self._has_thread or self._is_closed):
                with contextlib.suppress(RuntimeError):  # Python is exiting
                    threading.Thread(target=self._run, name="asynclog-append", daemon=True).start()
                    self._has_thread = True
            self.size, self._limit, self.has_failed = size, limit, False
            if not self._has_thread or (self._new and self._bytes >= limit - size):
                return not self._new
            self._file = descriptor, path
        if self._new:
            self._calls.put(True)
        return True

    def close(self) -> None:
        """Refuse records for good, and end the thread. It never blocks."""
        self._is_closed = True
        self.capacity = 0
        self._calls.put(True)

    def _tell_worker(self, is_urgent: bool) -> None:
        if self._told is None or (is_urgent and not self._told):
            try:
                self._told = is_urgent
                self._on_pending(is_urgent)
            except BaseException:  # after Ctrl-C, the next call tells it again
                self._told = None
                raise

    def _run(self) -> None:
        while not self._is_closed:
            try:
                is_due = self._calls.get(timeout=_IDLE_SECONDS)
            except Empty:
                break
            if not is_due:
                with contextlib.suppress(Empty):
                    self._calls.get(timeout=self._delay)
            while not self._calls.empty():  # one write serves them all
                self._calls.get()
            with self._lock:
                if self._file is not None and not (self.has_failed or self._is_closed):
                    self._write(*self._file)
        with self._lock:  # the next record goes to the worker, whose `resume` starts a thread
            self._file = None
            self._has_thread = False

    def _write(self, descriptor: int, path: str | os.PathLike[str]) -> None:
        self._collect()
        data = b"".join([record for record, _ in self._held])
        began_at = monotonic()
        count = 0
        with contextlib.suppress(OSError):  # the worker meets it too, and knows what to do
            found = os.stat(path)
            is_in_place = os.path.samestat(found, os.fstat(descriptor))
            if is_in_place and found.st_size == self.size and self.size + len(data) < self._limit:
                count = os.write(descriptor, data)
                self.progress_at = monotonic()
        self.has_failed = count < len(data)
        self._is_slow = monotonic() - began_at > _WAIT_BOUND
        self.size += count
        waiting = []
        for record, stored in self._held:
            if count < len(record):
                break
            count -= len(record)
            waiting.append(stored)
        self._position = count
        self.written += len(waiting)
        self._forget(len(waiting))
        for stored in waiting:
            if stored is not None:
                stored.release()

    def _collect(self) -> None:
        for _ in range(len(self._new)):
            self._collected += 1  # first, so that `accepted` never misses a record
            try:
                self._held.append(self._new.popleft())
            except IndexError:  # its caller has taken it back
                self._collected -= 1

    def _forget(self, count: int) -> None:
        size = sum(len(record) for record, _ in self._held[:count])
        del self._held[:count]
        self._settled += count
        self._bytes -= size
        if not (self._new or self._held):  # callers that race can lose one of their additions
            self._bytes = 0


if not TYPE_CHECKING and not os.environ.get("ASYNCLOG_PURE_PYTHON"):
    with contextlib.suppress(ImportError):
        from asynclog import _native

        Appender, StepState = _native.Appender, _native.StepState

IS_COMPILED = Appender.__module__ != __name__
