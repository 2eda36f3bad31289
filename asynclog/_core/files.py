"""Local files, which are only ever appended to: one for a dataset, or a folder's series."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import stat
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from time import monotonic
from typing import Literal, Protocol

from asynclog._core import side_files
from asynclog._core.records import Chunk
from asynclog._core.sink import Sink, Status
from asynclog._core.worker import WriterFamily
from asynclog._io.durability import fsync, fsync_path, make_directories, temporary_name

NO_ROOM = frozenset((errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
# The descriptor will never work again: the server has lost the file, the mount was restarted, or
# it is an object store's, where a finished file takes no more bytes.
_BAD_DESCRIPTOR = frozenset(
    (errno.ESTALE, errno.EBADF, errno.ENOTCONN, errno.ENODEV, errno.ENOENT, errno.EPERM)
)
# Dropping a record is worth it if its stored part frees this much. Less means a full disk.
_WORTH_FREEING_BYTES = 16 * 2**10
_GONE, _CHANGED = "was deleted or moved", "was truncated or overwritten"


class BrokenFileError(OSError):
    """The file's descriptor has gone bad and is closed. Another write opens the file again."""


def _open_to_append(path: str, flags: int) -> int:
    # Without `O_APPEND`, a write to a file that somebody has truncated would leave a hole.
    return os.open(path, flags | os.O_APPEND, 0o666)


class AppendFile:
    """A new or empty file, and how many bytes we have stored in it."""

    def __init__(self, path: Path, mode: Literal["a", "w", "x"], status: Status) -> None:
        self._stream: io.FileIO | None = io.FileIO(path, mode, opener=_open_to_append)
        self._identity = os.fstat(self._stream.fileno())
        if self._identity.st_size:
            self._stream.close()
            raise FileExistsError(errno.EEXIST, "the file already holds data", str(path))
        self._status = status
        self.path = path
        self.size = 0
        self.is_regular = stat.S_ISREG(self._identity.st_mode)
        self.was_synced = False  # since the last write

    @property
    def is_open_and_regular(self) -> bool:
        return self.is_regular and self._stream is not None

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
                self.note_size(self.size + count)
                if chunk.advance(count):
                    self._status.progress_at = monotonic()
        except OSError as error:
            # On Mountpoint for S3, a sync ends the file, and the next write fails in several ways.
            if error.errno in _BAD_DESCRIPTOR or (self.was_synced and error.errno not in NO_ROOM):
                self.drop()
                raise BrokenFileError(error.errno, error.strerror) from error
            raise

    def note_size(self, size: int) -> None:
        """Call after a write, be it the appender's."""
        if size != self.size:
            self.size = size
            self.was_synced = False

    def truncate(self, size: int) -> None:
        os.ftruncate(self.fileno(), size)
        self.size = size

    def damage(self) -> str | None:
        """What somebody else has done to the file, if anything."""
        try:
            found = os.stat(self.path)
            if not os.path.samestat(found, self._identity):
                return _GONE
            if self.is_regular and found.st_size != self.size and self._stream is not None:
                found = os.fstat(self._stream.fileno())  # by name, some systems give a stale size
        except (FileNotFoundError, NotADirectoryError):
            return _GONE
        except OSError:  # the process has dropped its privileges, say; the file is still open
            return None
        return _CHANGED if self.is_regular and found.st_size != self.size else None

    def was_only_moved(self) -> bool:
        """Whether the open file is whole, and still has a name somewhere."""
        found = os.fstat(self.fileno())
        return found.st_nlink > 0 and found.st_size == self.size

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
    """Replaces the file at `path`. A dataset is of use only whole, so damage to it is an error."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._file: AppendFile | None = None
        self._unsynced: list[Path] = []  # directories

    @property
    def path(self) -> Path | None:
        return None if self._file is None else self._path

    @property
    def name(self) -> str:
        return str(self._path)

    def open(self) -> None:
        self._opened()

    def write(self, chunk: Chunk) -> None:
        self._check_whole()
        try:
            self._opened().write(chunk)
        except BrokenFileError:
            self._opened().write(chunk)

    def open_file(self) -> AppendFile | None:
        file = self._file
        return file if file is not None and file.is_open_and_regular else None

    def sync(self) -> None:
        if self._file is not None:
            self._file.sync()
        while self._unsynced:
            fsync_path(self._unsynced[-1])
            self._unsynced.pop()

    def deliver(self, *, is_final: bool) -> None:
        self._check_whole()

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

    def _check_whole(self) -> None:
        file = self._file
        if file is None or not file.is_open_and_regular:
            return
        damage = file.damage()
        if damage is not None and not file.was_only_moved():
            self.status.has_failed_for_good = True
            number = errno.ENOENT if damage is _GONE else errno.EIO
            raise OSError(number, f"the file {damage} while in use, and its records with it")


class FileSeries(Protocol):
    """What a folder's files are called, and what each starts with. Only the worker calls it."""

    fixed_name: str  # if there is only one file, which is made again when it is deleted

    def claim(self, directory: Path, status: Status) -> Path:
        """Called before anything is made in `directory`. Gives the one to use from now on."""

    def create(self, directory: Path, status: Status) -> AppendFile:
        """Make the next file."""

    def preamble(self, *, is_first: bool) -> bytes:
        """The framed records that a file starts with."""

    def delete_old_files(self, status: Status) -> list[Path]:
        """Called once the latest file has its preamble. Gives those that are gone."""

    def close(self, status: Status) -> None:
        """Give up the claim."""

    def disown(self) -> None:
        """In a forked child: let go of the parent's claim, without ending it."""


class FolderSink(Sink):
    """A series of record files, and other files beside them.

    Each file is finished before the next is made, and `on_finished` is told of it.
    """

    noun = "event"

    def __init__(
        self,
        directory: Path,
        max_file_bytes: int | None,
        on_finished: Callable[[AppendFile], None] = lambda _: None,
        *,
        series: FileSeries,
        family: WriterFamily,
    ) -> None:
        super().__init__()
        self.directory = directory
        self._max_file_bytes = int(min(max_file_bytes or sys.maxsize, sys.maxsize))
        self._on_finished = on_finished
        self._series = series
        self._family = family
        self._file: AppendFile | None = None
        self._path: Path | None = None
        self._preamble = Chunk()
        self._unsynced: set[Path] = set()  # finished files and changed directories

    @property
    def path(self) -> Path | None:
        return self._path

    @property
    def name(self) -> str:
        return str(self._path or self.directory / self._series.fixed_name)

    @property
    def folder(self) -> side_files.Folder:
        return self

    @property
    def file_size(self) -> int | None:
        """That of the current file, or None between two files."""
        return None if self._file is None else self._file.size

    def check(self) -> None:
        if self._series.fixed_name:
            return self.open()
        self._unsynced.update(make_directories(self.directory))
        # A folder needs the same permission as a file, and an object store's mount can remove it.
        probe = self.directory / temporary_name()
        os.mkdir(probe)
        with contextlib.suppress(OSError):
            probe.rmdir()

    def claim(self) -> Path:
        """Make the directory, and settle which one this writer uses."""
        self._unsynced.update(make_directories(self.directory))
        self.directory = self._series.claim(self.directory, self.status)
        self._unsynced.add(self.directory)
        return self.directory

    def open(self) -> None:
        self._append(Chunk())

    def room(self) -> int:
        if self._file is not None:
            return self._limit(self._preamble.size) - self._file.size
        if self._max_file_bytes == sys.maxsize:
            return sys.maxsize
        size = len(self._series.preamble(is_first=self._path is None))
        return self._limit(size) - size

    def write(self, chunk: Chunk) -> None:
        self._leave_damaged_file()
        try:
            file = self._append(chunk)
        except BrokenFileError as error:
            self._leave_broken_file(error)
            file = self._append(chunk)
        if self.room() <= 0:
            self.finish_file()
        elif not self._family.may_keep_open(self):
            self._release_with_warning(file)

    def discard(self, chunk: Chunk) -> bool:
        file = self._file
        if file is None or not file.is_regular or chunk.position < _WORTH_FREEING_BYTES:
            return False
        file.truncate(file.size - chunk.position)
        self.finish_file()  # a live TensorBoard has read the part that is gone
        return True

    def open_file(self) -> AppendFile | None:
        file = self._file
        has_preamble = self._preamble.position == self._preamble.size
        return file if file is not None and has_preamble and file.is_open_and_regular else None

    def finish_file(self) -> None:
        file = self._file
        if file is not None and not self._series.fixed_name:
            self._file = None
            self._unsynced.add(file.path)
            self._release_with_warning(file)
            self._on_finished(file)

    def read_file(self, name: str) -> bytes | None:
        try:
            return (self.claim() / name).read_bytes()
        except FileNotFoundError:
            return None

    def write_files(self, files: Mapping[str, bytes], *, is_retry: bool) -> None:
        def note_progress() -> None:
            if not is_retry:
                self.status.progress_at = monotonic()

        changed = side_files.write_all(self.claim(), files, note_progress)
        self._unsynced.update(changed)

    def is_usable(self) -> bool:
        return side_files.has_room(self.directory)

    def sync(self) -> None:
        if self._file is not None:
            self._file.sync()
        for path in list(self._unsynced):
            fsync_path(path)
            self._unsynced.remove(path)

    def forget_unsynced(self) -> None:
        self._unsynced.clear()

    def release(self) -> None:
        if self._file is not None and self._file.is_regular:
            self._file.release()

    def close(self) -> None:
        self._family.note_closed(self)
        try:
            if self._file is not None:
                self._file.release()
        finally:
            self._series.close(self.status)

    def disown(self) -> None:
        self._family.note_closed(self)
        self._series.disown()
        if self._file is not None:
            self._file.drop()

    def _limit(self, preamble_size: int) -> int:
        """The size at which a file ends. A large preamble does not count, or it would fill each."""
        is_large = preamble_size > self._max_file_bytes / 2
        return self._max_file_bytes + (preamble_size if is_large else 0)

    def _append(self, chunk: Chunk) -> AppendFile:
        file = self._file
        if file is None:
            file = self._file = self._series.create(self.claim(), self.status)
            self._preamble = Chunk(self._series.preamble(is_first=self._path is None))
            self._path = file.path
            chunk.rewind()
        if self._preamble.position < self._preamble.size:
            file.write(self._preamble)
            self._unsynced.difference_update(self._series.delete_old_files(self.status))
        file.write(chunk)
        return file

    def _leave_damaged_file(self) -> None:
        file = self._file
        if file is not None and (damage := file.damage()):
            message = f"{file.path} {damage} while in use; the log goes on in a new file"
            self.status.warnings.add((damage, file.path), message)
            file.drop()
            self._file = None

    def _leave_broken_file(self, error: BrokenFileError) -> None:
        """Go on in a new file where there can be one. Otherwise the next write reopens this one."""
        file = self._file
        if file is None:
            raise error
        self._leave_damaged_file()
        # A file that has taken no event yet would only be followed by another like it.
        is_used = file.size > self._preamble.size or file.was_synced
        if self._file is not None and not self._series.fixed_name and is_used:
            if not file.was_synced:
                message = f"{file.path} went bad ({error}); the log goes on in a new file"
                self.status.warnings.add("broken", message)
            self.finish_file()

    def _release_with_warning(self, file: AppendFile) -> None:
        try:
            file.release()
        except OSError as error:  # what it had taken cannot be written again
            self.status.count_error()
            message = f"closing {file.path} failed, so its last events may be missing: {error}"
            self.status.warnings.add(("close", error.errno), message, is_loss=True)
