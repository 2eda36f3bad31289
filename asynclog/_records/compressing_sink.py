"""A sink that passes its records on to another as one gzip or zlib stream."""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any

from asynclog._framing.compression import Compressor
from asynclog._records import lifecycle
from asynclog._records.sink import Sink


class _FromInner:
    """An attribute that lives on the inner sink, where another thread may be changing it."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, sink: CompressingSink, _: type) -> Any:
        return getattr(sink.inner, self._name)

    def __set__(self, sink: CompressingSink, value: object) -> None:
        setattr(sink.inner, self._name, value)


class CompressingSink(Sink):
    """Each chunk is flushed, so all that is stored can be decoded.

    `taken` stays 0: no record of a chunk counts as stored until all of them are.
    """

    name: Any = _FromInner()
    path: Any = _FromInner()
    notices: Any = _FromInner()
    progress_at: Any = _FromInner()
    exiting: Any = _FromInner()

    def __init__(self, inner: Sink, compression: str) -> None:
        self.inner = inner
        super().__init__(inner.name)
        self._compression = compression
        self._compressor: Compressor | None = Compressor(compression)
        self._unstored_chunk = self._unstored_end = b""
        self._has_begun = self._is_abandoned = False

    def prepare(self) -> None:
        self.inner.prepare()
        self._has_begun = True

    def write(self, chunk: bytes) -> None:
        if self._compressor is None:  # a record after the exit hook starts a second stream
            self._store_end()
            self._compressor = Compressor(self._compression)
        # A retry brings the same chunk, which the compressor has already taken.
        if not self._unstored_chunk:
            self._unstored_chunk = self._compressor.compress(chunk) + self._compressor.flush()
        self.inner.write(self._unstored_chunk)
        self._unstored_chunk, self._has_begun = b"", True

    def _store_end(self) -> None:
        # With records lost, the file must not pass for complete.
        if self._is_abandoned or self._unstored_chunk or not self._has_begun:
            return
        if self._compressor is not None:
            self._unstored_end, self._compressor = self._compressor.finish(), None
        if self._unstored_end:
            self.inner.write(self._unstored_end)
            self._unstored_end = b""

    def before_exit(self) -> Future[None] | None:
        if lifecycle.last_hook_ran:
            self._store_end()
        return self.inner.before_exit()

    def close(self) -> None:
        try:
            self._store_end()
        finally:
            self.inner.close()

    def sync(self) -> None:
        self.inner.sync()

    def is_lasting(self, error: OSError) -> bool:
        return self.inner.is_lasting(error)

    def first_call(self) -> None:
        self.inner.first_call()

    def abandon(self) -> str:
        self._is_abandoned = True
        return self.inner.abandon()

    def for_child(self) -> Sink | None:
        self.inner.for_child()
        return None
