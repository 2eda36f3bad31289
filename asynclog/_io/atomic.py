"""Replacing a file so that it is, at every moment, either the old one or the whole new one."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from typing import BinaryIO

from asynclog._io.durability import fsync
from asynclog._io.sources import StrPath


@contextlib.contextmanager
def replacing(path: StrPath, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` if the block ends without an error."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or device cannot be replaced
        with open(path, "wb") as file:
            yield file
        return
    target = os.path.realpath(path)  # a symbolic link stays a link
    draft = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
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
