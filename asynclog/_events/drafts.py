"""Drafts that are made of others: for values on a device, and for several kinds in one event."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from asynclog._formats import wire
from asynclog._summaries import scalar
from asynclog._summaries.draft import Draft, Note, check_tag
from asynclog._summaries.inputs import devices
from asynclog._summaries.inputs.arrays import as_array

MakeDraft = Callable[..., Draft]


def of_array(make_draft: MakeDraft, tag: str, array: Any, *options: Any) -> Draft:
    """`make_draft(tag, array, *options)`, without waiting for an array that is on a device.

    A stand-in is checked now, and the worker makes the real draft from the array's copy.
    """
    if type(array) is np.ndarray or not devices.would_wait(array):
        return make_draft(tag, array, *options)
    checked = make_draft(tag, devices.stand_in(array), *options)
    kept = [
        o if isinstance(o, str | int | float | None) else as_array(tag, o).copy() for o in options
    ]
    values = devices.DeviceValues([array])

    def encode(note: Note, values: devices.DeviceValues) -> Any:
        draft = make_draft(tag, *values.copies(), *kept).snapshot()
        return draft.encode(note, *draft.inputs)

    size = max(checked.cost(), values.nbytes)
    return Draft(checked.kind, checked.tags, encode, (values,), False, size, check_tag(tag), values)


def of_scalars(template: scalar.Template, numbers: dict[str, Any], pending: list[str]) -> Draft:
    """The `pending` tags have values on a device, and the others are plain numbers."""
    values = devices.DeviceValues([numbers[tag] for tag in pending])
    known = numbers | dict.fromkeys(pending)

    def encode(note: Note, values: devices.DeviceValues, *_: object) -> wire.Parts:
        for tag, copy in zip(pending, values.copies(), strict=True):
            known[tag] = scalar.as_float32(note, tag, copy)
        return [template.fill([*known.values()])]

    # A device gives even one number a block of memory, and a buffer object to go with it.
    size = 1024 * len(pending)
    return Draft(scalar.KIND, tuple(numbers), encode, (values,), False, size, pending[0], values)


def joined(scalars: bytes, drafts: Sequence[Draft], tags: tuple[str, ...]) -> Draft:
    """One summary with the values of an encoded one, and those of the drafts."""
    copies = [draft.snapshot() for draft in drafts]

    def encode(note: Note, *_: object) -> wire.Parts:
        bodies = [[scalars], *(draft.encode(note, *draft.inputs) for draft in copies)]
        summaries = (b"".join(body) for body in bodies if isinstance(body, list))
        return wire.summary(*map(_values_of, filter(None, summaries)))

    size = sum(draft.cost() for draft in copies) + len(scalars)
    return Draft("metrics", tags, encode, (), False, size)


def _values_of(summary: bytes) -> memoryview:
    """What follows the field's key and its length, a varint whose last byte is below 128."""
    start = next(index for index in range(1, 11) if summary[index] < 128) + 1
    return memoryview(summary)[start:]
