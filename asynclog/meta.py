"""An event's step and wall time."""

from __future__ import annotations

import datetime
import math
import numbers
import operator
import time
from typing import Any, NamedTuple, SupportsIndex

from asynclog._summaries.draft import show
from asynclog._summaries.inputs import devices
from asynclog.errors import InvalidValueError

MIN_STEP, MAX_STEP = -(2**63), 2**63 - 1

# Seconds reach 1e11 in the year 5138; milliseconds passed it in 1973.
_MILLISECONDS, _MICROSECONDS, _NANOSECONDS, _TOO_LATE = 1e11, 1e14, 1e17, 1e20

WallTime = float | datetime.datetime


class EventMeta(NamedTuple):
    """A step with its own wall time: seconds or nanoseconds since the epoch, or a datetime."""

    step: SupportsIndex
    wall_time: WallTime | None = None


Step = SupportsIndex | tuple[SupportsIndex, WallTime | None]


def resolve(step: Any) -> tuple[Any, float]:
    """The step and the wall time in seconds, which is now unless it was given.

    The step is an `int`, unless it is an integer that a device is still computing.
    """
    if type(step) is int and MIN_STEP <= step <= MAX_STEP:
        return step, time.time()
    wall_time = None
    if isinstance(step, tuple) and len(step) == 2:
        step, wall_time = step
    if not is_unfinished(step):
        step = as_step(step)
    return step, time.time() if wall_time is None else as_seconds(wall_time)


def is_unfinished(step: Any) -> bool:
    return devices.would_wait(step) and not step.shape and "int" in str(step.dtype)


def as_step(step: Any, name: str = "the step") -> int:
    try:
        # A TensorFlow variable, the usual step there, has no `__index__`.
        number = operator.index(step.numpy() if hasattr(step, "read_value") else step)
    except TypeError:
        order = "; the arguments are (tag, step, value)" if name == "the step" else ""
        raise InvalidValueError(f"{name} is an integer, not {show(step)}{order}") from None
    if not MIN_STEP <= number <= MAX_STEP:
        raise InvalidValueError(f"{name} does not fit in a signed 64-bit integer")
    return int(number)


def as_seconds(wall_time: Any) -> float:
    if isinstance(wall_time, datetime.datetime):
        return wall_time.timestamp()
    seconds = math.nan
    if isinstance(wall_time, numbers.Real) and 0 <= wall_time < _TOO_LATE:  # type: ignore[operator]
        seconds = float(wall_time)
    if math.isnan(seconds):
        raise InvalidValueError(
            f"the wall time {show(wall_time)} is neither seconds since 1970 nor a datetime"
        )
    if seconds >= _NANOSECONDS:
        return seconds / 1e9
    if seconds >= _MILLISECONDS:
        unit = "microseconds" if seconds >= _MICROSECONDS else "milliseconds"
        raise InvalidValueError(f"the wall time {wall_time} looks like {unit}; pass seconds")
    return seconds
