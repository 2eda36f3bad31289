"""The little of protobuf's wire format that we write by hand, to spare time and large copies.

A message is a list of parts, so that nesting it copies nothing. Tests hold every use of this
module equal to what protobuf itself builds.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

Part = bytes | memoryview
Parts = list[Part]

DOUBLE_KEY, STEP_KEY = 0x09, 0x10  # of Event.wall_time and Event.step
FLOAT_KEY = b"\x15"  # of Summary.Value.simple_value

EVENT_GRAPH_DEF, EVENT_SUMMARY = 4, 5
SUMMARY_VALUE = 1
VALUE_TAG, VALUE_IMAGE, VALUE_HISTO, VALUE_AUDIO, VALUE_TENSOR, VALUE_METADATA = 1, 4, 5, 6, 8, 9

# An event whose step goes back is written between these file versions. `_events/history` says why.
OPENING_VERSION, CLOSING_VERSION = "brain.Event:1", "brain.Event:2"

_WALL_TIME = struct.Struct("<Bd")
_ONE_BYTE = [bytes((number,)) for number in range(128)]


def varint(number: int) -> bytes:
    if 0 <= number < 128:
        return _ONE_BYTE[number]
    if 0 <= number < 128**2:
        return bytes((number & 127 | 128, number >> 7))
    number &= 2**64 - 1
    encoded = bytearray()
    while number >= 128:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def field_head(number: int, size: int) -> bytes:
    """What comes before `size` bytes of a string, a packed list or a message."""
    return _ONE_BYTE[number << 3 | 2] + varint(size)


def field(number: int, *parts: Part) -> Parts:
    return [field_head(number, sum(map(len, parts))), *parts]


def view_of(array: NDArray[Any]) -> memoryview:
    """The array's bytes in C order. They are its own memory, if it is in that order already."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def value(tag: str, number: int, *parts: Part) -> Parts:
    """One value of a summary: a tag, and a message in the field of that number."""
    name, size = tag.encode(), sum(map(len, parts))
    start = field_head(VALUE_TAG, len(name)) + name + field_head(number, size)
    return [field_head(SUMMARY_VALUE, len(start) + size) + start, *parts]


def tensor_value(tag: str, tensor: Parts, metadata: Parts) -> Parts:
    """One value of a summary: a tag, a `TensorProto` and a `SummaryMetadata`."""
    fields = (
        field(VALUE_TAG, tag.encode())
        + field(VALUE_TENSOR, *tensor)
        + field(VALUE_METADATA, *metadata)
    )
    return field(SUMMARY_VALUE, *fields)


def summary(*values: Part) -> Parts:
    """The body of an event that holds these values."""
    return field(EVENT_SUMMARY, *values)


def event_head(wall_time: float, step: int) -> bytes:
    head = _WALL_TIME.pack(DOUBLE_KEY, wall_time)
    return head + _ONE_BYTE[STEP_KEY] + varint(step) if step else head
