"""What `Metrics` keeps for one tag. There is a class for each method that gathers.

`absorb` adds what another series of the class has gathered, which counts as the newer of the two.
`successor` gives the series that an `Aggregator` starts its next interval with. `Metrics` holds its
lock around all of this.
"""

from __future__ import annotations

import bisect
import operator
import random
import re
from collections.abc import Iterable, Sequence

from asynclog._metrics.sketch import Distribution, Sketch
from asynclog._summaries.draft import show
from asynclog._util.forks import reset_after_fork
from asynclog.errors import InvalidValueError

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

    def successor(self) -> Observations:
        return Observations()


class Counter:
    METHOD = "count"

    def __init__(self) -> None:
        self.total = 0.0

    def add(self, number: float) -> None:
        self.total += number

    def absorb(self, other: Counter) -> None:
        self.total += other.total

    def successor(self) -> Counter:
        return Counter()


class Gauge:
    METHOD = "gauge"

    def __init__(self, last: float = 0.0) -> None:
        self.last = last

    def add(self, number: float) -> None:
        self.last = number

    def absorb(self, other: Gauge) -> None:
        self.last = other.last

    def successor(self) -> Gauge:
        return Gauge(self.last)


class Sample:
    """Gives each row a random rank, and keeps the lowest.

    Every row so has the same chance, however the rows were split among samples that are merged.
    """

    METHOD = "sample"
    MAX_ROWS = 1000

    def __init__(self) -> None:
        self._keep = self.MAX_ROWS
        self._ranked: list[tuple[float, Row]] = []

    def add(self, row: Row, keep: int) -> None:
        self._insert([(_random.random(), row)], keep)

    def absorb(self, other: Sample) -> None:
        self._insert(other._ranked, other._keep)

    def successor(self) -> Sample:
        return Sample()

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


def statistics(distribution: Distribution, stats: Sequence[str]) -> dict[str, float]:
    """The values of these statistics. Of no numbers, there is only a count and a sum."""
    if not distribution.size:
        return {stat: 0 for stat in stats if stat in ("count", "sum")}
    found = {
        stat: getattr(distribution, _ATTRIBUTES[stat]) for stat in stats if stat in _ATTRIBUTES
    }
    if percentiles := [stat for stat in stats if stat not in _ATTRIBUTES]:
        values = distribution.quantiles(*(float(stat[1:]) / 100 for stat in percentiles))
        found.update(zip(percentiles, values.tolist(), strict=True))
    return found
