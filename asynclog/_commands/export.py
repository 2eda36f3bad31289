"""`asynclog export`."""

from __future__ import annotations

import contextlib
import io
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import BinaryIO

from asynclog._commands.detection import log_files
from asynclog._commands.media import MEDIA_KINDS, write_media
from asynclog._commands.outputs import new_folder, replaced_file
from asynclog._commands.tables import write_scalars
from asynclog._commands.terminal import counted, print_message, progress
from asynclog._io.storage import EVENT_FILE_MARK, StoredFile, open_storage
from asynclog._reading.scalars import read_runs
from asynclog._reading.selection import Selection
from asynclog._reading.streams import stream_values
from asynclog._util.warn import warn
from asynclog.errors import InvalidValueError

_JSONL_SUFFIXES = (".jsonl", ".ndjson", ".json")
# Whatever opens such a file expects another format. Names like `.txt` and `.out` promise none.
_OTHER_FORMATS = re.compile(
    r"\.(parquet|pq|feather|arrow|orc|avro|xls[xmb]?|ods|tsv|h5|hdf5?|nc|mat|np[yz]|pkl|pickle|pt"
    r"|db|sqlite3?|duckdb|html?|xml|ya?ml|toml|pdf|png|svg|tfrecords?|gz|bz2|xz|zst|zip|tar)$"
)


def run(options: Namespace) -> int:
    table_format = options.format or _format_by_name(options.output or "")
    storage = open_storage(options.path, options.storage_options)
    files = log_files(storage, Selection(runs=options.runs))
    media = None if options.media is None else open_storage(options.media, options.storage_options)
    has_scalars = media is None or options.output is not None
    # Both outputs are opened first, so that a wrong one costs no work and leaves nothing.
    with (
        new_folder(media) if media else contextlib.nullcontext() as draft,
        _open_output(options, files) if has_scalars else contextlib.nullcontext() as output,
    ):
        total = sum(file.size for file in files)
        if draft:
            selection = Selection(options.tags, MEDIA_KINDS)
            with progress("media", total if options.as_written else 2 * total) as advance:
                values = stream_values(
                    storage,
                    files,
                    selection,
                    options.on_damage,
                    advance,
                    as_written=options.as_written,
                )
                count = write_media(values, draft)
        if output:
            # All is read first, so that damage stops the export before a pipe has half of it.
            selection = Selection(options.tags, "scalar")
            with progress("reading", total) as advance:
                runs = dict(
                    read_runs(
                        storage,
                        files,
                        selection,
                        options.on_damage,
                        as_written=options.as_written,
                        progress=advance,
                    )
                )
            if not any(runs.values()):
                warn("no scalars" + (" match --tags" if options.tags else " in this log"))
            write_scalars(runs, table_format, output)
    if media:
        print_message(f"wrote {counted(count, 'file')} to {media.name}")
    return 0


def _format_by_name(output: str) -> str:
    if other := _OTHER_FORMATS.search(output.lower()):
        raise InvalidValueError(
            f"cannot write a {other[0]} file: the formats are CSV (.csv) and JSON Lines (.jsonl); "
            "--format writes either under any name"
        )
    return "jsonl" if output.lower().endswith(_JSONL_SUFFIXES) else "csv"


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
    with replaced_file(target) as file:
        yield file
