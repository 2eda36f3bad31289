"""Verifies one file of each format, and passes on the bytes that are good."""

from __future__ import annotations

import contextlib
import io
import math
import struct
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import BinaryIO

import numpy as np

from asynclog._commands.detection import Format
from asynclog._formats.codec import add_format_hint
from asynclog._formats.recordio import MAGIC, RECORDIO
from asynclog._formats.signatures import HEAD_BYTES
from asynclog._formats.tfrecord import FOOTER_BYTES, HEADER_BYTES, TFRECORD
from asynclog._formats.tfrecord_scan import Damage, Frames, FrameScanner
from asynclog._reading import EntryDecoder
from asynclog._reading.decoding import RunDecoder
from asynclog._reading.selection import Selection
from asynclog.errors import CorruptDataError
from asynclog.idx._files import read_header
from asynclog.logged import LoggedImage
from asynclog.recordio import unpack
from asynclog.recordio._images import decode_gray

_WALL_TIME = struct.Struct("<Bd")  # the field's key, then its value, at the start of an event
_WALL_TIME_KEY = 0x09
_NO_ID = -1


@dataclass
class Findings:
    """The good records and the damage of one file."""

    records: int = 0
    damage: list[Damage] = field(default_factory=list)
    unfinished: Damage | None = None  # the cut tail of a log, which may still be being written
    # For an index: where each good record of a dataset is in the file.
    offsets: array[int] = field(default_factory=lambda: array("q"))
    # For a TFRecord index: its framed size.
    sizes: array[int] = field(default_factory=lambda: array("q"))
    # For a RecordIO index: where it is in the copy, and its id.
    copied_offsets: array[int] = field(default_factory=lambda: array("q"))
    ids: array[int] = field(default_factory=lambda: array("q"))


def verify(kind: Format, chunks: Iterator[bytes], copy: BinaryIO | None) -> Findings:
    if kind == "recordio":
        return _verify_recordio(chunks, copy)
    if kind == "idx":
        return _verify_idx(chunks, copy)
    return _verify_frames(chunks, copy, is_log=kind == "log")


def _verify_frames(chunks: Iterator[bytes], copy: BinaryIO | None, *, is_log: bool) -> Findings:
    findings = Findings()
    scanner = FrameScanner(resync=True)
    events = _EventChecks()
    for frames in scanner.scan(chunks):
        damage, mended = events.check(frames) if is_log else (frames.damage, {})
        findings.damage += damage
        starts = frames.starts - HEADER_BYTES
        is_good = ~np.isin(frames.offset + starts, [each.offset for each in damage])
        findings.records += int(is_good.sum())
        if not is_log:
            findings.offsets.extend((frames.offset + starts)[is_good].tolist())
            findings.sizes.extend((frames.ends + FOOTER_BYTES - starts)[is_good].tolist())
        if copy:
            spans = zip(starts.tolist(), (frames.ends + FOOTER_BYTES).tolist(), strict=True)
            copy.writelines(
                frames.data[start:end] if good else mended.get(frames.offset + start, b"")
                for (start, end), good in zip(spans, is_good.tolist(), strict=True)
            )
    if scanner.held:
        tail = Damage(scanner.offset, scanner.held, "the file ends inside a record")
        if is_log:
            findings.unfinished = tail
        else:
            findings.damage.append(tail)
    return findings


class _EventChecks:
    """Finds what stops TensorBoard although the checksums are right."""

    def __init__(self) -> None:
        self._decoder = EntryDecoder(RunDecoder("", Selection()), with_contents=True)
        self._last_time = 0.0

    def check(self, frames: Frames) -> tuple[list[Damage], dict[int, bytes]]:
        """The damage, and by offset the records to write in place of those that can be mended."""
        damage = self._decoder.decode(frames).damage
        lost, mended = {each.offset for each in damage}, {}
        padded = frames.data + bytes(_WALL_TIME.size)
        for index, start in enumerate(frames.starts.tolist()):
            key, time = _WALL_TIME.unpack_from(padded, start)
            if key != _WALL_TIME_KEY:
                continue
            if math.isfinite(time):
                self._last_time = time
                continue
            found = frames.damage_at(index, f"the wall time is {time}")
            if found.offset not in lost:
                rest = frames.data[start + _WALL_TIME.size : frames.ends[index]]
                mended[found.offset] = TFRECORD.encode(_WALL_TIME.pack(key, self._last_time) + rest)
                damage.append(found)
        return sorted(damage, key=lambda each: each.offset), mended


def _verify_recordio(chunks: Iterator[bytes], copy: BinaryIO | None) -> Findings:
    findings = Findings()
    copied = 0
    for offset, size, outcome in _recordio_spans(chunks):
        reason = outcome.reason if isinstance(outcome, CorruptDataError) else _bad_image(outcome)
        if reason:
            findings.damage.append(Damage(offset, size, reason))
        elif isinstance(outcome, bytes):
            findings.records += 1
            findings.offsets.append(offset)
            findings.copied_offsets.append(copied)
            findings.ids.append(_id_of(outcome))
            copied += copy.write(RECORDIO.encode(outcome)) if copy else 0
    return findings


def _recordio_spans(
    chunks: Iterator[bytes],
) -> Iterator[tuple[int, int, bytes | CorruptDataError]]:
    """The offset and size of each payload, and of each stretch up to the next good record."""
    window = _Window(chunks)
    position = 0
    failure: tuple[int, CorruptDataError] | None = None
    while window.reaches(position + 1, keep_from=position):
        try:
            payload, end = _decode_recordio(window, position)
        except CorruptDataError as error:
            failure = failure or (position, error)
            position = window.find(MAGIC, position + 1)
            continue
        if failure:
            yield failure[0], position - failure[0], failure[1]
            failure = None
        yield position, end - position, payload
        position = end
    if failure:
        yield failure[0], position - failure[0], failure[1]


def _decode_recordio(window: _Window, position: int) -> tuple[bytes, int]:
    while True:
        try:
            payload, end = RECORDIO.decode(window.data, position - window.offset)
        except CorruptDataError as error:
            if position:
                raise
            hint = add_format_hint(error.reason, RECORDIO, window.data[:HEAD_BYTES])
            raise CorruptDataError(hint) from None
        end += window.offset
        if payload is not None:
            break
        if not window.reaches(end, keep_from=position):
            raise CorruptDataError("a record runs past the end of the file")
    # A writer splits a payload at each aligned magic word. One that is not split is a later frame.
    if len(RECORDIO.encode(payload)) != end - position:
        raise CorruptDataError("a record's length runs over the records after it")
    return payload, end


class _Window:
    """The part of a stream that is still needed. Positions count from the start of the stream."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.data = b""
        self.offset = 0
        self._chunks = chunks

    def reaches(self, end: int, keep_from: int) -> bool:
        missing = end - self.offset - len(self.data)
        more = []
        while missing > 0 and (chunk := next(self._chunks, b"")):
            more.append(chunk)
            missing -= len(chunk)
        if more:
            self.data = b"".join([self.data[keep_from - self.offset :], *more])
            self.offset = keep_from
        return missing <= 0

    def find(self, word: bytes, start: int) -> int:
        """The next position of `word`, or else the end of the stream."""
        while (found := self.data.find(word, start - self.offset)) < 0:
            end = self.offset + len(self.data)
            start = max(start, end - len(word) + 1)
            if not self.reaches(end + 1, keep_from=start):
                return end
        return self.offset + found


def _bad_image(payload: bytes) -> str | None:
    """RecordIO has no checksum, so decoding the image is the only check of a record's content."""
    try:
        header, body = unpack(payload)
    except CorruptDataError:
        return None  # not an image record
    try:
        if LoggedImage(body).format in ("jpeg", "png"):
            decode_gray(body)
    except CorruptDataError as error:
        return f"id {header.id}: {error.reason}"
    return None


def _id_of(payload: bytes) -> int:
    with contextlib.suppress(CorruptDataError):
        number = unpack(payload)[0].id
        if number < 2**63:
            return number
    return _NO_ID


def _verify_idx(chunks: Iterator[bytes], copy: BinaryIO | None) -> Findings:
    """The records are the items along the first axis."""
    start = io.BytesIO(next(chunks, b""))
    try:
        header = read_header(start.read, "")
    except CorruptDataError as error:
        size = len(start.getvalue()) + sum(map(len, chunks))
        return Findings(damage=[Damage(0, size, error.reason)])
    found = 0
    if copy:
        copy.write(header.encode())
    for chunk in chain([start.read()], chunks):
        found += copy.write(chunk) if copy else len(chunk)

    count = header.shape[0] if header.shape else 1
    item_size = header.data_size // max(count, 1)
    findings = Findings(count if found >= header.data_size else found // item_size)
    try:
        header.check_data_size(found, "")
    except CorruptDataError as error:
        kept = findings.records * item_size
        findings.damage.append(Damage(header.size + kept, found - kept, error.reason))
        if copy:
            copy.truncate(header.size + kept)
            copy.seek(0)
            shape = (
                (findings.records, *header.shape[1:]) if kept < header.data_size else header.shape
            )
            copy.write(header._replace(shape=shape).encode())
    return findings
