"""Scalars. They are encoded on the caller: that is quicker than handing them over."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from asynclog._formats import wire
from asynclog._summaries.draft import Note, check_size, check_tag, explain, invalid, show
from asynclog._summaries.inputs import nesting
from asynclog._summaries.inputs.arrays import as_real_array
from asynclog.errors import InvalidValueError

KIND = "scalars"
MAX_ENTRIES = 1_000_000

# `struct` packs these exactly as `float` would convert them.
PLAIN_NUMBERS = frozenset(
    (float, int, bool, np.float16, np.float32, np.float64, np.int32, np.int64)
)

# What `struct` raises for a plain number that does not fit.
OUT_OF_RANGE = (OverflowError, struct.error)

_FLOAT32 = struct.Struct("<f")


def as_float32(note: Note, tag: str, value: Any) -> float:
    """The value as a float that `struct` can pack into four bytes."""
    if type(value) not in PLAIN_NUMBERS:
        value = one_number(tag, value)
    try:
        number = float(value)
        _FLOAT32.pack(number)
    except OverflowError:
        note(tag, "overflow", "a value beyond the range of float32 was written as infinity")
        return math.inf if value > 0 else -math.inf
    return number


def one_number(tag: str, value: Any) -> float:
    array = as_real_array(tag, value)
    if array.size != 1:
        raise invalid(tag, f"a scalar is one number, not an array of shape {array.shape}")
    number: float = array.item()
    return number


def value_head(tag: str) -> bytes:
    """One value of a summary, up to its four bytes of float."""
    start = b"".join(wire.field(wire.VALUE_TAG, tag.encode())) + wire.FLOAT_KEY
    return wire.field_head(wire.SUMMARY_VALUE, len(start) + _FLOAT32.size) + start


class Template:
    """The body of an event with a scalar for each of these tags, all but the numbers."""

    __slots__ = ("_pack", "heads")

    def __init__(self, tags: Sequence[str]) -> None:
        self.heads = [value_head(tag) for tag in tags]
        size = sum(map(len, self.heads)) + _FLOAT32.size * len(tags)
        check_size(tags[0], size)
        self.heads[0] = wire.field_head(wire.EVENT_SUMMARY, size) + self.heads[0]
        self._pack = struct.Struct("<" + "".join(f"{len(head)}sf" for head in self.heads)).pack

    def fill(self, numbers: Sequence[object]) -> bytes:
        fields: list[object] = [None] * (2 * len(self.heads))
        fields[0::2] = self.heads
        fields[1::2] = numbers
        return self._pack(*fields)


class SingleTemplate:
    """A whole event with one scalar, all but the time, the step and the number.

    The varints of 128 steps in a row differ only in their first byte, so the rest is kept too.
    """

    __slots__ = ("_head", "block")

    def __init__(self, tag: str) -> None:
        (self._head,) = Template([tag]).heads
        # The step's high bits, the bytes from those on to the number, and what packs the event.
        # It is one tuple, so that threads never see half of a change.
        self.block: tuple[int | None, bytes, Callable[..., bytes]] = None, b"", bytes

    def event(self, wall_time: float, step: int, number: Any) -> bytes:
        high_bits, middle, pack = self.block
        if step >> 7 != high_bits:
            if not -(2**63) <= step < 2**63:
                raise OverflowError
            if step < 128:
                return wire.event_head(wall_time, step) + self._head + _FLOAT32.pack(number)
            middle = wire.varint(step >> 7) + self._head
            pack = _packer(len(middle))
            self.block = step >> 7, middle, pack
        return pack(0x09, wall_time, 0x10, step & 127 | 128, middle, number)  # the fields' keys


@lru_cache(maxsize=1024)
def _packer(middle_size: int) -> Callable[..., bytes]:
    return struct.Struct(f"<BdBB{middle_size}sf").pack


def flatten(mapping: object, prefix: object) -> dict[str, Any]:
    """Full tags and their values: nested keys are joined with `/`, and None is left out."""
    if not isinstance(mapping, Mapping):
        raise InvalidValueError(
            f"expected a mapping of tags to numbers, got {show(mapping)}; "
            "the arguments are (step, mapping)"
        )
    if not isinstance(prefix, str):
        raise InvalidValueError(f"the prefix is a string, not {show(prefix)}")
    path = check_tag(prefix).removesuffix("/") + "/" if prefix else ""
    try:
        fields = nesting.mapping_fields(mapping, MAX_ENTRIES)
    except Exception as error:
        raise InvalidValueError(f"the mapping {show(mapping)}: {explain(error)}") from error
    return nesting.flatten(mapping, fields, path, _RULES)


def _name_of(key: object) -> str:
    if isinstance(key, str) and key:
        return key
    raise InvalidValueError("it cannot be part of a tag; use a string that is not empty")


def _fields_of(value: Any) -> nesting.Fields | None:
    is_nested = type(value) not in PLAIN_NUMBERS and isinstance(value, Mapping)
    return nesting.mapping_fields(value, MAX_ENTRIES) if is_nested else None


def _unless_empty(value: Any) -> Any:
    return None if type(value) not in PLAIN_NUMBERS and isinstance(value, Mapping) else value


_RULES = nesting.Rules("tag", MAX_ENTRIES, _name_of, _fields_of, _unless_empty)
