"""An output format for the logger of Stable-Baselines3."""

from __future__ import annotations

from typing import Any

from asynclog._io.urls import Location
from asynclog.integrations._imports import requiring
from asynclog.summary_writer import SummaryWriter

with requiring(__name__, "stable_baselines3"):
    from stable_baselines3.common.logger import TensorBoardOutputFormat

__all__ = ["AsynclogFormat"]


class AsynclogFormat(TensorBoardOutputFormat):
    """Stable-Baselines3's `TensorBoardOutputFormat`, writing through `asynclog.SummaryWriter`.

    It logs the same kinds of values, and honours `exclude="tensorboard"`. It can be pickled.

    Args:
        folder: The run's directory.
        **kwargs: Passed to `SummaryWriter`.

    Raises:
        OSError: The directory cannot be made.
    """

    def __init__(self, folder: Location, **kwargs: Any) -> None:
        # The base class's constructor sets these two, but would open PyTorch's writer.
        self.writer = SummaryWriter(folder, **kwargs)
        self._is_closed = False
