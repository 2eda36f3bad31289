"""A call's arguments as a record for the queue: checked, stamped, and encoded if that is cheap."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from asynclog._core.records import Record
from asynclog._events import scalars
from asynclog._events.arguments import Gathered
from asynclog._events.tags import TagTable
from asynclog._formats import wire
from asynclog._formats.codec import check_payload_size
from asynclog._formats.tfrecord import TFRECORD
from asynclog._summaries import (
    audio,
    histogram,
    hparams,
    image,
    layout,
    scalar,
)
from asynclog._summaries.draft import Draft, Note, check_tag, invalid, reading_input
from asynclog._summaries.inputs.messages import as_message
from asynclog.errors import InvalidValueError
from asynclog.meta import resolve
from asynclog.proto import Event, SessionLog

_LEGACY_KINDS = {
    "simple_value": scalar.KIND,
    "histo": histogram.KIND,
    "image": image.KIND,
    "audio": audio.KIND,
}


class EventEncoder:
    """Makes one writer's records, and keeps its table of tags.

    `on_run_setting(kind, payload)` is told of hparams and layouts, on the worker.
    """

    def __init__(
        self,
        note: Note,
        *,
        has_folder: bool,
        tags: TagTable | None = None,
        on_run_setting: Callable[[str, bytes], None] = lambda *_: None,
    ) -> None:
        self._note = note
        self._has_folder = has_folder
        self._on_run_setting = on_run_setting
        self.tags = tags or TagTable(note)
        self.has_hparams = False
        self._first_hparams: object = None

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
        values = hparams.flatten(config)
        self._first_hparams = self._first_hparams or values
        if values and values != self._first_hparams:
            problem = "TensorBoard shows only a run's first hparams; pass all in one call"
            self._note(hparams.KIND, "repeated", problem)
        return hparams.draft(values)

    def event(self, message: Any) -> Record:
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
        for tag, kind in ((hparams.TAG, hparams.KIND), (layout.TAG, layout.KIND)):
            if tag in kinds and event.HasField("summary"):  # the worker has to see these
                body = wire.summary(event.summary.SerializeToString())
                draft = Draft(kind, (), lambda _, body: body, (body,))
                return self._stamp(event.wall_time, event.step, draft)
        return payload

    def retract(self, record: Record) -> None:
        """The record was not accepted, so sending its step again is no step back."""
        if isinstance(record, Draft):
            record.was_refused = True
            self.tags.forget_steps(record.tags)
        elif isinstance(record, bytes):
            self.tags.forget_steps(value.tag for value in Event.FromString(record).summary.value)

    def _stamp(self, wall_time: float, step: int, draft: Draft) -> Record:
        if draft.saves_files and not self._has_folder:
            raise InvalidValueError(f"{draft.kind} are files in a run's folder; a stream has none")
        states = []
        for kind, tags in (draft.tags_by_kind or {draft.kind: draft.tags}).items():
            states += self.tags.claim(tags, kind)
        draft.wall_time, draft.step, draft.note = wall_time, step, self._note
        if draft.kind in (hparams.KIND, layout.KIND):
            self.has_hparams |= draft.kind == hparams.KIND
            draft.on_encoded = partial(self._on_run_setting, draft.kind)
        self.tags.advance(states, step)
        return draft

    def _scalar_record(self, wall_time: float, step: int, values: dict[str, Any]) -> Record:
        body = scalars.encode(self._note, values)
        if isinstance(body, Draft):
            return self._stamp(wall_time, step, body)
        self.tags.advance(self.tags.claim(tuple(values), scalar.KIND), step)
        return wire.event_head(wall_time, step) + body


def _resolve_for(tag: Any, step: Any) -> tuple[int, float]:
    try:
        return resolve(step)
    except InvalidValueError as error:
        if not isinstance(tag, str):
            raise
        raise invalid(tag, str(error)) from None
