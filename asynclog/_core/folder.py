"""A local folder: a series of record files, and other files beside them."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from time import monotonic
from typing import Protocol

from asynclog._core import side_files
from asynclog._core.family import WriterFamily
from asynclog._core.file import AppendFile, BrokenFileError
from asynclog._core.records import Chunk
from asynclog._core.sink import Sink, Status
from asynclog._io.durability import fsync_path, make_directories

# Dropping a record is worth it if its stored part frees this much. Less means a full disk.
_WORTH_FREEING_BYTES = 16 * 2**10
# Checking that the file is still there takes at most one part in this many of the time. On a local
# disk that allows a check for every write; on a network mount, where it is a round trip, fewer.
_CHECK_SHARE = 5
_CHECK_SECONDS = 1.0  # the longest gap between two checks, and the most credit that they save up


class FileSeries(Protocol):
    """What a folder's files are called, and what each starts with."""

    fixed_name: str  # if there is only one file, which is made again when it is deleted

    def create(self, directory: Path, status: Status) -> AppendFile:
        """Make the next file."""

    def delete_old_files(self, status: Status) -> list[Path]:
        """Called once the latest file has its preamble. Gives those that are gone."""

    def preamble(self, *, is_first: bool) -> bytes:
        """The framed records that a file starts with."""


class FolderSink(Sink):
    """Owns the folder's current file, and the paths that are not yet synced.

    Each file is finished before the next is made, and `on_finished` is told of it.
    """

    noun = "event"
    is_local = True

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
        self._check_at = 0.0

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
        probe = self.directory / f".{os.urandom(8).hex()}.tmp"
        os.mkdir(probe)
        with contextlib.suppress(OSError):
            probe.rmdir()

    def open(self) -> None:
        self._append(Chunk())

    def room(self) -> int:
        if self._file is None and self._max_file_bytes < sys.maxsize:
            return self._max_file_bytes - len(self._series.preamble(is_first=self._path is None))
        return self._max_file_bytes - (self.file_size or 0)

    def write(self, chunk: Chunk) -> None:
        if self._file is not None and (now := monotonic()) >= self._check_at:
            self._leave_if_deleted(self._file)
            cost = _CHECK_SHARE * (monotonic() - now)
            credit_from = max(self._check_at, now - _CHECK_SECONDS)
            self._check_at = min(credit_from + cost, now + _CHECK_SECONDS)
        try:
            file = self._append(chunk)
        except BrokenFileError as error:
            self._leave_broken_file(error)
            file = self._append(chunk)
        if file.size >= self._max_file_bytes:
            self.finish_file()
        elif not self._family.may_keep_open(self):
            self._release_with_warning(file)

    def discard(self, chunk: Chunk) -> bool:
        file = self._file
        if file is None or not file.is_regular or chunk.position < _WORTH_FREEING_BYTES:
            return False
        file.truncate(file.size - chunk.position)
        if not self._series.fixed_name:  # a live TensorBoard has read the part that is gone
            self.finish_file()
        return True

    def lend(self) -> AppendFile | None:
        return self._file if self._preamble.position == self._preamble.size else None

    def finish_file(self) -> None:
        """The next write starts a new file."""
        file, self._file = self._file, None
        if file is not None:
            self._unsynced.add(file.path)
            self._release_with_warning(file)
            self._on_finished(file)

    def read_file(self, name: str) -> bytes | None:
        try:
            return (self.directory / name).read_bytes()
        except FileNotFoundError:
            return None

    def write_files(self, files: Mapping[str, bytes], *, is_retry: bool) -> None:
        def note_progress() -> None:
            if not is_retry:
                self.status.progress_at = monotonic()

        self._unsynced.update(side_files.write_all(self.directory, files, note_progress))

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
        if self._file is not None:
            if self._check_at > monotonic():  # the last writes were not checked
                self._leave_if_deleted(self._file, "its last events went with it")
            if self._file is not None:
                self._file.release()

    def disown(self) -> None:
        self._family.note_closed(self)
        if self._file is not None:
            self._file.drop()

    def _append(self, chunk: Chunk) -> AppendFile:
        file = self._file
        if file is None:
            self._unsynced.update(make_directories(self.directory))
            file = self._file = self._series.create(self.directory, self.status)
            self._preamble = Chunk(self._series.preamble(is_first=self._path is None))
            self._path = file.path
            chunk.rewind()
        if self._preamble.position < self._preamble.size:
            file.write(self._preamble)
            self._unsynced.difference_update(self._series.delete_old_files(self.status))
        file.write(chunk)
        return file

    def _leave_if_deleted(
        self, file: AppendFile, consequence: str = "the log goes on in a new file"
    ) -> None:
        if not file.is_in_place():
            message = f"{file.path} was deleted or moved while in use; {consequence}"
            self.status.warnings.add(("deleted", file.path), message)
            file.drop()
            self._file = None

    def _leave_broken_file(self, error: BrokenFileError) -> None:
        """Go on in a new file where there can be one. Otherwise the next write reopens this one."""
        if (file := self._file) is None:
            raise error
        self._leave_if_deleted(file)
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
            self.status.errors.add()
            message = f"closing {file.path} failed, so its last events may be missing: {error}"
            self.status.warnings.add(("close", error.errno), message)
