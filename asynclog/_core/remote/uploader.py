"""Moves finished files from a spool to a URL, in order, and retries with backoff.

It is a task of another worker than the writer's, so that an outage never holds up logging.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import math
import random
import sys
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass

from asynclog._core.remote.remote_folder import RemoteFolder
from asynclog._core.remote.spool import Spool
from asynclog._core.sink import Status
from asynclog._core.worker import Worker
from asynclog._io.streams import as_os_error

_FIRST_DELAY, _LONGEST_DELAY = 0.25, 30.0
# Keeps the ranks of a job from retrying in step, and leaves the user's seeded generator alone.
_jitter = random.SystemRandom()


@dataclass(frozen=True, eq=False)
class Upload:
    name: str  # relative to the spool, with `/`
    size: int


# Takes a turn in the queue like a file, and stands for the spools of dead children.
ORPHANS = Upload("", 0)


class Uploader:
    """The queue of the files that wait in a spool, and the futures of those who wait for them.

    `_lock` guards the queue, its size and the watchers, and is not held during an upload. The
    spool's lock is taken first where both are needed. Only `step` changes the backoff.
    """

    def __init__(self, spool: Spool, remote: RemoteFolder, status: Status, worker: Worker) -> None:
        self._spool = spool
        self._remote = remote
        self._status = status
        self._worker = worker
        self._lock = threading.Lock()
        self._queue: dict[str, Upload] = {}
        self._watchers: dict[Future[None], set[str]] = {}  # the names that each still waits for
        self._wants_connection = False
        self._delay = self._retry_at = 0.0
        self.failure: OSError | None = None  # of the last attempt
        self.pending_bytes = 0

    @property
    def has_orphans(self) -> bool:
        return ORPHANS.name in self._queue

    def connect_soon(self) -> None:
        """Reach the URL before there is anything to upload, so that a mistake shows early."""
        if not self._remote.is_connected:
            self._wants_connection = True
            self._worker.call(self)

    def add(self, *uploads: Upload) -> None:
        """A new version of a file takes the old one's place, behind the files that it refers to."""
        with self._lock:
            for upload in uploads:
                replaced = self._queue.pop(upload.name, None)
                if replaced is not None:
                    self.pending_bytes -= replaced.size
                self._queue[upload.name] = upload
                self.pending_bytes += upload.size
        self._worker.call(self)

    def watch(self, count: int | None = None) -> Future[None]:
        """Done when the URL is reached and the next `count` files, or all so far, are up.

        This cuts a backoff short, and the future fails only with the error of a fresh attempt.
        """
        future: Future[None] = Future()
        with self._lock:
            self._watchers[future] = set(itertools.islice(self._queue, count))
        if self._remote.is_stopped:
            self._cancel_watchers()
        else:
            self._worker.call(self)
        return future

    def stop(self) -> None:
        self._remote.is_stopped = True
        # At the very end, Python has stopped the thread, perhaps while it held the lock.
        if not sys.is_finalizing():
            self._cancel_watchers()
            if self._worker.has_thread:
                self._worker.call(self)

    def whereabouts(self) -> str:
        failure, path = self.failure, self._spool.path
        reason = "" if failure is None else f" ({self._remote.reason(failure)})"
        return f"what could not be uploaded to {self._remote.name}{reason} is in {path}"

    def step(self) -> float | None:
        with self._lock:
            upload = next(iter(self._queue.values()), None)
            present = list(self._watchers)  # only these are told if this attempt fails
        if self._remote.is_stopped or sys.is_finalizing():
            return None
        if not (upload or present or self._wants_connection):
            return math.inf
        if not present and time.monotonic() < self._retry_at:
            return self._retry_at
        try:
            self._attempt(upload)
        except BaseException as error:
            failure = self.failure = as_os_error(error)
            self._status.count_error()
            if not present:  # otherwise they are told
                message = f"{self.whereabouts()}; the writer keeps trying"
                self._status.warnings.add(("upload", failure.errno), message)
            self._complete(present, failure)
            self._delay = min(2 * self._delay or _FIRST_DELAY, _LONGEST_DELAY)
            self._retry_at = time.monotonic() + self._delay * _jitter.uniform(0.75, 1.0)
            return self._retry_at
        self.failure = None
        self._wants_connection = False
        self._delay = self._retry_at = 0.0
        with self._lock:
            satisfied = [future for future, names in self._watchers.items() if not names]
        self._complete(satisfied, None)
        return 0.0

    def _attempt(self, upload: Upload | None) -> None:
        if upload is ORPHANS:
            self._remote.adopt(self._remote.orphans(), may_retry=False)
        else:
            self._remote.connect()
        if upload is None:
            return
        if upload is not ORPHANS:
            self._put(upload.name)
        self._clear_away(upload)

    def _put(self, name: str) -> None:
        path = self._spool.path / name
        if path.exists():
            self._remote.put(name)
        else:  # the rest must still go up
            message = f"{path} was deleted before it could be uploaded"
            self._status.warnings.add("vanished", message, is_loss=True)
        self._status.delivered_at = time.monotonic()

    def _clear_away(self, upload: Upload) -> None:
        with self._spool.lock:
            if self._queue[upload.name] is not upload:
                return  # a newer version waits under this name
            if upload is not ORPHANS:
                with contextlib.suppress(OSError):  # uploading it again would not help
                    (self._spool.path / upload.name).unlink()
            if len(self._queue) == 1:  # first, since the exit does not wait for an empty queue
                self._spool.remove_if_empty()
            with self._lock:
                del self._queue[upload.name]
                self.pending_bytes -= upload.size
                for names in self._watchers.values():
                    names.discard(upload.name)

    def _cancel_watchers(self) -> None:
        self._complete(list(self._watchers), OSError(errno.ECANCELED, "uploading has stopped"))

    def _complete(self, futures: list[Future[None]], error: OSError | None) -> None:
        with self._lock:
            due = [future for future in futures if self._watchers.pop(future, None) is not None]
        for future in due:
            if error is None:
                future.set_result(None)
            else:
                future.set_exception(error)
