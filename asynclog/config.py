"""The settings of an event writer."""

from __future__ import annotations

import dataclasses
import numbers
import os
from collections.abc import Mapping
from typing import Any, Literal

from asynclog._core.config import WriterConfig, WriterSettings
from asynclog._io.keys import guarded
from asynclog.errors import InvalidValueError
from asynclog.meta import as_step

URL_SETTINGS = ("upload_interval", "max_spool_bytes", "spool_dir", "storage_options")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EventWriterConfig(WriterConfig):
    """How an event writer behaves. Every constructor also takes these fields as keywords.

    Args:
        auto_flush: A write returns once the operating system has its event.
        flush_interval: The longest that a buffered event waits, in seconds.
        fsync_interval: `fsync` in the background at most this many seconds after a write.
        max_pending_bytes: The bound on all that is queued. One larger event passes alone.
        on_full: Whether a write that finds the queue full waits, or is dropped and counted.
        on_error: Whether a storage failure raises or warns.
        close_timeout: The most seconds that closing waits on storage that makes no progress.
        max_file_bytes: Start a new file past this size.
        purge_step: Write TensorBoard's marker that hides all tags' points from this step on. Only
            its Python loader heeds that, and a resume does not need it.
        enabled: False makes every call do nothing.
        upload_interval: For a URL, the longest that an event waits for its upload, in seconds.
        max_spool_bytes: For a URL, the bound on what waits on the local disk.
        spool_dir: For a URL, where that waits; by default `~/.cache/asynclog/spool`.
        storage_options: For a URL, passed to fsspec. Only `multiprocessing` pickles its keys.
        inline: With `auto_flush`, the caller writes small events itself. That is quicker, but a
            slow disk can stall the caller.
        out_of_order: What a step below a tag's last one does. With "auto", a late step takes its
            place in the curve, a rollback or a resume replaces what followed, and a rerun moves
            the earlier attempt to `previous-<n>`. "insert" takes every such step for a late one.
            "warn" writes it as it comes, so that TensorBoard drops the later points.
        max_files: With `max_file_bytes`, keep only this many of the writer's newest files. A file
            first gets 30 s to be read, unless the writer closes. For a local directory only.

    Raises:
        InvalidValueError: A value is not one of its choices, or not above 0.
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
    out_of_order: Literal["auto", "insert", "warn"] = "auto"
    max_files: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._expect_one_of("enabled", True, False)
        self._expect_positive("upload_interval", "seconds")
        self._expect_positive("max_spool_bytes", "bytes")
        if self.max_file_bytes is not None:
            self._expect_positive("max_file_bytes", "bytes")
        self._expect_one_of("out_of_order", "auto", "insert", "warn")
        if self.max_files is not None:
            count: object = self.max_files
            if isinstance(count, bool) or not isinstance(count, numbers.Integral) or int(count) < 1:
                raise InvalidValueError(f"max_files is {count!r}; use a whole number from 1")
        if self.purge_step is not None:
            as_step(self.purge_step, "purge_step")
        if not isinstance(self.spool_dir, str | os.PathLike | None):
            raise InvalidValueError(f"spool_dir is {self.spool_dir!r}; use a path")
        if not isinstance(self.storage_options, Mapping | None):
            raise InvalidValueError("storage_options is not a mapping")
        object.__setattr__(self, "storage_options", guarded(self.storage_options))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An old checkpoint may hold keys, which must not get into the next one.
        vars(self).update(state, storage_options=guarded(state.get("storage_options")))


class EventWriterSettings(WriterSettings, total=False):
    """The fields of `EventWriterConfig` as keywords, for a wrapper's `**settings: Unpack[...]`."""

    max_file_bytes: int | None
    purge_step: int | None
    enabled: bool
    upload_interval: float
    max_spool_bytes: int
    spool_dir: str | os.PathLike[str] | None
    storage_options: Mapping[str, Any] | None
    out_of_order: Literal["auto", "insert", "warn"]
    max_files: int | None


def refuse_settings(config: EventWriterConfig, constructor: str, *names: str) -> None:
    defaults = EventWriterConfig()
    for name in names:
        if getattr(config, name) not in (getattr(defaults, name), {}):
            raise InvalidValueError(f"{name} means nothing for {constructor}")
