"""Reading a TFRecord file in order, without blocking the event loop.

Reading goes through aiofiles or the caller's stream, and decoding through the loop's executor.
One task at a time fetches the next batch, and it belongs to the reader, not to whoever waits for
it: so a cancelled wait loses no record, and tasks that share a reader get each record once.
"""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import io
import os
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Iterator
from typing import Any, Protocol, TypeAlias

import aiofiles
from typing_extensions import Self

from asynclog._formats.codec import MAX_RECORD_BYTES, Codec, RecordDecoder
from asynclog._formats.tfrecord import reading_codec
from asynclog._io.sources import CHUNK_BYTES, check_chunk, file_size
from asynclog._io.streams import StrPath, stream_name
from asynclog._io.urls import local_path
from asynclog.errors import InvalidValueError

# Decoding holds the GIL, so a batch of small records is cut short to give the loop its turn.
_BATCH_RECORDS = 2048


class AsyncReadable(Protocol):
    """A binary stream whose `read` is awaited."""

    def read(self, size: int, /) -> Awaitable[bytes]: ...


AsyncSource: TypeAlias = StrPath | AsyncReadable | AsyncIterable[bytes]


class AsyncRecordReader:
    """`RecordReader` for `async for`. It never blocks the event loop.

    Cancelling a wait for a record loses nothing, and tasks that share a reader get each record
    once. A reader that has failed raises the same error again.

    Args:
        source: A local path, which is opened by `async with` or the first read, and closed at the
            end, on an error or by `close`. Or an object with an async `read(size)`, or an async
            iterable of bytes; these stay the caller's to close.
        verify: False skips the checksums of payloads. Those of lengths are always checked.
        max_record_bytes: The most that compressed data may inflate to for one record.

    Raises:
        InvalidValueError: The source is a URL or a blocking stream.
        OSError: On entry or the first read: the path cannot be opened.
        CorruptDataError: While iterating, after the good records: the data is damaged or in
            another format. For a cut file it is the subclass `TruncatedDataError`.
    """

    def __init__(
        self, source: AsyncSource, *, verify: bool = True, max_record_bytes: int = MAX_RECORD_BYTES
    ) -> None:
        if isinstance(source, str | os.PathLike):
            self._name = source = local_path(source)
        elif isinstance(source, io.IOBase) or not (
            hasattr(source, "read") or isinstance(source, AsyncIterable)
        ):
            raise InvalidValueError(
                f"expected a path or an async stream, got {type(source).__name__}"
            )
        else:
            self._name = stream_name(source)
        self._ready: deque[bytes] = deque()
        self._batches = _read_batches(source, self._name, reading_codec(verify), max_record_bytes)
        self._fetching: asyncio.Task[None] | None = None
        self._ended = False
        self._failure: BaseException | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        """Suspends only between batches."""
        while not self._ready:
            if self._failure is not None:
                raise self._failure
            if self._ended:
                raise StopAsyncIteration
            await self._wait_for_batch()
        return self._ready.popleft()

    async def _wait_for_batch(self) -> None:
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        await asyncio.wait([self._fetching])  # cancelling `wait` leaves the task running

    async def _fetch(self) -> None:
        try:
            self._ready.extend(await anext(self._batches))
        except StopAsyncIteration:
            self._ended = True
        except Exception as error:
            self._failure = error
        except asyncio.CancelledError:
            self._failure = self._failure or InvalidValueError(
                f"reading {self._name} was interrupted"
            )
            raise

    async def close(self) -> None:
        """Stop reading and let go of the file. Closing twice is fine.

        If it is cancelled, the reader is closed all the same, and the file is released in the
        background.
        """
        self._failure = InvalidValueError(f"the reader of {self._name} is closed")
        self._ready.clear()
        if self._fetching is not None and self._fetching.cancel():
            await asyncio.wait([self._fetching])
        await self._batches.aclose()

    async def aclose(self) -> None:
        """The same as `close`."""
        await self.close()

    async def __aenter__(self) -> Self:
        if self._fetching is None and self._failure is None:
            await self._wait_for_batch()  # the first batch is empty: it only opens the source
        if self._failure is not None:
            raise self._failure
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def _read_batches(
    source: Any, name: str, codec: Codec, max_record_bytes: int
) -> AsyncGenerator[list[bytes], None]:
    descriptor, position = None, 0

    def unread() -> int | None:
        size = None if descriptor is None else file_size(descriptor)
        return None if size is None else size - position

    async with contextlib.AsyncExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            source = await stack.enter_async_context(aiofiles.open(source, "rb", buffering=0))
            descriptor = source.fileno()
        yield []
        decoder = RecordDecoder(codec, name, max_record_bytes, unread)
        chunks = await stack.enter_async_context(contextlib.aclosing(_chunks(source, name)))
        async for chunk in chunks:
            position += len(chunk)
            payloads, has_more = decoder.feed(chunk), True
            while has_more:
                batch: list[bytes] = []
                try:
                    has_more = await asyncio.to_thread(_fill, batch, payloads)
                except Exception:
                    yield batch  # the good records come before the error
                    raise
                yield batch


async def _chunks(source: Any, name: str) -> AsyncGenerator[bytes, None]:
    """The source's bytes, then one empty chunk."""
    if hasattr(source, "read"):
        while True:
            pending = source.read(CHUNK_BYTES)
            if not inspect.isawaitable(pending):
                raise InvalidValueError(f"{name}: read() is not async; use the sync reader")
            chunk = check_chunk(await pending, name)
            if not chunk:
                break
            yield chunk
    else:
        async for piece in source:
            chunk = check_chunk(piece, name)
            if chunk:
                yield chunk
    yield b""


def _fill(batch: list[bytes], payloads: Iterator[bytes]) -> bool:
    """Move payloads into `batch`, and return whether more may follow.

    A compressed chunk can inflate a thousandfold, so one chunk may take several batches.
    """
    size = 0
    for payload in payloads:
        batch.append(payload)
        size += len(payload)
        if size > 2 * CHUNK_BYTES or len(batch) == _BATCH_RECORDS:
            return True
    return False
