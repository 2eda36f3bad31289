"""The arguments of `Metrics`' methods as floats, flat arrays and rows of text."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from asynclog._metrics.series import Row, Sample
from asynclog._metrics.sketch import LARGEST, Distribution
from asynclog._summaries.draft import invalid, show
from asynclog._summaries.inputs.arrays import Array, as_real_array
from asynclog._summaries.inputs.cells import as_list, as_text
from asynclog._summaries.scalar import PLAIN_NUMBERS
from asynclog._summaries.text import MAX_CHARACTERS

_MAX_COLUMNS = 1000
_NOT_REAL = (str, bytes, np.complexfloating)  # though `float` would take them


def is_array(value: object) -> bool:
    if isinstance(value, (str, bytes, np.generic)):
        return False
    return isinstance(value, Sized) or hasattr(value, "__array__")


def as_number(tag: str, value: Any) -> float:
    if type(value) not in PLAIN_NUMBERS and is_array(value):
        if (array := as_real_array(tag, value)).size != 1:
            raise invalid(tag, f"expected one number, got an array of shape {array.shape}")
        value = array.item()
    try:
        if not isinstance(value, _NOT_REAL):
            return float(value)
    except (OverflowError, RuntimeError, TypeError, ValueError):
        pass
    raise invalid(tag, f"expected one number, got {show(value)}")


def as_weighted_numbers(
    tag: str, value: object, weight: object
) -> tuple[Array, Array | None, Distribution | None]:
    """The finite numbers and their weights as flat arrays, and the count of any others."""
    values = as_real_array(tag, value)
    if weight is None:
        values = values.ravel("K")
        if not values.size or -LARGEST <= float(values.min()) <= float(values.max()) <= LARGEST:
            return values, None, None
        is_finite = _is_in_range(values)
        return values[is_finite], None, _count_nonfinite(values[~is_finite])
    weights = as_real_array(tag, weight)
    try:
        weights = np.broadcast_to(weights, values.shape).ravel()
    except ValueError:
        problem = f"weights of shape {weights.shape} do not fit values of shape {values.shape}"
        raise invalid(tag, problem) from None
    if (weights < 0).any():
        raise invalid(tag, f"a weight is 0 or more, not {np.nanmin(weights)}")
    values, is_counted, has_finite_weight = values.ravel(), weights != 0, _is_in_range(weights)
    is_finite = is_counted & has_finite_weight & _is_in_range(values)
    if is_finite.all():
        return values, weights, None
    # As in `numpy.average`, a weight that is not finite makes the mean NaN.
    others = np.where(has_finite_weight, values, np.nan)[is_counted & ~is_finite]
    return values[is_finite], weights[is_finite], _count_nonfinite(others)


def _count_nonfinite(values: Array) -> Distribution:
    above, below = int((values > 0).sum()), int((values < 0).sum())
    return Distribution(nonfinite=(len(values) - above - below, above, below))


def as_row(tag: str, row: Any, keep: object) -> Row:
    """The cells become text now, so that the row holds no tensor and later changes miss it."""
    if isinstance(keep, bool) or not isinstance(keep, numbers.Integral):
        raise invalid(tag, f"keep is a number of rows, not {show(keep)}")
    if not 1 <= int(keep) <= Sample.MAX_ROWS:
        raise invalid(tag, f"keep is {keep}; use 1 to {Sample.MAX_ROWS:,} rows")
    if dataclasses.is_dataclass(row):
        row = {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    elif isinstance(row, tuple) and hasattr(row, "_asdict"):
        row = row._asdict()
    elif not isinstance(row, Mapping):
        row = [row] if isinstance(row, str) else as_list(tag, row, "the row")
    if not 1 <= len(row) <= _MAX_COLUMNS:
        raise invalid(tag, f"a row has 1 to {_MAX_COLUMNS:,} cells, not {len(row):,}")
    names = range(len(row)) if isinstance(row, list) else [as_text(tag, name) for name in row]
    cells = [as_text(tag, cell) for cell in (row if isinstance(row, list) else row.values())]
    # Refused here, since a table that is too long would make every later write fail.
    length = sum(len(text) for text in (*names, *cells) if isinstance(text, str))
    if length > (limit := MAX_CHARACTERS // int(keep)):
        problem = f"a row of {length:,} characters is over the limit of {limit:,} for keep={keep}"
        raise invalid(tag, problem)
    return dict(zip(names, cells, strict=True))


def _is_in_range(array: Array) -> Array:
    is_in_range: Array = np.isfinite(array) if array.itemsize <= 4 else np.abs(array) <= LARGEST
    return is_in_range
