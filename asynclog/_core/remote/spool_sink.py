"""A run behind a URL: records go to a local file first, and finished files are uploaded once.

The spool is a log directory like any other, and holds exactly what is not yet uploaded.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import errno
import importlib.util
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Protocol

from asynclog._core.config import as_timeout
from asynclog._core.files import AppendFile, FolderSink
from asynclog._core.records import Chunk
from asynclog._core.remote.remote_folder import PERMANENT_ERRNOS, RemoteFolder
from asynclog._core.remote.spool import Spool, spool_root
from asynclog._core.remote.uploader import ORPHANS, Upload, Uploader
from asynclog._core.side_files import Folder
from asynclog._core.sink import Sink
from asynclog._core.worker import Worker
from asynclog._io import urls
from asynclog._io.streams import StrPath

# Small enough to upload within the default `close_timeout` on a slow link.
_SEGMENT_BYTES = 8 * 2**20
# A program must be able to start during an outage.
_PREPARE_SECONDS = 5.0
_PREAMBLE_BYTES = 256  # at most, with the purge markers


class SpoolSettings(Protocol):
    """The writer's settings that concern a URL."""

    @property
    def enabled(self) -> bool: ...
    @property
    def close_timeout(self) -> float: ...
    @property
    def max_file_bytes(self) -> int | None: ...
    @property
    def upload_interval(self) -> float: ...
    @property
    def max_spool_bytes(self) -> int: ...
    @property
    def spool_dir(self) -> StrPath | None: ...
    @property
    def storage_options(self) -> urls.StorageOptions | None: ...


class SpoolSink(Sink):
    """Writes to the spool's own sink, ends its segments, and keeps it within its bound.

    `make_folder(directory, max_file_bytes, on_finished)` makes that sink.
    """

    noun = "event"
    works_at_close = True  # a parent that wrote nothing still uploads for its children

    def __init__(
        self,
        url: str,
        config: SpoolSettings,
        upload_worker: Worker,
        make_folder: Callable[[Path, int, Callable[[AppendFile], None]], FolderSink],
    ) -> None:
        if importlib.util.find_spec("fsspec") is None:
            urls.open_filesystem(url)  # raises, and names the extra
        self._config = config
        # Several segments fit in the spool, so that writing goes on while one is uploaded.
        segment_bytes = min(config.max_file_bytes or _SEGMENT_BYTES, config.max_spool_bytes / 4)
        max_bytes = math.ceil(min(segment_bytes, 2**40))
        self._spool = Spool(spool_root(config.spool_dir), url, config.storage_options)
        self._files = make_folder(self._spool.path, max_bytes, self._upload_segment)
        super().__init__(self._files.status)
        self._remote = RemoteFolder(url, config.storage_options, self._spool, self.status)
        self._uploader = Uploader(self._spool, self._remote, self.status, upload_worker)
        if config.enabled:
            self._remote.adopt_at_exit(config.close_timeout)
        self._segment_ends_at = math.inf
        self._remembered: dict[str, bytes | None] = {}  # the files that `read_file` was asked for

    @property
    def path(self) -> Path | None:
        return self._files.path

    @property
    def name(self) -> str:
        return self._files.name

    @property
    def folder(self) -> Folder:
        return self

    def open(self) -> None:
        """Makes no file, as a segment with no records would be uploaded for nothing."""
        with self._making_files():
            self._files.check()
        self._spool.remove_if_empty()
        with contextlib.suppress(concurrent.futures.TimeoutError):
            error = self._uploader.watch(0).exception(_PREPARE_SECONDS)
            if isinstance(error, OSError) and error.errno in PERMANENT_ERRNOS:
                reason = f"cannot use {self._remote.name}: {self._remote.reason(error)}"
                raise OSError(error.errno, reason)

    def room(self) -> int:
        """The appender's records count against the spool's bound too."""
        spooled = self._uploader.pending_bytes + (self._files.file_size or 0)
        free = self._config.max_spool_bytes - spooled - _PREAMBLE_BYTES
        return int(max(min(self._files.room(), free), 0))

    def open_file(self) -> AppendFile | None:
        return self._files.open_file()

    def finish_file(self) -> None:
        self._files.finish_file()

    def write(self, chunk: Chunk) -> None:
        if not chunk.position:
            self._wait_for_room(chunk.size)
        if self._files.file_size is None and not self._uploader.pending_bytes:
            self._files.forget_unsynced()  # they are all uploaded, and gone
        with self._making_files():
            self._files.write(chunk)
        if self._files.file_size is not None and self._segment_ends_at == math.inf:
            self._segment_ends_at = time.monotonic() + self._config.upload_interval
            self._uploader.connect_soon()

    def discard(self, chunk: Chunk) -> bool:
        return self._files.discard(chunk)

    def catch_up(self, patience: float) -> None:
        """Return once the store holds all that dead writers of this run left on this machine.

        Raises:
            OSError: The store has failed, or taken nothing for `patience` seconds.
        """
        if self._remote.is_connected:
            return
        connected = self._uploader.watch(0)
        while not concurrent.futures.wait([connected], as_timeout(patience)).done:
            is_busy = self._remote.is_importing
            if not is_busy and time.monotonic() - self.status.delivered_at > patience:
                raise OSError(errno.ETIMEDOUT, f"the store gave no answer in {patience:g} s")
        connected.result()

    def read_file(self, name: str) -> bytes | None:
        """Only what an earlier run left needs the network, so an outage rarely holds this up."""
        if name not in self._remembered:
            self.catch_up(math.inf)
            self._remembered[name] = self._remote.read(name)
        return self._remembered[name]

    def write_files(self, files: Mapping[str, bytes], *, is_retry: bool) -> None:
        self._wait_for_room(sum(map(len, files.values())))
        with self._making_files():
            self._files.write_files(files, is_retry=is_retry)
            self._uploader.add(*(Upload(name, len(files[name])) for name in files))
        self._remembered.update({name: files[name] for name in self._remembered.keys() & files})

    def is_usable(self) -> bool:
        try:
            self._remote.probe()
            with self._making_files():
                self._files.check()
                return self._uploader.failure is None and self._files.is_usable()
        except OSError:
            return False
        finally:
            self._spool.remove_if_empty()

    def sync(self) -> None:
        self._spool.sync()
        self._files.sync()

    def run_timer(self, now: float) -> float:
        if self._segment_ends_at <= now:
            self._segment_ends_at = math.inf
            self._files.finish_file()
        return self._segment_ends_at

    def deliver(self, *, is_final: bool) -> Future[None] | None:
        if sys.is_finalizing() and (self._files.file_size or self._uploader.pending_bytes):
            raise OSError(errno.ECANCELED, "Python is exiting")  # the uploader's thread is gone
        self._files.finish_file()
        if is_final and not sys.is_finalizing() and self._remote.orphans():
            self._uploader.add(ORPHANS)
        elif not self._uploader.pending_bytes:
            return None
        return self._uploader.watch()

    def close(self) -> None:
        self._uploader.stop()
        try:
            self._files.close()
        finally:
            if not sys.is_finalizing():
                self._spool.close()

    def abort(self) -> str:
        self._uploader.stop()
        self._spool.give_up()
        # In this order, since the worker may be handing its segment to the uploader just now.
        has_segment = self._files.file_size is not None or self._segment_ends_at < math.inf
        if has_segment or self._uploader.pending_bytes:
            return f"{self._uploader.whereabouts()}, for the next writer or `asynclog sync`"
        if self._uploader.has_orphans:
            return f"what its children left is in {self._spool.path.parent}, for `asynclog sync`"
        return ""

    def patience(self, error: OSError) -> float:
        return 0.0 if error.errno in PERMANENT_ERRNOS else super().patience(error)

    def disown(self) -> None:
        self._files.disown()

    @contextlib.contextmanager
    def _making_files(self) -> Iterator[None]:
        with self._spool.lock:
            self._spool.prepare()
            yield

    def _upload_segment(self, file: AppendFile) -> None:
        self._uploader.add(Upload(file.path.name, file.size))
        self._segment_ends_at = math.inf

    def _wait_for_room(self, size: int) -> None:
        """Wait while uploads are only slow; fail when they fail. One large record passes alone."""
        limit = self._config.max_spool_bytes - size - _PREAMBLE_BYTES
        has_records = self._segment_ends_at < math.inf
        if has_records and self._uploader.pending_bytes + (self._files.file_size or 0) > limit:
            self._files.finish_file()
        while self._uploader.pending_bytes > max(limit, 0):
            if self._uploader.watch(1).exception() is not None:
                raise OSError(
                    errno.ENOSPC,
                    f"the spool is full (max_spool_bytes={self._config.max_spool_bytes}): "
                    + self._uploader.whereabouts(),
                )
