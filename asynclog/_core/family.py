"""What related writers share, such as the sub-runs of a `SummaryWriter`."""

from __future__ import annotations

import itertools
from typing import Any

from asynclog._core.worker import Worker

_UPLOAD_THREADS = 4
_OPEN_FILES = 16


class WriterFamily:
    """Owns the threads of its runs, and knows which of them keep their file open.

    A writer that has no sub-runs is a family of one.
    """

    def __init__(self) -> None:
        self.worker = Worker()
        self._upload_workers: dict[int, Worker] = {}
        self._turns = itertools.cycle(range(_UPLOAD_THREADS))
        self._open_runs: set[object] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return WriterFamily, ()

    def upload_worker(self) -> Worker:
        return self._upload_workers.setdefault(next(self._turns), Worker("asynclog-uploader"))

    def may_keep_open(self, run: object) -> bool:
        """The first runs keep their file open. The others open it again for each write."""
        if len(self._open_runs) < _OPEN_FILES:
            self._open_runs.add(run)
        return run in self._open_runs

    def note_closed(self, run: object) -> None:
        self._open_runs.discard(run)
