"""Scalars as the body of an event. They are encoded on the caller, which beats handing them over.

The compiled appender encodes the usual call itself. This is its reference, and serves all others.
"""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import Any

from asynclog._formats import wire
from asynclog._summaries import scalar
from asynclog._summaries.draft import Draft, Note, check_size
from asynclog._summaries.inputs import devices

_FLOAT32 = struct.Struct("<f")
# A device gives even one number a block of memory, and a buffer object to go with it.
_BYTES_ON_DEVICE = 1024


def encode(note: Note, values: dict[str, Any]) -> bytes | Draft:
    """The body for these checked tags, or a draft of it if a value is still on a device."""
    if scalar.PLAIN_NUMBERS.issuperset(map(type, values.values())):
        return _body(note, values)
    pending = [tag for tag, value in values.items() if devices.would_wait(value)]
    return _draft(note, values, pending) if pending else _body(note, values)


def _body(note: Note, values: dict[str, Any]) -> bytes:
    parts: list[bytes] = []
    for tag, value in values.items():
        parts += _value_head(tag), _FLOAT32.pack(scalar.as_float32(note, tag, value))
    summary = b"".join(parts)
    check_size(tag, len(summary))
    return wire.field_head(wire.EVENT_SUMMARY, len(summary)) + summary


@lru_cache(maxsize=1024)
def _value_head(tag: str) -> bytes:
    """One value of a summary, up to its four bytes of float."""
    start = b"".join(wire.field(wire.VALUE_TAG, tag.encode())) + wire.FLOAT_KEY
    return wire.field_head(wire.SUMMARY_VALUE, len(start) + _FLOAT32.size) + start


def _draft(note: Note, values: dict[str, Any], pending: list[str]) -> Draft:
    stand_ins = {tag: devices.stand_in(values[tag]) for tag in pending}
    checked = values | stand_ins
    numbers = {tag: scalar.as_float32(note, tag, value) for tag, value in checked.items()}
    on_device = devices.DeviceValues([values[tag] for tag in pending])

    def make_body(note: Note, on_device: devices.DeviceValues) -> wire.Parts:
        arrived = dict(zip(pending, on_device.copies(), strict=True))
        return [_body(note, numbers | arrived)]

    return Draft(
        scalar.KIND,
        tuple(values),
        make_body,
        (on_device,),
        held_bytes=_BYTES_ON_DEVICE * len(pending),
        label=pending[0],
        device_values=on_device,
    )
