"""Measurements from many tasks, gathered for one step (`Metrics`) or on a timer (`Aggregator`)."""

from __future__ import annotations

import asyncio
import contextlib
import math
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex

from typing_extensions import Self

from asynclog._metrics import inputs, merge_notes
from asynclog._metrics.charts import TAGS_PER_EVENT, Charts, in_parts
from asynclog._metrics.series import (
    Counter,
    Gauge,
    Observations,
    Sample,
    Series,
    SeriesTable,
    check_stats,
    from_plain,
    to_plain,
)
from asynclog._metrics.sketch import LARGEST, distribution_of
from asynclog._metrics.system import SYSTEM_PREFIX, SystemMonitor
from asynclog._summaries.draft import Draft, Note, show
from asynclog._summaries.scalar import PLAIN_NUMBERS
from asynclog._util.checks import positive_seconds
from asynclog._util.forks import reset_after_fork
from asynclog.errors import AsynclogWarning, InvalidValueError
from asynclog.meta import as_step
from asynclog.proto import Event
from asynclog.writer import AsyncEventWriter

__all__ = ["Aggregator", "Metrics"]

# An array this long is summarised before the lock is taken, so that other threads do not wait.
_LARGE_ARRAY = 4096
_LONGEST_INTERVAL = 2.0**40  # seconds; an infinite one is held to this
# The year 2001 as a clock step, in each unit.
_FIRST_SECOND, _FIRST_MILLISECOND = 10**9, 10**12
# How much of a run's end is searched for its last clock step. The first nearly always has it.
_TAIL_BYTES = 2**16, 2**22
_NOT_RUNNING = (
    "the Aggregator is not running in this process, so values are dropped; "
    "use it inside its `async with` block"
)


class _Gatherer:
    """The gathering methods of `Metrics` and `Aggregator`, which differ in how they refuse."""

    _COUNTER_STATS: tuple[str, ...] = ("count",)

    def __init__(self, stats: Iterable[str], histograms: bool) -> None:
        self._stats = check_stats(stats)
        if histograms not in (True, False):
            raise InvalidValueError(f"histograms is {show(histograms)}; use True or False")
        if not (self._stats or histograms):
            raise InvalidValueError("with no stats and no histograms, observe would write nothing")
        self._histograms = histograms
        self._table = SeriesTable(self._stats, self._COUNTER_STATS)

    def observe(self, tag: str, value: Any, weight: Any = None) -> None:
        """Add numbers to a distribution, written as `<tag>/<stat>` and as a histogram `<tag>`.

        NaN and infinities are counted, and make the mean, std, sum, min and max what NumPy gives.
        Percentiles and the histogram describe the finite values, and `<tag>/nonfinite` counts the
        others, at the steps that have any. A number beyond float32 counts as an infinity.

        Args:
            tag: The name of the distribution; `/` groups charts.
            value: A number, or an array or tensor of any shape, whose elements count one by one.
            weight: A number, or an array that broadcasts to the value's shape, of 0 or more. It
                weights everything but the count and the extremes. A value of weight 0 is left out
                altogether, so a padding mask will do.

        Raises:
            InvalidValueError: Not real numbers, a bad weight, or a tag that another method uses.
        """
        try:
            if type(value) not in PLAIN_NUMBERS and inputs.is_array(value):
                self._observe_array(tag, value, weight)
            elif weight is None:
                self._add(Observations, tag, value)
            else:
                self._observe_weighted(tag, value, weight)
        except Exception as error:
            self._refuse("observe", tag, error)

    def count(self, tag: str, n: SupportsFloat = 1) -> None:
        """Add `n` to a counter, whose total for the step is written as `<tag>/count`.

        Raises:
            InvalidValueError: `n` is not one number, or another method uses the tag.
        """
        try:
            self._add(Counter, tag, n)
        except Exception as error:
            self._refuse("count", tag, error)

    def gauge(self, tag: str, value: SupportsFloat) -> None:
        """Set a level, such as the length of a queue. The last value is written as `<tag>`.

        Raises:
            InvalidValueError: The value is not one number, or another method uses the tag.
        """
        try:
            self._add(Gauge, tag, value)
        except Exception as error:
            self._refuse("gauge", tag, error)

    def timer(self, tag: str) -> contextlib.AbstractContextManager[None]:
        """Observe the seconds that a `with` block takes, awaits included, even if it raises.

        Raises:
            InvalidValueError: At the end of the block, if another method uses the tag.
        """
        return _Timer(self.observe, tag)

    def sample(self, tag: str, row: object, keep: int = 8) -> None:
        """Offer a row to a table `<tag>`. Each row of a step has the same chance to be in it.

        Args:
            tag: The table's name in the Text dashboard.
            row: A mapping of column names to cells, a dataclass, a named tuple, a list of cells,
                or one string. The cells become text at once, and show as typed.
            keep: How many rows the table has at most, from 1 to 1,000. If calls or merged
                `Metrics` differ, the smallest holds.

        Raises:
            InvalidValueError: A bad row or `keep`, or a tag that another method uses.
        """
        try:
            cells = inputs.as_row(tag, row, keep)
            with self._table.lock:
                series = self._table.series_for(Sample, tag)
                if series is not None:
                    series.add(cells, int(keep))
            self._table.warnings.emit()
        except Exception as error:
            self._refuse("sample", tag, error)

    def merge(self, other: Metrics) -> None:
        """Add all that `other` has gathered, as if its calls had been made here just now.

        So its gauges replace these. `other` is left as it is, and its `stats` do not matter.

        Raises:
            InvalidValueError: `other` is not another `Metrics`, or the two use one tag with
                different methods. Nothing was merged.
        """
        try:
            if not isinstance(other, Metrics) or other is self:
                came = "the same one" if other is self else show(other)
                raise InvalidValueError(f"merge takes another Metrics, not {came}")
            self._table.merge(other._table.copies())
            self._table.warnings.emit()
        except Exception as error:
            self._refuse("merge", None, error)

    def _refuse(self, method: str, tag: object, error: Exception) -> None:
        raise error

    def _add(self, kind: type[Observations | Counter | Gauge], tag: str, value: Any) -> None:
        number = value if type(value) is float else inputs.as_number(tag, value)
        table = self._table
        with table.lock:
            # The first line is the usual case, without the cost of a call.
            series: Any = table.series.get(tag) if type(tag) is str else None
            if type(series) is not kind:
                series = table.series_for(kind, tag)
            if series is not None:
                series.add(number)
                return
        table.warnings.emit()

    def _observe_weighted(self, tag: str, value: Any, weight: object) -> None:
        number = value if type(value) is float else inputs.as_number(tag, value)
        share = inputs.as_number(tag, weight)
        if not (0 < share <= LARGEST and abs(number) <= LARGEST):
            self._observe_array(tag, number, share)  # which knows the special cases
            return
        table = self._table
        with table.lock:
            series = table.series_for(Observations, tag)
            if series is not None:
                series.add_weighted(number, share)
                return
        table.warnings.emit()

    def _observe_array(self, tag: str, value: object, weight: object) -> None:
        numbers, weights, nonfinite = inputs.as_weighted_numbers(tag, value, weight)
        summarised = distribution_of(numbers, weights) if len(numbers) >= _LARGE_ARRAY else None
        with self._table.lock:
            series = self._table.series_for(Observations, tag)
            if series is not None:
                if summarised is None:
                    series.add_array(numbers, weights)
                else:
                    series.add_distribution(summarised)
                if nonfinite is not None:
                    series.add_distribution(nonfinite)
        self._table.warnings.emit()


class Metrics(_Gatherer):
    """Gathers measurements from many tasks or threads, until a writer writes them as a step.

    It has no writer, clock or event loop of its own. `log` and `write_metrics` take all that has
    gathered, gauges included, and leave it empty. It can be pickled, so a worker can send it to be
    merged. In a forked child it starts empty.

    Memory does not grow with the number of values. It holds 1,000 tags between two writes, and
    drops further ones with a warning.

    Args:
        stats: What `observe` and `timer` write, as `<tag>/<stat>`: any of "count", "mean", "std",
            "min", "max" and "sum", which are exact, and percentiles such as "p99" or "p99.9",
            which are within 0.4%. "std" is that of the population, like `numpy.std`.
        histograms: Whether they also write a histogram, as `<tag>`.

    Raises:
        InvalidValueError: An unknown statistic, or neither statistics nor histograms.
    """

    def __init__(
        self,
        stats: Iterable[str] = ("count", "mean", "std", "min", "max"),
        histograms: bool = True,
    ) -> None:
        super().__init__(stats, histograms)

    def take(self) -> Metrics:
        """A `Metrics` with the same settings and all that has gathered. This one is left empty.

        A value that another thread adds meanwhile is in exactly one of the two.
        """
        taken = Metrics(self._stats, self._histograms)
        taken._table = self._table.take()
        return taken

    def summary(self) -> dict[str, float]:
        """The scalars that a write would hold now, by tag. Nothing is taken."""
        series = self._table.copies()
        charts = Charts(series, list(series), self._stats, self._histograms)
        return {
            tag + suffix: value for tag in series for suffix, value in charts.scalars(tag).items()
        }

    def __repr__(self) -> str:
        return f"<Metrics of {show(list(self._table.series))}>"

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        attributes = {name: value for name, value in vars(self).items() if name != "_table"}
        return attributes, {tag: to_plain(series) for tag, series in self._table.copies().items()}

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, tuple):  # release 1.1 called the constructor, and stored the series
            attributes, plain = state
            vars(self).update(attributes)
            self._table = SeriesTable(self._stats, self._COUNTER_STATS)
            state = {tag: from_plain(*fields) for tag, fields in plain.items()}
        for tag, series in state.items():
            self._table.enter(tag, series)

    # A writer calls `take`, then `_parts` and `_draft` on the result, and `_put_back` if need be.

    def _parts(self, several: bool) -> list[Sequence[str]]:
        tags = list(self._table.series)
        return in_parts(tags) if several and tags else [tags]

    def _draft(
        self, tags: Sequence[str], prefix: str, check: Callable[[str, str], None], note: Note
    ) -> Draft | None:
        charts = Charts(self._table.series, tags, self._stats, self._histograms, goes_back=True)
        return charts._draft(tags, prefix, check, note)

    def _put_back(self, taken: Metrics, tags: Sequence[str] | None = None) -> None:
        series = taken._table.series
        self._table.put_back(series if tags is None else {tag: series[tag] for tag in tags})


class _Step(NamedTuple):
    """What an `Aggregator` has taken for one step."""

    step: int
    table: SeriesTable
    began_at: float  # by `perf_counter`
    seconds: float
    end_ms: int  # on the wall clock
    interval: merge_notes.Interval


# The last clock step that went to each writer. The next aggregator may not find it in storage yet.
_last_clock_steps: weakref.WeakKeyDictionary[AsyncEventWriter, int] = weakref.WeakKeyDictionary()


class Aggregator(_Gatherer):
    """Gathers like `Metrics`, and writes one step every `interval` seconds.

    Use it in `async with`, inside the writer's lifetime; leaving the block writes a last step. The
    gathering methods are safe from any thread, never wait for storage and **never raise**: where
    those of `Metrics` would, they drop the value with a warning.

    A counter also writes `<tag>/rate`, per second, and `<tag>/total`, since the block began. An
    interval holds 1,000 tags. While there is room, a tag that is idle goes on with a count of 0,
    or with its gauge's last value.

    Args:
        writer: Where the steps go.
        interval: Seconds, to the nearest millisecond. Intervals end on its multiples on the wall
            clock, so that processes share their steps and `merge_runs` can add them up.
        stats: What `observe` and `timer` write, as for `Metrics`.
        histograms: Whether they also write a histogram.
        step: Gives the step at the end of each interval, such as `lambda: trainer.step`. A step is
            written once the next has come, and while it stands still, values go on gathering. By
            default the step is the time in seconds since 1970, and always above the run's last.
            A run whose steps are milliseconds goes on in those.
        system: Also chart `system/loop_lag` in seconds, `system/tasks`, this process's
            `system/cpu_percent` and `system/memory_bytes`, and for each NVIDIA GPU
            `system/gpu<n>/percent` and `system/gpu<n>/memory_bytes`.

    Raises:
        InvalidValueError: A bad argument.
        ImportError: `system` is set, and the extra `system` is not installed.
    """

    # Other threads reach only `_table`, which has a lock. The rest belongs to the loop's thread.

    _COUNTER_STATS = ("count", "rate")

    def __init__(
        self,
        writer: AsyncEventWriter,
        *,
        interval: float = 10.0,
        stats: Iterable[str] = ("count", "mean", "p50", "p95", "p99", "max"),
        histograms: bool = True,
        step: Callable[[], SupportsIndex] | None = None,
        system: bool = False,
    ) -> None:
        if not isinstance(writer, AsyncEventWriter):
            raise InvalidValueError(f"expected an AsyncEventWriter, got a {type(writer).__name__}")
        if not (step is None or callable(step)):
            raise InvalidValueError(f"step is {show(step)}; use a function, like lambda: step")
        if system not in (True, False):
            raise InvalidValueError(f"system is {show(system)}; use True or False")
        super().__init__(stats, histograms)
        seconds = min(positive_seconds("interval", interval), _LONGEST_INTERVAL)
        self._interval_ms = max(1, round(seconds * 1000))
        self._writer = writer
        self._get_step = step
        self._system = SystemMonitor(self.observe) if system else None
        if system:
            self._reserve(SYSTEM_PREFIX)
        self._reset()
        reset_after_fork(self, Aggregator._reset)

    def _reset(self) -> None:
        self._table.why_closed = _NOT_RUNNING
        self._task: asyncio.Task[None] | None = None
        self._held: _Step | None = None  # the last that `step=` gave; it may still gain values
        self._unwritten: deque[Iterator[None]] = deque()  # each yields between pieces of work
        self._charted: dict[str, Series] = {}  # at the last step, the longest idle last
        self._totals: dict[str, float] = {}

    def _reserve(self, *prefixes: str) -> None:
        """Give the tags that start so a limit of their own, apart from the program's."""
        self._table.reserved += prefixes

    async def __aenter__(self) -> Self:
        """Start the intervals. Raises `RuntimeError` if they are already running."""
        if self._task is not None:
            raise RuntimeError("this Aggregator is already running")
        self._began_at, self._began_ms = time.perf_counter(), _now_ms()
        self._clock_step = _last_clock_steps.get(self._writer, 0)
        if self._get_step is None:
            self._stored_step = _find_stored_step(self._writer)
        self._table.why_closed = None
        if self._system is not None:
            self._system.start()
        self._task = asyncio.create_task(self._run(), name="asynclog-aggregator")
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        """Write the last step and flush it. If this is cancelled, the step is still queued."""
        if self._task is None:
            return
        self._task.cancel()
        self._task = None
        timeout = self._writer._handle.config.close_timeout
        deadline = time.perf_counter() + timeout
        try:
            try:
                await self._wait_for_stored_step(timeout)
            finally:
                self._end_interval(_now_ms(), is_last=True)
            await self._write_unwritten()
        finally:
            while self._unwritten:
                self._write_next()
            self._reset()
        try:
            await asyncio.wait_for(self._writer.flush(), deadline - time.perf_counter())
        except Exception as error:
            self._warn("flush", f"the last step is queued but not stored: {error!r}")

    def _refuse(self, method: str, tag: object, error: Exception) -> None:
        if isinstance(error, AsynclogWarning):  # a filter has made it an error
            print(f"AsynclogWarning: {error}", file=sys.stderr)
        else:
            self._warn(("input", show(tag)), f"{method} dropped a value: {error}")

    def _warn(self, cause: Hashable, message: str) -> None:
        self._table.warnings.add(cause, message)
        self._table.warnings.emit_without_raising()  # an error would fail a request

    # Intervals.

    async def _run(self) -> None:
        await self._wait_for_stored_step(None)  # meanwhile, values gather in one long interval
        length, end_ms = self._interval_ms, 0
        while True:
            next_ms = (_now_ms() // length + 1) * length
            end_ms = next_ms + length if next_ms == end_ms else next_ms  # a sleep can end early
            await asyncio.sleep(end_ms / 1000 - time.time())
            end_ms = max(end_ms, _now_ms() // length * length)  # a blocked loop can miss some
            self._end_interval(end_ms, is_last=False)
            await self._write_unwritten()

    def _end_interval(self, end_ms: int, *, is_last: bool) -> None:
        self._measure_system(is_last)
        step = self._next_clock_step(end_ms) if self._get_step is None else self._ask_for_step()
        held = self._held
        stands_still = step is None or (held is not None and step == held.step)
        if stands_still and not is_last:
            return
        if held is not None and stands_still:
            step, self._began_at = held.step, held.began_at
            self._table.put_back(held.table.series)
        elif held is not None:
            self._unwritten.append(self._write(held))
        if is_last:
            self._table.why_closed = _NOT_RUNNING
        table = self._table.take()
        if step is None:
            self._warn("no step", "the Aggregator never got a step, so its values are dropped")
            return
        began_at, self._began_at = self._began_at, time.perf_counter()
        covered = min(max(end_ms - self._began_ms, 1), self._interval_ms)
        self._began_ms = end_ms
        interval = merge_notes.Interval(self._interval_ms, covered, self._get_step is None)
        taken = _Step(step, table, began_at, self._began_at - began_at, end_ms, interval)
        if self._get_step is None or is_last:
            self._unwritten.append(self._write(taken))
        else:
            self._held = taken

    def _measure_system(self, is_last: bool) -> None:
        if self._system is None:
            return
        if is_last:
            self._system.stop()
        try:
            for tag, level in self._system.levels().items():
                self.gauge(tag, level)
        except Exception as error:
            self._warn("system", f"the Aggregator cannot measure this process: {show(error)}")

    # Steps.

    def _ask_for_step(self) -> int | None:
        assert self._get_step is not None
        try:
            return as_step(self._get_step(), "its result")
        except Exception as error:
            problem = f"the Aggregator's step= failed, so values wait for a step: {show(error)}"
            self._warn("step", problem)
            return None

    def _next_clock_step(self, end_ms: int) -> int:
        """Seconds, since TensorBoard's HParams table fails on a step of 2**31 or more."""
        # If storage has not answered by the end, milliseconds are the choice that hides nothing.
        stored = self._stored_step.result() if self._stored_step.done() else _FIRST_MILLISECOND
        last = max(self._clock_step, stored)
        in_milliseconds = last >= _FIRST_MILLISECOND
        step = max(end_ms if in_milliseconds else math.ceil(end_ms / 1000), last + 1)
        self._clock_step = _last_clock_steps[self._writer] = step
        log = self._writer._handle
        if in_milliseconds and log.has_hparams:
            problem = "TensorBoard's HParams table fails on this run, whose steps are milliseconds"
            self._warn("hparams", f"{problem}; log to a new directory")
        purge_step = log.config.purge_step
        if purge_step is not None and purge_step < _FIRST_SECOND:
            problem = "hides all the earlier steps of an Aggregator, which are clock times"
            advice = "leave it out, or give the Aggregator step=lambda: trainer.step"
            self._warn("purge_step", f"purge_step={purge_step} {problem}; {advice}")
        return step

    async def _wait_for_stored_step(self, timeout: float | None) -> None:
        if self._get_step is None and not self._stored_step.done():
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(self._stored_step), timeout)

    # Writing.

    def _write(self, taken: _Step) -> Iterator[None]:
        """Hand a step to the writer, in pieces between which the loop can have a turn."""
        for index, (tag, earlier) in enumerate(self._charted.items(), 1):
            taken.table.enter_idle(tag, earlier)
            if index % TAGS_PER_EVENT == 0:
                yield
        self._charted = taken.table.series
        self._derive_counters(taken)
        # A merge takes an event's values for an interval's series, so tables go apart.
        tables = [tag for tag, series in self._charted.items() if isinstance(series, Sample)]
        others = [tag for tag, series in self._charted.items() if not isinstance(series, Sample)]
        for tags, interval in ((others, taken.interval), (tables, None)):
            for some in in_parts(tags):
                yield
                charts = Charts(self._charted, some, self._stats, self._histograms, interval)
                try:
                    self._writer.nowait.write_metrics((taken.step, taken.end_ms / 1000), charts)
                except AsynclogWarning as warning:  # a filter has made it an error
                    print(f"AsynclogWarning: {warning}", file=sys.stderr)
                except Exception as error:
                    problem = f"the Aggregator could not write a step: {error}"
                    self._warn(type(error).__name__, problem)

    def _derive_counters(self, taken: _Step) -> None:
        before, self._totals = self._totals, {}
        for tag, series in taken.table.series.items():
            if isinstance(series, Counter):
                # TensorBoard samples a long curve, which can hide a burst but not a total's rise.
                gain = series.total if math.isfinite(series.total) else 0.0
                self._totals[tag] = before.get(tag, 0.0) + gain
                rate = series.total / max(taken.seconds, 1e-9)
                series.derived = {"/rate": rate, "/total": self._totals[tag]}

    async def _write_unwritten(self) -> None:
        while self._unwritten:
            self._write_next()
            await asyncio.sleep(0)

    def _write_next(self) -> None:
        try:
            next(self._unwritten[0])
        except StopIteration:
            self._unwritten.popleft()


class _Timer:
    """Passes the seconds that a `with` block took to an `observe` method."""

    __slots__ = ("_began_at", "_observe", "_tag")

    def __init__(self, observe: Callable[[str, float], None], tag: str) -> None:
        self._observe = observe
        self._tag = tag

    def __enter__(self) -> None:
        self._began_at = time.perf_counter()

    def __exit__(self, *exc_info: object) -> None:
        self._observe(self._tag, time.perf_counter() - self._began_at)


def _find_stored_step(writer: AsyncEventWriter) -> Future[int]:
    """The last clock step that earlier aggregators left in the writer's run, or 0."""

    def search() -> None:
        steps: list[int] = []
        with contextlib.suppress(Exception):  # the writer reports storage that does not work
            for size in _TAIL_BYTES:
                events = writer._handle.last_events(size)
                steps = [event.step for event in events if _has_clock_step(event)]
                if steps:
                    break
        found.set_result(max(steps, default=0))

    found: Future[int] = Future()
    found.set_running_or_notify_cancel()  # so a waiter that gives up cannot cancel it
    # Not the loop's executor, which would hang the program's end on stalled storage.
    threading.Thread(target=search, name="asynclog-step", daemon=True).start()
    return found


def _has_clock_step(event: Event) -> bool:
    note = merge_notes.note_of(event)
    if isinstance(note, merge_notes.Interval):
        return note.has_clock_step
    # Release 1.0 wrote no notes.
    return event.step >= _FIRST_MILLISECOND and abs(event.step - event.wall_time * 1000) < 1000


def _now_ms() -> int:
    return int(time.time() * 1000)
