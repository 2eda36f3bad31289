"""What is gathered: a class of series for each gathering method, and a table of them by tag.

A series' `absorb` adds what another of its class has gathered, which counts as the newer of the
two. Pickles of release 1.1 name these classes and their attributes.
"""

from __future__ import annotations

import bisect
import contextlib
import math
import operator
import random
import re
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np

from asynclog._metrics.sketch import Distribution, Sketch
from asynclog._summaries.draft import check_tag, invalid, show
from asynclog._util.forks import reset_after_fork
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.errors import InvalidValueError

# Each has several charts. More is a sign of tags made from user ids or raw URLs.
MAX_TAGS = 1000
# For the package's own tags. The middleware's 200 routes have up to eight each.
MAX_RESERVED_TAGS = 4000

# A row's cells as text, by column name, or by position if the row came without names.
Row = dict[str | int, str]

# Each statistic but the percentiles, and the attribute of `Distribution` that holds it.
_ATTRIBUTES = {
    "count": "size",
    "mean": "mean",
    "std": "std",
    "min": "low",
    "max": "high",
    "sum": "total",
}
_PERCENTILE = re.compile(r"p(100|[0-9]{1,2}(\.[0-9]+)?)")

# Not the `random` module's own generator: sampling must not disturb a seeded program, and workers
# with one seed must not all keep the same rows.
_random = random.Random()
reset_after_fork(_random, random.Random.seed)


class Observations(Sketch):
    METHOD = "observe"

    def absorb(self, other: Observations) -> None:
        self.add_distribution(other.fold())


class Counter:
    METHOD = "count"
    derived: Mapping[str, float] = MappingProxyType({})  # an `Aggregator`'s charts, by suffix
    nbytes = 0

    def __init__(self) -> None:
        self.total = 0.0

    def add(self, number: float) -> None:
        self.total += number

    def absorb(self, other: Counter) -> None:
        self.total += other.total


class Gauge:
    METHOD = "gauge"
    nbytes = 0

    def __init__(self, last: float = 0.0) -> None:
        self.last = last

    def add(self, number: float) -> None:
        self.last = number

    def absorb(self, other: Gauge) -> None:
        self.last = other.last


class Sample:
    """Gives each row a random rank, and keeps the lowest.

    Every row so has the same chance, however the rows were split among samples that are merged.
    """

    METHOD = "sample"
    MAX_ROWS = 1000

    def __init__(self) -> None:
        self._keep = self.MAX_ROWS
        self._ranked: list[tuple[float, Row]] = []

    @property
    def nbytes(self) -> int:
        return sum(sys.getsizeof(cell) for _, row in self._ranked for cell in row.values())

    def add(self, row: Row, keep: int) -> None:
        self._insert([(_random.random(), row)], keep)

    def absorb(self, other: Sample) -> None:
        self._insert(other._ranked, other._keep)

    def rows(self) -> list[dict[str, str]] | list[list[str]]:
        rows = [row for _, row in self._ranked]
        if any(isinstance(name, str) for row in rows for name in row):
            return [{str(name): cell for name, cell in row.items()} for row in rows]
        width = max(map(len, rows), default=0)
        return [[row.get(column, "") for column in range(width)] for row in rows]

    def _insert(self, ranked: Iterable[tuple[float, Row]], keep: int) -> None:
        # The size never grows: rows that are gone could not compete for the new places.
        self._keep = min(self._keep, keep)
        for entry in ranked:
            bisect.insort(self._ranked, entry, key=operator.itemgetter(0))
        del self._ranked[self._keep :]


Series = Observations | Counter | Gauge | Sample
_S = TypeVar("_S", bound=Series)
_BY_METHOD: dict[str, type[Series]] = {
    kind.METHOD: kind for kind in (Observations, Counter, Gauge, Sample)
}


class SeriesTable:
    """Series by tag. It keeps their number bounded, and two of them from sharing a chart.

    `lock` guards the fields and the series themselves. A forked child starts with an empty table,
    since its parent still has those values and will write them.
    """

    def __init__(self, stats: Sequence[str], counter_stats: Sequence[str]) -> None:
        self.reserved: tuple[str, ...] = ()  # tags that start so have a limit of their own
        self.why_closed: str | None = None  # if set, a new tag is dropped with this warning
        self.warnings = PendingWarnings()
        self._stats: dict[type, Sequence[str]] = {Observations: stats, Counter: counter_stats}
        self._reset()
        reset_after_fork(self, SeriesTable._reset)

    def _reset(self) -> None:
        self.lock = threading.RLock()  # a finaliser or a signal handler may measure too
        self._clear()

    def _clear(self) -> None:
        self.series: dict[str, Series] = {}
        self._owners: dict[str, str] = {}  # for each chart, the tag of its series
        self._reserved_count = 0

    def series_for(self, kind: type[_S], tag: str) -> _S | None:
        """The tag's series, begun if need be. None means that the value is to be dropped."""
        series = self.series.get(tag) if isinstance(tag, str) else None
        if type(series) is kind:
            return series
        tag, reason = check_tag(tag), self.why_closed
        if series is None and not self._has_room(tag):
            limit = MAX_RESERVED_TAGS if tag.startswith(self.reserved) else MAX_TAGS
            reason = (
                f"it is past the limit of {limit:,} tags for a step, so it is dropped, like any "
                "further ones; keep ids and raw URLs out of tags"
            )
        if reason:
            self.warnings.add(reason, f"tag {show(tag)}: {reason}")
            return None
        begun = kind()
        self.enter(tag, begun)
        return begun

    def enter(self, tag: str, series: Series) -> None:
        """Add a series, even past the limit. Raises if another has one of its charts."""
        self._owners.update(dict.fromkeys(self._free_charts(tag, series), tag))
        self.series[tag] = series
        self._reserved_count += tag.startswith(self.reserved)

    def enter_idle(self, tag: str, earlier: Series) -> None:
        """Chart an earlier step's tag with zeros or its last level, if it is in nobody's way."""
        if tag not in self.series and not isinstance(earlier, Sample) and self._has_room(tag):
            series = Gauge(earlier.last) if isinstance(earlier, Gauge) else type(earlier)()
            with contextlib.suppress(InvalidValueError):
                self.enter(tag, series)

    def merge(self, others: Mapping[str, Series]) -> None:
        """Absorb all of them, or raise and absorb none."""
        with self.lock:
            for tag, series in others.items():
                if type(self.series.get(tag)) is not type(series):
                    self._free_charts(tag, series)
            for tag, series in others.items():
                ours: Any = self.series_for(type(series), tag)
                if ours is not None:
                    ours.absorb(series)

    def copies(self) -> dict[str, Series]:
        with self.lock:
            copies: dict[str, Any] = {t: type(series)() for t, series in list(self.series.items())}
            for tag, copy in copies.items():
                copy.absorb(self.series[tag])
        return copies

    def take(self) -> SeriesTable:
        """Move all the series to a new table."""
        taken = SeriesTable(self._stats[Observations], self._stats[Counter])
        taken.reserved = self.reserved
        with self.lock:
            taken.series, taken._owners = self.series, self._owners
            taken._reserved_count = self._reserved_count
            self._clear()
        return taken

    def put_back(self, older: Mapping[str, Series]) -> None:
        """Undo `take` for these series, keeping what has gathered since."""
        with self.lock:
            newer = self.series
            self._clear()
            self.absorb(older)
            self.absorb(newer)

    def absorb(self, others: Mapping[str, Series]) -> None:
        """Take these series over, even past the limit. One that clashes is dropped."""
        with self.lock:
            for tag, series in others.items():
                if type(self.series.get(tag)) is type(series):
                    ours: Any = self.series[tag]  # a type checker cannot see that the two match
                    ours.absorb(series)
                    continue
                try:
                    self.enter(tag, series)
                except InvalidValueError as error:
                    self.warnings.add((tag, "taken"), f"{series.METHOD} dropped values: {error}")
        self.warnings.emit_without_raising()

    def _has_room(self, tag: str) -> bool:
        if tag.startswith(self.reserved):
            return self._reserved_count < MAX_RESERVED_TAGS
        return len(self.series) - self._reserved_count < MAX_TAGS

    def _free_charts(self, tag: str, series: Series) -> list[str]:
        """The charts that a new series may write. Raises if one of them is taken."""
        names = [tag, *(f"{tag}/{stat}" for stat in self._stats.get(type(series), ()))]
        for name in names:
            if name in self._owners:
                owner = self._owners[name]
                call = f"{self.series[owner].METHOD}({show(owner)})"
                raise invalid(tag, f"{show(name)} is taken by {call}")
        return names


def to_plain(series: Series) -> tuple[str, dict[str, Any]]:
    """A series as built-in types, for a pickle."""
    if not isinstance(series, Observations):
        return series.METHOD, vars(series)
    found = series.fold()
    arrays = {"levels": found.levels.tolist(), "weights": found.weights.tolist()}
    return series.METHOD, found._asdict() | arrays


def from_plain(method: str, fields: dict[str, Any]) -> Series:
    series = _BY_METHOD[method]()
    if isinstance(series, Observations):
        arrays: dict[str, Any] = {name: np.array(fields[name]) for name in ("levels", "weights")}
        series.add_distribution(Distribution(**fields | arrays))
    else:
        vars(series).update(fields)
    return series


def is_percentile(stat: str) -> bool:
    return bool(_PERCENTILE.fullmatch(stat))


def is_stat(name: object) -> bool:
    return isinstance(name, str) and (name in _ATTRIBUTES or is_percentile(name))


def check_stats(stats: object) -> tuple[str, ...]:
    if isinstance(stats, str) or not isinstance(stats, Iterable):
        raise InvalidValueError(f"stats is {show(stats)}; use a list such as ['mean', 'p99']")
    names = list(stats)
    for name in names:
        if not is_stat(name):
            raise InvalidValueError(
                f"stats holds {show(name)}; use {', '.join(_ATTRIBUTES)}, "
                "or a percentile from p0 to p100, such as p99 or p99.9"
            )
    return tuple(dict.fromkeys(names))


def defined_stats(stats: Sequence[str], has_finite: bool, has_nonfinite: bool) -> Sequence[str]:
    """The statistics that such numbers have. Of no numbers, there is only a count and a sum."""
    if not has_finite:
        defined = _ATTRIBUTES if has_nonfinite else ("count", "sum")
        stats = [stat for stat in stats if stat in defined]
    return [*stats, "nonfinite"] if has_nonfinite else stats


def statistics(distribution: Distribution, stats: Sequence[str]) -> dict[str, float]:
    """The values of these statistics, and "nonfinite" if some numbers were NaN or infinite."""
    has_nonfinite = any(distribution.nonfinite)
    found: dict[str, float] = {"count": 0, "sum": 0}
    if distribution.size:
        found = {stat: getattr(distribution, name) for stat, name in _ATTRIBUTES.items()}
        percentiles = [stat for stat in stats if is_percentile(stat)]
        if percentiles:
            values = distribution.quantiles(*(float(stat[1:]) / 100 for stat in percentiles))
            found.update(zip(percentiles, values.tolist(), strict=True))
    if has_nonfinite:
        found.update(_with_nonfinite(distribution))
    return {
        stat: found[stat] for stat in defined_stats(stats, distribution.size > 0, has_nonfinite)
    }


def _with_nonfinite(distribution: Distribution) -> dict[str, float]:
    """What NumPy gives for numbers of which some are NaN or infinite."""
    counts = distribution.nonfinite
    others = [v for v, count in zip((math.nan, math.inf, -math.inf), counts, strict=True) if count]
    return {
        "count": distribution.size + sum(counts),
        "nonfinite": sum(counts),
        "sum": sum(others),
        "mean": sum(others),
        "std": math.nan,
        "min": float(np.min([distribution.low, *others])),
        "max": float(np.max([distribution.high, *others])),
    }
