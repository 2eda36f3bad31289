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

# Each write checks that the name still exists; this often, that it is still the same file.
_IDENTITY_SECONDS = 1.0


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
        self._identify_at = 0.0
        self._purge_step = config.purge_step

    def open(self) -> None:
        self._ready_file()

    def write(self, chunk: bytes) -> None:
        if self._file is not None and (
            time.monotonic() > self._identify_at or not os.access(self.name, os.F_OK)
        ):
            self._notice_deletion(self._file)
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

    def _notice_deletion(self, file: io.FileIO) -> None:
        self._identify_at = time.monotonic() + _IDENTITY_SECONDS
        try:
            if os.path.samestat(os.stat(self.name), os.fstat(file.fileno())):
                return
        except PermissionError:  # the process has dropped its privileges; the file is still open
            return
        except (FileNotFoundError, NotADirectoryError):
            pass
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

    def prepare(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.directory).close()

    def room(self) -> int:
        return self._max_file_bytes - (
            len(preamble(self._purge_step)) if self._file is None else self._size
        )

    def write(self, chunk: bytes) -> None:
        super().write(chunk)
        if self._size >= self._max_file_bytes:
            self._finish_file()

    def for_child(self) -> Sink:
        super().for_child()
        return RunSink(Path(child_run(str(self.directory))), self.naming, self._config)

    def _finish_file(self) -> None:
        try:
            self._close_file()
        except OSError as error:  # raising would have the last chunk written twice
            self.notices.add("close", f"closing {self.name} failed, so it may be short: {error}")

    def _create(self) -> io.FileIO:
        self.directory.mkdir(parents=True, exist_ok=True)
        own = [] if self.path is None else [self.path.name]
        while True:
            name = self.naming.next_name([*own, *os.listdir(self.directory)])
            with contextlib.suppress(FileExistsError):  # another writer was quicker
                return io.FileIO(self.directory / name, "x")
