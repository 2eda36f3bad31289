"""What stands in a run after late steps, rollbacks and restarts.

`standing` is the rule, and the only place that has it. Whether a value stands shows only further
on in the log, so a run is first read into columns. These are all that scalars need. For the
contents of other kinds, `RunIndex` reads the run a second time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asynclog._formats.tfrecord_scan import Frames, Positions
from asynclog._io.storage import Storage, StoredFile
from asynclog._reading.decoding import RunDecoder, decode_each, parse_event
from asynclog._reading.entries import HPARAMS, STEPLESS_KINDS, Entries, EntryDecoder, Series
from asynclog._reading.scanning import (
    DamageAction,
    DamagePolicy,
    Progress,
    by_run,
    read_frames,
    reporting_damage,
)
from asynclog._reading.selection import Selection
from asynclog._summaries.hparams import HParams
from asynclog.logged import LoggedValue, ScalarSeries
from asynclog.proto import Event
from asynclog.proto.summary_pb2 import SummaryMetadata

_ALL = slice(None)


def standing(kind: str, steps: NDArray[np.int64]) -> slice | NDArray[np.bool_]:
    """Which values of a series stand, as an index. `steps` are theirs, in the order written.

    As in TensorBoard's default loader, a value replaces those of its series from its own step on,
    whoever wrote it and why. So a value stands if every later one has a higher step. That loader
    ignores purge markers, which cannot tell one step axis from another.
    """
    if kind == "event":
        return _ALL
    if kind in STEPLESS_KINDS:
        return slice(-1, None)
    if not np.count_nonzero(steps[1:] <= steps[:-1]):
        return _ALL
    lowest_from_here = np.minimum.accumulate(steps[::-1])[::-1]
    return np.append(steps[:-1] < lowest_from_here[1:], True)


@dataclass
class Run:
    """What one pass over a run tells."""

    hparams: HParams | None  # the latest
    curves: dict[str, ScalarSeries] = field(default_factory=dict)
    others: dict[Series, NDArray[np.int64]] = field(default_factory=dict)  # their steps
    repeated: list[str] = field(default_factory=list)  # tags with several scalars at one step


def read_run(
    storage: Storage,
    files: Iterable[StoredFile],
    selection: Selection,
    on_damage: DamageAction,
    progress: Progress | None = None,
    *,
    as_written: bool = False,
) -> Run:
    """`files` are those of one run. The hparams are read whatever tags are selected."""
    decoder = EntryDecoder(RunDecoder("", selection))
    columns = _Columns([(storage, file) for file in files], decoder, on_damage, progress)
    positions = sorted(_positions(columns.take("series"), decoder.series).items())

    def split(name: str) -> list[NDArray[Any]]:
        column = columns.take(name)
        return [column.take(own) for _, own in positions]

    run = Run(decoder.hparams)
    by_series = zip(positions, split("steps"), split("wall_times"), split("scalars"), strict=True)
    for (series, own), steps, wall_times, scalars in by_series:
        kept = _ALL if as_written else standing(series.kind, steps)
        if series.kind != "scalar":
            if series != HPARAMS or series.tag in selection.tags:
                run.others[series] = steps[kept]
        elif kept is _ALL:
            run.curves[series.tag] = ScalarSeries(steps, wall_times, scalars)
        else:
            run.curves[series.tag] = ScalarSeries(steps[kept], wall_times[kept], scalars[kept])
            if _repeats_a_step(steps, scalars, own.searchsorted(columns.file_starts)):
                run.repeated.append(series.tag)
    return run


def _repeats_a_step(
    steps: NDArray[np.int64], scalars: NDArray[np.float64], file_starts: Positions
) -> bool:
    """Whether a scalar is directly followed by a different one at its step, in the same attempt.

    Each attempt starts a file, and may well start with the step at which the last one ended.
    """
    bits = scalars.view(np.int64)  # so that NaN equals NaN
    repeats = np.flatnonzero(steps[1:] == steps[:-1]) + 1
    repeats = repeats[bits[repeats] != bits[repeats - 1]]
    return not set(file_starts.tolist()).issuperset(repeats.tolist())


class _Columns:
    """The wanted entries of a whole run, in the order written. Making it reads the run."""

    def __init__(
        self,
        files: Iterable[tuple[Storage, StoredFile]],
        decoder: EntryDecoder,
        on_damage: DamageAction,
        progress: Progress | None,
    ) -> None:
        self.file_starts = [0]  # the position of each file's first value, and then the total
        self._pieces: dict[str, list[NDArray[Any]]] = {
            "series": [np.empty(0, np.int32)],
            "steps": [np.empty(0, np.int64)],
            "wall_times": [np.empty(0, np.float64)],
            "scalars": [np.empty(0, np.float64)],
        }
        count = 0
        for storage, file in files:
            policy = DamagePolicy(file.name, on_damage)
            for frames in read_frames(storage, file, policy, progress):
                entries = decoder.decode(frames)
                for damage in entries.damage:
                    policy.report(damage)
                for name, pieces in self._pieces.items():
                    pieces.append(getattr(entries, name))
                count += len(entries.series)
            self.file_starts.append(count)

    def take(self, name: str) -> NDArray[Any]:
        """Give a column away, so that the points of a run are never all in memory twice."""
        return np.concatenate(self._pieces.pop(name))


def _positions(numbers: NDArray[np.int32], series: dict[Series, int]) -> dict[Series, Positions]:
    """Where the values of each series are, in ascending order. `numbers` has each value's."""
    # For 16 bits or fewer, NumPy's stable sort is a radix sort.
    narrow = numbers.astype(np.min_scalar_type(len(series)))
    order = narrow.argsort(kind="stable").astype(np.int64, copy=False)
    ends = np.bincount(numbers, minlength=len(series)).cumsum().tolist()
    spans = zip(series, [0, *ends], ends, strict=False)
    return {each: order[start:end] for each, start, end in spans if start < end}


class RunIndex:
    """A flag for each value of a run, which may be joined from several folders.

    Making the index is the first pass. The caller then clears flags in `keep`, and reads again.
    Only the values that `is_wanted` accepts have a position and a flag.
    """

    def __init__(
        self,
        files: Sequence[tuple[Storage, StoredFile]],
        is_wanted: Callable[[Series], bool],
        progress: Progress | None = None,
    ) -> None:
        self._files = files
        self._is_wanted = is_wanted
        self._entries = EntryDecoder(RunDecoder("", Selection()), is_wanted)
        # The second pass reports the damage, at its place among the values.
        columns = _Columns(files, self._entries, "ignore", progress)
        self._file_starts = columns.file_starts
        self._numbers = columns.take("series")
        self.series = self._entries.series
        self.steps = columns.take("steps")
        self.wall_times = columns.take("wall_times")
        self.keep = np.ones(len(self.steps), np.bool_)
        self.decoder = RunDecoder("", Selection())  # of the second pass

    def positions(self) -> dict[Series, Positions]:
        """Where the values of each series are, in ascending order."""
        return _positions(self._numbers, self.series)

    def source_starts(self) -> list[tuple[Storage, int]]:
        """Each folder of a joined run, and the position of its first value."""
        starts: dict[Storage, int] = {}
        for (storage, _), position in zip(self._files, self._file_starts, strict=False):
            starts.setdefault(storage, position)
        return list(starts.items())

    def first_metadata(self, series: Series) -> SummaryMetadata | None:
        return self._entries.metadata.get(series)

    def drop_replaced(self, curves: dict[Series, Positions]) -> None:
        """Clear the flags of what does not stand. A curve may join several series of one kind."""
        for series, positions in curves.items():
            kept = positions[standing(series.kind, self.steps[positions])]
            self.keep[positions] = False
            self.keep[kept] = True

    def read_again(
        self, on_damage: DamageAction, progress: Progress | None = None
    ) -> Iterator[tuple[DamagePolicy, Frames, Entries, NDArray[np.bool_]]]:
        """The second pass: each batch with its entries and their flags. The caller reports damage.

        What a live file has gained since the first pass is not kept.
        """
        # A new decoder gives each value the same kind as in the first pass.
        decoder = EntryDecoder(self.decoder, self._is_wanted, with_unwanted=True)
        decoder.series = self.series
        for number, (storage, file) in enumerate(self._files):
            flags = self.keep[self._file_starts[number] : self._file_starts[number + 1]]
            policy = DamagePolicy(file.name, on_damage)
            for frames in read_frames(storage, file, policy, progress):
                entries = decoder.decode(frames)
                wanted = np.flatnonzero(entries.series >= 0)[: len(flags)]
                kept = np.zeros(len(entries.series), np.bool_)
                kept[wanted] = flags[: len(wanted)]
                flags = flags[len(wanted) :]
                yield policy, frames, entries, kept


def drop_values(event: Event, kept: Sequence[bool]) -> None:
    """Take the values whose flags are not set out of the event's summary."""
    for index in reversed(range(len(event.summary.value))):
        if not kept[index]:
            del event.summary.value[index]


def stream_values(
    storage: Storage,
    files: Iterable[StoredFile],
    selection: Selection,
    on_damage: DamageAction,
    progress: Progress | None = None,
    *,
    as_written: bool = True,
) -> Iterator[LoggedValue]:
    """Without `as_written`, `progress` is told of each byte twice."""
    for run, run_files in by_run(files):
        decoder = RunDecoder(run, selection)
        if not as_written:
            yield from _standing_values(storage, run_files, decoder, on_damage, progress)
            continue
        for file in run_files:
            policy = DamagePolicy(file.name, on_damage)
            for frames in read_frames(storage, file, policy, progress):
                yield from reporting_damage(decoder.decode_frames(frames), policy)


def _standing_values(
    storage: Storage,
    files: list[StoredFile],
    decoder: RunDecoder,
    on_damage: DamageAction,
    progress: Progress | None,
) -> Iterator[LoggedValue]:
    def is_wanted(series: Series) -> bool:
        tags, kinds = decoder.selection.tags, decoder.selection.kinds
        return (series.kind in kinds or series.kind in STEPLESS_KINDS) and series.tag in tags

    def decode(record: int, payload: bytes) -> list[LoggedValue]:
        """A record without entries holds no value or is damaged, and decoding tells which."""
        own = flags[bounds[record] : bounds[record + 1]]
        if own and not any(own):
            return []
        event = parse_event(payload)
        if not all(own):
            drop_values(event, own)
        return decoder.decode_event(event)

    index = RunIndex([(storage, file) for file in files], is_wanted, progress)
    index.drop_replaced(index.positions())
    decoder.declared = index.decoder.declared  # the value that declared a kind may be dropped
    for policy, frames, entries, kept in index.read_again(on_damage, progress):
        flags = kept.tolist()
        bounds = entries.events.searchsorted(np.arange(len(frames) + 1)).tolist()
        yield from reporting_damage(decode_each(frames, decode), policy)
