"""A few numbers for each run of a log, found without keeping its points."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from asynclog._io.storage import ROOT_RUN, Storage, StoredFile, lineage
from asynclog._reading import HParams, read_run
from asynclog._reading.scanning import OnDamage, Progress, by_run
from asynclog._reading.selection import Selection
from asynclog.logged import ScalarSeries


@dataclass(slots=True)
class CurveStats:
    """`lowest` and `highest` pass over NaN."""

    count: int = 0
    last_step: int = 0
    last: float = math.nan
    lowest: float = math.nan
    highest: float = math.nan

    def add(self, steps: NDArray[np.int64], values: NDArray[np.float64]) -> None:
        self.count += len(steps)
        self.last_step, self.last = int(steps[-1]), float(values[-1])
        self.lowest = float(np.fmin.reduce(values, initial=self.lowest))
        self.highest = float(np.fmax.reduce(values, initial=self.highest))


@dataclass
class RunStats:
    files: list[StoredFile]
    hparams: HParams | None = None
    curves: dict[str, CurveStats] = field(default_factory=dict)
    hparams_files: list[StoredFile] = field(default_factory=list)  # of its `add_hparams` sub-run


def survey_runs(
    storage: Storage, files: list[StoredFile], on_damage: OnDamage, progress: Progress
) -> dict[str, RunStats]:
    """Each run's hparams and curves, after any resume. This reports the damage and the drops.

    As in TensorBoard, a run without hparams has those of the nearest run above it.
    """
    found = {run: _survey_run(storage, each, on_damage, progress) for run, each in by_run(files)}
    _join_hparams_runs(found)
    for run, stats in found.items():
        above = (found[name].hparams for name in lineage(run) if name in found)
        stats.hparams = next((each for each in above if each is not None), None)
    return found


def read_curves(
    storage: Storage, files: list[StoredFile], selection: Selection
) -> dict[str, ScalarSeries]:
    """The curves of a run whose damage has been reported."""
    return read_run(storage, files, selection, "ignore").curves


def _survey_run(
    storage: Storage, files: list[StoredFile], on_damage: OnDamage, progress: Progress
) -> RunStats:
    run = read_run(storage, files, Selection(kinds=["scalar", "hparams"]), on_damage, progress)
    stats = RunStats(files, run.hparams)
    for tag, series in run.curves.items():
        stats.curves[tag] = CurveStats()
        stats.curves[tag].add(series.steps, series.values)
    return stats


def _join_hparams_runs(runs: dict[str, RunStats]) -> None:
    """PyTorch's `add_hparams` writes a sub-run, with one point for each metric.

    It counts with its parent, unless the parent has hparams of its own or several such sub-runs.
    """
    children = defaultdict(list)
    for run, stats in runs.items():
        if run != ROOT_RUN and stats.hparams is not None:
            children[run.rpartition("/")[0] or ROOT_RUN].append(run)
    for name, (child, *others) in children.items():
        parent, sub_run = runs.get(name), runs[child]
        is_one_row = all(curve.count == 1 for curve in sub_run.curves.values())
        if parent and parent.hparams is None and is_one_row and not others:
            parent.hparams, parent.hparams_files = sub_run.hparams, sub_run.files
            parent.curves = sub_run.curves | parent.curves
            del runs[child]


def hparam_key(value: object) -> tuple[bool, object]:
    """For comparing values. Python alone would take True for 1."""
    return isinstance(value, bool), value
