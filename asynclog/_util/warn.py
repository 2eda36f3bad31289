"""Warnings that point at the user's line, however deep in the package they arise."""

from __future__ import annotations

import sys
import warnings
from types import FrameType

from asynclog.errors import AsynclogWarning


def warn(message: str) -> None:
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "asynclog":
        frame = frame.f_back
        level += 1
    warnings.warn(message, AsynclogWarning, stacklevel=level)
