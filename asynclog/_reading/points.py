"""The scalars of one run as columns: in bulk where possible, through protobuf for the rest."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from asynclog._formats.tfrecord_scan import Damage, Frames, Positions
from asynclog._formats.wire import INSERTING_WRITER
from asynclog._io.storage import Storage, StoredFile
from asynclog._reading.bulk import BulkScalars, find_scalars
from asynclog._reading.decoding import RunDecoder, declared_kind, parse_event
from asynclog._reading.resume import Purge
from asynclog._reading.scanning import DamageAction, DamagePolicy, Progress, read_frames
from asynclog._reading.values import LoggedValue
from asynclog.errors import CorruptDataError
from asynclog.proto import SessionLog, Summary
from asynclog.proto.summary_pb2 import SummaryMetadata

# In place of a tag's number.
_UNWANTED = -1
_FOR_PROTOBUF = -2

# Only one huge record makes a batch larger, and searching it would take several times its size.
_MAX_BULK_BYTES = 16 << 20


@dataclass(frozen=True)
class Points:
    tags: NDArray[np.int32]  # indices into `PointDecoder.tags`
    steps: NDArray[np.int64]
    wall_times: NDArray[np.float64]
    values: NDArray[np.float64]

    def columns(self) -> list[NDArray[Any]]:
        return [self.tags, self.steps, self.wall_times, self.values]


@dataclass
class Batch:
    points: Points
    purges: list[Purge]
    others: list[LoggedValue]  # the selected values that are not scalars
    damage: list[Damage]


class PointDecoder:
    """Decodes the batches of one run, in order. Owns the numbers of its tags and its labels."""

    def __init__(
        self, decoder: RunDecoder, metadata: dict[str, SummaryMetadata] | None = None
    ) -> None:
        self.tags: dict[str, int] = {}
        self.metadata = metadata or {}  # the first of each tag that was decoded in bulk
        self.has_inserts = False  # whether a writer of the run has `out_of_order="insert"`
        self._decoder = decoder
        self._labels: dict[bytes, int] = {}
        self._undeclared: list[bytes] = []
        self._count = 0

    def decode(self, frames: Frames) -> Batch:
        bulk, bulk_events, others = self.decode_in_bulk(frames)
        batch = Batch(bulk, [], [], list(frames.damage))
        rows: list[tuple[int, int, float, float]] = []
        row_events: list[int] = []
        for index in others.tolist():
            try:
                event = parse_event(frames.data[frames.starts[index] : frames.ends[index]])
                values = self._decoder.decode_event(event)
            except CorruptDataError as error:
                batch.damage.append(frames.damage_at(index, error.reason))
                continue
            self.has_inserts |= event.source_metadata.writer == INSERTING_WRITER
            if event.session_log.status == SessionLog.START:
                earlier = len(rows) + int(np.searchsorted(bulk_events, index))
                batch.purges.append(Purge(self._count + earlier, event.step))
            for value in values:
                if value.kind == "scalar":
                    rows.append((self._number(value.tag), value.step, value.wall_time, value.value))
                    row_events.append(index)
                else:
                    batch.others.append(value)
        if rows:
            order = np.argsort(np.concatenate([bulk_events, row_events]), kind="stable")
            merged = [
                np.concatenate([column, np.array(more, column.dtype)])[order]
                for column, more in zip(bulk.columns(), zip(*rows, strict=True), strict=True)
            ]
            batch.points = Points(*merged)
        batch.damage.sort(key=lambda damage: damage.offset)
        self._count += len(batch.points.tags)
        return batch

    def decode_in_bulk(self, frames: Frames) -> tuple[Points, Positions, Positions]:
        """The points, the event of each, and the events that are left for protobuf."""
        is_taken = np.zeros(len(frames), np.bool_)
        if len(frames) and len(frames.data) <= _MAX_BULK_BYTES:
            found = find_scalars(frames)
        else:
            nothing = np.empty(0, np.int64)
            found = BulkScalars(nothing, np.empty(0), nothing, np.empty(0), nothing, nothing, [])
        known = self._labels
        first_sight = [
            known[each] if each in known else self._resolve(each) for each in found.labels
        ]
        tags = np.empty(len(found.firsts), np.int32)
        tags[found.new] = [known[label] for label in found.labels]
        tags = tags.take(found.firsts)
        tags[found.new] = first_sight
        while self._undeclared:  # by the next batch, their metadata may have come
            del self._labels[self._undeclared.pop()]
        is_taken[found.events] = True
        is_taken[found.events[tags == _FOR_PROTOBUF]] = False
        keep = is_taken.take(found.events) & (tags >= 0)
        events = found.events[keep]
        points = Points(
            tags[keep], found.steps.take(events), found.wall_times.take(events), found.numbers[keep]
        )
        return points, events, np.flatnonzero(~is_taken).astype(np.int64)

    def _resolve(self, label: bytes) -> int:
        """Read a label at its first sight, and note the answer for its later ones."""
        self._labels[label] = _FOR_PROTOBUF
        if (value := _parse_label(label)) is None:
            return _FOR_PROTOBUF
        if value.tag not in self._decoder.selection.tags:
            self._labels[label] = _UNWANTED
            return _UNWANTED

        is_tensor = value.HasField("tensor")
        kind = declared_kind(value) or self._decoder.declared.get(value.tag)
        if is_tensor and kind is None:
            self._undeclared.append(label)
        elif not is_tensor or kind == "scalar":
            self._labels[label] = self._number(value.tag)
            if value.HasField("metadata"):
                self.metadata.setdefault(value.tag, value.metadata)
        # Protobuf takes a tensor's first sight, so that metadata is noted in the order written.
        return _FOR_PROTOBUF if is_tensor else self._labels[label]

    def _number(self, tag: str) -> int:
        return self.tags.setdefault(tag, len(self.tags))


@lru_cache(maxsize=4096)  # the runs of a sweep have the same labels
def _parse_label(label: bytes) -> Summary.Value | None:
    try:
        value = Summary.Value.FromString(label)
    except (DecodeError, UnicodeDecodeError):
        return None
    # If the bytes differ, a later field might override the tag or the number.
    return value if value.SerializeToString() == label else None


def read_batches(
    storage: Storage,
    files: Iterable[StoredFile],
    decoder: PointDecoder,
    on_damage: DamageAction,
    progress: Progress | None = None,
) -> Generator[Batch, None, None]:
    """The decoded batches of one run's files. Their damage has been reported."""
    for file in files:
        policy = DamagePolicy(file.name, on_damage)
        for batch in map(decoder.decode, read_frames(storage, file, policy, progress)):
            for damage in batch.damage:
                policy.report(damage)
            yield batch
