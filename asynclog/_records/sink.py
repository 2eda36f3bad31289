"""Where framed records go."""

from __future__ import annotations

import abc
import contextlib
import errno
import math
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from asynclog._records.notices import Notices

# Large chunks go out in slices, so that slow storage can be told from stalled storage.
SLICE_BYTES = 2**20

# These need a person, so `close` does not spend its timeout on them.
_LASTING_ERRORS = frozenset(
    (errno.EACCES, errno.EEXIST, errno.EISDIR, errno.ENAMETOOLONG, errno.ENOTDIR, errno.EPERM)
)


class Sink(abc.ABC):
    """Storage that may block and may fail with `OSError`.

    Only the worker thread calls it, except where a method says otherwise.
    """

    noun = "record"  # for messages
    needs_threads = False  # besides the one that calls it

    def __init__(self, name: str) -> None:
        self.name = name  # for messages
        self.path: Path | None = None  # the current file, if there is one
        self.notices = Notices()
        self.taken = 0  # bytes of the current chunk that storage has
        self.progress_at = 0.0  # when storage last took a byte, on the monotonic clock
        self.tick_at = math.inf  # when to call `tick`
        self.count_error: Callable[[], None] = lambda: None  # for failures on its own threads
        self.exiting = False  # whether the main thread has finished

    @abc.abstractmethod
    def write(self, chunk: bytes) -> None:
        """Store whole records.

        After an error the next call brings the same chunk, and the sink goes on from `taken`:
        that way half a record is only ever followed by its other half.
        """

    def prepare(self) -> None:
        """Find out early whether storage is usable."""

    def open(self) -> None:
        """Make the file now, even where `prepare` would leave that to the first write."""

    def room(self) -> int:
        """The next chunk should end with the first record that reaches this many bytes."""
        return sys.maxsize

    def sync(self) -> None:
        """Make what was written survive a power loss."""

    def make_durable(self) -> Future[None] | None:
        """Do all that a durable flush asks. A future says that the work goes on elsewhere."""
        self.sync()
        return None

    def tick(self) -> None:
        """Do what was due at `tick_at`."""

    def before_exit(self) -> Future[None] | None:
        """The process is ending, though more records may still come."""
        return None

    def close(self) -> None:
        """Finish and let go of every resource, even when that fails."""

    def is_lasting(self, error: OSError) -> bool:
        """Whether more attempts are of no use."""
        return error.errno in _LASTING_ERRORS

    def first_call(self) -> None:
        """Called on the thread of the writer's first caller."""

    def abandon(self) -> str:
        """Stop waiting for storage, and say what remains where. Called from any thread."""
        return ""

    def for_child(self) -> Sink | None:
        """Called in a forked child: let go of the parent's file; give the child's sink, if any."""
        return None


def fsync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # pipes and some mounts have none
            raise


def fsync_path(path: Path) -> None:
    """For a directory, or a file that is already closed."""
    # Gone means nothing to save, and Windows cannot open a directory.
    with contextlib.suppress(FileNotFoundError, PermissionError):
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            fsync(descriptor)
        finally:
            os.close(descriptor)


def as_os_error(error: BaseException) -> OSError:
    """Streams and file systems of other libraries fail with errors of every class."""
    if isinstance(error, OSError):
        return error
    wrapped = OSError(errno.EIO, f"{type(error).__name__}: {error}")
    wrapped.__cause__ = error
    return wrapped
