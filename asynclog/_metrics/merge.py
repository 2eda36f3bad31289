"""`merge_runs`: one run from the runs that the `Aggregator`s of several workers write.

The merged run is all the state that there is. Each step is one event, which says which of the
workers' events went into it, so a merge that starts again can tell what it has done. When a recent
step gains a report, it is written again and so are the steps after it, which TensorBoard takes in
place of the earlier ones.
"""

from __future__ import annotations

import bisect
import errno
import math
import time
from collections import defaultdict
from typing import NamedTuple

from asynclog._commands.detection import log_files
from asynclog._io.storage import ROOT_RUN, RemoteStorage, Storage, StoredFile, open_storage
from asynclog._io.urls import Location, StorageOptions
from asynclog._metrics.merge_notes import Origin, note_of, note_origin
from asynclog._metrics.merge_sources import Report, Sources
from asynclog._metrics.merge_step import StepMerger
from asynclog._reading import events_in
from asynclog._reading.live import files_if_any
from asynclog._reading.scanning import DamagePolicy, read_frames
from asynclog._reading.selection import Names, Selection
from asynclog._util.pending_warnings import PendingWarnings
from asynclog._util.warn import warn
from asynclog.errors import InvalidValueError
from asynclog.proto import Event, SessionLog
from asynclog.sync_writer import EventWriter

# The steps that stay in memory and can still gain a report: ten minutes at the default interval.
_RECENT_STEPS = 60
# After an interval's end, the workers get this long to write it, so that few steps go out twice.
_GRACE_SECONDS = 1.0
_POLL_SECONDS = 0.5


class _Written(NamedTuple):
    event: Event
    fingerprints: bytes


def merge_runs(
    source: Location,
    out: Location,
    *,
    runs: Names = None,
    follow: bool = False,
    storage_options: StorageOptions | None = None,
) -> int:
    """Make one run from the runs that the `Aggregator`s of several workers wrote. This blocks.

    Counts and rates add up, means are weighted, and percentiles are within 2% of those of all the
    workers' values. A gauge gives the workers' mean, and their total as `<tag>/sum`. What cannot
    be merged is left out with a warning: damage, values that no `Aggregator` wrote, and the
    percentiles and histograms in logs of release 1.0.

    Args:
        source: A log directory with a run for each worker, as a path or an fsspec URL.
        out: The merged run's folder, which may be inside `source`. If it holds an earlier merge,
            this one carries on from there.
        runs: A glob or a list of globs for the runs to merge.
        follow: Go on merging as the runs grow, until `KeyboardInterrupt`. `source` need not
            exist yet.
        storage_options: Settings for the URLs' filesystem.

    Returns:
        How many steps were written.

    Raises:
        InvalidValueError: There is nothing to merge, `out` holds another log, or some runs have
            clock steps and others have not.
        OSError: A log cannot be read or written.
    """
    selection, storage = Selection(runs=runs), open_storage(source, storage_options)
    target = open_storage(out, storage_options)
    options = storage_options if isinstance(target, RemoteStorage) else None
    files = [] if follow else log_files(storage, selection)
    writer = EventWriter(out, auto_flush=False, storage_options=options)
    try:
        merge = _Merge(storage, target, writer)
        if follow:
            _follow(merge, storage, selection)
        merge.catch_up(files, math.inf)
    finally:
        writer.close()
    if merge.has_clock_steps is None:
        raise InvalidValueError(f"{storage.name} holds nothing that an Aggregator wrote")
    return merge.steps_written


def _follow(merge: _Merge, storage: Storage, selection: Selection) -> None:
    has_answered = in_outage = False
    while True:
        # Before the listing, so that all that was written by then is in it.
        complete_until = time.time() - _GRACE_SECONDS
        try:
            files = selection.files(files_if_any(storage))
            if not (files or has_answered):
                warn(f"{storage.name} holds no event files to merge yet; waiting")
            has_answered = True
            merge.catch_up(files, complete_until)
            in_outage = False
        except OSError as error:
            is_remote = isinstance(storage, RemoteStorage)
            if not (is_remote and has_answered and error.errno == errno.EIO):
                raise
            if not in_outage:
                warn(f"{error.strerror}; still trying")
            in_outage = True
        time.sleep(_POLL_SECONDS)


class _Resumes:
    """Owns how far back each of a run's files has gone. The files are read side by side."""

    def __init__(self) -> None:
        # Both ascend: a file that went back less far than a later one makes no difference.
        self._names: list[str] = []
        self._steps: list[float] = []

    def add(self, report: Report) -> None:
        name, step = report.file.basename, report.replaces_after
        index = bisect.bisect_left(self._names, name)
        if index == len(self._names) or step < self._steps[index]:
            outdone = slice(bisect.bisect_left(self._steps, step), bisect.bisect(self._names, name))
            self._names[outdone], self._steps[outdone] = [name], [step]

    def later_file_replaces(self, report: Report) -> bool:
        index = bisect.bisect(self._names, report.file.basename)
        return index < len(self._names) and report.step > self._steps[index]


class _Merge:
    """Owns the merged run's recent steps, and the reports of those and of the steps to come."""

    def __init__(self, storage: Storage, target: Storage, writer: EventWriter) -> None:
        self.steps_written = 0
        self.has_clock_steps: bool | None = None  # until there is a report
        self._writer = writer
        self._warnings = PendingWarnings()
        self._merger = StepMerger(self._warnings)
        self._recent: dict[int, Event] = {}  # as written, in the order of their steps
        self._settled_until = -math.inf  # the last step that has left `_recent`
        self._reports: defaultdict[int, list[Report]] = defaultdict(list)
        self._changed: set[int] = set()  # steps with a report that is not in the merged run
        self._first_length: int | None = None
        self._incomplete: set[int] = set()  # changed steps that lack a report which they once had
        self._resumes: defaultdict[str, _Resumes] = defaultdict(_Resumes)  # by run
        # The fingerprints in each step of the merged run. Those of settled steps are kept only
        # until the workers' files have been read once.
        self._merged: dict[int, bytes] = {}
        self._sources = Sources(storage, self._warnings, self._read_earlier_merge(target))

    def catch_up(self, files: list[StoredFile], complete_until: float) -> None:
        """Read what is new, and write the steps whose intervals have ended by that time."""
        for report in self._sources.news(files):
            self._write_changed(complete_until, before=report.step)
            self._accept(report)
        self._write_changed(complete_until, before=math.inf)
        if self._incomplete:
            problem = f"step {min(self._incomplete)} is left as it is, though it has new values"
            self._warnings.add("deleted", f"{problem}: a run that it was made of is gone")
            self._incomplete.clear()
        self._merged = {step: self._merged[step] for step in self._recent}
        self._writer.flush()
        self._warnings.emit()

    def _read_earlier_merge(self, target: Storage) -> int:
        """Take in what the merged run holds. Returns the interval that was inferred for it."""
        inferred_length = 0
        for file in (file for file in files_if_any(target) if file.run == ROOT_RUN):
            if not file.relative:
                raise InvalidValueError(f"{target.name} is a file; the merged run needs a folder")
            policy = DamagePolicy(file.name, "skip")
            for frames in read_frames(target, file, policy):
                for event in events_in(frames, policy):
                    if isinstance(origin := note_of(event), Origin):
                        self._remember(event, origin.fingerprints)
                        inferred_length = origin.inferred_length
                    elif event.session_log.status == SessionLog.START:
                        self._forget_from(event.step)
                    elif event.summary.value:
                        raise InvalidValueError(
                            f"{target.name} holds a log that is not a merge; use another folder"
                        )
        return inferred_length

    def _accept(self, report: Report) -> None:
        self._check_alike(report)
        if not report.interval.has_clock_step:
            report = self._apply_resume(report)
        step, is_new = report.step, self._is_new(report)
        if step > self._settled_until:
            self._reports[step].append(report)
            if is_new or step in self._incomplete:
                self._changed.add(step)
        elif is_new:
            self._warnings.add(
                "late",
                f"some steps, such as {step}, gained values over {_RECENT_STEPS} steps late, which "
                "are left out; to have them, merge again into an empty folder",
            )

    def _is_new(self, report: Report) -> bool:
        return report.fingerprints()[-1] not in self._merged.get(report.step, b"")

    def _apply_resume(self, report: Report) -> Report:
        """With `step=` a run can go back, and as in TensorBoard that replaces its later steps."""
        run, name = report.file.run, report.file.basename
        for step in [step for step in self._reports if step > report.replaces_after]:
            self._reports[step] = [
                each._replace(is_replaced=True)
                if each.file.run == run and each.file.basename <= name
                else each
                for each in self._reports[step]
            ]
            if step in self._incomplete or any(map(self._is_new, self._reports[step])):
                self._changed.add(step)
        self._resumes[run].add(report)
        return report._replace(is_replaced=self._resumes[run].later_file_replaces(report))

    def _check_alike(self, report: Report) -> None:
        length, _, has_clock_step = report.interval
        if self.has_clock_steps is None:
            self.has_clock_steps, self._first_length = has_clock_step, length
        if has_clock_step != self.has_clock_steps:
            raise InvalidValueError(
                "some of the runs have clock steps and some have steps from step=, so they cannot "
                f"be merged; pick one kind with --runs or runs= (one is {report.file.run!r})"
            )
        if has_clock_step and length != self._first_length:
            self._warnings.add(
                "intervals",
                f"the runs have different intervals, such as {self._first_length:,} and "
                f"{length:,} ms; where they overlap, counts add up but the charts will zigzag",
            )

    def _write_changed(self, complete_until: float, before: float) -> None:
        while self._changed and (first := min(self._changed)) < before:
            latest = self._reports[first][-1]
            ends_at = first / 1000 if latest.interval.has_clock_step else latest.event.wall_time
            if ends_at > complete_until:
                return
            superseded = self._forget_from(first)
            if superseded:
                # TensorBoard's Python loader needs this marker, and ignores a run's first one.
                restart = SessionLog(status=SessionLog.START)
                for _ in range(2):
                    self._writer.write_event(
                        Event(step=first, wall_time=time.time(), session_log=restart)
                    )
            last = max(superseded, default=first)
            # From `before` on, some of a step's reports may still be unread.
            due = {step for step in self._changed if step <= last and step < before}
            for step in sorted({*superseded, *due}):
                written = superseded.get(step)
                if step in due or written is None:
                    written = self._merge(step, written)
                self._writer.write_event(written.event)
                self._remember(*written)
                self.steps_written += 1
            self._warnings.emit()

    def _merge(self, step: int, earlier: _Written | None) -> _Written:
        self._changed.remove(step)
        reports = self._reports[step]
        marks = [mark for report in reports for mark in report.fingerprints()]
        had = earlier.fingerprints if earlier else b""
        if earlier and 4 * sum(mark in had for mark in marks) < len(had):
            self._incomplete.add(step)  # the rest may come later in its file
            return earlier
        self._incomplete.discard(step)
        event, fingerprints = self._merger.merge(step, reports), b"".join(marks)
        note_origin(event, Origin(self._sources.inferred_length, fingerprints))
        return _Written(event, fingerprints)

    def _remember(self, event: Event, fingerprints: bytes) -> None:
        self._recent[event.step], self._merged[event.step] = event, fingerprints
        if len(self._recent) > _RECENT_STEPS:
            self._settled_until = oldest = next(iter(self._recent))
            del self._recent[oldest]
            self._reports.pop(oldest, None)

    def _forget_from(self, first: int) -> dict[int, _Written]:
        """Take out the steps that writing this one supersedes."""
        steps = [step for step in self._recent if step >= first]
        return {step: _Written(self._recent.pop(step), self._merged.pop(step)) for step in steps}
