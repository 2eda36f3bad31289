"""mxnet's two file classes, and making a lost index again.

Keyed reads and iteration share no state, so any thread or forked process may use them. Only
`read`, `seek` and `tell` use the cursor. Writes land whole and in call order from any thread.
"""

from __future__ import annotations

import contextlib
import errno
import numbers
import os
import threading
from array import array
from collections.abc import Callable, Iterator, Mapping, MutableSequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn

import numpy as np

from asynclog._formats.codec import frame
from asynclog._formats.recordio import HEADER, HEADER_BYTES, MAGIC_WORD, RECORDIO
from asynclog._io.durability import replacing
from asynclog._io.random_access import MAX_GUESS_BYTES, RecordFile
from asynclog._io.streams import BufferedOutput, ClosedOnExit, StrPath, close_if_forgotten
from asynclog._io.urls import local_path
from asynclog._util.warn import warn
from asynclog.errors import CorruptDataError, InvalidValueError, WriterClosedError
from asynclog.recordio._index import DictIndex, KeyIndex, KeyList, index_line, index_of, load_index
from asynclog.recordio.header import unpack

_unpack_header = HEADER.unpack_from


class MXRecordIO(ClosedOnExit):
    """Reads or writes the records of a RecordIO file in order, as mxnet's class does.

    It supports `with`, `len` and iteration. A reader can be pickled, and a writer cannot.

    Args:
        uri: A local, uncompressed file.
        flag: `"r"` to read, or `"w"` to write, which empties the file.

    Raises:
        InvalidValueError: The flag is unknown, the path is a URL, or the file is compressed.
        OSError: The file cannot be opened.
    """

    def __init__(self, uri: StrPath, flag: str) -> None:
        if flag not in ("r", "w"):
            raise InvalidValueError(f"flag must be 'r' or 'w', got {flag!r}")
        self.uri = local_path(uri)
        self.flag = flag
        self.writable = flag == "w"
        self.is_open = False
        self._file: RecordFile | None = None
        self._outputs: list[BufferedOutput] = []
        self._lock = threading.Lock()
        self.open()

    def open(self) -> None:
        """Open the file again after `close`, which empties a writer's. An open file stays as it is.

        Raises:
            OSError: The file cannot be opened.
        """
        if self.is_open:
            return
        self._cursor = self._known_size = self._guess = 0
        self._count: int | None = 0 if self.writable else None
        try:
            self._open_files()
        except BaseException:
            self.close()
            raise
        self.is_open = True

    def _open_files(self) -> None:
        if self.writable:
            close_if_forgotten(self, partial(_close_all, self._outputs))
            self._outputs.append(BufferedOutput(self.uri))
        else:
            self._file = RecordFile(self.uri, RECORDIO)

    def close(self) -> None:
        """Write what is buffered and let go of the files. Closing twice is fine.

        Raises:
            WriteError: Storage is failing. The message says how many bytes were lost.
        """
        with self._lock:
            file, outputs = self._file, self._outputs
            self._file, self._outputs, self.is_open = None, [], False
            if file is not None:
                file.close()
            _close_all(outputs)

    def reset(self) -> None:
        """Go back to the first record. A writer starts an empty file again.

        Raises:
            OSError: The file cannot be closed or opened again.
        """
        self.close()
        self.open()

    def read(self) -> bytes | None:
        """The next payload, or None at the end of the file.

        Raises:
            CorruptDataError: The record is damaged or cut.
            InvalidValueError: The file is closed, or open for writing.
        """
        file = self._file or self._raise_unusable("r")
        with self._lock:
            if self._cursor >= self._known_size:  # the file may have grown since
                self._known_size = file.size()
                if self._cursor == self._known_size:
                    return None
            payload, size = file.read(self._cursor, self._guess)
            self._cursor += size
            self._guess = size + size // 2  # neighbours tend to be of similar size
        return payload

    def write(self, buf: bytes | bytearray | memoryview) -> None:
        """Append one record.

        Args:
            buf: The record's content, of under 512 MiB.

        Raises:
            InvalidValueError: `buf` is not bytes or is too large, or the file is open for reading.
            WriteError: Storage is failing. The record is kept; do not write it again.
            WriterClosedError: The writer is closed, or was opened by another process.
        """
        record = frame(RECORDIO, buf)
        with self._lock:
            if self._add(record):
                self._spill()

    def _add(self, record: bytes) -> bool:
        is_full = (self._outputs or self._raise_unusable("w"))[0].add(record)
        self._count = (self._count or 0) + 1
        return is_full

    def _spill(self) -> None:
        for output in self._outputs:  # records first, so that an index never runs ahead of them
            output.spill()

    def tell(self) -> int:
        """The offset of the next record to be read or written.

        Raises:
            WriterClosedError: This is a writer, and it is closed.
        """
        if not self.writable:
            return self._cursor
        return (self._outputs or self._raise_unusable("w"))[0].position

    def __iter__(self) -> Iterator[bytes]:
        """Every payload from the first, whatever `read` has done."""
        return (payload for _, payload in (self._file or self._raise_unusable("r")).scan())

    def __len__(self) -> int:
        """The number of records. A reader without an index goes through the file once."""
        if self._count is None:
            self._count = sum(1 for _ in self)
        return self._count

    def __bool__(self) -> bool:
        return True  # `if reader:` asks whether there is one, and must not count records

    def __getstate__(self) -> dict[str, Any]:
        if self.writable:
            raise TypeError(f"the writer of {self.uri} cannot be pickled: a file has one writer")
        state = {**vars(self), "_file": self._file and self._file.absolute_path}
        del state["_lock"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())
        if isinstance(state["_file"], str):
            self._file = RecordFile(state["_file"], RECORDIO)

    def _raise_unusable(self, needed_flag: str) -> NoReturn:
        if self.flag != needed_flag:
            raise InvalidValueError(
                f"{self.uri} was opened with flag {self.flag!r}; this needs {needed_flag!r}"
            )
        raise (WriterClosedError if self.writable else InvalidValueError)(f"{self.uri} is closed")


class MXIndexedRecordIO(MXRecordIO):
    """Reads or writes the records of a RecordIO file by key, as mxnet's class does.

    `key in reader` tests for a key. Keyed reads are safe from threads, and from forked or spawned
    `DataLoader` workers.

    Args:
        idx_path: The index: a line of key, tab and offset for each record.
        uri: The local, uncompressed `.rec` file.
        flag: `"r"` to read, or `"w"` to write, which empties both files.
        key_type: Makes a key from its text in the index, such as `int` or `str`.

    Raises:
        InvalidValueError: The flag is unknown, the paths are the same, or the file is compressed.
        CorruptDataError: A line of the index is malformed.
        OSError: A file cannot be opened.
    """

    def __init__(
        self, idx_path: StrPath, uri: StrPath, flag: str, key_type: Callable[[Any], Any] = int
    ) -> None:
        self.idx_path = local_path(idx_path)
        self.key_type = key_type
        if os.path.realpath(self.idx_path) == os.path.realpath(local_path(uri)):
            raise InvalidValueError(f"the index and the records need two files, got {uri} twice")
        super().__init__(uri, flag)

    def _open_files(self) -> None:
        self._keys: MutableSequence[Any] | None = None
        self._written = DictIndex()
        self._index: KeyIndex = self._written
        if not self.writable:
            self._index = load_index(self.idx_path, self.key_type)
        super()._open_files()
        if self._file is None:
            self._outputs.append(BufferedOutput(self.idx_path))
        else:
            self._file.warn_of_unindexed_tail(self.idx_path, np.asarray(self._index.offsets))

    @property
    def keys(self) -> MutableSequence[Any]:
        """The keys in the order of the index file. Changing them changes no other method."""
        if self._keys is None and self.writable:
            with self._lock:  # from here on, `write_idx` appends to the list
                self._keys = list(self._index.row_keys) if self._keys is None else self._keys
        elif self._keys is None:
            self._keys = KeyList(self._index.row_keys)
        return self._keys

    @keys.setter
    def keys(self, keys: MutableSequence[Any]) -> None:
        self._keys = keys

    @property
    def idx(self) -> Mapping[Any, int]:
        """The offset of each key."""
        return self._index

    def seek(self, idx: Any) -> None:
        """Make the record of the key `idx` the next that `read` returns.

        Args:
            idx: A key of the index.

        Raises:
            KeyError: The index has no such key.
            InvalidValueError: The file is closed, or open for writing.
        """
        if self._file is None:
            self._raise_unusable("r")
        self._cursor = self._index[idx]

    def read_idx(self, idx: Any) -> bytes:
        """The payload of the key `idx`. `read` then goes on from the record after it.

        Args:
            idx: A key of the index.

        Raises:
            KeyError: The index has no such key.
            CorruptDataError: The record is damaged, or the index does not match the file.
            InvalidValueError: The file is closed, or open for writing.
        """
        file = self._file or self._raise_unusable("r")
        # The usual case is spelled out here, because calls would add a fifth to its time: the
        # key gives the row, and the record is in one part that ends where the next row's starts.
        index = self._index
        row = idx - index.first_key if type(idx) is int else -1
        if 0 <= row < index.rows_in_order:
            offset = index.offsets[row]
            guess = index.offsets[row + 1] - offset
        else:
            offset, guess = index.locate(idx)
        if HEADER_BYTES <= guess <= MAX_GUESS_BYTES:
            data = file.read_at(guess, offset)
            if len(data) == guess:
                magic, length = _unpack_header(data)
                end = HEADER_BYTES + length
                if magic == MAGIC_WORD and (end + 3) & ~3 == guess:  # with the padding
                    self._cursor = offset + guess
                    return data[HEADER_BYTES:end]
        payload, size = file.read(offset, guess)
        self._cursor = offset + size
        return payload

    def write_idx(self, idx: Any, buf: bytes | bytearray | memoryview) -> None:
        """Append one record, and its line of the index.

        Args:
            idx: The key. If it was written before, the later record wins, with a warning.
            buf: The record's content, of under 512 MiB.

        Raises:
            InvalidValueError: The key would not read back as itself, `buf` is not bytes or is too
                large, or the file is open for reading. Nothing was written.
            WriteError: Storage is failing. The record is kept; do not write it again.
            WriterClosedError: The writer is closed, or was opened by another process.
        """
        key = idx if type(idx) is int is self.key_type else self._convert_key(idx)
        record = frame(RECORDIO, buf)
        with self._lock:
            records, index = self._outputs or self._raise_unusable("w")
            if key in self._written:
                warn(f"a key was written twice to {self.idx_path}: read_idx finds the later record")
            offset = records.position
            is_full = self._add(record)
            index.add(index_line(key, offset))
            self._written.add(key, offset)
            if self._keys is not None:
                self._keys.append(key)
            if is_full:
                self._spill()

    def _convert_key(self, idx: Any) -> Any:
        """The key as `key_type`, if a reader of the index would get the same key back."""
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            key = self.key_type(idx)
            text = str(key).encode().decode("utf-8-sig")
            is_rounded = isinstance(key, int) and isinstance(idx, numbers.Real) and key != idx
            fits_a_line = text[:1].strip() and not any(each in text for each in "\t\r\n")
            if fits_a_line and not is_rounded and self.key_type(text) == key:
                return key
        raise InvalidValueError(
            f"the key {idx!r} would not read back as itself: it must be exactly a "
            f"{getattr(self.key_type, '__name__', 'key_type')}, not empty, and free of tabs, "
            "line breaks and leading spaces"
        )

    def __iter__(self) -> Iterator[bytes]:
        """The payload of each line of the index, in order."""
        file, index = self._file or self._raise_unusable("r"), self._index
        return (file.read(*index.span(row))[0] for row in range(len(self)))

    def __len__(self) -> int:
        return len(self._index.offsets)

    def __contains__(self, key: object) -> bool:
        return key in self._index

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_index": self._index.columns(), "_written": None}
        if isinstance(self._keys, KeyList):  # the copy gets it from the index, which is far smaller
            state["_keys"] = None
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(state["_index"], tuple):
            self._index = index_of(*state["_index"])


def _close_all(outputs: list[BufferedOutput]) -> None:
    with contextlib.ExitStack() as stack:
        for output in reversed(outputs):
            stack.callback(output.close)


def build_index(
    path: StrPath,
    index_path: StrPath | None = None,
    *,
    keys: Literal["auto", "position"] = "auto",
) -> Path:
    """Make the lost index of a `.rec` file again.

    Args:
        path: The local, uncompressed file.
        index_path: By default `path` with the suffix `.idx`.
        keys: With `"auto"`, the ids in the records' headers, as im2rec and insightface assign
            them. With `"position"`, or if a record has no header or an id repeats: 0, 1, 2, ...

    Returns:
        The index's path.

    Raises:
        FileExistsError: There is an index. It is never replaced, because the records may not be
            able to give its keys back.
        CorruptDataError: The file is damaged or cut.
        InvalidValueError: `keys` is unknown, or the file is compressed.
    """
    if keys not in ("auto", "position"):
        raise InvalidValueError(f"keys must be 'auto' or 'position', got {keys!r}")
    path = local_path(path)
    target = Path(path).with_suffix(".idx") if index_path is None else Path(local_path(index_path))
    if target.is_file() and target.stat().st_size:
        raise FileExistsError(errno.EEXIST, "Remove the old index first", os.fspath(target))
    offsets, ids = array("q"), array("Q")
    with contextlib.closing(RecordFile(path, RECORDIO)) as file:
        for offset, payload in file.scan():
            offsets.append(offset)
            if keys == "auto":
                try:
                    ids.append(unpack(payload)[0].id)
                except CorruptDataError:
                    keys = "position"
    ordered = np.sort(ids)
    has_ids = keys == "auto" and not (ordered[1:] == ordered[:-1]).any()
    with replacing(target) as index:
        index.writelines(map(index_line, ids if has_ids else range(len(offsets)), offsets))
    return target
