"""Event files: what they are called and start with, and the sink for a location."""

from __future__ import annotations

import os
import time
from collections import deque
from functools import partial
from pathlib import Path

from asynclog._core.files import AppendFile, FolderSink
from asynclog._core.sink import Sink, Status
from asynclog._core.worker import WriterFamily
from asynclog._events.naming import Naming, other_writer
from asynclog._events.run_settings import RunSettings
from asynclog._formats.tfrecord import TFRECORD
from asynclog._formats.wire import INSERTING_WRITER
from asynclog._io import urls
from asynclog.config import EventWriterConfig
from asynclog.proto import Event, SessionLog, SourceMetadata


def preamble(config: EventWriterConfig, *, is_first: bool = True) -> bytes:
    """The records that an event file starts with."""
    now, inserts = time.time(), config.out_of_order == "insert"

    def version(number: int) -> Event:
        source = SourceMetadata(writer=INSERTING_WRITER if inserts else "asynclog")
        return Event(wall_time=now, file_version=f"brain.Event:{number}", source_metadata=source)

    # TensorBoard's Python loader heeds a purge marker only in version 2, and a late step only in 1.
    events = []
    if is_first and config.purge_step is not None:  # in a later file it would purge our own points
        start = SessionLog(status=SessionLog.START)
        marker = Event(wall_time=now, step=int(config.purge_step), session_log=start)
        events = [version(2), marker, marker]  # twice, as that loader ignores a run's first
    if inserts or not events:
        events.append(version(1 if inserts else 2))
    return TFRECORD.encode_many([event.SerializeToString() for event in events])


class EventFiles:
    """One writer's files in a run. Owns the latest name, and what `max_files` may delete."""

    def __init__(
        self, naming: Naming, config: EventWriterConfig, settings: RunSettings, fixed_name: str = ""
    ) -> None:
        self.fixed_name = fixed_name
        self._naming = naming
        self._config = config
        self._settings = settings
        self._made_at = time.time()
        self._latest: str | None = None
        self._deletable: deque[Path] = deque(maxlen=None if config.max_files else 0)

    def claim(self, directory: Path, status: Status) -> Path:
        return directory

    def close(self, status: Status) -> None:
        pass

    def disown(self) -> None:
        pass

    def preamble(self, *, is_first: bool) -> bytes:
        is_repeating = self._config.max_files and not is_first
        repeated = list(self._settings.payloads.values()) if is_repeating else []
        return preamble(self._config, is_first=is_first) + TFRECORD.encode_many(repeated)

    def delete_old_files(self, status: Status) -> list[Path]:
        old = [
            self._deletable.popleft()
            for _ in range(len(self._deletable) - (self._config.max_files or 1))
        ]
        for path in old:
            try:
                path.unlink(missing_ok=True)
            except OSError as error:
                status.warnings.add("max_files", f"max_files cannot be kept: {error}")
        return old

    def create(self, directory: Path, status: Status) -> AppendFile:
        if self.fixed_name:
            return AppendFile(directory / self.fixed_name, "a", status)
        # Listing for every file would make a long run's cost quadratic.
        earlier = [self._latest] if self._latest else os.listdir(directory)
        if process := other_writer(earlier, since=self._made_at):
            status.warnings.add(
                "shared",
                f"process {process} also writes to {directory}, and TensorBoard lets two "
                "writers of one run erase each other's points; give each its own directory",
            )
        while True:
            name = self._naming.next_name(earlier)
            try:
                file = AppendFile(directory / name, "x", status)
            except FileExistsError:  # another writer was quicker
                earlier = [name]
            else:
                # Without the file that has the purge marker, the stale points would be back.
                purges = self._config.purge_step is not None and self._latest is None
                if not (purges and any("tfevents" in name for name in earlier)):
                    self._deletable.append(file.path)
                self._latest = name
                return file


def run_sink(
    location: str,
    naming: Naming,
    config: EventWriterConfig,
    family: WriterFamily,
    settings: RunSettings,
) -> Sink:
    """The sink for a run at an absolute path or a URL."""

    make_folder = partial(FolderSink, series=EventFiles(naming, config, settings), family=family)
    if urls.is_url(location):
        from asynclog._core.remote.spool_sink import SpoolSink

        worker = family.upload_worker()
        return SpoolSink(location, config, worker, make_folder)
    return make_folder(Path(location), config.max_file_bytes)
