"""Reads a sweep as trials. `layout` says which runs make up each."""

from __future__ import annotations

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np

from asynclog._commands import terminal
from asynclog._commands.detection import log_files
from asynclog._commands.layout import EARLIER_ATTEMPT, Content, Layout, with_earlier_configs
from asynclog._io.storage import ROOT_RUN, Storage, StoredFile, lineage
from asynclog._io.urls import is_url
from asynclog._reading import (
    Globs,
    HParams,
    Names,
    OnDamage,
    Progress,
    Selection,
    as_list,
    by_run,
    read_run,
    some_of,
    standing,
)
from asynclog._util.warn import warn
from asynclog.errors import InvalidValueError
from asynclog.logged import ScalarSeries

Kept = TypeVar("Kept")  # what a command keeps of a curve, in place of its points

_LIGHTNING_METRIC = "hp_metric"
_NOTHING = Content(None, {})


@dataclass
class Trial(Generic[Kept]):
    """One training job. The curves of its parts are named `<part>/<tag>`."""

    name: str
    hparams: HParams | None = None
    curves: dict[str, Kept] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)  # each curve's name without the part
    repeated: set[str] = field(default_factory=set)  # the curves with several values at one step
    may_be_part: bool = False


def read_trials(
    storages: Sequence[Storage],
    keep: Callable[[ScalarSeries], Kept],
    *,
    runs: Names,
    trials: Names,
    on_damage: OnDamage,
    progress: bool,
) -> list[Trial[Kept]]:
    """The trials that `runs` selects, by name. Each run is read once, and then let go.

    A glob that matches a trial selects all of it. One that matches a part selects that part's
    curves, with the hparams of the whole trial.
    """
    sweep = _Sweep(storages, keep, runs, trials, on_damage)
    with terminal.progress("reading", sweep.selected_bytes(), enabled=progress) as advance:
        return sweep.read(advance)


def matching_curves(trials: Iterable[Trial[Kept]], glob: str) -> list[str]:
    """The curves whose name matches, with or without the part. Warns if there is none."""
    tags = {name: tag for trial in trials for name, tag in trial.tags.items()}
    wanted = Globs(glob, "tags")
    found = sorted(name for name, tag in tags.items() if name in wanted or tag in wanted)
    if not found and glob != "*":
        warn(f"no scalar matches {glob!r}{terminal.suggestion(glob, sorted(tags))}")
    return found


def warn_of_repeats(trials: Iterable[Trial[Kept]], curves: Iterable[str]) -> None:
    repeated = {name for trial in trials for name in trial.repeated}.intersection(curves)
    if repeated:
        warn(
            f"there are several values at one step in {some_of(sorted(repeated), 'tag')}; "
            "the last counts, as in TensorBoard"
        )


class _Sweep(Generic[Kept]):
    """The runs of some sources, and what has been kept of those that were read."""

    def __init__(
        self,
        storages: Sequence[Storage],
        keep: Callable[[ScalarSeries], Kept],
        runs: Names,
        trials: Names,
        on_damage: OnDamage,
    ) -> None:
        self._keep = keep
        self._selection = Selection(kinds=["scalar", "hparams"])
        self._on_damage = on_damage
        self._place_name = " or ".join(storage.name for storage in storages[:2])
        self._advance: Progress = lambda done: None
        self._contents: dict[str, Content] = {}
        self._kept: dict[str, dict[str, Kept]] = {}
        self._repeated: dict[str, list[str]] = {}
        self._files: dict[str, list[StoredFile]] = {}
        self._storages: dict[str, Storage] = {}

        globs = None if runs is None else as_list(runs, "runs")
        wanted = Selection(runs=globs).runs
        wanted_attempts = Selection(runs=[g for g in globs or () if "previous" in g]).runs
        self._matched: set[str] = set()
        for label, storage in zip(_labels(storages), storages, strict=True):
            for run, files in with_earlier_configs(dict(by_run(log_files(storage)))).items():
                name = posixpath.normpath(f"{label}/{run}")
                spellings = [*lineage(run), *lineage(name)]
                if EARLIER_ATTEMPT.search(run) and not any(
                    each in wanted_attempts for each in spellings
                ):
                    continue
                self._files[name] = files
                self._storages[name] = storage
                if run in wanted:
                    self._matched.add(name)

        self._declared = Selection(runs=as_list(trials or [], "trials")).runs
        self._layout = Layout(self._files, self._content, self._declared)
        self._candidates: dict[str, list[str]] = defaultdict(list)  # the runs a trial may have
        for run in self._files:
            for folder in self._layout.possible_trials(run):
                self._candidates[folder].append(run)
        self._matched.update(folder for folder in self._candidates if folder in wanted)
        wanted.warn_of_unmatched()
        if trials and not any(folder in self._declared for folder in self._candidates):
            raise InvalidValueError(
                f"no folder of {self._place_name} matches the trials {trials!r}"
            )

    def selected_bytes(self) -> int:
        runs = {run for folder in self._matched for run in self._candidates[folder]}
        return sum(file.size for run in runs for file in self._files[run])

    def read(self, advance: Progress) -> list[Trial[Kept]]:
        self._advance = advance
        names = set()
        for folder in self._matched:
            if folder in self._files or self._members(folder):
                names.add(self._layout.place(folder).trial)
        found = []
        for name in sorted(names, key=lambda name: (name != ROOT_RUN, name)):
            trial = self._trial(name)
            # An event file at the top of a sweep, such as one with its search space, is no trial.
            if trial.curves or len(self._members(name)) == len(self._candidates[name]):
                found.append(trial)
        if not found:
            example = f", such as {max(self._files)!r}" if self._files else ""
            raise InvalidValueError(
                f"no run of {self._place_name} is selected: a run is named by its path below "
                f"that{example}"
            )
        return found

    def _members(self, trial: str) -> list[str]:
        return [run for run in self._candidates[trial] if self._layout.place(run).trial == trial]

    def _trial(self, name: str) -> Trial[Kept]:
        trial: Trial[Kept] = Trial(name, may_be_part=self._layout.may_be_part(name))
        trial.hparams = next((each for each in self._hparams_above(name) if each is not None), None)
        for curve, run, tag in self._curves_of(name):
            if name not in self._matched and run not in self._matched:
                continue
            if curve in trial.curves or tag in self._repeated[run]:
                trial.repeated.add(curve)
            trial.curves[curve] = self._kept[run][tag]
            trial.tags[curve] = tag
        return trial

    def _curves_of(self, trial: str) -> Iterator[tuple[str, str, str]]:
        """The name, the run and the tag of each curve. Only results of `add_hparams` can repeat."""
        places = {run: self._layout.place(run) for run in self._members(trial)}
        curves: list[tuple[str, str, str]] = []
        results: list[tuple[str, str, str]] = []
        for run in sorted(places, key=lambda run: (run != trial, run)):
            place = places[run]
            for tag in self._content(run).lengths:
                name = f"{place.short_part}/{tag}" if place.short_part else tag
                (results if place.is_config else curves).append((name, run, tag))
        uses = Counter(name for name, _, _ in curves)
        taken = set()
        for name, run, tag in curves:
            if uses[name] > 1 and places[run].part:  # several processes have logged this tag
                name = f"{places[run].part}/{tag}"
            while name in taken:  # a part `train` with `loss`, beside the tag `train/loss`
                name += "~"
            taken.add(name)
            yield name, run, tag
        # A whole curve says more than the final number that `add_hparams` repeats.
        yield from (result for result in results if result[0] not in uses)

    def _hparams_above(self, trial: str) -> Iterator[HParams | None]:
        """The trial's own; and then, as TensorBoard goes on to look, those of each run above it."""
        for folder in lineage(trial):
            if folder == trial:
                runs = self._members(trial)
            else:  # listing the members of a sweep's folder would open all of its runs
                runs = [folder, *self._layout.configs_in(folder)]
            sets = [self._content(run).hparams for run in sorted(runs)]
            merged = {name: value for each in sets for name, value in (each or {}).items()}
            yield None if all(each is None for each in sets) else merged
            if EARLIER_ATTEMPT.match(posixpath.basename(folder)):
                return  # the hparams above it are those of a later attempt

    def _content(self, run: str) -> Content:
        if run not in self._files:
            return _NOTHING
        if run not in self._contents:
            storage, files = self._storages[run], self._files[run]
            found = read_run(storage, files, self._selection, self._on_damage, self._advance)
            curves = found.curves
            if _has_placeholder(curves.get(_LIGHTNING_METRIC)):
                real = _without_placeholders(storage, files, curves.pop(_LIGHTNING_METRIC))
                if len(real):
                    curves[_LIGHTNING_METRIC] = real
            self._repeated[run] = [tag for tag in found.repeated if tag != _LIGHTNING_METRIC]
            self._kept[run] = {tag: self._keep(curve) for tag, curve in curves.items()}
            lengths = {tag: len(curve.steps) for tag, curve in curves.items()}
            self._contents[run] = Content(found.hparams, lengths)
        return self._contents[run]


def _labels(storages: Sequence[Storage]) -> list[str]:
    """What each source is called: its path below the folder that has them all."""
    places = sorted((storage.canonical_name(), storage.name) for storage in storages)
    for (outer, outer_name), (inner, inner_name) in pairwise(places):
        if inner.startswith(outer):
            raise InvalidValueError(f"{inner_name} would count twice, as {outer_name} has it too")
    names = [each.name if is_url(each.name) else os.path.abspath(each.name) for each in storages]
    paths = [[part for part in name.replace(os.sep, "/").split("/") if part] for name in names]
    shared = len(os.path.commonprefix(paths))  # noqa: RUF071 (these are lists of names)
    labels = ["/".join(path[shared:]) or ROOT_RUN for path in paths]
    if len(set(labels)) < len(labels):  # URLs that differ only in what a message hides
        return [f"{number}/{label}" for number, label in enumerate(labels, 1)]
    return labels


def _has_placeholder(curve: ScalarSeries | None) -> bool:
    """Lightning logs -1 at step 0 whenever `fit` or `test` starts, to declare its metric."""
    return curve is not None and curve.steps[0] == 0 and curve.values[0] == -1


def _without_placeholders(
    storage: Storage, files: list[StoredFile], curve: ScalarSeries
) -> ScalarSeries:
    if len(files) > 1:  # the placeholder of a later start has replaced the curve before it
        selection = Selection(_LIGHTNING_METRIC, "scalar")
        (curve,) = read_run(storage, files, selection, "ignore", as_written=True).curves.values()
    real = np.flatnonzero((curve.steps != 0) | (curve.values != -1))
    real = real[standing("scalar", curve.steps[real])]
    return ScalarSeries(curve.steps[real], curve.wall_times[real], curve.values[real])
