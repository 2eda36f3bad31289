"""`read_scalars`: every scalar curve of a log, as arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asynclog._io.storage import Storage, StoredFile, event_files, open_storage
from asynclog._io.urls import Location, StorageOptions
from asynclog._reading.decoding import RunDecoder
from asynclog._reading.points import Batch, PointDecoder, Purge
from asynclog._reading.resume import surviving
from asynclog._reading.scanning import (
    DamagePolicy,
    OnDamage,
    Progress,
    check_on_damage,
    read_frames,
)
from asynclog._reading.selection import Names, Selection
from asynclog._reading.values import LoggedValue
from asynclog._util.warn import warn

_TAGS_IN_WARNING = 3


@dataclass(frozen=True, eq=False)
class ScalarSeries:
    """One curve, as three arrays of shape (points,).

    Attributes:
        steps: The step of each point.
        wall_times: Seconds since the epoch.
        values: The numbers. float64 holds those that were written exactly.
    """

    steps: NDArray[np.int64]
    wall_times: NDArray[np.float64]
    values: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.steps)


class ScalarLog(dict[str, dict[str, ScalarSeries]]):
    """The curves of a log, as `log[run][tag]`."""

    def columns(self) -> dict[str, NDArray[Any]]:
        """The arrays `run`, `tag`, `step`, `wall_time` and `value`, with an item for each point.

        `pandas.DataFrame` and `polars.DataFrame` take the result as it is.
        """
        runs = [run for run, tags in self.items() for _ in tags]
        tags = [tag for tags in self.values() for tag in tags]
        curves = [curve for tags in self.values() for curve in tags.values()]
        lengths = np.array([len(curve) for curve in curves], np.intp)
        return {
            "run": np.array(runs, object).repeat(lengths),
            "tag": np.array(tags, object).repeat(lengths),
            "step": np.concatenate([np.empty(0, np.int64), *(each.steps for each in curves)]),
            "wall_time": np.concatenate([np.empty(0), *(each.wall_times for each in curves)]),
            "value": np.concatenate([np.empty(0), *(each.values for each in curves)]),
        }


def read_scalars(
    logdir: Location,
    *,
    runs: Names = None,
    tags: Names = None,
    as_written: bool = False,
    on_damage: OnDamage = "raise",
    storage_options: StorageOptions | None = None,
) -> ScalarLog:
    """Read every scalar curve of a log, as `result[run][tag]`. This blocks.

    A curve is the one that stands after any resume. A purge marker drops the earlier points from
    its step on. So does a step lower than the tag's last, with a warning.

    Args:
        logdir: A log directory or one event file, as a path or an fsspec URL.
        runs: A glob or a list of globs for the runs to read. The others are not opened.
        tags: A glob or a list of globs, such as `"train/*"`.
        as_written: Keep the points that a resume replaced.
        on_damage: `"raise"`, or `"skip"` to warn and go on at the next good record.
        storage_options: Settings for the URL's filesystem.

    Raises:
        InvalidValueError: A wrong argument, or a file that is not a log.
        CorruptDataError: Damage, unless it is skipped.
        OSError: The log is missing or cannot be read.
    """
    check_on_damage(on_damage)
    selection = Selection(tags, "scalar", runs)
    storage = open_storage(logdir, storage_options)
    files = selection.files(event_files(storage))
    return ScalarLog(read_runs(storage, files, selection, on_damage, as_written=as_written))


def read_runs(
    storage: Storage,
    files: Iterable[StoredFile],
    selection: Selection,
    on_damage: OnDamage,
    *,
    as_written: bool = False,
    progress: Progress | None = None,
    on_other: Callable[[LoggedValue], object] = lambda value: None,
) -> Iterator[tuple[str, dict[str, ScalarSeries]]]:
    """One run's curves at a time. The selected values of other kinds go to `on_other`."""
    for run, run_files in groupby(files, lambda file: file.run):
        decoder = PointDecoder(RunDecoder(run, selection))
        collected = _RunPoints()
        for file in run_files:
            policy = DamagePolicy(file.name, on_damage)
            for batch in map(decoder.decode, read_frames(storage, file, policy, progress)):
                for damage in batch.damage:
                    policy.report(damage)
                for value in batch.others:
                    on_other(value)
                collected.add(batch)
        yield run, collected.into_curves(run, list(decoder.tags), as_written)


class _RunPoints:
    """Owns the points and the purge markers of one run, in the order written."""

    def __init__(self) -> None:
        self._columns: list[list[NDArray[Any]]] = [[], [], [], []]
        self._purges: list[Purge] = []

    def add(self, batch: Batch) -> None:
        for pieces, piece in zip(self._columns, batch.points.columns(), strict=True):
            pieces.append(piece)
        self._purges += batch.purges

    def into_curves(self, run: str, tags: list[str], as_written: bool) -> dict[str, ScalarSeries]:
        # Columns are let go one by one, so that the points are never all in memory twice.
        numbers = np.concatenate(self._columns.pop(0))
        bounds = [0, *np.bincount(numbers, minlength=len(tags)).cumsum().tolist()]
        # For 16 bits or fewer, NumPy's stable sort is a radix sort.
        order = numbers.astype(np.min_scalar_type(len(tags))).argsort(kind="stable")
        steps, wall_times, values = (np.concatenate(self._columns.pop(0))[order] for _ in range(3))

        curves, unmarked = {}, {}
        for tag, span in sorted(zip(tags, map(slice, bounds, bounds[1:]), strict=True)):
            keep: slice | NDArray[np.bool_] = slice(None)
            if not as_written:
                keep, unmarked[tag] = surviving(steps[span], self._purges_of(order[span]))
            curve = ScalarSeries(steps[span][keep], wall_times[span][keep], values[span][keep])
            if len(curve):
                curves[tag] = curve
        _warn_of_drops(run, {tag: count for tag, count in unmarked.items() if count})
        return curves

    def _purges_of(self, positions: NDArray[np.intp]) -> list[tuple[int, int]]:
        return [(int(positions.searchsorted(at)), step) for at, step in self._purges]


def _warn_of_drops(run: str, counts: dict[str, int]) -> None:
    if not counts:
        return
    named = ", ".join(map(repr, list(counts)[:_TAGS_IN_WARNING]))
    if len(counts) > _TAGS_IN_WARNING:
        named += f" and {len(counts) - _TAGS_IN_WARNING:,} more tags"
    total = sum(counts.values())
    warn(
        f"run {run!r}: the steps of {named} go back without a purge marker, so {total:,} earlier "
        f"{'point was' if total == 1 else 'points were'} dropped; as_written=True keeps them"
    )
