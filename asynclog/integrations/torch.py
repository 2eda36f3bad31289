"""For PyTorch: `Metrics` across ranks, and a way into frameworks that build their own writer."""

from __future__ import annotations

import inspect
import sys
from typing import Any

from asynclog._summaries.draft import show
from asynclog._util.warn import warn
from asynclog.errors import InvalidValueError
from asynclog.integrations._frameworks import requiring
from asynclog.metrics import Metrics
from asynclog.summary_writer import SummaryWriter

with requiring(__name__, "torch"):
    import torch.distributed as dist

__all__ = ["gather_metrics", "install", "uninstall"]

_replaced: dict[Any, object] = {}  # for each of PyTorch's modules, its class before `install`


def gather_metrics(metrics: Metrics, group: dist.ProcessGroup | None = None) -> Metrics:
    """Take every rank's `Metrics`, which are left empty, and give each rank all of them merged.

    It is a collective: every rank of the group must call it, and it blocks until all have. Without
    a process group, it is `metrics.take()`. A gauge has the value of the highest rank that set it.
    If ranks use one tag with different methods, the lowest rank's is kept, with a warning.

    Args:
        metrics: This rank's. The result has its `stats` and `histograms`. If the collective fails,
            it keeps its values.
        group: By default all ranks. With NCCL, first call `torch.cuda.set_device`.

    Raises:
        InvalidValueError: `metrics` is no `Metrics`, or this rank is not in the group.
    """
    if not isinstance(metrics, Metrics):
        raise InvalidValueError(f"expected a Metrics, got {show(metrics)}")
    if not (dist.is_available() and dist.is_initialized()):
        return metrics.take()
    if dist.get_rank(group) < 0:
        raise InvalidValueError(f"rank {dist.get_rank()} is not in the group")
    taken = metrics.take()
    of_each_rank = [taken] * dist.get_world_size(group)
    try:
        dist.all_gather_object(of_each_rank, taken, group)
    except BaseException:
        metrics._put_back(taken)
        raise
    # Unlike `merge`, this loses only a tag that clashes, and lets the ranks' tags pass the limit.
    merged = Metrics(metrics._stats, metrics._histograms)
    for part in of_each_rank:
        merged._table.absorb(part._table.series)
    return merged


def install() -> None:
    """Make `torch.utils.tensorboard.SummaryWriter` mean `asynclog.SummaryWriter` in this process.

    Call it before importing the framework. A module that has already imported PyTorch's class
    keeps it, and a warning names such modules. Calling it twice is fine.

    Raises:
        ModuleNotFoundError: tensorboard is not installed. PyTorch's module needs it.
    """
    if _replaced:
        return
    with requiring(f"{__name__}.install", "tensorboard"):
        from torch.utils import tensorboard
    original = tensorboard.SummaryWriter
    for module in (tensorboard, tensorboard.writer):
        _replaced[module] = module.SummaryWriter
        module.SummaryWriter = SummaryWriter
    too_early = [
        name
        for name, module in sys.modules.copy().items()
        # A plain `getattr` would make lazy modules import things.
        if inspect.getattr_static(module, "SummaryWriter", None) is original
    ]
    if too_early and original is not SummaryWriter:
        warn(
            f"{', '.join(too_early)} imported PyTorch's SummaryWriter before install(), and will "
            "go on using it: call install() before that import"
        )


def uninstall() -> None:
    """Put PyTorch's class back. Without an earlier `install`, this does nothing.

    Open writers stay asynclog's, and so does the class in modules that imported it meanwhile.
    """
    while _replaced:
        module, original = _replaced.popitem()
        module.SummaryWriter = original
