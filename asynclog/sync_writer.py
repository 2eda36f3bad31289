"""The event writers for code that does not await."""

from __future__ import annotations

from pathlib import Path

from asynclog._core.config import combine
from asynclog._core.core import WriterStats
from asynclog._core.streams import BlockingStreamSink
from asynclog._events.log import EventLog
from asynclog._events.naming import Naming
from asynclog._events.sync_methods import SyncMethods
from asynclog._io.streams import Writable
from asynclog._io.urls import Location
from asynclog._util.typing import Self, Unpack
from asynclog.config import EventWriterConfig, EventWriterSettings


class NoWaitWriter(SyncMethods):
    """What `writer.nowait` gives: each call queues its event and returns.

    On a full queue it raises `QueueFullError`, or drops with `on_full="drop"`. It cannot wait to
    see whether storage is back, so it reports a storage failure as a warning, not as `WriteError`.
    """

    _waits = False


class EventWriter(SyncMethods):
    """The sync twin of `AsyncEventWriter`: a call blocks where that one suspends.

    The file is made at the first write, and `with` reports an unusable directory at once. The
    writer is safe from any thread, and from signal handlers.

    Args:
        logdir: The run's directory, as a path or an fsspec URL.
        config: An `EventWriterConfig`.
        **settings: Its fields, which win: auto_flush, flush_interval, fsync_interval,
            max_pending_bytes, on_full, on_error, close_timeout, max_file_bytes, max_files,
            purge_step, enabled, inline, out_of_order; and for a URL upload_interval,
            max_spool_bytes, spool_dir and storage_options.

    Raises:
        InvalidValueError: The directory's name or a setting is wrong.
    """

    _waits = True

    def __init__(
        self,
        logdir: Location,
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> None:
        config = combine(EventWriterConfig, config, settings)
        self._handle = EventLog.in_directory(logdir, Naming(), config)

    @classmethod
    def create(
        cls,
        path: Location,
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> Self:
        """Write to exactly this file.

        Args:
            path: A local path. TensorBoard reads only files with `tfevents` in their name.
            config: An `EventWriterConfig`.
            **settings: Its fields, which win, but for those of rotation and of URLs.

        Raises:
            FileExistsError: The file already holds data.
            WriteError: It cannot be made.
            InvalidValueError: A setting is wrong, or means nothing here.
        """
        log = EventLog.at_path(path, combine(EventWriterConfig, config, settings))
        log.start_blocking(make_file=True)
        return cls._on(log)

    @classmethod
    def from_prefix(
        cls,
        prefix: Location,
        suffix: str = "",
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> Self:
        """Write to `<prefix>.out.tfevents.<microseconds>.<host><suffix>`.

        Args:
            prefix: A path or a URL; one that ends in `/` is a directory. Directories are made.
            suffix: The end of the file's name.
            config: An `EventWriterConfig`.
            **settings: Its fields, which win.

        Raises:
            WriteError: The file cannot be made.
            InvalidValueError: The prefix, the suffix or a setting is wrong.
        """
        log = EventLog.from_prefix(prefix, suffix, combine(EventWriterConfig, config, settings))
        log.start_blocking(make_file=True)
        return cls._on(log)

    @classmethod
    def from_writer(
        cls,
        stream: Writable,
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> Self:
        """Write to a binary stream, from the writer's thread. It stays the caller's to close.

        A stream that has failed stays failed.

        Args:
            stream: A binary file, or anything with a blocking `write`.
            config: An `EventWriterConfig`.
            **settings: Its fields, which win, but for those of files and of URLs.

        Raises:
            InvalidValueError: It is not such a stream, or a setting means nothing here.
        """
        config = combine(EventWriterConfig, config, settings)
        return cls._on(EventLog.on_stream(stream, BlockingStreamSink, config))

    @property
    def nowait(self) -> NoWaitWriter:
        """The same `write_*` methods for code that cannot wait: they queue and return."""
        return NoWaitWriter._on(self._handle)

    @property
    def path(self) -> Path | None:
        """The current file, or None before there is one."""
        return self._handle.path

    def stats(self) -> WriterStats:
        """How many events are written, dropped and pending, and how often storage has failed."""
        return self._handle.stats()

    def flush(self, *, durable: bool = False) -> None:
        """Wait until every earlier call is stored.

        Args:
            durable: Also make the events safe from a power loss, and upload them to a URL.

        Raises:
            WriteError: Storage is failing. The events are still queued.
        """
        self._handle.flush_blocking(durable=durable)

    def close(self) -> None:
        """Store what is pending and let go of the file. Closing twice is fine.

        Raises:
            WriteError: Storage made no progress for `close_timeout`, or failed for good. The
                message says how many events were lost.
        """
        EventLog.close_blocking(self._handle)

    def __enter__(self) -> Self:
        self._handle.start_blocking(make_file=False)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
