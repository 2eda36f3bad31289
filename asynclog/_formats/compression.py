"""Whole-file compression, done and undone piece by piece so that memory stays bounded."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Generator, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

from asynclog._formats.signatures import HEAD_BYTES, Compression, detect_compression
from asynclog._formats.tfrecord import HEADER_BYTES
from asynclog.errors import CorruptDataError, InvalidValueError, TruncatedDataError

# ISA-L deflates many times faster than zlib, where it is installed.
if TYPE_CHECKING:
    fast_zlib = zlib
else:
    try:
        from isal import isal_zlib as fast_zlib
    except ImportError:
        fast_zlib = zlib

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}

_INPUT_BYTES = 64 << 10  # bounds the copying of unread input, and the slow retry after damage
_OUTPUT_BYTES = 1 << 20  # the most that one step inflates, however well the data compresses


class Compressor:
    """Makes one gzip or zlib stream."""

    def __init__(self, compression: str) -> None:
        window_bits = _WINDOW_BITS.get(str(compression).lower())
        if window_bits is None:
            raise InvalidValueError(
                f"compression must be 'gzip', 'zlib' or None, got {compression!r}"
            )
        self._state = fast_zlib.compressobj(wbits=window_bits)
        self._holds_input = False

    def compress(self, data: bytes | memoryview) -> bytes:
        self._holds_input |= bool(data)
        return self._state.compress(data)

    def flush(self) -> bytes:
        """The output that makes all input so far decodable."""
        held, self._holds_input = self._holds_input, False
        return self._state.flush(zlib.Z_SYNC_FLUSH) if held else b""

    def finish(self) -> bytes:
        return self._state.flush()


class AutoDecompressor:
    """Takes a file in chunks of any size, and inflates it if its first bytes say it is compressed.

    A file of several joined streams is read to the end of the last.
    """

    def __init__(self, path: str) -> None:
        self.compression: Compression | None = None
        self._path = path
        self._head: bytes | None = b""  # the first bytes, until there are enough to recognise
        self._stream: _DeflateStream | _XzStream | None = None  # None between streams
        self._position = 0

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The content of `chunk`, in pieces that are not empty. An empty chunk ends the file."""
        if self._head is not None:
            self._head += chunk
            if chunk and len(self._head) < HEADER_BYTES:
                return
            chunk, self._head = self._head, None
            self.compression = detect_compression(chunk[:HEAD_BYTES])
        if self.compression is None:
            if chunk:
                yield chunk
            return
        for start in range(0, len(chunk), _INPUT_BYTES):
            data = chunk[start : start + _INPUT_BYTES]
            self._position += len(data)
            yield from filter(None, self._inflate(data, self.compression))

    def feed_all(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The content of a whole file, given as chunks that are not empty."""
        for chunk in chain(chunks, [b""]):
            yield from self.feed(chunk)
        self.finish()

    def finish(self) -> None:
        """Raise `TruncatedDataError` if the file has ended inside a compressed stream."""
        if self._stream is not None:
            raise TruncatedDataError(
                f"the {self.compression} stream has no end: the file is cut or still open",
                self._path,
                self._position,
            )

    def _inflate(self, data: bytes, compression: Compression) -> Iterator[bytes]:
        while data:
            if self._stream is None:
                data = data.lstrip(b"\0")  # zeros may pad the space after a stream
                if not data:
                    return
                self._stream = _XzStream() if compression == "xz" else _DeflateStream(compression)
            try:
                rest = yield from self._stream.inflate(data)
            except _Damage as damage:
                raise CorruptDataError(
                    f"damaged {compression} data at or before this offset: {damage.cause}",
                    self._path,
                    self._position - damage.bytes_from_end,
                ) from None
            if rest is None:
                return
            self._stream, data = None, rest


class _Damage(Exception):
    """A decompressor's error, and how far before the end of its input it was found."""

    def __init__(self, cause: Exception, bytes_from_end: int) -> None:
        self.cause = cause
        self.bytes_from_end = bytes_from_end


class _DeflateStream:
    """Uses the standard zlib: ISA-L cannot copy its state, which the retry after damage needs."""

    def __init__(self, compression: Compression) -> None:
        self._state = zlib.decompressobj(_WINDOW_BITS[compression])

    def inflate(self, data: bytes) -> Generator[bytes, None, bytes | None]:
        """Yield the output. Return what follows the stream, or None if it goes on."""
        while True:
            before = self._state.copy()
            try:
                output = self._state.decompress(data, _OUTPUT_BYTES)
            except zlib.error as error:
                # The failed call discarded the good output before the damage. Get it back.
                position = 0
                with contextlib.suppress(zlib.error):
                    for position in range(len(data)):
                        yield before.decompress(data[position : position + 1])
                raise _Damage(error, len(data) - position) from None
            yield output
            if self._state.eof:
                return self._state.unused_data
            data = self._state.unconsumed_tail
            if not data and len(output) < _OUTPUT_BYTES:
                return None


class _XzStream:
    """Inflates one xz stream."""

    def __init__(self) -> None:
        import lzma  # some builds of Python lack it

        self._state = lzma.LZMADecompressor(lzma.FORMAT_XZ)
        self._error = lzma.LZMAError

    def inflate(self, data: bytes) -> Generator[bytes, None, bytes | None]:
        """Yield the output. Return what follows the stream, or None if it goes on."""
        try:
            yield self._state.decompress(data, _OUTPUT_BYTES)
            while not self._state.eof and not self._state.needs_input:
                yield self._state.decompress(b"", _OUTPUT_BYTES)
        except self._error as error:
            raise _Damage(error, 0) from None
        return self._state.unused_data if self._state.eof else None
