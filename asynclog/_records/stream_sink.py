"""Streams that belong to the caller, who also closes them."""

from __future__ import annotations

import abc
import asyncio
import concurrent.futures
import contextlib
import errno
import inspect
import io
import time
from collections.abc import Callable
from typing import Any

from asynclog._records.lifecycle import is_our_thread
from asynclog._records.sink import SLICE_BYTES, Sink, as_os_error, fsync
from asynclog.errors import InvalidValueError

_LOOP_CHECK_SECONDS = 0.1


class _StreamSink(Sink):
    """A stream that has failed stays failed: nobody knows how much of the last write it took."""

    def __init__(self, stream: Any, preamble: Callable[[], bytes] = bytes) -> None:
        super().__init__(f"the {type(stream).__name__} stream")
        if not callable(getattr(stream, "write", None)):
            raise InvalidValueError(f"{stream!r} is not a stream: it has no write method")
        if isinstance(stream, io.TextIOBase) or isinstance(getattr(stream, "encoding", 0), str):
            raise InvalidValueError(f"{self.name} takes text; open it in binary mode")
        self._stream = stream
        self._preamble = preamble
        self._sent = 0  # not `taken`: nothing counts as stored until the stream is flushed
        self._failure: OSError | None = None

    def prepare(self) -> None:
        self.write(b"")

    def write(self, chunk: bytes) -> None:
        if self._failure is not None:
            raise self._failure.with_traceback(None)
        try:
            self._send(self._preamble() + chunk)
        except Exception as error:
            self._failure = as_os_error(error)
            raise self._failure from self._failure.__cause__
        self._preamble = bytes
        self._sent = 0

    def sync(self) -> None:
        try:
            descriptor = self._stream.fileno()
        except (AttributeError, io.UnsupportedOperation):
            return
        fsync(descriptor)

    def is_lasting(self, error: OSError) -> bool:
        return True

    @abc.abstractmethod
    def _send(self, data: bytes) -> None: ...

    def _note_written(self, result: Any, piece: bytes) -> None:
        """Raw streams return how much they took; others take it all."""
        count = (
            result if type(result) is int or isinstance(self._stream, io.RawIOBase) else len(piece)
        )
        if not count:
            raise OSError(errno.EIO, "the stream took no bytes")
        self._sent += count
        self.progress_at = time.monotonic()


class BlockingStreamSink(_StreamSink):
    """A binary file, or any object with a blocking `write`."""

    def __init__(self, stream: Any, preamble: Callable[[], bytes] = bytes) -> None:
        super().__init__(stream, preamble)
        if inspect.iscoroutinefunction(stream.write) or hasattr(stream, "drain"):
            raise InvalidValueError(f"{self.name} is asynchronous; use the async writer")

    def _send(self, data: bytes) -> None:
        while piece := data[self._sent : self._sent + SLICE_BYTES]:
            self._note_written(self._stream.write(piece), piece)
        if hasattr(self._stream, "flush"):
            self._stream.flush()


class AsyncStreamSink(_StreamSink):
    """An aiofiles file, an `asyncio.StreamWriter`, or any object with an async `write`.

    The worker encodes; the stream itself is only touched on its own loop.
    """

    def __init__(self, stream: Any, preamble: Callable[[], bytes] = bytes) -> None:
        super().__init__(stream, preamble)
        if isinstance(stream, io.IOBase):
            raise InvalidValueError(
                f"{self.name} would block the event loop; open it with aiofiles, or pass a path"
            )
        self._loop: asyncio.AbstractEventLoop | None = None
        self._task: asyncio.Task[None] | None = None
        self.first_call()

    def first_call(self) -> None:
        if self._loop is None:
            with contextlib.suppress(RuntimeError):
                self._loop = asyncio.get_running_loop()

    def abandon(self) -> str:
        if self._loop is not None and self._task is not None:
            with contextlib.suppress(RuntimeError):  # a closed loop runs nothing anyway
                self._loop.call_soon_threadsafe(self._task.cancel)
        return ""

    def _send(self, data: bytes) -> None:
        loop = self._live_loop()
        if not is_our_thread():  # the loop would wait for itself
            raise OSError(errno.EAGAIN, "no thread could be started for the writer")
        ended: concurrent.futures.Future[asyncio.Task[None]] = concurrent.futures.Future()

        def start() -> None:
            self._task = loop.create_task(self._send_on_loop(data))
            self._task.add_done_callback(ended.set_result)

        loop.call_soon_threadsafe(start)
        while not concurrent.futures.wait([ended], _LOOP_CHECK_SECONDS).done:
            if not ended.done():
                self._live_loop()
        if ended.result().cancelled():
            raise OSError(errno.ECANCELED, "the write to the stream was cancelled")
        if (error := ended.result().exception()) is not None:
            raise as_os_error(error)  # even SystemExit, which would end the worker

    def _live_loop(self) -> asyncio.AbstractEventLoop:
        loop = self._loop
        if loop is None or loop.is_closed() or (self.exiting and not loop.is_running()):
            raise OSError(errno.EPIPE, "the stream's event loop has ended")
        return loop

    async def _send_on_loop(self, data: bytes) -> None:
        stream = self._stream
        while piece := data[self._sent : self._sent + SLICE_BYTES]:
            # A StreamWriter on a lost connection takes bytes and throws them away.
            if hasattr(stream, "is_closing") and stream.is_closing():
                raise ConnectionResetError(errno.ECONNRESET, "the connection is closed")
            result = await _maybe_await(stream.write(piece))
            if hasattr(stream, "drain"):
                await _maybe_await(stream.drain())
            self._note_written(result, piece)
        if hasattr(stream, "flush"):
            await _maybe_await(stream.flush())


async def _maybe_await(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result
