"""One open log, shared by a writer's faces: the ways to open one, and how it is pickled."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from asynclog._core.files import FolderSink
from asynclog._core.handle import CLOSED, Handle
from asynclog._core.queue import Ticket
from asynclog._core.records import LARGE_BYTES, Record
from asynclog._core.sink import NoSink, Sink
from asynclog._core.store import Store
from asynclog._core.streams import StreamSink
from asynclog._events import readback
from asynclog._events.arguments import Gathered
from asynclog._events.encoder import EventEncoder
from asynclog._events.files import EventFiles, Family, preamble
from asynclog._events.history import History
from asynclog._events.naming import Naming, child_name
from asynclog._events.runs import FolderRun, LocalRun, RemoteRun, Run
from asynclog._events.tags import NewEvent, TagTable
from asynclog._io import urls
from asynclog._io.keys import guarded
from asynclog._io.storage import canonical_url
from asynclog._io.urls import Location
from asynclog._summaries.draft import Draft, reading_input, show
from asynclog._util.forks import reset_after_fork
from asynclog.config import URL_SETTINGS, EventWriterConfig, refuse_settings
from asynclog.errors import InvalidValueError, WriterClosedError
from asynclog.meta import Step, resolve
from asynclog.proto import Event
from asynclog.stats import WriterStats

_DIRECTORY_SETTINGS = ("max_files", "max_file_bytes", *URL_SETTINGS)
_PLAIN_URL = re.compile(r"[^:/]+://[^?:]+/[^?:]*")  # no query and no chain, which follow the path

# A pickle finds its log again by a token, so that one process writes one file.
_by_token: weakref.WeakValueDictionary[str, EventLog] = weakref.WeakValueDictionary()
_families: weakref.WeakValueDictionary[str, Family] = weakref.WeakValueDictionary()
# Logs that came in a pickle stay open between the tasks of a pool's worker. Only the latest do,
# since nobody tells the worker when the parent is done with one. Older ones leave their tags.
_received: dict[str, EventLog] = {}
_received_tags: dict[str, TagTable] = {}
_MAX_RECEIVED, _MAX_RECEIVED_TAGS = 16, 4096


class _Group:
    """The open logs of this process that write one run. They all use the queue of the first."""

    by_place: ClassVar[MutableMapping[str, _Group]] = weakref.WeakValueDictionary()
    # The store that wrote to each place last. It may still be closing after its group is gone.
    stores: ClassVar[MutableMapping[str, Store]] = weakref.WeakValueDictionary()
    lock = threading.RLock()  # for joining and leaving; a signal handler may write

    def __init__(self) -> None:
        self.members: weakref.WeakSet[EventLog] = weakref.WeakSet()

    @staticmethod
    def forget_in_child(_: object) -> None:
        _Group.by_place.clear()
        _Group.stores.clear()
        _Group.lock = threading.RLock()
        _received_tags.clear()


reset_after_fork(_Group, _Group.forget_in_child)


class EventLog(Handle):
    """Adds events to a handle: their encoder, and where this process's events go.

    `location` is a run's directory, as an absolute path or a URL. With `is_in_child`, the log goes
    to this process's sub-run of it. Without a location, the log is given its `sink` and `run`.
    With `earlier`, the tags of a closed log, it goes on as the same writer.
    """

    def __init__(
        self,
        config: EventWriterConfig,
        family: Family,
        location: str = "",
        naming: Naming = Naming(),  # noqa: B008 (it is frozen)
        *,
        is_in_child: bool = False,
        earlier: TagTable | None = None,
        fixed: tuple[Sink, Run] | None = None,
    ) -> None:
        self.config = config
        self.enabled = config.enabled
        self.family = family
        self.is_in_child = is_in_child
        self._location = guarded(location)
        self._naming = naming
        self._token = os.urandom(16).hex()
        self._group: _Group | None = None
        self._left: tuple[Sink, Callable[[], WriterStats]] | None = None  # what others still use
        family.is_resuming |= config.purge_step is not None
        sink, run = fixed or self._open_run(earlier)
        self._has_folder = sink.folder is not None
        super().__init__(sink if self.enabled else NoSink(), config, family.worker)
        self._make_encoder(run)
        if earlier is not None:
            self.encoder.tags.take_over(earlier)
            self._join()

    @classmethod
    def in_directory(cls, logdir: Location, naming: Naming, config: EventWriterConfig) -> EventLog:
        _check_location(logdir, "the log directory")
        if config.max_files is not None and config.max_file_bytes is None:
            raise InvalidValueError("max_files needs max_file_bytes, or there is only one file")
        if not urls.is_url(logdir):
            refuse_settings(config, "a local directory", *URL_SETTINGS)
            directory = _absolute(logdir)
            return cls(config, Family(directory), str(directory), naming)
        refuse_settings(config, "a URL; use the store's own expiry rules", "max_files")
        # A child that is spawned imports the main module, and so makes its writers again. For a
        # URL, no lock can tell it that its parent is there.
        process = getattr(sys.modules.get("multiprocessing"), "current_process", object)()
        is_in_child = getattr(process, "_inheriting", False)
        return cls(config, Family(), urls.as_url(logdir), naming, is_in_child=is_in_child)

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
        file, family = _absolute(path), Family()
        run = LocalRun(file.parent)
        series = EventFiles(run, Naming(), config, family, fixed_name=file.name)
        sink = FolderSink(file.parent, None, series=series, family=family)
        return cls(config, family, fixed=(sink, run))

    @classmethod
    def on_stream(cls, stream: Any, kind: type[StreamSink], config: EventWriterConfig) -> EventLog:
        refuse_settings(config, "from_writer", "fsync_interval", "inline", *_DIRECTORY_SETTINGS)
        sink, run = kind(stream, partial(preamble, config.purge_step)), Run()
        sink.noun = "event"
        if config.out_of_order != "warn":
            sink.on_written = run.remember
        return cls(config, Family(), fixed=(sink, run))

    def sub_run(self, location: str, *, is_shared: bool) -> EventLog:
        """With the same settings and threads. `is_shared` says that a parent may write it too."""
        config = dataclasses.replace(self.config, purge_step=None)
        if is_shared and self.is_in_child:  # it has to outlast the copy that a pool's task is given
            token = f"{self._token}/{urls.redact(location)}"
            return _receive(token, location, self._naming, config, False, self.family)
        return EventLog(config, self.family, location, self._naming)

    def reopened(self) -> EventLog:
        """The same writer again, once this log is closed."""
        same = self.config, self.family, self._location, self._naming
        return EventLog(*same, is_in_child=self.is_in_child, earlier=self.encoder.tags)

    def _place(self) -> str:
        return urls.join(self._location, child_name()) if self.is_in_child else self._location

    def _new_run(self) -> FolderRun:
        place = self._place()
        return RemoteRun(place, self.config) if urls.is_url(place) else LocalRun(Path(place))

    def _open_run(self, earlier: TagTable | None = None) -> tuple[Sink, Run]:
        run = self._new_run() if earlier is None else earlier.history.run
        assert isinstance(run, FolderRun)
        series = EventFiles(run, self._naming, self.config, self.family)
        return series.sink(self._place()), run

    def _make_encoder(self, run: Run) -> None:
        # Queued records hold `note`. If they held the log, a forgotten writer would not close.
        log, own_warnings = weakref.ref(self), self.warnings

        def note(tag: str, cause: str, message: str) -> None:
            warnings = getattr(log(), "warnings", own_warnings)  # in a group, the first writer's
            warnings.add((tag, cause), f"tag {show(tag)}: {message}")

        history = History(run, self.config, may_move=not self.family.is_resuming)
        tags = TagTable(note, history)
        self.encoder = EventEncoder(note, has_folder=self._has_folder, tags=tags)

    # Several writers of one run in this process.

    def _join(self) -> None:
        """Called before each event. At the first, join the open writers of the same run, if any."""
        self.check_open()
        if self._group is not None or not self._location:
            return
        place = self._place()
        place = canonical_url(place) if urls.is_url(place) else os.path.normpath(place)
        with _Group.lock:
            if self._group is not None:
                return
            group = _Group.by_place.setdefault(place, _Group())
            # After Ctrl-C in an earlier call, this log may be a member already.
            others = (log for log in group.members if log is not self and not log.is_closed)
            first = next(others, None)
            if self._naming.microseconds:  # `from_prefix` has promised a file of its own
                group = _Group()
            elif first is not None:
                self.share(first, group)
                self.encoder.tags.take_over(first.encoder.tags)
            else:
                self._follow(_Group.stores.get(place))
                _Group.stores[place] = self._store
            group.members.add(self)
            self._group = group

    def _follow(self, closing: Store | None) -> None:
        """Have the worker wait for a writer that was closed or forgotten, and is still storing."""
        if closing is not None and closing.worker is not self._store.worker:  # not for itself
            ticket, is_done = closing.begin_close(CLOSED), threading.Event()
            ticket.callbacks.append(is_done.set)
            if not ticket.done:
                run = self.encoder.tags.history.run
                run.wait_for_turn = partial(is_done.wait, self.config.close_timeout / 2)

    def begin_close(self, reason: str = CLOSED) -> Ticket:
        """While other writers use the queue, this only stores what is pending."""
        with _Group.lock:
            group, self._group = self._group, None
            if group is not None:
                group.members.discard(self)
            if group is None or not group.members:
                return super().begin_close(reason)
            self._left = self._sink, self._queue.stats
            return self.stop_sharing()

    @property
    def path(self) -> Path | None:
        return super().path if self._left is None else self._left[0].path

    def stats(self) -> WriterStats:
        return super().stats() if self._left is None else self._left[1]()

    # Writing.

    @property
    def has_hparams(self) -> bool:
        return self.encoder.tags.has_hparams

    def _offer(self, record: Record, **waiting: Any) -> int | Ticket:
        self._join()
        offer: Callable[[Record], int | Ticket] = partial(super()._offer, **waiting)
        if not isinstance(record, NewEvent):
            return offer(record)
        draft = record.record
        is_large = len(draft) >= LARGE_BYTES
        if is_large and isinstance(draft, Draft) and self._queue.has_room_for(draft):
            draft.snapshot()  # before the lock, so that no other thread waits for the copy
        return self.encoder.tags.in_order(record, offer)

    def _put_after_exit(self, record: Record) -> None:
        self._join()
        if isinstance(record, NewEvent):  # without the lock, which a stopped thread may hold
            record = self.encoder.tags.unwrap(record)
        super()._put_after_exit(record)

    def on_refusal(self, record: Record) -> None:
        self.encoder.tags.retract(record)

    @contextlib.contextmanager
    def taking(
        self, step: Step, metrics: Gathered, prefix: str, *, in_parts: bool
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
        parts = taken._parts(in_parts)
        drafts: list[Draft | None] = []  # of the parts so far

        def make_record(tags: Sequence[str]) -> Record | None:
            draft = self.encoder.metrics_draft(taken, tags, prefix)
            drafts.append(draft)
            if draft is None:
                self.warnings.emit()  # of refused tags, which no write will emit
                return None
            draft.was_refused = True  # in case these raise
            self._join()  # first, so that `submit` sees the tags of the other writers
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
        events = []
        if self._location:
            run = self._new_run()
            with contextlib.suppress(FileNotFoundError, readback.OutOfReach):
                run.list_earlier()
                for event, _ in readback.events_backwards(run.earlier(newest_first=True), size):
                    events.append(event)
        return reversed(events)

    # Other processes.

    def sink_for_child(self) -> Sink | None:
        self.is_in_child, self._group, self._left = True, None, None
        sink, self._childs_run = self._open_run() if self._location else (None, Run())
        return sink

    def reset_in_child(self) -> None:
        super().reset_in_child()
        parents_tags = self.encoder.tags
        self._make_encoder(self._childs_run)
        self.encoder.tags.inherit_kinds(parents_tags)

    def as_plain_data(self) -> dict[str, Any]:
        """What a pickle holds of this log."""
        if not self._location:
            raise TypeError(
                "a writer from create or from_writer cannot be pickled, since two processes "
                "cannot share a file; make the writer from a log directory"
            )
        _by_token[self._token] = self
        return {
            "token": self._token,
            "location": self._location,
            "naming": dataclasses.asdict(self._naming),
            "config": self.config,
            "is_closed": self.is_closed,
            "family": self.family.token,
        }

    @staticmethod
    def from_plain_data(data: dict[str, Any]) -> EventLog:
        family = _families.setdefault(data["family"], Family())
        naming = Naming(**data["naming"])
        config, is_closed = data["config"], data["is_closed"]
        return _receive(data["token"], data["location"], naming, config, is_closed, family)


class HasLog:
    """A writer's face, whose pickle holds its log as plain data."""

    _handle: EventLog

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_handle": self._handle.as_plain_data()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["_handle"], dict):
            self._handle = EventLog.from_plain_data(state["_handle"])


def _receive(
    token: str,
    location: str,
    naming: Naming,
    config: EventWriterConfig,
    is_closed: bool,
    family: Family | None = None,
) -> EventLog:
    """The log that a pickle stands for. Those of releases 1.0 and 1.1 call this by its name."""
    log = _by_token.get(token)
    if log is not None and (is_closed or not log.is_closed):
        return log
    earlier = _received_tags.pop(token, None)
    if family is None or earlier is not None:  # it cannot wait for its old self on one thread
        family = Family()
    log = EventLog(config, family, location, naming, is_in_child=True, earlier=earlier)
    log._token = token
    _by_token[token] = _received[token] = log
    _received_tags[token] = log.encoder.tags
    for kept, limit in ((_received, _MAX_RECEIVED), (_received_tags, _MAX_RECEIVED_TAGS)):
        if len(kept) > limit:
            kept.pop(next(iter(kept)), None)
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
