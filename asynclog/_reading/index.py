"""Applies resumes to the values of every kind, by reading a run twice.

Whether a value is stale shows only further on in the log. So a first pass notes the series, step
and time of each value, and none of its content. The second says which values of each event stand.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asynclog._formats.tfrecord_scan import Damage, Frames, Positions
from asynclog._formats.wire import INSERTING_WRITER
from asynclog._io.storage import Storage, StoredFile
from asynclog._reading.decoding import RunDecoder, parse_event
from asynclog._reading.points import PointDecoder
from asynclog._reading.resume import Purge, positions_by_number, surviving
from asynclog._reading.scanning import DamageAction, DamagePolicy, Progress, read_frames
from asynclog._reading.selection import Selection
from asynclog._summaries import graph, layout
from asynclog.errors import CorruptDataError
from asynclog.proto import Event, SessionLog, Summary
from asynclog.proto.summary_pb2 import SummaryMetadata

# These describe the run, so their steps mean nothing. An "event" is one with no summary or graph.
STEPLESS_KINDS = frozenset({"hparams", "layout", "graph", "event"})

_UNWANTED = -1
_COLUMN_TYPES = np.int64, np.int32, np.int64, np.float64


class Series(NamedTuple):
    """The values of one kind under one tag. `kind` is a `Kind`, or one of `STEPLESS_KINDS`."""

    tag: str
    kind: str


@dataclass
class Entries:
    """An item for each value in a batch of records. An event with no summary counts as a value."""

    events: Positions  # the index of the value's record in the batch
    series: NDArray[np.int32]  # a number of `RunIndex.series`, or -1 for a value not asked for
    steps: NDArray[np.int64]
    wall_times: NDArray[np.float64]
    purges: list[Purge]  # by their position among these values
    damage: list[Damage]


class RunIndex:
    """One run, which may be joined from several folders. Owns `keep`, a flag for each value.

    Only the values that `is_wanted` accepts have a position. Making the index is the first pass.
    """

    def __init__(
        self,
        files: Sequence[tuple[Storage, StoredFile]],
        is_wanted: Callable[[Series], bool],
        progress: Progress | None = None,
    ) -> None:
        self.series: dict[Series, int] = {}
        self.decoder = RunDecoder("", Selection())  # knows the kind that each tag has declared
        self.file_starts = [0]  # the position of each file's first value, and then the total
        self._files = files
        self._is_wanted = is_wanted
        self._points = PointDecoder(self.decoder)
        self._metadata: dict[Series, SummaryMetadata] = {}
        self._purges: list[Purge] = []
        self._has_inserts = False

        pieces: list[list[NDArray[Any]]] = [[np.empty(0, each)] for each in _COLUMN_TYPES[1:]]
        count = 0
        for storage, file in files:
            # The second pass reports the damage, at its place among the values.
            for frames in read_frames(storage, file, DamagePolicy(file.name, "ignore"), progress):
                entries = self._list_entries(frames)
                wanted = np.flatnonzero(entries.series >= 0)
                for at, step in entries.purges:
                    self._purges.append(Purge(count + int(wanted.searchsorted(at)), step))
                columns: list[NDArray[Any]] = [entries.series, entries.steps, entries.wall_times]
                for column, piece in zip(pieces, columns, strict=True):
                    column.append(piece[wanted])
                count += len(wanted)
            self.file_starts.append(count)
        self._numbers, self.steps, self.wall_times = (
            np.concatenate(pieces.pop(0)) for _ in range(3)
        )
        self.keep = np.ones(count, np.bool_)

    def positions(self) -> dict[Series, Positions]:
        """Where the values of each series are, in ascending order."""
        groups = positions_by_number(self._numbers, len(self.series))
        return {each: found for each, found in zip(self.series, groups, strict=True) if len(found)}

    def source_starts(self) -> list[tuple[Storage, int]]:
        """Each folder of a joined run, and the position of its first value."""
        starts: dict[Storage, int] = {}
        for (storage, _), position in zip(self._files, self.file_starts, strict=False):
            starts.setdefault(storage, position)
        return list(starts.items())

    def first_metadata(self, series: Series) -> SummaryMetadata | None:
        if series.kind == "scalar" and series.tag in self._points.metadata:
            return self._points.metadata[series.tag]
        return self._metadata.get(series)

    def drop_replaced(self, curves: dict[Series, Positions]) -> Counter[str]:
        """Clear the flags of what a resume replaced. Counts, by tag, what no marker announced."""
        joins = [position for _, position in self.source_starts()]
        unmarked: Counter[str] = Counter()
        for series, positions in curves.items():
            if series.kind in STEPLESS_KINDS:
                continue
            steps = self.steps[positions]
            purges = [Purge(int(positions.searchsorted(at)), step) for at, step in self._purges]
            # Another folder takes over from its first step on. So does a later file that repeats
            # the last step of an image or the like, of which TensorBoard shows only one.
            restarts = set(positions.searchsorted(joins).tolist())
            if series.kind != "scalar":
                firsts = positions.searchsorted(self.file_starts).tolist()
                restarts |= {at for at in firsts if at < len(steps) and steps[at] == steps[at - 1]}
            purges += [Purge(at, int(steps[at])) for at in restarts if 0 < at < len(steps)]
            times = self.wall_times[positions] if self._has_inserts else None
            standing, dropped = surviving(steps, purges, times)
            unmarked[series.tag] += dropped
            self.keep[positions] = False
            self.keep[positions[standing]] = True
        return unmarked

    def read_again(
        self, on_damage: DamageAction, progress: Progress | None = None
    ) -> Iterator[tuple[DamagePolicy, Frames, Entries, NDArray[np.bool_]]]:
        """The second pass: each batch with its entries and their flags. The caller reports damage.

        What a live file has gained since the first pass is not kept.
        """
        self.decoder.declared.clear()  # a value must get the same kind as in the first pass
        self._points = PointDecoder(self.decoder, self._points.metadata)
        for number, (storage, file) in enumerate(self._files):
            flags = self.keep[self.file_starts[number] : self.file_starts[number + 1]]
            policy = DamagePolicy(file.name, on_damage)
            for frames in read_frames(storage, file, policy, progress):
                entries = self._list_entries(frames)
                wanted = np.flatnonzero(entries.series >= 0)[: len(flags)]
                kept = np.zeros(len(entries.series), np.bool_)
                kept[wanted], flags = flags[: len(wanted)], flags[len(wanted) :]
                yield policy, frames, entries, kept

    def _list_entries(self, frames: Frames) -> Entries:
        points, point_events, other_events = self._points.decode_in_bulk(frames)
        rows: list[tuple[int, int, int, float]] = []
        markers, damage = [], list(frames.damage)
        for index in other_events.tolist():
            try:
                event = parse_event(frames.data[frames.starts[index] : frames.ends[index]])
            except CorruptDataError as error:
                damage.append(frames.damage_at(index, error.reason))
                continue
            self._has_inserts |= event.source_metadata.writer == INSERTING_WRITER
            if event.session_log.status == SessionLog.START:
                markers.append((index, event.step))
                continue
            for series in self._series_in(event):
                rows.append((index, self._number(series), event.step, event.wall_time))

        numbers = [self._number(Series(tag, "scalar")) for tag in self._points.tags]
        columns: list[NDArray[Any]]
        columns = [point_events, np.array(numbers, np.int32)[points.tags]]
        columns += [points.steps, points.wall_times]
        if rows:
            more = map(np.array, zip(*rows, strict=True), _COLUMN_TYPES)
            columns = [np.concatenate(pair) for pair in zip(columns, more, strict=True)]
            order = columns[0].argsort(kind="stable")
            columns = [column[order] for column in columns]
        events, series_numbers, steps, wall_times = columns
        purges = [Purge(int(events.searchsorted(index)), step) for index, step in markers]
        damage.sort(key=lambda each: each.offset)
        return Entries(events, series_numbers, steps, wall_times, purges, damage)

    def _series_in(self, event: Event) -> list[Series]:
        form = event.WhichOneof("what")
        if form == "summary":
            return [self._series_of(value) for value in event.summary.value]
        if form == "graph_def":
            return [Series(graph.TAG, "graph")]
        return [] if form == "file_version" else [Series("", "event")]

    def _series_of(self, value: Summary.Value) -> Series:
        kind: str = self.decoder.kind_of(value)
        if value.tag.startswith("_hparams_/"):
            kind = "hparams"
        elif value.tag == layout.TAG:
            kind = "layout"
        elif value.metadata.plugin_data.plugin_name.startswith("graph_"):  # from TensorFlow 2
            kind = "graph"
        series = Series(value.tag, kind)
        if series not in self._metadata and value.HasField("metadata"):
            # A copy, because the original would keep its whole event in memory.
            self._metadata[series] = SummaryMetadata.FromString(value.metadata.SerializeToString())
        return series

    def _number(self, series: Series) -> int:
        if series not in self.series and not self._is_wanted(series):
            return _UNWANTED
        return self.series.setdefault(series, len(self.series))


def drop_values(event: Event, kept: Sequence[bool]) -> None:
    """Take the values whose flags are not set out of the event's summary."""
    for index in reversed(range(len(event.summary.value))):
        if not kept[index]:
            del event.summary.value[index]
