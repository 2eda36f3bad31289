"""A logger for Lightning's `Trainer` and for Fabric."""

from __future__ import annotations

from importlib.util import find_spec

from asynclog.integrations._imports import requiring
from asynclog.summary_writer import SummaryWriter

# The same framework is published under two names.
if find_spec("pytorch_lightning") and not find_spec("lightning"):
    from pytorch_lightning.loggers import TensorBoardLogger
    from pytorch_lightning.loggers.logger import rank_zero_experiment
else:
    with requiring(__name__, "lightning"):
        from lightning.pytorch.loggers import TensorBoardLogger
        from lightning.pytorch.loggers.logger import rank_zero_experiment

__all__ = ["AsynclogLogger"]


class AsynclogLogger(TensorBoardLogger):
    """Lightning's `TensorBoardLogger`, writing through `asynclog.SummaryWriter`.

    It takes the same arguments and uses the same directories. Only rank 0 writes, and a pickled
    copy opens its own file.

    Args:
        save_dir: Runs go to `<save_dir>/<name>/version_<number>`.
        **kwargs: Those of `TensorBoardLogger`, such as `name` and `version`. The rest, such as
            `purge_step`, go to `SummaryWriter`.

    Raises:
        ModuleNotFoundError: tensorboard is not installed. Lightning builds hparams with it.
    """

    _experiment: SummaryWriter | None

    @property
    @rank_zero_experiment
    def experiment(self) -> SummaryWriter:
        """The writer, made at first use. On other ranks than 0, a stand-in that does nothing."""
        if self._experiment is None:
            self._experiment = SummaryWriter(self.log_dir, **self._kwargs)
        return self._experiment
