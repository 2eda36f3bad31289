"""A tracker for Hugging Face Accelerate."""

from __future__ import annotations

import os

from asynclog.integrations._imports import requiring
from asynclog.summary_writer import SummaryWriter

with requiring(__name__, "accelerate"):
    from accelerate.tracking import TensorBoardTracker, on_main_process

__all__ = ["AsynclogTracker"]


class AsynclogTracker(TensorBoardTracker):
    """Accelerate's `TensorBoardTracker`, writing through `asynclog.SummaryWriter`.

    Pass it as `log_with`. Its name stays `"tensorboard"`, for `get_tracker`. Only the main process
    writes. It can be pickled.

    Args:
        run_name: The run is `<logging_dir>/<run_name>`.
        logging_dir: The log directory.
        **kwargs: Passed to `SummaryWriter`.
    """

    @on_main_process
    def start(self) -> None:
        """Open the run. `Accelerator.init_trackers` calls this."""
        self.logging_dir = os.path.join(self.logging_dir_param, self.run_name)
        self.writer = SummaryWriter(self.logging_dir, **self.init_kwargs)
