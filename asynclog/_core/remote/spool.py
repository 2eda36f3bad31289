"""A spool: the local folder that holds what one writer has not yet uploaded.

    <spool_dir>/.writer-<id>                  locked by a process for as long as it has spools here
    <spool_dir>/<label>.<time>.<id>/          a log directory like any other, and in it:
    <spool_dir>/<label>.<time>.<id>/.place    JSON: where the files go, and whose they are

The system frees a lock when its process dies, which is how others know that a spool is theirs to
upload. There is one lock for all the spools of a process, since it may have thousands of runs.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import shutil
import threading
import time
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from asynclog._io import urls
from asynclog._io.durability import fsync_path, is_temporary, make_directories, replacing
from asynclog._io.keys import options_without_keys, url_without_keys
from asynclog._io.locks import PathLock
from asynclog._io.storage import canonical_url
from asynclog._io.streams import StrPath
from asynclog._util.forks import reset_after_fork

PLACE_FILE, UPLOAD_LOCK = ".place", ".uploading"
LABEL_CHARACTERS = 120  # a longer label loses its start
_STAMP = re.compile(r"(?<=\.tfevents\.)[0-9]{1,10}")
_AZURE_ACCOUNT = re.compile(r"(?:AccountName|BlobEndpoint)=([^;]*)")

given_up: set[Path] = set()  # this process's spools whose place files do not say so yet


@dataclasses.dataclass(frozen=True)
class Place:
    """The content of a spool's place file. It holds no keys."""

    url: str
    server: str  # one URL names different places on two servers; empty for the default one
    options: dict[str, Any]
    writer: str = ""  # the name of its lock; empty once it has given the spool up
    first_second: int = 0  # see `remote_name`

    @classmethod
    def of(cls, url: str, options: urls.StorageOptions | None) -> Place:
        url, options = canonical_url(url), options or {}
        return cls(url, _server(url, options), options_without_keys(options))

    def remote_name(self, name: str) -> str:
        """What a file of the spool is called at the URL, whichever process uploads it.

        TensorBoard reads a run in the order of the names. If an earlier writer's clock was ahead,
        a second that comes after its files is put in front of a segment's own time.
        """
        stamp = _STAMP.search(name)
        if stamp is None or _second(stamp) > self.first_second:
            return name
        return f"{name[: stamp.start()]}{self.first_second}.{name[stamp.start() :]}"


class Spool:
    """A writer's own spool. Its folder exists only while there is something in it."""

    def __init__(self, root: Path, url: str, options: urls.StorageOptions | None) -> None:
        self._made_at = time.time()
        self.place = Place.of(url, options)
        stamp = time.strftime("%Y%m%d-%H%M%S")
        self.path = root / f"{label(self.place.url)}.{stamp}.{uuid.uuid4().hex[:8]}"
        # Hold this from `prepare` until a file is made, so that the folder is not cleared away.
        self.lock = threading.RLock()
        self._is_made = False
        self._unsynced: list[Path] = []

    def prepare(self) -> None:
        """Make the folder and its place file, unless they are there."""
        with self.lock:
            if not (self._is_made and (self.path / PLACE_FILE).exists()):
                self._unsynced = [self.path / PLACE_FILE, *make_directories(self.path)]
                self.place = dataclasses.replace(self.place, writer=_locks.acquire(self.path))
                self._is_made = True
                self._store()

    def sync(self) -> None:
        for path in self._unsynced:
            fsync_path(path)
        self._unsynced = []

    def sort_after(self, names: Iterable[str]) -> None:
        """Have the segments sort after these files, which are at the URL already."""
        stamps = filter(None, map(_STAMP.search, names))
        latest = max(map(_second, stamps), default=0)
        if latest >= int(self._made_at):
            with self.lock:
                self.place = dataclasses.replace(self.place, first_second=latest + 1)
                if self._is_made and self.path.exists():
                    self._store()

    def remove_if_empty(self) -> None:
        with self.lock:
            if self._is_made and remove_if_empty(self.path):
                self._let_go()

    def give_up(self) -> None:
        """Let this process's next writer take what remains. It does no I/O, so any thread may."""
        if self._is_made:
            given_up.add(self.path)

    def close(self) -> None:
        """Leave what remains to any other writer, though this process lives on."""
        with self.lock:
            self.remove_if_empty()
            if self._is_made:
                self.place = dataclasses.replace(self.place, writer="")
                with contextlib.suppress(OSError):  # then it is free when the process ends
                    self._store()
                self._let_go()
            given_up.discard(self.path)

    def _let_go(self) -> None:
        self._is_made = False
        _locks.release(self.path)

    def _store(self) -> None:
        with replacing(self.path / PLACE_FILE, durable=False) as file:
            file.write(json.dumps(dataclasses.asdict(self.place)).encode())


class _WriterLocks:
    """This process's lock in each `spool_dir`, and the spools that need it."""

    def __init__(self) -> None:
        self._reset()
        reset_after_fork(self, _WriterLocks._reset)

    def _reset(self) -> None:
        self._name = f".writer-{uuid.uuid4().hex}"
        self._mutex = threading.Lock()
        self._held: dict[Path, tuple[PathLock, set[Path]]] = {}

    def acquire(self, spool: Path) -> str:
        """Gives the name of the lock."""
        path = spool.with_name(self._name)
        with self._mutex:
            lock, spools = self._held.get(path) or (PathLock(path), set())
            try:
                while not (lock.is_held() or lock.try_acquire()):
                    path.touch()  # raises, unless another process was only looking at the lock
            except OSError:
                path.touch()  # where locks fail, others cannot tell that a writer is dead
            spools.add(spool)
            self._held[path] = lock, spools
        return self._name

    def release(self, spool: Path) -> None:
        path = spool.with_name(self._name)
        with self._mutex:
            lock, spools = self._held[path]
            spools.discard(spool)
            if not spools:
                del self._held[path]
                lock.release()
                with contextlib.suppress(OSError):
                    path.unlink()


_locks = _WriterLocks()


def spool_root(spool_dir: StrPath | None) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.join("~", ".cache")
    return Path(os.path.expanduser(spool_dir or Path(cache, "asynclog", "spool"))).absolute()


def label(url: str) -> str:
    """How the names of a URL's spools begin. Different URLs can have the same label."""
    text = re.sub(r"[^A-Za-z0-9_.]+", "-", urls.redact(url))
    text = text.replace("tfevents", "events")  # such a folder would break TensorBoard
    return text[-LABEL_CHARACTERS:].strip("-.")


def waiting_files(spool: Path) -> list[str]:
    """What is to be uploaded, as sorted paths from the spool, with `/`."""

    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):  # unreadable must not pass for empty
            raise error

    paths = (Path(top, name) for top, _, names in os.walk(spool, onerror=fail) for name in names)
    return sorted(
        path.relative_to(spool).as_posix()
        for path in paths
        if path.name not in (PLACE_FILE, UPLOAD_LOCK)
        and not (is_temporary(path.name) or path.is_symlink())
    )


def remove_if_empty(spool: Path) -> bool:
    """Remove a spool in which nothing waits. Gives whether that was so."""
    try:
        if waiting_files(spool):
            return False
    except OSError:
        return False
    shutil.rmtree(spool, ignore_errors=True)
    return True


def _second(stamp: re.Match[str]) -> int:
    return int(stamp[0].ljust(10, "0"))  # as it sorts


def _server(url: str, options: urls.StorageOptions) -> str:
    """The endpoint or account that the options, or else the environment, give for this URL."""
    scheme = url.partition("://")[0]
    if scheme == "memory":
        return f"the memory of process {os.getpid()}"
    if scheme == "file":
        return ""
    from fsspec.config import conf

    options = {**conf.get(scheme, {}), **options}
    client = options.get("client_kwargs")
    variables = {
        "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
        "gs": ("STORAGE_EMULATOR_HOST",),
        **dict.fromkeys(("az", "abfs"), ("AZURE_STORAGE_ACCOUNT_NAME",)),
    }
    candidates = [
        *(options.get(name) for name in ("endpoint_url", "account_name", "host")),
        client.get("endpoint_url") if isinstance(client, dict) else None,
        *_AZURE_ACCOUNT.findall(str(options.get("connection_string"))),
        *map(os.environ.get, variables.get(scheme, ())),
    ]
    return url_without_keys(str(next(filter(None, candidates), ""))).rstrip("/")
