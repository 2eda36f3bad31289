"""The blocking readers of logs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from asynclog._io.storage import Storage, StoredFile, event_files, open_storage
from asynclog._io.urls import Location, StorageOptions
from asynclog._reading.decoding import RunDecoder, parse_event
from asynclog._reading.runs import read_run, stream_values
from asynclog._reading.scanning import (
    DamagePolicy,
    OnDamage,
    by_run,
    check_on_damage,
    events_in,
    read_frames,
)
from asynclog._reading.selection import Names, Selection
from asynclog._summaries import hparams
from asynclog._summaries.hparams import HParams
from asynclog.errors import CorruptDataError, InvalidValueError
from asynclog.logged import LoggedValue, ScalarLog
from asynclog.proto import Event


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

    A curve is the one that TensorBoard's default loader shows: each point replaces the tag's
    earlier points from its own step on. A glob that matches nothing gives a warning.

    Args:
        logdir: A log directory or one event file, as a path or an fsspec URL.
        runs: A glob or a list of globs for the runs to read. The others are not opened.
        tags: A glob or a list of globs, such as `"train/*"`.
        as_written: Keep the points that later ones replaced.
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
    log = ScalarLog()
    for run, run_files in by_run(files):
        log[run] = read_run(storage, run_files, selection, on_damage, as_written=as_written).curves
    selection.warn_of_unmatched()
    return log


def read_hparams(
    logdir: Location,
    *,
    runs: Names = None,
    on_damage: OnDamage = "raise",
    storage_options: StorageOptions | None = None,
) -> dict[str, HParams]:
    """Read the hyperparameters of each run that has some, as `result[run][name]`. This blocks.

    They are the latest set that the run wrote. Those of asynclog come back as they were written,
    such as `None`, `[8, 8]` and `0.0`. Other writers store every number as a float, and the whole
    ones come back as `int`.

    Args:
        logdir: A log directory or one event file, as a path or an fsspec URL.
        runs: A glob or a list of globs for the runs to read. The others are not opened.
        on_damage: `"raise"`, or `"skip"` to warn and go on at the next good record.
        storage_options: Settings for the URL's filesystem.

    Raises:
        InvalidValueError: A wrong argument, or a file that is not a log.
        CorruptDataError: Damage, unless it is skipped.
        OSError: The log is missing or cannot be read.
    """
    check_on_damage(on_damage)
    selection = Selection(kinds="hparams", runs=runs)
    storage = open_storage(logdir, storage_options)
    found = {}
    for run, files in by_run(selection.files(event_files(storage))):
        for file in reversed(files):
            latest = _last_hparams(storage, file, selection, on_damage)
            if latest is not None:
                found[run] = latest
                break
    selection.warn_of_unmatched()
    return found


def _last_hparams(
    storage: Storage, file: StoredFile, selection: Selection, on_damage: OnDamage
) -> HParams | None:
    decoder, policy = RunDecoder(file.run, selection), DamagePolicy(file.name, on_damage)
    latest = None
    for frames in read_frames(storage, file, policy):
        for damage in frames.damage:
            policy.report(damage)
        for index in frames.holding(hparams.TAG.encode()):
            try:
                for found in decoder.decode_event(parse_event(frames.payload(index))):
                    latest = found.value
            except CorruptDataError as error:
                policy.report(frames.damage_at(index, error.reason))
    return latest


def read_values(
    logdir: Location,
    *,
    runs: Names = None,
    tags: Names = None,
    kinds: Names = None,
    as_written: bool = True,
    on_damage: OnDamage = "raise",
    storage_options: StorageOptions | None = None,
) -> Iterator[LoggedValue]:
    """Stream the decoded values of a log: run by run, in the order written. This blocks.

    Args:
        logdir: A log directory or one event file, as a path or an fsspec URL.
        runs: A glob or a list of globs for the runs to read. The others are not opened.
        tags: A glob or a list of globs, such as `"train/*"`.
        kinds: One or more values of `LoggedValue.kind`, such as `"image"`.
        as_written: With False, leave out the values that later ones replaced. Each run is then
            read twice, and takes some 40 bytes of memory for each of its selected values.
        on_damage: `"raise"`, or `"skip"` to warn and go on at the next good record.
        storage_options: Settings for the URL's filesystem.

    Raises:
        InvalidValueError: A wrong argument, or a file that is not a log.
        CorruptDataError: Damage, unless it is skipped.
        OSError: The log is missing or cannot be read.
    """
    check_on_damage(on_damage)
    selection = Selection(tags, kinds, runs)
    storage = open_storage(logdir, storage_options)
    files = selection.files(event_files(storage))

    def values() -> Iterator[LoggedValue]:
        yield from stream_values(storage, files, selection, on_damage, as_written=as_written)
        selection.warn_of_unmatched()

    return values()


def read_events(
    path: Location,
    *,
    runs: Names = None,
    on_damage: OnDamage = "raise",
    storage_options: StorageOptions | None = None,
) -> Iterator[Event]:
    """Stream the raw events of one file, or of one run's files in name order. This blocks.

    Args:
        path: An event file or a directory, as a path or an fsspec URL.
        runs: A glob or a list of globs that picks one run, where `path` holds several.
        on_damage: `"raise"`, or `"skip"` to warn and go on at the next good record.
        storage_options: Settings for the URL's filesystem.

    Raises:
        InvalidValueError: A wrong argument, more than one run, or a file that is not a log.
        CorruptDataError: Damage, unless it is skipped.
        OSError: The log is missing or cannot be read.
    """
    check_on_damage(on_damage)
    storage = open_storage(path, storage_options)
    selection = Selection(runs=runs)
    files = selection.files(event_files(storage))
    selection.warn_of_unmatched()
    found = [run for run, _ in by_run(files)]
    if len(found) > 1:
        raise InvalidValueError(
            f"{storage.name} holds {len(found):,} runs, such as {found[-1]!r}, and an event does "
            "not name its run: give one run or one file, or use read_values"
        )
    return _stream_events(storage, files, on_damage)


def _stream_events(
    storage: Storage, files: Iterable[StoredFile], on_damage: OnDamage
) -> Iterator[Event]:
    for file in files:
        policy = DamagePolicy(file.name, on_damage)
        for frames in read_frames(storage, file, policy):
            yield from events_in(frames, policy)
