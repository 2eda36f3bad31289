"""The run that a merge writes. It is all the state that there is, so a kill can lose none.

Each step is one event, whose note has the marks of the reports that went into it. The latest steps
are *open*: one that gains a report is written again, and so are those after it, which TensorBoard
takes in place of the earlier ones. Older steps are *settled*.

Now and then a checkpoint sums up the settled steps. A merge that carries on reads only from there,
and so the files before it can be deleted.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from asynclog._events.naming import Naming
from asynclog._formats.tfrecord import TFRECORD
from asynclog._io.durability import fsync_path
from asynclog._io.storage import ROOT_RUN, StoredFile, open_storage
from asynclog._io.urls import Location, StorageOptions, is_url
from asynclog._metrics.merge_notes import (
    Checkpoint,
    Origin,
    Progress,
    has_note,
    note_checkpoint,
    note_of,
)
from asynclog._metrics.merge_sources import WarnOfDamage
from asynclog._reading import events_in, files_if_any, read_frames
from asynclog._summaries.pacing import paced
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.errors import InvalidValueError
from asynclog.proto import Event, SessionLog, Summary
from asynclog.sync_writer import EventWriter

OPEN_STEPS = 60  # ten minutes at the default interval
# A merge that carries on reads the last file or two of each run, so their size bounds its work.
FILE_BYTES = 32 * 2**20
_CHECKPOINT_SHARE = 20  # checkpoints take at most one byte in this many
_MAX_TOTALS = 10_000  # past this, the counters that have been idle the longest start again


class MergedStep(NamedTuple):
    event: Event
    marks: list[bytes]


class _LocalWriter:
    """One event file, written by the caller's own thread.

    An `EventWriter` would not do. It moves to a sub-run when it suspects a neighbour, and its
    thread may still be writing when a failed merge has given up the folder's lock.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / Naming().next_name(os.listdir(folder))
        self._file = self._path.open("xb")
        self.write_event(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def write_event(self, event: Event) -> None:
        self._file.write(TFRECORD.encode(event.SerializeToString()))

    def flush(self, *, durable: bool) -> None:
        self._file.flush()
        if durable:
            for path in (*self._path.parent.glob("*tfevents*"), self._path.parent):
                fsync_path(path)  # an earlier merge may have left its last steps unsynced

    def close(self) -> None:
        try:
            self._file.close()
        except OSError:
            if not self._path.stat().st_size:  # on a full disk, each attempt would leave one
                self._path.unlink()
            raise


class MergedRun:
    """Reads what earlier merges left in a folder, and then writes there.

    Raises:
        InvalidValueError: The folder holds another log.
    """

    def __init__(
        self, out: Location, storage_options: StorageOptions | None, warnings: PendingWarnings
    ) -> None:
        self.open_steps: dict[int, MergedStep] = {}  # ascending; never empty once there is a step
        self.settled_until = -math.inf
        self.step_of: dict[bytes, int] = {}  # for the mark of each report that is merged
        self.shift = 0  # that of the latest step
        self.checkpoint: Checkpoint | None = None  # the one that was found
        self.bytes_since_checkpoint = 0
        self._checkpoint_bytes = 0
        self._settled_totals: dict[str, float] = {}
        self._totals: dict[str, float] | None = None  # of all steps; None if it must be added up
        self._out = out
        self._storage_options = storage_options
        self._storage = open_storage(out, storage_options)
        self._warnings = warnings
        self._writer: _LocalWriter | EventWriter | None = None
        self._file_bytes = 0
        self._read()

    @property
    def last_step(self) -> int | None:
        return next(reversed(self.open_steps), None)

    def write(self, step: MergedStep) -> None:
        """Write a step above all others, with the counters' running totals."""
        if self._totals is None:
            self._totals = dict(self._settled_totals)
            for earlier in paced(self.open_steps.values()):
                _count(earlier.event, self._totals)
        _count(step.event, self._totals)
        for tag, _, total in _counters(step.event):
            if total is not None:
                total.simple_value = self._totals.get(tag, 0)
        self._write(step.event)
        self._remember(step)

    def rewind(self, first: int) -> dict[int, MergedStep]:
        """Take back the steps from this one on. The caller writes them again."""
        superseded = self._forget_from(first)
        if superseded:
            # TensorBoard's Python loader needs this marker, and ignores a run's first one.
            restart = SessionLog(status=SessionLog.START)
            for _ in range(2):
                self._write(Event(step=first, wall_time=time.time(), session_log=restart))
        return superseded

    def settle(self, before: float) -> None:
        """Settle the steps from before this time, but for the last."""
        for step in list(self.open_steps.values())[:-1]:
            if step.event.wall_time >= before:
                break
            self._settle_oldest()

    def forget_settled_marks(self) -> None:
        """Call it once the workers' files have been read, which no settled report will be again."""
        self.step_of = {mark: at for at, step in self.open_steps.items() for mark in step.marks}

    def needs_checkpoint(self) -> bool:
        return self.bytes_since_checkpoint > _CHECKPOINT_SHARE * self._checkpoint_bytes

    def write_checkpoint(self, files: dict[str, Progress]) -> None:
        event = Event(wall_time=time.time(), step=self.last_step)
        note_checkpoint(event, Checkpoint(self.settled_until, self._settled_totals, files))
        self._write(event)
        self._checkpoint_bytes, self.bytes_since_checkpoint = event.ByteSize(), 0

    def flush(self, *, durable: bool = False) -> None:
        if self._writer is not None:
            self._writer.flush(durable=durable)

    def finish_file(self) -> None:
        """The next write, if there is one, starts a new file."""
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()

    def spare_files(self) -> list[StoredFile]:
        """The files that merges wrote, and that none needs in order to carry on."""
        files = self._files()
        spare = files[: self._first_needed(files)[0]]
        return [file for file in spare if self._is_from_a_merge(file)]

    def _write(self, event: Event) -> None:
        if self._file_bytes > FILE_BYTES:
            self.finish_file()
        if self._writer is None:
            self._writer = self._open_writer()
            self._file_bytes = 0
        self._writer.write_event(event)
        self._file_bytes += event.ByteSize()

    def _open_writer(self) -> _LocalWriter | EventWriter:
        if not is_url(self._out):
            return _LocalWriter(Path(self._storage.name))
        # Under "warn", a writer neither rewrites steps that go back nor takes them for a rerun.
        return EventWriter(
            self._out, auto_flush=False, out_of_order="warn", storage_options=self._storage_options
        )

    def _remember(self, step: MergedStep) -> None:
        self.open_steps[step.event.step] = step
        self.step_of.update(dict.fromkeys(step.marks, step.event.step))
        self.bytes_since_checkpoint += step.event.ByteSize()
        if len(self.open_steps) > OPEN_STEPS:
            self._settle_oldest()

    def _settle_oldest(self) -> None:
        self.settled_until = oldest = next(iter(self.open_steps))
        _count(self.open_steps.pop(oldest).event, self._settled_totals)

    def _forget_from(self, first: int) -> dict[int, MergedStep]:
        forgotten = {at: step for at, step in self.open_steps.items() if at >= first}
        for at, step in forgotten.items():
            del self.open_steps[at]
            self._totals = None
            for mark in step.marks:
                self.step_of.pop(mark, None)
        return forgotten

    # Reading.

    def _read(self) -> None:
        files = self._files()
        first, self.checkpoint = self._first_needed(files)
        if self.checkpoint is not None:
            self.settled_until = self.checkpoint.settled_until
            self._settled_totals = dict(self.checkpoint.totals)
        for event in (event for file in files[first:] for event in self._events(file)):
            note = note_of(event)
            if isinstance(note, Checkpoint):
                self._checkpoint_bytes, self.bytes_since_checkpoint = event.ByteSize(), 0
            elif isinstance(note, Origin):
                self._forget_from(event.step)
                self.shift = note.shift
                if event.step > self.settled_until:
                    self._remember(MergedStep(event, note.marks))
            elif event.session_log.status == SessionLog.START:
                self._forget_from(event.step)
            elif event.summary.value:
                raise InvalidValueError(
                    f"{self._storage.name} holds a log that is not a merge; use another folder"
                )

    def _first_needed(self, files: list[StoredFile]) -> tuple[int, Checkpoint | None]:
        """The last checkpoint, and the index of the first file that can have a step after it."""
        checkpoint, lowest_step = None, math.inf
        for index in reversed(range(len(files))):
            last_in_file = None
            for event in self._events(files[index]):
                note = note_of(event)
                if isinstance(note, Checkpoint):
                    last_in_file = note
                elif isinstance(note, Origin):
                    lowest_step = min(lowest_step, event.step)
            checkpoint = checkpoint or last_in_file
            if checkpoint and lowest_step <= checkpoint.settled_until:
                return index, checkpoint
        return 0, checkpoint

    def _is_from_a_merge(self, file: StoredFile) -> bool:
        for event in self._events(file):
            note = note_of(event)
            if note or event.summary.value:
                return isinstance(note, Origin | Checkpoint)
        return True  # a merge was killed as it began the file

    def _files(self) -> list[StoredFile]:
        files = [file for file in files_if_any(self._storage) if file.run == ROOT_RUN]
        if files and not files[0].relative:
            raise InvalidValueError(f"{files[0].name} is a file; the merged run needs a folder")
        return files

    def _events(self, file: StoredFile) -> Iterator[Event]:
        policy = WarnOfDamage(file.name, self._warnings)
        for frames in read_frames(self._storage, file, policy):
            yield from paced(events_in(frames, policy))


def _counters(event: Event) -> Iterator[tuple[str, float, Summary.Value | None]]:
    """Each counter's tag, its count, and the value for its total, which release 1.1 lacked."""
    values = list(event.summary.value)
    for count, rate, after in zip(values, values[1:], [*values[2:], None], strict=False):
        tag, _, stat = count.tag.rpartition("/")
        if stat == "count" and rate.tag == f"{tag}/rate":
            has_total = after is not None and has_note(after)
            yield tag, count.simple_value, after if has_total else None


def _count(event: Event, totals: dict[str, float]) -> None:
    for tag, count, _ in _counters(event):
        # A NaN shows in its own step. In the total it would hide all that comes later.
        if count and math.isfinite(count):
            totals[tag] = totals.pop(tag, 0) + count
    while len(totals) > _MAX_TOTALS:
        del totals[next(iter(totals))]
