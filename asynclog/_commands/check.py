"""`asynclog check`: verify every file at a location, and write a repaired copy."""

from __future__ import annotations

import contextlib
import os
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, count
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from asynclog._commands import options as shared
from asynclog._commands.detection import Format, classify
from asynclog._commands.outputs import copy_file, new_files, new_folder, path_in, require_outside
from asynclog._commands.terminal import counted, print_line, progress
from asynclog._commands.verify import Findings, verify
from asynclog._formats.compression import Compressor
from asynclog._formats.signatures import Compression
from asynclog._formats.tfrecord_scan import Damage
from asynclog._io.durability import temporary_name
from asynclog._io.sources import CHUNK_BYTES
from asynclog._io.storage import EVENT_FILE_MARK, Storage, StoredFile, lineage, open_storage
from asynclog._reading.scanning import Inflater, Progress
from asynclog._reading.selection import Selection
from asynclog.errors import CorruptDataError, TruncatedDataError
from asynclog.recordio._index import DictIndex, KeyIndex, index_line, load_index
from asynclog.tfrecord.readers import load_spans, span_line

_LOADABLE_NAME = "events.out.tfevents.0.repaired"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=shared.LOG_OR_DATASET)
    parser.add_argument("--repair-to", metavar="OUT", help="write a copy of all that can be saved")
    shared.add(parser, "--runs")


def run(options: Namespace) -> int:
    storage = open_storage(options.path, options.storage_options)
    target = None
    if options.repair_to is not None:
        target = open_storage(options.repair_to, options.storage_options)
    selection = Selection(runs=options.runs)
    found = classify(storage, selection, datasets_beside_logs=True)
    records = problems = 0
    with (
        _copies(storage, selection, found, target) as copies,
        progress("checking", sum(file.size for file, _ in found)) as advance,
    ):
        for (file, kind), copy in zip(found, copies, strict=True):
            findings = _check_file(storage, file, kind, copy, advance)
            lines = [f"{file.name}, {_describe(damage)}" for damage in findings.damage]
            lines += _check_index(storage, file, kind, findings, copy)
            for line in lines:
                print_line(line)
            if findings.unfinished:
                tail = _describe(findings.unfinished)
                print_line(f"{file.name}, {tail}, perhaps still being written")
            records += findings.records
            problems += len(lines)
    verdict = f"damaged: {counted(problems, 'problem')}" if problems else "ok"
    print_line(f"{verdict}; {counted(records, 'good record')} in {counted(len(found), 'file')}")
    if target:
        print_line(f"wrote all that could be saved to {target.name}")
    return 1 if problems else 0


def _describe(damage: Damage) -> str:
    return f"offset {damage.offset} ({counted(damage.size, 'byte')}): {damage.reason}"


def _check_file(
    storage: Storage, file: StoredFile, kind: Format, copy: Path | None, advance: Progress
) -> Findings:
    inflater = Inflater(file.name)
    with storage.open(file) as stream, copy.open("wb") if copy else contextlib.nullcontext() as out:
        findings = verify(kind, inflater.read(stream, advance), out)
    failure = inflater.failure
    if failure:
        offset = failure.offset or 0
        damage = Damage(offset, file.size - offset, failure.reason)
        if kind == "log" and isinstance(failure, TruncatedDataError):
            findings.unfinished = damage
        else:
            findings.damage.append(damage)
    if copy and inflater.compression and kind != "log":  # TensorBoard reads only plain files
        _compress(copy, inflater.compression)
    return findings


def _index_name(name: str, kind: Format) -> str | None:
    """Where the dataset classes look for the index of a file."""
    if kind == "recordio" and not name.endswith(".idx"):
        return str(PurePosixPath(name).with_suffix(".idx"))
    return f"{name}.idx" if kind == "tfrecord" else None


def _check_index(
    storage: Storage, file: StoredFile, kind: Format, findings: Findings, copy: Path | None
) -> list[str]:
    name = _index_name(file.relative or file.basename, kind)
    stored = (storage if file.relative else storage.parent()).find(name) if name else None
    if stored is None:
        return []
    index = (_RecordIOIndex if kind == "recordio" else _TFRecordIndex)(storage, stored, findings)
    copied_name = _index_name(copy.name, kind) if copy else None
    if copy and copied_name:
        with copy.with_name(copied_name).open("xb") as out:
            out.writelines(index.lines_for_copy())
    return [f"{stored.name}: {problem}" for problem in index.problems]


@contextlib.contextmanager
def _copies(
    storage: Storage,
    selection: Selection,
    found: list[tuple[StoredFile, Format]],
    target: Storage | None,
) -> Iterator[list[Path | None]]:
    """Where the repaired copy of each file goes."""
    if target is None:
        yield [None] * len(found)
        return
    file, kind = found[0]
    name = os.path.basename(target.name)
    if file.relative:
        require_outside(target, storage)
        with new_folder(target) as draft:
            yield [path_in(draft, file.relative) for file, _ in found]
            _copy_other_files(storage, selection, draft)
    elif not name or os.path.isdir(target.name) or (kind == "log" and EVENT_FILE_MARK not in name):
        is_loadable = kind != "log" or EVENT_FILE_MARK in file.basename
        with new_folder(target) as draft:
            yield [path_in(draft, file.basename if is_loadable else _LOADABLE_NAME)]
    else:
        index = _index_name(name, kind)
        names = [name, index] if index else [name]
        with new_files(target.parent(), names) as draft:
            yield [path_in(draft, name)]


def _copy_other_files(storage: Storage, selection: Selection, draft: Path) -> None:
    """Copy the files that are not checked, such as the Projector's, but no unselected run's."""
    files = storage.list_files()
    runs = {file.run for file in files if EVENT_FILE_MARK in file.basename}
    others = [
        file
        for file in files
        if not path_in(draft, file.relative).exists()
        and next((run for run in lineage(file.run) if run in runs), file.run) in selection.runs
    ]
    with progress("copying", sum(file.size for file in others)) as advance:
        for file in others:
            copy_file(storage, file, path_in(draft, file.relative))
            advance(file.size)


def _compress(path: Path, compression: Compression) -> None:
    plain = path.rename(path.with_name(temporary_name()))
    with plain.open("rb") as source, path.open("xb") as out:
        chunks = iter(partial(source.read, CHUNK_BYTES), b"")
        if compression == "xz":
            import lzma  # some builds of Python lack it

            with lzma.open(out, "wb") as packed:
                packed.writelines(chunks)
        else:
            compressor = Compressor(compression)
            out.writelines(map(compressor.compress, chunks))
            out.write(compressor.finish())
    plain.unlink()


class _RecordIOIndex:
    """Compares the keys of an `.idx` with the good records, and makes one for their copy."""

    def __init__(self, storage: Storage, file: StoredFile, records: Findings) -> None:
        self.problems: list[str] = []
        self._records = records
        self._index: KeyIndex = DictIndex()
        try:
            self._index = _load_keys(storage, file)
        except CorruptDataError as error:
            self.problems.append(error.reason)
        self._listed = np.array(self._index.offsets, np.int64)
        self._found = np.array(records.offsets, np.int64)
        self._is_matched = np.isin(self._listed, self._found)
        self._unlisted = np.flatnonzero(~np.isin(self._found, self._listed))
        if not self.problems:
            self.problems += self._mismatches()

    def _mismatches(self) -> Iterator[str]:
        rows = np.flatnonzero(~self._is_matched)
        if len(rows):
            first = f"key {self._index.row_keys[rows[0]]} at offset {self._listed[rows[0]]}"
            yield f"no good record for {counted(len(rows), 'key')}, the first being {first}"
        if len(self._unlisted):
            first = f"offset {self._found[self._unlisted[0]]}"
            yield f"no key for {counted(len(self._unlisted), 'record')}, the first at {first}"

    def lines_for_copy(self) -> Iterator[bytes]:
        """Good records keep their keys. One that has none gets its id, or else a free number."""
        keys, copied = self._index.row_keys, self._records.copied_offsets
        rows = np.flatnonzero(self._is_matched)
        places = self._found.searchsorted(self._listed[rows])
        for row, place in zip(rows, places, strict=True):
            yield index_line(keys[row], copied[place])
        taken = {str(keys[row]) for row in rows} if len(self._unlisted) else set()
        spare = (number for number in count() if str(number) not in taken)
        for place in self._unlisted:
            key: Any = self._records.ids[place]
            if key < 0 or str(key) in taken:
                key = next(spare)
            taken.add(str(key))
            yield index_line(key, copied[place])


class _TFRecordIndex:
    """Compares the lines of an `.idx` with the good records, and makes one for their copy."""

    def __init__(self, storage: Storage, file: StoredFile, records: Findings) -> None:
        self.problems: list[str] = []
        self._sizes = records.sizes
        try:
            with _local_copy(storage, file) as path:
                offsets, sizes = load_spans(path)
        except CorruptDataError as error:
            self.problems.append(error.reason)
            return
        found = np.array(records.offsets, np.int64)
        is_matched = np.isin(offsets, found)
        places = found.searchsorted(offsets[is_matched])
        is_matched[is_matched.copy()] = np.array(self._sizes)[places] == sizes[is_matched]
        stray, unlisted = offsets[~is_matched], found[~np.isin(found, offsets)]
        if len(stray):
            lines = counted(len(stray), "line")
            self.problems.append(f"no good record for {lines}, the first with offset {stray[0]}")
        if len(unlisted):
            missing = counted(len(unlisted), "record")
            self.problems.append(f"no line for {missing}, the first at offset {unlisted[0]}")

    def lines_for_copy(self) -> Iterator[bytes]:
        return map(span_line, accumulate(self._sizes, initial=0), self._sizes)


def _load_keys(storage: Storage, file: StoredFile) -> KeyIndex:
    with _local_copy(storage, file) as path:
        try:
            return load_index(path, int)
        except CorruptDataError:
            return load_index(path, str)


@contextlib.contextmanager
def _local_copy(storage: Storage, file: StoredFile) -> Iterator[Path]:
    """The index parser needs a local file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "index")
        copy_file(storage, file, path)
        yield path
