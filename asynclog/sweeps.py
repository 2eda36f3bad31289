"""Compare the trials of a sweep. A trial is one training job, with its hparams and sub-runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from asynclog._commands.layout import setting_of
from asynclog._commands.terminal import suggestion
from asynclog._commands.trials import Trial, matching_curves, read_trials, warn_of_repeats
from asynclog._io.storage import open_storage
from asynclog._io.urls import Location, StorageOptions
from asynclog._reading import (
    HParams,
    Names,
    OnDamage,
    as_list,
    check_on_damage,
    positive_count,
    some_of,
)
from asynclog.errors import InvalidValueError
from asynclog.logged import ScalarSeries

__all__ = ["RunRow", "compare_runs", "runs_table"]

# The title of a metric's column, by the field of `_Summary` that it shows.
_TITLES = {"lowest": "min({})", "highest": "max({})", "last": "{}"}


@dataclass(frozen=True)
class RunRow:
    """One trial, as `compare_runs` gives it.

    Attributes:
        run: The path of its folder below the log directory.
        hparams: Those of its hyperparameters that are not the same in all the trials.
        last_step: The highest last step of its scalars, or None if it has none.
        metrics: Its values by column: `loss` for the last, `min(loss)` and `max(loss)` for the
            lowest and the highest. The tags of a part are named as in `validation/loss`. A tag
            that the trial lacks is left out.
    """

    run: str
    hparams: HParams
    last_step: int | None
    metrics: dict[str, float]


class _Summary(NamedTuple):
    last_step: int
    last: float
    lowest: float
    highest: float


class _Column(NamedTuple):
    curve: str
    statistic: str

    @property
    def title(self) -> str:
        return _TITLES[self.statistic].format(self.curve)


def compare_runs(
    logdir: Location,
    *,
    runs: Names = None,
    trials: Names = None,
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
    """Sum up each trial of a sweep in one row, after any resume. This blocks.

    Sub-runs such as Keras's `train` and `validation`, the keys of `add_scalars` and the folder of
    `add_hparams` are parts of their trial. A part's tags are named `<part>/<tag>`, and a glob may
    match either that or the tag alone. No points are kept in memory.

    Args:
        logdir: A log directory or one event file, as a path or an fsspec URL.
        runs: A glob or a list of globs for the trials, or the parts of trials, to read. An earlier
            attempt, `previous-<n>`, is left out unless a glob with "previous" in it matches.
        trials: Globs for the folders that are trials, with all below them as their parts. Give
            this where the layout is not recognised: `"*"` is each folder of `logdir`.
        tags: Globs for the scalars whose last value is wanted. The default is all of them, unless
            `min_tags` or `max_tags` is given.
        min_tags: Globs for the scalars whose lowest value is wanted. NaN is passed over.
        max_tags: The same for the highest value.
        sort: A tag, a column such as `"min(loss)"`, an hparam, or `"last_step"`; by default the
            trial's name. A tag stands for its lowest or highest value if just one is wanted.
        descending: Put the highest first. NaN and missing values come last either way.
        top: Return only this many rows, 1 or more.
        on_damage: `"raise"`, or `"skip"` to warn and go on at the next good record.
        progress: Show a bar on stderr, if that is a terminal.
        storage_options: Settings for the URL's filesystem.

    Raises:
        InvalidValueError: A wrong argument, no run to read, or a `sort` that names nothing or the
            curves of several parts.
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
    is_sorted_by_column = "(" in str(sort)
    summarise = partial(_summarise, {each for each in globs if globs[each] or is_sorted_by_column})
    storages = [open_storage(logdir, storage_options)]
    found = read_trials(
        storages, summarise, runs=runs, trials=trials, on_damage=on_damage, progress=progress
    )

    columns = [
        _Column(curve, statistic)
        for statistic, listed in globs.items()
        for glob in listed
        for curve in matching_curves(found, glob)
    ]
    sort_column = None if sort is None else _sort_column(sort, columns, found)
    if sort_column:
        columns.insert(0, sort_column)
    warn_of_repeats(found, (column.curve for column in columns))
    titled = {column.title: column for column in columns}
    differing = _differing_hparams(found)
    rows = [_row(trial, differing, titled) for trial in found]

    if sort is None:
        return (rows[::-1] if descending else rows)[:top]
    hparams = {name for trial in found for name in trial.hparams or ()}
    if sort_column:
        return _ranked(rows, lambda row: row.metrics.get(sort_column.title), descending)[:top]
    if sort in hparams:
        return _ranked(rows, lambda row: row.hparams.get(sort), descending)[:top]
    if sort == "last_step":
        return _ranked(rows, lambda row: row.last_step, descending)[:top]
    known = sorted(hparams.union(*(trial.curves for trial in found)))
    raise InvalidValueError(
        f"cannot sort by {sort!r}: no run has such a scalar or hparam{suggestion(str(sort), known)}"
    )


def runs_table(rows: Iterable[RunRow]) -> dict[str, list[Any]]:
    """The result of `compare_runs` as columns, which `pandas.DataFrame` and polars take as it is.

    The columns are `run`, each hparam, `last_step` and each metric. One whose name is taken is
    called `hparam:NAME` or `tag:NAME`. A missing value is None. A column has one type, so an
    hparam is text where it holds lists, or mixes numbers with anything else.

    Args:
        rows: What `compare_runs` returned, or some of it.

    Raises:
        InvalidValueError: These are not `RunRow`s.
    """
    listed = list(rows) if isinstance(rows, Iterable) else [None]
    if not all(isinstance(row, RunRow) for row in listed):
        raise InvalidValueError("runs_table takes the list of rows that compare_runs returns")
    return {column.title: _of_one_type(column.cells) for column in table_columns(listed)}


class TableColumn(NamedTuple):
    kind: str  # "run", "hparam", "last_step" or "tag"
    name: str
    title: str
    cells: list[Any]


def table_columns(rows: list[Any]) -> list[TableColumn]:
    """The columns of `runs_table`, with the hparams as they were written."""
    taken = {"run", "last_step"}

    def column(kind: str, name: str, cells: list[Any]) -> TableColumn:
        title = name
        while title in taken:
            title = f"{kind}:{title}"
        taken.add(title)
        return TableColumn(kind, name, title, cells)

    metrics = [
        column("tag", name, [row.metrics.get(name) for row in rows])
        for name in dict.fromkeys(name for row in rows for name in row.metrics)
    ]
    hparams = [
        column("hparam", name, [row.hparams.get(name) for row in rows])
        for name in sorted({name for row in rows for name in row.hparams})
    ]
    run = TableColumn("run", "run", "run", [row.run for row in rows])
    step = TableColumn("last_step", "last_step", "last_step", [row.last_step for row in rows])
    return [run, *hparams, step, *metrics]


def _of_one_type(cells: list[Any]) -> list[Any]:
    types = {type(cell) for cell in cells if cell is not None}
    # A seed can be too large for a column of int64, and a float would round it.
    is_too_large = any(type(cell) is int and abs(cell) >= 2**63 for cell in cells)
    convert: type
    if list in types or is_too_large:
        convert = str
    elif len(types) <= 1:
        return cells
    else:
        convert = float if types == {int, float} else str
    return [None if cell is None else convert(cell) for cell in cells]


def _summarise(statistics: set[str], curve: ScalarSeries) -> _Summary:
    """An extreme is found only if it is wanted, since it costs a pass over the points."""
    values = curve.values
    lowest = np.fmin.reduce(values).item() if "lowest" in statistics else math.nan  # past any NaN
    highest = np.fmax.reduce(values).item() if "highest" in statistics else math.nan
    return _Summary(curve.steps.item(-1), values.item(-1), lowest, highest)


def _sort_column(sort: str, columns: list[_Column], trials: list[Trial[Any]]) -> _Column | None:
    """The column that `sort` names, by a curve's whole name or else by its tag alone."""
    tags = {curve: tag for trial in trials for curve, tag in trial.tags.items()}
    is_hparam = any(sort in (trial.hparams or ()) for trial in trials)
    for names in {curve: curve for curve in tags}, {} if is_hparam else tags:
        named = [
            _Column(curve, statistic)
            for curve, name in names.items()
            for statistic, title in _TITLES.items()
            if title.format(name) == sort
        ]
        shown = [each for each in named if any(each.curve == other.curve for other in columns)]
        named = shown or named
        if len(named) > 1 and names is tags:
            choices = some_of(sorted(each.title for each in named), "column")
            raise InvalidValueError(f"cannot sort by {sort!r}: choose one of {choices}")
        if named:
            column = named[0]
            extremes = {each for each in columns if each.curve == column.curve} - {column}
            return extremes.pop() if column.statistic == "last" and len(extremes) == 1 else column
    return None


def _differing_hparams(trials: list[Trial[Any]]) -> set[str]:
    sets = [trial.hparams for trial in trials if trial.hparams is not None]
    return {
        name
        for name in set().union(*sets)
        if len({(name in each, setting_of(each.get(name))) for each in sets}) > 1
    }


def _row(trial: Trial[_Summary], differing: set[str], columns: dict[str, _Column]) -> RunRow:
    return RunRow(
        trial.name,
        {name: value for name, value in (trial.hparams or {}).items() if name in differing},
        max((curve.last_step for curve in trial.curves.values()), default=None),
        {
            title: getattr(trial.curves[curve], statistic)
            for title, (curve, statistic) in columns.items()
            if curve in trial.curves
        },
    )


def _ranked(
    rows: list[RunRow], value_of: Callable[[RunRow], object], descending: bool
) -> list[RunRow]:
    def has_value(row: RunRow) -> bool:
        value = value_of(row)
        return value is not None and not (isinstance(value, float) and math.isnan(value))

    ranked = filter(has_value, rows)
    ordered = sorted(ranked, key=lambda row: _order(value_of(row)), reverse=descending)
    return ordered + [row for row in rows if not has_value(row)]


def _order(value: object) -> tuple[int, object]:
    """An hparam may mix numbers, lists and text."""
    if isinstance(value, int | float):
        return 0, value
    if isinstance(value, list):
        return 1, list(map(_order, value))
    return 2, str(value)
