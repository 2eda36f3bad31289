"""Writes the values of a run that a copy keeps. A record that needs no change is not parsed."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from asynclog._formats.tfrecord import FOOTER_BYTES, HEADER_BYTES, TFRECORD
from asynclog._formats.tfrecord_scan import Frames, slices
from asynclog._reading.decoding import parse_event
from asynclog._reading.index import STEPLESS_KINDS, Entries, RunIndex, Series, drop_values
from asynclog._reading.scanning import OnDamage, Progress
from asynclog.proto import Event, Summary
from asynclog.proto.plugins_pb2 import HParamsPluginData, Layout, MeshPluginData


def renamed(series: Series, names: Mapping[str, str]) -> Series:
    if series.kind in STEPLESS_KINDS:
        return series
    if series.kind == "mesh":  # `x` is written as `x_VERTEX`, `x_FACE` and `x_COLOR`
        name, mark, part = series.tag.rpartition("_")
        return series._replace(tag=names.get(name, name) + mark + part)
    return series._replace(tag=names.get(series.tag, series.tag))


class EventCopier:
    """Copies one run. Owns which series have had their first value, and what was last repeated."""

    def __init__(self, index: RunIndex, names: Mapping[str, str]) -> None:
        self._index = index
        self._names = names
        self._series = list(index.series)
        self._is_always_edited = np.array(
            [each.kind in STEPLESS_KINDS or renamed(each, names) != each for each in self._series],
            np.bool_,
        )
        self._has_started = np.zeros(len(self._series), np.bool_)
        self._last_stepless: dict[Series, bytes] = {}
        finite = np.isfinite(index.wall_times)
        self._first_time = float(index.wall_times[finite.argmax()]) if finite.any() else 0.0
        self._count = 0

    def copy_to(self, file: BinaryIO, on_damage: OnDamage, progress: Progress) -> int:
        """Returns the number of values written."""
        for policy, frames, entries, kept in self._index.read_again(on_damage, progress):
            for damage in entries.damage:
                policy.report(damage)
            file.write(b"".join(self._records(frames, entries, kept)))
        return self._count

    def _records(self, frames: Frames, entries: Entries, kept: NDArray[np.bool_]) -> list[bytes]:
        chosen = np.flatnonzero(kept)
        numbers = entries.series[chosen]
        needs_edit = ~kept | ~np.isfinite(entries.wall_times)
        needs_edit[chosen] |= self._is_always_edited[numbers]
        unstarted = chosen[~self._has_started[numbers]]
        needs_edit[unstarted[np.unique(entries.series[unstarted], return_index=True)[1]]] = True
        self._count += len(chosen)

        events = np.flatnonzero(np.bincount(entries.events[chosen]))
        starts, ends = frames.starts[events] - HEADER_BYTES, frames.ends[events] + FOOTER_BYTES
        records = slices(frames.data, starts, ends)
        is_edited = np.bincount(entries.events[needs_edit], minlength=len(frames))[events] > 0
        edited = np.flatnonzero(is_edited)
        firsts = entries.events.searchsorted(events[edited]).tolist()
        lasts = entries.events.searchsorted(events[edited], "right").tolist()
        flags, all_numbers = kept.tolist(), entries.series.tolist()
        for at, first, last in zip(edited.tolist(), firsts, lasts, strict=True):
            event = parse_event(records[at][HEADER_BYTES:-FOOTER_BYTES])
            is_left = self._edit(event, all_numbers[first:last], flags[first:last])
            records[at] = TFRECORD.encode(event.SerializeToString()) if is_left else b""
        return records

    def _edit(self, event: Event, numbers: list[int], kept: list[bool]) -> bool:
        """Returns whether anything is left of the event."""
        if not math.isfinite(event.wall_time):  # TensorBoard would stop at it
            event.wall_time = self._first_time
        if not event.HasField("summary"):
            if event.HasField("graph_def"):
                return not self._is_repeat(numbers[0], event.graph_def)
            self._count -= 1  # it is copied, but holds no value
            return True
        for at, (value, number) in enumerate(zip(event.summary.value, numbers, strict=True)):
            if kept[at]:
                kept[at] = self._edit_value(value, number)
        drop_values(event, kept)
        return any(kept)

    def _edit_value(self, value: Summary.Value, number: int) -> bool:
        series = self._series[number]
        if not self._has_started[number]:
            self._has_started[number] = True
            # A writer may have sent the metadata only with a value that is now left out.
            if not value.HasField("metadata") and (metadata := self._index.first_metadata(series)):
                value.metadata.CopyFrom(metadata)
        if self._names:
            value.tag = renamed(series, self._names).tag
            with contextlib.suppress(DecodeError):  # TensorBoard cannot read it either
                _rename_inside(value, series.kind, self._names)
        is_stepless = series.kind in STEPLESS_KINDS
        return not (is_stepless and self._is_repeat(number, value.SerializeToString()))

    def _is_repeat(self, number: int, content: bytes) -> bool:
        """Each file of a writer with `max_files` repeats the hparams and the layout."""
        is_repeat = self._last_stepless.get(self._series[number]) == content
        self._last_stepless[self._series[number]] = content
        self._count -= is_repeat
        return is_repeat


def _rename_inside(value: Summary.Value, kind: str, names: Mapping[str, str]) -> None:
    """Meshes, layouts and hparams experiments hold the names of tags."""
    plugin = value.metadata.plugin_data
    if kind == "mesh" and plugin.content:
        mesh = MeshPluginData.FromString(plugin.content)
        mesh.name = names.get(mesh.name, mesh.name)
        plugin.content = mesh.SerializeToString()
    elif kind == "hparams":
        data = HParamsPluginData.FromString(plugin.content)
        if data.HasField("experiment"):
            for metric in data.experiment.metric_infos:
                metric.name.tag = names.get(metric.name.tag, metric.name.tag)
            plugin.content = data.SerializeToString()
    elif kind == "layout" and value.tensor.string_val:
        layout = Layout.FromString(value.tensor.string_val[0])
        for chart in (chart for category in layout.category for chart in category.chart):
            for pattern in list(chart.multiline.tag):
                with contextlib.suppress(re.error):
                    chart.multiline.tag.extend(
                        re.escape(new) + "$"
                        for old, new in names.items()
                        if re.match(pattern, old) and not re.match(pattern, new)
                    )
            for band in chart.margin.series:
                tags = band.value, band.lower, band.upper
                band.value, band.lower, band.upper = (names.get(tag, tag) for tag in tags)
        value.tensor.string_val[0] = layout.SerializeToString()
