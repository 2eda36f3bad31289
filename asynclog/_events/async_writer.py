"""The event writer for asyncio."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import TYPE_CHECKING, Any

from asynclog._events.config import EventWriterConfig, EventWriterSettings
from asynclog._events.encoder import reading_input
from asynclog._events.log import EventLog
from asynclog._events.meta import Step
from asynclog._events.methods import WriteMethods
from asynclog._events.naming import Naming
from asynclog._events.sync_writer import NoWaitWriter
from asynclog._io.urls import Location
from asynclog._writer.async_writer import AsyncWriter
from asynclog._writer.config import combine
from asynclog._writer.records import Record
from asynclog._writer.streams import AsyncStreamSink
from asynclog._writer.waiting import burst

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Awaited = Coroutine[Any, Any, None]


class AsyncEventWriter(AsyncWriter, WriteMethods[Awaited]):
    """Writes TensorBoard events without ever blocking the event loop.

    `logdir` is a path or an fsspec URL. The constructor does no I/O: the file is made at the first
    write, and `async with` reports an unusable directory at once. The writer belongs to no loop
    and is safe from any thread.

    A write that is cancelled is wholly written or wholly absent.
    """

    _handle: EventLog

    def __init__(
        self,
        logdir: Location,
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> None:
        config = combine(EventWriterConfig, config, settings)
        self._handle = EventLog.in_directory(logdir, Naming(), config)

    @classmethod
    async def create(
        cls,
        path: Location,
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> Self:
        """Write to exactly this file. Raises `FileExistsError` rather than overwrite data."""
        log = EventLog.at_path(path, combine(EventWriterConfig, config, settings))
        await log.start(make_file=True)
        return cls._on(log)

    @classmethod
    async def from_prefix(
        cls,
        prefix: Location,
        suffix: str = "",
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> Self:
        """Write to `<prefix>.out.tfevents.<microseconds>.<host><suffix>`, making directories."""
        log = EventLog.from_prefix(prefix, suffix, combine(EventWriterConfig, config, settings))
        await log.start(make_file=True)
        return cls._on(log)

    @classmethod
    def from_writer(
        cls,
        stream: Any,
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> Self:
        """Write to an aiofiles file, an `asyncio.StreamWriter`, or anything with an async `write`.

        The writer is tied to the stream's loop, and the stream stays the caller's to close.
        """
        config = combine(EventWriterConfig, config, settings)
        return cls._on(EventLog.on_stream(stream, AsyncStreamSink, config))

    @property
    def nowait(self) -> NoWaitWriter:
        """The same `write_*` methods for sync callbacks: they queue and return."""
        return NoWaitWriter._on(self._handle)

    async def write_scalar(self, tag: str, step: Step, value: Any) -> None:
        """Write one number, stored as a float32."""
        log = self._handle
        if log.enabled:
            payload = log.encoder.scalar(tag, step, value)
            if log.warnings.pending or not log.offer(payload):
                await log.put(payload)
            elif monotonic() > burst.ends_at:
                await log.yield_to_loop()

    async def _write(self, make_record: Callable[[], Record | None]) -> None:
        log = self._handle
        if log.enabled:
            with reading_input():
                record = make_record()
            if record is None:
                log.check_open()
            else:
                await log.put(record)


def _as_coroutine_function(method: Callable[..., Awaited]) -> Callable[..., Awaited]:
    @functools.wraps(method)
    async def write(*args: Any, **kwargs: Any) -> None:
        await method(*args, **kwargs)

    return write


# The inherited methods return coroutines. Mocks and frameworks look for `async def` itself.
for _name, _method in vars(WriteMethods).items():
    if _name.startswith("write_") and _name not in vars(AsyncEventWriter):
        setattr(AsyncEventWriter, _name, _as_coroutine_function(_method))
