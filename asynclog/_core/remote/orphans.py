"""Spools whose writer has ended: finding them, and uploading what they hold.

Whoever uploads one holds a lock in it, so no two processes do it at once. A file is
deleted only after its upload, and gets the same name each time, so a kill at any moment is safe.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from google.protobuf import text_format

from asynclog._core.remote import spool
from asynclog._core.remote.spool import LABEL_CHARACTERS, PLACE_FILE, UPLOAD_LOCK, Place, label
from asynclog._formats.tfrecord_scan import FrameScanner
from asynclog._io.durability import replacing
from asynclog._io.locks import PathLock, is_locked
from asynclog._io.storage import RemoteStorage, is_event_file
from asynclog.proto.plugins_pb2 import ProjectorConfig

PROJECTOR_CONFIG = "projector_config.pbtxt"
_FOLDER_NAME = re.compile(r"(?P<label>.*)\.\d{8}-\d{6}\.[0-9a-f]{8}")
_SEGMENT_NAME = re.compile(r".*\.tfevents\.\d{10}\.(?P<host>.+?)\.\d{6}\.(?P<pid>\d{1,9}).*")
_LOCK_NAME = re.compile(r"\.writer-[0-9a-f]+")
_QUIET_SECONDS = 24 * 3600
_READ_BYTES = 2**17  # a scan of this much holds the interpreter lock for about a millisecond


class SpoolError(Exception):
    """A spool cannot be uploaded for a reason of its own, so trying again would not help."""


def spools_in(root: Path, url: str = "") -> list[FoundSpool]:
    """The oldest first, and those of live writers too. `url` rules out most of other places."""
    try:
        names = os.listdir(root)
    except (FileNotFoundError, NotADirectoryError):
        return []
    start = label(url)
    names = [name for name in names if name.startswith(start) or len(name) > LABEL_CHARACTERS]
    found = [FoundSpool(root / name) for name in names if is_spool(root / name)]
    return sorted(found, key=lambda each: each.path.name.rsplit(".", 2)[1:])


def remove_litter(root: Path) -> None:
    """Remove the empty folders and the locks of processes that were killed as they tidied up."""
    for path in root.glob("*"):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime < _QUIET_SECONDS:
                continue  # a writer may be about to use it
            if is_spool(path):
                path.rmdir()
            elif _LOCK_NAME.fullmatch(path.name) and not is_locked(path):
                path.unlink()


def is_spool(path: Path) -> bool:
    return bool(_FOLDER_NAME.fullmatch(path.name)) and path.is_dir() and not path.is_symlink()


class FoundSpool:
    """A spool that this writer or command did not make.

    `place` is None if the place file is damaged, which `damage` then describes, or if there is
    none: the first releases wrote no such file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.label = path.name.rsplit(".", 2)[0]
        self._read_place()

    def _read_place(self) -> None:
        self.place: Place | None = None
        self.damage = ""
        try:
            content = (self.path / PLACE_FILE).read_bytes()
            if content:  # a power cut can leave it empty
                self.place = _parse_place(content)
        except FileNotFoundError:
            pass
        except OSError as error:
            self.damage = f"its file {PLACE_FILE} cannot be read ({error.strerror})"
        except (ValueError, TypeError):
            self.damage = f"its file {PLACE_FILE}, which says where it belongs, is damaged"

    def size(self) -> int:
        """Of the files that wait. It is only an estimate while others are uploading them."""
        total = 0
        with contextlib.suppress(OSError):
            for name in spool.waiting_files(self.path):
                total += (self.path / name).stat().st_size
        return total

    def is_writer_alive(self) -> bool | None:
        """None if that cannot be told."""
        if self.path in spool.given_up:
            return False
        with contextlib.suppress(OSError, SpoolError):
            self._read_place()
            if self.place is None:
                return self._seems_in_use()
            return bool(self.place.writer) and is_locked(self.path.with_name(self.place.writer))
        return None

    def may_belong_to(self, run: Place) -> bool:
        """Whether it may be for this run or one below it, as far as that shows with no request."""
        if self.place is None:
            return f"{self.label}-".startswith(f"{label(run.url)}-")
        return self.place.server == run.server and f"{self.place.url}/".startswith(f"{run.url}/")

    def is_killed_child_of(self, run: Place) -> bool:
        """After `may_belong_to`: whether it is a sub-run's, and no writer has reported it yet."""
        if self.place is None or self.path in spool.given_up:
            return False
        return bool(self.place.writer) and self.place.url != run.url

    def _seems_in_use(self) -> bool | None:
        """With no lock to ask, go by the process that the segments name, or else by their age."""
        names = spool.waiting_files(self.path)
        if not names:
            return True  # a writer may be making it just now
        origin = self._origin()
        this_host = re.sub(r"[^\w.-]", "_", socket.gethostname())
        if origin and origin["host"] == this_host and os.name == "posix":
            try:
                os.kill(int(origin["pid"]), 0)
            except ProcessLookupError:
                return False
            return True
        changed_at = max((self.path / name).stat().st_mtime for name in names)
        return False if time.time() - changed_at > _QUIET_SECONDS else None

    def upload(self, storage: RemoteStorage, advance: Callable[[int], object]) -> list[str] | None:
        """Upload the files, remove the spool, and give the names that they got.

        Gives None if another process is at it. `advance` is told the size of each uploaded file.

        Raises:
            SpoolError: The spool is damaged. Its sound segments have been uploaded.
            OSError: The store has failed.
        """
        self._remove_writers_lock()
        lock = PathLock(self.path / UPLOAD_LOCK)
        try:
            if not lock.try_acquire():
                return None
        except FileNotFoundError:
            return []
        except OSError as error:
            raise SpoolError(f"it cannot be locked ({error.strerror})") from None
        try:
            # Since the last look, a live writer may have removed the spool and made it again.
            is_dead = not self.is_writer_alive()
            names = self._upload_files(storage, advance) if is_dead else []
        finally:
            with contextlib.suppress(OSError):
                os.unlink(lock.path)
            lock.release()
        if is_dead:
            spool.remove_if_empty(self.path)
        with contextlib.suppress(OSError):
            self.path.rmdir()  # our lock may have kept another process from removing it
        return names

    def _remove_writers_lock(self) -> None:
        """Without that file, the writer's other spools count as a dead one's too."""
        if self.place and self.place.writer:
            path = self.path.with_name(self.place.writer)
            with contextlib.suppress(OSError):
                if not is_locked(path):  # a process that has given up one spool may have others
                    path.unlink()

    def _upload_files(self, storage: RemoteStorage, advance: Callable[[int], object]) -> list[str]:
        uploaded, damage = [], []
        # The Projector's config goes last: one that names a missing file breaks it for every run.
        with _reading(self.path):
            names = spool.waiting_files(self.path)
        names.sort(key=lambda name: name == PROJECTOR_CONFIG)
        for name in names:
            path = self.path / name
            remote_name = self.place.remote_name(name) if self.place and "/" not in name else name
            try:
                size = _trim_segment(path) if _is_segment(name) else _size(path)
                if name == PROJECTOR_CONFIG:
                    _add_embeddings(path, storage.read(name))
            except SpoolError as error:
                damage.append(str(error))
                continue
            if not _is_segment(name) or (size and not _is_there(storage, remote_name, size)):
                storage.upload(str(path), remote_name)
            uploaded.append(remote_name)
            with _reading(path):
                path.unlink()
            advance(size)
        if damage:
            raise SpoolError("; ".join(damage))
        return uploaded

    def matching_urls(self, start: RemoteStorage, url: str) -> set[str]:
        """For a spool with no place file: the folders at or below `url` that have its label.

        A label shows `/`, `-` and other signs alike, so only the store's folders can tell what it
        stood for. `start` is the storage of `url`.
        """
        own = label(url)
        matches = {url} if own == self.label else set()
        rest = self.label.removeprefix(own)
        if not self.label.startswith(own) or rest[:1] not in ("", "-"):
            return matches
        prefix = url if url.endswith("/") else url + "/"
        origin = self._origin()
        if origin and rest == f"-{origin['host']}-{origin['pid']}":  # a child's sub-run
            return {prefix + rest[1:]}
        try:
            files, folders = start.list_entries()
        except (FileNotFoundError, PermissionError):
            return matches
        for name in folders:
            matches |= self.matching_urls(start.below(name), prefix + name)
        # A run of which nothing was uploaded has no folder yet, but its parent may exist.
        holds_runs = not url.endswith("/") and not any(map(is_event_file, files))
        if not matches and holds_runs and rest.count("-") == 1:
            matches.add(prefix + rest[1:])
        return matches

    def path_below(self, run: Place, storage: RemoteStorage) -> str | None:
        """After `may_belong_to`: its path from `run`, whose storage is given. None if elsewhere."""
        if self.place is not None:
            urls = {self.place.url}
        else:
            urls = self.matching_urls(storage, run.url)
            if urls:  # a run that is not below this one may have the label too
                top = run.url
                while "/" in top.partition("://")[2].strip("/"):
                    top, storage = top.rpartition("/")[0], storage.parent()
                urls |= self.matching_urls(storage, top)
        paths = [url[len(run.url) + 1 :] for url in urls if f"{url}/".startswith(f"{run.url}/")]
        if paths and self.damage:
            raise SpoolError(self.damage)
        if paths and len(urls) > 1:
            raise SpoolError(f"it may be for {' or '.join(sorted(urls))}")
        return paths[0] if paths else None

    def _origin(self) -> re.Match[str] | None:
        """The host and the process that its segments name."""
        with _reading(self.path):
            names = spool.waiting_files(self.path)
        return next(filter(None, map(_SEGMENT_NAME.fullmatch, names)), None)


def _parse_place(content: bytes) -> Place:
    place = Place(**json.loads(content))
    fields = (place.url, place.server, place.options, place.writer, place.first_second)
    if [*map(type, fields)] != [str, str, dict, str, int] or "://" not in place.url:
        raise ValueError("a field has the wrong type")
    if place.writer and not _LOCK_NAME.fullmatch(place.writer):
        raise ValueError("this is not the name of a lock")
    return place


def _is_segment(name: str) -> bool:
    return "/" not in name and is_event_file(name)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Keeps a local failure from being taken for an outage of the store."""
    try:
        yield
    except OSError as error:
        raise SpoolError(f"{path.name}: {error.strerror}") from None


def _size(path: Path) -> int:
    with _reading(path):
        return path.stat().st_size


def _trim_segment(path: Path) -> int:
    """Verify a segment, and cut off a record that the kill left unfinished. Gives its size."""
    scanner = FrameScanner(resync=False)
    with _reading(path), path.open("r+b") as file:
        for frames in scanner.scan(iter(partial(file.read, _READ_BYTES), b"")):
            for damage in frames.damage:
                raise SpoolError(
                    f"{path.name} is damaged at byte {damage.offset} ({damage.reason}); "
                    "`asynclog copy --skip-damage` saves the rest of it"
                )
        if scanner.held:
            file.truncate(scanner.offset)
    return scanner.offset


def _is_there(storage: RemoteStorage, name: str, size: int) -> bool:
    """Whether an upload got through just before a kill. Some keys may not overwrite."""
    try:
        found = storage.find(name)
    except PermissionError:
        return False
    return found is not None and found.size == size


def _add_embeddings(config: Path, stored: bytes | None) -> None:
    """Keep the embeddings that a writer on another machine has added to the run meanwhile."""
    with _reading(config):
        try:
            ours = text_format.Parse(config.read_bytes().decode(), ProjectorConfig())
            theirs = text_format.Parse((stored or b"").decode(), ProjectorConfig())
        except (text_format.ParseError, UnicodeDecodeError):
            raise SpoolError(f"{config.name} cannot be parsed, here or at the URL") from None
        known = {entry.tensor_name for entry in ours.embeddings}
        ours.embeddings.extend(each for each in theirs.embeddings if each.tensor_name not in known)
        with replacing(config, durable=False) as file:
            file.write(text_format.MessageToString(ours).encode())
