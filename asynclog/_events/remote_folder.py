"""A run's folder behind an fsspec URL. Its errors are `OSError`s that hold no credentials."""

from __future__ import annotations

import contextlib
import errno
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asynclog._events.naming import Naming
from asynclog._framing import urls
from asynclog.errors import InvalidValueError

# fsspec raises these without an errno. A missing package or a wrong option is as lasting.
_ERRNOS = (
    (FileNotFoundError, errno.ENOENT),
    (PermissionError, errno.EACCES),
    (InvalidValueError, errno.ENOTSUP),
)
LASTING_ERRNOS = frozenset(number for _, number in _ERRNOS)


class RemoteFolder:
    def __init__(self, url: str, naming: Naming, options: urls.StorageOptions | None) -> None:
        self._url = url
        self._naming = naming
        self._options = options
        self._filesystem: Any = None
        self._path = ""
        self._names: list[str] = []  # those that the next segment must sort after
        self._retried: tuple[str, str] | None = None  # a segment's local and remote name

    def connect(self) -> None:
        if self._filesystem is not None:
            return
        with self._safe_errors():
            filesystem, self._path = urls.open_filesystem(self._url, self._options)
            filesystem.invalidate_cache(self._path)
            with contextlib.suppress(FileNotFoundError):
                self._names = [*map(posixpath.basename, filesystem.ls(self._path, detail=False))]
            self._filesystem = filesystem

    def put(self, source: Path, name: str, is_segment: bool) -> None:
        target = posixpath.join(self._path, self._segment_name(name) if is_segment else name)
        with self._safe_errors():
            # The async file systems are object stores, where this would create a bucket.
            if not self._filesystem.async_impl:
                self._filesystem.makedirs(posixpath.dirname(target), exist_ok=True)
            self._filesystem.put_file(str(source), target)

    def get(self, name: str) -> bytes | None:
        """Call only after `connect` has succeeded."""
        with self._safe_errors(), contextlib.suppress(FileNotFoundError):
            return bytes(self._filesystem.cat_file(posixpath.join(self._path, name)))
        return None

    def _segment_name(self, local_name: str) -> str:
        """The local name, unless an earlier run with a clock that was ahead sorts after it."""
        if self._retried is None or self._retried[0] != local_name:
            name = self._naming.next_name(self._names, wanted=local_name)
            self._names, self._retried = [name], (local_name, name)
        return self._retried[1]

    @contextlib.contextmanager
    def _safe_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            number = next(
                (number for kind, number in _ERRNOS if isinstance(error, kind)), errno.EIO
            )
            reason = urls.redact(f"{type(error).__name__}: {error}", self._url, self._options)
            raise OSError(number, reason) from None  # a chained error would show credentials
