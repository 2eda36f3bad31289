"""The async record writer."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from asynclog._framing.codec import Codec, check_payload_size
from asynclog._records.config import WriterConfig
from asynclog._records.handle import RecordHandle
from asynclog._records.queue import WriterStats
from asynclog._records.sink import Sink
from asynclog.errors import InvalidValueError

if TYPE_CHECKING:
    from typing_extensions import Self


class AsyncWriter:
    """What every async writer does besides writing."""

    _handle: RecordHandle

    @property
    def path(self) -> Path | None:
        """The current file, or None before there is one."""
        return self._handle.pipeline.sink.path

    def stats(self) -> WriterStats:
        """How many records are written, dropped and pending, and how often storage has failed."""
        return self._handle.pipeline.queue.stats()

    async def flush(self, *, durable: bool = False) -> None:
        """Wait until every earlier call is stored; with `durable`, safe from a power loss too.

        Does not suspend when there is nothing to do. Cancelling it harms nothing.
        """
        await self._handle.request(self._handle.pipeline.sink.make_durable if durable else None)

    async def close(self) -> None:
        """Store what is pending and let go of the file. Closing twice is fine.

        If it is cancelled, closing goes on in the background.
        """
        await self._handle.close()

    async def aclose(self) -> None:
        """The same as `close`."""
        await self.close()

    async def __aenter__(self) -> Self:
        await self._handle.start(self._handle.pipeline.sink.prepare)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()


class AsyncRecordWriter(AsyncWriter):
    """Frames payloads with any codec and stores them in any sink, off the event loop."""

    def __init__(self, sink: Sink, codec: Codec, config: WriterConfig) -> None:
        self._handle = RecordHandle(sink, codec, config)

    async def write(self, payload: bytes | bytearray | memoryview) -> None:
        """Write one record. If this is cancelled, the record is wholly written or wholly absent."""
        try:
            size = memoryview(payload).nbytes
        except TypeError:
            raise InvalidValueError(f"a record is bytes, not {type(payload).__name__}") from None
        check_payload_size(self._handle.pipeline.codec, size)
        await self._handle.put(bytes(payload))
