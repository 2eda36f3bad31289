"""A run's folder behind an fsspec URL, and the dead writers' spools that belong in it.

Its errors are `OSError`s that hold no keys. Only the uploader's thread changes it; the writer's
worker calls `read` and `orphans`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import multiprocessing.util
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from asynclog._core.config import as_timeout
from asynclog._core.remote.orphans import FoundSpool, SpoolError, spools_in
from asynclog._core.remote.spool import Spool
from asynclog._core.sink import Status
from asynclog._core.worker import start_thread
from asynclog._io.storage import RemoteStorage
from asynclog._io.urls import StorageOptions, redact
from asynclog._util.forks import holding_back_forks, reset_after_fork
from asynclog.errors import InvalidValueError

Result = TypeVar("Result")

# A missing bucket, refused keys, a missing package or wrong option, and an uploader that is gone.
PERMANENT_ERRNOS = frozenset((errno.ENOENT, errno.EACCES, errno.EINVAL, errno.ECANCELED))
_BUSY_SECONDS = 30.0  # how long a writer waits for another process that is uploading a spool
_RUNS_AT_EXIT = 64


class RemoteFolder:
    def __init__(
        self, url: str, options: StorageOptions | None, spool: Spool, status: Status
    ) -> None:
        self.name = redact(url)
        self.is_connected = False
        self.is_importing = False  # which can take many seconds, and is no outage
        self.is_stopped = False  # set from any thread, to end `adopt` early
        self.passed_over: set[Path] = set()  # spools that were reported, and are not tried again
        self._url = url
        self._options = dict(options or {})
        self._spool = spool
        self._status = status
        self._storage: RemoteStorage | None = None
        self._has_tried = False
        self._names: set[str] | None = None  # what earlier writers left; None if it is unlisted
        self._may_read = True

    def connect(self) -> None:
        """Upload what dead writers left for this run, and see which files it has.

        Until this has succeeded, nothing of the writer's own may go up: a running TensorBoard
        would miss the segments that come late.
        """
        if self.is_connected:
            return
        # A back end imports modules until its first request is done.
        with contextlib.nullcontext() if self._has_tried else holding_back_forks():
            if not self._has_tried:
                self._has_tried = True
                self._import_back_end()
            self._request(self._list)
        adopted = self.adopt(self.orphans())
        if adopted is not None and self._names is not None:
            self._request(self._list)
        self._spool.sort_after(self._names or adopted or ())
        self.is_connected = True

    def put(self, name: str) -> None:
        """Upload a file of the writer's own spool."""
        source, target = str(self._spool.path / name), self._spool.place.remote_name(name)
        self._request(lambda storage: storage.upload(source, target))

    def read(self, name: str) -> bytes | None:
        """A file that an earlier writer left. Call only after `connect`."""
        if self._names is not None and name.partition("/")[0] not in self._names:
            return None
        if not self._may_read:
            reason = f"the keys may not read, so {name} would replace that of an earlier run"
            raise PermissionError(errno.EACCES, f"{self.name}: {reason}")
        try:
            return self._request(lambda storage: storage.read(name))
        except PermissionError:
            if self._names is not None:
                raise
            return None  # how S3 tells keys that may not list that a file is missing

    def probe(self) -> None:
        """Make a request, to see whether the store answers."""
        if not self.is_connected:
            raise OSError(errno.ENOTCONN, f"{self.name} has not been reached")
        with contextlib.suppress(PermissionError):
            self._request(lambda storage: storage.read(".asynclog-probe"))

    def orphans(self) -> list[FoundSpool]:
        """The spools of dead writers that may be for this run or one below it. Makes no request."""
        try:
            found = spools_in(self._spool.path.parent, self._spool.place.url)
        except OSError:  # if that matters, the writer's own spool fails too
            return []
        return [
            each
            for each in found
            if each.path not in self.passed_over
            and each.may_belong_to(self._spool.place)
            and each.is_writer_alive() is False
        ]

    def adopt(self, orphans: list[FoundSpool], *, may_retry: bool = True) -> list[str] | None:
        """Upload these. Gives the names of their files, or None if there were no spools.

        A spool that fails is reported and stays. But with `may_retry`, an outage is raised.
        """
        names = []
        for orphan in orphans:
            try:
                names += self._request(partial(self._adopt, orphan))
            except SpoolError as error:
                self.report(orphan, str(error))
            except OSError as error:
                if self.is_stopped or (may_retry and error.errno not in PERMANENT_ERRNOS):
                    raise
                self.report(orphan, self.reason(error))
        return names if orphans else None

    def adopt_at_exit(self, close_timeout: float) -> None:
        """Have the exit upload what dead children leave, even if this run was never written to."""
        root = self._spool.path.parent
        for other in list(_parents):
            is_below = self._url.startswith(other.url.rstrip("/") + "/")
            if is_below and (other.root, other.options) == (root, self._options):
                return  # or many sub-runs would push their parent out
        _parents.append(_Parent(self._url, self._options, root, self.passed_over, close_timeout))

    def report(self, orphan: FoundSpool, reason: str) -> None:
        self.passed_over.add(orphan.path)
        self._status.warnings.add(
            ("orphan", orphan.path),
            f"{orphan.path}, which another writer left, was not uploaded to {self.name}: "
            f"{reason}; `asynclog sync` tries again",
        )

    def reason(self, error: OSError) -> str:
        """What went wrong, for a message that names the URL already."""
        return (error.strerror or str(error)).removeprefix(f"{self.name}: ")

    def _adopt(self, orphan: FoundSpool, storage: RemoteStorage) -> list[str]:
        def check_not_stopped() -> None:
            if self.is_stopped:
                raise OSError(errno.ECANCELED, "uploading has stopped")

        def note_progress(size: int) -> None:
            self._status.delivered_at = time.monotonic()
            check_not_stopped()

        path = orphan.path_below(self._spool.place, storage)
        deadline = time.monotonic() + _BUSY_SECONDS
        while path is not None and time.monotonic() < deadline:
            names = orphan.upload(storage.below(path) if path else storage, note_progress)
            if names is not None:
                return names
            check_not_stopped()
            time.sleep(0.05)
        self.passed_over.add(orphan.path)  # it is another run's, or in other hands
        return []

    def _import_back_end(self) -> None:
        self.is_importing = True
        with contextlib.suppress(Exception):  # the first request reports it
            import fsspec

            fsspec.get_filesystem_class(self._url.partition(":")[0])
        self._status.delivered_at = time.monotonic()
        self.is_importing = False

    def _list(self, storage: RemoteStorage) -> None:
        try:
            self._names = set(storage.list_names())
        except PermissionError:
            self._may_read = storage.check_writable()  # only an upload proves the keys useless

    def _request(self, request: Callable[[RemoteStorage], Result]) -> Result:
        try:
            if self._storage is None:
                self._storage = self._open()
            return request(self._storage)
        except OSError:
            if threading.main_thread().is_alive():
                raise
        # By now other exit handlers may have closed the connection.
        self._storage = self._open(skip_instance_cache=True)
        return request(self._storage)

    def _open(self, **options: object) -> RemoteStorage:
        try:
            storage = RemoteStorage(self._url, self._options | options)
        except InvalidValueError as error:
            raise OSError(errno.EINVAL, str(error)) from None
        loop = getattr(storage.filesystem, "loop", None)  # fsspec's own
        if loop is not None and not threading.main_thread().is_alive():
            loop.set_default_executor(_InlineExecutor())
            # Nothing closes a client that is opened this late, and aiohttp would complain of it.
            loop.set_exception_handler(lambda *_: None)
        return storage


@dataclasses.dataclass
class _Parent:
    """What it takes to reach a run again at exit, when its writer may be long gone."""

    url: str
    options: StorageOptions | None = dataclasses.field(repr=False)
    root: Path
    passed_over: set[Path]
    close_timeout: float

    def adopt_children(self) -> None:
        status, spool = Status(), Spool(self.root, self.url, self.options)
        folder = RemoteFolder(self.url, self.options, spool, status)
        folder.passed_over = self.passed_over
        orphans = [each for each in folder.orphans() if each.is_killed_child_of(spool.place)]
        if not orphans:
            return

        def adopt() -> None:
            folder.adopt(orphans, may_retry=False)

        status.delivered_at = time.monotonic()
        thread = start_thread(adopt, "asynclog-uploader")
        if thread is None:
            adopt()
        while thread is not None and thread.is_alive():
            seconds_left = status.delivered_at + self.close_timeout - time.monotonic()
            if seconds_left <= 0:
                for orphan in orphans:
                    if orphan.path.exists():
                        folder.report(orphan, "the store gave no answer")
                break
            thread.join(as_timeout(seconds_left))
        status.warnings.emit_without_raising()


_parents: deque[_Parent] = deque(maxlen=_RUNS_AT_EXIT)  # of this process's latest runs
reset_after_fork(_Parent, lambda _: _parents.clear())


def _adopt_for_children() -> None:
    for parent in list(_parents):
        parent.adopt_children()


# The first hook runs while threads can still start. The second runs after `multiprocessing` has
# ended the workers of the pools that are left.
with contextlib.suppress(AttributeError, RuntimeError):
    threading._register_atexit(_adopt_for_children)  # type: ignore[attr-defined]
multiprocessing.util.Finalize(None, _adopt_for_children, exitpriority=-1)


class _InlineExecutor(ThreadPoolExecutor):
    """Real executors refuse work once the main thread has ended, and host lookups need one."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future
