"""A local file that is only ever appended to."""

from __future__ import annotations

import contextlib
import errno
import io
import os
from pathlib import Path
from time import monotonic

from asynclog._records.sink import SLICE_BYTES, Sink, fsync, fsync_path


class FileSink(Sink):
    """Writes to exactly `target`. Without `overwrite`, a file that holds data is refused."""

    def __init__(self, target: Path, *, overwrite: bool = False) -> None:
        super().__init__(str(target))
        self._target = target
        self._overwrite = overwrite
        self._file: io.FileIO | None = None
        self._size = 0
        self._unwritten_preamble = b""
        self._unsynced: set[Path] = set()  # finished files and changed directories

    def prepare(self) -> None:
        self._ready_file()

    def write(self, chunk: bytes) -> None:
        file = self._file
        if file is None or self._unwritten_preamble:
            file = self._ready_file()
        view = chunk if len(chunk) <= SLICE_BYTES else memoryview(chunk)
        while self.taken < len(chunk):
            self.taken += self._append(file, view[self.taken : self.taken + SLICE_BYTES])
        self.taken = 0

    def sync(self) -> None:
        if self._file is not None:
            fsync(self._file.fileno())
        for path in list(self._unsynced):
            fsync_path(path)
            self._unsynced.remove(path)

    def close(self) -> None:
        self._close_file()

    def for_child(self) -> Sink | None:
        with contextlib.suppress(OSError):
            self._close_file()
        return None

    def _create(self) -> io.FileIO:
        self._target.parent.mkdir(parents=True, exist_ok=True)
        file = io.FileIO(self._target, "w" if self._overwrite else "a")
        if os.fstat(file.fileno()).st_size:
            file.close()
            raise FileExistsError(errno.EEXIST, "the file already holds data", str(self._target))
        return file

    def _preamble(self) -> bytes:
        """The first bytes of a new file."""
        return b""

    def _ready_file(self) -> io.FileIO:
        if self._file is None:
            self._file = self._create()
            self.name = str(self._file.name)
            self.path = Path(self.name)
            self._size = self.taken = 0
            self._unwritten_preamble = self._preamble()
            self._unsynced.add(self.path.parent)
        while self._unwritten_preamble:
            count = self._append(self._file, self._unwritten_preamble)
            self._unwritten_preamble = self._unwritten_preamble[count:]
        return self._file

    def _append(self, file: io.FileIO, data: bytes | memoryview) -> int:
        count = os.write(file.fileno(), data)
        if not count:
            raise OSError(errno.EIO, "storage took no bytes")
        self._size += count
        self.progress_at = monotonic()
        return count

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            self._unsynced.add(Path(self.name))
            file.close()
