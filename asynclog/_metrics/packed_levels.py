"""A distribution's levels in a few hundred bytes, with no number moved by more than 1.6%.

Each level becomes an integer key, which counts the rounded values from zero up to it. The curve of
how many numbers lie at or below each key is then cut into straight pieces, each as long as it can
be with every number within two keys of its place. Where numbers are many the curve is smooth, so
the size follows their range and hardly their count.

Stored as deflated varints: how many bits the keys leave out, the first key, each piece's width in
keys, and each piece's count of numbers.
"""

from __future__ import annotations

import math
import zlib

import numpy as np

from asynclog._metrics.sketch import DROPPED_BITS, Distribution, levels_of, magnitude_keys
from asynclog._summaries.inputs.arrays import Array
from asynclog.proto.example_pb2 import Int64List

_TOLERANCE = 2  # keys, each at most 0.79% from the next
_EXACT_UP_TO = 64  # levels; so few are often whole numbers, which should stay whole
_RAW_DEFLATE = -12  # no header, and a window of 4 kB, which is quick to set up
# Far more than `pack` can give. They bound what a damaged note can cost.
_MAX_BYTES = _MAX_KEYS = 2**20


def pack(distribution: Distribution) -> bytes:
    """Takes a distribution without weights, whose extremes differ."""
    low, high, levels = distribution.low, distribution.high, distribution.levels
    # A narrow range keeps more bits: at least 256 keys, for the merged histogram.
    finest_steps = int((high - low) / math.ulp(max(-low, high)))
    dropped = min(max(finest_steps.bit_length() - 9, 1), DROPPED_BITS[0])
    magnitudes = magnitude_keys(levels, dropped)
    keys = np.where(levels < 0, -magnitudes, magnitudes)
    first = int(keys[0]) - 1
    is_last_of_key = np.append(keys[1:] != keys[:-1], True)
    below = distribution.weights.cumsum()[is_last_of_key]
    corners, heights = _simplified(keys[is_last_of_key] - first, np.append(0, below))
    pieces = np.concatenate([np.diff(corners), np.diff(heights)])
    varints = Int64List(value=[dropped, first, *pieces.tolist()]).SerializeToString()
    deflater = zlib.compressobj(wbits=_RAW_DEFLATE, memLevel=5, strategy=zlib.Z_RLE)
    return deflater.compress(varints) + deflater.flush()


def unpack(packed: bytes) -> tuple[Array, Array]:
    """The levels, and the count of each."""
    varints = zlib.decompressobj(_RAW_DEFLATE).decompress(packed, _MAX_BYTES)
    dropped, first, *pieces = Int64List.FromString(varints).value
    widths, counts = np.array(pieces, np.int64).reshape(2, -1)
    if not (widths.min() > 0 and widths.sum(dtype=float) < _MAX_KEYS and counts.min() >= 0):
        raise ValueError("its levels are impossible")
    # A piece spreads its numbers evenly: over all its keys, or one to a key if they are fewer.
    sizes = np.minimum(widths, counts)
    piece = np.repeat(np.arange(len(sizes)), sizes)
    place = np.arange(1, len(piece) + 1) - (sizes.cumsum() - sizes)[piece]
    rest, size = sizes[piece] - place, sizes[piece]
    keys = first + widths.cumsum()[piece] - rest * widths[piece] // size
    below = (counts.cumsum() - counts)[piece] + place * counts[piece] // size
    return levels_of(keys, dropped), np.diff(below, prepend=0).astype(np.float64)


def _simplified(keys: Array, below: Array) -> tuple[Array, Array]:
    """The corners of the pieces, from (0, 0) on. `below[i]` numbers come before `keys[i]`."""
    tolerance = _TOLERANCE if len(keys) > _EXACT_UP_TO else 0
    # The curve passes through a gate wherever a key's numbers may begin, or must all have come.
    gates = np.union1d(keys - tolerance - 1, keys + tolerance)
    gates = np.append(gates[(gates > 0) & (gates < keys[-1])], keys[-1])
    floors = below[keys.searchsorted(gates - tolerance, "right")]
    ceilings = below[keys.searchsorted(gates + tolerance, "right")] + 0.999  # counts round down
    floors[-1] = below[-1]
    xs, lows, highs = gates.tolist(), floors.tolist(), ceilings.tolist()
    corners, heights, start = [0], [0], 0
    while start < len(xs):
        # Go through as many gates as one line can, narrowing the slopes that it may have.
        x, y, flattest, steepest, slopes = corners[-1], heights[-1], 0.0, math.inf, []
        for gate in range(start, len(xs)):
            width = xs[gate] - x
            if (slope := (lows[gate] - y) / width) > flattest:
                flattest = slope
            if (slope := (highs[gate] - y) / width) < steepest:
                steepest = slope
            if flattest > steepest:
                break
            slopes.append((flattest, steepest))
        # End at the last of them that it can pass at a whole number. The first always will do.
        for gate in reversed(range(start, start + len(slopes))):
            least, most = (slope * (xs[gate] - x) for slope in slopes[gate - start])
            if (rise := math.ceil(least - 1e-6)) <= most:
                break
        corners.append(xs[gate])
        heights.append(y + (rise + int(most)) // 2)
        start = gate + 1
    return np.array(corners), np.array(heights)
