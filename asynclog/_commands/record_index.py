"""The `.idx` beside a file of records: whether it matches them, and one for their copy."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from itertools import accumulate, count
from pathlib import Path
from typing import Any

import numpy as np

from asynclog._commands.outputs import copy_file
from asynclog._commands.terminal import counted
from asynclog._commands.verify import Findings
from asynclog._io.storage import Storage, StoredFile
from asynclog.errors import CorruptDataError
from asynclog.recordio._index import DictIndex, KeyIndex, index_line, load_index
from asynclog.tfrecord._index import load_spans, span_line


class RecordIOIndex:
    """Owns the keys of an index, and which of them lead to good records."""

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
        if len(rows := np.flatnonzero(~self._is_matched)):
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


class TFRecordIndex:
    """Owns the problems of an index, and the sizes of the good records."""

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
        if len(stray := offsets[~is_matched]):
            lines = counted(len(stray), "line")
            self.problems.append(f"no good record for {lines}, the first with offset {stray[0]}")
        if len(unlisted := found[~np.isin(found, offsets)]):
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
