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
from asynclog._events.local_sink import EventFileSink, RunSink, preamble
from asynclog._events.naming import Naming, child_run
from asynclog._framing import urls
from asynclog._framing.tfrecord import TFRECORD
from asynclog._framing.urls import Location
from asynclog._records.handle import RecordHandle
from asynclog._records.pipeline import Pipeline
from asynclog._records.sink import Sink
from asynclog._records.stream_sink import AsyncStreamSink, BlockingStreamSink
from asynclog._summaries.draft import Note, show
from asynclog.errors import InvalidValueError

_PLAIN_URL = re.compile(r"[^:/]+://[^?:]+/[^?:]*")  # no query and no chain, which follow the path

# A pickle finds its log again by this token, so that one process writes one file.
_by_token: weakref.WeakValueDictionary[str, EventLog] = weakref.WeakValueDictionary()
# Logs that came in a pickle stay open between the tasks of a pool's worker. Only the latest
# do, since nobody tells the worker when the parent is done with one.
_received: dict[str, EventLog] = {}
_MAX_RECEIVED = 16


class EventLog(RecordHandle):
    def __init__(
        self, sink: Sink, config: EventWriterConfig, run: tuple[str, Naming] | None = None
    ) -> None:
        super().__init__(sink if config.enabled else _NoSink("nowhere"), TFRECORD, config)
        self.config = config
        self.enabled = config.enabled
        self.encoder = EventEncoder(_noter(self.pipeline), has_folder=hasattr(sink, "write_file"))
        self.pipeline.on_refusal = self.encoder.retract
        self._run = run
        self._token = os.urandom(16).hex()

    @classmethod
    def in_directory(cls, logdir: Location, naming: Naming, config: EventWriterConfig) -> EventLog:
        _check_location(logdir, "the log directory")
        if urls.is_url(logdir):
            from asynclog._events.spool_sink import SpoolSink

            location = urls.as_url(logdir)
            return cls(SpoolSink(location, naming, config), config, (location, naming))
        directory = _absolute(logdir)
        return cls(RunSink(directory, naming, config), config, (str(directory), naming))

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
        return cls(EventFileSink(_absolute(path), config), config)

    @classmethod
    def on_stream(
        cls,
        stream: Any,
        kind: type[AsyncStreamSink | BlockingStreamSink],
        config: EventWriterConfig,
    ) -> EventLog:
        refuse_settings(config, "from_writer", "max_file_bytes", "fsync_interval", *URL_SETTINGS)
        sink = kind(stream, partial(preamble, config.purge_step))
        sink.noun = "event"
        return cls(sink, config)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._run is None:
            raise TypeError(
                "a writer from create or from_writer cannot be pickled, since two processes "
                "cannot share a file; make the writer from a log directory"
            )
        _by_token[self._token] = self
        is_closed = self.pipeline.queue.closed_because is not None
        return _receive, (self._token, *self._run, self.config, is_closed)


def _receive(
    token: str, location: str, naming: Naming, config: EventWriterConfig, is_closed: bool
) -> EventLog:
    log = _by_token.get(token)
    if log is None or (log.pipeline.queue.closed_because is not None and not is_closed):
        log = EventLog.in_directory(child_run(location), naming, config)
        log._token, log._run = token, (location, naming)
        _by_token[token] = _received[token] = log
        if len(_received) > _MAX_RECEIVED:
            _received.pop(next(iter(_received)), None)
        if is_closed:
            log.pipeline.close()
    return log


class _NoSink(Sink):
    def write(self, chunk: bytes) -> None:
        raise AssertionError("a disabled writer queues nothing")

    def for_child(self) -> Sink:
        return self


def _noter(pipeline: Pipeline) -> Note:
    # Queued jobs hold this. If it held the log, a forgotten writer would not close.
    def note(tag: str, cause: str, message: str) -> None:
        pipeline.notices.add((tag, cause), f"tag {show(tag)}: {message}")

    return note


def _check_location(location: object, name: str) -> None:
    text = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(text, str) or not text or "\0" in text:
        raise InvalidValueError(f"{name} is {show(location)}; use a path that is not empty")


def _absolute(path: Location) -> Path:
    """Fixed now, so that a later `chdir` moves nothing."""
    return Path(os.path.expanduser(path)).absolute()
