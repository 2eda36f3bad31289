"""Reading a TFRecord file in order."""

from __future__ import annotations

from collections.abc import Iterator

from asynclog._formats.codec import MAX_RECORD_BYTES, Codec, RecordDecoder
from asynclog._formats.tfrecord import TFRECORD, TFRecordCodec
from asynclog._io.sources import ByteSource, Source
from asynclog._io.streams import ClosedOnExit
from asynclog._util.typing import Self
from asynclog.errors import InvalidValueError


class _UnverifiedCodec(TFRecordCodec):
    """A pickled `IndexedRecords` names this class, so it keeps its name and its module."""

    verifies_payloads = False


def reading_codec(verify: bool) -> Codec:
    """The codec checks lengths either way: a wrong one would garble every record after it."""
    return TFRECORD if verify else _UnverifiedCodec()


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
