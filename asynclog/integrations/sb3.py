"""A logger and an output format for Stable-Baselines3, 2.5 or later."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from typing import Any

from asynclog._io import urls
from asynclog._io.keys import guarded
from asynclog._io.storage import event_files, open_storage
from asynclog._io.urls import Location
from asynclog.integrations._frameworks import requiring, without_placeholders
from asynclog.summary_writer import SummaryWriter

with requiring(__name__, "stable_baselines3"):
    from stable_baselines3.common.logger import (
        HParam,
        HumanOutputFormat,
        Logger,
        TensorBoardOutputFormat,
    )

__all__ = ["AsynclogFormat", "configure_logger"]


def configure_logger(
    tensorboard_log: Location,
    tb_log_name: str,
    *,
    reset_num_timesteps: bool = True,
    verbose: int = 0,
) -> Logger:
    """A logger for `model.set_logger`, whose run is numbered as Stable-Baselines3 numbers them.

    Args:
        tensorboard_log: The log directory, as a path or a URL.
        tb_log_name: The run is `<tensorboard_log>/<tb_log_name>_<number>`, counted from 1.
        reset_num_timesteps: As for `learn`. False goes on in the latest run, to resume it.
        verbose: From 1 on, the values are also printed.

    Raises:
        OSError: The log directory cannot be listed, or the run's cannot be made.
    """
    is_url = urls.is_url(tensorboard_log)
    root = urls.as_url(tensorboard_log) if is_url else os.path.expanduser(tensorboard_log)
    names: list[str] = []
    with contextlib.suppress(FileNotFoundError):
        names = (
            [file.run for file in event_files(open_storage(root))] if is_url else os.listdir(root)
        )
    matches = [re.match(rf"{re.escape(tb_log_name)}_(\d+)(/|$)", name) for name in names]
    latest = max((int(match[1]) for match in matches if match), default=0)
    number = latest + 1 if reset_num_timesteps else max(latest, 1)
    folder = urls.join(root, f"{tb_log_name}_{number}")
    console = [HumanOutputFormat(sys.stdout)] if verbose >= 1 else []
    return Logger(guarded(folder), [*console, AsynclogFormat(folder)])


class AsynclogFormat(TensorBoardOutputFormat):
    """Stable-Baselines3's `TensorBoardOutputFormat`, writing through `asynclog.SummaryWriter`.

    It logs the same kinds of values, and honours `exclude="tensorboard"`. It can be pickled.

    The metrics of an `HParam` are written too, unless they are placeholders: 0, -1, NaN or an
    infinity, in the first dump or for a tag that has a curve.

    Args:
        folder: The run's directory.
        **kwargs: Passed to `SummaryWriter`.

    Raises:
        OSError: The directory cannot be made.
    """

    _logged: frozenset[str] = frozenset()  # the keys of the earlier dumps

    def __init__(self, folder: Location, **kwargs: Any) -> None:
        # The base class's constructor sets these two, but would open PyTorch's writer.
        self.writer = SummaryWriter(folder, **kwargs)
        self._is_closed = False

    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, Any], step: int = 0
    ) -> None:
        """Write one dump of the logger."""
        # The base class would declare this run's hparams as the only columns of the whole table.
        others = {key: value for key, value in key_values.items() if not isinstance(value, HParam)}
        super().write(others, {key: key_excluded[key] for key in others}, step)
        for key, value in key_values.items():
            if key not in others and "tensorboard" not in (key_excluded[key] or ()):
                self.writer.add_hparams(value.hparam_dict, {}, run_name=".")
                for tag, result in without_placeholders(value.metric_dict, self._logged).items():
                    if tag not in others:
                        self.writer.add_scalar(tag, result, step)
                self.writer.flush()
        self._logged = self._logged.union(others)
