"""The TensorBoard writer for asyncio."""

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
    "QueueFullError",
    "TruncatedDataError",
    "WriteError",
    "WriterClosedError",
    "__version__",
]
