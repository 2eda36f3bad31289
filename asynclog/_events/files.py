"""A writer's event files: where they go, what they start with, and which `max_files` deletes."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from asynclog._core.files import AppendFile, FolderSink
from asynclog._core.sink import Sink, Status
from asynclog._core.worker import WriterFamily
from asynclog._events.naming import Naming, child_name, is_from_other_host
from asynclog._events.runs import FolderRun, LocalRun, RemoteRun
from asynclog._formats.tfrecord import TFRECORD
from asynclog._io.locks import PathLock
from asynclog._util.forks import reset_after_fork
from asynclog.config import EventWriterConfig
from asynclog.proto import Event, SessionLog, SourceMetadata

# TensorBoard's Python loader looks every 5 s, and stops for good if its current file is gone.
_READING_SECONDS = 30.0
_LOCKS_IN_FAMILY = 8  # each takes a descriptor, and `add_scalars` can make thousands of runs


def preamble(purge_step: int | None = None) -> bytes:
    """The records that an event file starts with."""
    now, source = time.time(), SourceMetadata(writer="asynclog")
    events = [Event(wall_time=now, file_version="brain.Event:2", source_metadata=source)]
    if purge_step is not None:
        start = SessionLog(status=SessionLog.START)
        marker = Event(wall_time=now, step=int(purge_step), session_log=start)
        events += marker, marker  # twice, as the Python loader ignores a run's first
    return TFRECORD.encode_many([event.SerializeToString() for event in events])


class Family(WriterFamily):
    """A writer and its sub-runs."""

    def __init__(self, directory: Path | None = None) -> None:
        super().__init__()
        self.directory = directory  # of the writer's own run, which always keeps its lock
        self.token = os.urandom(16).hex()  # by which the pickles of its members find each other
        self.is_resuming = False  # it was given a `purge_step`
        self.is_slow = False  # a `SummaryWriter` has waited in vain for a first scalar
        self.locks = 0  # how many it holds
        self.refusals = 0  # how many of its runs another process had locked


# The series of this process that hold a lock, by the identity of their directory.
_holders: dict[tuple[int, int], EventFiles] = {}
_locking = threading.Lock()  # so that no writer takes a lock of this process for a neighbour's


def _forget_holders(_: object) -> None:
    global _locking
    _locking = threading.Lock()
    _holders.clear()


reset_after_fork(Family, _forget_holders)


def _identity(directory: Path) -> tuple[int, int]:
    found = os.stat(directory)
    return found.st_dev, found.st_ino


class EventFiles:
    """The series of files that one sink writes. All of it runs on the worker."""

    def __init__(
        self,
        run: FolderRun,
        naming: Naming,
        config: EventWriterConfig,
        family: Family,
        *,
        fixed_name: str = "",
    ) -> None:
        self.run = run
        self.fixed_name = fixed_name
        self._naming = naming
        self._config = config
        self._family = family
        self._claimed = (0, 0)  # the directory's identity
        self._lock: PathLock | None = None
        self._latest: list[str] = []  # the names that the next file has to sort after
        self._purge_step: int | None = config.purge_step  # for the current file
        self._repeats_settings = False
        self._finished: deque[tuple[str, float]] = deque()  # for `max_files`, with when

    def sink(self, location: str) -> Sink:
        """The sink for a run at an absolute path or a URL."""
        if isinstance(self.run, LocalRun):
            max_bytes = self._config.max_file_bytes
            return FolderSink(self.run.directory, max_bytes, series=self, family=self._family)
        from asynclog._core.remote.spool_sink import SpoolSink

        def make_folder(
            spool: Path, max_bytes: int, upload: Callable[[AppendFile], None]
        ) -> FolderSink:
            def on_finished(file: AppendFile) -> None:
                assert isinstance(self.run, RemoteRun)
                self.run.remember_segment(file.path)
                upload(file)

            return FolderSink(spool, max_bytes, on_finished, series=self, family=self._family)

        worker = self._family.upload_worker()
        return SpoolSink(location, self._config, worker, make_folder)

    def claim(self, directory: Path, status: Status) -> Path:
        """Lock the run and list it. Gives its sub-run instead, if another process writes there."""
        run = self.run
        run.take_turn(status)
        if self.fixed_name or not isinstance(run, LocalRun):
            return directory
        run.directory.mkdir(parents=True, exist_ok=True)
        is_claimed = self._claimed == _identity(run.directory)  # a deleted one has lost its lock
        if not is_claimed and not self._take(run):
            self._family.refusals += 1
            run.directory /= child_name()
            run.name = str(run.directory)
            run.directory.mkdir(exist_ok=True)
            self._take(run)
        return run.directory

    def _take(self, run: LocalRun) -> bool:
        """Gives False if another process writes to the run, unless that is this one's sub-run."""
        self._unlock()
        self._claimed = _identity(run.directory)
        is_ours = run.directory.name == child_name()
        # A neighbour that has this many of the family's runs has the others too, without a lock.
        if self._family.refusals >= _LOCKS_IN_FAMILY - 1 and not is_ours:
            return False
        try:
            if not self._take_lock(run.directory) and not is_ours:
                return False
        except OSError as error:
            run.warn(
                "lock",
                f"{run.directory} cannot be locked, so another process that logs there would go "
                f"unnoticed: {error}",
            )
        if self._family.locks > _LOCKS_IN_FAMILY and run.directory != self._family.directory:
            self._unlock()
        try:
            run.list_earlier()
        except OSError as error:
            run.listing_error = error
        self._latest = run.earlier_names + run.own_names[-1:]
        if _holders.get(self._claimed, self) is not self:  # it has a file of its own there, in use
            run.earlier_names = []
        # Machines that share a disk may not see each other's locks.
        others = (is_from_other_host(name, since=run.made_at) for name in run.earlier_names)
        return is_ours or bool(run.own_names) or not any(others)

    def _take_lock(self, directory: Path) -> bool:
        """Gives False if another process has it, or a writer that calls it by another name."""
        if sys.platform == "win32":  # which cannot lock a folder
            return True
        with _locking:
            holder = _holders.get(self._claimed)
            if holder is not None:
                # Writers share a queue by their paths, so one behind a link has a queue of its own.
                return os.path.normpath(holder.run.name) == os.path.normpath(directory)
            lock = PathLock(directory)
            if not lock.try_acquire():
                return False
            self._lock, _holders[self._claimed] = lock, self
            self._family.locks += 1
            return True

    def _unlock(self) -> None:
        if self._lock is not None:
            with _locking:
                self._lock.release()
                self._lock = None
                del _holders[self._claimed]
                self._family.locks -= 1

    def create(self, directory: Path, status: Status) -> AppendFile:
        run = self.run
        previous = run.own_names[-1] if run.own_names else None
        file = self._create(directory, status)
        if previous is not None:
            self._purge_step = None  # in a later file it would purge this writer's own points
        if not isinstance(run, LocalRun):
            assert isinstance(run, RemoteRun)
            run.own_names[:], run.segment = [file.path.name], file.path
            return file
        if previous is not None:
            was_deleted = bool(self.fixed_name) or not (directory / previous).exists()
            if was_deleted:  # nothing shows them now, and a new writer may have brought others
                run.settings.pop("first hparams", None)
            self._repeats_settings = was_deleted or bool(self._config.max_files)
            if self._config.max_files and previous not in run.kept_names:
                self._finished.append((previous, time.monotonic()))
        elif self._purge_step is not None and run.earlier_names:
            run.keeps_next_file = True  # without its purge marker, the stale points would be back
        run.add_own(file.path.name)
        return file

    def _create(self, directory: Path, status: Status) -> AppendFile:
        if self.fixed_name:
            return AppendFile(directory / self.fixed_name, "a", status)
        while True:
            name = self._naming.next_name(self._latest + self.run.own_names[-1:])
            self._latest = [name]
            with contextlib.suppress(FileExistsError):  # another writer was quicker
                return AppendFile(directory / name, "x", status)

    def preamble(self, *, is_first: bool) -> bytes:
        settings = dict.fromkeys(self.run.settings.values()) if self._repeats_settings else ()
        return preamble(self._purge_step if is_first else None) + TFRECORD.encode_many([*settings])

    def delete_old_files(self, status: Status, *, is_closing: bool = False) -> list[Path]:
        run, deleted = self.run, []
        while len(self._finished) >= (self._config.max_files or sys.maxsize):
            name, finished_at = self._finished[0]
            if time.monotonic() - finished_at < _READING_SECONDS and not is_closing:
                break
            assert isinstance(run, LocalRun)
            self._finished.popleft()
            run.own_names.remove(name)
            deleted.append(run.directory / name)
            try:
                deleted[-1].unlink(missing_ok=True)
            except OSError as error:
                status.warnings.add("max_files", f"max_files cannot be kept: {error}")
        return deleted

    def close(self, status: Status) -> None:
        try:
            self.run.give_held_warnings()
            self.delete_old_files(status, is_closing=True)
        finally:
            self._unlock()

    def disown(self) -> None:
        """The lock closes its own descriptor in a forked child."""
