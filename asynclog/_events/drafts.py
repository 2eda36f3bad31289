"""Drafts that are made of others: for values on a device, and for several kinds in one event."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from asynclog._formats import wire
from asynclog._summaries import scalar
from asynclog._summaries.draft import Draft, Note
from asynclog._summaries.inputs import devices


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
    return Draft(
        scalar.KIND,
        tuple(numbers),
        encode,
        (values,),
        held_bytes=size,
        label=pending[0],
        device_values=values,
    )


def joined(scalars: bytes, drafts: Sequence[Draft], tags: tuple[str, ...]) -> Draft:
    """One summary with the values of an encoded one, and those of the drafts."""
    copies = [draft.snapshot() for draft in drafts]

    def encode(note: Note, *_: object) -> wire.Parts:
        bodies = [[scalars], *(draft.make_body(note, *draft.inputs) for draft in copies)]
        summaries = (b"".join(body) for body in bodies if isinstance(body, list))
        return wire.summary(*map(_values_of, filter(None, summaries)))

    size = sum(len(draft) for draft in copies) + len(scalars)
    return Draft("metrics", tags, encode, (), held_bytes=size)


def _values_of(summary: bytes) -> memoryview:
    """What follows the field's key and its length, a varint whose last byte is below 128."""
    start = next(index for index in range(1, 11) if summary[index] < 128) + 1
    return memoryview(summary)[start:]
