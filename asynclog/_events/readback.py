"""Reads a bounded part of a run's own files, to learn what its curves hold.

The writer keeps no points in memory. When a step goes back, it searches the log from its end for
that tag, and stops at the first point below the step.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from google.protobuf.message import DecodeError

from asynclog._formats import wire
from asynclog._formats.tfrecord import FOOTER_BYTES, HEADER_BYTES
from asynclog._formats.tfrecord_scan import FrameScanner
from asynclog._summaries import audio, histogram, hparams, image, scalar
from asynclog._summaries.pacing import paced
from asynclog.meta import MAX_STEP, MIN_STEP
from asynclog.proto import Event, SessionLog, Summary
from asynclog.proto.plugins_pb2 import HParamsPluginData

_FIRST_BLOCK, _LARGEST_BLOCK = 2**8, 2**18  # a larger one holds the interpreter lock for long
_PROBE_BYTES = 2**11
_MAX_NEEDLES = 16  # past this, parsing every event is quicker than a search for each tag
# A survey reads this much at each end of a run, whichever comes first.
_SURVEY_BYTES, _SURVEY_EVENTS, _SURVEY_VALUES, _SURVEY_FILES = 8 * 2**20, 4000, 40_000, 64
POINT_OVERHEAD = 32  # in the file: the frame, the wall time and the step
_MAX_POINTS = 2**17  # bounds the memory of one insertion, whose points cost 200 bytes each

_PURGE_MARKER = Event(session_log={"status": SessionLog.START}).SerializeToString()
_KIND_OF_FIELD = {
    "simple_value": scalar.KIND,
    "histo": histogram.KIND,
    "image": image.KIND,
    "audio": audio.KIND,
}


class OutOfReach(OSError):
    """What was looked for is further back than may be read."""

    def __init__(self) -> None:
        super().__init__("the log is searched only so far back")


class Part(NamedTuple):
    """An event file, or some memory that holds records."""

    size: int
    read: Callable[[int, int], bytes]  # from one offset to another


class Point(NamedTuple):
    step: int
    wall_time: float
    value: bytes  # a `Summary.Value`


def kind_of(value: Summary.Value) -> str:
    """Empty for a tensor without metadata, which only a tag's first value needs."""
    field = value.WhichOneof("value") or ""
    return _KIND_OF_FIELD.get(field) or value.metadata.plugin_data.plugin_name


def hparams_of(event: Event) -> dict[str, bytes] | None:
    """An event's hparams, in a form that can be compared."""
    for value in event.summary.value:
        if value.tag == hparams.TAG:
            with contextlib.suppress(DecodeError, UnicodeDecodeError):
                data = HParamsPluginData.FromString(value.metadata.plugin_data.content)
                named = data.session_start_info.hparams
                return {name: named[name].SerializeToString() for name in named}
    return None


def events_forwards(parts: Iterable[Part], limit: int) -> Iterator[Event]:
    """Raises `OutOfReach` after `limit` bytes."""
    for part in parts:
        scanner = FrameScanner(resync=True)
        for start in range(0, part.size, _LARGEST_BLOCK):
            if limit <= 0:
                raise OutOfReach
            data = part.read(start, min(start + _LARGEST_BLOCK, part.size))
            limit -= len(data)
            yield from map(_parse, scanner.feed(data).payloads())
        yield from map(_parse, scanner.finish().payloads())


def events_backwards(
    parts: Iterable[Part], limit: int, needles: Sequence[bytes] = (b"",)
) -> Iterator[tuple[Event, int]]:
    """The events that contain one of the `needles`, each with the offset at which it ends.

    `parts` come newest first. Raises `OutOfReach` after `limit` bytes.
    """
    overlap = max(map(len, needles))  # a needle may lie across two blocks
    for part in parts:
        end, block = part.size, _FIRST_BLOCK
        while end > 0:
            if limit <= 0:
                raise OutOfReach
            start = max(end - block, 0)
            offset = max(start - overlap, 0)
            data = part.read(offset, end)
            found = max(data.rfind(needle) for needle in needles)
            if found >= 0:
                position = min(offset + found, end - 1)
                start, records = _records_up_to(part, position, block, limit, needles)
                for payload, record_end in reversed(records):
                    if any(needle in payload for needle in needles):
                        yield _parse(payload), record_end
            limit -= end - start
            end, block = start, min(4 * block, _LARGEST_BLOCK)


def _records_up_to(
    part: Part, position: int, reach: int, limit: int, needles: Sequence[bytes]
) -> tuple[int, list[tuple[bytes, int]]]:
    """The record at `position` and some before it, with their ends; and where the first starts.

    Records can only be read forwards, so this widens a window until the scanner finds them.
    """
    while True:
        start, end = max(position - reach, 0), min(position + reach, part.size)
        data = part.read(start, end)
        # The scanner is much quicker from the start of a record, so it first looks for one.
        found = _records(data[:_PROBE_BYTES], 0, ()) if len(data) > 2 * _PROBE_BYTES else []
        skipped = _start_of(*found[0]) if found else 0
        records = _records(data[skipped:], start + skipped, needles)
        before = [record for record in records if _start_of(*record) <= position]
        is_past = end == part.size or (records and records[-1][1] > position)
        if is_past and (before or start == 0):
            return (_start_of(*before[0]) if before else 0), before
        if reach > limit:
            raise OutOfReach
        reach *= 4


def _records(data: bytes, offset: int, needles: Sequence[bytes]) -> list[tuple[bytes, int]]:
    """The first, the last and those that hold a needle, each with the offset at which it ends."""
    records: list[tuple[bytes, int]] = []
    for frames in FrameScanner(resync=True).scan([data]):
        ends = frames.ends + (offset + frames.offset + FOOTER_BYTES)
        if b"" in needles:
            records += zip(frames.payloads(), ends.tolist(), strict=True)
        elif frames:
            wanted = {0, len(frames) - 1}.union(*map(frames.holding, needles))
            records += [(frames.payload(index), ends.item(index)) for index in sorted(wanted)]
    return records


def _start_of(payload: bytes, end: int) -> int:
    return end - FOOTER_BYTES - len(payload) - HEADER_BYTES


def _parse(payload: bytes) -> Event:
    try:
        return Event.FromString(payload)
    except (DecodeError, UnicodeDecodeError):
        return Event()


@dataclasses.dataclass
class Search:
    """What one curve holds from some step on."""

    # Two steps between which the curve is known to have no point. It can end the search early.
    gap: tuple[int, int] = (MAX_STEP, MAX_STEP)
    ceiling: int = MAX_STEP + 1  # older points from this step on have been replaced
    later: list[Point] = dataclasses.field(default_factory=list)  # the highest first
    has_step: bool = False
    step_below: int = MAX_STEP  # of the point before the step, if the search came that far
    wall_time: float | None = None  # of the point at the step, or else of the one before it
    failure: OSError | None = None  # why `later` may lack its lowest points


def search(
    parts: Iterable[Part], step: int, searches: Mapping[str, Search], *, limit: int, room: int
) -> bool:
    """Fill in a search for each tag. Gives False if the later points exceed `room` bytes."""
    left = dict(searches)
    needles = [b"".join(wire.field(wire.VALUE_TAG, tag.encode())) for tag in left]
    needles = [*needles, _PURGE_MARKER] if len(needles) <= _MAX_NEEDLES else [b""]
    count = 0
    try:
        for event, _ in paced(events_backwards(parts, limit, needles)):
            if event.session_log.status == SessionLog.START:
                for each in left.values():
                    each.ceiling = min(each.ceiling, event.step)
            for value in reversed(event.summary.value):
                if value.tag not in left or event.step >= left[value.tag].ceiling:
                    continue
                each = left[value.tag]
                each.ceiling = event.step
                if event.step > step:
                    each.later.append(Point(event.step, event.wall_time, value.SerializeToString()))
                    room -= len(each.later[-1].value) + POINT_OVERHEAD
                    count += 1
                    if not each.gap[0] < step < each.gap[1] == event.step:
                        continue
                    each.step_below = each.gap[0]
                elif event.step == step:
                    each.has_step, each.wall_time = True, event.wall_time
                else:
                    each.step_below, each.wall_time = event.step, event.wall_time
                del left[value.tag]
            if room < 0 or count > _MAX_POINTS:
                return False
            if not left:
                break
    except OSError as error:
        for each in left.values():
            each.failure = error
    else:
        for each in left.values():
            each.step_below = MIN_STEP
    return True


@dataclasses.dataclass
class Outline:
    """What a survey has seen of one tag."""

    kind: str
    lowest_step: int
    highest_step: int
    first_wall_time: float | None  # None if the tag began in the part that was not read


def _first_few(parts: Iterable[Part]) -> Iterator[Part]:
    for count, part in enumerate(parts):
        if count == _SURVEY_FILES:
            raise OutOfReach
        yield part


class Survey:
    """The two ends of what earlier writers left in a run."""

    def __init__(self) -> None:
        self.outlines: dict[str, Outline] = {}
        self.first_hparams: dict[str, bytes] | None = None
        self.is_whole = False  # whether it has seen every event

    def read(self, oldest_first: Iterable[Part], newest_first: Iterable[Part]) -> None:
        with contextlib.suppress(OutOfReach):
            self._add(events_forwards(_first_few(oldest_first), _SURVEY_BYTES), is_start=True)
            self.is_whole = True
            return
        with contextlib.suppress(OutOfReach):
            last = events_backwards(_first_few(newest_first), _SURVEY_BYTES)
            self._add((event for event, _ in last), is_start=False)

    def _add(self, events: Iterable[Event], *, is_start: bool) -> None:
        values = 0
        for count, event in enumerate(paced(events)):
            if count == _SURVEY_EVENTS or values > _SURVEY_VALUES:
                raise OutOfReach
            step = event.step
            for value in event.summary.value:
                values += 1
                outline = self.outlines.get(value.tag)
                if outline is None:
                    began_at = event.wall_time if is_start else None
                    self.outlines[value.tag] = Outline(kind_of(value), step, step, began_at)
                    if is_start and value.tag == hparams.TAG:
                        self.first_hparams = hparams_of(event)
                elif step > outline.highest_step:
                    outline.highest_step = step
                elif step < outline.lowest_step:
                    outline.lowest_step = step
