"""`asynclog export`."""

from __future__ import annotations

import contextlib
import io
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from asynclog._io.atomic import replacing
from asynclog._io.storage import (
    EVENT_FILE_MARK,
    RemoteStorage,
    Storage,
    StoredFile,
    open_storage,
)
from asynclog._reading.scalars import read_runs
from asynclog._reading.scanning import OnDamage
from asynclog._reading.selection import Selection
from asynclog._reading.streams import stream_values
from asynclog._tools import tables
from asynclog._tools.formats import log_files
from asynclog._tools.media import MEDIA_KINDS, write_media
from asynclog._tools.outputs import new_files, new_folder
from asynclog._tools.terminal import complain, counted, progress
from asynclog.errors import CorruptDataError, InvalidValueError

_JSONL_SUFFIXES = (".jsonl", ".ndjson", ".json")
# Whatever opens such a file expects another format. Names like `.txt` and `.out` promise none.
_OTHER_FORMATS = re.compile(
    r"\.(parquet|pq|feather|arrow|orc|avro|xls[xmb]?|ods|tsv|h5|hdf5?|nc|mat|np[yz]|pkl|pickle|pt"
    r"|db|sqlite3?|duckdb|html?|xml|ya?ml|toml|pdf|png|svg|tfrecords?|gz|bz2|xz|zst|zip|tar)$"
)


def run(options: Namespace) -> int:
    options.format = options.format or _format_by_name(options.output or "")
    storage = open_storage(options.path, options.storage_options)
    files = log_files(storage)
    on_damage: OnDamage = "skip" if options.skip_damage else "raise"
    media = None if options.media is None else open_storage(options.media, options.storage_options)
    has_scalars = media is None or options.output is not None
    try:
        # Both outputs are opened first, so that a wrong one costs no work and leaves nothing.
        with (
            new_folder(media) if media else contextlib.nullcontext() as draft,
            _open_output(options, files) if has_scalars else contextlib.nullcontext() as output,
        ):
            count = _export_media(storage, files, on_damage, options, draft) if draft else 0
            if output:
                _export_scalars(storage, files, on_damage, options, output)
    except CorruptDataError as error:
        reason = f"{error.reason} (--skip-damage exports the rest)"
        raise CorruptDataError(reason, error.path, error.offset) from None
    if media:
        complain(f"wrote {counted(count, 'file')} to {media.name}")
    return 0


def _format_by_name(output: str) -> str:
    if other := _OTHER_FORMATS.search(output.lower()):
        raise InvalidValueError(
            f"cannot write a {other[0]} file: the formats are CSV (.csv) and JSON Lines (.jsonl); "
            "--format writes either under any name"
        )
    return "jsonl" if output.lower().endswith(_JSONL_SUFFIXES) else "csv"


def _export_media(
    storage: Storage, files: list[StoredFile], on_damage: OnDamage, options: Namespace, draft: Path
) -> int:
    selection = Selection(options.tags, MEDIA_KINDS)
    with progress("media", sum(each.size for each in files)) as advance:
        return write_media(stream_values(storage, files, selection, on_damage, advance), draft)


def _export_scalars(
    storage: Storage,
    files: list[StoredFile],
    on_damage: OnDamage,
    options: Namespace,
    output: BinaryIO,
) -> None:
    is_csv = options.format == "csv"
    format_rows = tables.csv_rows if is_csv else tables.jsonl_rows
    selection = Selection(options.tags, "scalar")
    # All is read first, so that damage stops the export before a pipe has taken half of it.
    with progress("reading", sum(file.size for file in files)) as advance:
        runs = read_runs(
            storage,
            files,
            selection,
            on_damage,
            as_written=options.as_written,
            progress=advance,
        )
        curves = [(run, tag, curve) for run, tags in runs for tag, curve in tags.items()]
    if not curves:
        complain("warning: no scalars" + (" match --tags" if options.tags else " in this log"))
    output.write(tables.CSV_HEADER.encode() if is_csv else b"")
    with progress("writing", sum(len(curve) for *_, curve in curves), " rows") as advance:
        for run, tag, curve in curves:
            for block in format_rows(run, tag, curve):
                output.write(block.encode())
                if not output.isatty():  # where the bar would run into the rows
                    advance(block.count("\n"))


@contextlib.contextmanager
def _open_output(options: Namespace, inputs: list[StoredFile]) -> Iterator[BinaryIO]:
    if options.output in (None, "-"):
        stdout = sys.stdout.buffer
        if isinstance(stdout, io.RawIOBase):  # under `python -u`, a write may take only a part
            with open(stdout.fileno(), "wb", closefd=False) as buffered:
                yield buffered
        else:
            yield stdout
        return
    target = open_storage(options.output, options.storage_options)
    name = os.path.basename(target.name)
    is_input = os.path.realpath(target.name) in {os.path.realpath(file.name) for file in inputs}
    if is_input or EVENT_FILE_MARK in name:
        raise InvalidValueError(f"{target.name} names an event file: choose another output")
    if isinstance(target, RemoteStorage):
        with new_files(target.parent(), []) as draft, (draft / name).open("wb") as upload:
            yield upload
    else:
        with replacing(target.name) as file:
            yield file
