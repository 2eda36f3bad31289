"""`copy_log`: a smaller copy of a log, or one log from the folders of a resumed run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from asynclog._commands import terminal
from asynclog._commands.compare import suggestion
from asynclog._commands.copy_embeddings import copy_embeddings
from asynclog._commands.copy_events import EventCopier, renamed
from asynclog._commands.detection import log_files
from asynclog._commands.outputs import new_event_file, new_folder, path_in, require_outside
from asynclog._formats.tfrecord_scan import Positions
from asynclog._io.storage import ROOT_RUN, Storage, StoredFile, open_storage
from asynclog._io.urls import Location, StorageOptions
from asynclog._reading.index import STEPLESS_KINDS, RunIndex, Series
from asynclog._reading.resume import warn_of_drops
from asynclog._reading.scanning import OnDamage, check_on_damage
from asynclog._reading.selection import KINDS, Globs, Names, Selection, as_kinds, positive_count
from asynclog._util.warn import warn
from asynclog.errors import InvalidValueError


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
    sources = source if isinstance(source, Iterable) and not isinstance(source, str) else [source]
    storages = [open_storage(each, storage_options) for each in sources]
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
                counts[run] = EventCopier(index, names).copy_to(file, on_damage, advance)
        if "embedding" in wanted.kinds:
            _copy_all_embeddings(storages, files, selection, wanted.exclude, draft)
        known = sorted({series.tag for series in copied if series.kind not in STEPLESS_KINDS})
        for old, new in names.items():
            if old != new and all(renamed(series, {old: new}) == series for series in copied):
                hint = suggestion(old, known)
                raise InvalidValueError(f"cannot rename {old!r}: no such tag is copied{hint}")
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
    if not storages:
        raise InvalidValueError("the list of sources is empty")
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
    for run in filter(selection.runs.__contains__, {ROOT_RUN, *files}):
        copy_embeddings([each for each in storages if each in folders], run, exclude, draft)


def _choose_values(
    run: str, index: RunIndex, names: Mapping[str, str], keep: int | None
) -> list[Series]:
    """Leave set only the flags of the values to copy. Returns the series, by their old names."""
    sources = index.positions()
    curves = _under_new_names(run, sources, names)
    _warn_if_reversed(run, index)
    warn_of_drops(run, index.drop_replaced(curves), has_option=False)
    for series, positions in curves.items():
        if keep and series.kind not in STEPLESS_KINDS:
            standing = positions[index.keep[positions]]
            steps = index.steps[standing]
            # Of a step that was written twice, TensorBoard shows the later value.
            distinct = np.append(standing[:-1][steps[1:] != steps[:-1]], standing[-1:])
            spread = np.linspace(len(distinct) - 1, 0, min(keep, len(distinct))).round()
            index.keep[positions] = False
            index.keep[distinct[spread.astype(np.intp)]] = True
    return list(sources)


def _under_new_names(
    run: str, sources: dict[Series, Positions], names: Mapping[str, str]
) -> dict[Series, Positions]:
    """Two tags may get one name if one takes over from the other, as after a change of code."""
    curves: dict[Series, Positions] = {}
    owners: dict[str, Series] = {}
    for series, positions in sorted(sources.items(), key=lambda item: item[1][0]):
        new = renamed(series, names)
        earlier, owner = curves.get(new, positions[:0]), owners.setdefault(new.tag, series)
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
