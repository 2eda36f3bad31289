"""The record writers, bound to the TFRecord codec."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from asynclog._formats.codec import check_payload_size
from asynclog._formats.tfrecord import TFRECORD
from asynclog._io.plain_writer import PlainRecordWriter, as_bytes
from asynclog._io.sources import StrPath
from asynclog._io.streams import Writable
from asynclog._io.urls import local_path
from asynclog._writer.async_writer import AsyncWriter
from asynclog._writer.compression import CompressingSink
from asynclog._writer.config import RecordWriterConfig, WriterSettings, combine
from asynclog._writer.file import FileSink
from asynclog._writer.handle import Handle
from asynclog._writer.sink import Sink
from asynclog._writer.streams import AsyncStreamSink

if TYPE_CHECKING:
    from typing_extensions import Unpack

Compression = Literal["gzip", "zlib", "GZIP", "ZLIB"]


class RecordWriter(PlainRecordWriter):
    """Writes to a path, which it empties, or to a binary stream, which stays the caller's to close.

    It buffers, has no thread of its own, and is safe from any thread.
    """

    def __init__(
        self, target: StrPath | Writable, *, compression: Compression | None = None
    ) -> None:
        super().__init__(target, TFRECORD, compression=compression)


class AsyncRecordWriter(AsyncWriter):
    """`RecordWriter` for asyncio, to a path or an async stream.

    Framing, compression and files are handled on a thread of its own. `settings` are those of the
    event writer's queue, and so are the promises.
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
        if isinstance(payload, bytes | bytearray | memoryview):  # before the copy
            check_payload_size(TFRECORD, memoryview(payload).nbytes)
        await self._handle.put(as_bytes(payload, "a record"))

    async def close(self) -> None:
        """Store what is pending and let go of the file. Closing twice is fine.

        If it is cancelled, closing goes on in the background.
        """
        # An empty dataset is a file too, and must replace an older one.
        await self._handle.close(make_file=self._has_file and self.path is None)
