"""What a record format provides, so that every reader and writer serves every format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from asynclog.errors import InvalidValueError


class Codec(Protocol):
    name: str
    max_payload_bytes: int

    def encode(self, payload: bytes) -> bytes:
        """One framed record."""

    def encode_many(self, payloads: Sequence[bytes]) -> bytes:
        """The framed records, joined."""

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
