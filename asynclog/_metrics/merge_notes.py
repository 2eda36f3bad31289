"""What an `Aggregator` stores beside its charts, so that the runs of several workers can be merged.

A note is a protobuf field that no message declares. TensorBoard and other readers skip it.

    on an aggregator's event    its `Interval`
    on a merged step            `_ORIGIN`, with the code `_IS_ORIGIN`, and then its marks
    on a merged counter's total `IS_TOTAL`
    on an event of its own      the code `_IS_CHECKPOINT`, and then a `Checkpoint` as zlib'd JSON
    on a series' first value    one byte for its kind; for observations, then `_MOMENTS`; and, if
                                they have percentiles or a histogram, then their packed levels

Observations with weights or with values that are not finite have the kind `_EXTENDED`, and
`_EXTRAS` before their moments.
"""

from __future__ import annotations

import json
import math
import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from asynclog._formats import wire
from asynclog._metrics import packed_levels
from asynclog._metrics.series import Counter, Gauge, Observations, Series
from asynclog._metrics.sketch import Distribution
from asynclog.proto import Event, Summary

_FIELD = 2026  # far from TensorBoard's own, and still a key of two bytes
_KEY = wire.varint(_FIELD << 3 | 2)
_KINDS = (Observations, Counter, Gauge)
_INTERVAL = struct.Struct("<qq?")
_CODE = struct.Struct("<q")
_IS_ORIGIN, _IS_CHECKPOINT = -1, -2  # release 1.1 began an origin with a number from 0 up
_ORIGIN = struct.Struct("<qq")  # the code, and the shift
_MARK = struct.Struct("<II")  # a checksum, and the low bits of the report's own step
_MOMENTS = struct.Struct("<qdfff")  # count, sum, standard deviation, minimum, maximum
_EXTENDED = 3
IS_TOTAL = b"\x04"
_EXTRAS = struct.Struct("<qqqd")  # how many NaN, inf and -inf; the weight of the finite values
_WEIGHT_UNITS = 2**16  # packed levels have whole counts, so weights are rounded to this many shares


class Interval(NamedTuple):
    """The time that an event sums up. It ends at the event's wall time."""

    length: int  # the aggregator's setting, in milliseconds
    covered: int  # how much of that the aggregator was running
    has_clock_step: bool


class Origin(NamedTuple):
    """What a merged step was made of. A later merge needs it to carry on."""

    marks: list[bytes]  # of the workers' events
    shift: int = 0  # how far the merged run's steps were ahead of the clock


class Progress(NamedTuple):
    """How much of a worker's file is merged for good."""

    reports: int = 0  # how many have been read
    unsettled: Sequence[int] = ()  # the indices of those that are still needed
    size: int = -1  # if the file has this size, it holds nothing more


class Checkpoint(NamedTuple):
    """What a merge needs to know of the steps up to `settled_until`, without reading them."""

    settled_until: float
    totals: dict[str, float]  # of each counter
    files: dict[str, Progress]  # by the path below the log directory


def mark(checksum: int, step: int) -> bytes:
    return _MARK.pack(checksum, step % 2**32)


def note_origin(event: Event, origin: Origin) -> None:
    attach(event, _ORIGIN.pack(_IS_ORIGIN, origin.shift) + b"".join(origin.marks))


def note_checkpoint(event: Event, checkpoint: Checkpoint) -> None:
    attach(event, _CODE.pack(_IS_CHECKPOINT) + zlib.compress(json.dumps(checkpoint).encode()))


def note_interval(event: Event, interval: Interval) -> None:
    attach(event, _INTERVAL.pack(*interval))


def series_note(series: Series, *, with_levels: bool) -> bytes:
    note = bytes([_KINDS.index(type(series))])
    if not isinstance(series, Observations):
        return note
    found = series.fold()
    is_weighted = found.weight != found.size or (found.weights % 1).any()
    if is_weighted or any(found.nonfinite):
        note = bytes([_EXTENDED]) + _EXTRAS.pack(*found.nonfinite, found.weight)
    if found.size:
        note += _MOMENTS.pack(found.size, found.total, found.std, found.low, found.high)
        if with_levels and found.low < found.high:
            note += packed_levels.pack(_with_whole_weights(found) if is_weighted else found)
    return note


def _with_whole_weights(found: Distribution) -> Distribution:
    below = (found.weights.cumsum() / found.weight * _WEIGHT_UNITS).round()
    counts = np.diff(below, prepend=0)
    return found._replace(levels=found.levels[counts > 0], weights=counts[counts > 0])


def note_of(event: Event) -> Interval | Origin | Checkpoint | None:
    note = _attached_to(event)
    if len(note) == _INTERVAL.size:  # no other note has this size
        interval = Interval(*_INTERVAL.unpack(note))
        return interval if 0 < interval.covered <= interval.length else None
    if len(note) <= _CODE.size:
        return None
    try:
        return _merged_note(note, event.step)
    except (ValueError, TypeError, AttributeError, struct.error, zlib.error):
        return None  # another program uses the field


def _merged_note(note: bytes, step: int) -> Origin | Checkpoint:
    (code,) = _CODE.unpack_from(note)
    if code == _IS_CHECKPOINT:
        settled_until, totals, files = json.loads(zlib.decompress(note[_CODE.size :]))
        progress = {path: Progress(*fields) for path, fields in files.items()}
        return Checkpoint(settled_until, totals, progress)
    if code == _IS_ORIGIN:
        _, shift = _ORIGIN.unpack_from(note)
        return Origin([mark(*pair) for pair in _MARK.iter_unpack(note[_ORIGIN.size :])], shift)
    # Release 1.1 merged each report at its own step, and stored only the checksums.
    checksums = struct.iter_unpack("<I", note[_CODE.size :])
    return Origin([mark(checksum, step) for (checksum,) in checksums])


def has_note(value: Summary.Value) -> bool:
    return bool(_attached_to(value))


def series_of(
    value: Summary.Value,
) -> tuple[type[Observations | Counter | Gauge], Distribution] | None:
    """The kind of the series that begins at this value, if one does, and what it observed.

    Raises:
        ValueError: The note is not one that `series_note` made.
    """
    note = _attached_to(value)
    if not note:
        return None
    try:
        if note[0] == _EXTENDED:
            nans, above, below, weight = _EXTRAS.unpack_from(note, 1)
            if min(nans, above, below) < 0:
                raise ValueError("its statistics are impossible")
            found = _finite_part(note[1 + _EXTRAS.size :], weight)
            return Observations, found._replace(nonfinite=(nans, above, below))
        return _KINDS[note[0]], _finite_part(note[1:], None)
    except (DecodeError, IndexError, struct.error, zlib.error) as error:
        raise ValueError(str(error)) from error


def _finite_part(note: bytes, stated_weight: float | None) -> Distribution:
    if not note:
        return Distribution()
    size, total, std, low, high = _MOMENTS.unpack_from(note)
    weight = size if stated_weight is None else stated_weight
    is_finite = math.isfinite(weight + total + std + low + high)
    if not (size > 0 and weight > 0 and low <= high and is_finite):
        raise ValueError("its statistics are impossible")
    found = Distribution(size, weight, total, std * std * weight, low, high)
    if len(note) > _MOMENTS.size:
        levels, counts = packed_levels.unpack(note[_MOMENTS.size :])
        if counts.sum() not in (size, _WEIGHT_UNITS) or not np.isfinite(levels).all():
            raise ValueError("its levels do not fit its statistics")
        return found._replace(levels=levels, weights=counts * (weight / counts.sum()))
    if low == high:
        return found._replace(levels=np.array([low]), weights=np.array([weight], float))
    return found


def attach(message: Message, note: bytes) -> None:
    message.MergeFromString(_KEY + wire.varint(len(note)) + note)


def _attached_to(message: Message) -> bytes:
    for field in UnknownFieldSet(message):  # type: ignore[attr-defined]
        if field.field_number == _FIELD and isinstance(field.data, bytes):
            return field.data
    return b""
