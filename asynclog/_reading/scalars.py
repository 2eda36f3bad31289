"""`read_scalars`: every scalar curve of a log, as arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asynclog._io.storage import Storage, StoredFile, event_files, open_storage
from asynclog._io.urls import Location, StorageOptions
from asynclog._reading.decoding import RunDecoder
from asynclog._reading.points import Batch, PointDecoder, read_batches
from asynclog._reading.resume import Purge, positions_by_number, surviving, warn_of_drops
from asynclog._reading.scanning import OnDamage, Progress, by_run, check_on_damage
from asynclog._reading.selection import Names, Selection
from asynclog._reading.values import LoggedValue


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
    for run, run_files in by_run(files):
        decoder = PointDecoder(RunDecoder(run, selection))
        batches = read_batches(storage, run_files, decoder, on_damage, progress)
        curves, unmarked = collect_curves(decoder, batches, as_written, on_other)
        warn_of_drops(run, unmarked, has_option=True)
        yield run, curves


def collect_curves(
    decoder: PointDecoder,
    batches: Iterable[Batch],
    as_written: bool = False,
    on_other: Callable[[LoggedValue], object] = lambda value: None,
) -> tuple[dict[str, ScalarSeries], dict[str, int]]:
    """The curves of one run, and by tag the number of points that went without a marker."""
    columns: list[list[NDArray[Any]]]
    columns = [[np.empty(0, dtype)] for dtype in (np.int32, np.int64, np.float64, np.float64)]
    purges: list[Purge] = []
    for batch in batches:
        for value in batch.others:
            on_other(value)
        for pieces, piece in zip(columns, batch.points.columns(), strict=True):
            pieces.append(piece)
        purges += batch.purges

    # Columns are let go one by one, so that the points are never all in memory twice.
    groups = positions_by_number(np.concatenate(columns.pop(0)), len(decoder.tags))
    by_tag = [list(map(np.concatenate(columns.pop(0)).take, groups)) for _ in range(3)]
    curves, unmarked = {}, {}
    for tag, number in sorted(decoder.tags.items()):
        steps, times, values = (column[number] for column in by_tag)
        if not as_written:
            own = [Purge(int(groups[number].searchsorted(at)), step) for at, step in purges]
            keep, unmarked[tag] = surviving(steps, own, times if decoder.has_inserts else None)
            steps, times, values = steps[keep], times[keep], values[keep]
        if len(steps):
            curves[tag] = ScalarSeries(steps, times, values)
    return curves, unmarked
