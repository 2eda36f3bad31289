"""Measurements from many tasks, gathered for one step."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, SupportsFloat, TypeVar

from asynclog._metrics import inputs
from asynclog._metrics.series import (
    Counter,
    Gauge,
    Observations,
    Sample,
    Series,
    check_stats,
    statistics,
)
from asynclog._metrics.sketch import LARGEST, distribution_of
from asynclog._summaries.draft import check_tag, invalid, show
from asynclog._summaries.scalar import PLAIN_NUMBERS
from asynclog._util.forks import reset_after_fork
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.errors import InvalidValueError
from asynclog.proto import HistogramProto

# Each has several charts. More is a sign of tags made from user ids or raw URLs.
MAX_TAGS = 1000
# An array this long is summarised before the lock is taken, so that other threads do not wait.
_LARGE_ARRAY = 4096

_S = TypeVar("_S", bound=Series)
_Rows = list[dict[str, str]] | list[list[str]]


class Metrics:
    """Gathers measurements from many tasks or threads, until `write_metrics` writes them as a step.

    It has no writer, clock or event loop of its own. A write takes all that has gathered, gauges
    included, and leaves it empty. It can be pickled, so a worker can send it to be merged.

    Memory does not grow with the number of values. It holds 1,000 tags between two writes, and
    drops further ones with a warning. NaN, infinities and numbers beyond the range of float32 are
    left out with a warning.

    Args:
        stats: What `observe` and `timer` write, as `<tag>/<stat>`: any of "count", "mean", "std",
            "min", "max" and "sum", which are exact, and percentiles such as "p99" or "p99.9",
            which are within 0.4%. "std" is that of the population, like `numpy.std`.
        histograms: Whether they also write a histogram, as `<tag>`.

    Raises:
        InvalidValueError: An unknown statistic, or neither statistics nor histograms.
    """

    # `_lock` guards `_series`, `_owners` and the series themselves.

    def __init__(
        self,
        stats: Iterable[str] = ("count", "mean", "std", "min", "max"),
        histograms: bool = True,
    ) -> None:
        self._stats = check_stats(stats)
        if histograms not in (True, False):
            raise InvalidValueError(f"histograms is {show(histograms)}; use True or False")
        if not (self._stats or histograms):
            raise InvalidValueError("with no stats and no histograms, observe would write nothing")
        self._histograms = histograms
        self._series: dict[str, Series] = {}
        self._owners: dict[str, str] = {}  # for each tag in the log, the call that it comes from
        self._warnings = PendingWarnings()
        self._counter_stats: tuple[str, ...] = ("count",)  # an `Aggregator` adds a rate
        self._why_closed: str | None = None
        self._make_lock()
        reset_after_fork(self, Metrics._make_lock)

    def _make_lock(self) -> None:
        self._lock = threading.RLock()  # a finaliser or a signal handler may measure too

    def observe(self, tag: str, value: Any, weight: Any = None) -> None:
        """Add numbers to a distribution, written as `<tag>/<stat>` and as a histogram `<tag>`.

        Args:
            tag: The name of the distribution; `/` groups charts.
            value: A number, or an array or tensor of any shape, whose elements count one by one.
            weight: A number, or an array that broadcasts to the value's shape, of 0 or more. It
                weights everything but the count and the extremes. A value of weight 0 is left out
                altogether, so a padding mask will do.

        Raises:
            InvalidValueError: Not real numbers, a bad weight, or a tag that another method uses.
        """
        if type(value) not in PLAIN_NUMBERS and inputs.is_array(value):
            self._observe_array(tag, value, weight)
        elif weight is None:
            self._add(Observations, tag, value)
        else:
            self._observe_weighted(tag, inputs.as_number(tag, value), inputs.as_number(tag, weight))

    def count(self, tag: str, n: SupportsFloat = 1) -> None:
        """Add `n` to a counter, whose total since the last write is written as `<tag>/count`.

        Raises:
            InvalidValueError: `n` is not one number, or another method uses the tag.
        """
        self._add(Counter, tag, n)

    def gauge(self, tag: str, value: SupportsFloat) -> None:
        """Set a level, such as the length of a queue. The last value is written as `<tag>`.

        Raises:
            InvalidValueError: The value is not one number, or another method uses the tag.
        """
        self._add(Gauge, tag, value)

    def timer(self, tag: str) -> AbstractContextManager[None]:
        """Observe the seconds that a `with` block takes, awaits included, even if it raises.

        Raises:
            InvalidValueError: At the end of the block, if another method uses the tag.
        """
        return Timer(self.observe, tag)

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
        cells = inputs.as_row(tag, row, keep)
        with self._lock:
            if series := self._series_for(Sample, tag):
                series.add(cells, int(keep))
        self._warnings.emit()

    def merge(self, other: Metrics) -> None:
        """Add all that `other` has gathered, as if its calls had been made here just now.

        So its gauges replace these. `other` is left as it is, and its `stats` do not matter.

        Raises:
            InvalidValueError: `other` is not another `Metrics`, or the two use one tag with
                different methods. Nothing was merged.
        """
        if not isinstance(other, Metrics) or other is self:
            came = "the same one" if other is self else show(other)
            raise InvalidValueError(f"merge takes another Metrics, not {came}")
        theirs = other._copy_series()
        with self._lock:
            owners = dict(self._owners)
            for tag, series in theirs.items():
                if type(self._series.get(tag)) is not type(series):
                    self._claim(owners, series, tag)
            for tag, series in theirs.items():
                if ours := self._series_for(type(series), tag):
                    _absorb(ours, series)
        self._warnings.emit()

    def summary(self) -> dict[str, float]:
        """The scalars that a write would hold now, by tag. Nothing is taken."""
        return {
            tag + suffix: value
            for tag, series in self._copy_series().items()
            for suffix, value in self._scalars(series).items()
        }

    def __repr__(self) -> str:
        return f"<Metrics of {show(list(self._series))}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._stats, self._histograms), self._copy_series()

    def __setstate__(self, state: Mapping[str, Series]) -> None:
        for tag, series in state.items():
            self._claim(self._owners, series, tag)
            self._series[tag] = series

    # Gathering.

    def _add(self, kind: type[Observations | Counter | Gauge], tag: str, value: Any) -> None:
        number = value if type(value) is float else inputs.as_number(tag, value)
        if abs(number) <= LARGEST:
            with self._lock:
                if series := self._series_for(kind, tag):
                    series.add(number)
        else:
            self._note_left_out(tag, f"{number} is not a finite number in the range of float32")
        if self._warnings.pending:
            self._warnings.emit()

    def _observe_weighted(self, tag: str, number: float, weight: float) -> None:
        if not (0 < weight <= LARGEST and abs(number) <= LARGEST):
            self._observe_array(tag, number, weight)  # which leaves it out, or says what is wrong
            return
        with self._lock:
            if series := self._series_for(Observations, tag):
                series.add_weighted(number, weight)
        self._warnings.emit()

    def _observe_array(self, tag: str, value: object, weight: object) -> None:
        numbers, weights, left_out = inputs.as_weighted_numbers(tag, value, weight)
        summarised = distribution_of(numbers, weights) if len(numbers) >= _LARGE_ARRAY else None
        with self._lock:
            if series := self._series_for(Observations, tag):
                if summarised is None:
                    series.add_array(numbers, weights)
                else:
                    series.add_distribution(summarised)
        if left_out:
            problem = "of the values or weights are not finite numbers in the range of float32"
            self._note_left_out(tag, f"{left_out:,} {problem}")
        self._warnings.emit()

    def _note_left_out(self, tag: str, problem: str) -> None:
        message = f"tag {show(tag)}: {problem}; such values are left out"
        self._warnings.add((check_tag(tag), "not finite"), message)

    def _series_for(self, kind: type[_S], tag: str) -> _S | None:
        """The tag's series, begun if need be. None means that the value is to be dropped."""
        series = self._series.get(tag) if isinstance(tag, str) else None
        if type(series) is kind:
            return series
        tag, reason = check_tag(tag), self._why_closed
        if series is None and len(self._series) >= MAX_TAGS:
            reason = (
                f"it is past the limit of {MAX_TAGS:,} tags, so it is dropped, like any further "
                "ones; keep ids and raw URLs out of tags"
            )
        if reason:
            self._warnings.add(reason, f"tag {show(tag)}: {reason}")
            return None
        begun = kind()
        self._claim(self._owners, begun, tag)
        self._series[tag] = begun
        return begun

    def _claim(self, owners: dict[str, str], series: Series, tag: str) -> None:
        """Enter all the tags that a new series may write, or raise if one of them is taken."""
        stats = {Observations: self._stats, Counter: self._counter_stats}.get(type(series), ())
        names = [tag, *(check_tag(f"{tag}/{stat}") for stat in stats)]
        for name in names:
            if name in owners:
                raise invalid(tag, f"{show(name)} is taken by {owners[name]}")
        owners.update(dict.fromkeys(names, f"{series.METHOD}({show(tag)})"))

    def _copy_series(self) -> dict[str, Series]:
        with self._lock:
            copies = {tag: type(series)() for tag, series in list(self._series.items())}
            for tag, copy in copies.items():
                _absorb(copy, self._series[tag])
        return copies

    # Writing. `write_metrics` calls `_take`, `_contents` and, if the write is refused, `_put_back`.

    def _take(self, *, keep_tags: bool = False) -> Metrics:
        """Move all that has gathered to a new `Metrics`.

        With `keep_tags`, the tags stay behind, with counts of 0 and the gauges' last values.
        """
        taken = Metrics(self._stats, self._histograms)
        with self._lock:
            taken._series, taken._owners = self._series, self._owners
            if keep_tags:
                self._owners = dict(self._owners)
                self._series = {tag: old.successor() for tag, old in list(self._series.items())}
            else:
                self._series, self._owners = {}, {}
        return taken

    def _contents(
        self, prefix: str
    ) -> tuple[dict[str, float], dict[str, HistogramProto], dict[str, _Rows]]:
        """The scalars, histograms and tables of what `_take` gave, by full tag."""
        if not isinstance(prefix, str):
            raise InvalidValueError(f"the prefix is a string, not {show(prefix)}")
        prefix = prefix and check_tag(prefix).removesuffix("/") + "/"
        scalars, histograms, tables = {}, {}, {}
        for tag, series in self._series.items():
            for suffix, value in self._scalars(series).items():
                scalars[prefix + tag + suffix] = value
            if isinstance(series, Sample):
                tables[prefix + tag] = series.rows()
            elif isinstance(series, Observations) and self._histograms and series.fold().size:
                histograms[prefix + tag] = series.fold().histogram()
        return scalars, histograms, tables

    def _put_back(self, taken: Metrics) -> None:
        """Undo `_take`, keeping what has gathered since, even past the limit on tags."""
        with self._lock:
            newer = self._series
            self._series, self._owners = taken._series, taken._owners
            taken._series, taken._owners = {}, {}
            for tag, series in newer.items():
                if type(older := self._series.get(tag)) is type(series):
                    _absorb(older, series)
                    continue
                try:
                    self._claim(self._owners, series, tag)
                    self._series[tag] = series
                except InvalidValueError as error:  # the call would have raised but for `_take`
                    self._warnings.add((tag, "taken"), f"{series.METHOD} dropped values: {error}")
        self._warnings.emit_without_raising()

    def _close(self, reason: str) -> Metrics:
        """Take all that has gathered, and until `_open` drop further values with this warning."""
        self._why_closed = reason
        return self._take()

    def _open(self) -> None:
        self._why_closed = None

    def _scalars(self, series: Series) -> dict[str, float]:
        """By what follows the series' own tag."""
        if isinstance(series, Observations):
            return {f"/{k}": v for k, v in statistics(series.fold(), self._stats).items()}
        if isinstance(series, Counter):
            return {"/count": series.total}
        return {"": series.last} if isinstance(series, Gauge) else {}


class Timer:
    """Passes the seconds that a `with` block took to an `observe` method."""

    __slots__ = ("_began_at", "_observe", "_tag")

    def __init__(self, observe: Callable[[str, float], None], tag: str) -> None:
        self._observe = observe
        self._tag = tag

    def __enter__(self) -> None:
        self._began_at = time.perf_counter()

    def __exit__(self, *exc_info: object) -> None:
        self._observe(self._tag, time.perf_counter() - self._began_at)


def _absorb(series: Any, newer: Series) -> None:
    """The two are of one class, which the callers have checked and a type checker cannot see."""
    series.absorb(newer)
