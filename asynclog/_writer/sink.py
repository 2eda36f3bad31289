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

from asynclog._util.pending_warnings import PendingWarnings
from asynclog._writer.records import Chunk

if TYPE_CHECKING:
    from asynclog._writer.file import AppendFile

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


class Sink(abc.ABC):
    """Storage that may block and may fail with `OSError`.

    Only the worker calls it, except where a method says otherwise.
    """

    noun = "record"  # for messages
    is_local = False  # whether a small write is a plain system call, which takes microseconds
    can_recover = True  # whether a retry may succeed after a failed write
    needs_loop = False  # whether a write runs on an event loop, which must then not wait for it
    next_deadline = math.inf  # when to call `on_deadline`, on the monotonic clock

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

    def on_deadline(self) -> None:
        """Do what was due at `next_deadline`."""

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

    def for_child(self) -> Sink | None:
        """In a forked child: let go of the parent's file, and give the child's sink, if any."""
        return None


class NoSink(Sink):
    """For a writer that accepts no record."""

    name = "nowhere"

    def write(self, chunk: Chunk) -> None:
        raise AssertionError("this writer queues nothing")

    def for_child(self) -> Sink:
        return NoSink()
