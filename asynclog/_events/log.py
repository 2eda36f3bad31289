"""One open log, shared by a writer's faces, and the ways to open one."""

from __future__ import annotations

import os
import re
import weakref
from functools import partial
from pathlib import Path
from typing import Any

from asynclog._events.config import URL_SETTINGS, EventWriterConfig, refuse_settings
from asynclog._events.encoder import EventEncoder
from asynclog._events.files import EventFiles, preamble, run_sink
from asynclog._events.naming import Naming, child_run, claim_run
from asynclog._io import urls
from asynclog._io.urls import Location
from asynclog._summaries.draft import Note, show
from asynclog._util.pending_warnings import PendingWarnings
from asynclog._writer.family import WriterFamily
from asynclog._writer.folder import FolderSink
from asynclog._writer.handle import Handle
from asynclog._writer.records import Record
from asynclog._writer.sink import NoSink, Sink
from asynclog._writer.streams import StreamSink
from asynclog.errors import InvalidValueError

_PLAIN_URL = re.compile(r"[^:/]+://[^?:]+/[^?:]*")  # no query and no chain, which follow the path

# A pickle finds its log again by this token, so that one process writes one file.
_by_token: weakref.WeakValueDictionary[str, EventLog] = weakref.WeakValueDictionary()
# Logs that came in a pickle stay open between the tasks of a pool's worker. Only the latest
# do, since nobody tells the worker when the parent is done with one.
_received: dict[str, EventLog] = {}
_MAX_RECEIVED = 16


class EventLog(Handle):
    """Adds events to a handle. Owns their encoder, and where this process's events go."""

    def __init__(self, sink: Sink, config: EventWriterConfig, family: WriterFamily) -> None:
        super().__init__(sink if config.enabled else NoSink(), config, family.worker)
        self.config = config
        self.enabled = config.enabled
        self.family = family
        self.encoder = EventEncoder(_noter(self.warnings), has_folder=hasattr(sink, "write_files"))
        self.is_in_child = False  # whether it writes to a sub-run of the directory below
        self._run: tuple[str, Naming] | None = None  # the directory, if it was given one
        self._token = os.urandom(16).hex()

    @classmethod
    def in_directory(
        cls,
        logdir: Location,
        naming: Naming,
        config: EventWriterConfig,
        family: WriterFamily | None = None,
        *,
        is_in_child: bool = False,
    ) -> EventLog:
        """With a `family`, this is a further run or file of a writer that exists."""
        _check_location(logdir, "the log directory")
        location = urls.as_url(logdir) if urls.is_url(logdir) else str(_absolute(logdir))
        is_in_child = is_in_child or (family is None and not claim_run(location))
        target, family = child_run(location) if is_in_child else location, family or WriterFamily()
        log = cls(run_sink(target, naming, config, family), config, family)
        log._run, log.is_in_child = (location, naming), is_in_child
        return log

    @classmethod
    def from_prefix(cls, prefix: Location, suffix: str, config: EventWriterConfig) -> EventLog:
        _check_location(prefix, "the prefix")
        prefix = urls.as_url(prefix) if urls.is_url(prefix) else os.fspath(prefix)
        if urls.is_url(prefix) and not _PLAIN_URL.fullmatch(prefix):
            raise InvalidValueError(
                f"the prefix {urls.redact(prefix)} is not of the form scheme://folder/prefix"
            )
        directory, name = os.path.split(prefix)
        return cls.in_directory(directory or ".", Naming(name or "events", suffix, True), config)

    @classmethod
    def at_path(cls, path: Location, config: EventWriterConfig) -> EventLog:
        refuse_settings(config, "create, which writes one file", "max_file_bytes", *URL_SETTINGS)
        _check_location(path, "the path")
        if urls.is_url(path):
            raise InvalidValueError("create writes one local file; pass a URL as the log directory")
        file, family = _absolute(path), WriterFamily()
        series = EventFiles(Naming(), config, fixed_name=file.name)
        return cls(FolderSink(file.parent, None, series=series, family=family), config, family)

    @classmethod
    def on_stream(
        cls,
        stream: Any,
        kind: type[StreamSink],
        config: EventWriterConfig,
    ) -> EventLog:
        refuse_settings(config, "from_writer", "max_file_bytes", "fsync_interval", *URL_SETTINGS)
        sink = kind(stream, partial(preamble, config.purge_step))
        sink.noun = "event"
        return cls(sink, config, WriterFamily())

    def on_refusal(self, record: Record) -> None:
        self.encoder.retract(record)

    def reset_in_child(self) -> None:
        super().reset_in_child()
        parents_tags, self.is_in_child = self.encoder.tags, True
        self.encoder = EventEncoder(_noter(self.warnings), has_folder=self._run is not None)
        self.encoder.tags.inherit_kinds(parents_tags)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._run is None:
            raise TypeError(
                "a writer from create or from_writer cannot be pickled, since two processes "
                "cannot share a file; make the writer from a log directory"
            )
        _by_token[self._token] = self
        return _receive, (self._token, *self._run, self.config, self.is_closed, self.family)


def _receive(
    token: str,
    location: str,
    naming: Naming,
    config: EventWriterConfig,
    is_closed: bool,
    family: WriterFamily | None = None,
) -> EventLog:
    log = _by_token.get(token)
    if log is None or (log.is_closed and not is_closed):
        log = EventLog.in_directory(location, naming, config, family, is_in_child=True)
        log._token = token
        _by_token[token] = _received[token] = log
        if len(_received) > _MAX_RECEIVED:
            _received.pop(next(iter(_received)), None)
        if is_closed:
            log.begin_close()
    return log


def _noter(warnings: PendingWarnings) -> Note:
    # Queued records hold this. If it held the log, a forgotten writer would not close.
    def note(tag: str, cause: str, message: str) -> None:
        warnings.add((tag, cause), f"tag {show(tag)}: {message}")

    return note


def _check_location(location: object, name: str) -> None:
    text = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(text, str) or not text or "\0" in text:
        raise InvalidValueError(f"{name} is {show(location)}; use a path that is not empty")


def _absolute(path: Location) -> Path:
    """Fixed now, so that a later `chdir` moves nothing."""
    return Path(os.path.expanduser(path)).absolute()
