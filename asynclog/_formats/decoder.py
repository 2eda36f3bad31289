"""From chunks of a file, cut anywhere, to whole records. The sync and async readers share it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from asynclog._formats.codec import Codec
from asynclog._formats.compression import AutoDecompressor
from asynclog._formats.signatures import HEAD_BYTES, describe_start
from asynclog._formats.tfrecord import HEADER_BYTES
from asynclog.errors import CorruptDataError, TruncatedDataError

# Far above any usual record, and low enough that a small gzip file cannot fill the memory.
MAX_RECORD_BYTES = 1 << 30


class RecordDecoder:
    """Decodes one file, plain or compressed, in time linear in its size.

    It owns the bytes of the unfinished record, and `offset`: where the next record starts, counted
    in decompressed bytes.

    `max_record_bytes` bounds what compressed data may inflate to for one record; plain data is
    bounded by its own size. `unread` tells how much of the file is still to be fed, if known, so
    that a false length is found out without collecting the rest of the file.
    """

    def __init__(
        self,
        codec: Codec,
        path: str,
        max_record_bytes: int = MAX_RECORD_BYTES,
        unread: Callable[[], int | None] = lambda: None,
    ) -> None:
        self.offset = 0
        self._codec = codec
        self._path = path
        self._max_record_bytes = max_record_bytes
        self._unread = unread
        self._input = AutoDecompressor(path)
        self._pieces: list[bytes] = []
        self._held = 0
        self._needed = 0

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The payloads that `chunk` completes. An empty chunk is the end of the file.

        Exhaust the iterator before the next call. Damage raises after the records before it.
        """
        for piece in self._input.feed(chunk):
            yield from self._decode(piece)
        if not chunk:
            self._input.finish()
            if self._held:
                raise self._truncation_error(self._held)

    def feed_all(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The payloads of a whole file, given as chunks that are not empty."""
        for chunk in chunks:
            yield from self.feed(chunk)
        yield from self.feed(b"")

    def _decode(self, piece: bytes) -> Iterator[bytes]:
        self._pieces.append(piece)
        self._held += len(piece)
        if self._held < self._needed:
            return
        data = b"".join(self._pieces)
        self._pieces = [data]
        decode, base, start = self._codec.decode, self.offset, 0
        while True:
            try:
                payload, end = decode(data, start)
            except CorruptDataError as error:
                raise self._error_here(CorruptDataError, error.reason) from None
            if end - start > self._max_record_bytes and self._input.compression:
                raise self._size_limit_error(end - start)
            if payload is None:
                break
            start = end
            self.offset = base + end
            yield payload
        self._pieces = [data[start:]]
        self._held = len(data) - start
        self._needed = end - start
        unread = self._unread() if self._held and not self._input.compression else None
        if unread is not None and self._held + unread < self._needed:
            raise self._truncation_error(self._held + unread)

    def _size_limit_error(self, size: int) -> CorruptDataError:
        return self._error_here(
            CorruptDataError,
            f"a record of {size:,} bytes is over the limit of {self._max_record_bytes:,} for "
            "compressed data: raise max_record_bytes if you trust the file",
        )

    def _truncation_error(self, present: int) -> CorruptDataError:
        return self._error_here(TruncatedDataError, describe_cut(present, self._needed))

    def _error_here(self, kind: type[CorruptDataError], reason: str) -> CorruptDataError:
        if self.offset == 0:
            reason = add_format_hint(reason, self._codec, self._pieces[0][:HEAD_BYTES])
        if self._input.compression:
            reason += " (the offset counts decompressed bytes)"
        return kind(reason, self._path, self.offset)


def describe_cut(present: int, needed: int) -> str:
    return f"the data ends inside a record: found {present:,} bytes, expected at least {needed:,}"


def add_format_hint(reason: str, codec: Codec, head: bytes) -> str:
    """`reason`, with what the file looks like: a bad first header often means another format."""
    try:
        codec.decode(head[:HEADER_BYTES], 0)
    except CorruptDataError:
        return f"not a {codec.name} file, as {describe_start(head)} ({reason})"
    return f"{reason}; {describe_start(head)}" if 0 < len(head) < HEADER_BYTES else reason
