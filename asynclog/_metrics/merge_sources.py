"""The workers' event files as one stream of reports, in the order of their merged steps."""

from __future__ import annotations

import heapq
import math
import statistics
from collections import deque
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from crc32c import crc32c

from asynclog._formats.wire import INSERTING_WRITER
from asynclog._io.sources import CHUNK_BYTES
from asynclog._io.storage import Storage, StoredFile
from asynclog._metrics.merge_notes import Interval, Origin, has_note, note_of
from asynclog._reading import events_in
from asynclog._reading.live import FileCursor, read_if_there
from asynclog._reading.scanning import DamagePolicy, read_frames
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.proto import Event, SessionLog

# Each file has its next events in memory until their turn, and there may be thousands of files.
_FIRST_READ_BYTES = 2**14
_DEFAULT_INTERVAL_MS = 10_000


class Report(NamedTuple):
    """One event of a worker's `Aggregator`."""

    step: int  # in the merged run
    file: StoredFile
    event: Event
    interval: Interval
    has_notes: bool  # release 1.0 wrote none
    replaces_after: float  # its run's earlier reports of higher steps than this no longer stand
    is_replaced: bool = False

    def fingerprints(self) -> list[bytes]:
        """Four bytes that tell it from the other reports of its step, wherever the log is moved.

        It gains a second such mark when it is replaced, so that its step is merged again.
        """
        event = self.event
        identity = self.file.basename, event.step, event.wall_time, event.summary.value[0].tag
        texts = [ascii(identity)] + [f"{identity!a} replaced"] * self.is_replaced
        return [crc32c(text.encode()).to_bytes(4, "little") for text in texts]


class _Cursor(FileCursor):
    """Also owns the file's reports that are not yet handed on."""

    def __init__(self, file: StoredFile) -> None:
        super().__init__(file.name, "skip")
        self.file = file
        self.reports: deque[Report] = deque()
        self.is_merged = False  # the result of a merge, which must not be counted again
        self.last_steps = 0, 0  # the two latest of events without notes
        self.has_inserts = False  # then a step that goes back replaces nothing
        self.purges_after = math.inf  # by a marker since the last report


class Sources:
    """Reads what the workers' files have gained. Owns a cursor for each."""

    def __init__(self, storage: Storage, warnings: PendingWarnings, inferred_length: int) -> None:
        self.inferred_length = inferred_length
        self._storage = storage
        self._warnings = warnings
        self._cursors: dict[str, _Cursor] = {}

    def news(self, files: list[StoredFile]) -> Iterator[Report]:
        """The reports that these files have gained since the last call."""
        known = self._cursors
        self._cursors = {file.path: known.get(file.path) or _Cursor(file) for file in files}
        for file in files:
            self._cursors[file.path].file = file
        cursors = list(self._cursors.values())
        # A report leaves its cursor only as it is handed on, so an outage in between loses none.
        heap = [(c.reports[0].step, index) for index, c in enumerate(cursors) if self._fill(c)]
        heapq.heapify(heap)
        while heap:
            index = heapq.heappop(heap)[1]
            yield cursors[index].reports.popleft()
            if self._fill(cursors[index]):
                heapq.heappush(heap, (cursors[index].reports[0].step, index))

    def _fill(self, cursor: _Cursor) -> bool:
        """Read on until the cursor has a report. False if the file has no more for now."""
        file = cursor.file
        while not (cursor.reports or cursor.is_merged) and cursor.position < file.size:
            start = cursor.position
            end = min(start + min(max(start, _FIRST_READ_BYTES), CHUNK_BYTES), file.size)
            if not (chunk := read_if_there(self._storage, file, start, end)):
                break
            for frames in cursor.advance(chunk, file):
                for event in events_in(frames, cursor.policy):
                    self._add(cursor, event)
            if cursor.position >= file.size:
                cursor.sum_up_damage(file)
        return bool(cursor.reports)

    def _add(self, cursor: _Cursor, event: Event) -> None:
        note = note_of(event)
        if isinstance(note, Origin):
            cursor.is_merged = True
        elif event.session_log.status == SessionLog.START:
            cursor.purges_after = min(cursor.purges_after, event.step - 1)
        elif not event.summary.value:
            cursor.has_inserts |= event.source_metadata.writer == INSERTING_WRITER
        elif not note and cursor.has_inserts and any(map(has_note, event.summary.value)):
            pass  # the points of an earlier report, written again after a late step
        elif note or (_has_clock_step(event) and not cursor.has_inserts):
            interval = note or self._inferred_interval(cursor, event.step)
            # A worker that stops between two multiples belongs to the interval that it cut short.
            multiples = -(-round(event.wall_time * 1000) // interval.length)
            step = multiples * interval.length if interval.has_clock_step else event.step
            after = min(cursor.purges_after, math.inf if cursor.has_inserts else step)
            cursor.purges_after = math.inf
            cursor.reports.append(Report(step, cursor.file, event, interval, bool(note), after))
        else:
            example = f"{event.summary.value[0].tag!r} in {cursor.file.name}"
            problem = f"values that no Aggregator wrote are not merged, such as {example}"
            self._warnings.add("other values", problem)

    def _inferred_interval(self, cursor: _Cursor, step: int) -> Interval:
        self.inferred_length = length = self.inferred_length or self._infer_length()
        if step != cursor.last_steps[1]:
            cursor.last_steps = cursor.last_steps[1], step
        return Interval(length, min(max(step - cursor.last_steps[0], 1), length), True)

    def _infer_length(self) -> int:
        """The usual gap between the steps at the files' starts, to two digits."""
        gaps = []
        for file in (cursor.file for cursor in self._cursors.values()):
            policy = DamagePolicy(file.name, "ignore")  # the file's cursor reports it
            start = islice(read_frames(self._storage, file, policy), 1)
            events = (event for frames in start for event in events_in(frames, policy))
            steps = sorted({e.step for e in events if _has_clock_step(e) and not note_of(e)})
            gaps += [b - a for a, b in pairwise(steps[:-1])]  # the last may be cut short
        return round(float(f"{statistics.median(gaps):.2g}")) if gaps else _DEFAULT_INTERVAL_MS


def _has_clock_step(event: Event) -> bool:
    """This is how an `Aggregator` of release 1.0 is told from other writers."""
    return event.step > 10**12 and abs(event.step - event.wall_time * 1000) < 1000
