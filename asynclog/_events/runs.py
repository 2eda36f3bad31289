"""Where a run's events are kept, as far as its `History` has to read them back or move them.

A run can outlast a writer's queue: a `SummaryWriter` that is written to after `close` goes on with
the same one. All here runs on the worker.
"""

from __future__ import annotations

import abc
import concurrent.futures
import contextlib
import errno
import functools
import os
import tempfile
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from asynclog._core.files import FolderSink
from asynclog._core.sink import Sink, Status
from asynclog._core.worker import start_thread
from asynclog._events.readback import OutOfReach, Part
from asynclog._io import urls
from asynclog._io.durability import replacing
from asynclog._io.storage import RemoteStorage, StoredFile, is_event_file
from asynclog._io.streams import as_os_error
from asynclog._util.forks import holding_back_forks
from asynclog.config import EventWriterConfig

if TYPE_CHECKING:
    from asynclog._core.remote.spool_sink import SpoolSink

Result = TypeVar("Result")

_RECENT_BYTES = 8 * 2**20  # what is kept in memory where the log cannot be read back
_LOCAL_FILES, _REMOTE_FILES = 1024, 8  # the most that one search opens
_REMOTE_BLOCK = 2**20
_REMOTE_SECONDS = 5.0  # for a request: a program must be able to log during an outage


class Run:
    """A run that has no folder, such as a stream. It keeps its latest bytes in memory."""

    name = "the stream"

    def __init__(self) -> None:
        self.status = Status()  # of the sink that writes the run just now
        self.held_warnings: dict[Hashable, str] = {}  # given at the latest when the writer closes
        self.settings: dict[str, bytes] = {}  # hparams and layout, for a new file to repeat
        self.earlier_names: list[str] = []  # the event files of earlier writers, in order
        self.own_names: list[str] = []
        self.wait_for_turn: Callable[[], object] | None = None  # set before the first event
        self._recent = bytearray()
        self._written = 0

    def warn(self, cause: Hashable, message: str) -> None:
        self.status.warnings.add(cause, message)

    def give_held_warnings(self) -> None:
        while self.held_warnings:
            self.warn(*self.held_warnings.popitem())

    def take_turn(self, status: Status) -> None:
        """Called before a sink writes the run."""
        self.status = status
        wait, self.wait_for_turn = self.wait_for_turn, None
        if wait is not None:
            wait()

    def enter(self, sink: Sink) -> None:
        """Called before anything else is asked."""
        self.take_turn(sink.status)

    def has_earlier(self, sink: Sink) -> bool:
        return bool(self.earlier_names)

    def remember(self, data: bytes | memoryview) -> None:
        self._written += len(data)
        self._recent += memoryview(data)[-_RECENT_BYTES:]
        del self._recent[:-_RECENT_BYTES]

    def written_bytes(self) -> int:
        return self._written

    def newest_first(self) -> Iterator[Part]:
        """All of the run, this writer's events included."""
        yield Part(len(self._recent), lambda start, end: bytes(self._recent[start:end]))
        if self._written > len(self._recent):
            raise OutOfReach
        yield from self.earlier(newest_first=True)

    def earlier(self, *, newest_first: bool = False) -> Iterator[Part]:
        """What earlier writers left."""
        return self._parts(reversed(self.earlier_names) if newest_first else self.earlier_names)

    def keep_current_file(self) -> None:
        """Have `max_files` spare the file that the next event goes to."""

    def _parts(self, names: Iterable[str]) -> Iterator[Part]:
        return iter(())


class FolderRun(Run, abc.ABC):
    """A run with files, which a rerun can move. Names are relative, with `/`."""

    @abc.abstractmethod
    def list_names(self) -> list[str]:
        """What is directly in the folder."""

    @abc.abstractmethod
    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    @abc.abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Create or replace a file, atomically."""

    @abc.abstractmethod
    def move(self, name: str, new_name: str) -> None:
        """Rename a file. The folder of its new name is made."""

    @abc.abstractmethod
    def remove(self, name: str) -> None:
        """Delete a file."""

    def _local_part(self, path: Path | None) -> Iterator[Part]:
        """The file, if it is there."""
        if path is not None and path.is_file():
            yield Part(path.stat().st_size, functools.partial(self._read_range, path))

    def _read_range(self, path: Path, start: int, end: int) -> bytes:
        with path.open("rb") as file:  # the builtin is gone when Python shuts down
            file.seek(start)
            data = file.read(end - start)
        self.status.progress_at = time.monotonic()  # a long search is no stall
        return data

    def list_earlier(self) -> None:
        names = {name for name in self.list_names() if is_event_file(name)}
        self.earlier_names = sorted(names.difference(self.own_names))


class LocalRun(FolderRun):
    """A run in a local directory, or in one given file."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory  # a sub-run takes its place if another process writes there
        self.name = str(directory)
        self.made_at = time.time()
        self.listing_error: OSError | None = None
        self.kept_names: set[str] = set()  # which `max_files` spares
        self.keeps_next_file = False
        self._is_between_files = True

    def enter(self, sink: Sink) -> None:
        assert isinstance(sink, FolderSink)
        super().enter(sink)
        self._is_between_files = sink.file_size is None
        if self._is_between_files:
            sink.claim()

    def has_earlier(self, sink: Sink) -> bool:
        if self.listing_error is not None:
            raise self.listing_error
        return bool(self.earlier_names)

    def list_earlier(self) -> None:
        super().list_earlier()
        names = self.earlier_names  # a sub-run may be called "tfevents"
        self.earlier_names = [name for name in names if not (self.directory / name).is_dir()]

    def add_own(self, name: str) -> None:
        self._written = self.written_bytes()
        self.own_names.append(name)
        if self.keeps_next_file:
            self.kept_names.add(name)
            self.keeps_next_file = False

    def add_earlier(self, records: bytes) -> None:
        """Store these right after what the earlier writers left."""
        name = f"{self.earlier_names[-1]}.mended"
        self.write(name, records)
        self.earlier_names.append(name)

    def written_bytes(self) -> int:
        with contextlib.suppress(IndexError, OSError):
            return self._written + (self.directory / self.own_names[-1]).stat().st_size
        return self._written

    def newest_first(self) -> Iterator[Part]:
        yield from self._parts(reversed(self.own_names))
        yield from self.earlier(newest_first=True)

    def keep_current_file(self) -> None:
        if self._is_between_files:
            self.keeps_next_file = True
        else:
            self.kept_names.add(self.own_names[-1])

    def list_names(self) -> list[str]:
        return os.listdir(self.directory)

    def read(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return (self.directory / name).read_bytes()
        return None

    def write(self, name: str, content: bytes) -> None:
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.directory / name) as file:
            file.write(content)

    def move(self, name: str, new_name: str) -> None:
        (self.directory / new_name).parent.mkdir(exist_ok=True)
        os.rename(self.directory / name, self.directory / new_name)

    def remove(self, name: str) -> None:
        (self.directory / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # the folders that are empty now
            for folder in Path(name).parents[:-1]:
                (self.directory / folder).rmdir()

    def _parts(self, names: Iterable[str]) -> Iterator[Part]:
        for count, name in enumerate(names):
            if count == _LOCAL_FILES:
                raise OutOfReach
            yield from self._local_part(self.directory / name)


class RemoteRun(FolderRun):
    """A run behind a URL. This writer's own events are read back from memory, in an outage too."""

    def __init__(self, url: str, config: EventWriterConfig) -> None:
        super().__init__()
        self.name = urls.redact(url)
        self._open = functools.cache(lambda: RemoteStorage(url, config.storage_options))
        # A writer that closes must get its events into the spool before it gives up.
        self._patience = min(_REMOTE_SECONDS, config.close_timeout / 4)
        self._moving_patience = config.close_timeout / 2
        self.segment: Path | None = None  # the spool's current file

    def has_earlier(self, sink: Sink) -> bool:
        cast("SpoolSink", sink).catch_up(self._patience)
        self.list_earlier()
        return bool(self.earlier_names)

    def remember_segment(self, path: Path) -> None:
        """Called when a segment is finished, before it is uploaded and gone."""
        self.segment = None
        with contextlib.suppress(OSError):
            size = path.stat().st_size
            start = max(size - _RECENT_BYTES, 0)
            self._written += start
            self.remember(self._read_range(path, start, size))

    def written_bytes(self) -> int:
        return self._written + sum(part.size for part in self._local_part(self.segment))

    def newest_first(self) -> Iterator[Part]:
        yield from self._local_part(self.segment)
        yield from super().newest_first()

    def list_names(self) -> list[str]:
        return self._ask(RemoteStorage.list_names)

    def read(self, name: str) -> bytes | None:
        return self._ask(RemoteStorage.read, name, patience=self._moving_patience)

    def write(self, name: str, content: bytes) -> None:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "content")
            source.write_bytes(content)
            self._ask(RemoteStorage.upload, str(source), name, patience=self._moving_patience)

    def move(self, name: str, new_name: str) -> None:
        self._ask(RemoteStorage.move, name, new_name, patience=self._moving_patience)

    def remove(self, name: str) -> None:
        self._ask(RemoteStorage.delete, name)

    def _parts(self, names: Iterable[str]) -> Iterator[Part]:
        for count, name in enumerate(names):
            if count == _REMOTE_FILES:
                raise OutOfReach
            file = self._ask(RemoteStorage.find, name)
            if file is not None:
                yield Part(file.size, self._reader(file))

    def _reader(self, file: StoredFile) -> Callable[[int, int], bytes]:
        """Reads whole blocks and keeps the latest, since a search asks for many small ranges."""

        @functools.lru_cache(maxsize=4)
        def block(start: int) -> bytes:
            end = min(start + _REMOTE_BLOCK, file.size)
            return self._ask(RemoteStorage.read_range, file, start, end)

        def read(start: int, end: int) -> bytes:
            first = start - start % _REMOTE_BLOCK
            data = b"".join(map(block, range(first, end, _REMOTE_BLOCK)))
            return data[start - first : end - first]

        return read

    def _ask(self, request: Callable[..., Result], *arguments: Any, patience: float = 0) -> Result:
        """Make a request on a thread of its own, so that the worker can give up waiting."""
        answer: concurrent.futures.Future[Result] = concurrent.futures.Future()

        def ask() -> None:
            try:
                with holding_back_forks():  # a back end imports until its first request is done
                    answer.set_result(request(self._open(), *arguments))
            except BaseException as error:
                answer.set_exception(as_os_error(error))

        if start_thread(ask, "asynclog-history") is None:
            raise OSError(errno.ECANCELED, "Python is exiting")
        patience = patience or self._patience
        if not concurrent.futures.wait([answer], patience).done:
            raise OSError(errno.ETIMEDOUT, f"the store gave no answer in {patience:g} s")
        result = answer.result()
        self.status.progress_at = time.monotonic()
        return result
