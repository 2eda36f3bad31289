"""Finds the scalars of many events at once, with NumPy on the protobuf wire format.

An event is taken only if all its bytes are accounted for, in the order that writers use:

    Event  09 <wall time>  [10 <step>]  2a <length>  one or more values
    Value  0a <length>  0a <length> <tag>  <15, or one of _TENSOR_FORMS>  <number>  [metadata]

Whatever else there is, the caller leaves to protobuf. A value's *label* is its bytes with the
number zeroed. A log has few labels, so protobuf can check and read each of them once.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import NDArray

from asynclog._formats.tfrecord_scan import Frames, Positions, gather, slices

_WALL_TIME, _STEP, _SUMMARY = 0x09, 0x10, 0x2A
_VALUE = 0x0A  # and, inside a value, the tag
_SIMPLE_VALUE, _TENSOR = 0x15, 0x42
_MORE = 0x80  # set in every byte of a varint but the last
_MAX_VARINT_BYTES = 10

# What stands between the tag and the number, and the type of the number.
_TENSOR_FORMS = [
    (bytes.fromhex(lead), dtype)
    for lead, dtype in [
        ("42 0a 0801 1200 2204", "<f4"),  # TensorFlow 2: a tensor's content
        ("42 0a 0801 1200 2a04", "<f4"),  # TensorFlow 2: a tensor's float_val
        ("42 08 0801 2a04", "<f4"),  # PyTorch with new_style
        ("42 0c 0802 3208", "<f8"),  # and with double_precision
        ("42 0e 0802 1200 2208", "<f8"),
        ("42 0e 0802 1200 3208", "<f8"),
    ]
]

# Looking ahead from the last byte stays inside this: a value with a one-byte length and a word.
_PADDING = bytes(256 + 32)

# How many times longer protobuf takes for a byte than the search for values, with a margin.
_PROTOBUF_SLOWDOWN = 200

_Values = tuple[Positions, Positions, Positions]  # the event, the start and the end of each

_MAX_VALUE_WORDS = 17  # of eight bytes: a key, a one-byte length, and up to 127 bytes
_HASH_BITS = 14
_MULTIPLIERS = np.full(_MAX_VALUE_WORDS, 0x9E3779B97F4A7C15, np.uint64).cumprod()
# Row n keeps the first n bytes of a value's words.
_PREFIX_MASKS = (np.tri(8 * _MAX_VALUE_WORDS, k=-1, dtype=np.uint8) * np.uint8(0xFF)).view("<u8")


@dataclass(frozen=True)
class BulkScalars:
    steps: NDArray[np.int64]  # of each event
    wall_times: NDArray[np.float64]  # of each event
    events: Positions  # for each value, the event that it is in
    numbers: NDArray[np.float64]  # of each value
    firsts: Positions  # for each value, an earlier one with the same label, or else itself
    new: Positions  # the values that are their own firsts
    labels: list[bytes]  # of those values


def find_scalars(frames: Frames) -> BulkScalars:
    # A copy, in which the numbers are zeroed once they are read.
    data = cast(bytes, bytearray().join([frames.data, _PADDING]))
    octets = np.frombuffer(data, np.uint8)
    steps, summaries = _read_event_heads(octets, frames)
    values = _only_values(octets, frames, summaries) or _all_values(octets, frames, summaries)
    events, starts, ends = values
    after_tags = starts + 4 + octets.take(starts + 3)  # two keys, two lengths, and the tag
    numbers, number_starts, widths = _read_numbers(data, after_tags)
    is_known = (widths > 0) & (number_starts + widths <= ends)
    if not is_known.all():
        is_whole = np.ones(len(frames), np.bool_)
        is_whole[events[~is_known]] = False
        found = np.flatnonzero(is_whole[events])
        events, starts, ends = events[found], starts[found], ends[found]
        numbers, number_starts, widths = numbers[found], number_starts[found], widths[found]

    wall_times = gather(data, frames.starts + 1, "<f8")
    _zero_numbers(data, number_starts, widths)
    firsts = _first_equals(data, starts, ends - starts)
    new = np.flatnonzero(firsts == np.arange(len(firsts))).astype(np.int64)
    labels = slices(data, starts[new] + 2, ends[new])
    return BulkScalars(steps, wall_times, events, numbers, firsts, new, labels)


def _first_equals(data: bytes, starts: Positions, lengths: Positions) -> Positions:
    """For each span, the first with the same bytes. A span whose hash collides gets itself."""
    own = np.arange(len(starts), dtype=np.int64)
    width = (int(lengths.max(initial=1)) + 7) // 8  # in words of eight bytes
    words = gather(data, starts, f"V{8 * width}").view("<u8").reshape(-1, width)
    words &= _PREFIX_MASKS[:, :width].take(lengths, axis=0)
    hashes = words @ _MULTIPLIERS[:width]
    slots = (hashes >> np.uint64(64 - _HASH_BITS)).view(np.int64)
    table = np.empty(1 << _HASH_BITS, np.int64)
    table[slots[::-1]] = own[::-1]  # of two that go to one slot, the one assigned last stays
    firsts: Positions = table[slots]
    collided = np.flatnonzero(words.take(firsts, axis=0) != words) // width
    firsts[collided] = collided
    return firsts


def _read_event_heads(
    octets: NDArray[np.uint8], frames: Frames
) -> tuple[NDArray[np.int64], Positions]:
    """Each event's step, and where its values start: past its end if it has another shape."""
    after_time = frames.starts + 9
    has_step = octets.take(after_time) == _STEP
    steps, after_step, step_ends = _read_varints(octets, after_time + 1)
    after_step = np.where(has_step, after_step, after_time)
    lengths, values, length_ends = _read_varints(octets, after_step + 1)
    usual = (octets.take(frames.starts) == _WALL_TIME) & (octets.take(after_step) == _SUMMARY)
    usual &= (step_ends | ~has_step) & length_ends & (values + lengths == frames.ends)
    usual &= values - after_step <= 6  # protobuf refuses a length padded to over five bytes
    return steps * has_step, np.where(usual, values, frames.ends + 1)


def _read_varints(
    octets: NDArray[np.uint8], starts: Positions
) -> tuple[NDArray[np.int64], Positions, NDArray[np.bool_]]:
    """The numbers, the positions after them, and which of them end in time."""
    byte = octets.take(starts)
    numbers = (byte & 0x7F).astype(np.int64)
    ends = starts + 1
    is_open = byte >= _MORE
    for shift in range(7, 7 * _MAX_VARINT_BYTES, 7):
        if not is_open.any():
            break
        byte = octets.take(ends) * is_open
        numbers |= (byte & 0x7F).astype(np.int64) << shift
        ends += is_open
        is_open = byte >= _MORE
    return numbers, ends, ~is_open


def _only_values(octets: NDArray[np.uint8], frames: Frames, summaries: Positions) -> _Values | None:
    """The events of one value, which need no search. None unless they are nearly all there is."""
    length, sizes = octets.take(summaries + 1), frames.ends - summaries
    is_only = (octets.take(summaries) == _VALUE) & (octets.take(summaries + 2) == _VALUE)
    is_only &= ((length | octets.take(summaries + 3)) < _MORE) & (sizes - 2 == length)
    if np.maximum(sizes[~is_only], 0).sum() * _PROTOBUF_SLOWDOWN > len(frames.data):
        return None
    events = np.flatnonzero(is_only).astype(np.int64, copy=False)
    return events, summaries.take(events), frames.ends.take(events)


def _all_values(octets: NDArray[np.uint8], frames: Frames, summaries: Positions) -> _Values:
    """Search for all that starts like a value with a tag, one-byte lengths and a number."""
    is_field = octets[: len(frames.data) + 3] == _VALUE
    starts = np.flatnonzero(is_field[:-3] & is_field[2:-1]).astype(np.int64, copy=False)
    length, tag_length = octets.take(starts + 1), octets.take(starts + 3)
    ends = starts + 2 + length
    form = octets.take(starts + 4 + tag_length)
    # Times, checksums and other kinds of events can hold bytes that look like a value.
    events = np.searchsorted(frames.starts, starts, "right") - 1
    keep = ((length | tag_length) < _MORE) & (tag_length < length) & (events >= 0)
    keep &= (form == _SIMPLE_VALUE) | (form == _TENSOR)
    keep &= (starts >= summaries[events]) & (ends <= frames.ends[events])
    found = np.flatnonzero(keep)
    found = found[_fill_their_summary(events[found], starts[found], ends[found], summaries, frames)]
    return events[found], starts[found], ends[found]


def _read_numbers(
    data: bytes, after_tags: Positions
) -> tuple[NDArray[np.float64], Positions, Positions]:
    """The numbers, where they start, and their widths: 0 for a form that is not known."""
    starts, widths = after_tags + 1, np.full_like(after_tags, 4)
    tensors = np.flatnonzero(np.frombuffer(data, np.uint8).take(after_tags) != _SIMPLE_VALUE)
    with np.errstate(invalid="ignore"):  # widening a signalling NaN
        numbers = gather(data, starts, "<f4").astype(np.float64)
        if not len(tensors):
            return numbers, starts, widths
        starts[tensors], widths[tensors] = after_tags[tensors], 0
        words = gather(data, starts[tensors], "<u8")
        for lead, dtype in _TENSOR_FORMS:
            significant = np.uint64(256 ** len(lead) - 1)
            chosen = tensors[words & significant == np.uint64(int.from_bytes(lead, "little"))]
            if len(chosen):
                starts[chosen] += len(lead)
                widths[chosen] = np.dtype(dtype).itemsize
                numbers[chosen] = gather(data, starts[chosen], dtype)
    return numbers, starts, widths


def _fill_their_summary(
    events: Positions, starts: Positions, ends: Positions, summaries: Positions, frames: Frames
) -> NDArray[np.bool_]:
    """Which values belong to an event whose summary is exactly its values, end to end."""
    is_first = np.diff(events, prepend=-1) != 0
    is_last = np.roll(is_first, -1)
    fits = starts == np.where(is_first, summaries[events], np.roll(ends, 1))
    fits &= ~is_last | (ends == frames.ends[events])
    is_whole = np.ones(len(frames), np.bool_)
    is_whole[events[~fits]] = False
    return is_whole[events]


def _zero_numbers(data: bytes, starts: Positions, widths: Positions) -> None:
    words: NDArray[np.uint32] = np.ndarray(len(data) - 3, np.uint32, data, strides=(1,))
    words[starts] = 0
    words[starts[widths > 4] + 4] = 0
