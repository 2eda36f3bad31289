"""A call's arguments as a record for the queue: checked, stamped, and encoded if that is cheap."""

from __future__ import annotations

import math
from collections.abc import Callable
from time import time
from typing import Any, cast

from asynclog._events.meta import resolve
from asynclog._events.tags import MAX_REMEMBERED, TagState, TagTable
from asynclog._formats import wire
from asynclog._formats.codec import check_payload_size
from asynclog._formats.tfrecord import TFRECORD
from asynclog._summaries import audio, histogram, hparams, image, scalar
from asynclog._summaries.draft import Draft, Note, SaveFiles, check_tag, explain, invalid, show
from asynclog._summaries.inputs.messages import as_message
from asynclog._summaries.scalar import PLAIN_NUMBERS, Template
from asynclog._writer.records import DeferredRecord, Parts, Record, WriteSideFiles
from asynclog._writer.side_files import Folder, SideFiles
from asynclog._writer.sink import Sink
from asynclog.errors import AsynclogError, InvalidValueError
from asynclog.proto import Event, SessionLog

_NOT_THE_INPUTS_FAULT = (AsynclogError, ImportError, MemoryError, Warning)
_LEGACY_KINDS = {
    "simple_value": scalar.KIND,
    "histo": histogram.KIND,
    "image": image.KIND,
    "audio": audio.KIND,
}


class EventEncoder:
    def __init__(self, note: Note, *, has_folder: bool) -> None:
        self._note = note
        self._has_folder = has_folder
        self.tags = TagTable(note)
        self._single: dict[str, tuple[TagState, scalar.SingleTemplate]] = {}
        self._several: dict[tuple[str, ...], tuple[list[TagState], Template]] = {}
        self._templated_tags = 0
        self._first_hparams: object = None

    def scalar(self, tag: Any, step: Any, value: Any) -> bytes:
        # The usual call, with a known tag, a rising step and a plain number, ends in this block.
        try:
            state, template = self._single[tag]
            if type(step) is int and state.last_step <= step and type(value) in PLAIN_NUMBERS:
                payload = template.event(time(), step, value)
                state.last_step = step
                return payload
        except (KeyError, TypeError, *scalar.OUT_OF_RANGE):
            pass
        with reading_input(tag):
            tag = check_tag(tag)
            step, wall_time = _resolve_for(tag, step)
            number = scalar.as_float32(self._note, tag, value)
        if (known := self._single.get(tag)) is None:
            known = self.tags.claim((tag,), scalar.KIND)[0], scalar.SingleTemplate(tag)
            self._make_room_for(1)
            self._single[tag] = known
        state, template = known
        self.tags.advance((state,), step)
        return template.event(wall_time, step, number)

    def scalars(self, step: Any, mapping: Any, prefix: Any) -> bytes | None:
        is_flat = type(mapping) is dict and prefix == "" and _all_plain(mapping)
        if not (is_flat and (known := self._several.get(tuple(mapping)))):
            mapping = scalar.flatten(mapping, prefix)
            known = self._several.get(tuple(mapping))
        step, wall_time = resolve(step)
        numbers = [*mapping.values()]
        if not numbers:
            return None
        if known is None or not (is_flat or _all_plain(mapping)):
            numbers = self._convert(mapping)
        states, template = known or self._learn(tuple(map(check_tag, mapping)))
        try:
            body = template.fill(numbers)
        except scalar.OUT_OF_RANGE:
            body = template.fill(self._convert(mapping))
        self.tags.advance(states, step)
        return wire.event_head(wall_time, step) + body

    def summary(self, step: Any, make_draft: Callable[[], Draft], tag: object) -> DeferredRecord:
        with reading_input(tag):
            step, wall_time = _resolve_for(tag, step)
            draft = make_draft()
        if draft.saves_files and not self._has_folder:
            raise InvalidValueError(f"{draft.kind} are files in a run's folder; a stream has none")
        self.tags.advance(self.tags.claim(draft.tags, draft.kind), step)
        return _DeferredEvent(wire.event_head(wall_time, step), draft, draft.cost(), self._note)

    def hparams(self, config: Any) -> DeferredRecord:
        values = hparams.flatten(config)
        self._first_hparams = self._first_hparams or values
        if values and values != self._first_hparams:
            problem = "TensorBoard shows only a run's first hparams; pass all in one call"
            self._note(hparams.TAG, "repeated", problem)
        return self.summary(0, lambda: hparams.draft(values), hparams.TAG)

    def event(self, message: Any) -> bytes:
        event = as_message(Event, message)
        if not math.isfinite(event.wall_time):
            raise InvalidValueError(f"the event's wall_time is {event.wall_time}; use seconds")
        kinds: dict[str, str] = {}
        for value in event.summary.value:
            form = value.WhichOneof("value")
            kind = _LEGACY_KINDS.get(form or "") or value.metadata.plugin_data.plugin_name
            if kind:  # a tensor needs its metadata only once
                self.tags.check(check_tag(value.tag), kind)
                if kinds.setdefault(value.tag, kind) != kind:
                    raise invalid(value.tag, f"it holds both {kinds[value.tag]} and {kind}")
        payload = event.SerializeToString()
        check_payload_size(TFRECORD, len(payload))
        for tag, kind in kinds.items():
            self.tags.advance(self.tags.claim((tag,), kind), event.step)
        if event.session_log.status == SessionLog.START:
            self.tags.restart()
        return payload

    def retract(self, record: Record) -> None:
        """The record was not accepted, so sending its step again is no step back."""
        if isinstance(record, _DeferredEvent):
            self.tags.forget_steps(record.draft.tags)
        elif isinstance(record, bytes):
            self.tags.forget_steps(value.tag for value in Event.FromString(record).summary.value)

    def _convert(self, mapping: dict[str, Any]) -> list[float]:
        return [scalar.as_float32(self._note, tag, value) for tag, value in mapping.items()]

    def _learn(self, tags: tuple[str, ...]) -> tuple[list[TagState], Template]:
        template = Template(tags)
        known = self.tags.claim(tags, scalar.KIND), template
        self._make_room_for(len(tags))
        self._several[tags] = known
        return known

    def _make_room_for(self, tags: int) -> None:
        self._templated_tags += tags
        if self._templated_tags > MAX_REMEMBERED:
            self._single, self._several, self._templated_tags = {}, {}, tags


class reading_input:
    """A block that reads the caller's values: what they raise becomes an `InvalidValueError`."""

    __slots__ = ("_tag",)

    def __init__(self, tag: object = None) -> None:
        self._tag = tag

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, _NOT_THE_INPUTS_FAULT):
            subject = f"tag {show(self._tag)}: " if isinstance(self._tag, str) else ""
            raise InvalidValueError(subject + explain(error)) from error


def _all_plain(mapping: dict[str, Any]) -> bool:
    return PLAIN_NUMBERS.issuperset(map(type, mapping.values()))


def _resolve_for(tag: Any, step: Any) -> tuple[int, float]:
    try:
        return resolve(step)
    except InvalidValueError as error:
        raise invalid(check_tag(tag), str(error)) from None


class _DeferredEvent(DeferredRecord):
    def __init__(self, head: bytes, draft: Draft, cost: int, note: Note) -> None:
        self._head = head
        self.draft = draft
        self._cost = cost
        self._note = note
        self._tag = draft.tags[0] if draft.tags else draft.label or draft.kind

    def __len__(self) -> int:
        return self._cost

    def describe(self) -> str:
        return f"tag {show(self._tag)}: an event"

    def snapshot(self) -> DeferredRecord:
        return _DeferredEvent(self._head, self.draft.snapshot(), self._cost, self._note)

    def encode(self) -> Parts | WriteSideFiles | None:
        try:
            body = self.draft.encode(self._note, *self.draft.inputs)
            if callable(body):
                return _SavingFiles(body, self._head, self._tag, self._note)
            if body is not None:
                check_payload_size(TFRECORD, len(self._head) + sum(map(len, body)))
                return [self._head, *body]
        except BaseException as error:
            _note_unencodable(self._note, self._tag, error)
        return None


class _SavingFiles:
    """An encoded event that is files beside the log, such as an embedding."""

    def __init__(self, save: SaveFiles, head: bytes, tag: str, note: Note) -> None:
        self._save, self._head, self._tag, self._note = save, head, tag, note
        self._files: SideFiles | None = None

    def __call__(self, sink: Sink) -> Parts | None:
        self._files = self._files or SideFiles(self._save, cast(Folder, sink))
        try:
            failure = self._files.store()
        except OSError:
            raise
        except Exception as error:  # a retry would fail again, and hold up all that follows
            _note_unencodable(self._note, self._tag, error)
            return None
        if failure is None:
            return [self._head]  # TensorBoard only looks in folders that have an event file
        sink.status.errors.add()
        self._note(self._tag, "files", f"its files cannot be stored and were dropped: {failure}")
        return None


def _note_unencodable(note: Note, tag: str, error: BaseException) -> None:
    note(tag, "encoding", f"an event could not be encoded and was dropped: {error!r}")
