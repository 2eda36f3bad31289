"""Drafts that are made of others: for values on a device, and for several kinds in one event."""

from __future__ import annotations

from collections.abc import Sequence

from asynclog._formats import wire
from asynclog._summaries.draft import Draft, Note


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
