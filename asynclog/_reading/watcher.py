"""Notices what changes in a large local log, without listing all of it at each poll.

Each poll looks at the log directory, at what has changed lately, and at the folders above that.
The rest is swept in turn, for a fixed share of a core. Nothing relies on notifications from the
kernel, which a network file system does not send for another machine's writes.
"""

from __future__ import annotations

import heapq
import os
import posixpath
import time
from collections.abc import Iterator
from itertools import islice

from asynclog._io.durability import is_temporary
from asynclog._io.storage import ROOT_RUN, StoredFile, is_event_file, lineage
from asynclog._reading.selection import Globs
from asynclog._util.warn import warn

_SWEEP_CPU_SHARE = 0.01
_MAX_SWEEP_SECONDS = 0.1  # at one poll: slow storage takes no CPU time, but delays the live runs
_CHECKS_PER_CLOCK_READING = 32
_ACTIVE_SECONDS = 60.0
_ALWAYS_ACTIVE = 32  # the latest to change, however long ago
# File systems round times by up to this, so a folder can change again and keep its time.
_TIME_GRAIN_SECONDS = 2.0
# An object store's mount never changes a folder's time, so one sweep in this many lists anyway.
_SWEEPS_PER_LISTING = 8


class FolderWatcher:
    """Keeps the last seen state of each event file and folder, by its path below the root.

    Not thread-safe: one call of `changes` at a time.
    """

    def __init__(self, root: str, runs: Globs, poll_interval: float) -> None:
        self._root = os.path.join(root, "")
        self._runs = runs
        self._sizes: dict[str, int] = {}
        self._entries: dict[str, tuple[str, ...]] = {}  # of each folder
        self._listed_at: dict[str, float] = {}  # a folder's own time, if its listing is reliable
        self._active: dict[str, float] = {}  # when each of the latest changes was
        self._changed: dict[str, StoredFile] = {}
        self._deleted: list[StoredFile] = []
        self._sweep = self._sweep_for_ever()
        self._cpu_allowance = 0.0
        self._cpu_per_poll = poll_interval * _SWEEP_CPU_SHARE

    def changes(self) -> tuple[list[StoredFile], list[StoredFile]]:
        """The event files that are new or have another size, and those that are gone."""
        is_first = not self._entries
        for path in {ROOT_RUN}.union(*map(lineage, self._active)):
            self._check(path)
        # At first everything is new, which does not show that it is being written.
        recent = float("inf") if is_first else time.time() - _ACTIVE_SECONDS
        latest = set(heapq.nlargest(_ALWAYS_ACTIVE, self._active, self._active.__getitem__))
        self._active = {
            path: at for path, at in self._active.items() if at > recent or path in latest
        }
        self._sweep_on()
        found = list(self._changed.values()), self._deleted
        self._changed, self._deleted = {}, []
        return found

    def _sweep_on(self) -> None:
        now = time.monotonic()
        # Only a debt is carried over, such as that from listing a large folder.
        self._cpu_allowance = min(self._cpu_allowance, 0) + self._cpu_per_poll
        for _ in range(0, len(self._sizes) + len(self._entries), _CHECKS_PER_CLOCK_READING):
            if self._cpu_allowance <= 0 or time.monotonic() - now > _MAX_SWEEP_SECONDS:
                break
            start = time.thread_time()
            for path, must_list in islice(self._sweep, _CHECKS_PER_CLOCK_READING):
                self._check(path, must_list=must_list)
            self._cpu_allowance -= time.thread_time() - start

    def _sweep_for_ever(self) -> Iterator[tuple[str, bool]]:
        while True:
            for turn in range(_SWEEPS_PER_LISTING):
                for number, path in enumerate([*self._sizes, *self._entries] or [ROOT_RUN]):
                    yield path, number % _SWEEPS_PER_LISTING == turn

    def _check(self, path: str, *, must_list: bool = False) -> None:
        try:
            if path in self._sizes:
                self._check_file(path)
            elif path in self._entries or path == ROOT_RUN:
                self._check_folder(path, must_list)
        except (FileNotFoundError, NotADirectoryError):
            self._forget(path)
        except OSError as error:
            if path == ROOT_RUN:
                raise
            warn(f"{self._root}{path} is left out: {error.strerror}")

    def _check_file(self, path: str) -> None:
        status = os.stat(self._root + path)
        if status.st_size != self._sizes[path]:
            is_new = self._sizes[path] < 0
            self._active[path] = status.st_mtime if is_new else time.time()
            self._sizes[path] = status.st_size
            self._changed[path] = self._stored(path)

    def _check_folder(self, folder: str, must_list: bool) -> None:
        modified = os.stat(self._root + folder).st_mtime
        if self._listed_at.get(folder) == modified and not must_list:
            return
        self._listed_at[folder] = modified
        if abs(time.time() - modified) < _TIME_GRAIN_SECONDS:
            del self._listed_at[folder]
        found = self._list(folder)
        for path in set(self._entries.get(folder, ())).difference(found):
            self._forget(path)
        self._entries[folder] = tuple(found)
        new = [path for path in found if path not in self._sizes and path not in self._entries]
        # A writer finishes a file before it starts the next, and their values must come in order.
        known_files = [path for path in found if path in self._sizes]
        if new and known_files:
            self._check(max(known_files))
        for path in new:
            if found[path]:
                self._entries[path] = ()
                self._active[path] = modified
            else:
                self._sizes[path] = -1
            self._check(path)

    def _list(self, folder: str) -> dict[str, bool]:
        """The event files and the folders in a folder, and whether each is a folder."""
        prefix = "" if folder == ROOT_RUN else f"{folder}/"
        is_selected = folder in self._runs
        found = {}
        for entry in os.scandir(self._root + folder):
            if is_temporary(entry.name):
                continue
            try:
                if entry.is_dir():
                    if not (entry.is_symlink() and self._leads_back(entry.path, folder)):
                        found[prefix + entry.name] = True
                elif is_selected and is_event_file(entry.name) and entry.is_file():
                    found[prefix + entry.name] = False
            except OSError as error:
                warn(f"{self._root}{prefix}{entry.name} is left out: {error.strerror}")
        return found

    def _leads_back(self, link: str, folder: str) -> bool:
        return any(os.path.samefile(link, self._root + above) for above in lineage(folder))

    def _forget(self, path: str) -> None:
        if path in self._sizes:
            self._deleted.append(self._stored(path))
            del self._sizes[path]
        for entry in self._entries.pop(path, ()):
            self._forget(entry)
        self._active.pop(path, None)
        # Something may take its name, and only a listing of its folder would show that.
        for folder in (path, posixpath.dirname(path) or ROOT_RUN):
            self._listed_at.pop(folder, None)

    def _stored(self, path: str) -> StoredFile:
        return StoredFile(self._root + path, self._root + path, path, self._sizes[path])
