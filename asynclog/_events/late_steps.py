"""`out_of_order="insert"`: a late step takes its place in the curve.

TensorBoard drops a tag's points from a step on when that step arrives late. So the late event is
followed, in the same write, by the tag's later points again. Nothing is held back.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterable
from operator import itemgetter
from time import monotonic

from asynclog._core.records import Chunk
from asynclog._core.sink import Sink, SinkWrapper
from asynclog._events.earlier import EarlierFiles
from asynclog._events.tags import MAX_REMEMBERED, step_back_warning
from asynclog._formats import wire
from asynclog._formats.tfrecord import TFRECORD
from asynclog._summaries.draft import Draft, show
from asynclog.meta import MAX_STEP, MIN_STEP
from asynclog.proto import Event, SessionLog

MAX_POINTS = 4096  # of one tag
MAX_TAG_BYTES = 8 * 2**20
MAX_BYTES = 64 * 2**20  # of all tags; also how much of an earlier log is read
_POINT_OVERHEAD = 160  # what Python spends on a point beyond its value

_Point = tuple[int, float, bytes]  # the step, the wall time and the `Summary.Value`
_step = itemgetter(0)


class _Curve:
    """Owns one tag's latest points, in the order of their steps."""

    __slots__ = ("forgotten_step", "points", "size")

    def __init__(self) -> None:
        self.points: list[_Point] = []
        self.size = 0
        self.forgotten_step = MIN_STEP  # the highest of the points that are no longer here

    @property
    def last_step(self) -> int:
        return self.points[-1][0] if self.points else self.forgotten_step

    def cut(self, step: int) -> list[_Point]:
        """Remove the points from `step` on, as TensorBoard does, and give those after it."""
        if step > self.last_step:
            return []
        start = bisect.bisect_left(self.points, step, key=_step)
        removed, self.points[start:] = self.points[start:], []
        self.size -= _size(removed)
        self.forgotten_step = min(self.forgotten_step, step)
        return [point for point in removed if point[0] > step]

    def extend(self, points: list[_Point]) -> None:
        self.points += points
        self.size += _size(points)
        while len(self.points) > MAX_POINTS or self.size > MAX_TAG_BYTES:
            self.forget(1)

    def forget(self, count: int) -> None:
        if oldest := self.points[:count]:
            del self.points[:count]
            self.size -= _size(oldest)
            self.forgotten_step = oldest[-1][0]


def _size(points: list[_Point]) -> int:
    return sum([len(value) + _POINT_OVERHEAD for _, _, value in points])


class InsertingSink(SinkWrapper):
    """Owns the history of every tag, which it first reads from what earlier writers left."""

    def __init__(
        self,
        inner: Sink,
        purge_step: int | None,
        earlier: Callable[[], EarlierFiles] | None = None,
    ) -> None:
        super().__init__(inner)
        self._purge_step = purge_step
        self._earlier = earlier
        self._curves: dict[str, _Curve] = {}
        self._size = 0
        self._latest: tuple[int, list[_Curve]] = 0, []  # the last event's step and curves
        self._unstored: Chunk | None = None  # what is written in place of the current chunk

    def write(self, chunk: Chunk) -> None:
        if self._unstored is None:  # a retry brings a chunk that is already in the history
            self._unstored = self._with_later_points(chunk)
        self.inner.write(self._unstored)
        self._unstored = None

    def discard(self, chunk: Chunk) -> bool:
        if self._unstored is None or not self.inner.discard(self._unstored):
            return False
        step, curves = self._latest
        for curve in curves:  # or the next late step would write the event again
            curve.extend(curve.cut(step))
        self._unstored, self._size = None, sum(curve.size for curve in self._curves.values())
        return True

    def _with_later_points(self, chunk: Chunk) -> Chunk:
        payloads = self._resume() if self._earlier else []
        if isinstance(source := chunk.source, Draft) and chunk.size > MAX_TAG_BYTES:
            # Too large to keep, so it is not parsed: its step and its tags are all that matters.
            outline = [{"tag": tag} for tag in source.tags]
            event = Event(step=source.step, summary={"value": outline})
            before, after = self._insert(event, is_kept=False)
            if not (payloads or after):
                return chunk
            start, end = (TFRECORD.encode_many(each) for each in (payloads + before, after))
            return Chunk(start, *chunk.buffers, end)
        for payload in chunk.payloads():
            before, after = self._insert(Event.FromString(payload))
            payloads += *before, payload, *after
        return chunk if len(payloads) == len(chunk.sizes) else Chunk.of_payloads(payloads)

    def _insert(self, event: Event, *, is_kept: bool = True) -> tuple[list[bytes], list[bytes]]:
        """Add the event to the history. Gives the payloads that go before it and after it."""
        later: list[_Point] = []
        self._latest = event.step, []
        for tag, curve, point in self._points_of(event):
            self._latest[1].append(curve)
            size, last_step = curve.size, curve.last_step
            is_too_old = event.step < curve.forgotten_step
            rewritten = curve.cut(event.step)
            if is_too_old:
                advice = "it is older than the history that out_of_order keeps"
                message = f"tag {show(tag)}: {step_back_warning(event.step, last_step)}; {advice}"
                self.status.warnings.add((tag, "step order"), message)
                rewritten = []
            curve.extend([point])
            if not is_kept:
                curve.forget(len(curve.points))
            curve.extend(rewritten)
            later += rewritten
            self._size += curve.size - size
        self._stay_in_bounds()
        if not later:
            return [], []
        return [_purge_trigger(event.wall_time, later[-1][0])], _as_payloads(later)

    def _points_of(self, event: Event) -> Iterable[tuple[str, _Curve, _Point]]:
        if event.session_log.status == SessionLog.START:
            self._purge(event.step)
        for value in event.summary.value:
            curve = self._curves.get(value.tag) or self._curves.setdefault(value.tag, _Curve())
            yield value.tag, curve, (event.step, event.wall_time, value.SerializeToString())

    def _purge(self, step: int) -> None:
        for curve in self._curves.values():
            curve.cut(step)
        self._size = sum(curve.size for curve in self._curves.values())

    def _stay_in_bounds(self) -> None:
        if len(self._curves) > MAX_REMEMBERED:
            self._curves, self._size = {}, 0
        elif self._size > MAX_BYTES:  # the curves that take more than their share give up half
            share = self._size / len(self._curves)
            for curve in self._curves.values():
                if curve.size >= share:
                    curve.forget((len(curve.points) + 1) // 2)
            self._size = sum(curve.size for curve in self._curves.values())

    def _resume(self) -> list[bytes]:
        """Read the earlier history. Gives the payloads of an insertion that a crash cut short."""
        open_files, self._earlier = self._earlier, None
        assert open_files is not None
        try:
            unfinished = self._replay(open_files())
        except Exception as error:
            message = f"a late step will erase the later points of the earlier log: {error}"
            self.status.warnings.add("history", message)
            return []
        for tag, points in unfinished.items():
            self._curves[tag].extend(points)
        limit = MAX_STEP + 1 if self._purge_step is None else int(self._purge_step)
        self._purge(limit)
        return _as_payloads(p for points in unfinished.values() for p in points if p[0] < limit)

    def _replay(self, files: EarlierFiles) -> dict[str, list[_Point]]:
        """Gives the points that a late step has dropped, and that were never written again."""
        dropped: dict[str, list[_Point]] = {}
        is_inserting = False
        for event in files.last_events(MAX_BYTES):
            self.status.progress_at = monotonic()
            if event.session_log.status == SessionLog.START:
                dropped = {t: [p for p in dropped[t] if p[0] < event.step] for t in dropped}
            elif event.HasField("summary") and not event.summary.value:  # a `_purge_trigger`
                is_inserting, dropped = True, {}
            for tag, curve, point in self._points_of(event):
                size = curve.size
                if files.size > MAX_BYTES and curve.last_step == MIN_STEP:
                    curve.forgotten_step = event.step  # it may have points in the unread part
                if (later := curve.cut(event.step)) and is_inserting:
                    dropped[tag] = later[::-1]
                elif (owed := dropped.get(tag)) and owed.pop()[0] != event.step:
                    del dropped[tag]
                curve.extend([point])
                self._size += curve.size - size
            is_inserting = is_inserting and not event.summary.value
            self._stay_in_bounds()
        return {tag: points[::-1] for tag, points in dropped.items() if tag in self._curves}


def _purge_trigger(wall_time: float, step: int) -> bytes:
    """An empty summary at a later step, to go before a late event.

    TensorBoard's Python loader purges only when a step is below that of the summary before it.
    """
    return b"".join([wire.event_head(wall_time, step), *wire.summary()])


def _as_payloads(points: Iterable[_Point]) -> list[bytes]:
    """In the order of their steps, with the values that came together in one event again."""
    payloads = []
    for (step, wall_time), group in itertools.groupby(sorted(points), itemgetter(0, 1)):
        values = [part for *_, value in group for part in wire.field(wire.SUMMARY_VALUE, value)]
        payloads.append(b"".join([wire.event_head(wall_time, step), *wire.summary(*values)]))
    return payloads
