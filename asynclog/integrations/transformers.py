"""A callback for the `Trainer` of Hugging Face Transformers, 4.57 or later."""

from __future__ import annotations

import os
from typing import Any

from asynclog._events.add_arguments import default_log_dir
from asynclog._io.urls import Location
from asynclog._util.warn import warn
from asynclog.integrations._frameworks import is_one_number, requiring, with_guarded_urls
from asynclog.summary_writer import SummaryWriter

with requiring(__name__, "transformers"):
    from transformers import TrainerControl, TrainerState, TrainingArguments
    from transformers.integrations import TensorBoardCallback

__all__ = ["AsynclogCallback"]


class AsynclogCallback(TensorBoardCallback):
    """Transformers' `TensorBoardCallback`, writing through `asynclog.SummaryWriter`.

    It logs the same tags, and only from the main process. It can be pickled.

    Args:
        logging_dir: The run's directory. Give the same one when you resume, for one curve. By
            default it is Transformers' own choice, usually a new one under `<output_dir>/runs`.

    Raises:
        RuntimeError: tensorboard is not installed. Transformers checks for it.
    """

    _chosen_dir: str | None = None
    _trial_name: str | None = None

    def __init__(self, logging_dir: Location | None = None) -> None:
        super().__init__()
        if logging_dir is not None:
            self.logging_dir = self._chosen_dir = os.fspath(logging_dir)

    def __getstate__(self) -> dict[str, Any]:
        return with_guarded_urls(vars(self))

    def _init_summary_writer(self, args: TrainingArguments, log_dir: str | None = None) -> None:
        # The base class drops its writer when training ends, and calls this again for a later
        # `evaluate`. Version 4 has its choice in `log_dir` or `args`, and version 5 in `self`.
        if self._chosen_dir is not None:
            log_dir = self._chosen_dir
            if self._trial_name:
                log_dir = os.path.join(log_dir, self._trial_name)
        log_dir = (
            log_dir or getattr(self, "logging_dir", None) or getattr(args, "logging_dir", None)
        )
        if log_dir is None:  # version 5 chooses only when training begins
            log_dir = self.logging_dir = os.path.join(args.output_dir, default_log_dir(""))
        self.tb_writer = SummaryWriter(log_dir)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Open the run. Warns if the `Trainer` also has PyTorch's writer."""
        if state.is_world_process_zero and "tensorboard" in (args.report_to or ()):
            warn('leave "tensorboard" out of report_to: with AsynclogCallback it logs all twice')
        self._trial_name = state.trial_name if state.is_hyper_param_search else None
        super().on_train_begin(args, state, control, **kwargs)

    def on_log(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        logs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Write the logs. Numbers may be those of any library, or arrays of one."""
        plain = {key: _as_plain(value) for key, value in (logs or {}).items()}
        super().on_log(args, state, control, plain, **kwargs)


def _as_plain(value: Any) -> Any:
    """The base class drops a number that is no `int` or `float`."""
    if not is_one_number(value):
        return value
    return value.item() if hasattr(value, "item") else float(value)
