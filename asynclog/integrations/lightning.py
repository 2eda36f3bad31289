"""A logger for Lightning's `Trainer` and for Fabric, 2.2 or later."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from asynclog._io.urls import is_url, redact
from asynclog._summaries import hparams
from asynclog._util.warn import warn
from asynclog.integrations._frameworks import requiring, with_guarded_urls, without_placeholders
from asynclog.summary_writer import SummaryWriter

# The same framework is published under two names.
if find_spec("pytorch_lightning") and not find_spec("lightning"):
    with requiring(__name__, "pytorch_lightning"):
        from pytorch_lightning.loggers import TensorBoardLogger
        from pytorch_lightning.loggers.logger import rank_zero_experiment
        from pytorch_lightning.utilities import rank_zero_only
else:
    with requiring(__name__, "lightning"):
        from lightning.pytorch.loggers import TensorBoardLogger
        from lightning.pytorch.loggers.logger import rank_zero_experiment
        from lightning.pytorch.utilities import rank_zero_only

__all__ = ["AsynclogLogger"]


class AsynclogLogger(TensorBoardLogger):
    """Lightning's `TensorBoardLogger`, writing through `asynclog.SummaryWriter`.

    It takes the same arguments and uses the same directories. Only rank 0 writes, and a pickled
    copy opens its own file. Every hparam and every metric gets a column in the HParams table, so
    no placeholder is written, and `default_hp_metric` has no effect.

    Args:
        save_dir: Runs go to `<save_dir>/<name>/version_<number>`.
        **kwargs: Those of `TensorBoardLogger`, such as `name` and `version`. The rest, such as
            `filename_suffix`, go to `SummaryWriter`.

    Raises:
        ModuleNotFoundError: tensorboard is not installed. Lightning checks for it.
    """

    _experiment: SummaryWriter | None
    _logged: frozenset[str] = frozenset()  # the names of the metrics so far
    _written_hparams = ""  # as text, in which NaN equals itself
    _continues_a_run = False

    def __getstate__(self) -> dict[str, Any]:
        state = with_guarded_urls(super().__getstate__())
        state.pop("_fs", None)  # it holds the URL's password
        return state

    @cached_property
    def _fs(self) -> Any:
        """The constructor sets this. A pickled copy connects only when it has to."""
        from fsspec.core import url_to_fs

        return url_to_fs(str(self._root_dir))[0]

    @property
    @rank_zero_experiment
    def experiment(self) -> SummaryWriter:
        """The writer, made at first use. On other ranks than 0, a stand-in that does nothing."""
        if self._experiment is None:
            self._claim_directory()
            self._experiment = SummaryWriter(self.log_dir, **self._kwargs)
        return self._experiment

    def _claim_directory(self) -> None:
        try:
            self._continues_a_run = self._fs.exists(self.log_dir)
            if is_url(self.log_dir) and not self._continues_a_run:
                # Until its first upload, the run would not exist. The next job would take the same
                # version, and Lightning would not save hparams.yaml.
                self._fs.makedirs(self.log_dir, exist_ok=True)
                self._fs.pipe_file(posixpath.join(self.log_dir, ".started"), b"")
        except OSError as error:
            warn(f"{redact(self.log_dir)} cannot be marked as taken: {redact(str(error))}")

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Write numbers, or mappings of numbers, at a step."""
        _ = self.experiment  # which finds out whether the run exists
        if self._continues_a_run and step == 0:
            # A new `Trainer` that only tests a checkpoint logs epoch 0 at step 0. That is no rerun.
            metrics = {name: value for name, value in metrics.items() if name != "epoch"}
        if not self._logged.issuperset(metrics):
            self._logged = self._logged.union(metrics)
        super().log_metrics(metrics, step)

    @rank_zero_only
    def log_hyperparams(self, params: Any, metrics: Any = None, step: int | None = None) -> None:
        """Write the run's hparams, and any results that come with them.

        Args:
            params: A mapping or a namespace, which adds to those of earlier calls.
            metrics: Names and numbers, or one number for `hp_metric`. A placeholder is left out:
                that is 0, -1, NaN or an infinity, before the first metric or for a metric that
                has a curve.
            step: Of the metrics. By default each follows the last point of its curve.
        """
        # With no metrics, the base class only keeps the hparams for hparams.yaml.
        super().log_hyperparams(params, {})
        values = hparams.flatten(self.hparams, warn)
        is_news = bool(values) and repr(values) != self._written_hparams
        self._written_hparams = repr(values)
        if not isinstance(metrics, Mapping):
            metrics = {} if metrics is None else {"hp_metric": metrics}
        prefix = self._prefix and self._prefix + self.LOGGER_JOIN_CHAR
        results = without_placeholders(metrics, self._logged)
        results = {prefix + name: value for name, value in results.items()}
        if is_news or results:
            self.experiment.add_hparams(values, results, run_name=".", global_step=step)
