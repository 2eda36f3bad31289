"""The workers' event files as one stream of reports, in the order of their merged steps."""

from __future__ import annotations

import heapq
import statistics
from collections import deque
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from crc32c import crc32c

from asynclog._formats.tfrecord_scan import Frames, FrameScanner
from asynclog._io.sources import CHUNK_BYTES
from asynclog._io.storage import RemoteStorage, Storage, StoredFile
from asynclog._metrics.merge_notes import Interval, Origin, note_of
from asynclog._reading.decoding import decode_each, parse_event
from asynclog._reading.scanning import DamagePolicy, Inflater, read_frames, require_log
from asynclog._reading.streams import reporting_damage
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.proto import Event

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

    def fingerprint(self) -> bytes:
        """Four bytes that tell it from the other reports of its step, wherever the log is moved."""
        event = self.event
        identity = self.file.basename, event.step, event.wall_time, event.summary.value[0].tag
        return crc32c(ascii(identity).encode()).to_bytes(4, "little")


class _Cursor:
    """Owns how far one file has been read, and its reports that are not yet handed on."""

    def __init__(self, file: StoredFile) -> None:
        self.file = file
        self.position = 0
        self.reports: deque[Report] = deque()
        self.policy = DamagePolicy(file.name, "skip")
        self.inflater = Inflater(file.name)
        self.scanner = FrameScanner(resync=True)
        self.is_merged = False  # the result of a merge, which must not be counted again
        self.last_steps = 0, 0  # the two latest of events without notes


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
            size = min(max(cursor.position, _FIRST_READ_BYTES), CHUNK_BYTES)
            if not (chunk := self._read(file, cursor.position, size)):
                break
            cursor.position += len(chunk)
            batches = [cursor.scanner.feed(data) for data in cursor.inflater.feed(chunk)]
            if cursor.position >= file.size:
                batches.append(cursor.scanner.pause())
                if damage := cursor.inflater.damage(file.size):
                    cursor.policy.report(damage)
            for frames in batches:
                for event in events_in(require_log(file, frames), cursor.policy):
                    self._add(cursor, event)
            cursor.policy.sum_up()
        return bool(cursor.reports)

    def _read(self, file: StoredFile, start: int, size: int) -> bytes:
        end = min(start + size, file.size)
        try:
            if isinstance(self._storage, RemoteStorage):
                return self._storage.read_range(file, start, end)
            with open(file.path, "rb") as stream:
                stream.seek(start)
                return stream.read(end - start)
        except FileNotFoundError:  # `max_files` may have deleted it since the listing
            return b""

    def _add(self, cursor: _Cursor, event: Event) -> None:
        note = note_of(event)
        if isinstance(note, Origin):
            cursor.is_merged = True
        elif not event.summary.value:
            return
        elif note or _has_clock_step(event):
            interval = note or self._inferred_interval(cursor, event.step)
            # A worker that stops between two multiples belongs to the interval that it cut short.
            multiples = -(-round(event.wall_time * 1000) // interval.length)
            step = multiples * interval.length if interval.has_clock_step else event.step
            cursor.reports.append(Report(step, cursor.file, event, interval, bool(note)))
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
            batches = read_frames(self._storage, file, DamagePolicy(file.name, "skip"))
            items = (item for frames in islice(batches, 1) for item in decode_each(frames, _parse))
            events = (item for item in items if isinstance(item, Event) and not note_of(item))
            steps = sorted({event.step for event in events if _has_clock_step(event)})
            gaps += [b - a for a, b in pairwise(steps[:-1])]  # the last may be cut short
        return round(float(f"{statistics.median(gaps):.2g}")) if gaps else _DEFAULT_INTERVAL_MS


def events_in(frames: Frames, policy: DamagePolicy) -> Iterator[Event]:
    return reporting_damage(decode_each(frames, _parse), policy)


def _parse(payload: bytes) -> list[Event]:
    return [parse_event(payload)]


def _has_clock_step(event: Event) -> bool:
    """This is how an `Aggregator` of release 1.0 is told from other writers."""
    return event.step > 10**12 and abs(event.step - event.wall_time * 1000) < 1000
