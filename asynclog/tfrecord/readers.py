"""Reading a TFRecord file in order, or by position.

The index is DALI's: a line of offset and size for each record.
"""

from __future__ import annotations

import contextlib
import operator
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from asynclog._formats.codec import MAX_RECORD_BYTES, RecordDecoder
from asynclog._formats.signatures import is_tfrecord
from asynclog._formats.tfrecord import (
    FRAME_BYTES,
    HEADER_BYTES,
    TFRECORD,
    TFRecordCodec,
    reading_codec,
)
from asynclog._io.durability import replacing
from asynclog._io.random_access import RecordFile
from asynclog._io.sources import ByteSource, Source
from asynclog._io.streams import ClosedOnExit, StrPath
from asynclog._io.text_index import parse_offset, read_integer_columns
from asynclog._io.urls import local_path
from asynclog.errors import CorruptDataError, InvalidValueError

_LAYOUT = "an offset, a space and a size"


class RecordReader(ClosedOnExit):
    """An iterator over the payloads of a TFRecord file, plain or compressed.

    GZIP and ZLIB are recognised by content. A reader that has failed raises the same error again,
    so a damaged file never passes for a short one.

    Args:
        source: A local path, which is opened at once and closed at the end, on an error or by
            `close`; or a binary stream, which stays the caller's to close.
        verify: False skips the checksums of payloads. Those of lengths are always checked.
        max_record_bytes: The most that compressed data may inflate to for one record.

    Raises:
        InvalidValueError: The source is a URL, a text stream or an async stream.
        OSError: The path cannot be opened.
        CorruptDataError: While iterating, after the good records: the data is damaged or in
            another format. For a cut file it is the subclass `TruncatedDataError`.
    """

    def __init__(
        self, source: Source, *, verify: bool = True, max_record_bytes: int = MAX_RECORD_BYTES
    ) -> None:
        self._source = ByteSource(source)
        self._decoder = RecordDecoder(
            reading_codec(verify), self._source.name, max_record_bytes, self._source.remaining
        )
        self._payloads = _read_all(self._source, self._decoder)
        self._failure: BaseException | None = None

    @property
    def offset(self) -> int:
        """Where the next record starts. In a compressed file it counts decompressed bytes."""
        return self._decoder.offset

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        if self._failure is not None:
            raise self._failure
        try:
            return next(self._payloads)
        except StopIteration:
            raise
        except Exception as error:
            self._failure = error
            raise
        except BaseException:
            self._failure = InvalidValueError(f"reading {self._source.name} was interrupted")
            raise

    def close(self) -> None:
        """Let go of the file. Reading then raises `InvalidValueError`. Closing twice is fine."""
        self._failure = InvalidValueError(f"the reader of {self._source.name} is closed")
        self._source.close()


def _read_all(source: ByteSource, decoder: RecordDecoder) -> Iterator[bytes]:
    with source:
        yield from decoder.feed_all(source.chunks())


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

    def __getstate__(self) -> dict[str, Any]:
        verify = type(self._file.codec) is TFRecordCodec
        return {**vars(self), "_file": (self._file.absolute_path, verify)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["_file"], tuple):
            path, verify = state["_file"]
            self._file = RecordFile(path, reading_codec(verify))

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
    return ((offset, FRAME_BYTES + len(payload)) for offset, payload in file.scan())
