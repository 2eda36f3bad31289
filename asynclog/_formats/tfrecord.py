"""The TFRecord frame, which event files use too. Little-endian, with no file header or padding:

uint64 length | masked CRC of the length | payload | masked CRC of the payload
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import lru_cache

from asynclog._formats.checksum import masked_crc, masked_crcs
from asynclog.errors import CorruptDataError

HEADER_BYTES = 12
FOOTER_BYTES = 4

_BULK_RECORDS = 32  # for fewer records, a plain loop is faster than NumPy
_LENGTH = struct.Struct("<Q")
_CRC = struct.Struct("<I")


@lru_cache(maxsize=4096)  # a log repeats few lengths
def header(length: int) -> bytes:
    packed = _LENGTH.pack(length)
    return packed + _CRC.pack(masked_crc(packed))


def frame_parts(parts: Sequence[bytes | memoryview]) -> list[bytes | memoryview]:
    """One record whose payload is these parts, which are not copied."""
    return [header(sum(map(len, parts))), *parts, _CRC.pack(masked_crc(*parts))]


class TFRecordCodec:
    """The `Codec` of TFRecord."""

    name = "TFRecord"
    max_payload_bytes = 2**31 - 1  # the most that protobuf, and so TensorBoard, can parse
    verifies_payloads = True

    def encode(self, payload: bytes) -> bytes:
        return b"".join((header(len(payload)), payload, _CRC.pack(masked_crc(payload))))

    def encode_many(self, payloads: Sequence[bytes], sizes: Sequence[int] = ()) -> bytes:
        """`sizes` are the payloads' own, if the caller has them."""
        if len(payloads) < _BULK_RECORDS:
            parts: list[bytes] = []
            for payload in payloads:
                parts += header(len(payload)), payload, _CRC.pack(masked_crc(payload))
        else:
            parts = [b""] * (3 * len(payloads))
            parts[0::3] = map(header, sizes or map(len, payloads))
            parts[1::3] = payloads
            parts[2::3] = masked_crcs(payloads).astype("<u4", copy=False).view("V4").tolist()
        return b"".join(parts)

    def decode(self, data: bytes, start: int) -> tuple[bytes | None, int]:
        body = start + HEADER_BYTES
        if len(data) < body:
            return None, body
        (length,) = _LENGTH.unpack_from(data, start)
        if data[start:body] != header(length):
            raise _bad_checksum("length", data[start : body - _CRC.size], data, body - _CRC.size)
        footer = body + length
        end = footer + FOOTER_BYTES
        if len(data) < end:
            return None, end
        payload = data[body:footer]
        if self.verifies_payloads and _CRC.unpack_from(data, footer)[0] != masked_crc(payload):
            raise _bad_checksum("payload", payload, data, footer)
        return payload, end


def _bad_checksum(part: str, covered: bytes, data: bytes, position: int) -> CorruptDataError:
    (found,) = _CRC.unpack_from(data, position)
    return CorruptDataError(
        f"bad {part} checksum: found {found:#010x}, expected {masked_crc(covered):#010x}"
    )


TFRECORD = TFRecordCodec()
