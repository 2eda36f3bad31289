"""Encoding the next heavy job on a second thread while the worker encodes the current one."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from itertools import islice

from asynclog._records.queue import BATCH_BYTES, Entry, Errand, Job

# Far enough to see past the scalars that a training step writes between two heavy jobs.
_REACH = 4


class _Started(Job):
    """Keeps its place in the backlog, so the order of the records does not change."""

    def __init__(self, job: Job) -> None:
        self.cost = job.cost
        self._encoded: bytes | Errand | None = None
        self._thread = threading.Thread(
            target=self._run, args=(job,), name="asynclog-encoder", daemon=True
        )
        self._thread.start()

    def _run(self, job: Job) -> None:
        self._encoded = job.encode()

    def encode(self) -> bytes | Errand | None:
        self._thread.join()
        return self._encoded


def start_next(backlog: deque[Entry]) -> None:
    """Call before encoding the job at the head of the backlog."""
    head, head_cost = backlog[0]
    # A light job holds the interpreter lock for most of its time, so a thread would gain nothing.
    if head_cost < BATCH_BYTES or isinstance(head, _Started):
        return
    for index, (work, cost) in enumerate(islice(backlog, 1, _REACH), 1):
        if isinstance(work, Job) and cost >= BATCH_BYTES:
            if not isinstance(work, _Started):
                with contextlib.suppress(RuntimeError):  # no thread to be had
                    backlog[index] = _Started(work), cost
            return
