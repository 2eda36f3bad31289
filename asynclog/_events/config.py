"""The settings of an event writer."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from asynclog._events.meta import as_step
from asynclog._writer.config import WriterConfig, WriterSettings
from asynclog.errors import InvalidValueError

URL_SETTINGS = ("upload_interval", "max_spool_bytes", "spool_dir", "storage_options")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EventWriterConfig(WriterConfig):
    """How an event writer behaves. Every constructor also takes these fields as keywords.

    auto_flush: a write returns once the operating system has its record.
    flush_interval: the longest that a buffered record waits, in seconds.
    fsync_interval: `fsync` in the background at most this long after a write, in seconds.
    max_pending_bytes: the bound on all that is queued. One larger record passes alone.
    on_full: whether a write that finds the queue full waits, or is dropped and counted.
    on_error: whether a storage failure raises or warns.
    close_timeout: the longest that closing waits on storage that makes no progress, in seconds.
    max_file_bytes: start a new file past this size.
    purge_step: when resuming, hide the earlier points from this step on.
    enabled: False makes every call do nothing.
    upload_interval: for a URL, the longest that a record waits for its upload, in seconds.
    max_spool_bytes: for a URL, the bound on what waits on the local disk.
    spool_dir: for a URL, where it waits; by default `~/.cache/asynclog/spool`.
    storage_options: for a URL, passed to fsspec.
    inline: with `auto_flush`, the caller writes small records itself, so a slow disk can stall it.
    """

    max_file_bytes: int | None = None
    purge_step: int | None = None
    enabled: bool = True
    upload_interval: float = 30.0
    max_spool_bytes: int = 2**30
    spool_dir: str | os.PathLike[str] | None = None
    # Credentials stay out of `repr`.
    storage_options: Mapping[str, Any] | None = dataclasses.field(
        default=None, repr=False, hash=False
    )
    inline: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._expect_one_of("enabled", True, False)
        self._expect_positive("upload_interval", "seconds")
        self._expect_positive("max_spool_bytes", "bytes")
        if self.max_file_bytes is not None:
            self._expect_positive("max_file_bytes", "bytes")
        if self.purge_step is not None:
            as_step(self.purge_step, "purge_step")
        if not isinstance(self.spool_dir, str | os.PathLike | None):
            raise InvalidValueError(f"spool_dir is {self.spool_dir!r}; use a path")
        if not isinstance(self.storage_options, Mapping | None):
            raise InvalidValueError("storage_options is not a mapping")


class EventWriterSettings(WriterSettings, total=False):
    """`EventWriterConfig` as keyword arguments."""

    max_file_bytes: int | None
    purge_step: int | None
    enabled: bool
    upload_interval: float
    max_spool_bytes: int
    spool_dir: str | os.PathLike[str] | None
    storage_options: Mapping[str, Any] | None


def refuse_settings(config: EventWriterConfig, constructor: str, *names: str) -> None:
    defaults = EventWriterConfig()
    for name in names:
        if getattr(config, name) != getattr(defaults, name):
            raise InvalidValueError(f"{name} means nothing for {constructor}")
