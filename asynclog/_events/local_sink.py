"""Event files on a local disk: their first records, their successors, and files beside them."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import tempfile
import time
from pathlib import Path

from asynclog._events.config import EventWriterConfig
from asynclog._events.naming import Naming, child_run
from asynclog._framing.tfrecord import TFRECORD
from asynclog._records.file_sink import FileSink
from asynclog._records.sink import Sink
from asynclog.proto import Event, SessionLog, SourceMetadata

# A deleted file shows at once in its link count. A moved one, or one on NFS, needs a lookup.
_LOOKUP_SECONDS = 1.0


def preamble(purge_step: int | None) -> bytes:
    """The records that an event file starts with."""
    now = time.time()
    source = SourceMetadata(writer="asynclog")
    events = [Event(wall_time=now, file_version="brain.Event:2", source_metadata=source)]
    if purge_step is not None:
        # Twice, because TensorBoard's Python loader ignores the first marker of a run.
        start = SessionLog(status=SessionLog.START)
        events += 2 * [Event(wall_time=now, step=int(purge_step), session_log=start)]
    return TFRECORD.encode_many([event.SerializeToString() for event in events])


class EventFileSink(FileSink):
    """One file with a given name, made again if it is deleted."""

    noun = "event"

    def __init__(self, target: Path, config: EventWriterConfig) -> None:
        super().__init__(target)
        self.directory = target.parent
        self._config = config
        self._lookup_at = 0.0
        self._purge_step = config.purge_step

    def open(self) -> None:
        self._ready_file()

    def write(self, chunk: bytes) -> None:
        self._notice_deletion()
        super().write(chunk)

    def read_file(self, name: str) -> bytes | None:
        try:
            return (self.directory / name).read_bytes()
        except FileNotFoundError:
            return None

    def write_file(self, name: str, content: bytes) -> None:
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f".{path.name}.{os.getpid()}-{id(self)}")
        try:
            unfinished.write_bytes(content)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
        self._unsynced.update((path, path.parent))
        self.progress_at = time.monotonic()

    def _preamble(self) -> bytes:
        # In a later file, the marker would purge this writer's own points.
        purge_step, self._purge_step = self._purge_step, None
        return preamble(purge_step)

    def _notice_deletion(self) -> None:
        if self._file is None:
            return
        now = time.monotonic()
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if now < self._lookup_at and os.fstat(self._file.fileno()).st_nlink:
                return
            self._lookup_at = now + _LOOKUP_SECONDS
            if os.path.samestat(os.stat(self.name), os.fstat(self._file.fileno())):
                return
        self.notices.add(
            ("deleted", self.name),
            f"{self.name} was deleted or moved while in use; the log goes on in a new file",
        )
        with contextlib.suppress(OSError):
            self._close_file()


class RunSink(EventFileSink):
    """A run's directory. Each file is finished before the next, whose name sorts after it."""

    def __init__(self, directory: Path, naming: Naming, config: EventWriterConfig) -> None:
        super().__init__(directory, config)
        self.directory = directory
        self.naming = naming
        self._max_file_bytes = int(min(config.max_file_bytes or sys.maxsize, sys.maxsize))
        self._has_records = False

    def prepare(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.directory).close()

    def room(self) -> int:
        if self._file is None or self._is_full():
            return self._max_file_bytes
        return max(1, self._max_file_bytes - self._size)

    def write(self, chunk: bytes) -> None:
        if self._is_full() and not self.taken:
            self._finish_file()
        super().write(chunk)
        self._has_records = True

    def for_child(self) -> Sink:
        super().for_child()
        return RunSink(Path(child_run(str(self.directory))), self.naming, self._config)

    def _is_full(self) -> bool:
        return self._file is not None and self._has_records and self._size >= self._max_file_bytes

    def _finish_file(self) -> None:
        self._unsynced.add(Path(self.name))
        self._close_file()

    def _create(self) -> io.FileIO:
        self.directory.mkdir(parents=True, exist_ok=True)
        self._has_records = False
        own = [] if self.path is None else [self.path.name]
        while True:
            name = self.naming.next_name([*own, *os.listdir(self.directory)])
            with contextlib.suppress(FileExistsError):  # another writer was quicker
                return io.FileIO(self.directory / name, "x")
