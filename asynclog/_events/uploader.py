"""The thread that moves finished files from a spool to a URL, in order, and retries with backoff.

It has a thread of its own so that an outage never holds up logging. `_changed` guards every field,
and is not held during an upload.
"""

from __future__ import annotations

import contextlib
import errno
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from asynclog._events.remote_folder import RemoteFolder

_FIRST_DELAY, _LONGEST_DELAY = 0.25, 30.0


class Upload(NamedTuple):
    name: str  # relative to the spool, with `/`
    size: int
    is_segment: bool


class Uploader:
    def __init__(
        self, spool: Path, remote: RemoteFolder, on_result: Callable[[OSError | None], None]
    ) -> None:
        self._spool = spool
        self._remote = remote
        self._on_result = on_result
        self._changed = threading.Condition()
        self._deleting = threading.Lock()
        self._uploads: deque[Upload] = deque()
        self._uploaded = 0
        self._watchers: list[tuple[int, Future[None]]] = []  # each waits for that many uploads
        self._stopped = False
        self._thread: threading.Thread | None = None
        self.pending_bytes = 0

    def start(self) -> Future[None]:
        """The future tells how the first attempt to reach the URL went."""
        with self._changed:
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="asynclog-uploader", daemon=True)
                thread.start()
                self._thread = thread
            return self.watch(0)

    def add(self, upload: Upload) -> None:
        with self._changed:
            self._uploads.append(upload)
            self.pending_bytes += upload.size
            self._changed.notify_all()

    @contextlib.contextmanager
    def replacing(self, name: str, size: int) -> Iterator[None]:
        """Write a file in this block: the upload of its older version will not delete it."""
        with self._deleting:
            yield
            self.add(Upload(name, size, is_segment=False))

    def watch(self, count: int | None = None) -> Future[None]:
        """Done when the next `count` files, or all so far, are up, or a fresh attempt fails."""
        future: Future[None] = Future()
        with self._changed:
            if self._stopped:
                future.set_exception(OSError(errno.ECANCELED, "uploading has stopped"))
            else:
                count = len(self._uploads) if count is None else min(count, len(self._uploads))
                self._watchers.append((self._uploaded + count, future))
                self._changed.notify_all()
        return future

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            watchers, self._watchers = self._watchers, []
            self._changed.notify_all()
        for _, future in watchers:
            future.set_exception(OSError(errno.ECANCELED, "uploading has stopped"))

    def _run(self) -> None:
        delay = 0.0
        while True:
            with self._changed:
                if delay:
                    self._changed.wait_for(lambda: self._watchers or self._stopped, delay)
                self._changed.wait_for(lambda: self._uploads or self._watchers or self._stopped)
                if self._stopped:
                    return
                upload = self._uploads[0] if self._uploads else None
                present = list(self._watchers)
            try:
                self._remote.connect()
                if upload is not None:
                    self._move(upload)
            except OSError as error:
                self._on_result(error)
                self._answer(present, error)
                delay = min(2 * delay or _FIRST_DELAY, _LONGEST_DELAY)
            else:
                self._on_result(None)
                self._answer([pair for pair in list(self._watchers) if pair[0] <= self._uploaded])
                delay = 0.0

    def _move(self, upload: Upload) -> None:
        path = self._spool / upload.name
        if path.exists():  # someone may have cleaned the spool; the rest must still go up
            self._remote.put(path, upload.name, upload.is_segment)
        with self._deleting:
            if (
                upload.is_segment
                or [other.name for other in [*self._uploads]].count(upload.name) == 1
            ):
                path.unlink(missing_ok=True)
            with self._changed:
                self._uploads.popleft()
                self._uploaded += 1
                self.pending_bytes -= upload.size

    def _answer(
        self, watchers: list[tuple[int, Future[None]]], error: OSError | None = None
    ) -> None:
        with self._changed:
            due = [pair for pair in watchers if pair in self._watchers]
            self._watchers = [pair for pair in self._watchers if pair not in due]
        for _, future in due:
            if error is None:
                future.set_result(None)
            else:
                future.set_exception(error)
