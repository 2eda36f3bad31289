"""A run behind a URL: records go to a local file first, and finished files are uploaded once.

The spool is a log directory like any other, and holds exactly what is not yet uploaded.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import errno
import importlib.util
import io
import math
import os
import re
import threading
import time
import uuid
from concurrent.futures import Future
from pathlib import Path

from asynclog._events.config import EventWriterConfig
from asynclog._events.local_sink import EventFileSink, RunSink
from asynclog._events.naming import Naming, child_run
from asynclog._events.remote_folder import RemoteFolder
from asynclog._events.uploader import Upload, Uploader
from asynclog._framing import urls
from asynclog._records.sink import Sink

# Small enough to upload within the default `close_timeout` on a slow link.
_SEGMENT_BYTES = 8 * 2**20
# A program must be able to start during an outage.
_PREPARE_SECONDS = 5.0
_CLOSING_RETRY_SECONDS = 0.5
_PREAMBLE_BYTES = 256  # at most, with the purge markers
# A missing bucket, refused keys, a missing package or wrong option, and an uploader that is gone.
_LASTING_ERRNOS = frozenset((errno.ENOENT, errno.EACCES, errno.EINVAL, errno.ECANCELED))


class SpoolSink(RunSink):
    needs_threads = True

    def __init__(self, url: str, naming: Naming, config: EventWriterConfig) -> None:
        if importlib.util.find_spec("fsspec") is None:
            urls.open_filesystem(url)  # raises, and names the extra
        self._url = url
        super().__init__(_spool_directory(urls.redact(url), config), naming, config)
        # Several segments fit in the spool, so that writing goes on while one is uploaded.
        self._max_file_bytes = math.ceil(
            min(config.max_file_bytes or _SEGMENT_BYTES, config.max_spool_bytes / 4, 2**40)
        )
        self._remote = RemoteFolder(url, naming, config.storage_options)
        self._uploader = Uploader(self.directory, self._remote, self)
        self._remembered: dict[str, bytes | None] = {}  # the files that `read_file` was asked for
        self._abandoned = threading.Event()

    def first_call(self) -> None:
        self._uploader.start()  # by the time that the worker gets here, Python may be exiting

    def prepare(self) -> None:
        with self._uploader.spool_lock:
            super().prepare()
        self._uploader.remove_empty_folders()
        with contextlib.suppress(concurrent.futures.TimeoutError):
            error = self._uploader.watch(0).exception(_PREPARE_SECONDS)
            if isinstance(error, OSError) and self.is_lasting(error):
                reason = f"cannot use {self._remote.name}: {self._remote.reason(error)}"
                raise OSError(error.errno, reason)

    def open(self) -> None:
        self.prepare()  # an open segment with no records would be uploaded for nothing

    def write(self, chunk: bytes) -> None:
        if not self.taken:
            self._wait_for_room(len(chunk))
        super().write(chunk)
        if self._file is not None and self.tick_at == math.inf:
            self.tick_at = time.monotonic() + self._config.upload_interval
            self._uploader.connect_soon()

    def read_file(self, name: str) -> bytes | None:
        """Only what an earlier run left needs the network, so an outage rarely holds this up."""
        if name not in self._remembered:
            if self._remote.first_listing is None:
                self._uploader.watch(0).result()
            exists = name.partition("/")[0] in (self._remote.first_listing or ())
            self._remembered[name] = self._remote.read(name) if exists else None
        return self._remembered[name]

    def write_file(self, name: str, content: bytes) -> None:
        self._wait_for_room(len(content))
        with self._uploader.spool_lock:
            super().write_file(name, content)
            self._uploader.add(Upload(name, len(content), is_segment=False))
        if name in self._remembered:
            self._remembered[name] = content

    def tick(self) -> None:
        if self._file is not None:
            self._finish_file()

    def make_durable(self) -> Future[None] | None:
        self.sync()  # in case the upload fails
        return self.before_exit()

    def before_exit(self) -> Future[None] | None:
        self.tick()
        return self._uploader.watch() if self._uploader.pending_bytes else None

    def close(self) -> None:
        if self._abandoned.is_set():
            self._close_file()
            return
        while (uploaded := self.before_exit()) and (error := uploaded.exception()):
            assert isinstance(error, OSError)
            if self.is_lasting(error) or self._abandoned.wait(_CLOSING_RETRY_SECONDS):
                raise error
        self._uploader.stop()
        self._uploader.remove_empty_folders()

    def is_lasting(self, error: OSError) -> bool:
        return error.errno in _LASTING_ERRNOS or super().is_lasting(error)

    def abandon(self) -> str:
        self._abandoned.set()
        self._uploader.stop()
        if not self._uploader.pending_bytes and self._file is None:
            return ""
        return self._uploader.whereabouts()

    def for_child(self) -> Sink:
        EventFileSink.for_child(self)
        return SpoolSink(child_run(self._url), self.naming, self._config)

    def _create(self) -> io.FileIO:
        if not self._uploader.pending_bytes:
            self._unsynced.clear()  # they are all uploaded, and gone
        with self._uploader.spool_lock:
            return super()._create()

    def _finish_file(self) -> None:
        super()._finish_file()
        self._uploader.add(Upload(os.path.basename(self.name), self._size, is_segment=True))
        self.tick_at = math.inf

    def _wait_for_room(self, size: int) -> None:
        """Wait while uploads are only slow; fail when they fail. One large record passes alone."""
        limit = self._config.max_spool_bytes - size - _PREAMBLE_BYTES
        has_records = self.tick_at < math.inf
        if has_records and self._uploader.pending_bytes + self._size > limit:
            self.tick()
        while self._uploader.pending_bytes > max(limit, 0):
            if self._uploader.watch(1).exception() is not None:
                raise OSError(
                    errno.ENOSPC,
                    f"the spool is full (max_spool_bytes={self._config.max_spool_bytes}): "
                    + self._uploader.whereabouts(),
                )


def _spool_directory(safe_url: str, config: EventWriterConfig) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.join("~", ".cache")
    root = config.spool_dir or os.path.join(cache, "asynclog", "spool")
    # A folder whose name has "tfevents" in it would break TensorBoard.
    label = re.sub(r"[^A-Za-z0-9_.]+", "-", safe_url).replace("tfevents", "events")[-120:]
    name = f"{label.strip('-.')}.{time.strftime('%Y%m%d-%H%M%S')}.{uuid.uuid4().hex[:8]}"
    return Path(os.path.expanduser(root), name).absolute()
