"""`merge_runs`: one run from the runs that the `Aggregator`s of several workers write.

`merge_sources` reads the workers' reports, this module decides at which step each counts,
`merge_step` does the arithmetic, and `merged_run` writes the result.
"""

from __future__ import annotations

import bisect
import contextlib
import errno
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from asynclog._commands.detection import log_files
from asynclog._io.locks import PathLock
from asynclog._io.storage import RemoteStorage, Storage, StoredFile, open_storage
from asynclog._io.urls import Location, StorageOptions, is_url
from asynclog._metrics.merge_notes import Origin, Progress, note_origin
from asynclog._metrics.merge_sources import Report, Sources, round_up
from asynclog._metrics.merge_step import StepMerger
from asynclog._metrics.merged_run import OPEN_STEPS, MergedRun, MergedStep
from asynclog._reading import Names, Selection, files_if_any
from asynclog._util.pending_warnings import PendingWarnings
from asynclog._util.warn import warn
from asynclog.errors import InvalidValueError

# After an interval's end, the workers get this long to write it, so that few steps go out twice.
GRACE_SECONDS = 1.0
LOCK_NAME = ".asynclog-merge.lock"  # in the merged run; its holder alone writes there
_POLL_SECONDS = 0.5
_CLOCK_TOLERANCE = 60  # seconds; a report from further in the future has a wrong clock
_FIRST_MILLISECOND = 10**12  # the year 2001; no clock step in seconds is as large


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
    workers' values. A counter's `<tag>/total` runs on over all workers and merges. A gauge gives
    the workers' mean, and their total as `<tag>/sum`. Tables are not merged. Damage, and values
    that no `Aggregator` wrote, are left out with a warning.

    A step that gains values is written again, if it is one of the last 60. Values that are later
    still, or whose clock is ahead, count in the latest step, with a warning. With `step=`, runs are
    merged step by step, values that late are left out, and so are steps that a resume replaced.

    Args:
        source: A log directory with a run for each worker, as a path or an fsspec URL.
        out: The merged run's folder, which may be inside `source`. If it holds an earlier merge,
            this one carries on from there. Into a URL, run only one merge at a time.
        runs: A glob or a list of globs for the runs to merge.
        follow: Go on merging as the runs grow, until `KeyboardInterrupt`. `source` need not
            exist yet.
        storage_options: Settings for the URLs' filesystem.

    Returns:
        How many steps were written.

    Raises:
        InvalidValueError: There is nothing to merge, `out` holds another log or another merge is
            writing there, or some runs have clock steps and others have not.
        OSError: A log cannot be read or written.
    """
    selection = Selection(runs=runs)
    storage = open_storage(source, storage_options)
    open_storage(out, storage_options)  # checks the argument
    files = [] if follow else log_files(storage, selection)
    warnings = PendingWarnings()
    with _alone_in(out):
        merge = Merge(storage, out, warnings, storage_options)
        with contextlib.closing(merge):
            if follow:
                _follow(merge, storage, selection, warnings)
            merge.catch_up(files, is_last=True)
    warnings.emit()
    if merge.has_clock_steps is None:
        problem = "holds nothing that an Aggregator of asynclog 1.1 or later wrote"
        raise InvalidValueError(f"{storage.name} {problem}")
    return merge.steps_written


@contextlib.contextmanager
def _alone_in(out: Location) -> Iterator[None]:
    """Hold the lock of a local folder. If nothing is written there, leave nothing behind."""
    if is_url(out) or os.path.isfile(out):  # `MergedRun` refuses a file
        yield
        return
    folder = Path(out).expanduser()
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = PathLock(folder / LOCK_NAME)
    try:
        is_alone = lock.try_acquire()
    except OSError:  # where locks do not work, the user has to see to it
        is_alone = True
    if not is_alone:
        raise InvalidValueError(f"another merge, or a server's total=, is writing to {out}")
    try:
        yield
    finally:
        # While it is held, so that whoever has opened it meanwhile finds it gone.
        with contextlib.suppress(OSError):
            os.unlink(lock.path)
            if is_new:
                folder.rmdir()
        lock.release()


def _follow(
    merge: Merge, storage: Storage, selection: Selection, warnings: PendingWarnings
) -> None:
    has_answered = in_outage = False
    while True:
        # Before the listing, so that all that was written by then is in it.
        complete_until = time.time() - GRACE_SECONDS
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
        warnings.emit()
        time.sleep(_POLL_SECONDS)


class _Resumes:
    """How far back each of a run's files has gone. The files are read side by side."""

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


class Merge:
    """Keeps a merged run up to date. It holds the reports of the open steps and of those to come.

    Only one may work on a folder at a time. Each report counts once, wherever an earlier merge
    was cut off: the merged run has its mark, or a checkpoint says that it is settled.
    """

    def __init__(
        self,
        storage: Storage,
        out: Location,
        warnings: PendingWarnings,
        storage_options: StorageOptions | None = None,
        *,
        only_clock_steps: bool = False,
    ) -> None:
        self.run = MergedRun(out, storage_options, warnings)
        checkpoint = self.run.checkpoint
        earlier = checkpoint.files if checkpoint else {}
        self.sources = Sources(storage, warnings, earlier, only_clock_steps=only_clock_steps)
        self.steps_written = 0
        self.has_clock_steps = True if checkpoint else None  # None until there is a report
        self._warnings = warnings
        self._merger = StepMerger(warnings)
        self._reports: defaultdict[int, list[Report]] = defaultdict(list)  # by merged step
        self._changed: set[int] = set()  # steps with a report that is not in the merged run
        self._incomplete: set[int] = set()  # changed steps that lack a report which they once had
        self._strays: list[Report] = []  # those that cannot count at their own step
        self._resumes: defaultdict[str, _Resumes] = defaultdict(_Resumes)  # by run
        self._first_length: int | None = None
        # A clock step is the time in units of `_unit` milliseconds, plus `_shift`.
        self._unit = 1
        self._shift = self.run.shift
        self._now = 0.0  # as of this pass

    def catch_up(
        self, files: list[StoredFile], complete_until: float = math.inf, *, is_last: bool = False
    ) -> None:
        """Read what is new, and write the steps whose intervals have ended by that time."""
        self._now = time.time()
        for report in self.sources.news(files, self._now + _CLOCK_TOLERANCE):
            self._check_alike(report)
            if not self._is_early(report):
                self._write_changed(complete_until, before=self._own_step(report))
            self._accept(report)
        self._write_changed(complete_until)
        for step in sorted(self._incomplete):
            self._turn_away(step, "a run that it was made of is gone")
        self._incomplete.clear()
        if self._strays:
            self._place_strays(complete_until)
            self._write_changed(complete_until)
        self.run.forget_settled_marks()
        has_news = is_last and self.run.bytes_since_checkpoint
        if self.has_clock_steps and (has_news or self.run.needs_checkpoint()):
            self.run.write_checkpoint(self._progress())
        self.run.flush()

    def settle(self, before: float) -> dict[str, int]:
        """Make what is merged from before this time final, and store that durably in a new file.

        Call it after `catch_up`. It gives the workers' files that are merged for good, each with
        the size that this holds for.
        """
        self.run.settle(before)
        self._drop_settled_reports()
        progress = self._progress()
        self.run.finish_file()
        self.run.write_checkpoint(progress)
        self.run.flush(durable=True)
        return {path: each.size for path, each in progress.items() if not each.unsettled}

    def close(self) -> None:
        self.run.finish_file()

    def _progress(self) -> dict[str, Progress]:
        waiting = [report for reports in self._reports.values() for report in reports]
        return self.sources.progress(waiting + self._strays)

    # Where a report counts.

    def _check_alike(self, report: Report) -> None:
        length, _, has_clock_step = report.interval
        if self.has_clock_steps not in (None, has_clock_step):
            raise InvalidValueError(
                "some of the runs have clock steps and some have steps from step=, so they cannot "
                f"be merged; pick one kind with --runs or runs= (one is {report.run!r})"
            )
        self.has_clock_steps = has_clock_step
        if not has_clock_step:
            return
        if self._first_length is None:
            self._first_length = length
            self._choose_unit(report)
        elif length != self._first_length:
            self._warnings.add(
                "intervals",
                f"the runs have different intervals, such as {self._first_length:,} and "
                f"{length:,} ms; where they overlap, counts add up but the charts will zigzag",
            )
        self._stay_above_last_step()

    def _choose_unit(self, first: Report) -> None:
        """Seconds, like the workers' steps, unless the log or the interval has milliseconds."""
        last_step = self.run.last_step
        if last_step is not None:
            in_milliseconds = last_step >= _FIRST_MILLISECOND
        else:
            is_fraction = first.interval.length % 1000 != 0
            in_milliseconds = is_fraction or first.event.step >= _FIRST_MILLISECOND
        self._unit = 1 if in_milliseconds else 1000

    def _stay_above_last_step(self) -> None:
        """If a merge's clock was ahead, steps go on from there, and wall times tell the truth."""
        last_step = self.run.last_step
        if last_step is None:
            return
        if self.run.open_steps[last_step].event.wall_time > self._now + _CLOCK_TOLERANCE:
            earliest = self._step_at(round((self._now - _CLOCK_TOLERANCE) * 1000))
            self._shift += max(last_step + 1 - earliest, 0)

    def _step_at(self, milliseconds: int) -> int:
        return round_up(milliseconds, self._unit) // self._unit + self._shift

    def _time_of(self, step: int) -> float:
        return (step - self._shift) * self._unit / 1000

    def _own_step(self, report: Report) -> int:
        return self._step_at(report.step) if self.has_clock_steps else report.step

    def _is_early(self, report: Report) -> bool:
        return bool(self.has_clock_steps) and report.wall_time > self._now + _CLOCK_TOLERANCE

    def _is_new(self, report: Report) -> bool:
        return report.marks()[-1] not in self.run.step_of

    def _accept(self, report: Report) -> None:
        if not self.has_clock_steps:
            report = self._apply_resume(report)
        is_new = self._is_new(report)
        step = self.run.step_of.get(report.mark, self._own_step(report))
        if is_new and self._is_early(report):
            self._stray(report, "its clock is ahead of this machine's")
        elif step > self.run.settled_until:
            self._file_under(step, report)
        elif is_new:
            advice = "a merge into an empty folder has them at their own steps"
            self._stray(report, f"they came over {OPEN_STEPS} steps late by its clock; {advice}")

    def _file_under(self, step: int, report: Report) -> None:
        if step != self._own_step(report):
            report = report._replace(wall_time=self._time_of(step))
        self._reports[step].append(report)
        if self._is_new(report) or step in self._incomplete:
            self._changed.add(step)

    def _turn_away(self, step: int, reason: str) -> None:
        """This step stays as it was written, so its new reports need another."""
        reports = self._reports[step]
        self._reports[step] = [report for report in reports if not self._is_new(report)]
        self._changed.discard(step)
        for report in filter(self._is_new, reports):
            self._stray(report, f"step {step} cannot be written again, as {reason}")

    def _stray(self, report: Report, reason: str) -> None:
        outcome = "are left out"
        if self.has_clock_steps:
            outcome = "count in the latest step"
            self._strays.append(report)
        self._warnings.add(
            ("stray", report.run),
            f"some values of the run {report.run!r} {outcome}: {reason}",
        )

    def _place_strays(self, complete_until: float) -> None:
        length = self._strays[0].interval.length
        last_step = self.run.last_step
        steps = [] if last_step is None else [last_step]
        if complete_until < math.inf or not steps:
            now = min(complete_until, self._now)
            steps.append(self._step_at(round_up(round(now * 1000), length)))
        step = max(steps)
        if step == last_step and not self._has_all_reports(step, self.run.open_steps[step]):
            step += round_up(length, self._unit) // self._unit
        strays, self._strays = self._strays, []
        for report in strays:
            self._file_under(step, report)

    def _apply_resume(self, report: Report) -> Report:
        """With `step=` a run can go back, and as in TensorBoard that replaces its later steps."""
        run, name = report.run, report.file.basename
        for step in [step for step in self._reports if step > report.replaces_after]:
            self._reports[step] = [
                each._replace(is_replaced=True)
                if each.run == run and each.file.basename <= name
                else each
                for each in self._reports[step]
            ]
            if step in self._incomplete or any(map(self._is_new, self._reports[step])):
                self._changed.add(step)
        self._resumes[run].add(report)
        return report._replace(is_replaced=self._resumes[run].later_file_replaces(report))

    # Writing.

    def _write_changed(self, complete_until: float, before: float = math.inf) -> None:
        """From the step `before` on, some of a step's reports may still be unread."""
        last_step = self.run.last_step
        if last_step is not None and before <= last_step and len(self._changed) < OPEN_STEPS:
            return  # so that the open steps are written again once, and not for each that changes
        while self._changed and min(self._changed) < before:
            first = min(self._changed)
            latest = self._reports[first][-1]
            ends_at = self._time_of(first) if self.has_clock_steps else latest.wall_time
            if ends_at > complete_until:
                return
            superseded = self.run.rewind(first)
            last = max(superseded, default=first)
            due = {step for step in self._changed if step <= last and step < before}
            for step in sorted({*superseded, *due}):
                earlier = superseded.get(step)
                self.run.write(self._merge(step, earlier) if step in due else superseded[step])
                self.steps_written += 1
            self._drop_settled_reports()

    def _merge(self, step: int, earlier: MergedStep | None) -> MergedStep:
        self._changed.remove(step)
        if earlier and not self._has_all_reports(step, earlier):
            self._incomplete.add(step)  # the rest may come later in its file
            return earlier
        self._incomplete.discard(step)
        reports = self._reports[step]
        marks = [mark for report in reports for mark in report.marks()]
        event = self._merger.merge(step, reports)
        note_origin(event, Origin(marks, self._shift))
        return MergedStep(event, marks)

    def _has_all_reports(self, step: int, written: MergedStep) -> bool:
        marks = {mark for report in self._reports[step] for mark in report.marks()}
        return marks.issuperset(written.marks)

    def _drop_settled_reports(self) -> None:
        for step in [step for step in self._reports if step <= self.run.settled_until]:
            self._turn_away(step, "it is settled")
            self._incomplete.discard(step)
            del self._reports[step]
