"""The distribution of a stream of numbers, in memory that does not grow with their count.

Each number is rounded to eight significant bits, which moves it by less than 0.4%, and equal ones
are counted together. Within the range of float32 there are fewer than 65,536 such values; latencies
from 1 ms to 1 s take about 1,300.
"""

from __future__ import annotations

import math
from array import array

import numpy as np

from asynclog._summaries.inputs.arrays import Array
from asynclog.proto import HistogramProto

# Enough to spread the cost of NumPy's calls, and little enough to fold in about 0.1 ms.
_BATCH = 1024
_DROPPED_BITS = 16  # of the 24 significant bits of a float32

_BUCKETS = 60
# Buckets also end at the percentiles that TensorBoard's Distributions chart draws, and in the tail.
_EDGE_QUANTILES = (0.0668, 0.1587, 0.3085, 0.5, 0.6915, 0.8413, 0.9332, 0.99, 0.999)


class Sketch:
    """Takes finite numbers that fit a float32. Not thread-safe. Call `fold` before reading it."""

    def __init__(self) -> None:
        self.count = 0
        self.total = self._squares = 0.0
        self.low, self.high = math.inf, -math.inf
        self._batch = array("d")
        self._values: Array = np.empty(0, np.float32)  # rounded, distinct and ascending
        self._counts: Array = np.empty(0, np.int64)

    def add(self, number: float) -> None:
        batch = self._batch
        batch.append(number)
        if len(batch) >= _BATCH:
            self.fold()

    def fold(self) -> None:
        """Take the latest numbers into the statistics."""
        batch, self._batch = np.array(self._batch), array("d")
        if not len(batch):
            return
        self.count += len(batch)
        self.low = min(self.low, float(batch.min()))
        self.high = max(self.high, float(batch.max()))
        with np.errstate(under="ignore"):
            self.total += float(batch.sum())
            self._squares += float(np.square(batch).sum())
            values, counts = np.unique(_rounded(batch), return_counts=True)
        known = np.union1d(self._values, values)
        merged = np.zeros(len(known), np.int64)
        merged[known.searchsorted(self._values)] = self._counts
        merged[known.searchsorted(values)] += counts
        self._values, self._counts = known, merged

    def quantiles(self, *fractions: float) -> Array:
        """For each fraction, the smallest number with that share of all at or below it."""
        ranks = np.ceil(np.multiply(fractions, self.count))
        found: Array = self._clipped_values()[self._counts.cumsum().searchsorted(ranks)]
        return found

    def histogram(self) -> HistogramProto:
        equal = np.linspace(self.low, self.high, _BUCKETS + 1)[1:]
        limits = np.union1d(equal, self.quantiles(*_EDGE_QUANTILES))
        buckets = limits.searchsorted(self._clipped_values())
        return HistogramProto(
            min=self.low,
            max=self.high,
            num=self.count,
            sum=self.total,
            sum_squares=self._squares,
            bucket_limit=limits.tolist(),
            bucket=np.bincount(buckets, self._counts, len(limits)).tolist(),
        )

    def _clipped_values(self) -> Array:
        """Rounding may have moved a value past the true extremes."""
        return self._values.astype(np.float64).clip(self.low, self.high)


def _rounded(numbers: Array) -> Array:
    bits = numbers.astype(np.float32).view(np.uint32)
    bits += 1 << (_DROPPED_BITS - 1)
    bits >>= _DROPPED_BITS
    bits <<= _DROPPED_BITS
    return bits.view(np.float32)
