"""What fsspec leaves to its users: what a back end's error means, and reconnecting."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import threading
import weakref
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import urlsplit

from asynclog._io.urls import StorageOptions, open_filesystem

Result = TypeVar("Result")

SESSION_SCHEMES = ("ftp", "sftp", "ssh")
_TIMEOUT = 30  # seconds, as in fsspec's FTP. Without one, SFTP waits for ever on a silent link.

_sessions: weakref.WeakValueDictionary[object, Session] = weakref.WeakValueDictionary()

# Back ends are optional, so their classes go by name.
_ERRNOS = {
    "FileNotFoundError": errno.ENOENT,
    "PermissionError": errno.EACCES,
    "TypeError": errno.EINVAL,  # an unknown option
    # botocore
    "NoCredentialsError": errno.EACCES,
    "PartialCredentialsError": errno.EACCES,
    "ParamValidationError": errno.EINVAL,
    # Azure
    "ClientAuthenticationError": errno.EACCES,
    "ResourceNotFoundError": errno.ENOENT,
    # Google
    "DefaultCredentialsError": errno.EACCES,
    # paramiko
    "BadAuthenticationType": errno.EACCES,
    "BadHostKeyException": errno.EACCES,
    "PasswordRequiredException": errno.EACCES,
}

# These classes stand for passing failures too, and only the text tells a refusal.
_REFUSALS = {
    "OSError": r"Forbidden: ",  # gcsfs
    "AuthenticationException": r"Authentication failed\.",  # paramiko
    "error_perm": r"53[02]|55[03]",  # ftplib
}

# s3fs gives EINVAL for what S3 will never take, such as a bad token, but also for these.
_DAMAGED_ON_THE_WAY = ("BadDigest", "IncompleteBody", "InvalidPart", "MalformedXML")


def errno_of(error: Exception) -> int:
    """`ENOENT`, `EACCES` or `EINVAL` where a person is needed, and `EIO` where a retry may work."""
    for kind in type(error).__mro__:
        if kind.__name__ in _ERRNOS:
            return _ERRNOS[kind.__name__]
        if kind.__name__ in _REFUSALS and re.match(_REFUSALS[kind.__name__], str(error)):
            return errno.EACCES
    answer = getattr(error.__cause__, "response", None)  # botocore's, below the error of s3fs
    if isinstance(answer, dict) and getattr(error, "errno", None) in (errno.EINVAL, errno.EPERM):
        return errno.EIO if answer["Error"].get("Code") in _DAMAGED_ON_THE_WAY else errno.EINVAL
    # As Azure, gcsfs and aiohttp call it.
    statuses = (getattr(error, name, None) for name in ("status_code", "status", "code"))
    status = next(filter(None, statuses), None)
    return errno.EACCES if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) else errno.EIO


def session_for(url: str, options: StorageOptions | None) -> Session:
    """Servers allow few connections, so all the runs of a process share one."""
    key = os.getpid(), urlsplit(url)[:2], repr(options)
    return _sessions.setdefault(key, Session(url, options or {}))


class Session:
    """One SFTP or FTP connection, which fsspec would never reopen after it has dropped.

    It takes one request at a time, and closes with its last user.
    """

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
