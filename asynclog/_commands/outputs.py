"""Where commands write. Work is done on a draft, so a failure leaves nothing half written."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from asynclog._events.naming import Naming
from asynclog._formats.tfrecord import TFRECORD
from asynclog._io.durability import replacing
from asynclog._io.storage import RemoteStorage, Storage, StoredFile
from asynclog.errors import InvalidValueError
from asynclog.proto import Event


def require_outside(target: Storage, source: Storage) -> None:
    """Refuse an output inside its source, where the next reader would take it for more runs."""
    if target.canonical_name().startswith(source.canonical_name()):
        raise InvalidValueError(f"{target.name} is inside {source.name}, which stays untouched")


def path_in(draft: Path, relative: str) -> Path:
    """Where a file of a source goes in a draft. Its folder is made."""
    path = draft / relative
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
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / Naming().next_name([])).open("xb") as file:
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
        if target.list_files() if isinstance(target, RemoteStorage) else os.listdir(target.name):
            raise FileExistsError(errno.EEXIST, "exists and is not an empty folder", target.name)
    with _draft_of(target) as draft:
        yield draft


@contextlib.contextmanager
def new_files(folder: Storage, names: Sequence[str]) -> Iterator[Path]:
    """A draft folder for files that go into `folder`, where none of `names` may exist."""
    for name in names:
        if existing := folder.find(name):
            raise FileExistsError(errno.EEXIST, "exists already", existing.name)
    with _draft_of(folder) as draft:
        yield draft


@contextlib.contextmanager
def _draft_of(folder: Storage) -> Iterator[Path]:
    """A folder whose content moves into `folder` if the block succeeds: all of it, or none."""
    with contextlib.ExitStack() as undo:
        if isinstance(folder, RemoteStorage):
            with tempfile.TemporaryDirectory() as draft:
                yield Path(draft)
                for path in sorted(filter(Path.is_file, Path(draft).rglob("*"))):
                    folder.upload(str(path), relative := path.relative_to(draft).as_posix())
                    undo.callback(_quietly, folder.delete, relative)
        else:
            target = Path(folder.name)
            for path in (*reversed(target.parents), target):
                if not path.exists():
                    undo.callback(_quietly, os.rmdir, path)
            target.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".asynclog-", dir=target) as draft:
                yield Path(draft)
                for path in list(Path(draft).iterdir()):
                    remove = shutil.rmtree if path.is_dir() else os.unlink
                    # It copies on an object store's mount, which cannot rename.
                    undo.callback(_quietly, remove, shutil.move(path, target))
        undo.pop_all()


def _quietly(remove: Callable[[Any], object], path: str | Path) -> None:
    with contextlib.suppress(OSError):  # the error that matters is the one being handled
        remove(path)
