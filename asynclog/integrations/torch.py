"""Makes PyTorch's `SummaryWriter` asynclog's, for frameworks that build their own writer."""

from __future__ import annotations

import inspect
import sys

from asynclog._util.warn import warn
from asynclog.integrations._imports import requiring
from asynclog.summary_writer import SummaryWriter

with requiring(__name__, "torch", "tensorboard"):
    import torch.utils.tensorboard.writer

__all__ = ["install", "uninstall"]

_MODULES = (torch.utils.tensorboard, torch.utils.tensorboard.writer)
_replaced: dict[object, object] = {}  # for each of those modules, its class before `install`


def install() -> None:
    """Make `torch.utils.tensorboard.SummaryWriter` mean `asynclog.SummaryWriter` in this process.

    Call it before importing the framework. A module that has already imported PyTorch's class
    keeps it, and a warning names such modules. Calling it twice is fine.
    """
    if _replaced:
        return
    original = torch.utils.tensorboard.SummaryWriter
    for module in _MODULES:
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
    for module in _MODULES:
        module.SummaryWriter = _replaced.pop(module, module.SummaryWriter)
