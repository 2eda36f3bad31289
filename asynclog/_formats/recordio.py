"""The RecordIO frame of MXNet. Little-endian, with no file header and no checksum:

uint32 magic word | uint32 with 3 bits of kind and 29 of length | data | zeros to a multiple of 4

A payload is cut into parts at each magic word on a 4-byte boundary, and that word is left out.
So in a file, an aligned magic word always starts a frame.
"""

from __future__ import annotations

import struct

import numpy as np
from numpy.typing import NDArray

from asynclog.errors import CorruptDataError

MAGIC_WORD = 0xCED7230A
MAGIC = MAGIC_WORD.to_bytes(4, "little")
HEADER = struct.Struct("<II")
HEADER_BYTES = HEADER.size
_unpack_header = HEADER.unpack_from

_LENGTH_BITS = 29
MAX_LENGTH = (1 << _LENGTH_BITS) - 1

_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_KIND_NAMES = ("a whole record", "a first part", "a middle part", "a last part")
_PADDING = (b"", b"\0\0\0", b"\0\0", b"\0")  # by length modulo 4

# NumPy compares words faster than `bytes.find` searches, but costs more to start.
_NUMPY_SEARCH_BYTES = 2048
_WORD = np.dtype("<u4")
_MAGIC_ARRAY = np.array(MAGIC_WORD, _WORD)


class RecordIOCodec:
    """The `Codec` of RecordIO."""

    name = "RecordIO"
    max_payload_bytes = MAX_LENGTH

    def encode(self, payload: bytes) -> bytes:
        if not _may_hold_magic(payload):
            return _frame(_WHOLE, payload)
        cuts = (np.flatnonzero(_is_magic(payload)) * 4).tolist()
        starts = [0, *(cut + len(MAGIC) for cut in cuts)]
        kinds = [_FIRST, *[_MIDDLE] * (len(cuts) - 1), _LAST] if cuts else [_WHOLE]
        parts = zip(kinds, starts, [*cuts, len(payload)], strict=True)
        return b"".join(_frame(kind, payload[start:end]) for kind, start, end in parts)

    def decode(self, data: bytes, start: int) -> tuple[bytes | None, int]:
        body = start + HEADER_BYTES
        try:
            magic, length = _unpack_header(data, start)
        except struct.error:
            return None, body
        if magic != MAGIC_WORD or length > MAX_LENGTH:  # the bits of a whole record's kind are 0
            return _decode_parts(data, start)
        stop = body + length
        end = stop + (-length & 3) if length & 3 else stop
        return data[body:stop] if end <= len(data) else None, end


def _decode_parts(data: bytes, start: int) -> tuple[bytes | None, int]:
    parts: list[bytes] = []
    while start + HEADER_BYTES <= len(data):
        body = start + HEADER_BYTES
        magic, word = _unpack_header(data, start)
        kind, length = word >> _LENGTH_BITS, word & MAX_LENGTH
        _check_part(magic, kind, length, is_first=not parts)
        start = body + length + (-length & 3)
        if len(data) < start:
            return None, start
        parts.append(data[body : body + length])
        if kind == _LAST:
            return MAGIC.join(parts), start
    return None, start + HEADER_BYTES


def _frame(kind: int, data: bytes) -> bytes:
    length = len(data)
    header = HEADER.pack(MAGIC_WORD, kind << _LENGTH_BITS | length)
    return b"".join((header, data, _PADDING[length & 3]))


def _is_magic(payload: bytes) -> NDArray[np.bool_]:
    return np.equal(np.frombuffer(payload, _WORD, len(payload) >> 2), _MAGIC_ARRAY)


def _may_hold_magic(payload: bytes) -> bool:
    if len(payload) < _NUMPY_SEARCH_BYTES:
        return MAGIC in payload
    return 1 in _is_magic(payload).tobytes()


def _check_part(magic: int, kind: int, length: int, *, is_first: bool) -> None:
    if magic != MAGIC_WORD:
        where = "" if is_first else " in a later part of the record"
        raise CorruptDataError(
            f"bad magic word{where}: found {magic:#010x}, expected {MAGIC_WORD:#010x}"
        )
    allowed = (_WHOLE, _FIRST) if is_first else (_MIDDLE, _LAST)
    if kind not in allowed:
        found = _KIND_NAMES[kind] if kind <= _LAST else f"the unknown kind {kind}"
        expected = " or ".join(_KIND_NAMES[each] for each in allowed)
        raise CorruptDataError(f"bad frame: found {found}, expected {expected}")
    if kind in (_FIRST, _MIDDLE) and length & 3:
        raise CorruptDataError(
            f"a record is split after {length:,} bytes, but MXNet splits only at multiples of 4: "
            "the file is damaged or in the RecordIO dialect of SageMaker"
        )


RECORDIO = RecordIOCodec()
