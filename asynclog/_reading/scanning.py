"""A stored file as batches of verified records, and what happens to its damage."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Literal, TypeVar

from asynclog._formats.compression import AutoDecompressor
from asynclog._formats.signatures import Compression
from asynclog._formats.tfrecord_scan import Damage, Frames, FrameScanner
from asynclog._io.sources import CHUNK_BYTES
from asynclog._io.storage import EVENT_FILE_MARK, Storage, StoredFile, Stream
from asynclog._reading.decoding import decode_each, parse_event
from asynclog._util.warn import warn
from asynclog.errors import CorruptDataError, InvalidValueError, TruncatedDataError
from asynclog.proto import Event

OnDamage = Literal["raise", "skip"]
DamageAction = OnDamage | Literal["ignore"]  # for a file that is read twice, to warn only once
Progress = Callable[[int], object]
_Item = TypeVar("_Item")

# Past this, one warning sums up the rest: a shredded file would give millions.
_MAX_WARNINGS_PER_FILE = 10


def check_on_damage(on_damage: OnDamage) -> None:
    if on_damage not in ("raise", "skip"):
        raise InvalidValueError(f"on_damage must be 'raise' or 'skip', got {on_damage!r}")


class DamagePolicy:
    """Raises or warns for the damage of one file."""

    def __init__(self, name: str, on_damage: DamageAction) -> None:
        self.skips = on_damage != "raise"
        self._is_silent = on_damage == "ignore"
        self._name = name
        self._places = 0
        self._unreported: list[Damage] = []

    def report(self, damage: Damage) -> None:
        if not self.skips:
            raise CorruptDataError(damage.reason, self._name, damage.offset)
        if self._is_silent:
            return
        self._places += 1
        if self._places > _MAX_WARNINGS_PER_FILE:
            self._unreported.append(damage)
        else:
            warn(
                f"{self._name}, offset {damage.offset}: "
                f"skipped {damage.size:,} damaged bytes: {damage.reason}"
            )

    def sum_up(self) -> None:
        rest, self._unreported = self._unreported, []
        if rest:
            size = sum(damage.size for damage in rest)
            warn(f"{self._name}: skipped {size:,} more damaged bytes in {len(rest):,} places")


class Inflater:
    """Passes a file's chunks on, decompressed if need be, until the compression is damaged."""

    def __init__(self, name: str) -> None:
        self.failure: CorruptDataError | None = None
        self._input = AutoDecompressor(name)

    @property
    def compression(self) -> Compression | None:
        return self._input.compression

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """An empty chunk is the end of the file."""
        if self.failure is None:
            try:
                yield from self._input.feed(chunk)
            except CorruptDataError as error:
                self.failure = error

    def read(self, stream: Stream, progress: Progress | None = None) -> Iterator[bytes]:
        """The whole of a stream."""
        try:
            yield from self._input.feed_all(read_chunks(stream, progress))
        except CorruptDataError as error:
            self.failure = error

    def damage(self, file_size: int) -> Damage | None:
        """Damaged compression takes the rest of the file with it. A cut stream is a cut tail."""
        if self.failure is None or isinstance(self.failure, TruncatedDataError):
            return None
        offset = self.failure.offset or 0
        return Damage(offset, file_size - offset, self.failure.reason)


def by_run(files: Iterable[StoredFile]) -> Iterator[tuple[str, list[StoredFile]]]:
    return ((run, list(group)) for run, group in groupby(files, lambda file: file.run))


def read_chunks(stream: Stream, progress: Progress | None) -> Iterator[bytes]:
    while chunk := stream.read(CHUNK_BYTES):
        if progress:
            progress(len(chunk))
        yield chunk


def require_log(file: StoredFile, frames: Frames) -> Frames:
    """Refuse a TFRecord dataset, whose records protobuf would take for events with no fields."""
    if frames.offset == 0 and len(frames) and EVENT_FILE_MARK not in file.basename:
        with contextlib.suppress(CorruptDataError):
            if parse_event(next(frames.payloads())).ListFields():
                return frames
        raise InvalidValueError(
            f"{file.name} is not a log, as its first record is not an event: "
            "asynclog.tfrecord reads other TFRecord files"
        )
    return frames


def read_frames(
    storage: Storage, file: StoredFile, policy: DamagePolicy, progress: Progress | None = None
) -> Iterator[Frames]:
    """A file's records in batches.

    The caller reports each batch's damage, so that it can give the records before it first.
    """
    inflater = Inflater(file.name)
    with contextlib.ExitStack() as stack:
        try:
            stream = stack.enter_context(storage.open(file))
        except FileNotFoundError:
            if not file.relative:
                raise
            return  # deleted since the listing, as a writer with `max_files` does
        for frames in FrameScanner(resync=policy.skips).scan(inflater.read(stream, progress)):
            yield require_log(file, frames)
    damage = inflater.damage(file.size)
    if damage:
        policy.report(damage)
    policy.sum_up()


def reporting_damage(items: Iterable[_Item | Damage], policy: DamagePolicy) -> Iterator[_Item]:
    for item in items:
        if isinstance(item, Damage):
            policy.report(item)
        else:
            yield item


def events_in(frames: Frames, policy: DamagePolicy) -> Iterator[Event]:
    events = decode_each(frames, lambda _, payload: [parse_event(payload)])
    return reporting_damage(events, policy)
