"""Sinks for a caller's stream, which the caller also closes, and for compression."""

from __future__ import annotations

import abc
import asyncio
import concurrent.futures
import contextlib
import errno
import inspect
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from time import monotonic
from typing import Any

from asynclog._core.records import Chunk
from asynclog._core.sink import Sink
from asynclog._core.worker import Exit, is_our_thread
from asynclog._formats.compression import Compressor
from asynclog._io.durability import fsync
from asynclog._io.streams import StreamOutput, as_os_error, bytes_taken, check_binary_stream
from asynclog.errors import InvalidValueError

_LOOP_CHECK_SECONDS = 0.1


class StreamSink(Sink):
    """After an error the stream is never written again: nobody knows how much it took.

    It does not advance a chunk: nothing counts as stored until the stream is flushed.
    """

    def __init__(self, stream: Any, preamble: Callable[[], bytes] = bytes) -> None:
        super().__init__()
        check_binary_stream(stream)
        self._stream = stream
        self._preamble = preamble
        self._failure: OSError | None = None
        self.on_written: Callable[[bytes | memoryview], None] = lambda _: None  # on the worker

    @property
    def name(self) -> str:
        return f"the {type(self._stream).__name__} stream"

    def open(self) -> None:
        self.write(Chunk())

    def write(self, chunk: Chunk) -> None:
        if self._failure is not None:
            raise self._failure.with_traceback(None)
        try:
            self._send(self._pieces(chunk))
        except BaseException as error:
            self._failure = as_os_error(error)
            self.status.has_failed_for_good = True
            raise self._failure from self._failure.__cause__
        for buffer in chunk.buffers:
            self.on_written(buffer)

    def sync(self) -> None:
        try:
            descriptor = self._stream.fileno()
        except (AttributeError, io.UnsupportedOperation):
            return
        fsync(descriptor)

    @abc.abstractmethod
    def _send(self, pieces: Iterator[bytes]) -> None:
        """Write the pieces, and flush the stream."""

    def _pieces(self, chunk: Chunk) -> Iterator[bytes]:
        start, position = self._preamble(), 0
        self._preamble = bytes
        while piece := start + chunk.slice_at(position):
            yield piece
            start, position = b"", position + len(piece) - len(start)
            self.status.progress_at = monotonic()


class BlockingStreamSink(StreamSink):
    """A binary file, or any object with a blocking `write`."""

    def __init__(self, stream: Any, preamble: Callable[[], bytes] = bytes) -> None:
        super().__init__(stream, preamble)
        self._output = StreamOutput(stream)

    def _send(self, pieces: Iterator[bytes]) -> None:
        for piece in pieces:
            self._output.unwritten = piece
            self._output.write_out(flush=False)
        self._output.write_out(flush=True)


class AsyncStreamSink(StreamSink):
    """An aiofiles file, an `asyncio.StreamWriter`, or any object with an async `write`.

    The worker encodes; the stream itself is only touched on its own loop.
    """

    needs_loop = True

    def __init__(self, stream: Any, preamble: Callable[[], bytes] = bytes) -> None:
        super().__init__(stream, preamble)
        if isinstance(stream, io.IOBase):
            raise InvalidValueError(
                f"{self.name} would block the event loop; open it with aiofiles, or pass a path"
            )
        self._loop: asyncio.AbstractEventLoop | None = None  # set before the worker is first called
        self._task: asyncio.Task[None] | None = None  # set and cancelled on that loop
        self.on_first_call()

    def on_first_call(self) -> None:
        if self._loop is None:
            with contextlib.suppress(RuntimeError):
                self._loop = asyncio.get_running_loop()

    def abort(self) -> str:
        if self._loop is not None and self._task is not None:
            with contextlib.suppress(RuntimeError):  # a closed loop runs nothing anyway
                self._loop.call_soon_threadsafe(self._task.cancel)
        return ""

    def _send(self, pieces: Iterator[bytes]) -> None:
        loop = self._live_loop()
        if not is_our_thread():  # the loop would wait for itself
            raise OSError(errno.EAGAIN, "no thread could be started for the writer")
        ended: concurrent.futures.Future[asyncio.Task[None]] = concurrent.futures.Future()

        def start() -> None:
            self._task = loop.create_task(self._send_on_loop(pieces))
            self._task.add_done_callback(ended.set_result)

        loop.call_soon_threadsafe(start)
        while not concurrent.futures.wait([ended], _LOOP_CHECK_SECONDS).done:
            if not ended.done():
                self._live_loop()
        if ended.result().cancelled():
            raise OSError(errno.ECANCELED, "the write to the stream was cancelled")
        ended.result().result()

    def _live_loop(self) -> asyncio.AbstractEventLoop:
        loop = self._loop
        if loop is None or loop.is_closed() or (Exit.has_begun and not loop.is_running()):
            raise OSError(errno.EPIPE, "the stream's event loop has ended")
        return loop

    async def _send_on_loop(self, pieces: Iterator[bytes]) -> None:
        stream = self._stream
        for piece in pieces:
            while piece:
                # A StreamWriter on a lost connection takes bytes and throws them away.
                if hasattr(stream, "is_closing") and stream.is_closing():
                    raise ConnectionResetError(errno.ECONNRESET, "the connection is closed")
                result = await _maybe_await(stream.write(piece))
                if hasattr(stream, "drain"):
                    await _maybe_await(stream.drain())
                piece = piece[bytes_taken(stream, result, len(piece)) :]
        if hasattr(stream, "flush"):
            await _maybe_await(stream.flush())


async def _maybe_await(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


class CompressingSink(Sink):
    """Passes records on to a file's or a stream's sink as one gzip or zlib stream.

    Each chunk is flushed, so all that is stored can be decoded. No record of a chunk counts as
    stored until all of them are.
    """

    def __init__(self, inner: Sink, compression: str) -> None:
        super().__init__(inner.status)
        self.inner = inner
        self.needs_loop = inner.needs_loop
        self._compression = compression
        self._compressor: Compressor | None = Compressor(compression)
        self._unstored: Chunk | None = None
        self._unstored_end: Chunk | None = None
        self._has_begun = False
        self._is_aborted = False  # only ever set, by any thread

    @property
    def path(self) -> Path | None:
        return self.inner.path

    @property
    def name(self) -> str:
        return self.inner.name

    def open(self) -> None:
        self.inner.open()
        self._has_begun = True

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

    def sync(self) -> None:
        self.inner.sync()

    def deliver(self, *, is_final: bool) -> concurrent.futures.Future[None] | None:
        return self.inner.deliver(is_final=is_final)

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

    def on_first_call(self) -> None:
        self.inner.on_first_call()

    def disown(self) -> None:
        self.inner.disown()

    def _store_end(self) -> None:
        # With records lost, the file must not pass for complete.
        if self._is_aborted or self._unstored or not self._has_begun:
            return
        if self._compressor is not None:
            self._unstored_end, self._compressor = Chunk(self._compressor.finish()), None
        if self._unstored_end is not None:
            self.inner.write(self._unstored_end)
            self._unstored_end = None
