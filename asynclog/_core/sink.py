"""Where framed records go."""

from __future__ import annotations

import abc
import errno
import math
import sys
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

from asynclog._core.records import Chunk
from asynclog._core.side_files import Folder
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.errors import WriteError

if TYPE_CHECKING:
    from asynclog._core.files import AppendFile

# How long `close` keeps trying after errors that need a person. Windows also says "permission
# denied" while a virus scanner or an indexer holds the file, which passes.
_PATIENCE = {
    errno.EACCES: 1.0,
    **dict.fromkeys((errno.EEXIST, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG), 0.0),
    **dict.fromkeys((errno.ENOTDIR, errno.EPERM, errno.EROFS), 0.0),
}


class Status:
    """What a sink and its threads report to the core. Any thread may read it."""

    def __init__(self) -> None:
        self.warnings = PendingWarnings()
        # When storage last took new bytes, on the monotonic clock. Repeated work does not count.
        self.progress_at = 0.0  # set by the worker
        self.delivered_at = 0.0  # when a file was last sent on from there; set by the uploader
        self.has_failed_for_good = False  # so that no retry can succeed; set by the worker
        self.errors = 0
        self._errors_lock = threading.Lock()  # between those two threads

    def count_error(self) -> None:
        with self._errors_lock:
            self.errors += 1


class Sink(abc.ABC):
    """Storage that may block and may fail with `OSError`.

    Only the worker calls it, except where a method says otherwise.
    """

    noun = "record"  # for messages
    works_at_close = False  # whether `close` needs the worker even if nothing was ever written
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

    def finish_file(self) -> None:
        """The next record starts a new file, where there can be several."""

    def open_file(self) -> AppendFile | None:
        """The current file, if the appender may add up to `room` bytes until the next call."""
        return None

    def sync(self) -> None:
        """Make what was written survive a power loss.

        It is also called after `close`, and while the appender has the file.
        """

    def deliver(self, *, is_final: bool) -> Future[None] | None:
        """Send on what is only stored on the way. A future says that the work goes on elsewhere.

        `is_final` tells `close` and exit from a durable flush.
        """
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
        return 0.0 if self.status.has_failed_for_good else _PATIENCE.get(error.errno or 0, math.inf)

    def write_error(self, cause: OSError, consequence: str) -> WriteError:
        """The error that callers get. Safe from any thread."""
        reason = cause.strerror or str(cause) or type(cause).__name__
        error = WriteError(cause.errno or errno.EIO, f"{reason}; {consequence}", self.name)
        error.__cause__ = cause
        return error

    def on_first_call(self) -> None:
        """Called on the thread of the writer's first caller."""

    def disown(self) -> None:
        """In a forked child: let go of the parent's file, without touching it."""


class NoSink(Sink):
    """For a writer that accepts no record."""

    name = "nowhere"

    def write(self, chunk: Chunk) -> None:
        raise AssertionError("this writer queues nothing")
