"""Where commands write. Work is done on a draft, so a failure leaves nothing half written.

Only `kill -9` can leave a draft behind. No reader takes it for a run, since its event files have
other names until they are moved into place, and the next command for that folder removes it.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from asynclog._events.naming import Naming
from asynclog._formats.tfrecord import TFRECORD
from asynclog._io.durability import is_temporary, replacing, temporary_name
from asynclog._io.locks import PathLock
from asynclog._io.storage import EVENT_FILE_MARK, RemoteStorage, Storage, StoredFile
from asynclog.errors import InvalidValueError
from asynclog.proto import Event

_DRAFT_MARK = "tfeven~s"  # stands for `tfevents` in the names of a draft, and is as long
# While files are moved or uploaded into place, this lists them, for a retry after a kill.
_JOURNAL = ".asynclog-unfinished"


def require_outside(target: Storage, source: Storage) -> None:
    """Refuse an output inside its source, where the next reader would take it for more runs."""
    if target.canonical_name().startswith(source.canonical_name()):
        raise InvalidValueError(f"{target.name} is inside {source.name}, which stays untouched")


def path_in(draft: Path, relative: str) -> Path:
    """Where a file goes in a draft. Its folder is made."""
    path = draft / relative
    path = path.with_name(path.name.replace(EVENT_FILE_MARK, _DRAFT_MARK))
    if not path.resolve().is_relative_to(draft.resolve()):  # an object's name can hold `..`
        raise InvalidValueError(f"the name {relative} leads outside the copy")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def copy_file(storage: Storage, file: StoredFile, path: Path) -> None:
    with storage.open(file) as stream, path.open("wb") as out:
        shutil.copyfileobj(stream, out)


@contextlib.contextmanager
def new_event_file(folder: Path) -> Iterator[BinaryIO]:
    """The file of a new run, open after its first record. A later writer's file sorts after it."""
    with path_in(folder, Naming().next_name([])).open("xb") as file:
        version = Event(wall_time=time.time(), file_version="brain.Event:2")
        file.write(TFRECORD.encode(version.SerializeToString()))
        yield file


@contextlib.contextmanager
def replaced_file(target: Storage) -> Iterator[BinaryIO]:
    """A file that takes the place of `target` once it is whole."""
    if isinstance(target, RemoteStorage):
        name = os.path.basename(target.name)
        with _draft_of(target.parent()) as draft, (draft / name).open("wb") as file:
            yield file
    else:
        with replacing(target.name) as file:
            yield file


@contextlib.contextmanager
def new_folder(target: Storage) -> Iterator[Path]:
    """A draft for a folder that is absent or empty, so that nothing is mixed or overwritten."""
    with contextlib.suppress(FileNotFoundError):
        _remove_dead_drafts(target)
        _remove_unfinished(target)
        if target.list_files() if isinstance(target, RemoteStorage) else os.listdir(target.name):
            raise FileExistsError(errno.EEXIST, "exists and is not an empty folder", target.name)
    with _draft_of(target, has_journal=True) as draft:
        yield draft


@contextlib.contextmanager
def new_files(folder: Storage, names: Sequence[str]) -> Iterator[Path]:
    """A draft folder for files that go into `folder`, where none of `names` may exist."""
    for name in names:
        existing = folder.find(name)
        if existing:
            raise FileExistsError(errno.EEXIST, "exists already", existing.name)
    with contextlib.suppress(OSError):
        _remove_dead_drafts(folder)
    with _draft_of(folder) as draft:
        yield draft


@contextlib.contextmanager
def _draft_of(folder: Storage, *, has_journal: bool = False) -> Iterator[Path]:
    """A folder whose files move into `folder` if the block succeeds: all of them, or none."""
    with contextlib.ExitStack() as undo:
        with _workspace(folder, undo) as workspace:
            draft = workspace / "files"
            draft.mkdir()
            yield draft
            files = {
                path.relative_to(draft).as_posix().replace(_DRAFT_MARK, EVENT_FILE_MARK): path
                for path in filter(Path.is_file, draft.rglob("*"))
            }
            # Event files go last, so that a run never shows before the files that it names.
            names = sorted(files, key=lambda name: (EVENT_FILE_MARK in name, name))
            if has_journal:
                files[_JOURNAL] = workspace / _JOURNAL
                files[_JOURNAL].write_bytes(b"\0".join(map(os.fsencode, names)))
                names.insert(0, _JOURNAL)
            for name in names:
                undo.callback(_delete, folder, name)
                _put(files[name], folder, name)
        undo.pop_all()
    if has_journal:
        _delete(folder, _JOURNAL)


@contextlib.contextmanager
def _workspace(folder: Storage, undo: contextlib.ExitStack) -> Iterator[Path]:
    """A temporary folder: inside a local `folder`, so that its files need only a rename."""
    if isinstance(folder, RemoteStorage):
        with tempfile.TemporaryDirectory() as temporary:
            yield Path(temporary)
        return
    workspace = Path(folder.name, temporary_name())
    for path in reversed(workspace.parents):
        if not path.exists():
            undo.callback(_remove_if_empty, path)
    lock = PathLock(workspace / "lock")
    try:
        workspace.mkdir(parents=True)
        with contextlib.suppress(OSError):  # then no other command can take the lock either
            lock.try_acquire()
        yield workspace
    finally:
        lock.release()
        shutil.rmtree(workspace, ignore_errors=True)


def _remove_dead_drafts(folder: Storage) -> None:
    if isinstance(folder, RemoteStorage):
        return
    for name in filter(is_temporary, os.listdir(folder.name)):
        lock = PathLock(Path(folder.name, name, "lock"))
        with contextlib.suppress(OSError):  # it is a file, or locks do not work here
            if lock.try_acquire():
                lock.release()
                shutil.rmtree(Path(folder.name, name))


def _remove_unfinished(folder: Storage) -> None:
    """Remove what a killed command had already moved into place, if there is nothing else."""
    journal = folder.find(_JOURNAL)
    if journal is None:
        return
    with folder.open(journal) as stream:
        listed = set(map(os.fsdecode, stream.read().split(b"\0")))
    found = {file.relative for file in folder.list_files()} - {_JOURNAL}
    if found <= listed:
        for name in [*found, _JOURNAL]:
            _delete(folder, name)
        for path, _, _ in os.walk(folder.name, topdown=False):  # made for a file that never came
            if path != folder.name:
                _remove_if_empty(Path(path))


def _put(path: Path, folder: Storage, name: str) -> None:
    if isinstance(folder, RemoteStorage):
        folder.upload(str(path), name)
    else:
        Path(folder.name, name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, Path(folder.name, name))  # copies on a mount that cannot rename


def _delete(folder: Storage, name: str) -> None:
    """Delete a file, and the folders below `folder` that this empties. Errors change nothing."""
    with contextlib.suppress(OSError):
        if isinstance(folder, RemoteStorage):
            folder.delete(name)
            return
        Path(folder.name, name).unlink(missing_ok=True)
        for above in Path(name).parents[:-1]:
            os.rmdir(folder.name / above)


def _remove_if_empty(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.rmdir()
