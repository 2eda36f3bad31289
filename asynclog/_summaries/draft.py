"""What every kind of summary gives the writer: checked input, and the way to encode it later."""

from __future__ import annotations

import dataclasses
import reprlib
import sys
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from asynclog._formats.wire import Parts
from asynclog._summaries.inputs.devices import DeviceValues
from asynclog.errors import InvalidValueError

MAX_TAG_BYTES = 2**16
# Protobuf parses nothing over 2 GiB. The rest is room for tags and headers.
MAX_VALUE_BYTES = 2000 * 2**20
# What Python spends on a queued draft beyond its inputs.
_DRAFT_OVERHEAD = 1024
# The same for each array: its object, shape and strides, which outweigh a small image.
_ARRAY_OVERHEAD = 224

# Records a warning, once for each tag and cause: note(tag, cause, message).
Note = Callable[[str, str, str], None]


class RunFolder(Protocol):
    """The run's directory, for the kinds that keep files beside the events."""

    def read_file(self, name: str) -> bytes | None:
        """The content of a file, or None when there is none. `name` is relative, with `/`."""

    def write_file(self, name: str, content: bytes) -> None:
        """Create or replace a file, atomically."""


# Runs on the worker, and runs again after an `OSError`.
SaveFiles = Callable[[RunFolder], None]


@dataclasses.dataclass(slots=True)
class Draft:
    """A summary that has been checked and not yet encoded.

    The worker calls `encode(note, *inputs)`. It gives the body of an event, or None to write
    nothing, or a `SaveFiles`. Each array in `inputs` may be the caller's own memory: `snapshot`
    replaces it with a copy, which `encode` is free to change. Other inputs must be safe to keep.

    `encode` must import nothing: a process that forks meanwhile would inherit the import's lock,
    held for ever. So whoever makes the draft first imports all that `encode` will reach.
    """

    kind: str  # TensorBoard's name for it; a tag holds one kind
    tags: tuple[str, ...]
    encode: Callable[..., Parts | SaveFiles | None]
    inputs: tuple[Any, ...]
    saves_files: bool = False
    encoded_size: int = 0  # the most bytes that `encode` gives, if that can be above the inputs
    label: str = ""  # what messages call it, in place of its first tag
    device_values: DeviceValues | None = None  # which `encode` reads, and so has to wait for

    def cost(self) -> int:
        """The bytes that this holds while it is queued, before or after it is encoded."""
        held = max(sum(map(_size, self.inputs)), self.encoded_size)
        return _DRAFT_OVERHEAD + sum(map(sys.getsizeof, self.tags)) + held

    def snapshot(self) -> Draft:
        """The same draft on copies of its arrays, so that the caller may change them."""
        if self.device_values is not None:
            self.device_values.start_copy()
        # Order K keeps the memory layout, which makes the copy of a transposed array a plain one.
        inputs = [item.copy("K") if type(item) is np.ndarray else item for item in self.inputs]
        options = self.saves_files, self.encoded_size, self.label, self.device_values
        return Draft(self.kind, self.tags, self.encode, tuple(inputs), *options)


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
