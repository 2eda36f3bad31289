"""`read_events` and `read_values`: a log as it was written, in constant memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TypeVar

from asynclog._formats.tfrecord_scan import Damage
from asynclog._io.storage import Storage, StoredFile, event_files, open_storage
from asynclog._io.urls import Location, StorageOptions
from asynclog._reading.decoding import RunDecoder, decode_each, parse_event
from asynclog._reading.scanning import (
    DamagePolicy,
    OnDamage,
    Progress,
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
    on_damage: OnDamage = "raise",
    storage_options: StorageOptions | None = None,
) -> Iterator[LoggedValue]:
    """Stream the decoded values of a log: run by run, in the order written. This blocks.

    Args:
        logdir: A log directory or one event file, as a path or an fsspec URL.
        runs: A glob or a list of globs for the runs to read. The others are not opened.
        tags: A glob or a list of globs, such as `"train/*"`.
        kinds: One or more values of `LoggedValue.kind`, such as `"image"`.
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
    return stream_values(storage, selection.files(event_files(storage)), selection, on_damage)


def stream_values(
    storage: Storage,
    files: Iterable[StoredFile],
    selection: Selection,
    on_damage: OnDamage,
    progress: Progress | None = None,
) -> Iterator[LoggedValue]:
    for run, run_files in groupby(files, lambda file: file.run):
        decoder = RunDecoder(run, selection)
        for file in run_files:
            policy = DamagePolicy(file.name, on_damage)
            for frames in read_frames(storage, file, policy, progress):
                yield from reporting_damage(decoder.decode_frames(frames), policy)


def reporting_damage(items: Iterable[_Item | Damage], policy: DamagePolicy) -> Iterator[_Item]:
    for item in items:
        if isinstance(item, Damage):
            policy.report(item)
        else:
            yield item


def _stream_events(
    storage: Storage, files: Iterable[StoredFile], on_damage: OnDamage
) -> Iterator[Event]:
    for file in files:
        policy = DamagePolicy(file.name, on_damage)
        for frames in read_frames(storage, file, policy):
            events = decode_each(frames, lambda payload: [parse_event(payload)])
            yield from reporting_damage(events, policy)
