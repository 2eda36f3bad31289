"""The arithmetic of a merge: the workers' reports of one step in, one event out."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from asynclog._metrics.merge_notes import IS_TOTAL, attach, series_of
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
from asynclog._summaries.pacing import paced
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.proto import Event, HistogramProto

_Kind = type[Observations | Counter | Gauge]
_Charts = dict[str, float | HistogramProto]  # by what follows the tag

# As in a worker's run, these charts give way to a series that the program gave the same name.
_AUTOMATIC = ("/total", "/nonfinite")


class _Part(NamedTuple):
    """What one report says of one tag."""

    report: Report
    kind: _Kind
    tag: str
    scalars: dict[str, float]  # by statistic; a gauge's is under ""
    observed: Distribution
    has_histogram: bool


class StepMerger:
    """Merges steps. It remembers which tags hold histograms, as a tag must keep to one kind."""

    def __init__(self, warnings: PendingWarnings) -> None:
        self._warnings = warnings
        self._is_histogram: dict[str, bool] = {}

    def merge(self, step: int, reports: Sequence[Report]) -> Event:
        series: defaultdict[tuple[str, _Kind], list[_Part]] = defaultdict(list)
        for report in paced(_without_replaced(reports)):
            try:
                parts = list(_parts(report))
            except ValueError as error:
                problem = f"{report.file.name} holds steps that cannot be merged: {error}"
                self._warnings.add(report.file.path, problem)
                continue
            for part in parts:
                series[part.tag, part.kind].append(part)
        event = Event(step=step, wall_time=max(report.wall_time for report in reports))
        taken: set[str] = set()
        for (tag, kind), parts in paced(series.items()):
            merge = {Counter: _merge_counters, Gauge: _merge_gauges}.get(kind, self._merge_observed)
            charts = merge(parts)
            for suffix in _AUTOMATIC:
                if (tag + suffix, Gauge) in series or (tag + suffix, Observations) in series:
                    charts.pop(suffix, None)
            for suffix, value in charts.items():
                self._add(event, tag + suffix, value, taken)
            if "/total" in charts and event.summary.value[-1].tag == f"{tag}/total":
                attach(event.summary.value[-1], IS_TOTAL)  # `MergedRun` fills it in as it writes
        return event

    def _add(self, event: Event, tag: str, value: float | HistogramProto, taken: set[str]) -> None:
        is_histogram = isinstance(value, HistogramProto)
        was_histogram = self._is_histogram.setdefault(tag, is_histogram)
        if tag in taken or was_histogram != is_histogram:
            problem = f"the runs use {show(tag)} for different things; the first is merged"
            self._warnings.add(("clash", tag), problem)
        elif isinstance(value, HistogramProto):
            event.summary.value.add(tag=tag, histo=value)
        else:
            event.summary.value.add(tag=tag, simple_value=value)
        taken.add(tag)

    def _merge_observed(self, parts: list[_Part]) -> _Charts:
        whole = combine([part.observed for part in parts])
        charted = dict.fromkeys(stat for part in parts for stat in part.scalars)
        stats = list(filter(is_stat, charted))
        if whole.size and not len(whole.levels):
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
    count = sum(part.scalars["count"] for part in parts)
    return {"/count": count, "/rate": sum(rates), "/total": 0}


def _merge_gauges(parts: list[_Part]) -> _Charts:
    shares = _shares(parts)
    total = sum(part.scalars[""] * share for part, share in zip(parts, shares, strict=True))
    return {"": total / sum(shares), "/sum": total}


def _shares(parts: list[_Part]) -> list[float]:
    """For each part, its share of the time in which any of the workers ran.

    Workers side by side have 1 each. One that stops and the one that replaces it have 1 together.
    """
    reports = [part.report for part in parts]
    any_ran, reached = 0.0, -math.inf
    for start, end in sorted(report.span() for report in reports):
        any_ran += max(end - max(start, reached), 0)
        reached = max(reached, end)
    # Reports that came too late for their own steps can cover more than an interval.
    any_ran = min(any_ran, max(report.interval.length for report in reports))
    by_run: defaultdict[str, float] = defaultdict(float)
    for report in reports:
        by_run[report.run] += report.interval.covered
    return [r.interval.covered / max(any_ran, by_run[r.run]) for r in reports]


def _without_replaced(reports: Sequence[Report]) -> list[Report]:
    """With `step=`, a run can write a step again. As in TensorBoard, the later one holds."""
    if reports[0].interval.has_clock_step:
        return list(reports)
    latest: dict[str, float] = {}
    for report in reports:
        latest[report.run] = max(report.event.wall_time, latest.get(report.run, 0))
    return [r for r in reports if r.event.wall_time == latest[r.run] and not r.is_replaced]


def _parts(report: Report) -> Iterator[_Part]:
    """A series is a value with a note, and the values without one that follow it."""
    values = report.event.summary.value
    notes = {index: note for index, note in enumerate(map(series_of, values)) if note}
    if 0 not in notes:
        raise ValueError(f"the values that came with {show(values[0].tag)} are missing")
    for start, end in zip(notes, [*notes, len(values)][1:], strict=True):
        kind, observed = notes[start]
        first, group = values[start], values[start:end]
        is_whole_tag = kind is Gauge or first.HasField("histo")
        tag = first.tag if is_whole_tag else first.tag.rpartition("/")[0]
        scalars = {v.tag[len(tag) + 1 :]: v.simple_value for v in group if not v.HasField("histo")}
        expected = {Counter: {"count", "rate"}, Gauge: {""}}.get(kind, {*filter(is_stat, scalars)})
        if not tag or {stat for stat in scalars if f"/{stat}" not in _AUTOMATIC} != expected:
            raise ValueError(f"the values of {show(first.tag)} are not as an Aggregator wrote them")
        has_histogram = len(scalars) < len(group)
        yield _Part(report, kind, tag, scalars, observed, has_histogram)
