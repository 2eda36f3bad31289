"""The workers' event files as one stream of reports, in the order of their steps."""

from __future__ import annotations

import heapq
import math
import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from crc32c import crc32c

from asynclog._formats.tfrecord_scan import Damage
from asynclog._io.storage import ROOT_RUN, Storage, StoredFile
from asynclog._metrics.merge_notes import Interval, Progress, has_note, mark, note_of
from asynclog._reading import DamagePolicy, FileCursor, events_in, read_if_there
from asynclog._summaries.pacing import paced
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.proto import Event, SessionLog

# Each file has its next events in memory until their turn, and there may be thousands of files.
_FIRST_READ_BYTES = 2**14
_MAX_READ_BYTES = 2**18
# A file that is no longer listed may come back, and must not count again then.
_MAX_MISSING_FILES = 10_000
_PREVIOUS = re.compile(r"(^|/)previous-\d+$")
_CHARTS = ("simple_value", "histo")


class Report(NamedTuple):
    """One event of a worker's `Aggregator`."""

    step: int  # with clock steps, the end of its interval in milliseconds
    wall_time: float
    file: StoredFile
    source: _Source  # which outlasts a move of the file
    number: int  # its place among the file's reports
    event: Event
    interval: Interval
    mark: bytes  # tells it from all other reports, wherever the log is moved
    replaces_after: float  # its run's earlier reports of higher steps than this no longer stand
    is_replaced: bool = False

    @property
    def run(self) -> str:
        """The attempts that a rerun has moved aside are still earlier files of their run."""
        return _PREVIOUS.sub("", self.file.run) or ROOT_RUN

    def marks(self) -> list[bytes]:
        """It gains a second mark when it is replaced, so that its step is merged again."""
        if self.is_replaced:
            return [self.mark, _mark(self.file, self.event, self.step, " replaced")]
        return [self.mark]

    def span(self) -> tuple[int, int]:
        """The time that it sums up, in milliseconds."""
        end = round(self.wall_time * 1000)
        return end - self.interval.covered, end


class WarnOfDamage(DamagePolicy):
    """Skips damage. Its warning waits, since a filter could make it an error inside a merge."""

    def __init__(self, name: str, warnings: PendingWarnings) -> None:
        super().__init__(name, "skip")
        self._file_name = name
        self._warnings = warnings

    def report(self, damage: Damage) -> None:
        place = f"{self._file_name}, offset {damage.offset}"
        problem = f"{place}: skipped {damage.size:,} damaged bytes: {damage.reason}"
        self._warnings.add(("damage", self._file_name), problem)


class _Source:
    """One file, how far it has been read, and its reports that are not yet handed on."""

    def __init__(self, file: StoredFile, earlier: Progress, warnings: PendingWarnings) -> None:
        self.file = file
        self.earlier = earlier  # what other merges did with it
        self.cursor = FileCursor(file.name, "skip")
        self.cursor.policy = WarnOfDamage(file.name, warnings)
        self.reports: deque[Report] = deque()
        self.count = 0  # of the reports read so far
        self.is_merged_run = False  # then it must not be counted again
        self.has_unmerged = False  # values that no merge takes
        self.purges_after = math.inf  # by a marker since the last report
        self.last_report: Report | None = None
        self.may_be_insert = False  # until the event after a bracketed report shows what it was

    def has_news(self) -> bool:
        is_done = self.earlier.size == self.file.size and not self.earlier.unsettled
        return not (is_done or self.is_merged_run) and self.cursor.position < self.file.size

    def progress(self, unsettled: list[int]) -> Progress:
        if not self.cursor.position:
            return self.earlier
        is_all = not (self.reports or self.has_unmerged)
        count = self.reports[0].number if self.reports else self.count
        size = self.cursor.position if is_all else -1
        return Progress(max(count, self.earlier.reports), unsettled, size)


class Sources:
    """Reads what the workers' files have gained.

    Args:
        earlier: The progress of earlier merges. The reports that they settled are passed over.
        only_clock_steps: Leave out the reports with steps from `step=`.
    """

    def __init__(
        self,
        storage: Storage,
        warnings: PendingWarnings,
        earlier: dict[str, Progress],
        *,
        only_clock_steps: bool,
    ) -> None:
        self._storage = storage
        self._warnings = warnings
        self._only_clock_steps = only_clock_steps
        self._sources: dict[str, _Source] = {}  # both by the path below the log directory
        self._missing = dict(earlier)

    def news(self, files: list[StoredFile], future: float) -> Iterator[Report]:
        """The reports that these files have gained since the last call.

        Those with clock times after `future` come first, so that they hold up no others.
        """

        def turn(source: _Source) -> float:
            report = source.reports[0]
            is_early = report.interval.has_clock_step and report.wall_time > future
            return -math.inf if is_early else report.step

        self._update(files)
        sources = list(self._sources.values())
        # A report leaves its source only as it is handed on, so an outage in between loses none.
        heap = [(turn(source), index) for index, source in enumerate(sources) if self._fill(source)]
        heapq.heapify(heap)
        while heap:
            index = heapq.heappop(heap)[1]
            yield sources[index].reports.popleft()
            if self._fill(sources[index]):
                heapq.heappush(heap, (turn(sources[index]), index))

    def progress(self, unsettled: Iterable[Report]) -> dict[str, Progress]:
        """For each file, how much is merged for good, if all but these reports are."""
        numbers = defaultdict(list)
        for report in unsettled:
            numbers[report.source].append(report.number)
        listed = {path: source.progress(numbers[source]) for path, source in self._sources.items()}
        return self._missing | listed

    def forget(self, file: StoredFile) -> None:
        """The file has been deleted, and will not come back."""
        del self._sources[file.relative]

    def _update(self, files: list[StoredFile]) -> None:
        known, self._sources = self._sources, {}
        listed = {file.relative for file in files}
        # A file that has gone from one place and appears in another has been moved.
        gone = [path for path in (*self._missing, *known) if path not in listed]
        old_paths = {posixpath.basename(path): path for path in gone}
        for file in files:
            path = file.relative
            if path not in known and path not in self._missing:
                path = old_paths.pop(file.basename, path)
            source = known.pop(path, None)
            if source is None:
                source = _Source(file, self._missing.pop(path, Progress()), self._warnings)
            source.file = file
            self._sources[file.relative] = source
        missing = self._missing | {path: source.progress([]) for path, source in known.items()}
        latest = list(missing.items())[-_MAX_MISSING_FILES:]
        self._missing = {path: progress._replace(unsettled=()) for path, progress in latest}

    def _fill(self, source: _Source) -> bool:
        """Read on until the source has a report. False if the file has no more for now."""
        file, cursor = source.file, source.cursor
        while source.has_news() and len(source.reports) <= source.may_be_insert:
            start = cursor.position
            end = min(start + min(max(start, _FIRST_READ_BYTES), _MAX_READ_BYTES), file.size)
            chunk = read_if_there(self._storage, file, start, end)
            if not chunk:
                break
            for frames in cursor.advance(chunk, file):
                for event in paced(events_in(frames, cursor.policy)):
                    self._take(source, event)
            if cursor.position >= file.size:
                cursor.sum_up_damage(file)
        return bool(source.reports)

    def _take(self, source: _Source, event: Event) -> None:
        note = note_of(event)
        last = source.last_report
        if isinstance(note, Interval):
            if event.summary.value:
                self._add_report(source, event, note)
        elif note is not None:
            source.is_merged_run = True
        elif event.session_log.status == SessionLog.START:
            source.purges_after = min(source.purges_after, event.step - 1)
        elif not any(value.WhichOneof("value") in _CHARTS for value in event.summary.value):
            pass  # such as the table of `sample`, which stays in the worker's run
        elif last and event.step > last.event.step and _is_copy(event):
            # The writer put a late step in its place, and wrote the later points again.
            if source.reports and source.reports[-1] is last:
                source.reports[-1] = last._replace(replaces_after=math.inf)
            source.may_be_insert = False
        else:
            source.has_unmerged = True
            self._warnings.add(
                "other values",
                "values that no Aggregator of asynclog 1.1 or later wrote are not merged, such as "
                f"{event.summary.value[0].tag!r} in {source.file.name}",
            )

    def _add_report(self, source: _Source, event: Event, interval: Interval) -> None:
        if self._only_clock_steps and not interval.has_clock_step:
            source.has_unmerged = True
            problem = f"{source.file.name} has steps from step=, and is left out of the total"
            self._warnings.add("other steps", problem)
            return
        number = source.count
        source.count += 1
        if number < source.earlier.reports and number not in source.earlier.unsettled:
            return
        step = event.step
        if interval.has_clock_step:
            # A worker that stops between two multiples belongs to the interval that it cut short.
            step = round_up(round(event.wall_time * 1000), interval.length)
        last = source.last_report
        is_same_step = last is not None and last.step == step
        replaces_after = min(source.purges_after, math.inf if is_same_step else step)
        source.purges_after = math.inf
        source.may_be_insert = not interval.has_clock_step
        report = Report(
            step=step,
            wall_time=event.wall_time,
            file=source.file,
            source=source,
            number=number,
            event=event,
            interval=interval,
            mark=_mark(source.file, event, step),
            replaces_after=replaces_after,
        )
        source.last_report = None if interval.has_clock_step else report
        source.reports.append(report)


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def _is_copy(event: Event) -> bool:
    return any(map(has_note, event.summary.value))


def _mark(file: StoredFile, event: Event, step: int, state: str = "") -> bytes:
    # Merged runs store these, so the text must stay as it is.
    identity = file.basename, event.step, event.wall_time, event.summary.value[0].tag
    return mark(crc32c(f"{identity!a}{state}".encode()), step)
