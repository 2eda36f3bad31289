"""The values of a run as columns: scalars in bulk where possible, and the rest through protobuf."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from asynclog._formats.tfrecord_scan import MAX_BULK_BYTES, Damage, Frames, Positions
from asynclog._reading.bulk import find_scalars
from asynclog._reading.decoding import RunDecoder, contents, declared_kind, parse_event
from asynclog._summaries import graph, hparams, layout
from asynclog.errors import CorruptDataError
from asynclog.logged import LoggedValue
from asynclog.proto import Event, SessionLog, Summary
from asynclog.proto.summary_pb2 import SummaryMetadata

# These describe the run, so their steps mean nothing. An "event" is one with no summary or graph.
STEPLESS_KINDS = frozenset({"hparams", "layout", "graph", "event"})

# In place of a series' number.
_UNWANTED = -1
_FOR_PROTOBUF = -2

_COLUMN_TYPES = np.int64, np.int32, np.int64, np.float64, np.float64
_Row = tuple[int, int, int, float, float]  # an item of each column of `Entries`


class Series(NamedTuple):
    """The values of one kind under one tag. `kind` is a `Kind`, or one of `STEPLESS_KINDS`."""

    tag: str
    kind: str


HPARAMS = Series(hparams.TAG, "hparams")


@dataclass
class Entries:
    """An item for each wanted value in a batch of records, in the order written.

    An event with no summary counts as a value. A file's version, a purge marker, an empty summary
    and a damaged event have no item.
    """

    events: Positions  # the index of the value's record in the batch
    series: NDArray[np.int32]  # a number of `EntryDecoder.series`
    steps: NDArray[np.int64]
    wall_times: NDArray[np.float64]
    scalars: NDArray[np.float64]  # NaN for the other kinds
    others: list[LoggedValue]  # with `with_contents`, the selected values that are not scalars
    damage: list[Damage]


class EntryDecoder:
    """Decodes the batches of one run, in order, and numbers the series that are wanted.

    By default those are wanted that the decoder's selection has, and the hparams if it has their
    kind. Only scalars and hparams are decoded, unless `with_contents` is set. `with_unwanted` gives
    the other values an entry too, whose series is -1.
    """

    def __init__(
        self,
        decoder: RunDecoder,
        is_wanted: Callable[[Series], bool] | None = None,
        *,
        with_contents: bool = False,
        with_unwanted: bool = False,
    ) -> None:
        self.decoder = decoder
        self.series: dict[Series, int] = {}
        self.metadata: dict[tuple[str, str], SummaryMetadata] = {}  # the first of each series
        self.hparams: hparams.HParams | None = None  # the latest
        self._is_wanted = is_wanted or self._is_selected
        self._with_contents = with_contents
        self._with_unwanted = with_unwanted
        self._numbers: dict[tuple[str, str], int] = {}  # of the unwanted series too
        self._labels: dict[bytes, int] = {}  # the series' number, for each label of `bulk`
        self._undeclared: list[bytes] = []  # labels of tensors whose kind is not known yet

    def decode(self, frames: Frames) -> Entries:
        columns = self._decode_in_bulk(frames)
        is_left = np.ones(len(frames), np.bool_)
        is_left[columns[0]] = False

        rows: list[_Row] = []
        others: list[LoggedValue] = []
        damage = list(frames.damage)
        for index in np.flatnonzero(is_left).tolist():
            try:
                event = parse_event(frames.payload(index))
                if self._with_contents:
                    values = self.decoder.decode_event(event)
                    others += [value for value in values if value.kind != "scalar"]
                rows += self._rows_of(event, index)
            except CorruptDataError as error:
                damage.append(frames.damage_at(index, error.reason))
        damage.sort(key=lambda each: each.offset)

        if not self._with_unwanted:
            rows = [row for row in rows if row[1] != _UNWANTED]
            if _UNWANTED in columns[1]:
                wanted = np.flatnonzero(columns[1] != _UNWANTED)
                columns = [column.take(wanted) for column in columns]
        if rows:
            more = map(np.array, zip(*rows, strict=True), _COLUMN_TYPES)
            columns = [np.concatenate(pair) for pair in zip(columns, more, strict=True)]
            by_event = columns[0].argsort(kind="stable")
            columns = [column.take(by_event) for column in columns]
        events, series, steps, wall_times, scalars = columns
        return Entries(events, series, steps, wall_times, scalars, others, damage)

    def latest_values(self, frames: Frames) -> Iterator[LoggedValue | Damage]:
        """A batch's damage and values, but of each tag's scalars only the last."""
        entries = self.decode(frames)
        yield from entries.damage
        yield from entries.others
        known = list(self.series)
        numbers, from_end = np.unique(entries.series[::-1], return_index=True)
        for number, last in zip(numbers.tolist(), (-1 - from_end).tolist(), strict=True):
            if known[number].kind == "scalar":
                when = entries.steps.item(last), entries.wall_times.item(last)
                scalar = entries.scalars.item(last)
                yield LoggedValue(self.decoder.run, known[number].tag, *when, "scalar", scalar)

    def _decode_in_bulk(self, frames: Frames) -> list[NDArray[Any]]:
        """The columns of the events that hold nothing but scalars in a usual form."""
        if not len(frames) or len(frames.data) > MAX_BULK_BYTES:
            return [np.empty(0, dtype) for dtype in _COLUMN_TYPES]
        found = find_scalars(frames)
        known = self._labels
        at_first_sight = [
            known[label] if label in known else self._read_label(label) for label in found.labels
        ]
        series = np.empty(len(found.firsts), np.int32)
        series[found.new] = [known[label] for label in found.labels]
        series = series.take(found.firsts)
        series[found.new] = at_first_sight
        while self._undeclared:  # by the next batch, their metadata may have come
            del self._labels[self._undeclared.pop()]

        events, scalars = found.events, found.numbers
        if _FOR_PROTOBUF in at_first_sight:  # then protobuf takes the value's whole event
            is_whole = np.ones(len(frames), np.bool_)
            is_whole[events[series == _FOR_PROTOBUF]] = False
            taken = is_whole.take(events)
            events, series, scalars = events[taken], series[taken], scalars[taken]
        return [events, series, found.steps.take(events), found.wall_times.take(events), scalars]

    def _read_label(self, label: bytes) -> int:
        """The answer for a label's first sight. That for its later ones goes into `_labels`."""
        self._labels[label] = _FOR_PROTOBUF
        value = _parse_label(label)
        if value is None:
            return _FOR_PROTOBUF
        if not value.HasField("tensor"):
            self._labels[label] = self._number(value.tag, "scalar", value)
            return self._labels[label]
        kind = declared_kind(value) or self.decoder.declared.get(value.tag)
        if kind is None:
            self._undeclared.append(label)
        elif kind == "scalar":
            self._labels[label] = self._number(value.tag, "scalar", value)
        # Protobuf takes a tensor's first sight, so that kinds are declared in the order written.
        return _FOR_PROTOBUF

    def _rows_of(self, event: Event, index: int) -> list[_Row]:
        form, step, wall_time = event.WhichOneof("what"), event.step, event.wall_time
        if form != "summary":
            if form == "file_version" or event.session_log.status == SessionLog.START:
                return []
            tag, kind = (graph.TAG, "graph") if form == "graph_def" else ("", "event")
            return [(index, self._number(tag, kind), step, wall_time, math.nan)]
        rows = []
        for value in event.summary.value:
            tag, kind = value.tag, self._kind_of(value)
            number = self._number(tag, kind, value)
            scalar = math.nan
            if number != _UNWANTED and kind == "scalar":
                (scalar,) = contents(value, "scalar")
            elif number != _UNWANTED and (tag, kind) == HPARAMS:
                self.hparams = hparams.decode(value.metadata)
            rows.append((index, number, step, wall_time, scalar))
        return rows

    def _kind_of(self, value: Summary.Value) -> str:
        kind = self.decoder.kind_of(value)
        if kind not in ("hparams", "tensor", "other"):
            return kind
        if value.tag.startswith("_hparams_/"):
            return "hparams"
        if value.tag == layout.TAG:
            return "layout"
        is_graph = value.metadata.plugin_data.plugin_name.startswith("graph_")  # TensorFlow 2's
        return "graph" if is_graph else kind

    def _number(self, tag: str, kind: str, value: Summary.Value | None = None) -> int:
        """The number of a series, which `value` is part of."""
        key = tag, kind  # equal to the `Series`, and quicker to make
        if key not in self._numbers:
            series = Series(tag, kind)
            if self._is_wanted(series):
                self.series.setdefault(series, len(self.series))
            self._numbers[key] = self.series.get(series, _UNWANTED)
        if value is not None and key not in self.metadata and value.HasField("metadata"):
            # A copy, because the original would keep its whole event in memory.
            self.metadata[key] = SummaryMetadata.FromString(value.metadata.SerializeToString())
        return self._numbers[key]

    def _is_selected(self, series: Series) -> bool:
        selection = self.decoder.selection
        if series == HPARAMS:
            return "hparams" in selection.kinds
        kind = "other" if series.kind in ("hparams", "layout") else series.kind
        return kind in selection.kinds and series.tag in selection.tags


@lru_cache(maxsize=4096)  # the runs of a sweep have the same labels
def _parse_label(label: bytes) -> Summary.Value | None:
    try:
        value = Summary.Value.FromString(label)
    except (DecodeError, UnicodeDecodeError):
        return None
    # If the bytes differ, a later field might override the tag or the number.
    return value if value.SerializeToString() == label else None
