"""A sink that passes its records on to another as one gzip or zlib stream."""

from __future__ import annotations

from asynclog._core.records import Chunk
from asynclog._core.sink import Sink, SinkWrapper
from asynclog._formats.compression import Compressor


class CompressingSink(SinkWrapper):
    """Owns the compressor and its unstored output.

    Each chunk is flushed, so all that is stored can be decoded. No record of a chunk counts as
    stored until all of them are.
    """

    def __init__(self, inner: Sink, compression: str) -> None:
        super().__init__(inner)
        self.is_local = False  # compressing is no light work
        self._compression = compression
        self._compressor: Compressor | None = Compressor(compression)
        self._unstored: Chunk | None = None
        self._unstored_end: Chunk | None = None
        self._has_begun = self._is_aborted = False

    def open(self) -> None:
        self.inner.open()
        self._has_begun = True

    def check(self) -> None:
        self.open()

    def write(self, chunk: Chunk) -> None:
        if self._compressor is None:  # a record after the exit hook starts a second stream
            self._store_end()
            self._compressor = Compressor(self._compression)
        if self._unstored is None:  # a retry brings a chunk that the compressor has already taken
            pieces, position = [], 0
            while piece := chunk.slice_at(position):
                pieces.append(self._compressor.compress(piece))
                position += len(piece)
            self._unstored = Chunk(b"".join([*pieces, self._compressor.flush()]))
        self.inner.write(self._unstored)
        self._unstored, self._has_begun = None, True

    def release(self) -> None:
        self._store_end()
        self.inner.release()

    def close(self) -> None:
        try:
            self._store_end()
        finally:
            self.inner.close()

    def abort(self) -> str:
        self._is_aborted = True
        return self.inner.abort()

    def _store_end(self) -> None:
        # With records lost, the file must not pass for complete.
        if self._is_aborted or self._unstored or not self._has_begun:
            return
        if self._compressor is not None:
            self._unstored_end, self._compressor = Chunk(self._compressor.finish()), None
        if self._unstored_end is not None:
            self.inner.write(self._unstored_end)
            self._unstored_end = None
