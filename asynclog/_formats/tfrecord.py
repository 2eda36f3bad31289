"""The TFRecord frame, which event files use too. Little-endian, with no file header or padding:

uint64 length | masked CRC of the length | payload | masked CRC of the payload
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from asynclog.errors import CorruptDataError

HEADER_BYTES = 12
FOOTER_BYTES = 4
FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES

_BULK_RECORDS = 32  # for fewer records, a plain loop is faster than NumPy
_LENGTH = struct.Struct("<Q")
_CRC = struct.Struct("<I")
MASK_DELTA = 0xA282EAD8
# NumPy releases the GIL for an operation on more items than this, and winning it back from a busy
# program is slow.
_BLOCK = 500


def masked_crc(*parts: bytes | bytearray | memoryview) -> int:
    """The masked CRC-32C of the parts, joined."""
    crc = 0
    for part in parts:
        crc = crc32c(part, crc)
    return ((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF


def mask(crcs: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return (crcs >> np.uint32(15) | crcs << np.uint32(17)) + np.uint32(MASK_DELTA)


def masked_crcs(items: Sequence[bytes]) -> NDArray[np.uint32]:
    crcs = np.fromiter(map(crc32c, items), np.uint32, len(items))
    for start in range(0, len(crcs), _BLOCK):
        crcs[start : start + _BLOCK] = mask(crcs[start : start + _BLOCK])
    return crcs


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


class UnverifiedCodec(TFRecordCodec):
    """It still checks lengths: a wrong one would garble every record after it."""

    verifies_payloads = False


def reading_codec(verify: bool) -> TFRecordCodec:
    return TFRECORD if verify else UnverifiedCodec()


def _bad_checksum(part: str, covered: bytes, data: bytes, position: int) -> CorruptDataError:
    (found,) = _CRC.unpack_from(data, position)
    return CorruptDataError(
        f"bad {part} checksum: found {found:#010x}, expected {masked_crc(covered):#010x}"
    )


TFRECORD = TFRecordCodec()
