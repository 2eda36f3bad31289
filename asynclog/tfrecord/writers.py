"""The two writers of TFRecord files."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Literal

from typing_extensions import Unpack

from asynclog._core.config import RecordWriterConfig, WriterSettings, combine
from asynclog._core.files import FileSink
from asynclog._core.handle import AsyncWriter, Handle
from asynclog._core.sink import Sink
from asynclog._core.streams import AsyncStreamSink, CompressingSink
from asynclog._formats.codec import as_bytes, check_payload_size, frame
from asynclog._formats.tfrecord import TFRECORD
from asynclog._io.streams import BufferedOutput, ClosedOnExit, StrPath, Writable, close_if_forgotten
from asynclog._io.urls import local_path

Compression = Literal["gzip", "zlib", "GZIP", "ZLIB"]


class RecordWriter(ClosedOnExit):
    """Writes a TFRecord file through a buffer, on the caller's own thread.

    It is safe from any thread: records land whole and in call order.

    Args:
        target: A local path, which is created or emptied at once; or a binary stream, which
            stays the caller's to close.
        compression: `"gzip"`, `"zlib"` or None. The file's name plays no part.

    Raises:
        InvalidValueError: The target is a URL, a text stream or an async stream, or the
            compression is unknown.
        OSError: The path cannot be opened.
    """

    def __init__(
        self, target: StrPath | Writable, *, compression: Compression | None = None
    ) -> None:
        self._output = BufferedOutput(target, compression)
        # Reentrant, because on Python 3.14 Ctrl-C can leave a lock held, and `close` comes next.
        self._lock = threading.RLock()
        close_if_forgotten(self, self._output.close)

    def write(self, payload: bytes | bytearray | memoryview) -> None:
        """Add one record to the buffer, and write the buffer out if it is full.

        Args:
            payload: The record's content, of under 2 GiB.

        Raises:
            InvalidValueError: The payload is not bytes, or is too large; nothing was written.
            WriteError: Storage is failing. The record is kept; do not write it again.
            WriterClosedError: The writer is closed, or was opened by another process.
        """
        record = frame(TFRECORD, payload)
        with self._lock:
            if self._output.add(record):
                self._output.spill()

    def flush(self, *, durable: bool = False) -> None:
        """Hand every record so far to the operating system, readable even if compressed.

        Args:
            durable: Also make the records in a path or an open file safe from a power loss.

        Raises:
            WriteError: Storage is failing. The records are kept for the next attempt.
            WriterClosedError: The writer is closed, or was opened by another process.
        """
        with self._lock:
            self._output.flush()
            if durable:
                self._output.sync()

    def close(self) -> None:
        """Write what is buffered and let go of the file. Closing twice is fine.

        Raises:
            WriteError: Storage is failing. The message says how many bytes were lost.
        """
        with self._lock:
            self._output.close()


class AsyncRecordWriter(AsyncWriter):
    """`RecordWriter` for asyncio. Framing, compression and files are handled on its own thread.

    It has the event writer's queue, and makes the same promises.

    Args:
        target: A local path, which is created or emptied at the first write or by `close`; or an
            async stream, which stays the caller's to close.
        compression: `"gzip"`, `"zlib"` or None. The file's name plays no part.
        **settings: `auto_flush`, `flush_interval`, `fsync_interval`, `max_pending_bytes`,
            `on_full`, `on_error`, `close_timeout` and `inline`, as in `EventWriterConfig`.

    Raises:
        InvalidValueError: The target is a URL or no async stream, or a setting is wrong.
    """

    def __init__(
        self,
        target: StrPath | Writable,
        *,
        compression: Compression | None = None,
        **settings: Unpack[WriterSettings],
    ) -> None:
        sink: Sink
        if not isinstance(target, str | os.PathLike):
            sink = AsyncStreamSink(target)
        else:
            sink = FileSink(Path(local_path(target)).absolute())
        self._has_file = isinstance(sink, FileSink)
        if compression:
            sink = CompressingSink(sink, compression)
        self._handle = Handle(sink, combine(RecordWriterConfig, None, settings))

    async def write(self, payload: bytes | bytearray | memoryview) -> None:
        """Write one record. If this is cancelled, the record is wholly written or wholly absent.

        Args:
            payload: The record's content, of under 2 GiB.

        Raises:
            InvalidValueError: The payload is not bytes, or is too large; nothing was written.
            WriteError: Storage is failing. The record is still queued; do not send it again.
            QueueFullError: Storage is failing and the queue is full; nothing was written.
            WriterClosedError: The writer is closed.
        """
        if isinstance(payload, bytes | bytearray | memoryview):  # refuse before copying
            check_payload_size(TFRECORD, memoryview(payload).nbytes)
        await self._handle.put(as_bytes(payload, "a record"))

    async def close(self) -> None:
        """Store what is pending and let go of the file. Closing twice is fine.

        If it is cancelled, closing goes on in the background.

        Raises:
            WriteError: Storage made no progress for `close_timeout`, or failed for good. The
                message says how many records were lost.
        """
        # An empty dataset is a file too, and must replace an older one.
        await self._handle.close(make_file=self._has_file and self.path is None)
