"""Writing to a blocking binary stream so that no byte goes out twice."""

from __future__ import annotations

import errno
import inspect
import io
from typing import Any, Protocol

from asynclog.errors import InvalidValueError


class Writable(Protocol):
    """A binary stream to write to."""

    def write(self, data: bytes, /) -> object: ...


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
    """Owns the bytes that a stream has yet to take, and whether it has failed for good.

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
