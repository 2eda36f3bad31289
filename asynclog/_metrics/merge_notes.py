"""What an `Aggregator` stores beside its charts, so that the runs of several workers can be merged.

A note is a protobuf field that no message declares. TensorBoard and other readers skip it.

    on the event                the `Interval`
    on a series' first value    one byte for its kind; for observations, then `_MOMENTS`; and, if
                                they have percentiles or a histogram, then their levels

The levels are rounded to six significant bits or more, which keeps a percentile within 2%. They are
stored as deflated varints: the steps from each level to the next, then from each count to the next.
"""

from __future__ import annotations

import math
import struct
import zlib
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from asynclog._formats import wire
from asynclog._metrics.series import Counter, Gauge, Observations, Series
from asynclog._metrics.sketch import Distribution
from asynclog._summaries.inputs.arrays import Array
from asynclog.proto import Event, Summary
from asynclog.proto.example_pb2 import Int64List

_FIELD = 2026  # far from TensorBoard's own, and still a key of two bytes
_KEY = wire.varint(_FIELD << 3 | 2)
_KINDS = (Observations, Counter, Gauge)
_INTERVAL = struct.Struct("<qq?")
_MOMENTS = struct.Struct("<qdfff")  # count, sum, standard deviation, minimum, maximum
_MOST_DROPPED_BITS = 47  # of a float64's 53
_RAW_DEFLATE = -12  # no header, and a window of 4 kB, which is quick to set up
_MAX_INFLATED = 2**20  # all the levels that there can be take less


class Interval(NamedTuple):
    """The time that an event sums up. It ends at the event's wall time."""

    length: int  # the aggregator's setting, in milliseconds
    covered: int  # how much of that the aggregator was running
    has_clock_step: bool


def note_interval(event: Event, interval: Interval) -> None:
    _attach(event, _INTERVAL.pack(*interval))


def note_series(value: Summary.Value, series: Series, *, with_levels: bool) -> None:
    note = bytes([_KINDS.index(type(series))])
    if isinstance(series, Observations) and (found := series.fold()).size:
        note += _MOMENTS.pack(found.size, found.total, found.std, found.low, found.high)
        if with_levels and found.low < found.high:
            note += _pack_levels(found)
    _attach(value, note)


def interval_of(event: Event) -> Interval | None:
    note = _note_of(event)
    interval = Interval(*_INTERVAL.unpack(note)) if len(note) == _INTERVAL.size else None
    return interval if interval and 0 < interval.covered <= interval.length else None


def series_of(
    value: Summary.Value,
) -> tuple[type[Observations | Counter | Gauge], Distribution] | None:
    """The kind of the series that begins at this value, if one does, and what it observed.

    Raises:
        ValueError: The note is not one that `note_series` wrote.
    """
    if not (note := _note_of(value)):
        return None
    try:
        if len(note) == 1:
            return _KINDS[note[0]], Distribution()
        size, total, std, low, high = _MOMENTS.unpack_from(note, 1)
        if not (size > 0 and low <= high and math.isfinite(total + std + low + high)):
            raise ValueError("its statistics are impossible")
        found = Distribution(size, size, total, std * std * size, low, high)
        if packed := note[1 + _MOMENTS.size :]:
            levels, counts = _unpack_levels(packed)
            found = found._replace(levels=levels, weights=counts)
        elif low == high:
            found = found._replace(levels=np.array([low]), weights=np.array([size], float))
        return _KINDS[note[0]], found
    except (DecodeError, IndexError, struct.error, zlib.error) as error:
        raise ValueError(str(error)) from error


def _attach(message: Message, note: bytes) -> None:
    message.MergeFromString(_KEY + wire.varint(len(note)) + note)


def _note_of(message: Message) -> bytes:
    for field in UnknownFieldSet(message):  # type: ignore[attr-defined]
        if field.field_number == _FIELD and isinstance(field.data, bytes):
            return field.data
    return b""


def _pack_levels(found: Distribution) -> bytes:
    # A narrow range keeps more bits: 64 levels or more, for the merged histogram.
    finest_steps = (found.high - found.low) / math.ulp(max(-found.low, found.high))
    dropped = min(max(int(finest_steps).bit_length() - 7, 1), _MOST_DROPPED_BITS)
    magnitudes = (np.abs(found.levels).view(np.int64) + (1 << dropped >> 1)) >> dropped
    keys, places = np.unique(
        np.where(found.levels < 0, -magnitudes, magnitudes), return_inverse=True
    )
    counts = np.bincount(places, found.weights).astype(np.int64)
    steps = np.concatenate([[dropped], np.diff(keys, prepend=0), np.diff(counts, prepend=0)])
    zigzag = (steps << 1) ^ (steps >> 63)  # a negative varint would take ten bytes
    deflater = zlib.compressobj(wbits=_RAW_DEFLATE, memLevel=5, strategy=zlib.Z_RLE)
    return (
        deflater.compress(Int64List(value=zigzag.tolist()).SerializeToString()) + deflater.flush()
    )


def _unpack_levels(packed: bytes) -> tuple[Array, Array]:
    inflated = zlib.decompressobj(_RAW_DEFLATE).decompress(packed, _MAX_INFLATED)
    zigzag = np.array(list(Int64List.FromString(inflated).value), np.int64)
    steps = (zigzag.view(np.uint64) >> np.uint64(1)).view(np.int64) ^ -(zigzag & 1)
    keys, counts = steps[1:].reshape(2, -1).cumsum(axis=1)
    levels = np.copysign((np.abs(keys) << steps[0]).view(np.float64), keys)
    if not (counts.min() > 0 and np.isfinite(levels).all()):
        raise ValueError("its levels are impossible")
    return levels, counts.astype(np.float64)
