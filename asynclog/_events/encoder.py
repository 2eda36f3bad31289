"""A call's arguments as a record for the queue: checked, stamped, and encoded if that is cheap."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from asynclog._core.records import Record
from asynclog._events import scalars
from asynclog._events.arguments import Gathered
from asynclog._events.readback import kind_of
from asynclog._events.tags import AwaitedStep, NewEvent, TagTable
from asynclog._formats import wire
from asynclog._formats.codec import check_payload_size
from asynclog._formats.tfrecord import TFRECORD
from asynclog._summaries import (
    hparams,
    scalar,
)
from asynclog._summaries.draft import Draft, Note, check_tag, invalid, reading_input
from asynclog._summaries.inputs.messages import as_message
from asynclog.errors import InvalidValueError
from asynclog.meta import resolve
from asynclog.proto import Event, SessionLog


class EventEncoder:
    """Makes one writer's records, and keeps its table of tags."""

    def __init__(self, note: Note, *, has_folder: bool, tags: TagTable) -> None:
        self._note = note
        self._has_folder = has_folder
        self.tags = tags
        # Those that are queued. Later steps follow them to the worker, to be seen in order.
        self._awaited: weakref.WeakSet[AwaitedStep] = weakref.WeakSet()

    def scalar(self, tag: Any, step: Any, value: Any) -> Record:
        with reading_input(tag):
            tag = check_tag(tag)
            step, wall_time = _resolve_for(tag, step)
            return self._scalar_record(wall_time, step, {tag: value})

    def scalars(self, step: Any, mapping: Any, prefix: Any) -> Record | None:
        with reading_input():
            flat = scalar.flatten(mapping, prefix)
            step, wall_time = resolve(step)
            values = {check_tag(tag): value for tag, value in flat.items()}
            return self._scalar_record(wall_time, step, values) if values else None

    def metrics_draft(self, taken: Gathered, tags: Sequence[str], prefix: Any) -> Draft | None:
        """A tag that holds another kind already is left out, with a warning."""
        scalar.flatten({}, prefix)  # which checks the prefix
        prefix = prefix and check_tag(prefix).removesuffix("/") + "/"
        return taken._draft(tags, prefix, self.tags.check, self._note)

    def submit(self, step: Any, make_draft: Callable[..., Draft], *inputs: Any) -> Record:
        """The record of `make_draft(*inputs)`. The first input is the tag, if the kind has one."""
        tag = inputs[0] if inputs else None
        with reading_input(tag):
            step, wall_time = _resolve_for(tag, step)  # first, as it may show swapped arguments
            draft = make_draft(*inputs)
        return self._stamp(wall_time, step, draft)

    def hparams(self, config: Any) -> Draft:
        return hparams.draft(hparams.flatten(config))

    def event(self, message: Any) -> Record:
        event = as_message(Event, message)
        if not math.isfinite(event.wall_time):
            raise InvalidValueError(f"the event's wall_time is {event.wall_time}; use seconds")
        kinds: dict[str, str] = {}
        for value in event.summary.value:
            kind = kind_of(value) or self.tags.kind_of(value.tag)
            if kind:  # a tensor needs its metadata only once
                self.tags.check(check_tag(value.tag), kind)
                if kinds.setdefault(value.tag, kind) != kind:
                    raise invalid(value.tag, f"it holds both {kinds[value.tag]} and {kind}")
        payload = event.SerializeToString()
        check_payload_size(TFRECORD, len(payload))
        states = [self.tags.claim((tag,), kind)[0] for tag, kind in kinds.items()]
        record = NewEvent(states, event.step, payload)
        record.is_purge_marker = event.session_log.status == SessionLog.START
        return record

    def _stamp(self, wall_time: float, step: Any, draft: Draft) -> Record:
        if draft.saves_files and not self._has_folder:
            raise InvalidValueError(f"{draft.kind} are files in a run's folder; a stream has none")
        states = []
        for kind, tags in (draft.tags_by_kind or {draft.kind: draft.tags}).items():
            states += self.tags.claim(tags, kind)
        draft.wall_time, draft.step, draft.note = wall_time, step, self._note
        if type(step) is int and not self._awaited:
            return NewEvent(states, step, draft)
        record = AwaitedStep(self.tags, states, step, draft)
        if type(step) is not int:
            self._awaited.add(record)
        return record

    def _scalar_record(self, wall_time: float, step: Any, values: dict[str, Any]) -> Record:
        body = scalars.encode(self._note, values)
        if isinstance(body, Draft):
            return self._stamp(wall_time, step, body)
        if type(step) is not int or self._awaited:
            draft = Draft(scalar.KIND, tuple(values), lambda _, body: [body], (body,))
            return self._stamp(wall_time, step, draft)
        states = self.tags.claim(tuple(values), scalar.KIND)
        return NewEvent(states, step, wire.event_head(wall_time, step) + body)


def _resolve_for(tag: Any, step: Any) -> tuple[Any, float]:
    try:
        return resolve(step)
    except InvalidValueError as error:
        if not isinstance(tag, str):
            raise
        raise invalid(tag, str(error)) from None
