"""Scalars as input: one number, or a mapping of them."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from asynclog._summaries.draft import Note, check_tag, explain, invalid, show
from asynclog._summaries.inputs import nesting
from asynclog._summaries.inputs.arrays import as_real_array
from asynclog.errors import InvalidValueError

KIND = "scalars"
MAX_ENTRIES = 1_000_000

# These need no checking, and `float` converts them.
PLAIN_NUMBERS = frozenset(
    (float, int, bool, np.float16, np.float32, np.float64, np.int32, np.int64)
)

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
    # A loss is usually a plain tensor, and `item` is many times quicker than making an array of it.
    if type(value).__name__ in ("Tensor", "ndarray"):
        try:
            number = value.item()
            # NumPy gives a date as an integer.
            if type(number) is float or getattr(value.dtype, "kind", "") in ("b", "i", "u"):
                return cast(float, number)
        except Exception:
            pass  # the way below names the cause
    array = as_real_array(tag, value)
    if array.size != 1:
        raise invalid(tag, f"a scalar is one number, not an array of shape {array.shape}")
    return cast(float, array.item())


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
