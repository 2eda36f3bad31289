"""The curve after a resume: which points of a tag are not superseded by later ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


class _Curve:
    """The points that stand so far, as ranges of indices. Their steps never go down."""

    def __init__(self, steps: NDArray[np.int64]) -> None:
        self.ranges: list[tuple[int, int]] = []
        self._steps = steps

    def last_step_exceeds(self, step: int) -> bool:
        return bool(self.ranges) and self._steps[self.ranges[-1][1] - 1] > step

    def drop_from(self, step: int) -> int:
        """Says how many points it dropped."""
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
    steps: NDArray[np.int64], purges: Sequence[tuple[int, int]]
) -> tuple[slice | NDArray[np.bool_], int]:
    """What to index the tag's columns with, and how many points went without a marker.

    A purge is the number of the tag's points before it, and the step to drop from.
    """
    descents = np.flatnonzero(steps[1:] < steps[:-1]) + 1
    if not purges and not len(descents):
        return slice(None), 0
    purge_steps: dict[int, int] = {}
    for position, step in purges:
        purge_steps[position] = min(step, purge_steps.get(position, step))

    curve = _Curve(steps)
    unmarked = start = 0
    for stop in sorted({*descents.tolist(), *purge_steps, len(steps)} - {0}):
        if curve.last_step_exceeds(steps[start]):
            unmarked += curve.drop_from(steps[start])
        curve.ranges.append((start, stop))
        if stop in purge_steps:
            curve.drop_from(purge_steps[stop])
        start = stop

    keep = np.zeros(len(steps), np.bool_)
    for start, stop in curve.ranges:
        keep[start:stop] = True
    return keep, unmarked
