"""A run's folder behind an fsspec URL, as one uploader sees it.

Its errors are `OSError`s that hold no credentials. Other threads make no request but `read`
and `probe`.
"""

from __future__ import annotations

import contextlib
import errno
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from asynclog._io.storage import RemoteStorage
from asynclog._io.urls import StorageOptions, redact
from asynclog._util.forks import holding_back_forks
from asynclog.errors import InvalidValueError

Result = TypeVar("Result")
# Given the names that exist and a wanted one, gives a name that sorts after them.
NextName = Callable[[Iterable[str], str], str]

# The files that a writer reads back, and so has to ask for by name where it may not list.
_READ_BACK = frozenset({"projector_config.pbtxt"})


class RemoteFolder:
    def __init__(self, url: str, next_name: NextName, options: StorageOptions | None) -> None:
        self.name = redact(url)
        self._url = url
        self._next_name = next_name
        self._options = dict(options or {})
        self._storage: RemoteStorage | None = None
        self._has_tried = False
        self._may_list = True
        self.first_listing: frozenset[str] | None = None  # what earlier runs left here
        self._last_segment: tuple[str, str] | None = None  # its local and its remote name

    def connect(self) -> None:
        self._request(lambda storage: None)

    def probe(self) -> None:
        """Make a request, to see whether the store answers. Call only after `connect`."""
        if self.first_listing is None:
            raise OSError(errno.ENOTCONN, f"{self.name} has not been reached")
        self.read(".asynclog-probe")

    def put(self, source: Path, name: str, is_segment: bool) -> None:
        self._request(
            lambda storage: storage.upload(
                str(source), self._segment_name(name) if is_segment else name
            )
        )

    def read(self, name: str) -> bytes | None:
        """Call only after `connect` has succeeded."""
        try:
            return self._request(lambda storage: storage.read(name))
        except PermissionError:
            if self._may_list:
                raise
            return None  # the keys may only write

    def reason(self, error: OSError) -> str:
        """What went wrong, for a message that names the URL already."""
        return (error.strerror or str(error)).removeprefix(f"{self.name}: ")

    def _request(self, request: Callable[[RemoteStorage], Result]) -> Result:
        try:
            return request(self._connected())
        except OSError:
            if threading.main_thread().is_alive():
                raise
        self._reopen_for_exit()
        return request(self._connected())

    def _connected(self) -> RemoteStorage:
        has_tried, self._has_tried = self._has_tried, True
        with contextlib.nullcontext() if has_tried else holding_back_forks():
            if self._storage is None:
                self._storage = self._open()
            if self.first_listing is None:
                self.first_listing = self._list(self._storage)
        return self._storage

    def _list(self, storage: RemoteStorage) -> frozenset[str]:
        try:
            return frozenset(storage.list_names())
        except PermissionError:
            storage.check_writable()  # only an upload proves that the keys are of no use
            self._may_list = False
            return _READ_BACK

    def _open(self, **options: object) -> RemoteStorage:
        try:
            return RemoteStorage(self._url, self._options | options)
        except InvalidValueError as error:
            raise OSError(errno.EINVAL, str(error)) from None

    def _reopen_for_exit(self) -> None:
        """By now other exit handlers may have closed the connection, and the loop's executor."""
        self._storage = self._open(skip_instance_cache=True)
        if loop := getattr(self._storage.filesystem, "loop", None):
            loop.set_default_executor(_InlineExecutor())

    def _segment_name(self, local_name: str) -> str:
        """The local name, unless an earlier run with a clock that was ahead sorts after it.

        A retry gets the same name, since the attempt that seemed to fail may have got through.
        """
        last = self._last_segment
        if last is None or last[0] != local_name:
            earlier = last[1:] if last else self.first_listing or ()
            last = self._last_segment = local_name, self._next_name(earlier, local_name)
        return last[1]


class _InlineExecutor(ThreadPoolExecutor):
    """Real executors refuse work once the main thread has ended, and host lookups need one."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future
