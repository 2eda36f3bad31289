"""What asynclog raises and warns, classified by what the caller does next."""

from __future__ import annotations

from typing import Any

__all__ = [
    "AsynclogError",
    "AsynclogWarning",
    "CorruptDataError",
    "InvalidValueError",
    "QueueFullError",
    "TruncatedDataError",
    "WriteError",
    "WriterClosedError",
]


class AsynclogError(Exception):
    """The base of every error of this package."""


class InvalidValueError(AsynclogError, ValueError):
    """The call's input is wrong. Nothing was written, and the writer is still usable."""


class WriteError(AsynclogError, OSError):
    """Storage is failing.

    From a write or a flush, the record is accepted and still queued: do not send it again.
    From `close`, the message says how many records were lost. As in any `OSError`, `errno` and
    `filename` say what failed and where, and `__cause__` is the storage's own error.
    """


class QueueFullError(AsynclogError, RuntimeError):
    """The call was not accepted: the queue is full and the call cannot wait for room."""


class WriterClosedError(AsynclogError, RuntimeError):
    """The call was not accepted: the writer is closed, or belongs to another process."""


class CorruptDataError(AsynclogError, ValueError):
    """Stored data is damaged or in another format.

    Args:
        reason: What was found, and what was expected.
        path: The file, if known.
        offset: Where in the file, in bytes, if known.

    Each argument is kept as an attribute of the same name.
    """

    def __init__(self, reason: str, path: str | None = None, offset: int | None = None) -> None:
        place = [] if path is None else [path]
        if offset is not None:
            place.append(f"offset {offset}")
        super().__init__(f"{', '.join(place)}: {reason}" if place else reason)
        self.reason = reason
        self.path = path
        self.offset = offset

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason, self.path, self.offset)


class TruncatedDataError(CorruptDataError):
    """The data ends in the middle of a record. It may still be being written.

    It has the arguments and attributes of `CorruptDataError`.
    """


class AsynclogWarning(UserWarning):
    """Something was changed, left out or lost, and the call went on."""
