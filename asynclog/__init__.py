"""The TensorBoard writer for asyncio."""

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
    "AsynclogError",
    "AsynclogWarning",
    "CorruptDataError",
    "InvalidValueError",
    "LoggedAudio",
    "LoggedHistogram",
    "LoggedImage",
    "LoggedValue",
    "QueueFullError",
    "ScalarLog",
    "ScalarSeries",
    "TruncatedDataError",
    "WriteError",
    "WriterClosedError",
    "__version__",
    "follow",
    "read_events",
    "read_scalars",
    "read_values",
]
