"""What a record format provides, so that every reader and writer serves every format."""

from __future__ import annotations

from typing import Protocol

from asynclog.errors import InvalidValueError


class Codec(Protocol):
    """Puts a payload into the frame of one record format, and takes it out again."""

    name: str
    max_payload_bytes: int

    def encode(self, payload: bytes) -> bytes:
        """One framed record."""

    def decode(self, data: bytes, start: int) -> tuple[bytes | None, int]:
        """The payload of the record at `start`, and the position where the record ends.

        If `data` ends too soon: `None`, and the length that `data` must reach before another try.
        Damage raises `CorruptDataError` with a reason; the caller adds the file and the offset.
        """


def check_payload_size(codec: Codec, size: int) -> None:
    if size > codec.max_payload_bytes:
        raise InvalidValueError(
            f"a record of {size:,} bytes is over the {codec.name} limit of "
            f"{codec.max_payload_bytes:,} bytes"
        )


def as_bytes(payload: object, what: str = "a payload") -> bytes:
    if isinstance(payload, bytes | bytearray | memoryview):
        return bytes(payload)
    raise InvalidValueError(f"{what} must be bytes, got {type(payload).__name__}")


def frame(codec: Codec, payload: object) -> bytes:
    """One framed record from a user's payload, which is checked first."""
    data = payload if type(payload) is bytes else as_bytes(payload)
    check_payload_size(codec, len(data))
    return codec.encode(data)
