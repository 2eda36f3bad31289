"""Making what was written survive a power loss."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

if os.name == "posix":
    import fcntl


def fsync(descriptor: int) -> None:
    # On macOS `fsync` stops at the drive's cache. Some mounts refuse the stronger call.
    if os.name == "posix" and (full_sync := getattr(fcntl, "F_FULLFSYNC", None)):
        with _unless_unsupported():
            fcntl.fcntl(descriptor, full_sync)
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
