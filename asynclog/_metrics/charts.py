"""Gathered series as an event. The caller only names the charts, and the worker computes them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence

# NumPy would import this for the first histogram, on the worker, which must import nothing.
import numpy.ma  # noqa: F401

from asynclog._formats import wire
from asynclog._metrics import merge_notes
from asynclog._metrics.series import (
    Counter,
    Gauge,
    Observations,
    Sample,
    Series,
    defined_stats,
    is_percentile,
    statistics,
)
from asynclog._summaries import histogram, scalar, text
from asynclog._summaries.draft import Draft, Note
from asynclog._summaries.pacing import paced
from asynclog.errors import InvalidValueError
from asynclog.proto import Event

# The writer has to know each chart's kind and step. This many tags cost it about a millisecond.
TAGS_PER_EVENT = 50
_SERIES_BYTES = 2048  # a series' objects and the names of its charts, apart from its numbers


@dataclasses.dataclass
class Charts:
    """Series that nobody adds to any more, and what to chart of them."""

    series: Mapping[str, Series]  # all those of the step
    tags: Sequence[str]  # those that go into this event
    stats: Sequence[str]
    histograms: bool
    interval: merge_notes.Interval | None = None  # with it, the event has the notes for a merge
    goes_back: bool = False  # whether its values are kept for the next write if this is refused

    # These three let an `Aggregator` pass it to `write_metrics`, like a `Metrics`.

    def take(self) -> Charts:
        return self

    def _put_back(self, taken: Charts, tags: Sequence[str]) -> None:
        """The writer reports the loss."""

    def _parts(self, several: bool) -> list[Sequence[str]]:
        return [self.tags]

    def scalars(self, tag: str) -> dict[str, float]:
        """The scalars of one series, by what follows its tag."""
        series = self.series[tag]
        if isinstance(series, Observations):
            found = statistics(series.fold(), self.stats)
            return {f"/{stat}": found[stat] for stat in self._stats_of(tag, series)}
        if isinstance(series, Counter):
            found = {"/count": series.total, **series.derived}
            if "/total" in found and self._is_users(f"{tag}/total"):
                del found["/total"]
            return found
        return {"": series.last} if isinstance(series, Gauge) else {}

    def _stats_of(self, tag: str, series: Observations) -> Sequence[str]:
        if not series.has_nonfinite:
            return defined_stats(self.stats, series.has_finite, False)
        stats = defined_stats(self.stats, series.has_finite, True)
        is_taken = self._is_users(f"{tag}/nonfinite")
        return [stat for stat in stats if not (is_taken and stat == "nonfinite")]

    def _is_users(self, chart: str) -> bool:
        """A chart that the program fills itself takes the place of an automatic one."""
        return isinstance(self.series.get(chart), Gauge | Sample | Observations)

    def _names(self, prefix: str, tag: str) -> tuple[list[str], str | None]:
        """A series' scalar charts, and the kind of any other, which has its bare tag."""
        series, name = self.series[tag], prefix + tag
        if isinstance(series, Observations):
            scalars = [f"{name}/{stat}" for stat in self._stats_of(tag, series)]
            return scalars, histogram.KIND if self.histograms and series.has_finite else None
        if isinstance(series, Sample):
            return [], text.KIND
        return [name + suffix for suffix in self.scalars(tag)], None

    def _draft(
        self, tags: Sequence[str], prefix: str, check: Callable[[str, str], None], note: Note
    ) -> Draft | None:
        """A series is left out, with a note, if `check(chart, kind)` refuses one of its charts."""
        by_kind: dict[str, list[str]] = {scalar.KIND: [], histogram.KIND: [], text.KIND: []}
        accepted = []
        size = 0
        for tag in tags:
            series, name = self.series[tag], prefix + tag
            scalars, other_kind = self._names(prefix, tag)
            try:
                for chart in scalars:
                    check(chart, scalar.KIND)
                if other_kind is not None:
                    check(name, other_kind)
            except InvalidValueError as error:
                note(name, "refused", f"what {series.METHOD} gathered is dropped: {error}")
                continue
            by_kind[scalar.KIND] += scalars
            if other_kind is not None:
                by_kind[other_kind].append(name)
            if scalars or other_kind:
                accepted.append(tag)
                size += _SERIES_BYTES + len(tag) + series.nbytes
        if not accepted:
            return None
        inputs = dataclasses.replace(self, tags=accepted), prefix
        draft = Draft("metrics", (), _encode, inputs, held_bytes=size, label=prefix + accepted[0])
        # Set afterwards, since the constructor would measure each, and `size` covers them.
        draft.tags = tuple(itertools.chain(*by_kind.values()))
        draft.tags_by_kind = by_kind
        draft.is_lost_if_refused = not self.goes_back
        return draft


def in_parts(tags: Sequence[str]) -> list[Sequence[str]]:
    return [tags[start : start + TAGS_PER_EVENT] for start in range(0, len(tags), TAGS_PER_EVENT)]


def _encode(note: Note, charts: Charts, prefix: str) -> wire.Parts:
    event = Event()
    values = event.summary.value
    with_levels = charts.histograms or any(map(is_percentile, charts.stats))
    for tag in paced(charts.tags):
        series, name, first = charts.series[tag], prefix + tag, len(values)
        for suffix, number in charts.scalars(tag).items():
            chart = name + suffix
            values.add(tag=chart, simple_value=scalar.as_float32(note, chart, number))
        if isinstance(series, Sample):
            event.MergeFromString(_table_body(note, name, series))
        elif isinstance(series, Observations) and charts.histograms and series.has_finite:
            values.add(tag=name, histo=series.fold().histogram())
        if charts.interval is not None:
            series_note = merge_notes.series_note(series, with_levels=with_levels)
            merge_notes.attach(values[first], series_note)
    if charts.interval is not None:
        merge_notes.note_interval(event, charts.interval)
    return [event.SerializeToString()]


def _table_body(note: Note, name: str, sample: Sample) -> bytes:
    try:
        draft = text.table_draft(name, sample.rows(), None)
        body = draft.make_body(note, *draft.inputs)
    except InvalidValueError as error:
        note(name, "refused", f"what sample gathered is dropped: {error}")
        return b""
    return b"".join(body) if isinstance(body, list) else b""
