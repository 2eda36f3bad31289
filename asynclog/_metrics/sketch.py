"""The distribution of a stream of numbers, in memory that does not grow with their count.

The count, the sum, the extremes and the spread come from the numbers as they are. For percentiles,
each number is rounded to eight significant bits, which moves it by less than 0.4%, and equal ones
are counted together. Within the range of float32 there are fewer than 65,536 such values; latencies
from 1 ms to 1 s take about 1,300. Numbers that lie close together, such as 1e6 ± 2, keep more bits,
or their histogram would be a single bar.

NaN and the infinities are only counted. A number beyond the range of float32 counts as an infinity,
as it would in a chart.
"""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asynclog._summaries.inputs.arrays import Array
from asynclog.proto import HistogramProto

LARGEST = float(np.finfo(np.float32).max)  # a chart holds float32
SMALLEST = 1e-38  # percentiles take anything nearer to zero for zero
_SMALLEST_BITS = int(np.float64(SMALLEST).view(np.int64))

# Enough to spread the cost of NumPy's calls, and little enough to fold in about 0.1 ms.
_BATCH = 1024
# A large array is read in blocks that fit the processor's cache.
_BLOCK = 2**16

# How many of a float64's 53 significant bits to drop, coarsest first. A number is rounded again
# when the range widens; with steps of six bits, all its roundings together stay under 0.4%.
DROPPED_BITS = (45, 39, 33, 27, 21, 15, 9, 3)
_MIN_LEVELS = 128  # rounded values between the extremes, which is about two for each bucket

_EQUAL_BUCKETS = 60  # twice what TensorBoard draws
# Buckets also end at the percentiles that TensorBoard's Distributions chart draws, and in the tail.
EDGE_QUANTILES = (0.0668, 0.1587, 0.3085, 0.5, 0.6915, 0.8413, 0.9332, 0.99, 0.999)


class Distribution(NamedTuple):
    """What is known of some numbers. It never changes, so threads and copies can share it."""

    size: int = 0  # how many finite numbers; all but the last field are about those
    weight: float = 0.0
    total: float = 0.0  # of each number times its weight
    squared_deviations: float = 0.0  # from the mean; a sum of squares would cancel for 1e6 ± 2
    low: float = math.inf
    high: float = -math.inf
    levels: Array = np.empty(0)  # the rounded numbers, ascending; a log may not have kept them
    weights: Array = np.empty(0)  # of each level
    nonfinite: tuple[int, int, int] = (0, 0, 0)  # how many were NaN, inf and -inf

    @property
    def mean(self) -> float:
        return min(max(self.total / self.weight, self.low), self.high)

    @property
    def std(self) -> float:
        return math.sqrt(self.squared_deviations / self.weight)

    def quantiles(self, *fractions: float) -> Array:
        """For each fraction, the smallest number with that share of the weight at or below it."""
        below = self.weights.cumsum()
        found: Array = self.levels[below.searchsorted(np.multiply(fractions, below[-1]))]
        return found.clip(self.low, self.high)  # rounding may have passed the true extremes

    def histogram(self) -> HistogramProto:
        equal = np.linspace(self.low, self.high, _EQUAL_BUCKETS + 1)[1:]
        limits = np.union1d(equal, self.quantiles(*EDGE_QUANTILES))
        buckets = limits.searchsorted(self.levels.clip(self.low, self.high))
        weights = np.bincount(buckets, self.weights, len(limits))
        # A run of empty buckets draws the same as one wide empty bucket.
        is_needed = np.append(weights[:-1] + weights[1:] > 0, True)
        return HistogramProto(
            min=self.low,
            max=self.high,
            num=self.weight,
            sum=self.total,
            sum_squares=self.squared_deviations + self.total * self.mean,
            bucket_limit=limits[is_needed].tolist(),
            bucket=weights[is_needed].tolist(),
        )


def combine(parts: Sequence[Distribution]) -> Distribution:
    """The distribution of all the parts' numbers together."""
    whole = _combine_finite([part for part in parts if part.size])
    counts = [part.nonfinite for part in parts if any(part.nonfinite)]
    if not counts:
        return whole
    nans, above, below = map(sum, zip(*counts, strict=True))
    return whole._replace(nonfinite=(nans, above, below))


def _combine_finite(parts: Sequence[Distribution]) -> Distribution:
    if len(parts) < 2:
        return parts[0] if parts else Distribution()
    low, high = min(part.low for part in parts), max(part.high for part in parts)
    weight, total = math.fsum(p.weight for p in parts), math.fsum(p.total for p in parts)
    mean = min(max(total / weight, low), high)
    # Chan's formula: the spread within the parts, plus the spread of their means.
    deviations = sum(p.squared_deviations + p.weight * (p.mean - mean) ** 2 for p in parts)
    whole = Distribution(sum(part.size for part in parts), weight, total, deviations, low, high)
    if not all(len(part.levels) for part in parts):
        return whole
    levels = np.concatenate([part.levels for part in parts])
    levels, weights = _tally(levels, np.concatenate([part.weights for part in parts]), low, high)
    return whole._replace(levels=levels, weights=weights)


def distribution_of(numbers: Array, weights: Array | None = None) -> Distribution:
    """Takes flat arrays: numbers within ±`LARGEST`, and weights above 0."""
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(numbers), _BLOCK)]
    with np.errstate(under="ignore"):
        return combine(
            [_of_block(numbers[b], None if weights is None else weights[b]) for b in blocks]
        )


def magnitude_keys(numbers: Array, dropped: int) -> Array:
    """The magnitudes of float64 numbers, rounded by `dropped` bits, as integers in their order."""
    # As integers, the bits of positive floats are in order, so adding half a step rounds them.
    keys: Array = np.abs(numbers).view(np.int64)
    keys += 1 << dropped >> 1
    keys >>= dropped
    return keys


def levels_of(keys: Array, dropped: int) -> Array:
    """The rounded numbers that these keys stand for. A negative key gives a negative number."""
    levels: Array = np.copysign((np.abs(keys) << dropped).view(np.float64), keys)
    return levels


class Sketch:
    """A distribution that grows. The latest numbers wait, to be folded in as a batch.

    `add` takes any number. The other methods take numbers within ±`LARGEST` and weights above 0.
    It is not thread-safe.
    """

    def __init__(self) -> None:
        self._folded = Distribution()
        self._numbers = array("d")
        self._pairs = array("d")  # a number, its weight, the next number, and so on

    @property
    def has_finite(self) -> bool:
        return bool(self._numbers or self._pairs or self._folded.size)

    @property
    def has_nonfinite(self) -> bool:
        return any(self._folded.nonfinite)

    @property
    def nbytes(self) -> int:
        return 8 * (len(self._numbers) + len(self._pairs) + 2 * len(self._folded.levels))

    def add(self, number: float) -> None:
        if abs(number) <= LARGEST:
            numbers = self._numbers
            numbers.append(number)
            if len(numbers) >= _BATCH:
                self.fold()
        else:
            counts = int(math.isnan(number)), int(number > 0), int(number < 0)
            self.add_distribution(Distribution(nonfinite=counts))

    def add_weighted(self, number: float, weight: float) -> None:
        self._pairs.fromlist([number, weight])
        if len(self._pairs) >= 2 * _BATCH:
            self.fold()

    def add_array(self, numbers: Array, weights: Array | None) -> None:
        if len(numbers) >= _BATCH:
            self.add_distribution(distribution_of(numbers, weights))
            return
        if weights is None:
            self._numbers.frombytes(numbers.astype(np.float64).tobytes())
        else:
            self._pairs.frombytes(np.array([numbers, weights], np.float64).T.tobytes())
        if len(self._numbers) + len(self._pairs) // 2 >= _BATCH:
            self.fold()

    def add_distribution(self, distribution: Distribution) -> None:
        self._folded = combine([self._folded, distribution])

    def fold(self) -> Distribution:
        """The distribution of all the numbers so far."""
        if self._numbers:
            numbers, self._numbers = self._numbers, array("d")
            self.add_distribution(distribution_of(np.array(numbers)))
        if self._pairs:
            pairs, self._pairs = self._pairs, array("d")
            self.add_distribution(distribution_of(np.array(pairs[::2]), np.array(pairs[1::2])))
        return self._folded


def _of_block(numbers: Array, weights: Array | None) -> Distribution:
    numbers = np.ascontiguousarray(numbers, np.float64)
    low, high = float(numbers.min()), float(numbers.max())
    if weights is None:
        weight, total = float(len(numbers)), float(numbers.sum())
    else:
        weights = weights.astype(np.float64, copy=False)
        weight, total = float(weights.sum()), float((numbers * weights).sum())
    squares = numbers - min(max(total / weight, low), high)
    squares *= squares
    if weights is not None:
        squares *= weights
    tally = _tally(numbers, weights, low, high)
    return Distribution(len(numbers), weight, total, float(squares.sum()), low, high, *tally)


def _tally(numbers: Array, weights: Array | None, low: float, high: float) -> tuple[Array, Array]:
    """The distinct rounded numbers in ascending order, and the weight of each."""
    if low == high:
        weight = len(numbers) if weights is None else weights.sum()
        return np.array([low]), np.array([weight], float)
    finest_steps = (high - low) / math.ulp(max(-low, high))
    dropped = next((bits for bits in DROPPED_BITS if finest_steps >= _MIN_LEVELS << bits), 0)
    keys, skipped = _closed_up(magnitude_keys(numbers, dropped), dropped)
    if low < 0:
        keys *= numbers.view(np.int64) >> 63 | 1  # the sign bit, as -1 or 1
    first = int(keys.min())
    if int(keys.max()) - first < 16 * max(len(keys), _BATCH):  # counting beats sorting
        keys -= first
        weights = np.bincount(keys, weights)
        keys = np.flatnonzero(weights != 0)
        keys, weights = keys + first, weights[keys]
    else:
        keys, places = np.unique(keys, return_inverse=True)
        weights = np.bincount(places, weights)
    levels = levels_of(keys + np.sign(keys) * skipped, dropped)
    return levels, weights.astype(np.float64, copy=False)


def _closed_up(keys: Array, dropped: int) -> tuple[Array, int]:
    """Renumber keys in place: 0 for what counts as zero, and from 1 on for the others.

    Without the unused keys next to zero, both signs fit one short array of counts. Also returns
    how many keys were skipped.
    """
    smallest_key = -(-_SMALLEST_BITS >> dropped)  # rounded up
    keys -= smallest_key
    # What counts as zero is now negative. Read as unsigned it is huge, so `min` passes over it.
    unused = int(keys.view(np.uint64).min(initial=2**62 >> dropped))
    keys -= unused - 1
    return np.maximum(keys, 0, out=keys), smallest_key + unused - 1
