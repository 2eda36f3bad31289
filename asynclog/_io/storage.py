"""Where a log is kept: its runs and their event files, on a local disk or behind an fsspec URL."""

from __future__ import annotations

import contextlib
import copy
import errno
import os
import posixpath
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeVar

from asynclog._io.backends import SESSION_SCHEMES, errno_of, session_for
from asynclog._io.durability import fsync_path, temporary_name
from asynclog._io.keys import url_without_keys
from asynclog._io.urls import (
    Location,
    StorageOptions,
    as_url,
    is_url,
    join,
    open_filesystem,
    redact,
)
from asynclog._util.warn import warn
from asynclog.errors import AsynclogError, InvalidValueError

ROOT_RUN = "."
EVENT_FILE_MARK = "tfevents"
_SAME_SCHEMES = {"s3a": "s3", "gcs": "gs", "ssh": "sftp", "local": "file"}

Result = TypeVar("Result")


@dataclass(frozen=True)
class StoredFile:
    """A file as a listing found it. It may have grown since."""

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
    """A stored file that is open for reading."""

    def read(self, size: int = -1, /) -> bytes: ...


class Storage(Protocol):
    """One file, or a folder and all below it."""

    name: str

    def list_files(self, containing: str = "") -> list[StoredFile]:
        """The location itself if it is a file, else the files with `containing` in their names."""

    def find(self, relative: str) -> StoredFile | None:
        """The file at this path below the location, if there is one."""

    def parent(self) -> Storage: ...

    def canonical_name(self) -> str:
        """The same for every spelling of the location, and the start of that of all below it."""

    def open(self, file: StoredFile) -> contextlib.AbstractContextManager[Stream]: ...

    def read_range(self, file: StoredFile, start: int, end: int) -> bytes: ...


def open_storage(location: Location, storage_options: StorageOptions | None = None) -> Storage:
    if not isinstance(location, str | os.PathLike) or location == "":
        what = "an empty string" if isinstance(location, str) else type(location).__name__
        raise InvalidValueError(f"expected a path or a URL, got {what}")
    if is_url(location):
        return RemoteStorage(as_url(location), storage_options)
    return LocalStorage(os.path.expanduser(location))


def canonical_url(url: str) -> str:
    """One spelling for each place, with no keys in it."""
    scheme, _, path = url_without_keys(url).partition("://")
    scheme = _SAME_SCHEMES.get(scheme, scheme)
    if scheme == "file":
        path = Path(path).expanduser().absolute().as_posix()
    return f"{scheme}://{path.rstrip('/')}"


def event_files(storage: Storage) -> list[StoredFile]:
    """The files that TensorBoard would read, by run and then by name."""
    files = storage.list_files(EVENT_FILE_MARK)
    return in_reading_order(
        file for file in files if not file.relative or is_event_file(file.basename)
    )


def is_event_file(name: str) -> bool:
    return EVENT_FILE_MARK in name and not name.endswith(".profile-empty")


def in_reading_order(files: Iterable[StoredFile]) -> list[StoredFile]:
    return sorted(files, key=lambda file: (file.run != ROOT_RUN, file.run, file.relative))


def lineage(run: str) -> Iterator[str]:
    """The run, and then each folder above it, up to `ROOT_RUN`."""
    while run != ROOT_RUN:
        yield run
        run = run.rpartition("/")[0] or ROOT_RUN
    yield ROOT_RUN


class LocalStorage:
    """A location on a local or mounted disk."""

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

    def canonical_name(self) -> str:
        return os.path.join(os.path.realpath(self.name), "")

    def open(self, file: StoredFile) -> BinaryIO:
        return open(file.path, "rb")

    def read_range(self, file: StoredFile, start: int, end: int) -> bytes:
        with self.open(file) as stream:
            stream.seek(start)
            return stream.read(end - start)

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
                    # On Windows, the entry's own size lags while a writer holds the file open.
                    yield StoredFile(entry.path, entry.path, relative, os.stat(entry.path).st_size)
            except FileNotFoundError:
                continue  # deleted since the listing
            except OSError as error:  # such as the `lost+found` of a mounted volume
                warn(f"{entry.path} is left out: {error.strerror}")


@dataclass
class _GuardedStream:
    """A back end's file, whose errors come out as `OSError` with no credentials in them."""

    name: str
    stream: Stream
    guard: Callable[[], contextlib.AbstractContextManager[None]]

    def read(self, size: int = -1, /) -> bytes:
        with self.guard():
            return self.stream.read(size)


@dataclass
class _RangeStream:
    """Holds nothing open between two reads, so it outlives a connection."""

    read_range: Callable[[int, int], bytes]
    end: int
    position: int = 0

    def read(self, size: int = -1, /) -> bytes:
        end = self.end if size < 0 else min(self.position + size, self.end)
        data = self.read_range(self.position, end) if end > self.position else b""
        self.position += len(data)
        return data


class RemoteStorage:
    """A location behind an fsspec URL. Its errors are `OSError`s that hold no keys."""

    def __init__(self, url: str, storage_options: StorageOptions | None) -> None:
        self.name = redact(url)
        self._url = url
        self._options = storage_options
        scheme = url.partition("://")[0]
        self._is_local = scheme in ("file", "local")
        self._unsynced: set[Path] = set()  # local folders with new entries
        self._session = self.filesystem = None
        with self._errors_redacted(self.name):
            if scheme in SESSION_SCHEMES:
                self._session = session_for(url, storage_options)
                self._root: str = self._session.request(lambda fs: fs._strip_protocol(url))
            else:
                self.filesystem, self._root = open_filesystem(url, storage_options)
        # S3, GCS and Azure have buckets but no folders, and `makedirs` might create a bucket.
        self._has_buckets = hasattr(self.filesystem, "split_path")

    def list_files(self, containing: str = "") -> list[StoredFile]:
        def walk(filesystem: Any) -> list[StoredFile]:
            filesystem.invalidate_cache()
            root = filesystem.info(self._root)
            if root["type"] != "directory":
                return [StoredFile(self._root, self.name, "", root["size"] or 0)]
            files = []
            for path, details in filesystem.find(self._root, detail=True).items():
                relative = path.lstrip("/").removeprefix(self._root.strip("/")).lstrip("/")
                if containing in posixpath.basename(path):
                    files.append(self._file(path, relative, details))
            return files

        return self._request(walk)

    def list_names(self) -> list[str]:
        """What is directly in the folder. The folder may be missing, but not its bucket."""

        def names(filesystem: Any) -> list[str]:
            filesystem.invalidate_cache(self._root if self._has_buckets else None)
            return [*map(posixpath.basename, filesystem.ls(self._root, detail=False))]

        with contextlib.suppress(FileNotFoundError):
            return self._request(names)
        if self._has_buckets:
            try:
                self._request(lambda fs: fs.info(self._root.partition("/")[0]))
            except FileNotFoundError:
                self.check_writable()  # gcsfs also calls a bucket missing that it may not list
            except OSError:
                pass  # keys may be good for a prefix, or for objects only
        return []

    def list_entries(self) -> tuple[list[str], list[str]]:
        """The names of the files and of the folders in this one. A store's folders are buckets."""

        def entries(filesystem: Any) -> list[Mapping[str, Any]]:
            if self._is_local:  # older versions of fsspec fail if an entry is deleted meanwhile
                return [
                    {"name": entry.path, "type": "directory" if entry.is_dir() else "file"}
                    for entry in os.scandir(self._root or "/")
                ]
            filesystem.invalidate_cache()
            return list(filesystem.ls(self._root, detail=True))

        files: list[str] = []
        folders: list[str] = []
        for entry in self._request(entries):
            path = entry["name"].rstrip("/")
            if path != self._root.rstrip("/"):
                (files if entry["type"] == "file" else folders).append(posixpath.basename(path))
        return files, folders

    def check_writable(self) -> bool:
        """Upload an empty file, and delete it if the keys allow. Gives whether they may read it."""
        name = temporary_name()  # new, since keys may forbid overwriting
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, name).touch()
            try:
                self.upload(os.path.join(folder, name), name)
            except FileNotFoundError:
                raise OSError(errno.ENOENT, "the bucket does not exist", self.name) from None
        try:
            return self.read(name) is not None
        except PermissionError:
            return False
        finally:
            with contextlib.suppress(OSError):
                self.delete(name)

    def move(self, relative: str, new_relative: str) -> None:
        source, target = (posixpath.join(self._root, name) for name in (relative, new_relative))

        def move(filesystem: Any) -> None:
            if self._has_buckets:  # `mv` would take `[` and `*` in a name for a pattern
                filesystem.cp_file(source, target)
                filesystem.rm_file(source)
            else:
                filesystem.invalidate_cache()
                filesystem.makedirs(posixpath.dirname(target), exist_ok=True)
                filesystem.mv(source, target)

        self._request(move)

    def delete(self, relative: str) -> None:
        self._request(lambda fs: fs.rm_file(posixpath.join(self._root, relative)))

    def find(self, relative: str) -> StoredFile | None:
        path = posixpath.join(self._root, relative)
        with contextlib.suppress(FileNotFoundError):
            details = self._request(lambda fs: fs.info(path))
            if details["type"] != "directory":
                return self._file(path, relative, details)
        return None

    def parent(self) -> RemoteStorage:
        parent = copy.copy(self)
        parent.name = self.name.rstrip("/").rpartition("/")[0]
        parent._url = canonical_url(self._url).rpartition("/")[0]
        parent._root = posixpath.dirname(self._root.rstrip("/"))
        return parent

    def below(self, relative: str) -> RemoteStorage:
        below = copy.copy(self)
        below.name = f"{self.name.removesuffix('/')}/{relative}"
        below._url = join(self._url, relative)
        below._root = posixpath.join(self._root, relative)
        return below

    def canonical_name(self) -> str:
        if self._is_local:
            return LocalStorage(self._root).canonical_name()
        return canonical_url(self._url) + "/"

    @contextlib.contextmanager
    def open(self, file: StoredFile) -> Iterator[Stream]:
        if self._session:
            yield _RangeStream(partial(self.read_range, file), file.size)
            return
        with self._request(lambda fs: fs.open(file.path, "rb"), file.name) as stream:
            yield _GuardedStream(file.name, stream, partial(self._errors_redacted, file.name))

    def read(self, relative: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return bytes(
                self._request(lambda fs: fs.cat_file(posixpath.join(self._root, relative)))
            )
        return None

    def read_range(self, file: StoredFile, start: int, end: int) -> bytes:
        data = self._request(lambda fs: fs.cat_file(file.path, start=start, end=end), file.name)
        return bytes(data)

    def upload(self, source: str, relative: str) -> None:
        """When this returns, the source may be deleted."""
        path = posixpath.join(self._root, relative)

        def put(filesystem: Any) -> None:
            if not self._has_buckets:
                filesystem.invalidate_cache()  # another process may have made the folder
                filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
            filesystem.put_file(source, path)

        def put_and_sync(filesystem: Any) -> None:
            file = Path(path)
            self._unsynced.update(folder.parent for folder in file.parents if not folder.exists())
            put(filesystem)
            for each in (file, file.parent, *self._unsynced):
                fsync_path(each)
            self._unsynced.clear()

        self._request(put_and_sync if self._is_local else put)

    def _request(self, request: Callable[[Any], Result], name: str = "") -> Result:
        with self._errors_redacted(name or self.name):
            return self._session.request(request) if self._session else request(self.filesystem)

    def _file(self, path: str, relative: str, details: Mapping[str, Any]) -> StoredFile:
        name = f"{self.name.removesuffix('/')}/{relative}"
        return StoredFile(path, name, relative, details["size"] or 0)

    @contextlib.contextmanager
    def _errors_redacted(self, name: str) -> Iterator[None]:
        """Turn a back end's error into `OSError`. It is not chained, since it may quote keys."""
        try:
            yield
        except AsynclogError:
            raise
        except Exception as error:
            number = errno_of(error)
            if number == errno.ENOENT:
                raise FileNotFoundError(number, os.strerror(number), name) from None
            reason = redact(f"{type(error).__name__}: {error}", self._url, self._options)
            raise OSError(number, f"{name}: {reason}") from None
