"""Long work on the writer's thread, in slices between which the event loop gets to run.

One call into C, such as `str.replace`, holds the interpreter lock to its end, so each is kept
short. That is not enough: a thread that lets go of the lock for an instant, as NumPy and Pillow
do, takes it back before a waiting thread has woken up. So the work also pauses now and then.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from time import monotonic, sleep
from typing import TypeVar

from asynclog._formats.wire import Part, Parts

Item = TypeVar("Item")

_TURN_SECONDS = 0.002
_PAUSE_SECONDS = 2e-5  # any real sleep is long enough for a waiting thread to take the lock
_PART_BYTES = 2**20  # from this size on, `bytes.join` lets go of the lock


def paced(items: Iterable[Item]) -> Iterator[Item]:
    """The items, with a pause whenever the work on them has had its turn."""
    pause_at = monotonic() + _TURN_SECONDS
    for item in items:
        yield item
        if monotonic() > pause_at:
            sleep(_PAUSE_SECONDS)
            pause_at = monotonic() + _TURN_SECONDS


def slices(length: int, size: int) -> Iterator[slice]:
    """Paced slices that cover `length` items, `size` at a time, but at least one."""
    size = max(1, size)
    return paced(slice(start, start + size) for start in range(0, length, size))


def joined(pieces: Iterable[Part]) -> Parts:
    """The same bytes in a few large parts. Millions of small ones would take long even to free."""
    parts: Parts = []
    pending: Parts = []
    size = 0
    for piece in pieces:
        pending.append(piece)
        size += len(piece)
        if size >= _PART_BYTES:
            parts.append(b"".join(pending))
            pending, size = [], 0
    return [*parts, b"".join(pending)]
