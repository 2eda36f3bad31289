"""Where every format gets its bytes: in order from a path or a stream, or by position."""

from __future__ import annotations

import inspect
import io
import os
import stat
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, Protocol, TypeAlias

from asynclog._formats.compression import AutoDecompressor
from asynclog._formats.signatures import HEAD_BYTES, detect_compression
from asynclog._io.streams import ClosedOnExit, StrPath, is_plain_file, stream_name
from asynclog._io.urls import local_path
from asynclog.errors import InvalidValueError

CHUNK_BYTES = 1 << 20  # hides the cost of a call or a thread hop, and still fits the cache


class Readable(Protocol):
    """A blocking binary stream to read from."""

    def read(self, size: int, /) -> bytes: ...


Source: TypeAlias = StrPath | Readable


def check_chunk(chunk: object, name: str) -> bytes:
    """What a user's stream returned from `read`, as bytes; or an error that names the stream."""
    if not isinstance(chunk, bytes | bytearray | memoryview):
        raise InvalidValueError(
            f"{name}: read() returned {type(chunk).__name__}, expected bytes from a binary stream"
        )
    return bytes(chunk)


def file_size(descriptor: int) -> int | None:
    """The present size of a regular file, and None for a pipe or a device."""
    status = os.fstat(descriptor)
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def require_uncompressed(name: str, head: bytes, advice: str = "decompress it first") -> None:
    compression = detect_compression(head)
    if compression:
        raise InvalidValueError(
            f"{name} is compressed with {compression}, and access by position needs an "
            f"uncompressed file: {advice}"
        )


class ByteSource(ClosedOnExit):
    """The bytes of a path or a binary stream, in order. It closes only a file that it opened."""

    def __init__(self, source: Source) -> None:
        self._stream: Any = source
        self._owns_stream = isinstance(source, str | os.PathLike)
        if isinstance(source, str | os.PathLike):
            self._stream = io.FileIO(local_path(source))
        elif not hasattr(source, "read"):
            raise InvalidValueError(
                f"expected a path or a binary stream, got {type(source).__name__}"
            )
        self.name = stream_name(self._stream)
        if isinstance(source, io.TextIOBase):
            raise InvalidValueError(f"{self.name} is open as text: open it with mode 'rb'")
        if inspect.iscoroutinefunction(self._stream.read):
            raise InvalidValueError(f"{self.name} is an async stream: use the async reader")
        # `read1` returns what a pipe has now, where `read` would wait for a whole chunk.
        is_buffered = isinstance(source, io.BufferedReader)
        self._read = self._stream.read1 if is_buffered else self._stream.read
        self._peeked = b""

    def read(self, size: int = CHUNK_BYTES) -> bytes:
        """Up to `size` bytes. Empty only at the end."""
        data = self._peeked or check_chunk(self._read(size), self.name)
        self._peeked = data[size:]
        return data[:size]

    def decompress(self) -> None:
        """Once `peek` has shown that the source is compressed, make `read` give its content."""
        read, head, self._peeked = self._read, self._peeked, b""
        rest = iter(lambda: check_chunk(read(CHUNK_BYTES), self.name), b"")
        pieces = AutoDecompressor(self.name).feed_all(chain([head], rest))
        self._read = lambda size: next(pieces, b"")

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, which stay unread."""
        data = self.read_exact(size)
        self._peeked = data + self._peeked
        return data

    def read_exact(self, size: int) -> bytes:
        """`size` bytes. Fewer only at the end."""
        data = b""
        while len(data) < size and (more := self.read(size - len(data))):
            data += more
        return data

    def read_into(self, buffer: memoryview) -> int:
        """Fill `buffer` from a source whose size is known, and say how much was there."""
        peeked = self.read(len(buffer)) if self._peeked else b""
        filled = len(peeked)
        buffer[:filled] = peeked
        while filled < len(buffer) and (count := self._stream.readinto(buffer[filled:])):
            filled += count
        return filled

    def chunks(self) -> Iterator[bytes]:
        return iter(self.read, b"")

    def remaining(self) -> int | None:
        """How many bytes are unread, if that is known without reading them."""
        size = file_size(self._stream.fileno()) if is_plain_file(self._stream) else None
        return None if size is None else size - self._stream.tell() + len(self._peeked)

    def close(self) -> None:
        if self._owns_stream:
            self._stream.close()


class PositionalFile:
    """A file read by offset. With no cursor to share, threads and forks can all use one."""

    read_at: Callable[[int, int], bytes]
    """Takes a size and an offset, as `os.pread` does."""

    def __init__(self, path: StrPath) -> None:
        self.name = local_path(path)
        self.absolute_path = os.path.abspath(self.name)
        self._file = io.FileIO(self.name)
        # Programs written for mxnet seldom close a reader, so do it for them without a warning.
        weakref.finalize(self, self._file.close).atexit = False
        if hasattr(os, "pread"):
            self.read_at = partial(os.pread, self._file.fileno())
        else:
            self.read_at = partial(_seek_and_read, self._file, threading.Lock())

    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def head(self) -> bytes:
        return self.read_at(HEAD_BYTES, 0)

    def close(self) -> None:
        # The system reuses the descriptor's number, so a late read must not reach it.
        self.read_at = partial(_refuse_read, self.name)
        self._file.close()


def _seek_and_read(file: io.FileIO, lock: threading.Lock, size: int, offset: int) -> bytes:
    """For Windows, which has no `pread`, and no `fork` to share the cursor either."""
    with lock:
        file.seek(offset)
        return file.read(size)


def _refuse_read(name: str, size: int, offset: int) -> bytes:
    raise InvalidValueError(f"{name} is closed")
