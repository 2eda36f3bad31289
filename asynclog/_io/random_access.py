"""Reads the records of any codec by offset."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asynclog._formats.codec import Codec, RecordDecoder, add_format_hint, describe_cut
from asynclog._io.sources import CHUNK_BYTES, PositionalFile, require_uncompressed
from asynclog._io.streams import StrPath
from asynclog._util.warn import warn
from asynclog.errors import CorruptDataError, TruncatedDataError

_DEFAULT_READ_BYTES = 4096
MAX_GUESS_BYTES = 128 << 10  # from here on, a second read costs less than a wrong guess


class RecordFile(PositionalFile):
    """An uncompressed file of records. Safe from threads and forks.

    It reads with `pread`, not a memory map: a map holds the GIL while the disk seeks, and kills
    the process when the file is rewritten or a network mount fails.
    """

    def __init__(self, path: StrPath, codec: Codec) -> None:
        super().__init__(path)
        self.codec = codec
        try:
            require_uncompressed(self.name, self.head())
        except BaseException:
            self.close()
            raise

    def __setstate__(self, state: dict[str, Any]) -> None:
        """For the pickles of releases 1.0 and 1.1. Later ones hold only `absolute_path`."""
        RecordFile.__init__(self, state["_file"].name, state["_codec"])

    def read(self, offset: int, guess: int = 0) -> tuple[bytes, int]:
        """The payload at `offset`, and the framed size. A right `guess` of that saves a read."""
        size = guess if 0 < guess <= MAX_GUESS_BYTES else _DEFAULT_READ_BYTES
        data = self.read_at(size, offset)
        while True:
            try:
                record: tuple[Any, int] = self.codec.decode(data, 0)
            except CorruptDataError as error:
                raise self._error_at(CorruptDataError, error.reason, offset) from None
            if record[0] is not None:
                return record
            data = self._read_more(data, record[1], offset)

    def _read_more(self, data: bytes, needed: int, offset: int) -> bytes:
        present = self.size() - offset
        if present <= 0:
            reason = f"no record here: the file has only {self.size():,} bytes"
            raise self._error_at(TruncatedDataError, reason, offset)
        # Read at least as much again, so that a record of very many parts takes linear time.
        wanted = max(needed - len(data), len(data))
        more = self.read_at(wanted, offset + len(data)) if needed <= present else b""
        if not more:
            raise self._error_at(TruncatedDataError, describe_cut(present, needed), offset)
        return data + more

    def _error_at(self, kind: type[CorruptDataError], reason: str, offset: int) -> CorruptDataError:
        if offset == 0:
            reason = add_format_hint(reason, self.codec, self.head())
        return kind(reason, self.name, offset)

    def scan(self) -> Iterator[tuple[int, bytes]]:
        """Every record in order, with its offset."""
        position = offset = 0
        decoder = RecordDecoder(self.codec, self.name, unread=lambda: self.size() - position)
        while True:
            chunk = self.read_at(max(CHUNK_BYTES, position - offset), position)
            position += len(chunk)
            for payload in decoder.feed(chunk):
                yield offset, payload
                offset = decoder.offset
            if not chunk:
                return

    def warn_of_unindexed_tail(self, index_path: StrPath, offsets: NDArray[np.int64]) -> None:
        """Warn if records follow the last indexed one: a cut index passes for a small dataset."""
        with contextlib.suppress(CorruptDataError):  # whoever reads that record gets the error
            last = int(offsets.max(initial=0))
            end = last + self.read(last)[1] if len(offsets) else 0
            if end < self.size():
                warn(
                    f"{index_path} lists nothing in the last {self.size() - end:,} bytes of "
                    f"{self.name}: if it is cut or outdated, make a new one with build_index"
                )
