"""A run behind a URL: records go to a local file first, and finished files are uploaded once.

The spool is a log directory like any other, and holds exactly what is not yet uploaded.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import errno
import importlib.util
import math
import os
import re
import sys
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Protocol

from asynclog._core.files import AppendFile, FolderSink
from asynclog._core.records import Chunk
from asynclog._core.remote.remote_folder import NextName, RemoteFolder
from asynclog._core.remote.uploader import Upload, Uploader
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
# A missing bucket, refused keys, a missing package or wrong option, and an uploader that is gone.
_PERMANENT_ERRNOS = frozenset((errno.ENOENT, errno.EACCES, errno.EINVAL, errno.ECANCELED))


class SpoolSettings(Protocol):
    """The writer's settings that concern a URL."""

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
    """Wraps the sink of the spool's folder. Owns when a segment ends, and the spool's bound.

    `make_folder(directory, max_file_bytes, on_finished)` makes that sink.
    """

    noun = "event"

    def __init__(
        self,
        url: str,
        config: SpoolSettings,
        upload_worker: Worker,
        next_name: NextName,
        make_folder: Callable[[Path, int, Callable[[AppendFile], None]], FolderSink],
    ) -> None:
        if importlib.util.find_spec("fsspec") is None:
            urls.open_filesystem(url)  # raises, and names the extra
        self._config = config
        # Several segments fit in the spool, so that writing goes on while one is uploaded.
        segment_bytes = min(config.max_file_bytes or _SEGMENT_BYTES, config.max_spool_bytes / 4)
        spool = _spool_directory(urls.redact(url), config)
        self._files = make_folder(spool, math.ceil(min(segment_bytes, 2**40)), self._upload_segment)
        super().__init__(self._files.status)
        self._remote = RemoteFolder(url, next_name, config.storage_options)
        self._uploader = Uploader(spool, self._remote, self.status, upload_worker)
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
        with self._uploader.spool_lock:
            self._files.check()
        self._uploader.remove_empty_folders()
        with contextlib.suppress(concurrent.futures.TimeoutError):
            error = self._uploader.watch(0).exception(_PREPARE_SECONDS)
            if isinstance(error, OSError) and error.errno in _PERMANENT_ERRNOS:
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
        with self._uploader.spool_lock:
            self._files.write(chunk)
        if self._files.file_size is not None and self._segment_ends_at == math.inf:
            self._segment_ends_at = time.monotonic() + self._config.upload_interval
            self._uploader.connect_soon()

    def discard(self, chunk: Chunk) -> bool:
        return self._files.discard(chunk)

    def read_file(self, name: str) -> bytes | None:
        """Only what an earlier run left needs the network, so an outage rarely holds this up."""
        if name not in self._remembered:
            if self._remote.first_listing is None:
                self._uploader.watch(0).result()
            exists = name.partition("/")[0] in (self._remote.first_listing or ())
            self._remembered[name] = self._remote.read(name) if exists else None
        return self._remembered[name]

    def write_files(self, files: Mapping[str, bytes], *, is_retry: bool) -> None:
        self._wait_for_room(sum(map(len, files.values())))
        with self._uploader.spool_lock:
            self._files.write_files(files, is_retry=is_retry)
            self._uploader.add(*(Upload(name, len(files[name]), False) for name in files))
        self._remembered.update({name: files[name] for name in self._remembered.keys() & files})

    def is_usable(self) -> bool:
        try:
            self._remote.probe()
            with self._uploader.spool_lock:
                self._files.check()
                return self._uploader.failure is None and self._files.is_usable()
        except OSError:
            return False

    def sync(self) -> None:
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
        return self._uploader.watch() if self._uploader.pending_bytes else None

    def close(self) -> None:
        self._uploader.stop()
        self._files.close()
        if not sys.is_finalizing():
            self._uploader.remove_empty_folders()

    def abort(self) -> str:
        self._uploader.stop()
        if not self._uploader.pending_bytes and self._files.file_size is None:
            return ""
        return self._uploader.whereabouts()

    def patience(self, error: OSError) -> float:
        return 0.0 if error.errno in _PERMANENT_ERRNOS else super().patience(error)

    def disown(self) -> None:
        self._files.disown()

    def _upload_segment(self, file: AppendFile) -> None:
        self._uploader.add(Upload(file.path.name, file.size, is_segment=True))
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


def _spool_directory(safe_url: str, config: SpoolSettings) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.join("~", ".cache")
    root = config.spool_dir or os.path.join(cache, "asynclog", "spool")
    # A folder whose name has "tfevents" in it would break TensorBoard.
    label = re.sub(r"[^A-Za-z0-9_.]+", "-", safe_url).replace("tfevents", "events")[-120:]
    name = f"{label.strip('-.')}.{time.strftime('%Y%m%d-%H%M%S')}.{uuid.uuid4().hex[:8]}"
    return Path(os.path.expanduser(root), name).absolute()
