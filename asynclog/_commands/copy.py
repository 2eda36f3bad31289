"""`asynclog copy`: a smaller copy of a log, or one log from the folders of a resumed run."""

from __future__ import annotations

import contextlib
import math
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from asynclog._commands import options as shared
from asynclog._commands import terminal
from asynclog._commands.copy_embeddings import copy_embeddings
from asynclog._commands.detection import log_files, open_sources
from asynclog._commands.outputs import new_event_file, new_folder, path_in, require_outside
from asynclog._commands.terminal import counted, print_line, suggestion
from asynclog._formats.tfrecord import FOOTER_BYTES, HEADER_BYTES, TFRECORD
from asynclog._formats.tfrecord_scan import Frames, Positions, slices
from asynclog._io.storage import ROOT_RUN, Storage, StoredFile, open_storage
from asynclog._io.urls import Location, StorageOptions, redact
from asynclog._reading import STEPLESS_KINDS, Entries, RunIndex, Series, drop_values
from asynclog._reading.decoding import parse_event
from asynclog._reading.scanning import OnDamage, Progress, check_on_damage
from asynclog._reading.selection import KINDS, Globs, Names, Selection, as_kinds, positive_count
from asynclog._util.warn import warn
from asynclog.errors import InvalidValueError
from asynclog.proto import Event, Summary
from asynclog.proto.plugins_pb2 import HParamsPluginData, Layout, MeshPluginData


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sources", metavar="SOURCE", nargs="+", help=f"{shared.LOG}; oldest first")
    parser.add_argument("out", metavar="OUT", help=shared.NEW_FOLDER)
    shared.add_list(parser, "--exclude", "GLOB", "leave out these tags")
    shared.add_list(parser, "--kinds", "KIND", "only kinds such as scalar, image and embedding")
    shared.add_list(parser, "--rename", "OLD=NEW", "give a tag another name", _old_and_new)
    parser.add_argument("--keep", metavar="N", type=int, help="leave N evenly spread steps a tag")
    shared.add(parser, "--runs", "--tags", "--skip-damage")


def _old_and_new(text: str) -> list[str]:
    names = [name.replace("\\=", "=") for name in re.split(r"(?<!\\)=", text)]
    if len(names) != 2 or not all(names):
        raise ArgumentTypeError(
            f"expected OLD=NEW, with \\= for an equals sign inside a tag, got {text!r}"
        )
    return names


def run(options: Namespace) -> int:
    names: dict[str, str] = {}
    for old, new in options.rename or ():
        if names.setdefault(old, new) != new:
            raise InvalidValueError(f"--rename gives {old!r} two new names")
    counts = copy_log(
        options.sources,
        options.out,
        runs=options.runs,
        tags=options.tags,
        exclude=options.exclude,
        kinds=options.kinds and [kind for each in options.kinds for kind in each.split(",")],
        rename=names,
        keep=options.keep,
        on_damage=options.on_damage,
        progress=True,
        storage_options=options.storage_options,
    )
    values, runs = counted(sum(counts.values()), "value"), counted(len(counts), "run")
    print_line(f"copied {values} of {runs} to {redact(options.out)}")
    return 0


def copy_log(
    source: Location | Iterable[Location],
    out: Location,
    *,
    runs: Names = None,
    tags: Names = None,
    exclude: Names = None,
    kinds: Names = None,
    rename: Mapping[str, str] | None = None,
    keep: int | None = None,
    on_damage: OnDamage = "raise",
    progress: bool = False,
    storage_options: StorageOptions | None = None,
) -> dict[str, int]:
    """Copy the chosen values of a log, without those that a resume replaced. This blocks.

    Each run becomes one event file. Its hparams, layout, graph and embeddings come along whatever
    `tags` is. The source is read twice, and no value's content is held longer than its record.

    Args:
        source: A log directory or one event file, as a path or an fsspec URL; or a list of them,
            oldest first, whose runs of the same name are joined. It is not changed.
        out: A new or empty folder outside the sources. After a failure it is as it was.
        runs: A glob or a list of globs for the runs to copy. The others are not opened.
        tags: A glob or a list of globs for the tags to copy, by their names in the source.
        exclude: The same for tags to leave out.
        kinds: Values of `LoggedValue.kind`, or `"embedding"`. Hparams and layouts always stay.
        rename: New names for tags, as `{old: new}`.
        keep: Leave this many evenly spread steps of each tag, the last included; 1 or more.
        on_damage: `"raise"`, or `"skip"` to warn and go on at the next good record.
        progress: Show a bar on stderr, if that is a terminal.
        storage_options: Settings for the filesystem of the URLs.

    Returns:
        The number of values written to each run.

    Raises:
        InvalidValueError: A wrong argument, no run to copy, or a new name that does not work: its
            old tag is not copied, or it would mix two curves.
        CorruptDataError: Damage, unless it is skipped.
        OSError: A source cannot be read, or `out` is not empty or cannot be written.
    """
    check_on_damage(on_damage)
    selection = Selection(tags, runs=runs)
    wanted = _Filter(
        selection.tags, Globs(exclude or [], "exclude"), as_kinds(kinds, (*KINDS, "embedding"))
    )
    names = _check_names(rename)
    keep = None if keep is None else positive_count("keep", keep)
    storages = open_sources(source, storage_options)
    target = open_storage(out, storage_options)
    files = _files_by_run(storages, selection, target)

    counts: dict[str, int] = {}
    copied: set[Series] = set()
    total = 2 * sum(file.size for each in files.values() for _, file in each)
    with (
        new_folder(target) as draft,
        terminal.progress("copying", total, enabled=progress) as advance,
    ):
        for run, run_files in files.items():
            index = RunIndex(run_files, wanted.has_series, advance)
            copied.update(_choose_values(run, index, names, keep))
            with new_event_file(path_in(draft, run)) as file:
                counts[run] = _EventCopier(index, names).copy_to(file, on_damage, advance)
        if "embedding" in wanted.kinds:
            _copy_all_embeddings(storages, files, selection, wanted.exclude, draft)
        known = sorted({series.tag for series in copied if series.kind not in STEPLESS_KINDS})
        for old, new in names.items():
            if old != new and all(_renamed(series, {old: new}) == series for series in copied):
                hint = suggestion(old, known)
                raise InvalidValueError(f"cannot rename {old!r}: no such tag is copied{hint}")
        selection.warn_of_unmatched()
        if not known and (tags or kinds or exclude):
            warn("no tag is selected")
    return counts


@dataclass(frozen=True)
class _Filter:
    tags: Globs
    exclude: Globs
    kinds: frozenset[str]

    def has_series(self, series: Series) -> bool:
        if series.tag in self.exclude:
            return False
        if series.kind in STEPLESS_KINDS:
            needed = {"graph": "graph", "event": "other"}.get(series.kind)
            return needed is None or needed in self.kinds
        return series.tag in self.tags and series.kind in self.kinds


def _check_names(rename: Mapping[str, str] | None) -> Mapping[str, str]:
    names = {} if rename is None else rename
    if not isinstance(names, Mapping) or not all(
        isinstance(name, str) and name and name.encode(errors="ignore").decode() == name
        for pair in names.items()
        for name in pair
    ):
        raise InvalidValueError(f"rename must map old tags to new ones, got {rename!r}")
    return names


def _files_by_run(
    storages: list[Storage], selection: Selection, target: Storage
) -> dict[str, list[tuple[Storage, StoredFile]]]:
    files = defaultdict(list)
    for storage in storages:
        for file in selection.files(log_files(storage)):
            files[file.run].append((storage, file))
        require_outside(target, storage)
    if not files:
        log_files(storages[0], selection)  # raises, and shows what a run is called
    return files


def _copy_all_embeddings(
    storages: list[Storage],
    files: Mapping[str, list[tuple[Storage, StoredFile]]],
    selection: Selection,
    exclude: Globs,
    draft: Path,
) -> None:
    # A source that is one file has no embeddings.
    folders = {storage for each in files.values() for storage, file in each if file.relative}
    # TensorBoard also reads a config in the log directory itself, even if that is no run.
    for run in {ROOT_RUN, *files}:
        if run in selection.runs:
            copy_embeddings([each for each in storages if each in folders], run, exclude, draft)


def _choose_values(
    run: str, index: RunIndex, names: Mapping[str, str], keep: int | None
) -> list[Series]:
    """Leave set only the flags of the values to copy. Returns the series, by their old names."""
    sources = index.positions()
    curves = _under_new_names(run, sources, names)
    _warn_if_reversed(run, index)
    index.drop_replaced(curves)
    for series, positions in curves.items():
        if keep and series.kind not in STEPLESS_KINDS:
            standing = positions[index.keep[positions]]
            spread = np.linspace(len(standing) - 1, 0, min(keep, len(standing))).round()
            index.keep[positions] = False
            index.keep[standing[spread.astype(np.intp)]] = True
    return list(sources)


def _under_new_names(
    run: str, sources: dict[Series, Positions], names: Mapping[str, str]
) -> dict[Series, Positions]:
    """Two tags may get one name if one takes over from the other, as after a change of code."""
    curves: dict[Series, Positions] = {}
    owners: dict[str, Series] = {}
    for series, positions in sorted(sources.items(), key=lambda item: item[1][0]):
        new = _renamed(series, names)
        earlier = curves.get(new, positions[:0])
        owner = owners.setdefault(new.tag, series)
        is_mixed = owner.kind != series.kind or (len(earlier) and earlier[-1] > positions[0])
        if owner.tag != series.tag and is_mixed:
            raise InvalidValueError(
                f"run {run!r}: {owner.tag!r} and {series.tag!r} would be mixed in the tag "
                f"{new.tag!r}; rename or exclude one of them"
            )
        curves[new] = np.concatenate([earlier, positions])
    return curves


def _warn_if_reversed(run: str, index: RunIndex) -> None:
    starts = [(storage, at) for storage, at in index.source_starts() if at < len(index.steps)]
    for (first, before), (second, after) in pairwise(starts):
        if index.wall_times[after] < index.wall_times[before]:
            warn(
                f"run {run!r}: {second.name} is older than {first.name}, but is given later and so "
                "replaces its points; give the oldest source first"
            )


def _renamed(series: Series, names: Mapping[str, str]) -> Series:
    if series.kind in STEPLESS_KINDS:
        return series
    if series.kind == "mesh":  # `x` is written as `x_VERTEX`, `x_FACE` and `x_COLOR`
        name, mark, part = series.tag.rpartition("_")
        return series._replace(tag=names.get(name, name) + mark + part)
    return series._replace(tag=names.get(series.tag, series.tag))


class _EventCopier:
    """Writes the values of a run that are flagged. A record that needs no change is not parsed."""

    def __init__(self, index: RunIndex, names: Mapping[str, str]) -> None:
        self._index = index
        self._names = names
        self._series = list(index.series)
        self._has_names_to_change = np.array(
            [each.kind in STEPLESS_KINDS or _renamed(each, names) != each for each in self._series],
            np.bool_,
        )
        self._has_started = np.zeros(len(self._series), np.bool_)
        finite = np.isfinite(index.wall_times)
        self._first_time = float(index.wall_times[finite.argmax()]) if finite.any() else 0.0

    def copy_to(self, file: BinaryIO, on_damage: OnDamage, progress: Progress) -> int:
        """Returns the number of values written. An event such as a log message is no value."""
        is_value = np.array([each.kind != "event" for each in self._series], np.bool_)
        count = 0
        for policy, frames, entries, kept in self._index.read_again(on_damage, progress):
            for damage in entries.damage:
                policy.report(damage)
            file.write(b"".join(self._records(frames, entries, kept)))
            count += int(is_value[entries.series[kept]].sum())
        return count

    def _records(self, frames: Frames, entries: Entries, kept: NDArray[np.bool_]) -> list[bytes]:
        """The framed records of a batch that have a value to keep."""
        events = np.flatnonzero(np.bincount(entries.events[kept]))
        starts, ends = frames.starts[events] - HEADER_BYTES, frames.ends[events] + FOOTER_BYTES
        records = slices(frames.data, starts, ends)
        edits = np.bincount(entries.events[self._needs_edit(entries, kept)], minlength=len(frames))
        edited = np.flatnonzero(edits[events])
        # The entries of an event are side by side.
        firsts = entries.events.searchsorted(events[edited]).tolist()
        lasts = entries.events.searchsorted(events[edited], "right").tolist()
        flags, numbers = kept.tolist(), entries.series.tolist()
        for at, first, last in zip(edited.tolist(), firsts, lasts, strict=True):
            event = parse_event(records[at][HEADER_BYTES:-FOOTER_BYTES])
            self._edit(event, numbers[first:last], flags[first:last])
            records[at] = TFRECORD.encode(event.SerializeToString())
        return records

    def _needs_edit(self, entries: Entries, kept: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The values that go, have no finite time, get a new name, or are first in their series."""
        needs_edit = ~kept | ~np.isfinite(entries.wall_times)
        chosen = np.flatnonzero(kept)
        needs_edit[chosen] |= self._has_names_to_change[entries.series[chosen]]
        unstarted = chosen[~self._has_started[entries.series[chosen]]]
        _, firsts = np.unique(entries.series[unstarted], return_index=True)
        needs_edit[unstarted[firsts]] = True
        return needs_edit

    def _edit(self, event: Event, numbers: list[int], kept: list[bool]) -> None:
        if not math.isfinite(event.wall_time):  # TensorBoard would stop at it
            event.wall_time = self._first_time
        if event.HasField("summary"):
            for value, number, is_kept in zip(event.summary.value, numbers, kept, strict=True):
                if is_kept:
                    self._edit_value(value, number)
            drop_values(event, kept)

    def _edit_value(self, value: Summary.Value, number: int) -> None:
        series = self._series[number]
        if not self._has_started[number]:
            self._has_started[number] = True
            # A writer may have sent the metadata only with a value that is now left out.
            metadata = self._index.first_metadata(series)
            if metadata and not value.HasField("metadata"):
                value.metadata.CopyFrom(metadata)
        if self._names:
            value.tag = _renamed(series, self._names).tag
            with contextlib.suppress(DecodeError):  # TensorBoard cannot read it either
                _rename_inside(value, series.kind, self._names)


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
