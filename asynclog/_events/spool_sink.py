"""A run behind a URL: records go to a local file first, and finished files are uploaded once."""

from __future__ import annotations

import concurrent.futures
import contextlib
import errno
import importlib.util
import math
import os
import re
import shutil
import threading
import time
import uuid
from concurrent.futures import Future
from pathlib import Path

from asynclog._events.config import EventWriterConfig
from asynclog._events.local_sink import EventFileSink, RunSink
from asynclog._events.naming import Naming, child_run
from asynclog._events.remote_folder import LASTING_ERRNOS, RemoteFolder
from asynclog._events.uploader import Upload, Uploader
from asynclog._framing import urls
from asynclog._records.sink import Sink

# Small enough to upload within the default `close_timeout` on a slow link.
_SEGMENT_BYTES = 16 * 2**20
# A program must be able to start during an outage.
_PREPARE_SECONDS = 5.0
_CLOSING_RETRY_SECONDS = 0.5


class SpoolSink(RunSink):
    def __init__(self, url: str, naming: Naming, config: EventWriterConfig) -> None:
        if importlib.util.find_spec("fsspec") is None:
            urls.open_filesystem(url)  # raises, and names the extra
        self._url = url
        self._safe_url = urls.redact(url)
        super().__init__(_spool_directory(self._safe_url, config), naming, config)
        if config.max_file_bytes is None:
            self._max_file_bytes = _SEGMENT_BYTES
        self._max_file_bytes = int(min(self._max_file_bytes, max(1, config.max_spool_bytes / 4)))
        self._remote = RemoteFolder(url, naming, config.storage_options)
        self._uploader = Uploader(self.directory, self._remote, self._on_upload)
        self._upload_error: OSError | None = None
        self._started = False
        self._abandoned = threading.Event()

    def prepare(self) -> None:
        super().prepare()
        with contextlib.suppress(concurrent.futures.TimeoutError):
            error = self._start().exception(_PREPARE_SECONDS)
            if isinstance(error, OSError) and self.is_lasting(error):
                raise OSError(error.errno, f"cannot use {self._safe_url}: {error.strerror}")

    def open(self) -> None:
        self.prepare()  # an open segment with no records would be uploaded for nothing

    def write(self, chunk: bytes) -> None:
        if not self._started:
            self._start()
        if not self.taken:
            self._wait_for_room(len(chunk))
        super().write(chunk)
        if self._is_full():
            self._finish_file()
        elif self.tick_at == math.inf:
            self.tick_at = time.monotonic() + self._config.upload_interval

    def read_file(self, name: str) -> bytes | None:
        if (content := super().read_file(name)) is not None:
            return content
        self._start().result()
        return self._remote.get(name)

    def write_file(self, name: str, content: bytes) -> None:
        self._start()
        self._wait_for_room(len(content))
        with self._uploader.replacing(name, len(content)):
            super().write_file(name, content)

    def tick(self) -> None:
        if self._file is not None:
            self._finish_file()

    def make_durable(self) -> Future[None] | None:
        self.sync()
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
        shutil.rmtree(self.directory, ignore_errors=True)

    def is_lasting(self, error: OSError) -> bool:
        return error.errno in LASTING_ERRNOS or super().is_lasting(error)

    def abandon(self) -> str:
        self._abandoned.set()
        self._uploader.stop()
        if not self._uploader.pending_bytes and self._file is None:
            return ""
        return self._whereabouts(self._upload_error)

    def for_child(self) -> Sink:
        EventFileSink.for_child(self)
        return SpoolSink(child_run(self._url), self.naming, self._config)

    def _start(self) -> Future[None]:
        reached = self._uploader.start()
        self._started = True
        return reached

    def _finish_file(self) -> None:
        super()._finish_file()
        self._uploader.add(Upload(os.path.basename(self.name), self._size, is_segment=True))
        self.tick_at = math.inf

    def _wait_for_room(self, size: int) -> None:
        """Wait while uploads are only slow; fail when they fail. One large record passes alone."""
        limit = self._config.max_spool_bytes - size - (0 if self._file is None else self._size)
        while self._uploader.pending_bytes > max(limit, 0):
            if (error := self._uploader.watch(1).exception()) is not None:
                raise OSError(errno.ENOSPC, f"the spool is full; {self._whereabouts(error)}")

    def _on_upload(self, error: OSError | None) -> None:
        self._upload_error = error
        if error is None:
            self.progress_at = time.monotonic()
        else:
            self.notices.add("upload", f"{self._whereabouts(error)}; the writer keeps trying")

    def _whereabouts(self, error: BaseException | None) -> str:
        reason = "" if error is None else f" ({error})"
        return f"what could not be uploaded to {self._safe_url}{reason} is in {self.directory}"


def _spool_directory(safe_url: str, config: EventWriterConfig) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.join("~", ".cache")
    root = config.spool_dir or os.path.join(cache, "asynclog", "spool")
    # A folder whose name has "tfevents" in it would break TensorBoard.
    label = re.sub(r"[^A-Za-z0-9_.]+", "-", safe_url).replace("tfevents", "events")[-120:]
    name = f"{label.strip('-.')}.{time.strftime('%Y%m%d-%H%M%S')}.{uuid.uuid4().hex[:8]}"
    return Path(os.path.expanduser(root), name).absolute()
