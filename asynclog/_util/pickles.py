"""Lets the pickles of earlier releases load, which users keep in their checkpoints.

They name private modules that have since moved. A new pickle names only public classes and plain
data, so the table below never has to grow.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# What the pickles of releases 1.0 and 1.1 name, and where that is now.
_MOVED = {
    "_compat.file_writer:FileWriter": "_events.file_writer:FileWriter",
    "_compat.summary_writer:SummaryWriter": "summary_writer:SummaryWriter",
    "_compat.summary_writer:_Config": "config:EventWriterConfig",
    "_events.async_writer:AsyncEventWriter": "writer:AsyncEventWriter",
    "_events.config:EventWriterConfig": "config:EventWriterConfig",
    "_events.meta:EventMeta": "meta:EventMeta",
    "_events.reading.scalars:ScalarLog": "logged:ScalarLog",
    "_events.reading.scalars:ScalarSeries": "logged:ScalarSeries",
    "_events.reading.values:LoggedAudio": "logged:LoggedAudio",
    "_events.reading.values:LoggedHistogram": "logged:LoggedHistogram",
    "_events.reading.values:LoggedImage": "logged:LoggedImage",
    "_events.reading.values:LoggedValue": "logged:LoggedValue",
    "_events.sync_writer:EventWriter": "sync_writer:EventWriter",
    "_events.sync_writer:NoWaitWriter": "sync_writer:NoWaitWriter",
    "_framing.recordio:RecordIOCodec": "_formats.recordio:RecordIOCodec",
    "_framing.sources:PositionalFile": "_io.sources:PositionalFile",
    "_framing.tfrecord:TFRecordCodec": "_formats.tfrecord:TFRecordCodec",
    "_records.notices:Notices": "_util.pending_warnings:PendingWarnings",
    "_records.queue:WriterStats": "stats:WriterStats",
    "_records.random_access:RecordFile": "_io.random_access:RecordFile",
    "_writer.family:WriterFamily": "_events.files:Family",
    "recordio._dataset:ImageRecordDataset": "recordio.datasets:ImageRecordDataset",
    "recordio._files:MXIndexedRecordIO": "recordio.files:MXIndexedRecordIO",
    "recordio._files:MXRecordIO": "recordio.files:MXRecordIO",
    "recordio._header:IRHeader": "recordio.header:IRHeader",
    "tfrecord._index:IndexedRecords": "tfrecord.readers:IndexedRecords",
    "tfrecord._readers:_UnverifiedCodec": "_formats.tfrecord:UnverifiedCodec",
}


class _FormerModules:
    """An import hook for the modules of `_MOVED`. It is asked only when no real one is found."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        starts = (f"{name}.", f"{name}:")
        if name.startswith("asynclog.") and any(
            f"asynclog.{old}".startswith(starts) for old in _MOVED
        ):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        for old, new in _MOVED.items():
            (old_module, old_name), (new_module, new_name) = old.split(":"), new.split(":")
            if module.__name__ == f"asynclog.{old_module}":
                home = importlib.import_module(f"asynclog.{new_module}")
                setattr(module, old_name, getattr(home, new_name))


sys.meta_path.append(_FormerModules())
