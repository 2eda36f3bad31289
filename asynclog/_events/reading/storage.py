"""Where a log is kept: its runs and their event files, on a local disk or behind an fsspec URL."""

from __future__ import annotations

import contextlib
import copy
import errno
import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO, Protocol

from asynclog._framing.urls import (
    Location,
    StorageOptions,
    as_url,
    is_url,
    open_filesystem,
    redact,
)
from asynclog._warn import warn
from asynclog.errors import AsynclogError, InvalidValueError

ROOT_RUN = "."
EVENT_FILE_MARK = "tfevents"

# What a back end's error means, by the name of its class or a base. The last three are botocore's.
_ERRNOS = {
    "FileNotFoundError": errno.ENOENT,
    "PermissionError": errno.EACCES,
    "TypeError": errno.EINVAL,  # an unknown option
    "NoCredentialsError": errno.EACCES,
    "PartialCredentialsError": errno.EACCES,
    "ParamValidationError": errno.EINVAL,
}


@dataclass(frozen=True)
class StoredFile:
    path: str  # as the storage knows it
    name: str  # as messages show it
    relative: str  # to the location, with `/`; empty if the location is this very file
    size: int

    @property
    def run(self) -> str:
        return posixpath.dirname(self.relative) or ROOT_RUN

    @property
    def basename(self) -> str:
        return os.path.basename(self.path)


class Stream(Protocol):
    def read(self, size: int = -1, /) -> bytes: ...


class Storage(Protocol):
    """One file, or a folder and all below it."""

    name: str

    def list_files(self, containing: str = "") -> list[StoredFile]:
        """The location itself if it is a file, else the files with `containing` in their names."""

    def find(self, relative: str) -> StoredFile | None:
        """The file at this path below the location, if there is one."""

    def parent(self) -> Storage: ...

    def open(self, file: StoredFile) -> contextlib.AbstractContextManager[Stream]: ...


def open_storage(location: Location, storage_options: StorageOptions | None = None) -> Storage:
    if not isinstance(location, str | os.PathLike) or location == "":
        what = "an empty string" if isinstance(location, str) else type(location).__name__
        raise InvalidValueError(f"expected a path or a URL, got {what}")
    if is_url(location):
        return RemoteStorage(as_url(location), storage_options)
    return LocalStorage(os.path.expanduser(location))


def event_files(storage: Storage) -> list[StoredFile]:
    """The files that TensorBoard would read, by run and then by name."""
    files = [
        file
        for file in storage.list_files(EVENT_FILE_MARK)
        if not file.relative.endswith(".profile-empty")
    ]
    return sorted(files, key=lambda file: (file.run != ROOT_RUN, file.run, file.relative))


class LocalStorage:
    def __init__(self, path: str) -> None:
        self.name = path

    def list_files(self, containing: str = "") -> list[StoredFile]:
        size = os.stat(self.name).st_size
        if not os.path.isdir(self.name):
            return [StoredFile(self.name, self.name, "", size)]
        return list(self._walk(self.name, "", containing, frozenset()))

    def find(self, relative: str) -> StoredFile | None:
        path = os.path.join(self.name, relative)
        if not os.path.isfile(path):
            return None
        return StoredFile(path, path, relative, os.path.getsize(path))

    def parent(self) -> LocalStorage:
        return LocalStorage(os.path.dirname(self.name) or os.curdir)

    def open(self, file: StoredFile) -> BinaryIO:
        return open(file.path, "rb")

    def _walk(
        self, folder: str, prefix: str, containing: str, parents: frozenset[str]
    ) -> Iterator[StoredFile]:
        real = os.path.realpath(folder)
        if real in parents:  # links are followed, as TensorBoard does, but not in circles
            return
        for entry in list(os.scandir(folder)):
            relative = prefix + entry.name
            try:
                if entry.is_dir():
                    yield from self._walk(entry.path, relative + "/", containing, parents | {real})
                elif containing in entry.name and entry.is_file():
                    yield StoredFile(entry.path, entry.path, relative, entry.stat().st_size)
            except FileNotFoundError:
                continue  # deleted since the listing
            except OSError as error:  # such as the `lost+found` of a mounted volume
                warn(f"{entry.path} is left out: {error.strerror}")


@dataclass
class _GuardedStream:
    name: str
    stream: Stream
    guard: Callable[[], contextlib.AbstractContextManager[None]]

    def read(self, size: int = -1, /) -> bytes:
        with self.guard():
            return self.stream.read(size)


class RemoteStorage:
    def __init__(self, url: str, storage_options: StorageOptions | None) -> None:
        self.name = redact(url)
        self._url = url
        self._options = storage_options
        with self._errors_redacted(self.name):
            self.filesystem, self._root = open_filesystem(url, storage_options)

    def list_files(self, containing: str = "") -> list[StoredFile]:
        with self._errors_redacted(self.name):
            self.filesystem.invalidate_cache()
            root = self.filesystem.info(self._root)
            if root["type"] != "directory":
                return [StoredFile(self._root, self.name, "", root["size"] or 0)]
            found = self.filesystem.find(self._root, detail=True)
        files = []
        for path, details in found.items():
            relative = path.lstrip("/").removeprefix(self._root.strip("/")).lstrip("/")
            if containing in posixpath.basename(path):
                files.append(self._file(path, relative, details))
        return files

    def list_names(self) -> list[str]:
        """What is directly in the folder. The folder may be missing, but not its bucket."""
        with self._errors_redacted(self.name):
            self.filesystem.invalidate_cache(self._root)
            with contextlib.suppress(FileNotFoundError):
                return [*map(posixpath.basename, self.filesystem.ls(self._root, detail=False))]
        try:
            if self._has_buckets():
                with self._errors_redacted(self.name):
                    self.filesystem.info(self._root.partition("/")[0])
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "the bucket does not exist", self.name) from None
        except PermissionError:
            pass  # keys may be good for one prefix only
        return []

    def find(self, relative: str) -> StoredFile | None:
        path = posixpath.join(self._root, relative)
        with contextlib.suppress(FileNotFoundError), self._errors_redacted(self.name):
            details = self.filesystem.info(path)
            if details["type"] != "directory":
                return self._file(path, relative, details)
        return None

    def parent(self) -> RemoteStorage:
        parent = copy.copy(self)
        parent.name = self.name.rstrip("/").rpartition("/")[0]
        parent._root = posixpath.dirname(self._root.rstrip("/"))
        return parent

    @contextlib.contextmanager
    def open(self, file: StoredFile) -> Iterator[Stream]:
        guard = partial(self._errors_redacted, file.name)
        with guard():
            stream = self.filesystem.open(file.path, "rb")
        with stream:
            yield _GuardedStream(file.name, stream, guard)

    def read(self, relative: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError), self._errors_redacted(self.name):
            return bytes(self.filesystem.cat_file(posixpath.join(self._root, relative)))
        return None

    def read_range(self, file: StoredFile, start: int, end: int) -> bytes:
        with self._errors_redacted(file.name):
            return bytes(self.filesystem.cat_file(file.path, start=start, end=end))

    def upload(self, source: str, relative: str) -> None:
        path = posixpath.join(self._root, relative)
        with self._errors_redacted(self.name):
            if not self._has_buckets():  # it has no folders, and a typo would create a bucket
                self.filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
            self.filesystem.put_file(source, path)

    def _has_buckets(self) -> bool:
        return hasattr(self.filesystem, "split_path")  # as those of S3, GCS and Azure do

    def _file(self, path: str, relative: str, details: Mapping[str, Any]) -> StoredFile:
        name = f"{self.name.removesuffix('/')}/{relative}"
        return StoredFile(path, name, relative, details["size"] or 0)

    @contextlib.contextmanager
    def _errors_redacted(self, name: str) -> Iterator[None]:
        """Each back end has its own exceptions, and they quote URLs and keys: none is chained."""
        try:
            yield
        except AsynclogError:
            raise
        except Exception as error:
            kinds = [kind.__name__ for kind in type(error).__mro__]
            number = next((_ERRNOS[kind] for kind in kinds if kind in _ERRNOS), errno.EIO)
            if number == errno.ENOENT:
                raise FileNotFoundError(number, os.strerror(number), name) from None
            reason = redact(f"{kinds[0]}: {error}", self._url, self._options)
            raise OSError(number, f"{name}: {reason}") from None
