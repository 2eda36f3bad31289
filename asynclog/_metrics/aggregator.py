"""`Metrics` on a timer: many measurements a second in, one step per interval out.

Nothing here waits for storage, except the flush at exit, and nothing that goes wrong reaches a
caller as an exception.
"""

from __future__ import annotations

import asyncio
import sys
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex

from asynclog._metrics import merge_notes
from asynclog._metrics.series import Counter, Gauge, Observations, Series, is_percentile
from asynclog._summaries.draft import show
from asynclog._util.checks import positive_seconds
from asynclog._util.forks import reset_after_fork
from asynclog._util.pending_warnings import PendingWarnings
from asynclog._util.typing import Self
from asynclog.errors import AsynclogWarning, InvalidValueError
from asynclog.meta import as_step
from asynclog.metrics import Metrics, Timer
from asynclog.proto import Event, Summary
from asynclog.writer import AsyncEventWriter

# A histogram gets the most of these that fit into `_MAX_BYTES` with its merge note, which keeps a
# log no larger than those of release 1.0. TensorBoard draws 30.
_EQUAL_BUCKETS = 60, 45, 30, 15, 1
_MAX_BYTES = 1100
# Tags that share an event share its overhead, but the loop is held while the writer checks it.
_TAGS_PER_EVENT = 20
_LONGEST_INTERVAL = 2.0**40  # seconds; an infinite one is held to this
_EARLIEST_CLOCK_STEP = 10**12  # the year 2001
_NOT_RUNNING = (
    "the Aggregator is not running in this process, so values are dropped; "
    "use it inside its `async with` block"
)


class _Written(NamedTuple):
    step: int
    metrics: Metrics
    began_at: float


class Aggregator:
    """Summarises what a server measures, and writes one step every `interval` seconds.

    Use it in `async with`, inside the writer's lifetime; leaving the block writes a last step. The
    methods are safe from any thread, never wait for storage and never raise: what they cannot take
    is dropped with a warning, as are the tags after the first 1,000.

    Args:
        writer: Where the steps go.
        interval: Seconds, to the nearest millisecond. Intervals end on its multiples on the wall
            clock, so that processes share their steps and `merge_runs` can add them up.
        stats: What `observe` and `timer` write, as for `Metrics`.
        histograms: Whether they also write a histogram.
        step: Gives the step at the end of each interval, such as `lambda: trainer.step`. While that
            stands still, values go on gathering. By default the step is the time in milliseconds
            since 1970, which keeps rising across restarts.

    Raises:
        InvalidValueError: A bad argument.
    """

    # Owns the clock of the interval under way, and the steps that are not yet with the writer.
    # Only the loop's thread touches those. Other threads reach `_metrics`, which has a lock.

    _last_clock_step = 0  # of any aggregator, since one may follow another within a millisecond

    def __init__(
        self,
        writer: AsyncEventWriter,
        *,
        interval: float = 10.0,
        stats: Iterable[str] = ("count", "mean", "p50", "p95", "p99", "max"),
        histograms: bool = True,
        step: Callable[[], SupportsIndex] | None = None,
    ) -> None:
        if not isinstance(writer, AsyncEventWriter):
            raise InvalidValueError(f"expected an AsyncEventWriter, got a {type(writer).__name__}")
        if not (step is None or callable(step)):
            raise InvalidValueError(f"step is {show(step)}; use a function, like lambda: step")
        seconds = min(positive_seconds("interval", interval), _LONGEST_INTERVAL)
        self._interval_ms = max(1, round(seconds * 1000))
        self._writer = writer
        self._get_step = step
        self._warnings = PendingWarnings()
        self._metrics = Metrics(stats, histograms)
        self._metrics._counter_stats = ("count", "rate")
        self._needs_levels = histograms or any(map(is_percentile, self._metrics._stats))
        self._began_at = 0.0  # of the interval under way, by `perf_counter`
        self._began_ms = 0  # the same on the wall clock
        self._clock_step = 0  # the last that this aggregator has written or must stay above
        self._reset()
        reset_after_fork(self, Aggregator._reset)

    def _reset(self) -> None:
        self._metrics._close(_NOT_RUNNING)
        self._task: asyncio.Task[None] | None = None
        self._written: _Written | None = None  # the last step that `_get_step` gave
        self._unwritten: deque[Callable[[], None]] = deque()

    def observe(self, tag: str, value: Any) -> None:
        """Add a number, or each element of an array or tensor, to a distribution.

        Writes `<tag>/<stat>` for each of the `stats`, and a histogram `<tag>`.
        """
        try:
            self._metrics.observe(tag, value)
        except Exception as error:
            self._report("observe", tag, error)

    def count(self, tag: str, n: SupportsFloat = 1) -> None:
        """Add to a counter. Writes `<tag>/count` in the interval, and `<tag>/rate` per second."""
        try:
            self._metrics._add(Counter, tag, n)
        except Exception as error:
            self._report("count", tag, error)

    def gauge(self, tag: str, value: SupportsFloat) -> None:
        """Set a level. Every interval writes the last value as `<tag>`."""
        try:
            self._metrics._add(Gauge, tag, value)
        except Exception as error:
            self._report("gauge", tag, error)

    def timer(self, tag: str) -> AbstractContextManager[None]:
        """Observe the seconds that a `with` block takes, awaits included, even if it raises."""
        return Timer(self.observe, tag)

    async def __aenter__(self) -> Self:
        """Start the intervals. Raises `RuntimeError` if they are already running."""
        if self._task is not None:
            raise RuntimeError("this Aggregator is already running")
        self._began_at, self._began_ms = time.perf_counter(), _now_ms()
        self._clock_step = Aggregator._last_clock_step
        self._task = asyncio.create_task(self._run(), name="asynclog-aggregator")
        self._metrics._open()
        self._check_clock_steps()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        """Write the last step and flush it. If this is cancelled, the step is still queued."""
        if self._task is not None:
            self._task.cancel()
            self._end_interval(_now_ms(), is_last=True)
        self._task = self._written = None
        try:
            await self._write_unwritten()
        finally:
            while self._unwritten:
                self._write_next()
        try:
            await asyncio.wait_for(self._writer.flush(), self._writer._handle.config.close_timeout)
        except Exception as error:
            self._warn("flush", f"the last step is queued but not stored: {error!r}")

    # Intervals.

    async def _run(self) -> None:
        length, end_ms = self._interval_ms, 0
        while True:
            next_ms = (_now_ms() // length + 1) * length
            end_ms = next_ms + length if next_ms == end_ms else next_ms  # a sleep can end early
            await asyncio.sleep(end_ms / 1000 - time.time())
            end_ms = max(end_ms, _now_ms() // length * length)  # a blocked loop can miss some
            self._end_interval(end_ms, is_last=False)
            await self._write_unwritten()

    def _end_interval(self, end_ms: int, *, is_last: bool) -> None:
        self._check_clock_steps()
        step = self._next_step(end_ms, is_last)
        if self._written and step in (None, self._written.step):
            if not is_last:
                return
            # TensorBoard keeps a step's last point, so that one has to hold all of the step.
            step, earlier, self._began_at = self._written
            while self._unwritten:
                self._write_next()
            self._metrics._put_back(earlier)
        if step is None and not is_last:
            return
        taken = (
            self._metrics._close(_NOT_RUNNING) if is_last else self._metrics._take(keep_tags=True)
        )
        if step is None:
            self._warn("no step", "the Aggregator never got a step, so its values are dropped")
            return
        began_at, self._began_at = self._began_at, time.perf_counter()
        covered, self._began_ms = min(max(end_ms - self._began_ms, 1), self._interval_ms), end_ms
        if self._get_step is not None:
            self._written = _Written(step, taken, began_at)
        head = Event(step=step, wall_time=end_ms / 1000)
        interval = merge_notes.Interval(self._interval_ms, covered, self._get_step is None)
        merge_notes.note_interval(head, interval)
        self._plan_writes(head, taken, self._began_at - began_at)

    def _next_step(self, end_ms: int, is_last: bool) -> int | None:
        if self._get_step is None:
            above = Aggregator._last_clock_step if is_last else self._clock_step
            self._clock_step = max(end_ms, above + 1)
            Aggregator._last_clock_step = max(Aggregator._last_clock_step, self._clock_step)
            return self._clock_step
        try:
            return as_step(self._get_step(), "its result")
        except Exception as error:
            problem = f"the Aggregator's step= failed, so values wait for a step: {show(error)}"
            self._warn("step", problem)
            return None

    def _check_clock_steps(self) -> None:
        if self._get_step is not None:
            return
        log = self._writer._handle
        advice = "pass step= to the Aggregator, such as step=lambda: trainer.step"
        if log.has_hparams:
            problem = (
                "TensorBoard's HParams table fails on steps as large as the Aggregator's clock"
            )
            self._warn("hparams", f"this writer has hparams, and {problem}; {advice}")
        if (purge := log.config.purge_step) is not None and purge < _EARLIEST_CLOCK_STEP:
            problem = "hides all the earlier steps of an Aggregator, which are clock times"
            self._warn("purge_step", f"purge_step={purge} {problem}; {advice}")

    # Writing.

    def _plan_writes(self, head: Event, taken: Metrics, seconds: float) -> None:
        """Split the work into small pieces, so that requests get a turn after each."""
        entries = list(taken._series.items())
        for start in range(0, len(entries), _TAGS_PER_EVENT):
            summaries: list[Summary] = []
            for tag, series in entries[start : start + _TAGS_PER_EVENT]:
                self._unwritten.append(partial(self._summarise, summaries, tag, series, seconds))
            self._unwritten.append(partial(self._write, head, summaries))

    async def _write_unwritten(self) -> None:
        while self._unwritten:
            self._write_next()
            await asyncio.sleep(0)

    def _write_next(self) -> None:
        try:
            self._unwritten.popleft()()
        except Exception as error:
            self._warn(type(error).__name__, f"the Aggregator could not write a step: {error}")

    def _summarise(self, into: list[Summary], tag: str, series: Series, seconds: float) -> None:
        scalars = self._metrics._scalars(series)
        if isinstance(series, Counter):
            scalars["/rate"] = series.total / seconds
        summary, note = Summary(), merge_notes.series_note(series, with_levels=self._needs_levels)
        for suffix, number in scalars.items():
            summary.value.add(tag=tag + suffix, simple_value=number)
        if isinstance(series, Observations) and self._metrics._histograms and series.fold().size:
            for histogram in map(series.fold().histogram, _EQUAL_BUCKETS):
                if histogram.ByteSize() + len(note) <= _MAX_BYTES:
                    break
            summary.value.add(tag=tag, histo=histogram)
        if summary.value:
            merge_notes.attach(summary.value[0], note)
            into.append(summary)

    def _write(self, head: Event, summaries: list[Summary]) -> None:
        event = Event()
        event.CopyFrom(head)
        for summary in summaries:
            event.summary.MergeFrom(summary)
        try:
            if summaries:
                self._writer.nowait.write_event(event)
        except InvalidValueError as error:
            if len(summaries) == 1:
                self._warn(str(error), f"the Aggregator cannot write {error}")
            else:  # one refused tag must not cost the others
                self._unwritten.extendleft(partial(self._write, head, [one]) for one in summaries)

    def _report(self, method: str, tag: object, error: Exception) -> None:
        if isinstance(error, AsynclogWarning):  # a filter has made it an error
            print(f"AsynclogWarning: {error}", file=sys.stderr)
        else:
            self._warn(("input", show(tag)), f"{method} dropped a value: {error}")

    def _warn(self, cause: Hashable, message: str) -> None:
        self._warnings.add(cause, message)
        self._warnings.emit_without_raising()  # an error would fail a request


def _now_ms() -> int:
    return int(time.time() * 1000)
