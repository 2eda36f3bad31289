"""Histograms whose edges follow the data.

The edges are 120 equal buckets plus the percentiles that TensorBoard's Distributions chart draws,
so that chart is right whatever the scale, offset or outliers.
"""

from __future__ import annotations

import math
import struct
import sys
from functools import lru_cache
from typing import Any

import numpy as np

from asynclog._formats import wire
from asynclog._summaries.draft import Draft, Note, check_size, check_tag, invalid
from asynclog._summaries.inputs.arrays import Array, as_real_or_bfloat16, widened
from asynclog._summaries.inputs.messages import as_message, is_message
from asynclog._summaries.on_device import accepts_device_array
from asynclog.proto import HistogramProto

KIND = "histograms"

_BUCKETS = 120
_PERCENTILES = np.array([0.0668, 0.1587, 0.3085, 0.5, 0.6915, 0.8413, 0.9332])
_RIGHT_EDGES = np.arange(1, _BUCKETS + 1) / _BUCKETS
_STATISTICS = struct.Struct("<" + "Bd" * 5)
_LIMITS_FIELD, _COUNTS_FIELD = 6, 7
_SMALL = 8192
_QUICK_VALUES = 4096
_LARGEST = sys.float_info.max


@accepts_device_array
def draft(tag: str, values: Any) -> Draft:
    tag = check_tag(tag)
    if is_message(values):
        return _ready_made(tag, as_message(HistogramProto, values, tag))
    array = as_real_or_bfloat16(tag, values)
    return Draft(KIND, (tag,), _encode, (tag, array), is_quick=array.size <= _QUICK_VALUES)


def _ready_made(tag: str, histogram: HistogramProto) -> Draft:
    limits, counts = np.array(histogram.bucket_limit), np.array(histogram.bucket)
    if len(limits) != len(counts):
        raise invalid(
            tag, f"{len(counts)} counts for {len(limits)} limits; each bucket has one of each"
        )
    if not len(counts):
        return draft(tag, ())
    # TensorBoard puts `max` in place of the last limit, so that one may be infinite.
    edges = [histogram.min, histogram.max, *limits[:-1]]
    if not (np.isfinite(edges).all() and (limits[1:] >= limits[:-1]).all()):
        raise invalid(tag, "min, max and the bucket limits must be finite, and the limits ascend")
    if not (np.isfinite(counts).all() and counts.min() >= 0 and histogram.min <= histogram.max):
        raise invalid(tag, "the counts must be finite and not negative, and min at most max")
    encoded = histogram.SerializeToString()
    check_size(tag, len(encoded))
    return Draft(KIND, (tag,), lambda _, data: _event(tag, data), (encoded,))


def _encode(note: Note, tag: str, array: Array) -> wire.Parts | None:
    values = _sorted_finite(widened(array))
    if not note_non_finite(note, tag, len(values), array.size):
        return None
    low, high = values.item(0), values.item(-1)
    limits = _limits(values, low, high)
    counts = values.searchsorted(limits, "right")
    counts[1:] = counts[1:] - counts[:-1]
    total, squares = _sums(values, max(-low, high))
    statistics = _STATISTICS.pack(
        0x09, low, 0x11, high, 0x19, len(values), 0x21, total, 0x29, squares
    )
    return counted_event(tag, statistics, limits, counts)


def note_non_finite(note: Note, tag: str, finite: int, total: int) -> bool:
    """Warn of the values that are left out, and return whether any remain."""
    if not finite:
        note(tag, "empty", "a histogram without finite values was skipped")
    elif finite < total:
        left_out = total - finite
        note(tag, "non-finite", f"{left_out} NaN or infinite values were left out of a histogram")
    return finite > 0


def counted_event(tag: str, statistics: bytes, limits: Array, counts: Array) -> wire.Parts:
    """`statistics` is a serialized `HistogramProto` without buckets."""
    return _event(
        tag,
        statistics,
        *wire.field(_LIMITS_FIELD, limits.astype("<f8").tobytes()),
        *wire.field(_COUNTS_FIELD, counts.astype("<f8").tobytes()),
    )


def _event(tag: str, *histogram: wire.Part) -> wire.Parts:
    return wire.summary(*wire.value(tag, wire.VALUE_HISTO, *histogram))


def _sorted_finite(array: Array) -> Array:
    values = array.ravel("K")
    if values.dtype != np.float32 and values.dtype != np.float64:
        with np.errstate(over="ignore"):  # a long double may become infinite
            values = values.astype(np.float32 if values.itemsize <= 2 else np.float64)
    values.sort()  # NaN goes last
    if len(values) and not (math.isfinite(values.item(0)) and math.isfinite(values.item(-1))):
        infinity = values.dtype.type(np.inf)
        values = values[values.searchsorted(-infinity, "right") : values.searchsorted(infinity)]
    return values


def _limits(values: Array, low: float, high: float) -> Array:
    """Ascending right edges, in the values' own dtype so that searching casts nothing."""
    if math.isfinite(high - low):
        equal = _RIGHT_EDGES * (high - low) + low
    else:
        equal = _RIGHT_EDGES * high + (1 - _RIGHT_EDGES) * low
    equal[-1] = high
    limits = np.concatenate((equal, values[_ranks(len(values))]), dtype=values.dtype)
    limits.sort()
    distinct = np.empty(len(limits), bool)
    distinct[0] = True
    np.not_equal(limits[1:], limits[:-1], out=distinct[1:])
    return limits[distinct]


@lru_cache(maxsize=1024)
def _ranks(count: int) -> Array:
    return np.array(np.ceil(_PERCENTILES * count) - 1, np.intp)


def _sums(values: Array, magnitude: float) -> tuple[float, float]:
    """The sum and the sum of squares in float64, held to its range."""
    if magnitude > 1e140:
        total, squares = _sums(values / magnitude, 1.0)
        total, squares = total * magnitude, squares * magnitude * magnitude
        return max(-_LARGEST, min(total, _LARGEST)), min(squares, _LARGEST)
    if len(values) <= _SMALL:
        wide = values.astype(np.float64, copy=False)
        return float(np.add.reduce(wide)), float(wide.dot(wide))
    # Unlike `dot`, `einsum` casts in blocks that fit the cache and wakes no BLAS threads.
    total = np.einsum("i->", values, dtype=np.float64)
    return float(total), float(np.einsum("i,i->", values, values, dtype=np.float64))
