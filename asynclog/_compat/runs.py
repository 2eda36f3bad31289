"""The life of a `SummaryWriter`: its settings, its run and sub-runs, flushing and closing."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from typing import TYPE_CHECKING

from asynclog._compat.arguments import default_log_dir
from asynclog._compat.file_writer import FileWriter
from asynclog._events.config import EventWriterConfig
from asynclog._events.naming import Naming
from asynclog._framing import urls
from asynclog._framing.urls import Location

if TYPE_CHECKING:
    from typing_extensions import Self

# A log that cannot be stored must not end the training.
_CONFIG = EventWriterConfig(auto_flush=False, on_error="warn")


class Runs:
    def __init__(
        self,
        log_dir: Location | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
        *,
        logdir: Location | None = None,
        write_to_disk: bool = True,
    ) -> None:
        self.log_dir = self.logdir = logdir or log_dir or default_log_dir(comment)
        self.purge_step = purge_step
        self.max_queue = max_queue  # has no effect: the queue is bounded in bytes
        self.flush_secs = flush_secs
        self.filename_suffix = filename_suffix

        # All other state is in `file_writer`, so that a subclass is free to use any private name.
        config = dataclasses.replace(
            _CONFIG,
            enabled=bool(write_to_disk),
            purge_step=None if purge_step is None else int(purge_step),
        )
        if flush_secs is not None and 0 < flush_secs < config.flush_interval:
            config = dataclasses.replace(config, flush_interval=flush_secs)
        naming = Naming(suffix=filename_suffix or "")
        self.file_writer = FileWriter(_location(self.log_dir), naming, config)
        self.file_writer.create_file()
        self.all_writers = {self.file_writer.get_logdir(): self.file_writer}

    def get_logdir(self) -> Location:
        return self.log_dir

    def flush(self) -> None:
        """Wait until the operating system has every earlier event. Free when none is pending."""
        for run in list(self.all_writers.values()):
            run.flush()

    def close(self) -> None:
        """Store what is pending and let go of the files. A later write opens a new one."""
        with contextlib.ExitStack() as stack:
            for run in list(self.all_writers.values()):
                stack.callback(run.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _get_file_writer(self) -> FileWriter:
        """Private in PyTorch too, but Lightning calls it."""
        return self.file_writer


def sub_run(writer: Runs, path: str) -> FileWriter:
    """The run at this path from the log directory: `.` is the writer's own."""
    root = writer.file_writer.get_logdir()
    if not urls.is_url(root):
        location = os.path.abspath(os.path.join(root, path))
    else:
        location = root if path.strip("/") == "." else urls.join(root, path)
    return writer.all_writers.get(location) or writer.all_writers.setdefault(
        location, writer.file_writer.another_run(location)
    )


def _location(log_dir: Location) -> str:
    """Fixed now, so that a later `chdir` moves no sub-run."""
    if urls.is_url(log_dir):
        return urls.as_url(log_dir).rstrip("/")
    return os.path.abspath(os.path.expanduser(log_dir))
