"""An array that is only built on the writer's thread."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from asynclog._summaries.inputs.arrays import Array

_OVERHEAD = 2048  # this object, and an open Pillow image with its header


class DeferredArray:
    """Has an array's shape and dtype; `numpy.asarray` builds the array.

    It holds a snapshot of the caller's value, such as a file's bytes, so a draft need not copy it.
    """

    def __init__(
        self, shape: tuple[int, ...], dtype: Any, held_bytes: int, build: Callable[[], Array]
    ) -> None:
        self.shape = shape
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.size = math.prod(shape)
        self._held_bytes = held_bytes
        self._build = build

    def __len__(self) -> int:
        return self.shape[0]

    def __sizeof__(self) -> int:
        return _OVERHEAD + self._held_bytes

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return self._build()
