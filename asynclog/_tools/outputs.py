"""Where commands write. Work is done on a draft, so a failure leaves nothing half written."""

from __future__ import annotations

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from asynclog._io.storage import RemoteStorage, Storage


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
    if isinstance(folder, RemoteStorage):
        with tempfile.TemporaryDirectory() as draft:
            yield Path(draft)
            for path in sorted(filter(Path.is_file, Path(draft).rglob("*"))):
                folder.upload(str(path), path.relative_to(draft).as_posix())
        return
    target = Path(folder.name)
    created = [path for path in (target, *target.parents) if not path.exists()]
    target.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".asynclog-", dir=target) as draft:
            yield Path(draft)
            for path in list(Path(draft).iterdir()):
                path.replace(target / path.name)
    except BaseException:
        with contextlib.suppress(OSError):
            for path in created:
                path.rmdir()
        raise
