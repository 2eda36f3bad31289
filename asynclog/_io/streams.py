"""Writing to a path or a blocking stream on the caller's thread, so that no byte goes out twice.

When storage fails, the bytes stay in the buffer, and the next write, flush or close carries on
where it stopped. Only a stream that does not say how many bytes it took fails for good.
"""

from __future__ import annotations

import errno
import inspect
import io
import os
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, Protocol, TypeAlias

from typing_extensions import Self

from asynclog._formats.compression import Compressor
from asynclog._io.durability import fsync, fsync_path
from asynclog._io.urls import local_path
from asynclog.errors import InvalidValueError, WriteError, WriterClosedError

StrPath: TypeAlias = str | os.PathLike[str]

_BUFFER_BYTES = 256 << 10  # makes system calls rare, and still fits the cache


class Writable(Protocol):
    """A binary stream to write to."""

    def write(self, data: bytes, /) -> object: ...


class ClosedOnExit:
    """Makes a class a context manager that calls its `close` at the end of the block."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def close_if_forgotten(owner: object, close: Callable[[], object]) -> None:
    """Call `close`, which must not refer to `owner`, once that is collected or the process ends."""
    finalizer = weakref.finalize(owner, close)
    # A forked worker of `multiprocessing` skips `atexit`, and runs only that package's own hooks.
    hooks = sys.modules.get("multiprocessing.util")
    if hooks is not None:
        hooks.Finalize(owner, finalizer, exitpriority=0)


def stream_name(stream: object) -> str:
    """What errors call a stream."""
    name = getattr(stream, "name", None)
    return os.fsdecode(name) if name and isinstance(name, str | os.PathLike) else "<stream>"


def is_plain_file(stream: object) -> bool:
    """Whether the stream gives its descriptor's own bytes. A `GzipFile` has a `fileno` too."""
    return isinstance(getattr(stream, "raw", stream), io.FileIO)


def as_os_error(error: BaseException) -> OSError:
    """Streams and file systems of other libraries fail with errors of every class."""
    if isinstance(error, OSError):
        return error
    wrapped = OSError(errno.EIO, f"{type(error).__name__}: {error}")
    wrapped.__cause__ = error
    return wrapped


def check_binary_stream(stream: object) -> None:
    kind = type(stream).__name__
    if not callable(getattr(stream, "write", None)):
        raise InvalidValueError(f"expected a path or a binary stream; {kind} has no write method")
    if isinstance(stream, io.TextIOBase) or isinstance(getattr(stream, "encoding", 0), str):
        raise InvalidValueError(f"the {kind} takes text; open it as a binary stream")


def bytes_taken(stream: object, result: object, offered: int) -> int:
    """What the result of a stream's `write` means. Only an `int` is a count."""
    if type(result) is not int and not isinstance(stream, io.RawIOBase):
        return offered
    if not result:
        raise BlockingIOError(errno.EAGAIN, "the stream took no bytes")
    return result if type(result) is int else offered


class StreamOutput:
    """Gives a stream its bytes, and keeps those that it has not taken yet.

    A raw stream says how much it took, so writing can go on after its errors. Any other stream
    that fails stays failed: nobody knows how much of the last write it took.
    """

    def __init__(self, stream: Any) -> None:
        check_binary_stream(stream)
        if inspect.iscoroutinefunction(stream.write) or hasattr(stream, "drain"):
            raise InvalidValueError(
                f"the {type(stream).__name__} stream is asynchronous; use the async writer"
            )
        self._stream = stream
        self._results: list[object] = []  # what `write` returned, until `unwritten` is trimmed
        self._offered = 0  # the size of that write
        self._is_writing = False
        self.unwritten = b""
        self.failure: OSError | None = None

    def write_out(self, *, flush: bool) -> None:
        """Give the stream `unwritten`, to which the owner may add at any time."""
        if self._is_writing:  # the interrupted call would write the same bytes again
            raise RuntimeError("a signal handler cannot use a writer that it has interrupted")
        try:
            self._is_writing = True
            self._write_out(flush)
        finally:
            self._is_writing = False

    def _write_out(self, flush: bool) -> None:
        if self.failure is not None:
            raise self.failure.with_traceback(None)
        stream = self._stream
        try:
            while self.unwritten:
                if not self._results:
                    self._offered = len(self.unwritten)
                    # One C call writes and keeps the result, so Ctrl-C cannot come in between.
                    self._results.extend(map(stream.write, [self.unwritten]))
                try:
                    count = bytes_taken(stream, self._results[0], self._offered)
                except BlockingIOError:
                    self._results = []
                    raise
                self.unwritten, self._results = self.unwritten[count:], []
        except BaseException as error:
            if not (self._results or isinstance(stream, io.RawIOBase)):
                self.failure = as_os_error(error)
            raise
        if flush and hasattr(stream, "flush"):
            try:
                stream.flush()
            except Exception as error:
                if not isinstance(stream, io.RawIOBase):
                    self.failure = as_os_error(error)
                raise


class BufferedOutput:
    """Bytes on their way to a path or a stream. The caller does the locking."""

    def __init__(self, target: StrPath | Writable, compression: str | None = None) -> None:
        self._compressor = Compressor(compression) if compression else None
        self._stream: Any = target
        self._unsynced_folder: Path | None = None
        self._owns_stream = isinstance(target, str | os.PathLike)
        if isinstance(target, str | os.PathLike):
            self._stream = io.FileIO(local_path(target), "w")
            self._unsynced_folder = Path(os.path.realpath(self._stream.name)).parent
        self._output = StreamOutput(self._stream)
        self.name = stream_name(self._stream)
        self.position = 0  # counts bytes before compression
        self._pieces: list[bytes] = []
        self._spill_at = _BUFFER_BYTES
        self._owner_pid: int | None = os.getpid()  # None once closed

    def add(self, data: bytes) -> bool:
        """Take `data` without any I/O, and say whether it is time to `spill`."""
        if self._owner_pid != os.getpid():
            self._raise_closed()
        self._pieces.append(data)
        self.position += len(data)
        return self.position >= self._spill_at

    def spill(self) -> None:
        """Write the buffer out, without flushing the compressor or the stream."""
        self._collect()
        self._write(flush=False)
        self._spill_at = self.position + _BUFFER_BYTES

    def flush(self) -> None:
        if self._owner_pid != os.getpid():
            self._raise_closed()
        self._collect()
        if self._compressor:
            self._output.unwritten += self._compressor.flush()
        self._write(flush=True)

    def sync(self) -> None:
        """Make what was flushed survive a power loss, if the stream is a file."""
        try:
            if is_plain_file(self._stream):
                fsync(self._stream.fileno())
            if self._unsynced_folder:  # a new file's name lasts only once its folder is synced
                fsync_path(self._unsynced_folder)
                self._unsynced_folder = None
        except OSError as error:
            raise WriteError(error.errno or errno.EIO, error.strerror, self.name) from error

    def close(self) -> None:
        """Does nothing in a forked child, whose buffer is a copy of what the parent will write."""
        if self._owner_pid != os.getpid():
            return
        self._owner_pid = None
        try:
            self._collect()
            if self._compressor:
                self._output.unwritten += self._compressor.finish()
            self._write(flush=True)
        finally:
            if self._owns_stream:
                self._stream.close()

    def _collect(self) -> None:
        data, output = b"".join(self._pieces), self._output
        if self._compressor and output.failure is None:
            # If Ctrl-C lands here, the compressor's output is lost and the stream has a gap.
            # So mark the stream as failed until the output is in hand.
            output.failure = OSError(errno.EINTR, "compression was interrupted")
            data = self._compressor.compress(data)
            output.failure = None
        output.unwritten, self._pieces = output.unwritten + data, []

    def _write(self, *, flush: bool) -> None:
        try:
            self._output.write_out(flush=flush)
        except OSError as error:
            count = f"{len(self._output.unwritten):,} bytes"
            if self._output.failure is not None:
                fate = "the stream has failed for good, and its last records may be lost"
            elif self._owner_pid is None:
                fate = f"{count} were lost"
            else:
                fate = f"{count} are kept for the next attempt"
            reason = f"{error.strerror or error}; {fate}"
            raise WriteError(error.errno or errno.EIO, reason, self.name) from error

    def _raise_closed(self) -> NoReturn:
        state = "is closed" if self._owner_pid is None else "belongs to the process that opened it"
        raise WriterClosedError(f"the writer of {self.name} {state}")
