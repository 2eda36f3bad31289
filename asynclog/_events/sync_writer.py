"""The event writer for code that does not await."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, ClassVar

from asynclog._events.config import EventWriterConfig, EventWriterSettings
from asynclog._events.encoder import reading_input
from asynclog._events.log import EventLog
from asynclog._events.meta import Step
from asynclog._events.methods import WriteMethods
from asynclog._events.naming import Naming
from asynclog._io.urls import Location
from asynclog._writer.config import combine
from asynclog._writer.core import WriterStats
from asynclog._writer.records import Record
from asynclog._writer.streams import BlockingStreamSink

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class _PlainMethods(WriteMethods[None]):
    _waits: ClassVar[bool]

    def write_scalar(self, tag: str, step: Step, value: Any) -> None:
        """Write one number, stored as a float32."""
        log = self._handle
        if log.enabled:
            payload = log.encoder.scalar(tag, step, value)
            offer = log.offer if self._waits else log.offer_nowait
            if log.warnings.pending or not offer(payload):
                log.put_blocking(payload, wait=self._waits)
            elif monotonic() > log.yield_gil_at:
                log.yield_gil()

    def _write(self, make_record: Callable[[], Record | None]) -> None:
        log = self._handle
        if log.enabled:
            with reading_input():
                record = make_record()
            if record is None:
                log.check_open()
            else:
                log.put_blocking(record, wait=self._waits)


class NoWaitWriter(_PlainMethods):
    """`writer.nowait`: each call queues and returns.

    On a full queue it raises `QueueFullError`, or drops with `on_full="drop"`. It cannot wait to
    see whether storage is back, so it reports a storage failure as a warning.
    """

    _waits = False


class EventWriter(_PlainMethods):
    """The sync twin of `AsyncEventWriter`: a call blocks where that one suspends."""

    _waits = True

    def __init__(
        self,
        logdir: Location,
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> None:
        config = combine(EventWriterConfig, config, settings)
        self._handle = EventLog.in_directory(logdir, Naming(), config)

    @classmethod
    def create(
        cls,
        path: Location,
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> Self:
        """Write to exactly this file. Raises `FileExistsError` rather than overwrite data."""
        log = EventLog.at_path(path, combine(EventWriterConfig, config, settings))
        log.start_blocking(make_file=True)
        return cls._on(log)

    @classmethod
    def from_prefix(
        cls,
        prefix: Location,
        suffix: str = "",
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> Self:
        """Write to `<prefix>.out.tfevents.<microseconds>.<host><suffix>`, making directories."""
        log = EventLog.from_prefix(prefix, suffix, combine(EventWriterConfig, config, settings))
        log.start_blocking(make_file=True)
        return cls._on(log)

    @classmethod
    def from_writer(
        cls,
        stream: Any,
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> Self:
        """Write to a binary stream, from the writer's thread. It stays the caller's to close."""
        config = combine(EventWriterConfig, config, settings)
        return cls._on(EventLog.on_stream(stream, BlockingStreamSink, config))

    @property
    def nowait(self) -> NoWaitWriter:
        """The same `write_*` methods, which queue and return."""
        return NoWaitWriter._on(self._handle)

    @property
    def path(self) -> Path | None:
        """The current file, or None before there is one."""
        return self._handle.path

    def stats(self) -> WriterStats:
        """How many events are written, dropped and pending, and how often storage has failed."""
        return self._handle.stats()

    def flush(self, *, durable: bool = False) -> None:
        """Wait until every earlier call is stored; with `durable`, safe from a power loss too."""
        self._handle.flush_blocking(durable=durable)

    def close(self) -> None:
        """Store what is pending and let go of the file. Closing twice is fine."""
        EventLog.close_blocking(self._handle)

    def __enter__(self) -> Self:
        self._handle.start_blocking(make_file=False)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
