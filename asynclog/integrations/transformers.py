"""A callback for the `Trainer` of Hugging Face Transformers."""

from __future__ import annotations

import os
from typing import Any

from asynclog._io.urls import Location
from asynclog._util.warn import warn
from asynclog.integrations._imports import requiring
from asynclog.summary_writer import SummaryWriter

with requiring(__name__, "transformers"):
    from transformers import TrainerControl, TrainerState, TrainingArguments
    from transformers.integrations import TensorBoardCallback

__all__ = ["AsynclogCallback"]


class AsynclogCallback(TensorBoardCallback):
    """Transformers' `TensorBoardCallback`, writing through `asynclog.SummaryWriter`.

    It logs the same tags, and only from the main process. It can be pickled.

    Args:
        logging_dir: The run's directory. By default it is Transformers' own choice:
            `$TENSORBOARD_LOGGING_DIR`, or a new one under `<output_dir>/runs`.

    Raises:
        RuntimeError: tensorboard is not installed. Transformers checks for it.
    """

    def __init__(self, logging_dir: Location | None = None) -> None:
        super().__init__()
        # The base class drops its writer when training ends, and makes another for a later
        # `evaluate`. So it needs the class, not one writer.
        self._SummaryWriter = SummaryWriter
        if logging_dir is not None:
            self.logging_dir = os.fspath(logging_dir)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Open the run. Warns if the `Trainer` also has PyTorch's writer."""
        if state.is_world_process_zero and "tensorboard" in (args.report_to or ()):
            warn('leave "tensorboard" out of report_to: with AsynclogCallback it logs all twice')
        super().on_train_begin(args, state, control, **kwargs)
