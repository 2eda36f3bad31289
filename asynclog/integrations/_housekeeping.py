"""The middleware's `total` and `keep`, on a thread beside each worker.

Every worker tries for the merged run's lock. The one that has it merges and deletes, until it
stops, fails or dies. Another then gets the lock, and carries on from what the merged run holds.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import re
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from datetime import timedelta
from pathlib import Path

from asynclog._io import urls
from asynclog._io.locks import PathLock
from asynclog._io.storage import StoredFile, open_storage
from asynclog._metrics.merge import GRACE_SECONDS, LOCK_NAME, Merge
from asynclog._reading import files_if_any
from asynclog._util.checks import positive_seconds
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.errors import InvalidValueError

_RUN_NAME = re.compile(r"[\w.-]*-(?P<pid>\d+)-\d{8}T\d{6}-[0-9a-f]{6}")
_STOP_LOCK_NAME = ".asynclog-stop.lock"
_FILES_PER_KEEP = 8  # files go whole, so a run holds up to a quarter more than `keep`
_DAY = 86_400
_POLL_SECONDS = 0.5, 10  # the least and the most; in between, once an interval
_LONGEST_PAUSE = 300  # seconds between attempts that keep failing, as each may start a file


def new_run_name() -> str:
    """`<host>-<pid>-<start in UTC>-<random>`. A restarted container has the same host and pid."""
    started_at = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
    host = re.sub(r"[^\w.-]", "_", socket.gethostname())
    return f"{host}-{os.getpid()}-{started_at}-{os.urandom(3).hex()}"


def _is_workers(file: StoredFile) -> bool:
    """Whether a worker wrote the file: it is in such a run, and has that run's process id."""
    run = _RUN_NAME.fullmatch(file.run)
    return run is not None and file.basename.endswith(f".{run['pid']}")


class Housekeeper:
    """Only `start` and `stop` are for the event loop. The other methods block.

    Raises:
        InvalidValueError: `total` or `keep` is wrong, or cannot work with this `logdir`.
    """

    def __init__(
        self,
        logdir: str,
        total: urls.Location | None,
        keep: timedelta | float | None,
        interval: float,
        storage_options: urls.StorageOptions | None,
        warnings: PendingWarnings,
    ) -> None:
        if isinstance(keep, timedelta):
            keep = keep.total_seconds()
        self._keep = math.inf if keep is None else positive_seconds("keep", keep)
        if keep is not None and urls.is_url(logdir):
            raise InvalidValueError("keep needs a local logdir; for a URL, use the store's expiry")
        self._total = None if total is None else _folder_of_total(total)
        # How often a run starts a new file, and old ones are looked for.
        self.file_seconds = min(max(self._keep / _FILES_PER_KEEP, interval), _DAY)
        self._logdir = logdir if urls.is_url(logdir) else str(_absolute(logdir))
        self._storage_options = storage_options
        self._interval = interval
        self._warnings = warnings
        self._lock = None if self._total is None else PathLock(self._total / LOCK_NAME)
        self._merge: Merge | None = None
        self._cleared_at = -math.inf
        self._stopping = threading.Event()
        self._stopped: Future[None] = Future()

    def start(self) -> None:
        self._stopped.set_running_or_notify_cancel()
        # A daemon, as stalled storage must not keep the process alive. A kill loses nothing.
        threading.Thread(target=self._run, name="asynclog-total", daemon=True).start()

    async def stop(self, timeout: float) -> None:
        """Merge what is left. Call it once the worker's own run is closed."""
        self._stopping.set()
        with contextlib.suppress(asyncio.TimeoutError):  # the next worker to start catches up
            await asyncio.wait_for(asyncio.wrap_future(self._stopped), timeout)

    def _run(self) -> None:
        period = min(max(self._interval, _POLL_SECONDS[0]), _POLL_SECONDS[1])
        pause, failures = 0.0, 0
        try:
            while not self._stopping.wait(pause):
                failures = 0 if self._attempt(self.tend) else failures + 1
                # Until the workers have written the next interval.
                pause = period - (time.time() - GRACE_SECONDS) % period
                pause += min(period * failures, _LONGEST_PAUSE)
            self._attempt(self.finish)
        finally:
            self._stopped.set_result(None)

    def _attempt(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except Exception as error:
            job = "delete old files" if self._total is None else f"update the total {self._total}"
            problem = f"AsynclogMiddleware cannot {job}, and will try again: {error}"
            self._warnings.add((job, type(error).__name__), problem)
            with contextlib.suppress(Exception):
                self._hand_over()
            return False
        finally:
            self._warnings.emit_without_raising()
        return True

    def tend(self) -> None:
        """Merge the intervals that have ended, and now and then delete what is old."""
        now = time.time()  # before the listing, so that all that was written by then is in it
        merge = self._take_over()
        if merge is not None:
            merge.catch_up(self._workers_files(), now - GRACE_SECONDS)
        elif self._total is not None:
            return
        if self._keep < math.inf and abs(now - self._cleared_at) >= self.file_seconds:
            self._cleared_at = now
            self._clear_out(merge, min(now, self._storage_time()) - self._keep)

    def finish(self) -> None:
        """Merge the intervals under way too, unless a worker that goes on keeps the total."""
        if self._total is None:
            return
        self._total.mkdir(parents=True, exist_ok=True)
        # Workers that stop together take turns. So whoever holds the total's lock during this
        # turn has its own last merge still to come, and will find what this worker wrote.
        turn = PathLock(self._total / _STOP_LOCK_NAME)
        while not turn.try_acquire():
            time.sleep(0.01)
        try:
            merge = self._take_over()
            if merge is not None:
                merge.catch_up(self._workers_files(), is_last=True)
        finally:
            try:
                self._hand_over()
            finally:
                turn.release()

    def _take_over(self) -> Merge | None:
        """The merge, if this worker keeps the total."""
        if self._total is None or self._lock is None:
            return None
        if not self._lock.is_held():  # it is lost if the folder is deleted
            self._hand_over()
            self._total.mkdir(parents=True, exist_ok=True)
            if self._lock.try_acquire():
                storage = open_storage(self._logdir, self._storage_options)
                self._merge = Merge(storage, self._total, self._warnings, only_clock_steps=True)
        return self._merge

    def _hand_over(self) -> None:
        merge, self._merge = self._merge, None
        try:
            if merge is not None:
                merge.close()
        finally:
            if self._lock is not None:
                self._lock.release()

    def _workers_files(self) -> list[StoredFile]:
        files = files_if_any(open_storage(self._logdir, self._storage_options))
        return [file for file in files if _RUN_NAME.fullmatch(file.run)]

    # Deleting.

    def _clear_out(self, merge: Merge | None, before: float) -> None:
        """Delete the files that were last written before this time, if they are merged."""
        merged_sizes = {} if merge is None else merge.settle(before)
        files = list(filter(_is_workers, self._workers_files()))
        latest = {file.run: file for file in files}
        for file in files:
            is_merged = merge is None or merged_sizes.get(file.relative) == file.size
            if not (is_merged and _is_older(file.path, before)):
                continue
            if file is latest[file.run] and self._may_be_in_use(file):
                continue
            if self._delete(file) and merge is not None:
                merge.sources.forget(file)
        # A young folder without files is that of a worker whose first interval is under way.
        emptied = {os.path.dirname(file.path) for file in files}
        for folder in map(str, Path(self._logdir).glob("*")):
            is_run = _RUN_NAME.fullmatch(os.path.basename(folder))
            if is_run and (folder in emptied or _is_older(folder, before)):
                with contextlib.suppress(OSError):  # it is not empty
                    os.rmdir(folder)
        if merge is not None:
            for file in merge.run.spare_files():
                if _is_older(file.path, before):
                    self._delete(file)

    def _storage_time(self) -> float:
        """The clock that dates the files. On a mount, this host's own may be ahead of it."""
        try:
            os.utime(self._logdir)
            return os.path.getmtime(self._logdir)
        except OSError:  # it is not there yet, or is another user's
            return math.inf

    def _may_be_in_use(self, file: StoredFile) -> bool:
        """A live worker writes every interval, unless it hangs, and its writer locks its run."""
        if not _is_older(file.path, time.time() - 2 * self._interval):
            return True
        lock = PathLock(os.path.dirname(file.path))
        try:
            return not lock.try_acquire()
        except OSError:  # folders cannot be locked here
            return False
        finally:
            lock.release()

    def _delete(self, file: StoredFile) -> bool:
        try:
            Path(file.path).unlink(missing_ok=True)
        except OSError as error:
            self._warnings.add(("keep", error.errno), f"keep cannot delete an old file: {error}")
            return False
        return True


def _is_older(path: str, moment: float) -> bool:
    try:
        return os.path.getmtime(path) < moment
    except FileNotFoundError:  # without a total, every worker deletes
        return False


def _absolute(path: urls.Location) -> Path:
    """The program may change its working directory later."""
    return Path(path).expanduser().absolute()


def _folder_of_total(total: object) -> Path:
    if not isinstance(total, str | os.PathLike) or not os.fspath(total):
        raise InvalidValueError(f"total is {total!r}; use the path of a directory")
    if urls.is_url(total):
        raise InvalidValueError(
            "total needs a local or mounted directory, where the workers can take a lock; "
            "to merge into a URL, run `asynclog merge --follow`"
        )
    return _absolute(total)
