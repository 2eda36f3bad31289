"""A tracker for Hugging Face Accelerate, 1.8 or later."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asynclog._io.urls import is_url
from asynclog.integrations._frameworks import is_one_number, requiring, with_guarded_urls
from asynclog.summary_writer import SummaryWriter

with requiring(__name__, "accelerate"):
    import yaml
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

    def __getstate__(self) -> dict[str, Any]:
        return with_guarded_urls(vars(self))

    @on_main_process
    def start(self) -> None:
        """Open the run. `Accelerator.init_trackers` calls this."""
        self.logging_dir = os.path.join(self.logging_dir_param, self.run_name)
        self.writer = SummaryWriter(self.logging_dir, **self.init_kwargs)

    @on_main_process
    def store_init_configuration(self, values: Mapping[str, Any]) -> None:
        """Write the run's own hparams, so that their row of the HParams table has its metrics."""
        self.writer.add_hparams(values, {}, run_name=".")
        self.writer.flush()
        if not is_url(self.logging_dir):  # where Accelerate keeps its copy
            folder = Path(self.logging_dir, str(time.time())).expanduser()
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "hparams.yml").write_text(yaml.dump(values), encoding="utf-8")

    @on_main_process
    def log(self, values: Mapping[str, Any], step: int | None = None, **kwargs: Any) -> None:
        """Write numbers of any library, strings, mappings of numbers, and arrays as histograms.

        Without `step`, each value follows the last of its tag. None is skipped.
        """
        last_steps = self.__dict__.setdefault("_last_steps", {})
        for tag, value in values.items():
            if value is None:
                continue
            if isinstance(value, list | tuple) and len(value) == 1:
                value = value[0]
            last_steps[tag] = last_steps.get(tag, -1) + 1 if step is None else step
            if isinstance(value, str):
                self.writer.add_text(tag, value, last_steps[tag], **kwargs)
            elif isinstance(value, Mapping):
                self.writer.add_scalars(tag, value, last_steps[tag], **kwargs)
            elif is_one_number(value):
                self.writer.add_scalar(tag, value, last_steps[tag], **kwargs)
            else:
                self.writer.add_histogram(tag, value, last_steps[tag], **kwargs)
        self.writer.flush()
