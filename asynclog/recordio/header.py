"""The header at the start of an image record's payload. Little-endian:

uint32 flag | float32 label | uint64 id | uint64 id2 | `flag` more float32 labels | body
"""

from __future__ import annotations

import numbers
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asynclog._formats.codec import as_bytes
from asynclog._util.warn import warn
from asynclog.errors import CorruptDataError, InvalidValueError

FLOAT32_EXACT = 2**24  # float32 holds every integer up to here

_FIELDS = struct.Struct("<IfQQ")
_LABEL = np.dtype("<f4")
_OBJECT_WIDTH = 5  # at least: a class and the four sides of a box


class IRHeader(NamedTuple):
    """The header of an image record.

    Attributes:
        flag: 0 for one label, or else the number of labels. `pack` sets it.
        label: A number or an array, stored as float32.
        id: From 0 to 2**64 - 1; usually the record's key.
        id2: From 0 to 2**64 - 1; usually 0.
    """

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: Sequence[Any], s: bytes | bytearray | memoryview) -> bytes:
    """Make a record's payload. A label that float32 cannot hold exactly above 2**24 warns.

    Args:
        header: An `IRHeader`, or a sequence of its four fields.
        s: The body, such as an image file's bytes.

    Raises:
        InvalidValueError: The label is not numbers, an id is out of range, or `s` is not bytes.
    """
    try:
        _, label, first_id, second_id = header
    except (TypeError, ValueError):
        raise InvalidValueError(f"a header is (flag, label, id, id2), got {header!r}") from None
    body = as_bytes(s, "the body")
    if is_scalar(label):
        is_small = isinstance(label, int | float) and abs(label) <= FLOAT32_EXACT
        flag, scalar, array = 0, label if is_small else _as_float32(label)[0], b""
    else:
        labels = _as_float32(label)
        flag, scalar, array = labels.size, 0, labels.tobytes()
    try:
        return _FIELDS.pack(flag, scalar, first_id, second_id) + array + body
    except (struct.error, OverflowError):
        raise InvalidValueError(
            f"id and id2 must be integers from 0 to 2**64 - 1, got {first_id!r} and {second_id!r}"
        ) from None


def unpack(s: bytes | bytearray | memoryview) -> tuple[IRHeader, bytes]:
    """Split a record's payload into its header and its body.

    Args:
        s: The payload.

    Returns:
        The header, whose label is a float or a read-only float32 array, and the body.

    Raises:
        InvalidValueError: `s` is not bytes.
        CorruptDataError: The payload is too short for its header.
    """
    payload = as_bytes(s)
    if len(payload) < _FIELDS.size:
        raise CorruptDataError(
            f"the record has no header: found {len(payload)} bytes, "
            f"expected at least {_FIELDS.size}"
        )
    flag, label, first_id, second_id = _FIELDS.unpack_from(payload)
    body = _FIELDS.size + flag * _LABEL.itemsize
    if len(payload) < body:
        raise CorruptDataError(
            f"the record has no valid header: it claims {flag:,} labels "
            f"in a record of {len(payload):,} bytes"
        )
    if flag:
        # From a slice, so that a label kept for later does not keep its image in memory.
        label = np.frombuffer(payload[_FIELDS.size : body], _LABEL)
    return IRHeader(flag, label, first_id, second_id), payload[body:]


def detection_layout(header: IRHeader) -> tuple[int, int] | None:
    """The header width and the object width, if the label can be one for object detection.

    Such a label starts with these two. After its header, each object has a class and a box.
    """
    if header.flag < 2 + _OBJECT_WIDTH:
        return None
    start, width = header.label[:2].tolist()
    fits = 2 <= start < header.flag and width >= _OBJECT_WIDTH and start % 1 == width % 1 == 0
    return (int(start), int(width)) if fits and (header.flag - start) % width == 0 else None


def is_scalar(label: object) -> bool:
    """Whether a label is one number. As in mxnet, an array of one number counts as an array."""
    return isinstance(label, numbers.Real)


def label_values(label: object) -> NDArray[Any]:
    """The numbers of a label, flat and not yet rounded."""
    try:
        values = np.asarray(label)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidValueError(f"a label must be a number or an array of them: {error}") from error
    if values.dtype.kind not in "biuf":
        raise InvalidValueError(f"a label must be a number or an array of them, got {label!r}")
    return values.ravel()


def _as_float32(label: object) -> NDArray[np.float32]:
    values = label_values(label)
    with np.errstate(over="ignore"):
        stored = values.astype(_LABEL)
    exact = values.astype(np.float64)
    if ((np.abs(exact) > FLOAT32_EXACT) & (stored != exact)).any():
        # No value in the text, so that Python shows it once and not for each of a million records.
        warn(
            f"a label above {FLOAT32_EXACT:,} was changed: RecordIO stores labels as float32, "
            "which cannot hold it; id2 holds any 64-bit integer exactly"
        )
    return stored
