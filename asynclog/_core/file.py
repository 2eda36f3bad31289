"""Local files, which are only ever appended to."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import stat
from pathlib import Path
from time import monotonic
from typing import Literal

from asynclog._core.records import Chunk
from asynclog._core.sink import Sink, Status
from asynclog._io.durability import fsync, fsync_path, make_directories

NO_ROOM = frozenset((errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
# The descriptor will never work again: the server has lost the file, the mount was restarted, or
# it is an object store's, where a finished file takes no more bytes.
_BAD_DESCRIPTOR = frozenset(
    (errno.ESTALE, errno.EBADF, errno.ENOTCONN, errno.ENODEV, errno.ENOENT, errno.EPERM)
)


class BrokenFileError(OSError):
    """The file's descriptor has gone bad and is closed. Another write opens the file again."""


class AppendFile:
    """Owns one file's descriptor, and knows how many bytes it has stored there."""

    def __init__(self, path: Path, mode: Literal["a", "w", "x"], status: Status) -> None:
        self._stream: io.FileIO | None = io.FileIO(path, mode)
        self._identity = os.fstat(self._stream.fileno())
        if self._identity.st_size:
            self._stream.close()
            raise FileExistsError(errno.EEXIST, "the file already holds data", str(path))
        self._status = status
        self.path = path
        self.size = 0
        self.is_regular = stat.S_ISREG(self._identity.st_mode)
        self.was_synced = False  # since the last write

    def fileno(self) -> int:
        """The descriptor, which is opened again if it was released."""
        if self._stream is None:
            flags = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
            stream = io.FileIO(os.open(self.path, flags), "a")
            if self.is_regular and (found := stream.tell()) != self.size:
                stream.close()
                reason = f"the file has {found:,} bytes, but {self.size:,} were written"
                raise OSError(errno.ESTALE, reason)
            self._stream = stream
        return self._stream.fileno()

    def write(self, chunk: Chunk) -> None:
        try:
            descriptor = self.fileno()
            while chunk.position < chunk.size:
                count = os.write(descriptor, chunk.slice_at(chunk.position))
                if not count:
                    raise OSError(errno.EIO, "storage took no bytes")
                self.size += count
                self.was_synced = False
                if chunk.advance(count):
                    self._status.progress_at = monotonic()
        except OSError as error:
            # On Mountpoint for S3, a sync ends the file, and the next write fails in several ways.
            if error.errno in _BAD_DESCRIPTOR or (self.was_synced and error.errno not in NO_ROOM):
                self.drop()
                raise BrokenFileError(error.errno, error.strerror) from error
            raise

    def truncate(self, size: int) -> None:
        os.ftruncate(self.fileno(), size)
        self.size = os.lseek(self.fileno(), size, os.SEEK_SET)

    def is_in_place(self) -> bool:
        """Whether the path still leads to this file."""
        try:
            return os.path.samestat(os.stat(self.path), self._identity)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError:  # the process has dropped its privileges, say; the file is still open
            return True

    def sync(self) -> None:
        if self._stream is not None:
            fsync(self._stream.fileno())
        elif self.is_regular:
            fsync_path(self.path)
        self.was_synced = True

    def release(self) -> None:
        """Close the descriptor. Some mounts report a failed write only now."""
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()

    def drop(self) -> None:
        """Close a descriptor whose errors no longer matter."""
        with contextlib.suppress(OSError):
            self.release()


class FileSink(Sink):
    """Replaces the file at `path`. Owns that file, and the directories that are not yet synced."""

    is_local = True

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._file: AppendFile | None = None
        self._unsynced: list[Path] = []

    @property
    def path(self) -> Path | None:
        return None if self._file is None else self._path

    @property
    def name(self) -> str:
        return str(self._path)

    def open(self) -> None:
        self._opened()

    def write(self, chunk: Chunk) -> None:
        try:
            self._opened().write(chunk)
        except BrokenFileError:
            self._opened().write(chunk)

    def lend(self) -> AppendFile | None:
        return self._file

    def sync(self) -> None:
        if self._file is not None:
            self._file.sync()
        while self._unsynced:
            fsync_path(self._unsynced[-1])
            self._unsynced.pop()

    def release(self) -> None:
        if self._file is not None and self._file.is_regular:
            self._file.release()

    def close(self) -> None:
        if self._file is not None:
            self._file.release()

    def disown(self) -> None:
        if self._file is not None:
            self._file.drop()

    def _opened(self) -> AppendFile:
        if self._file is None:
            self._unsynced += make_directories(self._path.parent)
            self._file = AppendFile(self._path, "w", self.status)
        return self._file
