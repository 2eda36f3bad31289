"""The record readers, bound to the TFRecord codec."""

from __future__ import annotations

from asynclog._formats.codec import Codec
from asynclog._formats.decoder import MAX_RECORD_BYTES
from asynclog._formats.tfrecord import TFRECORD, TFRecordCodec
from asynclog._io import async_reader, reader
from asynclog._io.sources import Source


class _UnverifiedCodec(TFRecordCodec):
    verifies_payloads = False


def reading_codec(verify: bool) -> Codec:
    """Lengths are checked either way: a wrong one would garble every record after it."""
    return TFRECORD if verify else _UnverifiedCodec()


class RecordReader(reader.RecordReader):
    """Iterates over the payloads of a path or a binary stream, which stays the caller's to close.

    GZIP and ZLIB are recognised by content, and `max_record_bytes` bounds what they may inflate to
    for one record. `verify=False` skips the checksums of payloads. Damage or a cut raises
    `CorruptDataError` after the good records before it.
    """

    def __init__(
        self, source: Source, *, verify: bool = True, max_record_bytes: int = MAX_RECORD_BYTES
    ) -> None:
        super().__init__(source, reading_codec(verify), max_record_bytes=max_record_bytes)


class AsyncRecordReader(async_reader.AsyncRecordReader):
    """`RecordReader` for `async for`. Cancelling a wait for a record loses nothing.

    `source` is a path, an object with an async `read(size)`, or an async iterable of bytes.
    """

    def __init__(
        self,
        source: async_reader.AsyncSource,
        *,
        verify: bool = True,
        max_record_bytes: int = MAX_RECORD_BYTES,
    ) -> None:
        super().__init__(source, reading_codec(verify), max_record_bytes=max_record_bytes)
