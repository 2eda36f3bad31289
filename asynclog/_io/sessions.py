"""SFTP and FTP keep one connection open, and fsspec never reopens it when it drops."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

from asynclog._io.urls import StorageOptions, open_filesystem

Result = TypeVar("Result")

SESSION_SCHEMES = ("ftp", "sftp", "ssh")
_TIMEOUT = 30  # seconds, as in fsspec's FTP. Without one, SFTP waits for ever on a silent link.

_sessions: weakref.WeakValueDictionary[object, Session] = weakref.WeakValueDictionary()


def session_for(url: str, options: StorageOptions | None) -> Session:
    """Servers allow few connections, so all the runs of a process share one."""
    key = os.getpid(), urlsplit(url)[:2], repr(options)
    return _sessions.setdefault(key, Session(url, options or {}))


class Session:
    """Owns one connection, which takes a request at a time and closes with its last user."""

    def __init__(self, url: str, options: StorageOptions) -> None:
        self._url = url
        self._options = {**options, "skip_instance_cache": True}
        self._lock = threading.Lock()
        self._filesystem: Any = None

    def request(self, request: Callable[[Any], Result]) -> Result:
        """Call `request` with the filesystem, and once more if the connection has dropped."""
        with self._lock:
            with contextlib.suppress(ConnectionLostError):
                return self._attempt(request)
            return self._attempt(request)

    def _attempt(self, request: Callable[[Any], Result]) -> Result:
        if self._filesystem is None:
            self._connect()
        try:
            return request(self._filesystem)
        finally:
            # Check after a success too: fsspec reports a dropped connection as a short listing.
            self._check_connection()

    def _connect(self) -> None:
        filesystem, _ = open_filesystem(self._url, self._options)
        self._close = weakref.finalize(self, _close, filesystem, os.getpid())
        self._close.atexit = False  # exit handlers still upload
        if hasattr(filesystem, "ssh_kwargs"):
            filesystem.ftp.get_channel().settimeout(self._options.get("timeout") or _TIMEOUT)
        self._filesystem = filesystem

    def _check_connection(self) -> None:
        try:
            if self._filesystem.protocol == "ftp":
                self._filesystem.ftp.voidcmd("NOOP")
            else:
                self._filesystem.info("/")
        except (FileNotFoundError, PermissionError):
            pass  # the server answered, so the connection is up
        except Exception as error:
            self._filesystem = None
            self._close()
            raise ConnectionLostError(f"the connection was lost ({error!r})") from None


class ConnectionLostError(ConnectionError):
    """The connection dropped during a request, whose result therefore cannot be trusted."""


def _close(filesystem: Any, owner: int) -> None:
    if os.getpid() == owner:  # a forked child would hang up on its parent's behalf
        with contextlib.suppress(Exception):
            (filesystem.ftp if filesystem.protocol == "ftp" else filesystem.client).close()
