"""One open log, shared by a writer's faces, and the ways to open one."""

from __future__ import annotations

import contextlib
import os
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from asynclog._core.files import FolderSink
from asynclog._core.handle import Handle
from asynclog._core.records import Record
from asynclog._core.sink import NoSink, Sink
from asynclog._core.streams import StreamSink
from asynclog._core.worker import WriterFamily
from asynclog._events.arguments import Gathered
from asynclog._events.earlier import EarlierFiles
from asynclog._events.encoder import EventEncoder
from asynclog._events.files import EventFiles, preamble, run_sink
from asynclog._events.naming import Naming, child_run, claim_run
from asynclog._events.run_settings import RunSettings, warn_if_hparams_changed
from asynclog._events.tags import TagTable
from asynclog._io import urls
from asynclog._io.keys import guarded
from asynclog._io.urls import Location
from asynclog._summaries import hparams
from asynclog._summaries.draft import Draft, reading_input, show
from asynclog.config import URL_SETTINGS, EventWriterConfig, refuse_settings
from asynclog.errors import InvalidValueError, WriterClosedError
from asynclog.meta import Step, resolve
from asynclog.proto import Event

_DIRECTORY_SETTINGS = ("max_files", "max_file_bytes", *URL_SETTINGS)
_PLAIN_URL = re.compile(r"[^:/]+://[^?:]+/[^?:]*")  # no query and no chain, which follow the path

# A pickle finds its log again by this token, so that one process writes one file.
_by_token: weakref.WeakValueDictionary[str, EventLog] = weakref.WeakValueDictionary()
# Logs that came in a pickle stay open between the tasks of a pool's worker. Only the latest
# do, since nobody tells the worker when the parent is done with one.
_received: dict[str, EventLog] = {}
_MAX_RECEIVED = 16


class EventLog(Handle):
    """Adds events to a handle. Owns their encoder, and where this process's events go.

    It is given either a `sink`, or a `run`: a directory and how its files are named. With
    `is_in_child`, it writes to this process's sub-run of that directory.
    """

    def __init__(
        self,
        config: EventWriterConfig,
        family: WriterFamily,
        *,
        sink: Sink | None = None,
        run: tuple[str, Naming] | None = None,
        is_in_child: bool = False,
    ) -> None:
        self.config = config
        self.enabled = config.enabled
        self.family = family
        self.is_in_child = is_in_child
        self._run = run and (guarded(run[0]), run[1])
        self._token = os.urandom(16).hex()
        self._has_folder = sink is None or sink.folder is not None
        super().__init__(self._make_sink(sink), config, family.worker)
        self.encoder = self._make_encoder()

    @property
    def has_hparams(self) -> bool:
        return self.encoder.has_hparams

    def _make_sink(self, sink: Sink | None) -> Sink:
        self._settings = RunSettings()
        self._earlier: Callable[[], EarlierFiles] | None = None
        if sink is None:
            assert self._run is not None
            location, naming = self._run
            self._location = child_run(location) if self.is_in_child else location
            self._earlier = partial(EarlierFiles, self._location, self.config.storage_options)
            sink = run_sink(self._location, naming, self.config, self.family, self._settings)
        return sink if self.enabled else NoSink()

    def _make_encoder(self) -> EventEncoder:
        # Queued records hold these. If they held the log, a forgotten writer would not close.
        warnings, settings, earlier = self.warnings, self._settings, self._earlier
        is_remote = earlier is not None and urls.is_url(self._location)

        def note(tag: str, cause: str, message: str) -> None:
            warnings.add((tag, cause), f"tag {show(tag)}: {message}")

        def on_run_setting(kind: str, payload: bytes) -> None:
            if kind == hparams.KIND and kind not in settings.payloads and earlier is not None:
                warn_if_hparams_changed(payload, earlier, note, is_remote=is_remote)
            settings.keep(kind, payload)

        tags = TagTable(note, checks_order=self.config.out_of_order == "warn")
        return EventEncoder(
            note, has_folder=self._has_folder, tags=tags, on_run_setting=on_run_setting
        )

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
        if urls.is_url(location):
            refuse_settings(config, "a URL; use the store's own expiry rules", "max_files")
        if config.max_files is not None and config.max_file_bytes is None:
            raise InvalidValueError("max_files needs max_file_bytes, or there is only one file")
        is_in_child = is_in_child or (family is None and not claim_run(location))
        return cls(
            config, family or WriterFamily(), run=(location, naming), is_in_child=is_in_child
        )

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
        refuse_settings(config, "create, which writes one file", *_DIRECTORY_SETTINGS)
        _check_location(path, "the path")
        if urls.is_url(path):
            raise InvalidValueError("create writes one local file; pass a URL as the log directory")
        file, family = _absolute(path), WriterFamily()
        series = EventFiles(Naming(), config, RunSettings(), fixed_name=file.name)
        return cls(config, family, sink=FolderSink(file.parent, None, series=series, family=family))

    @classmethod
    def on_stream(
        cls,
        stream: Any,
        kind: type[StreamSink],
        config: EventWriterConfig,
    ) -> EventLog:
        refuse_settings(config, "from_writer", "fsync_interval", *_DIRECTORY_SETTINGS)
        sink = kind(stream, partial(preamble, config))
        sink.noun = "event"
        return cls(config, WriterFamily(), sink=sink)

    def on_refusal(self, record: Record) -> None:
        self.encoder.retract(record)

    @contextlib.contextmanager
    def taking(
        self, step: Step, metrics: Gathered, prefix: str
    ) -> Iterator[list[Callable[[], Record | None]]]:
        """What `metrics` has gathered, as functions that each make one record, to call in order.

        Whatever is not in an accepted record by the end of the block goes back.
        """
        if not hasattr(metrics, "_put_back"):
            raise InvalidValueError(
                f"expected a Metrics, got {show(metrics)}; write_scalars takes a mapping"
            )
        self.check_open()
        with reading_input():
            step = resolve(step)
        taken = metrics.take()
        parts = taken._parts()
        drafts: list[Draft | None] = []  # of the parts so far

        def make_record(tags: Sequence[str]) -> Record | None:
            draft = self.encoder.metrics_draft(taken, tags, prefix)
            drafts.append(draft)
            if draft is None:
                self.warnings.emit()  # of refused tags, which no write will emit
                return None
            draft.was_refused = True  # in case `submit` raises
            record = self.encoder.submit(step, lambda: draft)
            draft.was_refused = False
            return record

        try:
            yield [partial(make_record, tags) for tags in parts]
        except WriterClosedError:
            drafts.pop()
            raise
        finally:
            unsent = [tag for tags in parts[len(drafts) :] for tag in tags]
            for tags, draft in zip(parts, drafts, strict=False):
                if draft is not None and draft.was_refused:
                    unsent += tags
            if unsent:
                metrics._put_back(taken, unsent)

    def last_events(self, size: int) -> Iterator[Event]:
        """Those of the run's last `size` bytes. This reads storage, and may raise `OSError`."""
        return iter(()) if self._earlier is None else self._earlier().last_events(size)

    def sink_for_child(self) -> Sink | None:
        self.is_in_child = True
        return None if self._run is None else self._make_sink(None)

    def reset_in_child(self) -> None:
        super().reset_in_child()
        parents_tags, self.encoder = self.encoder.tags, self._make_encoder()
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


def _check_location(location: object, name: str) -> None:
    text = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(text, str) or not text or "\0" in text:
        raise InvalidValueError(f"{name} is {show(location)}; use a path that is not empty")


def _absolute(path: Location) -> Path:
    """Fixed now, so that a later `chdir` moves nothing."""
    return Path(os.path.expanduser(path)).absolute()
