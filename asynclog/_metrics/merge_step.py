"""The arithmetic of a merge: the workers' reports of one step in, one event out."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from asynclog._metrics.merge_notes import series_of
from asynclog._metrics.merge_sources import Report
from asynclog._metrics.series import (
    Counter,
    Gauge,
    Observations,
    is_percentile,
    is_stat,
    statistics,
)
from asynclog._metrics.sketch import Distribution, combine
from asynclog._summaries.draft import show
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.proto import Event, HistogramProto

_Kind = type[Observations | Counter | Gauge]
_Charts = dict[str, float | HistogramProto]


class _Part(NamedTuple):
    """What one report says of one tag."""

    report: Report
    kind: _Kind
    tag: str
    scalars: dict[str, float]  # by statistic; a gauge's is under ""
    observed: Distribution
    has_histogram: bool
    covered: float  # how many milliseconds it sums up


class StepMerger:
    """Owns which tags of the merged run hold histograms, since a tag must keep to one kind."""

    def __init__(self, warnings: PendingWarnings) -> None:
        self._warnings = warnings
        self._is_histogram: dict[str, bool] = {}

    def merge(self, step: int, reports: Sequence[Report]) -> Event:
        series: defaultdict[tuple[str, _Kind], list[_Part]] = defaultdict(list)
        for report in _without_replaced(reports):
            try:
                parts = list(_noted_parts(report) if report.has_notes else _bare_parts(report))
            except ValueError as error:
                problem = f"{report.file.name} holds steps that cannot be merged: {error}"
                self._warnings.add(report.file.path, problem)
                continue
            for part in parts:
                series[part.tag, part.kind].append(part)
        event = Event(step=step, wall_time=max(report.event.wall_time for report in reports))
        taken: set[str] = set()
        for (tag, kind), parts in series.items():
            merge = {Counter: _merge_counters, Gauge: _merge_gauges}.get(kind, self._merge_observed)
            for suffix, value in merge(parts).items():
                name, is_histogram = tag + suffix, isinstance(value, HistogramProto)
                if (
                    name in taken
                    or self._is_histogram.setdefault(name, is_histogram) != is_histogram
                ):
                    problem = f"the runs use {show(name)} for different things; the first is merged"
                    self._warnings.add(("clash", name), problem)
                elif isinstance(value, HistogramProto):
                    event.summary.value.add(tag=name, histo=value)
                else:
                    event.summary.value.add(tag=name, simple_value=value)
                taken.add(name)
        return event

    def _merge_observed(self, parts: list[_Part]) -> _Charts:
        whole = combine([part.observed for part in parts])
        stats = list(dict.fromkeys(stat for part in parts for stat in part.scalars))
        if bare := [part for part in parts if part.observed.size and not part.report.has_notes]:
            stats = [stat for stat in stats if stat in ("count", "mean", "max", "sum")]
            self._warnings.add(
                "release 1.0",
                f"logs of asynclog 1.0, such as {bare[0].report.file.name}, lack what it takes to "
                "merge percentiles and histograms, so their steps have none; counts, rates, means, "
                "maxima and gauges are merged",
            )
        elif whole.size and not len(whole.levels):
            if any(map(is_percentile, stats)) or any(part.has_histogram for part in parts):
                problem = f"some runs keep no percentiles of {show(parts[0].tag)}; none are merged"
                self._warnings.add("no levels", problem)
            stats = [stat for stat in stats if not is_percentile(stat)]
        charts: _Charts = {f"/{stat}": value for stat, value in statistics(whole, stats).items()}
        if len(whole.levels) and any(part.has_histogram for part in parts):
            charts[""] = whole.histogram()
        return charts


def _merge_counters(parts: list[_Part]) -> _Charts:
    rates = (p.scalars["rate"] * share for p, share in zip(parts, _shares(parts), strict=True))
    return {"/count": sum(part.scalars["count"] for part in parts), "/rate": sum(rates)}


def _merge_gauges(parts: list[_Part]) -> _Charts:
    shares = _shares(parts)
    total = sum(part.scalars[""] * share for part, share in zip(parts, shares, strict=True))
    return {"": total / sum(shares), "/sum": total}


def _shares(parts: list[_Part]) -> list[float]:
    """For each part, its share of the time in which any of the workers ran.

    Workers side by side have 1 each. One that stops and the one that replaces it have 1 together.
    """
    ends = [round(part.report.event.wall_time * 1000) for part in parts]
    any_ran, reached = 0.0, -math.inf
    for start, end in sorted((e - part.covered, e) for part, e in zip(parts, ends, strict=True)):
        any_ran += max(end - max(start, reached), 0)
        reached = max(reached, end)
    # Intervals of release 1.0 are not aligned, so together they can span more than one, and a
    # worker can end two of them within one step.
    any_ran = min(any_ran, max(part.report.interval.length for part in parts))
    by_file: defaultdict[str, float] = defaultdict(float)
    for part in parts:
        by_file[part.report.file.path] += part.covered
    return [part.covered / max(any_ran, by_file[part.report.file.path]) for part in parts]


def _without_replaced(reports: Sequence[Report]) -> list[Report]:
    """With `step=`, a run can write a step again. As in TensorBoard, the later one holds."""
    if reports[0].interval.has_clock_step:
        return list(reports)
    latest: dict[str, float] = {}
    for report in reports:
        latest[report.file.run] = max(report.event.wall_time, latest.get(report.file.run, 0))
    return [r for r in reports if r.event.wall_time == latest[r.file.run] and not r.is_replaced]


def _noted_parts(report: Report) -> Iterator[_Part]:
    """A series is a value with a note, and the values without one that follow it."""
    values = report.event.summary.value
    notes = {index: note for index, value in enumerate(values) if (note := series_of(value))}
    if 0 not in notes:
        raise ValueError(f"the values that came with {show(values[0].tag)} are missing")
    for start, end in zip(notes, [*notes, len(values)][1:], strict=True):
        kind, observed = notes[start]
        first, group = values[start], values[start:end]
        is_whole_tag = kind is Gauge or first.HasField("histo")
        tag = first.tag if is_whole_tag else first.tag.rpartition("/")[0]
        scalars = {v.tag[len(tag) + 1 :]: v.simple_value for v in group if not v.HasField("histo")}
        expected = {Counter: {"count", "rate"}, Gauge: {""}}.get(kind, {*filter(is_stat, scalars)})
        if not tag or scalars.keys() != expected:
            raise ValueError(f"the values of {show(first.tag)} are not as an Aggregator wrote them")
        has_histogram = len(scalars) < len(group)
        yield _Part(report, kind, tag, scalars, observed, has_histogram, report.interval.covered)


def _bare_parts(report: Report) -> Iterator[_Part]:
    """Release 1.0 wrote an event for each tag's scalars, whose names tell the kind."""
    values = [value for value in report.event.summary.value if value.HasField("simple_value")]
    scalars = {value.tag.rpartition("/")[2]: value.simple_value for value in values}
    tag = values[0].tag.rpartition("/")[0] if values else ""
    covered: float = report.interval.covered
    if tag and scalars.keys() == {"count", "rate"}:
        if scalars["rate"]:
            seconds = scalars["count"] / scalars["rate"]
            covered = min(max(1, seconds * 1000), report.interval.length)
        yield _Part(report, Counter, tag, scalars, Distribution(), False, covered)
    elif tag and scalars == {"count": 0}:
        yield _Part(report, Observations, tag, scalars, Distribution(), False, covered)
    elif tag and scalars.keys() == {"count", "mean", "p50", "p95", "p99", "max"}:
        count, mean, high = scalars["count"], scalars["mean"], scalars["max"]
        observed = Distribution(int(count), count, count * mean, 0, mean, high)
        yield _Part(report, Observations, tag, scalars, observed, False, covered)
    else:
        for value in values:
            level = {"": value.simple_value}
            yield _Part(report, Gauge, value.tag, level, Distribution(), False, covered)
