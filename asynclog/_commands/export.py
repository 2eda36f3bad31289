"""`asynclog export`: scalars as CSV or JSON Lines, and media as `<run>/<tag>/<step>.<type>`."""

from __future__ import annotations

import contextlib
import io
import json
import os
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import numpy as np

from asynclog._commands import options as shared
from asynclog._commands.detection import log_files
from asynclog._commands.outputs import new_folder, replaced_file
from asynclog._commands.terminal import (
    as_text_cell,
    counted,
    json_number,
    print_message,
    progress,
    to_csv,
)
from asynclog._io.storage import EVENT_FILE_MARK, ROOT_RUN, StoredFile, open_storage
from asynclog._reading import by_run, read_run, stream_values
from asynclog._reading.selection import Selection
from asynclog._util.folder_names import portable_folder_name
from asynclog._util.warn import warn
from asynclog.errors import InvalidValueError
from asynclog.logged import LoggedValue, ScalarSeries

# By the end of a file's name. Whatever opens a `.parquet` or a `.gz` would expect something else.
_FORMATS = {"": "csv", ".csv": "csv", ".txt": "csv"}
_FORMATS |= {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_COLUMNS = "run", "tag", "step", "wall_time", "value"
_ROWS_PER_BLOCK = 10_000

_MEDIA_KINDS = "image", "audio", "text", "tensor"
_INDEX = "index.csv"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="LOGDIR", help=shared.LOG)
    parser.add_argument("-o", "--output", metavar="FILE", help="for the scalars (default: stdout)")
    parser.add_argument(
        "--format", choices=["csv", "jsonl"], help="default: by the name of FILE, or else csv"
    )
    parser.add_argument(
        "--media",
        metavar="FOLDER",
        help="write images, audio, text and tensors into this new folder, and scalars only with -o",
    )
    shared.add(parser, "--runs", "--tags", "--as-written", "--skip-damage")


def run(options: Namespace) -> int:
    table_format = options.format or _format_by_name(options.output or "")
    storage = open_storage(options.path, options.storage_options)
    selection = Selection(options.tags, runs=options.runs)
    files = log_files(storage, selection)
    media = None if options.media is None else open_storage(options.media, options.storage_options)
    has_scalars = media is None or options.output is not None
    # Both outputs are opened first, so that a wrong one costs no work and leaves nothing.
    with (
        new_folder(media) if media else contextlib.nullcontext() as draft,
        _open_output(options, files) if has_scalars else contextlib.nullcontext() as output,
    ):
        total = sum(file.size for file in files)
        on_damage, as_written = options.on_damage, options.as_written
        if draft:
            selection.kinds = frozenset(_MEDIA_KINDS)
            with progress("media", total if as_written else 2 * total) as advance:
                values = stream_values(
                    storage, files, selection, on_damage, advance, as_written=as_written
                )
                count = _write_media(values, draft)
        if output:
            # All is read first, so that damage stops the export before a pipe has half of it.
            selection.kinds = frozenset(["scalar"])
            runs = {}
            with progress("reading", total) as advance:
                for run, own in by_run(files):
                    read = read_run(
                        storage, own, selection, on_damage, advance, as_written=as_written
                    )
                    runs[run] = read.curves
            if not any(runs.values()):
                warn("no scalars match --tags" if options.tags else "no scalars in this log")
            _write_scalars(runs, table_format, output)
        selection.warn_of_unmatched()
    if media:
        print_message(f"wrote {counted(count, 'file')} to {media.name}")
    return 0


def _format_by_name(output: str) -> str:
    suffix = PurePosixPath(output.partition("?")[0]).suffix.lower()
    if suffix not in _FORMATS and EVENT_FILE_MARK not in output:  # that has its own message
        raise InvalidValueError(
            f"cannot write a {suffix} file: the formats are CSV (.csv) and JSON Lines (.jsonl); "
            "--format writes either under any name"
        )
    return _FORMATS.get(suffix, "csv")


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


def _write_scalars(
    runs: Mapping[str, Mapping[str, ScalarSeries]], table_format: str, output: BinaryIO
) -> None:
    """A row for each point, as `"csv"` or `"jsonl"`."""
    curves = [(run, tag, curve) for run, tags in runs.items() for tag, curve in tags.items()]
    format_rows = _csv_rows if table_format == "csv" else _json_lines
    if table_format == "csv":
        output.write(f"{','.join(_COLUMNS)}\n".encode())
    total = sum(len(curve) for *_, curve in curves)
    # On a terminal, the bar would run into the rows.
    with progress("writing", total, enabled=not output.isatty()) as advance:
        for run, tag, curve in curves:
            for start in range(0, len(curve), _ROWS_PER_BLOCK):
                columns = curve.steps, curve.wall_times, curve.values
                block = [column[start : start + _ROWS_PER_BLOCK].tolist() for column in columns]
                output.write(format_rows(run, tag, *block).encode())
                advance(len(block[0]))


def _csv_rows(run: str, tag: str, *columns: list[float]) -> str:
    return to_csv(zip(repeat(as_text_cell(run)), repeat(as_text_cell(tag)), *columns))


def _json_lines(run: str, tag: str, *columns: list[float]) -> str:
    names = f'"run": {json.dumps(run)}, "tag": {json.dumps(tag)}'
    return "".join(
        f'{{{names}, "step": {step}, "wall_time": {_json(time)}, "value": {_json(value)}}}\n'
        for step, time, value in zip(*columns, strict=True)
    )


def _json(number: float) -> str:
    written = json_number(number)
    return f'"{written}"' if isinstance(written, str) else repr(written)


def _write_media(values: Iterable[LoggedValue], root: Path) -> int:
    """Write a file for each value, and an index of them. Returns the number of values."""
    folders = _Folders(root)
    repeats: Counter[tuple[PurePosixPath, int]] = Counter()
    with (root / _INDEX).open("x", encoding="utf-8", newline="") as index:
        index.write("run,tag,step,wall_time,kind,file\n")
        for value in values:
            folder = folders.of(value.run, value.tag)
            repeats[folder, value.step] += 1
            repeat = repeats[folder, value.step]
            suffix, content = _as_file(value)
            stem = f"{value.step:08}" if repeat == 1 else f"{value.step:08}_{repeat}"
            path = folder / f"{stem}.{suffix}"
            (root / path).write_bytes(content)
            run, tag, file = map(as_text_cell, (value.run, value.tag, str(path)))
            index.write(to_csv([(run, tag, value.step, value.wall_time, value.kind, file)]))
    return repeats.total()


class _Folders:
    """The folder of each run and tag, which is one level deep whatever the name holds."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._runs = {ROOT_RUN: PurePosixPath()}
        self._tags: dict[tuple[str, str], PurePosixPath] = {}
        self._uses: Counter[str] = Counter([_INDEX])

    def of(self, run: str, tag: str) -> PurePosixPath:
        if run not in self._runs:
            self._runs[run] = self._make(PurePosixPath(), run)
        if (run, tag) not in self._tags:
            self._tags[run, tag] = self._make(self._runs[run], tag)
        return self._tags[run, tag]

    def _make(self, parent: PurePosixPath, text: str) -> PurePosixPath:
        name = portable_folder_name(text)
        key = str(parent / name).casefold()  # some file systems ignore case
        self._uses[key] += 1
        folder = parent / (name if self._uses[key] == 1 else f"{name}~{self._uses[key]}")
        (self._root / folder).mkdir()
        return folder


def _as_file(logged: LoggedValue) -> tuple[str, bytes]:
    value = logged.value
    if logged.kind == "image":
        return value.format or "bin", value.data
    if logged.kind == "audio":
        return "wav", value.data
    if logged.kind == "text":
        if isinstance(value, str):
            return "txt", value.encode()
        return "json", json.dumps(value).encode()
    stream = io.BytesIO()
    np.save(stream, value.astype(bytes) if value.dtype == object else value, allow_pickle=False)
    return "npy", stream.getvalue()
