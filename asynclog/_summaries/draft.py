"""What every kind of summary gives the writer: checked input, and the way to encode it later."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from asynclog._core.records import DeferredRecord, StorageTask
from asynclog._core.side_files import SideFiles
from asynclog._core.sink import Sink
from asynclog._formats import wire
from asynclog._formats.codec import check_payload_size
from asynclog._formats.tfrecord import TFRECORD
from asynclog._formats.wire import Parts
from asynclog._summaries.inputs.devices import DeviceValues
from asynclog.errors import AsynclogError, InvalidValueError

MAX_TAG_BYTES = 2**16
# Protobuf parses nothing over 2 GiB. The rest is room for tags and headers.
MAX_VALUE_BYTES = 2000 * 2**20
# What Python spends on a queued draft beyond its inputs.
_DRAFT_OVERHEAD = 1024
# The same for each array: its object, shape and strides, which outweigh a small image.
_ARRAY_OVERHEAD = 224
_NOT_THE_INPUTS_FAULT = (AsynclogError, ImportError, MemoryError, Warning)

# Records a warning, once for each tag and cause: note(tag, cause, message).
Note = Callable[[str, str, str], None]


class RunFolder(Protocol):
    """The run's directory, for the kinds that keep files beside the events."""

    def read_file(self, name: str) -> bytes | None:
        """The content of a file, or None when there is none. `name` is relative, with `/`."""

    def write_file(self, name: str, content: bytes) -> None:
        """Create or replace a file, atomically."""


# Gets the step and the run. It runs on the worker, and runs again after an `OSError`.
SaveFiles = Callable[[int, RunFolder], None]


class Draft(DeferredRecord):
    """An event that has been checked, and that the worker still has to encode.

    The worker calls `make_body(note, *inputs)`. It gives the body of the event, or None to write
    nothing, or a `SaveFiles`. Each array in `inputs` may be the caller's own memory: `snapshot`
    replaces it with a copy, which `make_body` is free to change. Other inputs must be safe to keep.

    `make_body` must import nothing: a process that forks meanwhile would inherit the import's
    lock, held for ever. So whoever makes the draft first imports all that it will reach.
    """

    # `EventEncoder.submit` sets these three.
    step: int
    wall_time: float
    note: Note

    was_refused = is_copied = False
    tags_by_kind: Mapping[str, Sequence[str]] | None = None  # if they are not all of `kind`

    def __init__(
        self,
        kind: str,  # TensorBoard's name for it; a tag holds one kind
        tags: tuple[str, ...],
        make_body: Callable[..., Parts | SaveFiles | None],
        inputs: tuple[Any, ...],
        *,
        saves_files: bool = False,
        is_quick: bool = False,  # `make_body` takes about a tenth of a millisecond at most
        held_bytes: int = 0,  # memory that `sys.getsizeof` of the inputs does not show
        label: str = "",  # what messages call it, in place of its first tag
        device_values: DeviceValues | None = None,  # which `make_body` has to wait for
    ) -> None:
        self.kind = kind
        self.tags = tags
        self.make_body = make_body
        self.inputs = inputs
        self.saves_files = saves_files
        self.is_quick = is_quick
        self.label = label or (tags[0] if tags else kind)
        self.device_values = device_values
        self.is_on_device = device_values is not None
        self._size = _DRAFT_OVERHEAD + held_bytes + sum(map(_size, (*tags, *inputs)))

    def __len__(self) -> int:
        return self._size

    def describe(self) -> str:
        return f"tag {show(self.label)}: an event"

    def snapshot(self) -> Draft:
        if self.is_copied:
            return self
        if self.device_values is not None:
            self.device_values.start_copy()
        # Order K keeps the memory layout, which makes the copy of a transposed array a plain one.
        inputs = [item.copy("K") if type(item) is np.ndarray else item for item in self.inputs]
        self.inputs, self.is_copied = tuple(inputs), True
        return self

    def is_ready(self) -> bool:
        return self.device_values is None or self.device_values.is_ready()

    def encode_on_caller(self) -> Parts | None:
        body = self.make_body(self.note, *self.snapshot().inputs)
        return self._payload(body) if isinstance(body, list) else None

    def encode(self) -> Parts | StorageTask | None:
        try:
            body = self.make_body(self.note, *self.inputs)
            if callable(body):
                return partial(self._store_files, SideFiles(partial(body, self.step)))
            return None if body is None else self._payload(body)
        except BaseException as error:
            self._note_dropped(error)
            return None
        finally:
            self.inputs, self.device_values = (), None  # the payload is all that stays

    def _payload(self, body: Parts) -> Parts:
        payload = [wire.event_head(self.wall_time, self.step), *body]
        check_payload_size(TFRECORD, sum(map(len, payload)))
        return payload

    def _store_files(self, files: SideFiles, sink: Sink) -> list[Parts] | None:
        assert sink.folder is not None
        try:
            failure = files.store(sink.folder)
        except OSError:
            raise
        except Exception as error:  # a retry would fail again, and hold up all that follows
            self._note_dropped(error)
            return None
        if failure is None:
            # An empty event, since TensorBoard only looks in folders that have an event file.
            return [[wire.event_head(self.wall_time, self.step)]]
        sink.status.count_error()
        self.note(self.label, "files", f"its files cannot be stored and were dropped: {failure}")
        return None

    def _note_dropped(self, error: BaseException) -> None:
        what = "computed" if self.is_on_device else "encoded"
        self.note(self.label, what, f"an event could not be {what} and was dropped: {show(error)}")


def _size(item: object) -> int:
    if type(item) is np.ndarray:
        return item.nbytes + _ARRAY_OVERHEAD
    if isinstance(item, list | tuple):
        return sys.getsizeof(item) + sum(map(_size, item))
    return sys.getsizeof(item)


class _ShortRepr(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to print an integer of thousands of digits, or takes very long over it.
        bits = x.bit_length()
        return f"<an integer of {bits:,} bits>" if bits > 1024 else super().repr_int(x, level)


_SHORT = _ShortRepr()
_SHORT.maxstring = _SHORT.maxother = 200


def show(value: object) -> str:
    """A value for a message: short, and with control characters escaped. It never raises."""
    try:
        return _SHORT.repr(value)
    except Exception:
        return f"<a {type(value).__name__}>"


def explain(error: Exception) -> str:
    """Why a value was refused: in our own words, or by what reading it raised."""
    is_ours = isinstance(error, InvalidValueError)
    return str(error) if is_ours else f"reading the value raised {show(error)}"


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


def encodable(text: str) -> str:
    """With any lone surrogate spelled out, since UTF-8 cannot encode one."""
    return text.encode(errors="backslashreplace").decode()


def invalid(tag: str, problem: str) -> InvalidValueError:
    return InvalidValueError(f"tag {show(tag)}: {problem}")


def check_tag(tag: object) -> str:
    if not isinstance(tag, str):
        raise InvalidValueError(f"a tag is a string, not {show(tag)}")
    if not tag:
        raise InvalidValueError("the tag is empty")
    try:
        size = len(tag[: MAX_TAG_BYTES + 1].encode())
    except UnicodeEncodeError:
        raise invalid(tag, "it holds a lone surrogate, which UTF-8 cannot encode") from None
    if size > MAX_TAG_BYTES:
        raise invalid(tag, f"it is over the limit of {MAX_TAG_BYTES:,} bytes")
    return tag if type(tag) is str else str.__str__(tag)  # the text of an enum, not its name


def check_size(tag: str, size: int) -> None:
    if size > MAX_VALUE_BYTES:
        raise invalid(tag, f"{size:,} bytes is over the limit of {MAX_VALUE_BYTES:,} for one event")
