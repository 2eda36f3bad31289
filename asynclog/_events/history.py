"""What is written when a step does not rise: late steps, rollbacks, resumes and reruns.

TensorBoard's default loader drops a tag's points from a step on when that step arrives again. So
an event that goes back either cuts its curve there, or is followed by the later points once more.

The Python loader does the same only under file version 1, and only when the step is below that of
the summary before it. So such an event is bracketed: version 1, an empty summary at the highest
step, the event, version 2. Staying in version 1 would make that loader take quadratic time.

All here runs on the worker, except where it says otherwise.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import struct
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from asynclog._core.records import DeferredRecord, Parts, Record, StorageTask
from asynclog._core.sink import Sink
from asynclog._events import readback
from asynclog._events.previous import Embeddings, move_to_previous
from asynclog._events.readback import (
    POINT_OVERHEAD,
    Outline,
    OutOfReach,
    Part,
    Point,
    Search,
    Survey,
)
from asynclog._events.runs import FolderRun, LocalRun, Run
from asynclog._formats import wire
from asynclog._formats.tfrecord import FOOTER_BYTES, HEADER_BYTES, TFRECORD
from asynclog._summaries import hparams, scalar
from asynclog._summaries.draft import show
from asynclog._summaries.pacing import paced
from asynclog.config import EventWriterConfig
from asynclog.meta import MAX_STEP, MIN_STEP
from asynclog.proto import Event

_ROLLBACK_REPEATS = 3
# All insertions together write at most this many times the bytes logged, and the allowance.
_REWRITE_FACTOR, _REWRITE_ALLOWANCE = 5, 2**20
_MAX_INSERTION_BYTES = 64 * 2**20
# How far back the log is searched: for a late step, and when a writer starts.
_LATE_STEP_REACH, _START_REACH = 512 * 2**20, 72 * 2**20
_WRAPPER_BYTES, _VISIT_BYTES = 256, 128  # what Python spends on a `WatchedEvent`


class Curve:
    """One tag, for as long as its events have to pass the worker."""

    def __init__(self, tag: str, kind: str, top: int, *, is_first: bool = False) -> None:
        self.tag = tag
        self.kind = kind

        # The caller's fields. It numbers the events that it sends.
        self.bound: int | None = top  # the tag's `last_step`, for as long as this curve serves
        self.has_fallen = False
        self.sent = 0
        self.sent_step = MAX_STEP
        self.fell_at = 0  # the number of the latest event that did not rise

        # The worker's fields. The caller reads only `ended_at`, which only ever grows.
        self.top = top  # no point in the file has a higher step
        self.ended_at = 0  # the number of the latest event that became the curve's last point
        self.is_first = is_first  # the writer has not written this tag yet
        self.gap = (MAX_STEP, MAX_STEP)  # as in `Search`
        self.repeats = 0  # how many of the curve's steps in a row have been written again
        self.repeated_from = self.repeated_step = self.next_repeat = MIN_STEP


class Visit(NamedTuple):
    """An event on a curve, and what the caller knew of that curve when it sent the event."""

    curve: Curve
    number: int
    fell_at: int
    previous_step: int
    lowest_step: int

    def only_rises(self) -> bool:
        """Whether the curve has ended with one of the rising steps that lead up to this one."""
        return self.curve.ended_at >= self.fell_at


class WatchedEvent(DeferredRecord):
    """A record that has to pass its run's `History` on the way to the file."""

    def __init__(self, record: Record, step: int, history: History) -> None:
        self.record = record
        self.step = step
        self.visits: list[Visit] = []
        self.setting = ""  # the tag of the hparams or of the layout, if it holds one
        self.goes_back = False
        self.is_on_device = isinstance(record, DeferredRecord) and record.is_on_device
        self.is_lost_if_refused = isinstance(record, bytes) or record.is_lost_if_refused
        self._history = history

    def __len__(self) -> int:
        wrapper = _WRAPPER_BYTES if self.goes_back else 0  # only then can there be many
        return len(self.record) + wrapper + _VISIT_BYTES * len(self.visits)

    def describe(self) -> str:
        return self.record.describe() if isinstance(self.record, DeferredRecord) else "an event"

    def snapshot(self) -> WatchedEvent:
        if isinstance(self.record, DeferredRecord):
            self.record = self.record.snapshot()
        return self

    def is_ready(self) -> bool:
        return not isinstance(self.record, DeferredRecord) or self.record.is_ready()

    def encode(self) -> Parts | StorageTask | None:
        record = self.record
        payload: Parts | StorageTask | None
        payload = record.encode() if isinstance(record, DeferredRecord) else [record]
        if payload is None:
            return None
        if callable(payload):
            return partial(self._history.store_embedding, self.step, payload)
        is_in_order = self._history.is_first_attempt and not self.goes_back
        is_past_cut = self.visits and all(visit.only_rises() for visit in self.visits)
        if (is_in_order or is_past_cut) and not self.setting:
            return payload  # which the worker can write together with others
        return partial(self._history.place, self, payload)


class History:
    """Decides what an event does to the curves of its run."""

    def __init__(self, run: Run, config: EventWriterConfig, *, may_move: bool) -> None:
        self.run = run
        self.mode = config.out_of_order
        # True once the run is known to hold nothing of other writers. Callers read this.
        self.is_first_attempt = False
        self._purge_step = config.purge_step
        self._may_move = may_move and self.mode == "auto"
        self._survey: Survey | None = None
        self._embeddings = Embeddings()
        self._resumed: tuple[str, int] | None = None  # the first curve that went on, and its step
        self._has_moved = False
        self._has_new_scalars = False  # whether it has written one that the run did not have
        self._rewritten_bytes = 0
        self._hparams: dict[str, bytes] | None = None

    def place(self, event: WatchedEvent, payload: Parts, sink: Sink) -> list[Parts]:
        """What to write for this event. Only `_begin` may raise, so a retry repeats nothing."""
        self._begin(sink)
        if event.setting:
            self._keep_setting(event.setting, b"".join(payload))
        step = event.step
        cuts = False  # whether a curve is to lose its points from this step on
        late = []  # the curves that are to keep theirs
        for curve, number, _, previous_step, lowest_step in event.visits:
            if number > 1:  # the event before may have passed without a task
                curve.top = max(curve.top, previous_step)
            is_first, curve.is_first = curve.is_first and not self.is_first_attempt, False
            if is_first:
                cuts |= self._go_on(curve, step, sink)
            if step < curve.top and not self._is_rollback(curve, step):
                if step < lowest_step and (self.is_first_attempt or self._has_moved):
                    curve.gap = MIN_STEP, lowest_step
                late.append(curve)
                continue
            if step > curve.top:
                curve.repeats = 0
            elif not is_first:  # the last step again, or the one that makes a rollback
                cuts |= event.goes_back or not self.is_first_attempt
                self._count_repeat(curve, step, MIN_STEP)
            curve.top, curve.gap = step, (MAX_STEP, MAX_STEP)
        later = self._later_points(late, step) if late else []
        for visit in event.visits:
            if visit.curve.top == step:
                visit.curve.ended_at = visit.number
        return _bracketed(payload, later) if cuts or late else [payload]

    def store_embedding(self, step: int, store: StorageTask, sink: Sink) -> list[Parts] | None:
        self._begin(sink)
        if self._may_move and self._resumed is None and isinstance(self.run, FolderRun):
            self._embeddings.before_writing(step, self.run)
        return store(sink)

    # Late steps and rollbacks.

    def _is_rollback(self, curve: Curve, step: int) -> bool:
        is_last_repeat = curve.repeats == _ROLLBACK_REPEATS - 1 and step == curve.next_repeat
        return is_last_repeat and self.mode == "auto"

    def _count_repeat(self, curve: Curve, step: int, next_step: int) -> None:
        """Note a step that the curve already has. `next_step` is the one that follows it there."""
        if curve.repeats and step == curve.repeated_step:
            pass
        elif self._is_rollback(curve, step):
            curve.repeats = 0
            if not self.is_first_attempt:
                self.run.keep_current_file()
            self.run.warn(
                "rollback",
                f"tag {show(curve.tag)} went back from step {curve.top} to step "
                f"{curve.repeated_from}, so its curve goes on from there and hides what followed",
            )
        elif curve.repeats and step == curve.next_repeat:
            curve.repeats += 1
        else:
            curve.repeats, curve.repeated_from = 1, step
        curve.repeated_step, curve.next_repeat = step, next_step

    def _later_points(self, curves: Sequence[Curve], step: int) -> list[Point]:
        """What an event at `step` would erase of these curves, and so has to write again."""
        searches = {curve.tag: Search(curve.gap) for curve in curves}
        logged = self.run.written_bytes() - self._rewritten_bytes
        if self._purge_step is not None and not logged:  # the marker is not in a file yet
            for each in searches.values():
                each.ceiling = int(self._purge_step)
        room = _REWRITE_FACTOR * logged + _REWRITE_ALLOWANCE - self._rewritten_bytes
        is_start = all(curve.top == MAX_STEP for curve in curves)
        fits = readback.search(
            self.run.newest_first(),
            step,
            searches,
            limit=_START_REACH if is_start else _LATE_STEP_REACH,
            room=min(room, _MAX_INSERTION_BYTES),
        )
        points: list[Point] = []
        for curve in curves:
            found = searches[curve.tag]
            problem = f"tag {show(curve.tag)}: step {step} comes late"
            if not fits:
                top = found.later[0].step if found.later else step
                self.run.warn(
                    "rollback",
                    f"{problem}, and writing the points up to step {top} again would take too "
                    "much room, so its curve goes on from there and hides them",
                )
                found = Search()
            elif found.failure is not None and (found.later or not is_start):
                self.run.warn("search", f"{problem}, and may hide later points: {found.failure}")
            if found.has_step:
                self._count_repeat(curve, step, found.later[-1].step if found.later else MIN_STEP)
            else:
                curve.repeats = 0
            curve.top = found.later[0].step if found.later else step
            is_in_gap = curve.gap[0] < step < curve.gap[1]
            curve.gap = (curve.gap[0] if is_in_gap else found.step_below), step
            points += found.later
        self._rewritten_bytes += sum(len(point.value) + POINT_OVERHEAD for point in points)
        return points

    # Resumes and reruns.

    def _begin(self, sink: Sink) -> None:
        """Look at what earlier writers left, before this one's first event."""
        self.run.enter(sink)
        if self._survey is not None:
            return
        survey = self._survey = Survey()
        try:
            if not self.run.has_earlier(sink):
                self.is_first_attempt = True
                return
            if isinstance(self.run, LocalRun) and self.mode != "warn":
                with contextlib.suppress(OutOfReach):
                    self._finish_insertion(self.run)
            survey.read(self.run.earlier(), self.run.earlier(newest_first=True))
            self.is_first_attempt = survey.is_whole and not survey.outlines
            if self._may_move and isinstance(self.run, FolderRun):
                self._embeddings.read(self.run)
        except OSError as error:
            self._may_move = False
            self.run.warn(
                "unreadable",
                f"what {self.run.name} holds cannot be read, so a rerun would hide it: {error}",
            )

    def _finish_insertion(self, run: LocalRun) -> None:
        """If a kill cut the last insertion short, write it again in a file of its own."""
        parts = run.earlier(newest_first=True)
        last = next(parts, Part(0, lambda start, end: b""))
        found = readback.events_backwards([last], _START_REACH, [wire.OPENING_VERSION.encode()])
        opening, end = next((each for each in found if each[0].file_version), (Event(), 0))
        if end + opening.step <= last.size:
            return
        rest = Part(last.size - end, lambda start, stop: last.read(end + start, end + stop))
        for event in itertools.islice(readback.events_forwards([rest], _START_REACH), 1, 2):
            searches = {value.tag: Search() for value in event.summary.value}
            before = itertools.chain([last._replace(size=end)], parts)
            readback.search(
                before, event.step, searches, limit=_LATE_STEP_REACH, room=_MAX_INSERTION_BYTES
            )
            later = [point for each in searches.values() for point in each.later]
            payloads = _bracketed([event.SerializeToString()], later)
            run.add_earlier(TFRECORD.encode_many([b"".join(parts) for parts in payloads]))

    def _go_on(self, curve: Curve, step: int, sink: Sink) -> bool:
        """For a tag's first event. Gives whether it may cut a curve of an earlier writer."""
        assert self._survey is not None
        outline = self._survey.outlines.get(curve.tag)
        self._has_new_scalars |= outline is None and curve.kind == scalar.KIND
        if outline is not None and not self._has_moved:
            if outline.kind not in ("", curve.kind):
                self._warn_unless_rerun(
                    (curve.tag, "kind"),
                    f"tag {show(curve.tag)} held {outline.kind} when this run began, and holds "
                    f"{curve.kind} now, so TensorBoard cannot show both; use another tag",
                )
            if self._may_move and outline.kind == scalar.KIND:
                self._resume_or_rerun(curve.tag, step, outline, sink)
        if self._survey.is_whole and (outline is None or step > outline.highest_step):
            return False
        if outline is not None and not self._has_moved:
            self.run.keep_current_file()  # without it, the points that this cuts would be back
        if self.mode == "insert":
            curve.top = MAX_STEP  # which has the log searched for the real one
        # After a move too: a live TensorBoard still holds the earlier points.
        return True

    def _resume_or_rerun(self, tag: str, step: int, outline: Outline, sink: Sink) -> None:
        # A tag that began in the unread part is only sure to start again at step 0 or 1.
        first_step = outline.lowest_step
        if outline.first_wall_time is None:
            first_step = min(first_step, 1)
        if step > first_step:
            if outline.lowest_step < outline.highest_step and self._resumed is None:
                self._resumed = tag, step
                self._embeddings.forget_replaced()
                self.run.held_warnings.pop("rerun", None)
                self.run.give_held_warnings()
        elif not self._has_several_points(tag, outline) or self._began_after_checkpoint(outline):
            pass
        elif self._has_skipped_the_start(step, outline):  # the next curve will tell
            message = f"tag {show(tag)} started again at step {step}, and hides its earlier points"
            self.run.held_warnings["rerun"] = message
        else:
            self._move(tag, step, sink)

    def _has_several_points(self, tag: str, outline: Outline) -> bool:
        assert self._survey is not None
        if outline.lowest_step < outline.highest_step or self._survey.is_whole:
            return outline.lowest_step < outline.highest_step
        return bool(self._search_earlier(tag, outline.lowest_step, room=0).later)

    def _began_after_checkpoint(self, outline: Outline) -> bool:
        """Whether another curve has resumed from a time at which this one had no point yet."""
        if self._resumed is None or outline.first_wall_time is None:
            return False
        tag, step = self._resumed
        last_kept = self._search_earlier(tag, step - 1, room=_MAX_INSERTION_BYTES).wall_time
        return last_kept is not None and last_kept < outline.first_wall_time

    def _has_skipped_the_start(self, step: int, outline: Outline) -> bool:
        """Whether the earlier attempt had logged lower steps before it began this curve.

        A rerun would have done so too. A resume from the first checkpoint, which starts with the
        first evaluation, does not.
        """
        assert self._survey is not None
        if self._resumed is not None or self._has_new_scalars or outline.first_wall_time is None:
            return False
        return any(
            other.kind == scalar.KIND
            and other.lowest_step < step <= other.highest_step
            and (other.first_wall_time or math.inf) < outline.first_wall_time
            for other in self._survey.outlines.values()
        )

    def _search_earlier(self, tag: str, step: int, *, room: int) -> Search:
        found, parts = Search(), self.run.earlier(newest_first=True)
        readback.search(parts, step, {tag: found}, limit=_START_REACH, room=room)
        return found

    def _move(self, tag: str, step: int, sink: Sink) -> None:
        assert isinstance(self.run, FolderRun)
        self._may_move = False
        rerun = f"tag {show(tag)} starts again at step {step}"
        try:
            folder = move_to_previous(self.run, self._embeddings, sink)
        except OSError as error:
            self.run.warn(
                "rerun",
                f"{rerun} and hides the earlier attempt in {self.run.name}, whose files cannot "
                f"be moved out of the way: {error}",
            )
        else:
            self._has_moved = True
            self.run.held_warnings.clear()
            self.run.warn("rerun", f"{rerun}, so the earlier attempt is now in {folder}")

    def _warn_unless_rerun(self, cause: Hashable, message: str) -> None:
        """A rerun may start with its hparams. Only its first scalar shows that it is one."""
        assert self._survey is not None
        self.run.held_warnings[cause] = message
        has_curves = any(
            each.kind == scalar.KIND and each.lowest_step < each.highest_step
            for each in self._survey.outlines.values()
        )
        if not (self._may_move and has_curves and self._resumed is None):
            self.run.give_held_warnings()

    # Hparams and the layout.

    def _keep_setting(self, tag: str, payload: bytes) -> None:
        assert self._survey is not None
        if tag == hparams.TAG:
            self.run.settings.setdefault("first hparams", payload)  # which TensorBoard shows
            new = readback.hparams_of(Event.FromString(payload)) or {}
            earlier = None if self._has_moved else self._survey.first_hparams
            if self._hparams is None and earlier not in (None, new):
                self._warn_unless_rerun(
                    "changed hparams",
                    f"the hparams {_differing(earlier or {}, new)} changed since this run began, "
                    "but TensorBoard shows only a run's first hparams",
                )
            elif new and self._hparams and new != self._hparams:
                problem = "TensorBoard shows only a run's first hparams; pass all in one call"
                self.run.warn("repeated hparams", problem)
            self._hparams = self._hparams or new
        self.run.settings[tag] = payload


def _differing(first: dict[str, bytes], second: dict[str, bytes]) -> str:
    return show(sorted(name for name in first | second if first.get(name) != second.get(name)))


def _bracketed(payload: Parts, later: Iterable[Point]) -> list[Parts]:
    """An event that goes back, and the points that are to stay after it.

    The step of the opening event is the size of all that follows it here, if that includes later
    points. By this the next writer knows an insertion that a kill has cut short, and a reader knows
    the points that it has had before.
    """
    head = bytes(payload[0][:9])
    wall_time = struct.unpack("<d", head[1:])[0] if head[0] == wire.DOUBLE_KEY else 0.0
    rewritten = []
    for (step, time), points in itertools.groupby(paced(sorted(later)), itemgetter(0, 1)):
        values = [part for point in points for part in wire.field(wire.SUMMARY_VALUE, point.value)]
        rewritten.append([b"".join([wire.event_head(time, step), *wire.summary(*values)])])
    rest: list[Parts] = [
        [wire.event_head(wall_time, MAX_STEP), *wire.summary()],
        payload,
        [Event(wall_time=wall_time, file_version=wire.CLOSING_VERSION).SerializeToString()],
        *rewritten,  # type: ignore[list-item]
    ]
    size = sum(sum(map(len, parts)) + HEADER_BYTES + FOOTER_BYTES for parts in rest)
    opening = Event(wall_time=wall_time, step=size if rewritten else 0)
    opening.file_version = wire.OPENING_VERSION
    return [[opening.SerializeToString()], *rest]
