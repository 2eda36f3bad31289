"""The record writers, bound to the TFRecord codec."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from asynclog._framing.sources import StrPath
from asynclog._framing.tfrecord import TFRECORD
from asynclog._framing.urls import local_path
from asynclog._records import writer
from asynclog._records.compressing_sink import CompressingSink
from asynclog._records.config import WriterConfig, WriterSettings, combine
from asynclog._records.file_sink import FileSink
from asynclog._records.plain_writer import PlainRecordWriter, Writable
from asynclog._records.sink import Sink
from asynclog._records.stream_sink import AsyncStreamSink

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


class AsyncRecordWriter(writer.AsyncRecordWriter):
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
            sink = FileSink(Path(local_path(target)).absolute(), overwrite=True)
        self._has_file = isinstance(sink, FileSink)
        if compression:
            sink = CompressingSink(sink, compression)
        super().__init__(sink, TFRECORD, combine(WriterConfig, None, settings))

    async def close(self) -> None:
        """Store what is pending and let go of the file. Closing twice is fine.

        If it is cancelled, closing goes on in the background.
        """
        try:
            if self._has_file and self.path is None and not self.stats().pending:
                # An empty dataset is a file too, and must replace an older one.
                await self._handle.request(self._handle.pipeline.sink.prepare)
        finally:
            await super().close()
