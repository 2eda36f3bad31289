"""Random access to a TFRecord file. The index is DALI's: a line of offset and size per record."""

from __future__ import annotations

import contextlib
import operator
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asynclog._formats.signatures import is_tfrecord
from asynclog._formats.tfrecord import FOOTER_BYTES, HEADER_BYTES, TFRECORD
from asynclog._io.durability import replacing
from asynclog._io.random_access import RecordFile
from asynclog._io.streams import ClosedOnExit, StrPath
from asynclog._io.text_index import parse_offset, read_integer_columns
from asynclog._io.urls import local_path
from asynclog.errors import CorruptDataError, InvalidValueError
from asynclog.tfrecord._readers import reading_codec

_LAYOUT = "an offset, a space and a size"


def build_index(path: StrPath, index_path: StrPath | None = None) -> Path:
    """Verify an uncompressed TFRecord file, and write its index in DALI's format.

    Args:
        path: The local file.
        index_path: By default `<path>.idx`. An older index is replaced atomically.

    Returns:
        The index's path.

    Raises:
        InvalidValueError: The file is compressed, or `index_path` is itself a TFRecord file.
        CorruptDataError: The file is damaged or cut; an older index stays as it was.
        OSError: A file cannot be read or written.
    """
    target = _index_beside(path) if index_path is None else Path(local_path(index_path))
    if target.is_file():
        with target.open("rb") as old:
            if is_tfrecord(old.read(HEADER_BYTES)):
                raise InvalidValueError(f"the index would replace the records in {target}")
    with contextlib.closing(RecordFile(path, TFRECORD)) as file, replacing(target) as index:
        index.writelines(span_line(*span) for span in _spans(file))
    return target


class IndexedRecords(ClosedOnExit):
    """The payloads of an uncompressed TFRecord file by position: `records[i]`, `len`, iteration.

    It is safe from threads, and from forked or spawned `DataLoader` workers.

    Args:
        path: The local file.
        index_path: By default `<path>.idx`. If there is none, the file is read through once.
        verify: False skips the checksums of payloads.

    Raises:
        InvalidValueError: The file is compressed.
        CorruptDataError: The index is malformed or, if there is none, the file is damaged.
        OSError: A file cannot be opened.
    """

    def __init__(
        self, path: StrPath, index_path: StrPath | None = None, *, verify: bool = True
    ) -> None:
        if index_path is None and _index_beside(path).exists():
            index_path = _index_beside(path)
        self._index_path = index_path = None if index_path is None else local_path(index_path)
        self._file = RecordFile(path, reading_codec(verify))
        try:
            columns = self._scan() if index_path is None else self._load(index_path)
            self._offsets, self._sizes = columns
        except BaseException:
            self.close()
            raise

    def _scan(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        numbers = array("q", (number for span in _spans(self._file) for number in span))
        columns = np.frombuffer(numbers, np.int64)
        return columns[0::2], columns[1::2]

    def _load(self, index_path: StrPath) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        offsets, sizes = load_spans(index_path)
        self._file.warn_of_unindexed_tail(index_path, offsets)
        return offsets, sizes

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, position: int) -> bytes:
        """The payload at `position`. A negative position counts from the end.

        Raises:
            IndexError: There is no such record.
            CorruptDataError: The record is damaged, or the index does not match the file.
        """
        row = operator.index(position)
        if not -len(self) <= row < len(self):
            raise IndexError(f"{self._file.name} has {len(self):,} records, so none at {row}")
        offset, listed = self._offsets.item(row), self._sizes.item(row)
        payload, size = self._file.read(offset, listed)
        if size != listed:
            raise CorruptDataError(
                f"found a record of {size:,} bytes, but {self._index_path or 'the index'} says "
                f"{listed:,}: make a new one with build_index",
                self._file.name,
                offset,
            )
        return payload

    def __iter__(self) -> Iterator[bytes]:
        return (self[position] for position in range(len(self)))

    def close(self) -> None:
        """Let go of the file. Closing twice is fine."""
        self._file.close()


def load_spans(index_path: StrPath) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The offsets and the sizes."""
    return read_integer_columns(index_path, parse_offset, _LAYOUT)


def span_line(offset: int, size: int) -> bytes:
    return b"%d %d\n" % (offset, size)


def _index_beside(path: StrPath) -> Path:
    return Path(local_path(path) + ".idx")


def _spans(file: RecordFile) -> Iterator[tuple[int, int]]:
    return ((offset, HEADER_BYTES + len(payload) + FOOTER_BYTES) for offset, payload in file.scan())
