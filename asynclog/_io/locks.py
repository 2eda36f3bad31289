"""Advisory locks between processes. The system frees a lock when its holder dies."""

from __future__ import annotations

import contextlib
import os
import sys

from asynclog._util.forks import holding_back_forks, reset_after_fork

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl


class PathLock:
    """An exclusive lock on a folder, or on a file, which is made if it is missing.

    Two objects exclude each other within one process too. A forked child holds none of its
    parent's locks. On Windows and on NFS, only files can be locked.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path
        self._descriptor: int | None = None
        self._process = os.getpid()
        reset_after_fork(self, PathLock.release)

    def try_acquire(self) -> bool:
        """False if another has the lock.

        Raises:
            OSError: The path cannot be opened, or locks do not work there.
        """
        self.release()
        self._process = os.getpid()
        flags = os.O_RDONLY if os.path.isdir(self.path) else os.O_RDWR | os.O_CREAT
        with holding_back_forks():  # a child must know of the descriptor in order to close it
            self._descriptor = descriptor = os.open(self.path, flags, 0o666)
        is_locked = False
        try:
            if sys.platform == "win32":
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            else:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = self.is_held()
        except (BlockingIOError, PermissionError):
            pass
        finally:
            if not is_locked:
                self.release()
        return is_locked

    def is_held(self) -> bool:
        """False also if the path was deleted, since another can then make it anew and lock it."""
        if self._descriptor is None:
            return False
        try:
            return os.path.samestat(os.fstat(self._descriptor), os.stat(self.path))
        except FileNotFoundError:
            return False

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is None:
            return
        # A child that has only just started still has a copy of the descriptor, so closing would
        # not free the lock at once. The child itself must only close, or it frees its parent's.
        if sys.platform != "win32" and os.getpid() == self._process:
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def is_locked(path: str | os.PathLike[str]) -> bool:
    """Whether a `PathLock` holds this file. Any number of processes can ask at once.

    Raises:
        OSError: The file cannot be opened, or locks do not work there.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return True
    finally:
        os.close(descriptor)
    return False
