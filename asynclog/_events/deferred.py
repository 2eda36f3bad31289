"""Events that the worker encodes: the bridge from a `Draft` to the core's `DeferredRecord`."""

from __future__ import annotations

from collections.abc import Callable

from asynclog._core.records import DeferredRecord, Parts, StorageTask
from asynclog._core.side_files import SideFiles
from asynclog._core.sink import Sink
from asynclog._formats import wire
from asynclog._formats.codec import check_payload_size
from asynclog._formats.tfrecord import TFRECORD
from asynclog._summaries.draft import Draft, Note, SaveFiles, show


class DeferredEvent(DeferredRecord):
    """Owns a draft until it is encoded. `on_encoded` gets the payload, on the worker."""

    on_encoded: Callable[[bytes], None] | None = None
    was_refused = False

    def __init__(self, wall_time: float, step: int, draft: Draft, note: Note) -> None:
        self.step = step
        self.draft = draft
        self.is_on_device = draft.device_values is not None
        self._head = wire.event_head(wall_time, step)
        self._cost = draft.cost()
        self._note = note
        self._tag = draft.label or (draft.tags[0] if draft.tags else draft.kind)

    def __len__(self) -> int:
        return self._cost

    def describe(self) -> str:
        return f"tag {show(self._tag)}: an event"

    def snapshot(self) -> DeferredEvent:
        self.draft = self.draft.snapshot()
        return self

    def is_ready(self) -> bool:
        return self.draft.device_values is None or self.draft.device_values.is_ready()

    def encode(self) -> Parts | StorageTask | None:
        try:
            body = self.draft.encode(self._note, *self.draft.inputs)
            if callable(body):
                return self._saving_files(body)
            if body is None:
                return None
            check_payload_size(TFRECORD, len(self._head) + sum(map(len, body)))
            if self.on_encoded is not None:
                self.on_encoded(b"".join([self._head, *body]))
            return [self._head, *body]
        except BaseException as error:
            self._note_dropped(error)
            return None
        finally:
            self.draft.inputs, self.draft.device_values = (), None  # the payload is all that stays

    def _saving_files(self, save: SaveFiles) -> StorageTask:
        """For an event that is files beside the log, such as an embedding."""
        files = SideFiles(save)

        def write(sink: Sink) -> list[Parts] | None:
            assert sink.folder is not None
            try:
                failure = files.store(sink.folder)
            except OSError:
                raise
            except Exception as error:  # a retry would fail again, and hold up all that follows
                self._note_dropped(error)
                return None
            if failure is None:
                return [[self._head]]  # TensorBoard only looks in folders with an event file
            sink.status.errors.add()
            self._note(
                self._tag, "files", f"its files cannot be stored and were dropped: {failure}"
            )
            return None

        return write

    def _note_dropped(self, error: BaseException) -> None:
        what = "computed" if self.is_on_device else "encoded"
        self._note(self._tag, what, f"an event could not be {what} and was dropped: {show(error)}")
