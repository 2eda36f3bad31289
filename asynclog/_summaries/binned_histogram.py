"""Histograms whose buckets the caller chooses, in the ways that `numpy.histogram` takes."""

from __future__ import annotations

import importlib
import numbers
from typing import Any

import numpy as np

from asynclog._formats import wire
from asynclog._summaries import histogram
from asynclog._summaries.draft import Draft, Note, check_tag, invalid, show
from asynclog._summaries.inputs.arrays import Array, as_real_array, as_real_or_bfloat16, widened
from asynclog._summaries.on_device import accepts_device_array
from asynclog.proto import HistogramProto

MAX_BINS = 1_000_000

_RULES = ("auto", "doane", "fd", "rice", "scott", "sqrt", "stone", "sturges")
# bins="tensorflow": from 1e-12 up to 1e20 in steps of a tenth, on both sides of zero.
_RUNGS = np.cumprod([1e-12] + 773 * [1.1])
_LADDER = np.concatenate(([-np.inf], -_RUNGS[::-1], [0], _RUNGS, [np.inf]))


@accepts_device_array
def draft(tag: str, values: Any, bins: Any, max_bins: Any) -> Draft:
    tag = check_tag(tag)
    if not (max_bins is None or (isinstance(max_bins, numbers.Integral) and int(max_bins) > 0)):
        raise invalid(tag, f"max_bins={show(max_bins)}; use a whole number above 0")
    array, bins = as_real_or_bfloat16(tag, values), _check_bins(tag, bins)
    return Draft(histogram.KIND, (tag,), _encode, (tag, array, bins, max_bins))


def _check_bins(tag: str, bins: Any) -> str | int | Array:
    if isinstance(bins, str):
        if bins in _RULES:
            importlib.import_module("numpy.ma")  # or the rules' percentiles would, on the worker
        if bins == "tensorflow" or bins in _RULES:
            return bins
    else:
        edges = as_real_array(tag, bins)
        if edges.ndim == 0 and edges.dtype.kind in "iu" and 1 <= edges.item() <= MAX_BINS:
            return int(edges)
        if edges.ndim == 1 and 1 < len(edges) <= MAX_BINS + 1 and (edges[1:] >= edges[:-1]).all():
            return edges
    raise invalid(
        tag,
        f"bins={show(bins)}; use a count up to {MAX_BINS:,}, ascending edges, "
        f"or one of tensorflow, {', '.join(_RULES)}",
    )


def _encode(
    note: Note, tag: str, array: Array, bins: Any, max_bins: int | None
) -> wire.Parts | None:
    array = widened(array)
    values = array[np.isfinite(array)].astype(np.float64)
    if not histogram.note_non_finite(note, tag, len(values), array.size):
        return None
    counts, edges = _count(values, bins, max_bins)
    filled = np.flatnonzero(counts)
    if not len(filled):
        note(tag, "empty", "a histogram with no value inside its bins was skipped")
        return None
    low, high = values.min(), values.max()
    # A bucket stores only its right edge, so an empty one in front marks where the first begins.
    limits = np.nan_to_num(edges[filled[0] : filled[-1] + 2], neginf=low, posinf=high)
    with np.errstate(over="ignore", invalid="ignore"):
        total, squares = np.nan_to_num([values.sum(), np.einsum("i,i->", values, values)])
    statistics = HistogramProto(min=low, max=high, num=len(values), sum=total, sum_squares=squares)
    counts = np.append(0, counts[filled[0] : filled[-1] + 1])
    return histogram.counted_event(tag, statistics.SerializeToString(), limits, counts)


def _count(values: Array, bins: Any, max_bins: int | None) -> tuple[Array, Array]:
    is_ladder = isinstance(bins, str) and bins == "tensorflow"
    if is_ladder:
        bins = _LADDER if np.abs(values).max() > _RUNGS[-1] else _LADDER[1:-1]
    counts, edges = np.histogram(values, bins)
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), len(counts) // max_bins)
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    return counts, edges.astype(np.float64)
