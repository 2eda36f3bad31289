"""Where framed records go."""

from __future__ import annotations

import abc
import errno
import math
import sys
import threading
from collections import Counter
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

from asynclog._core.records import Chunk
from asynclog._core.side_files import Folder
from asynclog._util.pending_warnings import PendingWarnings

if TYPE_CHECKING:
    from asynclog._core.file import AppendFile

# How long `close` keeps trying after errors that need a person. Windows also says "permission
# denied" while a virus scanner or an indexer holds the file, which passes.
_PATIENCE = {
    errno.EACCES: 1.0,
    **dict.fromkeys(
        (errno.EEXIST, errno.EISDIR, errno.ENAMETOOLONG, errno.ENOTDIR, errno.EPERM), 0.0
    ),
}


class Tally:
    """A count that any thread can add to without a lock: each has an entry of its own."""

    def __init__(self) -> None:
        self._by_thread: Counter[int] = Counter()

    def add(self) -> None:
        self._by_thread[threading.get_ident()] += 1

    def total(self) -> int:
        return sum(self._by_thread.copy().values())


class Status:
    """What a sink, the sinks that it wraps and their threads report to the core."""

    def __init__(self) -> None:
        self.warnings = PendingWarnings()
        self.errors = Tally()
        # When storage last took new bytes, on the monotonic clock. Repeated work does not count.
        self.progress_at = 0.0
        self.delivered_at = 0.0  # when a file was last sent on from there


class Sink(abc.ABC):
    """Storage that may block and may fail with `OSError`.

    Only the worker calls it, except where a method says otherwise.
    """

    noun = "record"  # for messages
    is_local = False  # whether a small write is a plain system call, which takes microseconds
    can_recover = True  # whether a retry may succeed after a failed write
    needs_loop = False  # whether a write runs on an event loop, which must then not wait for it

    def __init__(self, status: Status | None = None) -> None:
        self.status = status or Status()

    @property
    def path(self) -> Path | None:
        """The current file, if there is one. Safe from any thread."""
        return None

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """What messages call it. Safe from any thread."""

    @property
    def folder(self) -> Folder | None:
        """Where files can be stored beside the records, if anywhere."""
        return None

    def open(self) -> None:
        """Get ready for the first write."""

    def check(self) -> None:
        """Find out early whether storage is usable, without making a file if that can wait."""
        self.open()

    def room(self) -> int:
        """The next chunk should end with the first record that reaches this many bytes."""
        return sys.maxsize

    @abc.abstractmethod
    def write(self, chunk: Chunk) -> None:
        """Store the chunk from its position on. After an error, the next call brings it again."""

    def discard(self, chunk: Chunk) -> bool:
        """Take back the stored part of a record that does not fit. Returns whether it could."""
        return False

    def lend(self) -> AppendFile | None:
        """The open file, if callers may append to it until the worker's next call."""
        return None

    def sync(self) -> None:
        """Make what was written survive a power loss. Also called after `close`."""

    def deliver(self) -> Future[None] | None:
        """Send on what is only stored on the way. A future says that the work goes on elsewhere."""
        return None

    def run_timer(self, now: float) -> float:
        """Do what is due by now, and say when to be called again, on the monotonic clock."""
        return math.inf

    def release(self) -> None:
        """Leave a finished file, as the process is ending. More records may still come."""

    def close(self) -> None:
        """Finish and let go of every resource, even when that fails."""
        self.release()

    def abort(self) -> str:
        """Stop waiting for storage, and say what remains where. Called from any thread."""
        return ""

    def patience(self, error: OSError) -> float:
        """For how many seconds more attempts may be of use. Safe from any thread."""
        return _PATIENCE.get(error.errno or 0, math.inf) if self.can_recover else 0.0

    def on_first_call(self) -> None:
        """Called on the thread of the writer's first caller."""

    def disown(self) -> None:
        """In a forked child: let go of the parent's file, without touching it."""


class NoSink(Sink):
    """For a writer that accepts no record."""

    name = "nowhere"

    def write(self, chunk: Chunk) -> None:
        raise AssertionError("this writer queues nothing")


class SinkWrapper(Sink):
    """Changes what is written, and passes all else on. It does not lend the file to callers."""

    def __init__(self, inner: Sink) -> None:
        super().__init__(inner.status)
        self.inner = inner
        self.noun, self.is_local = inner.noun, inner.is_local
        self.can_recover, self.needs_loop = inner.can_recover, inner.needs_loop

    @property
    def path(self) -> Path | None:
        return self.inner.path

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def folder(self) -> Folder | None:
        return self.inner.folder

    def open(self) -> None:
        self.inner.open()

    def check(self) -> None:
        self.inner.check()

    def room(self) -> int:
        return self.inner.room()

    def sync(self) -> None:
        self.inner.sync()

    def deliver(self) -> Future[None] | None:
        return self.inner.deliver()

    def run_timer(self, now: float) -> float:
        return self.inner.run_timer(now)

    def release(self) -> None:
        self.inner.release()

    def close(self) -> None:
        self.inner.close()

    def abort(self) -> str:
        return self.inner.abort()

    def patience(self, error: OSError) -> float:
        return self.inner.patience(error)

    def on_first_call(self) -> None:
        self.inner.on_first_call()

    def disown(self) -> None:
        self.inner.disown()
