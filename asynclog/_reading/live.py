"""`follow`: a log's values as they are written.

The loop only hands values out. Listing, reading and decoding run on threads, a chunk at a time,
and no file stays open between two reads, so there is nothing to release but the read in progress.
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import math
from collections.abc import AsyncGenerator, Coroutine, Iterator
from itertools import islice
from typing import Any

from asynclog._formats.tfrecord_scan import Frames, FrameScanner
from asynclog._io.sources import CHUNK_BYTES
from asynclog._io.storage import (
    LocalStorage,
    RemoteStorage,
    Storage,
    StoredFile,
    event_files,
    in_reading_order,
    open_storage,
)
from asynclog._io.urls import Location, StorageOptions
from asynclog._reading.decoding import RunDecoder
from asynclog._reading.entries import EntryDecoder
from asynclog._reading.scanning import (
    DamagePolicy,
    Inflater,
    OnDamage,
    check_on_damage,
    reporting_damage,
    require_log,
)
from asynclog._reading.selection import Names, Selection
from asynclog._reading.watcher import FolderWatcher
from asynclog._util.checks import positive_seconds
from asynclog._util.warn import warn
from asynclog.errors import InvalidValueError
from asynclog.logged import LoggedValue

POLL_INTERVAL = 0.25

# About a millisecond of decoding. A thread that ran on would keep the GIL from the loop for five.
_VALUES_PER_TURN = 256
# A cancelled read gets this long to close its file. On a stalled disk it goes on by itself.
_CLOSE_SECONDS = 1.0
# Read again with each chunk, to tell a file that grew from another in its place. A few records,
# with their checksums, are enough.
_OVERLAP_BYTES = 256
# Listing more than this at each poll would take over a hundredth of a core.
_MAX_FILES_LISTED = 64


def follow(
    logdir: Location,
    *,
    runs: Names = None,
    tags: Names = None,
    kinds: Names = None,
    poll_interval: float = POLL_INTERVAL,
    on_damage: OnDamage = "raise",
    storage_options: StorageOptions | None = None,
) -> AsyncGenerator[LoggedValue, None]:
    """Give every value of a log from its start, and then each new one, until the caller stops.

    New files and runs are picked up, and `logdir` need not exist yet. Listing, reading and
    decoding happen off the event loop. Cancelling the task or leaving the `async for` leaves no
    file open.

    Args:
        logdir: A log directory or one event file, as a path or an fsspec URL.
        runs: A glob or a list of globs for the runs to read. The others are not opened.
        tags: A glob or a list of globs, such as `"train/*"`.
        kinds: One or more values of `LoggedValue.kind`, such as `"image"`.
        poll_interval: Seconds between two looks for new values, above 0.
        on_damage: `"raise"`, or `"skip"` to warn and go on at the next good record.
        storage_options: Settings for the URL's filesystem.

    Raises:
        InvalidValueError: A wrong argument, or a file that is not a log.
        CorruptDataError: Damage, unless it is skipped.
        OSError: The log cannot be read. Once a URL has answered, an outage is only a warning.
    """
    check_on_damage(on_damage)
    interval = positive_seconds("poll_interval", poll_interval)
    if interval == math.inf:
        raise InvalidValueError("poll_interval must be finite")
    return _follow(logdir, storage_options, Selection(tags, kinds, runs), on_damage, interval)


async def _follow(
    logdir: Location,
    storage_options: StorageOptions | None,
    selection: Selection,
    on_damage: OnDamage,
    poll_interval: float,
) -> AsyncGenerator[LoggedValue, None]:
    storage = await asyncio.to_thread(open_storage, logdir, storage_options)
    follower = Follower(storage, selection, on_damage, poll_interval)
    while True:
        async for value in follower.news():
            yield value
        await asyncio.sleep(poll_interval)


class FileCursor:
    """How far one file has been read, and the start of a record that is not whole yet."""

    def __init__(self, name: str, on_damage: OnDamage) -> None:
        self.position = 0
        self.overlap = b""  # the last bytes before the position
        self.policy = DamagePolicy(name, on_damage)
        self.inflater = Inflater(name)
        self.scanner = FrameScanner(resync=self.policy.skips)

    def advance(self, chunk: bytes, file: StoredFile) -> Iterator[Frames]:
        self.position += len(chunk)
        self.overlap = (self.overlap + chunk[-_OVERLAP_BYTES:])[-_OVERLAP_BYTES:]
        for data in self.inflater.feed(chunk):
            yield require_log(file, self.scanner.feed(data))
        if self.position >= file.size:
            yield require_log(file, self.scanner.pause())

    def sum_up_damage(self, file: StoredFile) -> None:
        damage = self.inflater.damage(file.size)
        if damage:
            self.policy.report(damage)
        self.policy.sum_up()


def read_if_there(storage: Storage, file: StoredFile, start: int, end: int) -> bytes:
    try:
        return storage.read_range(file, start, end)
    except FileNotFoundError:  # `max_files` may have deleted it since the listing
        return b""


def files_if_any(storage: Storage) -> list[StoredFile]:
    try:
        return event_files(storage)
    except FileNotFoundError:
        return []


class Follower:
    """Reads what a log has gained."""

    def __init__(
        self,
        storage: Storage,
        selection: Selection,
        on_damage: OnDamage,
        poll_interval: float = POLL_INTERVAL,
    ) -> None:
        self._poll_interval = poll_interval
        self._storage = storage
        self._selection = selection
        self._on_damage = on_damage
        self._decoders: dict[str, EntryDecoder] = {}  # by run
        self._cursors: dict[str, dict[str, FileCursor]] = {}  # by run, and then by `relative`
        self._watcher: FolderWatcher | None = None
        self._has_listed = self._in_outage = False

    async def news(self, *, latest_only: bool = False) -> AsyncGenerator[LoggedValue, None]:
        """One pass: what has been written since the last one.

        `latest_only` catches up on a long log in bulk, with one scalar for each tag and batch.
        """
        try:
            async with contextlib.aclosing(self._news(latest_only)) as values:
                async for value in values:
                    yield value
        except OSError as error:
            is_outage = isinstance(self._storage, RemoteStorage) and error.errno == errno.EIO
            if not (is_outage and self._has_listed):
                raise
            if not self._in_outage:
                warn(f"{error.strerror}; still trying")
            self._in_outage = True
        else:
            self._in_outage = False

    async def _news(self, latest_only: bool) -> AsyncGenerator[LoggedValue, None]:
        for file in await asyncio.to_thread(self._changed_files):
            cursor = self._cursor_of(file)
            decoder = self._decoder_of(file.run)
            decode = decoder.latest_values if latest_only else decoder.decoder.decode_frames
            # Only as far as the listing saw, or a busy run would keep the others waiting.
            while cursor.position < file.size:
                data = await self._read(file, cursor)
                chunk = data[len(cursor.overlap) :]
                if not chunk:  # deleted or cut since the listing
                    break
                if not data.startswith(cursor.overlap):
                    cursor = self._start_again(file, "was replaced")
                    continue
                batches = cursor.advance(chunk, file)
                items = (item for frames in batches for item in decode(frames))
                has_more = True
                while has_more:
                    turn = await asyncio.to_thread(list, islice(items, _VALUES_PER_TURN))
                    has_more = len(turn) == _VALUES_PER_TURN
                    for value in reporting_damage(turn, cursor.policy):
                        yield value
            cursor.sum_up_damage(file)

    def _changed_files(self) -> list[StoredFile]:
        if self._watcher:
            files, deleted = self._watcher.changes()
            files, gone = in_reading_order(files), {(file.run, file.relative) for file in deleted}
        else:
            files = self._list_files()
            gone = {(run, path) for run, cursors in self._cursors.items() for path in cursors}
            gone -= {(file.run, file.relative) for file in files}
        # What was deleted may be made again under the same name.
        listed_runs = {file.run for file in files}
        for run, path in gone:
            self._cursors.get(run, {}).pop(path, None)
            if not self._cursors.get(run) and run not in listed_runs:
                self._cursors.pop(run, None)
                self._decoders.pop(run, None)
        return [file for file in files if file.size != self._position_in(file)]

    def _list_files(self) -> list[StoredFile]:
        files = files_if_any(self._storage)
        self._has_listed = True
        if len(files) > _MAX_FILES_LISTED and isinstance(self._storage, LocalStorage):
            self._watcher = FolderWatcher(
                self._storage.name, self._selection.runs, self._poll_interval
            )
            return in_reading_order(self._watcher.changes()[0])
        return self._selection.files(files)

    def _decoder_of(self, run: str) -> EntryDecoder:
        if run not in self._decoders:
            decoder = RunDecoder(run, self._selection)
            self._decoders[run] = EntryDecoder(decoder, with_contents=True)
        return self._decoders[run]

    def _position_in(self, file: StoredFile) -> int:
        cursor = self._cursors.get(file.run, {}).get(file.relative)
        return cursor.position if cursor else 0

    def _cursor_of(self, file: StoredFile) -> FileCursor:
        cursors = self._cursors.setdefault(file.run, {})
        cursor = cursors.get(file.relative)
        if cursor is None:
            cursor = cursors[file.relative] = FileCursor(file.name, self._on_damage)
        elif file.size < cursor.position:
            cursor = self._start_again(file, f"has shrunk to {file.size:,} bytes")
        return cursor

    def _start_again(self, file: StoredFile, why: str) -> FileCursor:
        warn(f"{file.name} {why}: reading it from the start again")
        del self._cursors[file.run][file.relative]
        return self._cursor_of(file)

    async def _read(self, file: StoredFile, cursor: FileCursor) -> bytes:
        start = cursor.position - len(cursor.overlap)
        end = min(cursor.position + CHUNK_BYTES, file.size)
        read = asyncio.to_thread(read_if_there, self._storage, file, start, end)
        return await (_finishing(read) if isinstance(self._storage, LocalStorage) else read)


async def _finishing(read: Coroutine[Any, Any, bytes]) -> bytes:
    """If this is cancelled, the read has closed its file before the caller goes on."""
    task = asyncio.create_task(read)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task], timeout=_CLOSE_SECONDS)
        raise
