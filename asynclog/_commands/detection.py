"""Which format a file has: by its content, and by its name only where damage hides that."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from typing import Literal

from asynclog._formats.recordio import MAGIC
from asynclog._formats.signatures import describe_start, is_tfrecord
from asynclog._formats.tfrecord_scan import FrameScanner
from asynclog._io.storage import EVENT_FILE_MARK, Storage, StoredFile, event_files, open_storage
from asynclog._io.urls import Location, StorageOptions
from asynclog._reading.decoding import parse_event
from asynclog._reading.scanning import Inflater
from asynclog._reading.selection import Selection
from asynclog.errors import CorruptDataError, InvalidValueError
from asynclog.idx import parse_magic

Format = Literal["log", "tfrecord", "recordio", "idx"]

TITLES: dict[Format, str] = {
    "log": "event file",
    "tfrecord": "TFRecord",
    "recordio": "RecordIO",
    "idx": "IDX",
}

_USUAL_NAMES: dict[Format, str] = {
    "tfrecord": r"\.tfrec(ords?)?(-\d+-of-\d+)?(\.(gz|zz|zlib))?$",
    "recordio": r"\.rec$",
    "idx": r"idx\d-[a-z]+(\.(gz|xz))?$",
}
_MAX_IDX_DIMENSIONS = 8  # the magic number is weak, and more is likelier to be another format


def open_sources(
    source: Location | Iterable[Location], storage_options: StorageOptions | None
) -> list[Storage]:
    """One location, or each of a list."""
    sources = source if isinstance(source, Iterable) and not isinstance(source, str) else [source]
    storages = [open_storage(each, storage_options) for each in sources]
    if not storages:
        raise InvalidValueError("the list of sources is empty")
    return storages


def log_files(storage: Storage, selection: Selection | None = None) -> list[StoredFile]:
    """The event files of the selected runs. Having none is taken for a mistake in the call."""
    files = event_files(storage)
    if not files:
        raise InvalidValueError(f"{storage.name} holds no event files")
    return _selected(storage, files, selection or Selection())


def classify(
    storage: Storage, selection: Selection, *, datasets_beside_logs: bool = False
) -> list[tuple[StoredFile, Format]]:
    """The one file at a location; or else a folder's event files; or else its dataset files."""
    files = event_files(storage)
    if files and files[0].relative:
        logs: list[tuple[StoredFile, Format]]
        logs = [(file, "log") for file in _selected(storage, files, selection)]
        if not datasets_beside_logs:
            return logs
        others = [file for file in storage.list_files() if EVENT_FILE_MARK not in file.basename]
        return logs + _recognised(storage, selection.files(others))
    if os.path.exists(storage.name) and files and not os.path.isfile(storage.name):
        raise InvalidValueError(f"{storage.name} is not a regular file, and must be read twice")
    found = _recognised(storage, _selected(storage, files or storage.list_files(), selection))
    if not found:
        raise InvalidValueError(f"{storage.name} holds no event, TFRecord, RecordIO or IDX files")
    return found


def _selected(storage: Storage, files: list[StoredFile], selection: Selection) -> list[StoredFile]:
    chosen = selection.files(files)
    if chosen or not files:
        return chosen
    raise InvalidValueError(
        f"no run of {storage.name} is selected: a run is named by its path below that, "
        f"such as {files[-1].run!r}"
    )


def _recognised(storage: Storage, files: list[StoredFile]) -> list[tuple[StoredFile, Format]]:
    found = []
    for file in sorted(files, key=lambda file: file.relative):
        with storage.open(file) as stream:
            head = next(Inflater(file.name).read(stream), b"")
        kind = _format_of(file, head)
        if kind:
            found.append((file, kind))
        elif not file.relative:
            what = describe_start(head) if head else "it is empty"
            raise CorruptDataError(f"not a log, TFRecord, RecordIO or IDX file: {what}", file.name)
    return found


def _format_of(file: StoredFile, head: bytes) -> Format | None:
    if EVENT_FILE_MARK in file.basename and not file.relative:
        return "log"
    if is_tfrecord(head):
        return _format_of_frames(head) or "tfrecord"
    if head.startswith(MAGIC):
        return "recordio"
    with contextlib.suppress(CorruptDataError):
        if parse_magic(head)[1] <= _MAX_IDX_DIMENSIONS:
            return "idx"
    for kind, name in _USUAL_NAMES.items():
        if re.search(name, file.basename, re.IGNORECASE):
            return kind
    # In a folder, good frames further on are more likely those of an archive.
    return None if file.relative else _format_of_frames(head)


def _format_of_frames(head: bytes) -> Format | None:
    payload = next(FrameScanner(resync=True).feed(head).payloads(), None)
    if payload is None:
        return None
    with contextlib.suppress(CorruptDataError):
        event = parse_event(payload)
        if event.file_version.startswith("brain.Event") or event.summary.value:
            return "log"
    return "tfrecord"
