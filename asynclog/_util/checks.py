"""Checks of arguments that several layers take."""

from __future__ import annotations

import numbers

from asynclog.errors import InvalidValueError


def positive_number(name: str, value: object, unit: str) -> float:
    """The value as a float, which may be infinite. Locks refuse a NumPy number as a timeout."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) > 0:
        raise InvalidValueError(f"{name} is {value!r}; use a number of {unit} above 0")
    return float(value)


def positive_seconds(name: str, value: object) -> float:
    return positive_number(name, value, "seconds")
