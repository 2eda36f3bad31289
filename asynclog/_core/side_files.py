"""Files that lie beside a run's events, such as the Projector's: all of a set, or none of it."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from asynclog._core.records import SLICE_BYTES
from asynclog._io.durability import replacing, temporary_name

# The pauses before each try. On Windows, a file that another program is reading cannot be replaced.
_PAUSES = (0.0, 0.05, 0.25)
_PROBE_BYTES = 4096


class Folder(Protocol):
    def read_file(self, name: str) -> bytes | None:
        """The content of a file, or None when there is none. `name` is relative, with `/`."""

    def write_files(self, files: Mapping[str, bytes], *, is_retry: bool) -> None:
        """Create or replace these files in order. If that fails, no new file stays."""

    def is_usable(self) -> bool:
        """Whether storage as a whole works just now."""


class SideFiles:
    """One record's files. `save` says what they are, and `store` writes them."""

    def __init__(self, save: Callable[[SideFiles], None]) -> None:
        self._save = save
        self._files: dict[str, bytes] = {}
        self._is_retry = False

    def read_file(self, name: str) -> bytes | None:
        return self._sink.read_file(name)

    def write_file(self, name: str, content: bytes) -> None:
        self._files[name] = content

    def store(self, sink: Folder) -> OSError | None:
        """Returns the error if the files fail for a reason of their own; raises if storage does."""
        self._sink, failure = sink, None
        for pause in _PAUSES:
            if pause:
                time.sleep(pause)
            try:
                self._save(self)
                self._sink.write_files(self._files, is_retry=self._is_retry)
                return None
            except OSError as error:
                failure, self._is_retry = error, True
                if not self._sink.is_usable():
                    raise
        return failure


def write_all(
    directory: Path, files: Mapping[str, bytes], note_progress: Callable[[], None]
) -> set[Path]:
    """Returns the paths to sync. No file takes its place until all of them are written."""
    paths = [directory / name for name in files]
    parents = (parent for path in paths for parent in path.parents if directory in parent.parents)
    new = {path for path in (*paths, *parents) if not os.path.lexists(path)}
    try:
        with contextlib.ExitStack() as stack:
            for name in reversed([*files]):  # the stack replaces them in the opposite order
                path, content = directory / name, memoryview(files[name])
                path.parent.mkdir(parents=True, exist_ok=True)
                with stack.enter_context(replacing(path, durable=False)) as file:
                    for start in range(0, len(content), SLICE_BYTES):
                        file.write(content[start : start + SLICE_BYTES])
                        note_progress()
    except OSError:
        for path in sorted(new, reverse=True):  # a folder's content comes before it
            with contextlib.suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()
        raise
    return {*paths, *(path.parent for path in (*paths, *new))}


def has_room(directory: Path) -> bool:
    """Whether a small file can be stored there."""
    probe = directory / temporary_name()
    try:
        probe.write_bytes(bytes(_PROBE_BYTES))
    except OSError:
        return False
    finally:
        with contextlib.suppress(OSError):
            probe.unlink()
    return True
