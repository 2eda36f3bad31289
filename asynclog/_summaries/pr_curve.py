"""Precision-recall curves, at thresholds spaced evenly from 0 to 1."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from asynclog._formats import wire
from asynclog._summaries import tensor_proto
from asynclog._summaries.draft import Draft, Note, check_tag, invalid, show
from asynclog._summaries.inputs.arrays import Array, as_real_array
from asynclog._summaries.pacing import slices
from asynclog._summaries.tensor_proto import plugin_value
from asynclog.proto.plugins_pb2 import PrCurvePluginData

KIND = "pr_curves"
MAX_THRESHOLDS = 100_000

_SLICE_SCORES = 2**20  # `bincount` holds the interpreter lock for part of its work
_ROUNDING = 1e-5  # how far a sum of probabilities may stray past 0 or 1


def draft(tag: str, labels: Any, scores: Any, thresholds: Any, weights: Any) -> Draft:
    tag = check_tag(tag)
    _check_thresholds(tag, thresholds)
    labels, scores = as_real_array(tag, labels).squeeze(), as_real_array(tag, scores).squeeze()
    weights = as_real_array(tag, 1 if weights is None else weights).squeeze()
    if labels.shape != scores.shape:
        raise invalid(
            tag,
            f"labels of shape {labels.shape} do not match scores of shape {scores.shape}; "
            "pass one score, that of the positive class, for each label",
        )
    try:
        np.broadcast_to(weights, scores.shape)
    except ValueError:
        raise invalid(
            tag, f"weights of shape {weights.shape} do not match scores of shape {scores.shape}"
        ) from None
    if scores.size:
        _check_ranges(tag, labels, scores, weights)
    inputs = tag, labels, scores, weights, int(thresholds)
    return Draft(KIND, (tag,), _encode, inputs)


def ready_draft(tag: str, rows: Any) -> Draft:
    """`rows` are true and false positives, true and false negatives, precision and recall."""
    tag = check_tag(tag)
    curve = as_real_array(tag, rows)
    if curve.ndim != 2:
        raise invalid(tag, "the counts, precision and recall have one number for each threshold")
    _check_thresholds(tag, curve.shape[1])
    return Draft(KIND, (tag,), lambda _, curve: _event(tag, curve), (curve,))


def _check_thresholds(tag: str, count: Any) -> None:
    if not (isinstance(count, numbers.Integral) and 2 <= int(count) <= MAX_THRESHOLDS):
        raise invalid(tag, f"{show(count)} thresholds; use from 2 to {MAX_THRESHOLDS:,}")


def _check_ranges(tag: str, labels: Array, scores: Array, weights: Array) -> None:
    low, high = (float(extreme.reduce(scores, axis=None)) for extreme in (np.fmin, np.fmax))
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise invalid(
            tag,
            f"scores from {low:g} to {high:g} look like logits; "
            "pass probabilities from 0 to 1, such as their sigmoid",
        )
    if labels.dtype.kind != "b" and not (labels.min() >= 0 and labels.max() <= 1):
        raise invalid(
            tag,
            f"labels from {labels.min():g} to {labels.max():g} are not binary; "
            "pass booleans, or 0 and 1, such as `labels == positive_class`",
        )
    if not (weights.min() >= 0 and weights.max() < np.inf):
        raise invalid(tag, "weights must be finite and not negative")


def _encode(
    note: Note, tag: str, labels: Array, scores: Array, weights: Array, thresholds: int
) -> wire.Parts | None:
    weights = np.broadcast_to(weights, scores.shape)
    labels, scores, weights = labels.reshape(-1), scores.reshape(-1), weights.reshape(-1)
    counts, known = np.zeros((2, thresholds)), 0
    for part in slices(len(scores), _SLICE_SCORES):
        known += _count(labels[part], scores[part], weights[part], counts)
    if not known:
        note(tag, "empty", "a PR curve without usable scores was skipped")
        return None
    if known < len(scores):
        note(tag, "non-finite", f"{len(scores) - known} NaN scores were left out of a PR curve")
    true, false = counts[:, ::-1].cumsum(axis=1)[:, ::-1]
    precision, recall = _ratio(true, true + false), _ratio(true, true[:1])
    return _event(tag, np.stack([true, false, false[0] - false, true[0] - true, precision, recall]))


def _count(labels: Array, scores: Array, weights: Array, counts: Array) -> int:
    """Add the positives and negatives to `counts`, each at the highest threshold that it passes.

    Returns how many scores are not NaN.
    """
    known, thresholds = ~np.isnan(scores), counts.shape[1]
    weights = weights[known].astype(np.float64)
    positive = labels[known] * weights
    # In the scores' own precision, so that a float32 0.7 reaches the threshold 0.7.
    scores = scores[known].astype(np.promote_types(scores.dtype, np.float32)).clip(0, 1)
    highest_passed = (scores * (thresholds - 1)).astype(np.intp)
    for row, share in zip(counts, (positive, weights - positive), strict=True):
        row += np.bincount(highest_passed, share.astype(np.float64), thresholds)
    return len(scores)


def _ratio(part: Array, whole: Array) -> Array:
    ratio: Array = np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)
    return ratio


def _event(tag: str, curve: Array) -> wire.Parts:
    content = PrCurvePluginData(num_thresholds=curve.shape[1]).SerializeToString()
    tensor = tensor_proto.encode(curve.astype(np.float64))
    return wire.summary(*plugin_value(KIND, tag, tensor, content))
