"""`read_events` and `read_values`: a log as a stream, in the order written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from asynclog._formats.tfrecord_scan import Damage, Frames
from asynclog._io.storage import Storage, StoredFile, event_files, open_storage
from asynclog._io.urls import Location, StorageOptions
from asynclog._reading.decoding import RunDecoder, decode_each, parse_event
from asynclog._reading.index import STEPLESS_KINDS, RunIndex, Series, drop_values
from asynclog._reading.resume import warn_of_drops
from asynclog._reading.scanning import (
    DamageAction,
    DamagePolicy,
    OnDamage,
    Progress,
    by_run,
    check_on_damage,
    read_frames,
)
from asynclog._reading.selection import Names, Selection
from asynclog._reading.values import LoggedValue
from asynclog.errors import InvalidValueError
from asynclog.proto import Event

_Item = TypeVar("_Item")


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
    files = Selection(runs=runs).files(event_files(storage))
    if len(found := list(dict.fromkeys(file.run for file in files))) > 1:
        raise InvalidValueError(
            f"{storage.name} holds {len(found):,} runs, such as {found[-1]!r}, and an event does "
            "not name its run: give one run or one file, or use read_values"
        )
    return _stream_events(storage, files, on_damage)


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
        as_written: With False, leave out the values that a resume replaced. Each run is then read
            twice, and takes some 40 bytes of memory for each of its selected values.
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
    return stream_values(storage, files, selection, on_damage, as_written=as_written)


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
        return series.tag in tags and (series.kind in kinds or series.kind in STEPLESS_KINDS)

    def decode(flags: Iterator[list[bool]], payload: bytes) -> list[LoggedValue]:
        kept, event = next(flags), parse_event(payload)
        drop_values(event, kept)
        return decoder.decode_event(event)

    index = RunIndex([(storage, file) for file in files], is_wanted, progress)
    warn_of_drops(decoder.run, index.drop_replaced(index.positions()), has_option=True)
    decoder.declared = index.decoder.declared  # the value that declared a kind may be dropped
    for policy, frames, entries, kept in index.read_again(on_damage, progress):
        bounds = entries.events.searchsorted(np.arange(len(frames) + 1)).tolist()
        flags = map(kept.tolist().__getitem__, map(slice, bounds, bounds[1:]))
        yield from reporting_damage(decode_each(frames, partial(decode, flags)), policy)


def reporting_damage(items: Iterable[_Item | Damage], policy: DamagePolicy) -> Iterator[_Item]:
    for item in items:
        if isinstance(item, Damage):
            policy.report(item)
        else:
            yield item


def events_in(frames: Frames, policy: DamagePolicy) -> Iterator[Event]:
    return reporting_damage(decode_each(frames, lambda payload: [parse_event(payload)]), policy)


def _stream_events(
    storage: Storage, files: Iterable[StoredFile], on_damage: OnDamage
) -> Iterator[Event]:
    for file in files:
        policy = DamagePolicy(file.name, on_damage)
        for frames in read_frames(storage, file, policy):
            yield from events_in(frames, policy)
