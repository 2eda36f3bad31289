"""The curve after a resume: which points of a tag are not superseded by later ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asynclog._formats.tfrecord_scan import Positions
from asynclog._util.warn import warn

_NAMES_IN_MESSAGE = 3


class Purge(NamedTuple):
    """A resume marker: of the first `position` points, those from `step` on are stale."""

    position: int
    step: int


class _Curve:
    """Owns the points that stand so far, as ranges of indices. Their steps never go down."""

    def __init__(self, steps: NDArray[np.int64]) -> None:
        self.ranges: list[tuple[int, int]] = []
        self._steps = steps

    def last_step_exceeds(self, step: int) -> bool:
        return bool(self.ranges) and self._steps[self.ranges[-1][1] - 1] > step

    def drop_from(self, step: int) -> int:
        """Returns how many points it dropped."""
        dropped = 0
        while self.ranges:
            start, stop = self.ranges.pop()
            end = start + int(self._steps[start:stop].searchsorted(step))
            dropped += stop - end
            if end > start:
                self.ranges.append((start, end))
                break
        return dropped


def surviving(
    steps: NDArray[np.int64], purges: Sequence[Purge], wall_times: NDArray[np.float64] | None = None
) -> tuple[slice | NDArray[np.bool_], int]:
    """What to index the tag's columns with, and how many points went without a marker.

    Given `wall_times`, points that an inserting writer wrote again do not count as gone.
    """
    goes_back = steps[1:] < steps[:-1]
    if not purges and not np.count_nonzero(goes_back):
        return slice(None), 0
    descents = np.flatnonzero(goes_back) + 1
    purge_steps: dict[int, int] = {}
    for position, step in purges:
        purge_steps[position] = min(step, purge_steps.get(position, step))

    curve = _Curve(steps)
    unmarked = start = 0
    for stop in sorted({*descents.tolist(), *purge_steps, len(steps)} - {0}):
        if curve.last_step_exceeds(steps[start]):
            last = curve.ranges[-1][1] - 1
            dropped = curve.drop_from(steps[start])
            if wall_times is not None:
                end = start + int(steps[start:stop].searchsorted(steps[last], "right"))
                # A resume writes the same steps again too, but at other times.
                if steps[end - 1] == steps[last] and wall_times[last] in wall_times[start:end]:
                    dropped = max(dropped - (end - start), 0)
            unmarked += dropped
        curve.ranges.append((start, stop))
        if stop in purge_steps:
            curve.drop_from(purge_steps[stop])
        start = stop

    keep = np.zeros(len(steps), np.bool_)
    for start, stop in curve.ranges:
        keep[start:stop] = True
    return keep, unmarked


def positions_by_number(numbers: NDArray[np.int32], count: int) -> list[Positions]:
    """Where each of the numbers from 0 to `count - 1` occurs, in ascending order."""
    # For 16 bits or fewer, NumPy's stable sort is a radix sort.
    order = (
        numbers.astype(np.min_scalar_type(count))
        .argsort(kind="stable")
        .astype(np.int64, copy=False)
    )
    ends = np.bincount(numbers, minlength=count).cumsum().tolist()
    return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def some_of(names: Sequence[str], noun: str) -> str:
    """The first few names, for a message."""
    named = ", ".join(map(repr, names[:_NAMES_IN_MESSAGE]))
    rest = len(names) - _NAMES_IN_MESSAGE
    return f"{named} and {rest:,} more {noun}{'s' * (rest > 1)}" if rest > 0 else named


def warn_of_drops(run: str, counts: Mapping[str, int], *, has_option: bool) -> None:
    """`counts` has, by tag, the points that went without a marker."""
    if total := sum(counts.values()):
        tags = some_of([tag for tag, count in counts.items() if count], "tag")
        warn(
            f"run {run!r}: the steps of {tags} go back without a purge marker, so {total:,} "
            f"earlier {'point was' if total == 1 else 'points were'} dropped"
            + "; as_written=True keeps them"
            * has_option
        )
