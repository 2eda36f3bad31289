"""The TensorBoard writer for asyncio."""

import importlib
from typing import TYPE_CHECKING

from asynclog._util import pickles as _pickles  # noqa: F401 (importing it lets old pickles load)
from asynclog._version import __version__
from asynclog.config import EventWriterConfig, EventWriterSettings
from asynclog.errors import (
    AsynclogError,
    AsynclogWarning,
    CorruptDataError,
    InvalidValueError,
    QueueFullError,
    TruncatedDataError,
    WriteError,
    WriterClosedError,
)
from asynclog.meta import EventMeta, Step
from asynclog.stats import WriterStats
from asynclog.sync_writer import EventWriter, NoWaitWriter
from asynclog.writer import AsyncEventWriter

__all__ = [
    "Aggregator",
    "AsyncEventWriter",
    "AsynclogError",
    "AsynclogWarning",
    "CorruptDataError",
    "EventMeta",
    "EventWriter",
    "EventWriterConfig",
    "EventWriterSettings",
    "InvalidValueError",
    "LoggedAudio",
    "LoggedHistogram",
    "LoggedImage",
    "LoggedValue",
    "Metrics",
    "NoWaitWriter",
    "QueueFullError",
    "RunRow",
    "ScalarLog",
    "ScalarSeries",
    "Step",
    "SummaryWriter",
    "TruncatedDataError",
    "WriteError",
    "WriterClosedError",
    "WriterStats",
    "__version__",
    "compare_runs",
    "copy_log",
    "follow",
    "merge_runs",
    "read_events",
    "read_hparams",
    "read_scalars",
    "read_values",
    "reduce_runs",
    "runs_table",
]

# A program that only writes does not pay for importing the rest.
if TYPE_CHECKING:
    from asynclog import idx, recordio, tfrecord  # noqa: F401
    from asynclog._commands.copy import copy_log
    from asynclog._commands.reduce import reduce_runs
    from asynclog._metrics.merge import merge_runs
    from asynclog._reading import follow, read_events, read_hparams, read_scalars, read_values
    from asynclog.logged import (
        LoggedAudio,
        LoggedHistogram,
        LoggedImage,
        LoggedValue,
        ScalarLog,
        ScalarSeries,
    )
    from asynclog.metrics import Aggregator, Metrics
    from asynclog.summary_writer import SummaryWriter
    from asynclog.sweeps import RunRow, compare_runs, runs_table
else:
    _HOMES = {
        "Aggregator": "metrics",
        "LoggedAudio": "logged",
        "LoggedHistogram": "logged",
        "LoggedImage": "logged",
        "LoggedValue": "logged",
        "Metrics": "metrics",
        "RunRow": "sweeps",
        "ScalarLog": "logged",
        "ScalarSeries": "logged",
        "SummaryWriter": "summary_writer",
        "compare_runs": "sweeps",
        "copy_log": "_commands.copy",
        "merge_runs": "_metrics.merge",
        "reduce_runs": "_commands.reduce",
        "runs_table": "sweeps",
    }

    def __getattr__(name: str) -> object:
        if name in ("idx", "recordio", "tfrecord"):
            return importlib.import_module(f"asynclog.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'asynclog' has no attribute {name!r}")
        home = importlib.import_module(f"asynclog.{_HOMES.get(name, '_reading')}")
        globals()[name] = getattr(home, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
