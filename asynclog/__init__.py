"""The TensorBoard writer for asyncio."""

from asynclog._compat.summary_writer import SummaryWriter
from asynclog._events.aggregator import Aggregator
from asynclog._events.async_writer import AsyncEventWriter
from asynclog._events.config import EventWriterConfig
from asynclog._events.meta import EventMeta
from asynclog._events.reading import (
    LoggedAudio,
    LoggedHistogram,
    LoggedImage,
    LoggedValue,
    ScalarLog,
    ScalarSeries,
    follow,
    read_events,
    read_scalars,
    read_values,
)
from asynclog._events.sync_writer import EventWriter, NoWaitWriter
from asynclog._records.queue import WriterStats
from asynclog._version import __version__
from asynclog.errors import (
    AsynclogError,
    AsynclogWarning,
    CorruptDataError,
    InvalidValueError,
    QueueFullError,
    TruncatedDataError,
    WriteError,
    WriterClosedError,
)

__all__ = [
    "Aggregator",
    "AsyncEventWriter",
    "AsynclogError",
    "AsynclogWarning",
    "CorruptDataError",
    "EventMeta",
    "EventWriter",
    "EventWriterConfig",
    "InvalidValueError",
    "LoggedAudio",
    "LoggedHistogram",
    "LoggedImage",
    "LoggedValue",
    "NoWaitWriter",
    "QueueFullError",
    "ScalarLog",
    "ScalarSeries",
    "SummaryWriter",
    "TruncatedDataError",
    "WriteError",
    "WriterClosedError",
    "WriterStats",
    "__version__",
    "follow",
    "read_events",
    "read_scalars",
    "read_values",
]
