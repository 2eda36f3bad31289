"""`asynclog reduce`: the mean, standard deviation, minimum and maximum over trials.

The steps of the result are known only once every trial has been read. So the curves wait in a
temporary file, and memory holds one run while reading, and then one tag's statistics.
"""

from __future__ import annotations

import contextlib
import posixpath
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from asynclog._commands import options as shared
from asynclog._commands.detection import open_sources
from asynclog._commands.layout import setting_of
from asynclog._commands.outputs import new_event_file, new_folder, require_outside
from asynclog._commands.terminal import counted, print_line, suggestion
from asynclog._commands.trials import Trial, matching_curves, read_trials, warn_of_repeats
from asynclog._formats import wire
from asynclog._formats.tfrecord import TFRECORD
from asynclog._io.storage import ROOT_RUN, lineage, open_storage
from asynclog._io.urls import Location, StorageOptions, redact
from asynclog._reading import HParams, Names, OnDamage, as_list, check_on_damage, some_of
from asynclog._summaries import hparams
from asynclog._util.folder_names import folder_name
from asynclog._util.warn import warn
from asynclog.errors import InvalidValueError
from asynclog.logged import ScalarSeries
from asynclog.proto import Event

_STATISTICS = "mean", "std", "min", "max"
_EVENTS_PER_WRITE = 10_000
_MAX_GROWTH = 1.5  # how many times the points of the longest trial an interpolated result may have

Steps = NDArray[np.int64]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sources", metavar="SOURCE", nargs="+", help="a sweep, or its trials")
    parser.add_argument("out", metavar="OUT", help=shared.NEW_FOLDER)
    shared.add_list(parser, "--group-by", "HPARAM", "reduce the trials of each setting apart")
    shared.add(parser, "--runs", "--trials", "--tags", "--skip-damage")


def run(options: Namespace) -> int:
    groups = reduce_runs(
        options.sources,
        options.out,
        runs=options.runs,
        trials=options.trials,
        tags=options.tags,
        group_by=options.group_by,
        on_damage=options.on_damage,
        progress=True,
        storage_options=options.storage_options,
    )
    for folder, trials in groups.items():
        where = posixpath.join(redact(options.out), folder).removesuffix("/.")
        print_line(
            f"wrote the mean, std, min and max of {counted(len(trials), 'trial')} to {where}"
        )
    return 0


def reduce_runs(
    source: Location | Iterable[Location],
    out: Location,
    *,
    runs: Names = None,
    trials: Names = None,
    tags: Names = None,
    group_by: Names = None,
    on_damage: OnDamage = "raise",
    progress: bool = False,
    storage_options: StorageOptions | None = None,
) -> dict[str, list[str]]:
    """Write statistics over trials as the runs `mean`, `std`, `min` and `max`. This blocks.

    The parts of a trial stay apart, as the tags `<part>/<tag>`. The result has the steps of the
    trial with the most points, and beyond its range those of the others. A trial that lacks a step
    is interpolated linearly, but never beyond its own first and last step. A warning says where
    that happened, or where a step has fewer than all trials. `std` is the sample standard
    deviation, so it needs two. The points wait in a temporary file, at 24 bytes each.

    Args:
        source: A log directory, as a path or an fsspec URL, or a list of them. None is changed.
        out: A new or empty folder outside the sources. After a failure it is as it was.
        runs: A glob or a list of globs for the trials or the parts to read, as in `compare_runs`.
        trials: Globs for the folders that are trials, as in `compare_runs`.
        tags: A glob or a list of globs for the scalars to reduce, with or without their part.
        group_by: One or more hparams. Each of their settings gets a folder, such as `lr=0.1`.
        on_damage: `"raise"`, or `"skip"` to warn and go on at the next good record.
        progress: Show a bar on stderr, if that is a terminal.
        storage_options: Settings for the filesystem of the URLs.

    Returns:
        The trials that went into each folder of statistics, by its path below `out`, or `"."`.
        With several sources, a trial is named from the folder that has them all.

    Raises:
        InvalidValueError: A wrong argument, a source inside another, no scalars to reduce, or an
            hparam that no trial has.
        CorruptDataError: Damage, unless it is skipped.
        OSError: A source cannot be read, or `out` is not empty or cannot be written.
    """
    check_on_damage(on_damage)
    globs = ["*"] if tags is None else as_list(tags, "tags")
    names = list(dict.fromkeys(as_list(group_by or [], "group_by")))
    storages = open_sources(source, storage_options)
    target = open_storage(out, storage_options)
    for storage in storages:
        require_outside(target, storage)
    with new_folder(target) as draft, tempfile.TemporaryFile() as file:
        store = _CurveStore(file)
        found = read_trials(
            storages, store.put, runs=runs, trials=trials, on_damage=on_damage, progress=progress
        )
        wanted = {curve for glob in globs for curve in matching_curves(found, glob)}
        what = "scalars" if tags is None else "such scalars"
        if not wanted:
            raise InvalidValueError(f"{storages[0].name} has no {what}")
        empty = [trial.name for trial in found if wanted.isdisjoint(trial.curves)]
        if empty:
            warn(f"left out, with no {what}: {some_of(empty, 'trial')}")
        found = [trial for trial in found if not wanted.isdisjoint(trial.curves)]
        warn_of_repeats(found, wanted)

        groups = {}
        for folder, setting, members in _groups(found, names):
            groups[folder] = [trial.name for trial in members]
            with _statistics_files(draft / folder, setting) as files:
                problems = _reduce(members, wanted, store, files)
            for problem in [*_doubts(members), *problems]:
                warn(problem if folder == ROOT_RUN else f"{folder}: {problem}")
    return groups


class _Stored(NamedTuple):
    offset: int
    length: int
    first_step: int
    last_step: int


class _CurveStore:
    """Curves in a file. All are put there before the first is taken."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = 0

    def put(self, curve: ScalarSeries) -> _Stored:
        stored = _Stored(self._size, len(curve), int(curve.steps[0]), int(curve.steps[-1]))
        columns = curve.steps, curve.wall_times, curve.values
        self._size += self._file.write(b"".join(column.tobytes() for column in columns))
        return stored

    def get(self, stored: _Stored) -> ScalarSeries:
        self._file.seek(stored.offset)
        steps, times, values = np.frombuffer(self._file.read(24 * stored.length)).reshape(3, -1)
        return ScalarSeries(steps.view(np.int64), times, values)


def _groups(
    trials: list[Trial[_Stored]], names: list[str]
) -> Iterator[tuple[str, HParams, list[Trial[_Stored]]]]:
    """The folder, the setting and the trials of each group."""
    known = sorted({name for trial in trials for name in trial.hparams or ()})
    for name in names:
        if name not in known:
            raise InvalidValueError(f"no run has the hparam {name!r}{suggestion(name, known)}")
    groups: dict[object, tuple[HParams, list[Trial[_Stored]]]] = {}
    for trial in trials:
        own = trial.hparams or {}
        setting = {name: own[name] for name in names if name in own}
        key = tuple((name, setting_of(value)) for name, value in setting.items())
        groups.setdefault(key, (setting, []))[1].append(trial)
    uses: Counter[str] = Counter()
    for setting, members in groups.values():
        # Lacking an hparam is a setting too, as with the momentum of an optimiser that has none.
        text = ",".join(f"{name}={setting.get(name, '(unset)')}" for name in names)
        folder = folder_name(text.replace("/", ".")) if names else ROOT_RUN
        uses[folder.casefold()] += 1  # 1 and "1" read the same, and some file systems ignore case
        count = uses[folder.casefold()]
        yield folder if count == 1 else f"{folder}~{count}", setting, members


def _doubts(trials: list[Trial[_Stored]]) -> Iterator[str]:
    """Where the folders could have been grouped in another way, says how they were."""
    names = {trial.name for trial in trials}
    if len(names) == 1:
        yield f"there is only the trial {trials[0].name!r}, so std is empty"
    doubtful = [trial.name for trial in trials if trial.may_be_part]
    if len(set(map(posixpath.basename, doubtful))) < 2:
        doubtful = [name for name in sorted(names) if len(names.intersection(lineage(name))) > 1]
    if doubtful:
        yield (
            f"averaged {some_of(doubtful, 'folder')} as trials. If they are parts of trials, name "
            "the trials' folders, as in --trials '*'; or choose among them with --runs"
        )


def _reduce(
    trials: list[Trial[_Stored]], wanted: set[str], store: _CurveStore, files: dict[str, BinaryIO]
) -> list[str]:
    """Write the statistics of each tag. Returns the warnings."""
    by_tag = defaultdict(list)
    for trial in trials:
        for tag in wanted.intersection(trial.curves):
            by_tag[tag].append(trial.curves[tag])
    problems = defaultdict(list)
    for tag, curves in sorted(by_tag.items()):
        moments = _Moments(_result_steps(curves, store))
        for curve in curves:
            moments.add(store.get(curve))
        for statistic, file in files.items():
            _write_curve(file, tag, moments.curve(statistic))
        if len(curves) < len(trials):
            problems["only some of the trials have {}"].append(tag)
        if moments.has_nan:
            problems["there is NaN in {}"].append(tag)
        if moments.is_interpolated:
            problems["the steps of {} differ, so each trial is interpolated in its range"].append(
                tag
            )
        elif len({(curve.first_step, curve.last_step) for curve in curves}) > 1:
            problems["the trials differ in the first or last steps of {}"].append(tag)
    outcome = "each step uses the trials that have a number there"
    return [f"{text.format(some_of(tags, 'tag'))}; {outcome}" for text, tags in problems.items()]


def _result_steps(curves: list[_Stored], store: _CurveStore) -> Steps:
    """The steps of the longest curve; then, where that has none, those of the next; and so on."""
    by_length = sorted(curves, key=lambda curve: -curve.length)
    steps: Steps = np.empty(0, np.int64)
    covered: list[tuple[int, int]] = []  # ranges that do not overlap, in ascending order
    for curve in by_length:
        low, high = curve.first_step, curve.last_step
        if any(start <= low and high <= end for start, end in covered):
            continue
        own = store.get(curve).steps
        overlapping = [(start, end) for start, end in covered if start <= high and low <= end]
        for start, end in overlapping:
            own = own[(own < start) | (own > end)]
            low, high = min(low, start), max(high, end)
            covered.remove((start, end))
        covered.append((low, high))
        steps = np.union1d(steps, own)

    longest = by_length[0].length
    if len(steps) > _MAX_GROWTH * longest:
        own_steps = (store.get(curve).steps for curve in curves)
        if not all(np.array_equal(own, steps[_span(steps, own)]) for own in own_steps):
            steps = steps[np.linspace(0, len(steps) - 1, max(longest, 2)).round().astype(np.intp)]
    # A short trial that lies between two of these steps has to count too.
    firsts, lasts = np.array([(curve.first_step, curve.last_step) for curve in curves]).T
    is_missed = steps.searchsorted(firsts) == steps.searchsorted(lasts, "right")
    return np.union1d(steps, lasts[is_missed])


def _span(steps: Steps, own: Steps) -> slice:
    """Where `steps` lie within the range of `own`."""
    return slice(steps.searchsorted(own[0]), steps.searchsorted(own[-1], "right"))


class _Moments:
    """The running statistics of one tag, at each step of the result."""

    def __init__(self, steps: Steps) -> None:
        self.has_nan = False
        self.is_interpolated = False
        self._steps = steps
        # The count, the sum, the mean, the sum of squared deviations from the mean (by Welford's
        # method), the minimum, the maximum and the sum of wall times.
        empty = np.array([[0], [0], [0], [0], [np.inf], [-np.inf], [0]])
        self._table = empty.repeat(len(steps), axis=1)

    def add(self, curve: ScalarSeries) -> None:
        span = _span(self._steps, curve.steps)
        steps, values, wall_times = self._steps[span], curve.values, curve.wall_times
        if not np.array_equal(steps, curve.steps):
            self.is_interpolated = True
            start = curve.steps[0]  # np.interp takes floats, which would round large steps
            wanted, own = (steps - start).astype(float), (curve.steps - start).astype(float)
            values, wall_times = np.interp(wanted, own, values), np.interp(wanted, own, wall_times)
        if not np.isfinite(wall_times).all():
            wall_times = np.nan_to_num(wall_times, posinf=0, neginf=0)
        is_nan = np.isnan(values)
        if is_nan.any():
            self.has_nan = True
            used = span.start + np.flatnonzero(~is_nan)
            self._table[:, used] = self._updated(used, values[~is_nan], wall_times[~is_nan])
        else:
            self._updated(span, values, wall_times)

    def _updated(
        self,
        at: slice | NDArray[np.intp],
        values: NDArray[np.float64],
        wall_times: NDArray[np.float64],
    ) -> NDArray[np.float64]:
        """Those columns of the table, with one more trial. A slice is changed in place."""
        columns = self._table[:, at]
        count, total, mean, squares, lowest, highest, times = columns
        with np.errstate(all="ignore"):  # an infinite value has no deviation
            count += 1
            total += values  # unlike the running mean, it stays infinite after an infinity
            deviation = values - mean
            mean += deviation / count
            squares += deviation * (values - mean)
        np.minimum(lowest, values, out=lowest)
        np.maximum(highest, values, out=highest)
        times += wall_times
        return columns

    def curve(self, statistic: str) -> ScalarSeries:
        used = self._table[0] >= (2 if statistic == "std" else 1)
        count, total, _, squares, lowest, highest, times = self._table[:, used]
        with np.errstate(all="ignore"):
            deviation = np.sqrt(squares / (count - 1))
        values = {"mean": total / count, "std": deviation, "min": lowest, "max": highest}[statistic]
        # The mean time would jump back where a late trial ends.
        return ScalarSeries(self._steps[used], np.maximum.accumulate(times / count), values)


@contextlib.contextmanager
def _statistics_files(folder: Path, setting: HParams) -> Iterator[dict[str, BinaryIO]]:
    with contextlib.ExitStack() as stack:
        files = {name: stack.enter_context(new_event_file(folder / name)) for name in _STATISTICS}
        if setting:  # makes the group a row of the HParams table, and of `compare_runs`
            draft = hparams.draft(setting)
            body = cast(wire.Parts, draft.make_body(None, *draft.inputs))
            files["mean"].write(TFRECORD.encode(b"".join([wire.event_head(time.time(), 0), *body])))
        yield files


def _write_curve(file: BinaryIO, tag: str, curve: ScalarSeries) -> None:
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
