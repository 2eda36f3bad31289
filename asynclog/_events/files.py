"""Event files: what they are called and start with, and the sink for a location."""

from __future__ import annotations

import os
import time
from functools import partial
from pathlib import Path

from asynclog._events.config import EventWriterConfig
from asynclog._events.naming import Naming, child_run, other_writer
from asynclog._formats.tfrecord import TFRECORD
from asynclog._io import urls
from asynclog._writer.family import WriterFamily
from asynclog._writer.file import AppendFile
from asynclog._writer.folder import FileSeries, FolderSink
from asynclog._writer.sink import Sink, Status
from asynclog.proto import Event, SessionLog, SourceMetadata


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


class EventFiles(FileSeries):
    """One writer's files in a run. Owns the name of the latest, after which the next one sorts."""

    def __init__(self, naming: Naming, config: EventWriterConfig, fixed_name: str = "") -> None:
        self.fixed_name = fixed_name
        self._naming = naming
        self._config = config
        self._made_at = time.time()
        self._latest: str | None = None

    def preamble(self, *, is_first: bool) -> bytes:
        # In a later file, the marker would purge this writer's own points.
        return preamble(self._config.purge_step if is_first else None)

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
                self._latest = name
                return file


def run_sink(
    location: str, naming: Naming, config: EventWriterConfig, family: WriterFamily
) -> Sink:
    """The sink for a run at an absolute path or a URL."""

    def make_for_child() -> Sink:
        return run_sink(child_run(location), naming, config, family)

    make_folder = partial(FolderSink, series=EventFiles(naming, config), family=family)
    if not urls.is_url(location):
        return make_folder(Path(location), config.max_file_bytes, make_for_child=make_for_child)
    from asynclog._remote.spool_sink import SpoolSink

    worker = family.upload_worker()
    return SpoolSink(location, config, worker, naming.next_name, make_folder, make_for_child)
