"""What TFRecord and RecordIO share: framing a payload, and reading a file's records in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from asynclog._formats.compression import AutoDecompressor
from asynclog._formats.signatures import HEAD_BYTES, describe_start
from asynclog._formats.tfrecord import HEADER_BYTES
from asynclog.errors import CorruptDataError, InvalidValueError, TruncatedDataError

# Far above any usual record, and low enough that a small gzip file cannot fill the memory.
MAX_RECORD_BYTES = 1 << 30


class Codec(Protocol):
    """Puts a payload into the frame of one record format, and takes it out again."""

    name: str
    max_payload_bytes: int

    def encode(self, payload: bytes) -> bytes:
        """One framed record."""

    def decode(self, data: bytes, start: int) -> tuple[bytes | None, int]:
        """The payload of the record at `start`, and the position where the record ends.

        If `data` ends too soon: `None`, and the length that `data` must reach before another try.
        Damage raises `CorruptDataError` with a reason; the caller adds the file and the offset.
        """


def check_payload_size(codec: Codec, size: int) -> None:
    if size > codec.max_payload_bytes:
        raise InvalidValueError(
            f"a record of {size:,} bytes is over the {codec.name} limit of "
            f"{codec.max_payload_bytes:,} bytes"
        )


def as_bytes(payload: object, what: str = "a payload") -> bytes:
    if isinstance(payload, bytes | bytearray | memoryview):
        return bytes(payload)
    raise InvalidValueError(f"{what} must be bytes, got {type(payload).__name__}")


def frame(codec: Codec, payload: object) -> bytes:
    """One framed record from a user's payload, which is checked first."""
    data = payload if type(payload) is bytes else as_bytes(payload)
    check_payload_size(codec, len(data))
    return codec.encode(data)


class RecordDecoder:
    """Decodes one file, plain or compressed, in time linear in its size.

    Its chunks may be cut anywhere. `offset` is where the next record starts, in decompressed bytes.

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
