"""`compare_runs`: a row for each run, to rank a sweep."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

from asynclog._commands import terminal
from asynclog._commands.detection import log_files
from asynclog._commands.terminal import suggestion
from asynclog._commands.trials import RunStats, hparam_key, survey_runs
from asynclog._io.storage import open_storage
from asynclog._io.urls import Location, StorageOptions
from asynclog._reading import HParams
from asynclog._reading.scanning import OnDamage, check_on_damage
from asynclog._reading.selection import Globs, Names, Selection, as_list, positive_count
from asynclog._util.warn import warn
from asynclog.errors import InvalidValueError

# The name of a metric's column, by the field of `CurveStats` that it shows.
_COLUMN_NAMES = {"lowest": "min({})", "highest": "max({})", "last": "{}"}


@dataclass(frozen=True)
class RunRow:
    """One run, as `compare_runs` gives it.

    Attributes:
        run: The path of its folder below the log directory.
        hparams: Those of its hyperparameters that are not the same in all the runs.
        last_step: The highest last step of its scalars, or None if it has none.
        metrics: Its values by column: `loss` for the last, `min(loss)` and `max(loss)` for the
            lowest and the highest. A tag that the run lacks is left out.
    """

    run: str
    hparams: HParams
    last_step: int | None
    metrics: dict[str, float]


def compare_runs(
    logdir: Location,
    *,
    runs: Names = None,
    tags: Names = None,
    min_tags: Names = None,
    max_tags: Names = None,
    sort: str | None = None,
    descending: bool = False,
    top: int | None = None,
    on_damage: OnDamage = "raise",
    progress: bool = False,
    storage_options: StorageOptions | None = None,
) -> list[RunRow]:
    """Sum up each run of a log in one row, after any resume. This blocks.

    A sub-run from PyTorch's `add_hparams` counts with its parent if it is the only one there.

    Args:
        logdir: A log directory or one event file, as a path or an fsspec URL.
        runs: A glob or a list of globs for the runs to read. The others are not opened.
        tags: Globs for the scalars whose last value is wanted. The default is all of them, unless
            `min_tags` or `max_tags` is given.
        min_tags: Globs for the scalars whose lowest value is wanted. NaN is passed over.
        max_tags: The same for the highest value.
        sort: A tag, a column such as `"min(loss)"`, an hparam, or `"last_step"`; by default the
            run's name. A tag stands for its lowest or highest value if just one of them is wanted.
        descending: Put the highest first. NaN and missing values come last either way.
        top: Return only this many rows, 1 or more.
        on_damage: `"raise"`, or `"skip"` to warn and go on at the next good record.
        progress: Show a bar on stderr, if that is a terminal.
        storage_options: Settings for the URL's filesystem.

    Raises:
        InvalidValueError: A wrong argument, no run to read, or nothing that is called `sort`.
        CorruptDataError: Damage, unless it is skipped.
        OSError: The log is missing or cannot be read.
    """
    check_on_damage(on_damage)
    if top is not None:
        top = positive_count("top", top)
    if tags is None and min_tags is None and max_tags is None:
        tags = "*"
    globs = {
        "lowest": as_list(min_tags or [], "min_tags"),
        "highest": as_list(max_tags or [], "max_tags"),
        "last": as_list(tags or [], "tags"),
    }
    storage = open_storage(logdir, storage_options)
    files = log_files(storage, Selection(runs=runs))
    with terminal.progress("reading", sum(f.size for f in files), enabled=progress) as advance:
        surveyed = survey_runs(storage, files, on_damage, advance)

    found = sorted({tag for stats in surveyed.values() for tag in stats.curves})
    columns: dict[str, tuple[str, str]] = {}  # the tag and the statistic of each
    for statistic, listed in globs.items():
        for glob in listed:
            matching = list(filter(Globs(glob, "tags").__contains__, found))
            if not matching and glob != "*":
                warn(f"no scalar matches {glob!r}{suggestion(glob, found)}")
            columns |= {_COLUMN_NAMES[statistic].format(tag): (tag, statistic) for tag in matching}
    if sorted_by := _sort_column(sort, columns, found):
        sort = _COLUMN_NAMES[sorted_by[1]].format(sorted_by[0])
        columns = {sort: sorted_by} | columns

    differing = _differing_hparams(surveyed.values())
    rows = [_row(run, stats, differing, columns) for run, stats in surveyed.items()]
    if sort is None:
        return (rows[::-1] if descending else rows)[:top]
    hparams = {name for stats in surveyed.values() for name in stats.hparams or ()}
    if sorted_by:
        return _ranked(rows, lambda row: row.metrics.get(sort), descending)[:top]
    if sort in hparams:
        return _ranked(rows, lambda row: row.hparams.get(sort), descending)[:top]
    if sort == "last_step":
        return _ranked(rows, lambda row: row.last_step, descending)[:top]
    hint = suggestion(str(sort), [*found, *sorted(hparams)])
    raise InvalidValueError(f"cannot sort by {sort!r}: no run has such a scalar or hparam{hint}")


def _sort_column(
    sort: str | None, columns: dict[str, tuple[str, str]], tags: list[str]
) -> tuple[str, str] | None:
    extremes = [column for column in columns.values() if column[0] == sort and column[1] != "last"]
    if len(extremes) == 1:
        return extremes[0]
    possible = {name.format(tag): (tag, of) for of, name in _COLUMN_NAMES.items() for tag in tags}
    return None if sort is None else possible.get(sort)


def _differing_hparams(runs: Collection[RunStats]) -> set[str]:
    sets = [stats.hparams for stats in runs if stats.hparams is not None]
    names = {name for each in sets for name in each}
    return {name for name in names if len({hparam_key(each.get(name)) for each in sets}) > 1}


def _row(
    run: str, stats: RunStats, differing: set[str], columns: dict[str, tuple[str, str]]
) -> RunRow:
    return RunRow(
        run,
        {name: value for name, value in (stats.hparams or {}).items() if name in differing},
        max((curve.last_step for curve in stats.curves.values()), default=None),
        {
            name: getattr(stats.curves[tag], statistic)
            for name, (tag, statistic) in columns.items()
            if tag in stats.curves
        },
    )


def _ranked(
    rows: list[RunRow], value_of: Callable[[RunRow], float | str | None], descending: bool
) -> list[RunRow]:
    def has_value(row: RunRow) -> bool:
        value = value_of(row)
        return isinstance(value, str) or (value is not None and not math.isnan(value))

    def key(row: RunRow) -> tuple[bool, object]:
        return isinstance(value := value_of(row), str), value  # an hparam may mix text and numbers

    ranked = sorted(filter(has_value, rows), key=key, reverse=descending)
    return ranked + [row for row in rows if not has_value(row)]
