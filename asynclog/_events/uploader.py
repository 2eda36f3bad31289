"""The thread that moves finished files from a spool to a URL, in order, and retries with backoff.

It has a thread of its own so that an outage never holds up logging. `_changed` guards every field,
and is not held during an upload. `spool_lock` is taken first where both are needed.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import random
import sys
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from asynclog._events.remote_folder import RemoteFolder
from asynclog._records.sink import Sink, as_os_error

_FIRST_DELAY, _LONGEST_DELAY = 0.25, 30.0
# Keeps the ranks of a job from retrying in step, and leaves the user's seeded generator alone.
_jitter = random.SystemRandom()


@dataclass(frozen=True, eq=False)
class Upload:
    name: str  # relative to the spool, with `/`
    size: int
    is_segment: bool


class Uploader:
    def __init__(self, spool: Path, remote: RemoteFolder, sink: Sink) -> None:
        self._spool = spool
        self._remote = remote
        self._sink = sink  # which is told of progress and of trouble
        # Hold this to make a file in the spool, so that neither it nor its folder is cleared away.
        self.spool_lock = threading.Lock()
        self._changed = threading.Condition()
        self._queue: dict[str, Upload] = {}
        self._watchers: dict[Future[None], set[str]] = {}  # the names that each still waits for
        self._thread: threading.Thread | None = None
        self._stopped = self._wants_connection = False
        self._failure: OSError | None = None  # of the last attempt
        self.pending_bytes = 0

    def start(self) -> None:
        with self._changed:
            self._wake()

    def connect_soon(self) -> None:
        """Reach the URL before there is anything to upload, so that a mistake shows early."""
        with self._changed:
            self._wants_connection = self._remote.first_listing is None
            self._wake()

    def add(self, upload: Upload) -> None:
        """A new version of a file takes the old one's place, behind the files that it refers to."""
        with self._changed:
            if replaced := self._queue.pop(upload.name, None):
                self.pending_bytes -= replaced.size
            self._queue[upload.name] = upload
            self.pending_bytes += upload.size
            self._wake()

    def watch(self, count: int | None = None) -> Future[None]:
        """Done when the URL is reached and the next `count` files, or all so far, are up.

        This cuts a backoff short, and the future fails only with the error of a fresh attempt.
        """
        future: Future[None] = Future()
        with self._changed:
            self._watchers[future] = set(itertools.islice(self._queue, count))
            self._wake()
            if self._stopped:
                self._cancel_watchers("uploading has stopped")
            elif self._thread is None:
                self._cancel_watchers("Python starts no thread for the upload")
        return future

    def stop(self) -> None:
        if sys.is_finalizing():
            return  # Python has stopped the thread, perhaps while it held the lock
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        self._cancel_watchers("uploading has stopped")

    def whereabouts(self) -> str:
        reason = "" if (failure := self._failure) is None else f" ({self._remote.reason(failure)})"
        return f"what could not be uploaded to {self._remote.name}{reason} is in {self._spool}"

    def remove_empty_folders(self) -> None:
        with self.spool_lock:
            for folder, _, _ in os.walk(self._spool, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)

    def _wake(self) -> None:
        if self._thread is None and not self._stopped:
            thread = threading.Thread(target=self._run, name="asynclog-uploader", daemon=True)
            with contextlib.suppress(RuntimeError):  # Python 3.12 starts none once it is exiting
                thread.start()
                self._thread = thread
        self._changed.notify_all()

    def _run(self) -> None:
        delay = 0.0
        while True:
            with self._changed:
                backoff = delay * _jitter.uniform(0.75, 1.0)
                self._changed.wait_for(lambda: self._watchers or self._stopped, backoff)
                self._changed.wait_for(self._has_work)
                if self._stopped:
                    return
                upload = next(iter(self._queue.values()), None)
                present = list(self._watchers)
            try:
                self._attempt(upload)
            except Exception as error:
                failure = self._failure = as_os_error(error)
                self._sink.count_error()
                if not present:  # otherwise they are told
                    message = f"{self.whereabouts()}; the writer keeps trying"
                    self._sink.notices.add(("upload", failure.errno), message)
                self._answer(present, failure)
                delay = min(2 * delay or _FIRST_DELAY, _LONGEST_DELAY)
            else:
                self._failure, delay = None, 0.0
                with self._changed:
                    self._wants_connection = False
                    satisfied = [future for future, names in self._watchers.items() if not names]
                self._answer(satisfied, None)

    def _has_work(self) -> bool:
        return bool(self._queue or self._watchers or self._stopped or self._wants_connection)

    def _attempt(self, upload: Upload | None) -> None:
        if upload is None:
            self._remote.connect()
            return
        path = self._spool / upload.name
        if path.exists():
            self._remote.put(path, upload.name, upload.is_segment)
        else:  # the rest must still go up
            self._sink.notices.add("vanished", f"{path} was deleted before it could be uploaded")
        self._sink.progress_at = time.monotonic()
        self._clear_away(upload)

    def _clear_away(self, upload: Upload) -> None:
        with self.spool_lock:
            if self._queue[upload.name] is not upload:
                return  # a newer version waits under this name
            with contextlib.suppress(OSError):  # uploading it again would not help
                (self._spool / upload.name).unlink()
            with self._changed:
                del self._queue[upload.name]
                self.pending_bytes -= upload.size
                for names in self._watchers.values():
                    names.discard(upload.name)
        if not self._queue:
            self.remove_empty_folders()

    def _cancel_watchers(self, reason: str) -> None:
        self._answer(list(self._watchers), OSError(errno.ECANCELED, reason))

    def _answer(self, futures: list[Future[None]], error: OSError | None) -> None:
        with self._changed:
            due = [future for future in futures if self._watchers.pop(future, None) is not None]
        for future in due:
            if error is None:
                future.set_result(None)
            else:
                future.set_exception(error)
