"""Files that survive a power loss or a kill: syncing, temporary names and atomic replacement."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

if os.name == "posix":
    import fcntl

_TEMPORARY_NAME = re.compile(r"\.asynclog-[0-9a-f]{16}\.tmp")


def fsync(descriptor: int) -> None:
    # On macOS `fsync` stops at the drive's cache. Some mounts refuse the stronger call.
    if os.name == "posix" and hasattr(fcntl, "F_FULLFSYNC"):
        with _unless_unsupported():
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    with _unless_unsupported():
        os.fsync(descriptor)


def fsync_path(path: Path) -> None:
    """`fsync` a directory, or a file that is already closed."""
    # A path that is gone has nothing to sync, and Windows refuses to open a directory.
    with contextlib.suppress(FileNotFoundError, PermissionError):
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            fsync(descriptor)
        finally:
            os.close(descriptor)


def make_directories(directory: Path) -> list[Path]:
    """Make `directory` and its parents. Returns those to sync, so that a new file in it lasts."""
    changed = [directory]
    while not changed[-1].exists() and changed[-1].parent != changed[-1]:
        changed.append(changed[-1].parent)
    directory.mkdir(parents=True, exist_ok=True)
    return changed


@contextlib.contextmanager
def _unless_unsupported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY):  # a pipe, some mounts
            raise


def temporary_name() -> str:
    """A new hidden name for a draft or a probe, be it a file or a folder.

    It never holds `tfevents`, so no reader takes such a file for an event file. Our readers also
    pass over such a folder. TensorBoard does not, so a draft inside one needs a temporary name too.
    """
    return f".asynclog-{os.urandom(8).hex()}.tmp"


def is_temporary(name: str) -> bool:
    return _TEMPORARY_NAME.fullmatch(name) is not None


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], *, durable: bool = True) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` if the block ends without an error."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or device cannot be replaced
        with open(path, "wb") as file:
            yield file
        return
    target = os.path.realpath(path)  # a symbolic link stays a link
    draft = os.path.join(os.path.dirname(target), temporary_name())
    try:
        with Path(draft).open("xb") as file:  # the builtin is gone when Python shuts down
            yield file
            if durable:
                file.flush()
                fsync(file.fileno())
        with contextlib.suppress(OSError):  # no old file, or a file system without modes
            shutil.copymode(target, draft)
        _move(draft, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.filename == draft:
            error.filename = os.fspath(path)
        raise


def _move(draft: str, target: str) -> None:
    try:
        os.replace(draft, target)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOTSUP):
            raise
        # An object store's mount cannot rename, but there a file appears only once it is whole.
        with contextlib.suppress(OSError):
            os.unlink(target)
        shutil.copyfile(draft, target)
        with contextlib.suppress(OSError):
            os.unlink(draft)
