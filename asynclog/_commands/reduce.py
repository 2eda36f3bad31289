"""`asynclog reduce`: the mean, standard deviation, minimum and maximum over runs."""

from __future__ import annotations

import posixpath
import re
import time
from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

from asynclog._commands import options as shared
from asynclog._commands import terminal
from asynclog._commands.detection import log_files
from asynclog._commands.outputs import new_event_file, new_folder, require_outside
from asynclog._commands.terminal import counted, print_line, suggestion
from asynclog._commands.trials import RunStats, hparam_key, read_curves, survey_runs
from asynclog._formats import wire
from asynclog._formats.tfrecord import TFRECORD
from asynclog._io.storage import Storage, open_storage
from asynclog._io.urls import Location, StorageOptions, redact
from asynclog._reading import HParams, some_of
from asynclog._reading.scanning import OnDamage, Progress, check_on_damage
from asynclog._reading.selection import Names, Selection, as_list
from asynclog._summaries import hparams
from asynclog._util.folder_names import folder_name
from asynclog._util.warn import warn
from asynclog.errors import InvalidValueError
from asynclog.logged import ScalarSeries
from asynclog.proto import Event

STATISTICS = "mean", "std", "min", "max"

# Keras and PyTorch's `add_scalars` write one tag into a run for each split of the data.
_SPLIT = re.compile(r"(?:^|[/_-])(train|training|val|valid|validation|eval|test)$", re.IGNORECASE)
_EVENTS_PER_WRITE = 10_000


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="LOGDIR", help="a log directory")
    parser.add_argument("out", metavar="OUT", help=shared.NEW_FOLDER)
    shared.add_list(parser, "--group-by", "HPARAM", "reduce the runs of each setting by themselves")
    shared.add(parser, "--runs", "--tags", "--skip-damage")


def run(options: Namespace) -> int:
    groups = reduce_runs(
        options.path,
        options.out,
        runs=options.runs,
        tags=options.tags,
        group_by=options.group_by,
        on_damage=options.on_damage,
        progress=True,
        storage_options=options.storage_options,
    )
    for folder, runs in groups.items():
        where = posixpath.join(redact(options.out), folder).removesuffix("/.")
        print_line(f"wrote the mean, std, min and max of {counted(len(runs), 'run')} to {where}")
    return 0


def reduce_runs(
    source: Location,
    out: Location,
    *,
    runs: Names = None,
    tags: Names = None,
    group_by: Names = None,
    on_damage: OnDamage = "raise",
    progress: bool = False,
    storage_options: StorageOptions | None = None,
) -> dict[str, list[str]]:
    """Write statistics over runs as the runs `mean`, `std`, `min` and `max`. This blocks.

    Each step uses the runs that have a number there, after any resume, and a warning says where
    those are not all. `std` is the sample standard deviation, so it needs two runs.

    Args:
        source: A log directory, as a path or an fsspec URL. It is not changed.
        out: A new or empty folder outside `source`. After a failure it is as it was.
        runs: A glob or a list of globs for the runs to read. The others are not opened.
        tags: A glob or a list of globs for the scalars to reduce.
        group_by: One or more hparams. Each of their settings gets a folder, such as `lr=0.1`.
        on_damage: `"raise"`, or `"skip"` to warn and go on at the next good record.
        progress: Show a bar on stderr, if that is a terminal.
        storage_options: Settings for the filesystem of the URLs.

    Returns:
        The runs that went into each folder of statistics, by its path below `out`, or `"."`.

    Raises:
        InvalidValueError: A wrong argument, no scalars to reduce, or an hparam that no run has.
        CorruptDataError: Damage, unless it is skipped.
        OSError: The source cannot be read, or `out` is not empty or cannot be written.
    """
    check_on_damage(on_damage)
    selection = Selection(tags, "scalar", runs)
    names = list(dict.fromkeys(as_list(group_by or [], "group_by")))
    storage, target = open_storage(source, storage_options), open_storage(out, storage_options)
    files = log_files(storage, selection)
    require_outside(target, storage)
    total = 2 * sum(file.size for file in files)
    with (
        new_folder(target) as draft,
        terminal.progress("reducing", total, enabled=progress) as advance,
    ):
        surveyed = survey_runs(storage, files, on_damage, advance)
        wanted = "such scalars" if tags else "scalars"
        empty = [
            run
            for run, stats in surveyed.items()
            if not any(tag in selection.tags for tag in stats.curves)
        ]
        for run in empty:
            del surveyed[run]
        if not surveyed:
            raise InvalidValueError(f"{storage.name} has no {wanted}")
        if empty:
            warn(f"left out, with no {wanted}: {some_of(empty, 'run')}")
        groups = {}
        for folder, setting, members in _groups(surveyed, names):
            groups[folder] = list(members)
            curves = _reduce(storage, folder, members, selection, advance)
            for statistic in STATISTICS:
                shown = setting if statistic == "mean" else {}
                _write_run(draft / folder / statistic, curves, statistic, shown)
    return groups


def _groups(
    runs: dict[str, RunStats], names: list[str]
) -> Iterator[tuple[str, HParams, dict[str, RunStats]]]:
    """The folder, the setting and the runs of each group."""
    known = sorted({name for stats in runs.values() for name in stats.hparams or ()})
    for name in names:
        if name not in known:
            raise InvalidValueError(f"no run has the hparam {name!r}{suggestion(name, known)}")
    by_setting: dict[tuple[object, ...], dict[str, RunStats]] = defaultdict(dict)
    settings: dict[tuple[object, ...], HParams] = {}
    for run, stats in runs.items():
        own = stats.hparams or {}
        key: tuple[object, ...] = tuple(hparam_key(own.get(name)) for name in names)
        by_setting[key][run] = stats
        settings[key] = {name: own[name] for name in names if name in own}
    uses: Counter[str] = Counter()
    for key, members in by_setting.items():
        # Lacking an hparam is a setting too, as with the momentum of an optimiser that has none.
        text = ",".join(f"{name}={settings[key].get(name, '(unset)')}" for name in names)
        folder = folder_name(text.replace("/", ".")) if names else "."
        uses[folder.casefold()] += 1  # as for 1 and "1"; and some file systems ignore case
        folder += f"~{count}" if (count := uses[folder.casefold()]) > 1 else ""
        for split, part in _by_split(members).items():
            yield Path(folder, split).as_posix(), settings[key], part


def _by_split(runs: dict[str, RunStats]) -> dict[str, dict[str, RunStats]]:
    """Training and validation are kept apart: the mean of their losses would mean nothing."""
    parts: dict[str, dict[str, RunStats]] = defaultdict(dict)
    for run, stats in runs.items():
        parts[found[1].lower() if (found := _SPLIT.search(run)) else ""][run] = stats
    return parts if len(parts.keys() - {""}) > 1 else {"": runs}


class _Moments:
    """Owns the running statistics of one tag, for each step that any run has had so far."""

    # The rows of `_table` before any run: count, sum, mean, sum of squared deviations from the
    # mean, minimum, maximum and sum of wall times.
    _EMPTY = np.array([[0], [0], [0], [0], [np.inf], [-np.inf], [0]])

    def __init__(self) -> None:
        self.runs = 0
        self.has_nan = False
        self._steps: NDArray[np.int64] = np.empty(0, np.int64)
        self._table: NDArray[np.float64] = self._EMPTY[:, :0]

    def add(self, curve: ScalarSeries) -> None:
        # Of a step that was written twice, TensorBoard shows the later value.
        is_last = np.append(curve.steps[1:] != curve.steps[:-1], True)
        is_nan = np.isnan(curve.values)
        self.runs += 1
        self.has_nan |= bool(is_nan[is_last].any())
        used = is_last & ~is_nan
        steps, values = curve.steps[used], curve.values[used]
        if not np.array_equal(steps, self._steps):
            union = np.union1d(self._steps, steps)
            table = self._EMPTY.repeat(len(union), axis=1)
            table[:, union.searchsorted(self._steps)] = self._table
            self._steps, self._table = union, table
        at = self._steps.searchsorted(steps)
        count, total, mean, squares, lowest, highest, times = self._table
        with np.errstate(all="ignore"):  # an infinite value has no deviation
            count[at] += 1
            total[at] += values  # unlike the running mean, it stays infinite after an infinity
            deviation = values - mean[at]
            mean[at] += deviation / count[at]
            squares[at] += deviation * (values - mean[at])
        lowest[at], highest[at] = np.minimum(lowest[at], values), np.maximum(highest[at], values)
        times[at] += np.nan_to_num(curve.wall_times[used], posinf=0, neginf=0)

    def has_gaps(self) -> bool:
        return bool((self._table[0] < self.runs).any())

    def curve(self, statistic: str) -> ScalarSeries:
        count, total, _, squares, lowest, highest, times = self._table
        with np.errstate(all="ignore"):
            deviation = np.sqrt(squares / (count - 1))
        values = {"mean": total / count, "std": deviation, "min": lowest, "max": highest}[statistic]
        used = count > (statistic == "std")
        # The mean time would jump back where a late run ends.
        return ScalarSeries(
            self._steps[used], np.maximum.accumulate(times / count)[used], values[used]
        )


def _reduce(
    storage: Storage,
    folder: str,
    runs: dict[str, RunStats],
    selection: Selection,
    advance: Progress,
) -> dict[str, _Moments]:
    tags: dict[str, _Moments] = defaultdict(_Moments)
    for stats in runs.values():
        curves = read_curves(storage, stats.hparams_files, selection)
        for tag, curve in (curves | read_curves(storage, stats.files, selection)).items():
            tags[tag].add(curve)
        advance(sum(file.size for file in stats.files + stats.hparams_files))
    of_group = "" if folder == "." else f"{folder}: "
    if len(runs) == 1:
        warn(f"{of_group}there is only the run {next(iter(runs))!r}, so std is empty")
    for problem, found in {
        "only some of the runs have": [t for t, each in tags.items() if each.runs < len(runs)],
        "there is NaN in": [tag for tag, each in tags.items() if each.has_nan],
        "the runs differ in the steps of": [tag for tag, each in tags.items() if each.has_gaps()],
    }.items():
        if found:
            named = some_of(sorted(found), "tag")
            warn(f"{of_group}{problem} {named}; each step uses the runs that have a number there")
    return tags


def _write_run(folder: Path, tags: dict[str, _Moments], statistic: str, setting: HParams) -> None:
    with new_event_file(folder) as file:
        if setting:  # makes the group a row of the HParams table, and of `compare_runs`
            draft = hparams.draft(setting)
            body = cast(wire.Parts, draft.make_body(None, *draft.inputs))
            file.write(TFRECORD.encode(b"".join([wire.event_head(time.time(), 0), *body])))
        for tag, moments in sorted(tags.items()):
            curve = moments.curve(statistic)
            with np.errstate(over="ignore"):  # TensorBoard's default loader shows only float32
                columns = curve.steps, curve.wall_times, curve.values.astype(np.float32)
            event = Event()
            value = event.summary.value.add(tag=tag)
            for start in range(0, len(curve), _EVENTS_PER_WRITE):
                block = (column[start : start + _EVENTS_PER_WRITE].tolist() for column in columns)
                payloads = []
                for step, wall_time, number in zip(*block, strict=True):
                    event.step, event.wall_time, value.simple_value = step, wall_time, number
                    payloads.append(event.SerializeToString())
                file.write(TFRECORD.encode_many(payloads))
