"""Keeps `fork` from cutting through a back end's imports, which run on an uploader's thread.

A module that is half imported at a fork stays locked in the child for ever. Back ends import lazily
until their first request is done, so a fork waits for that, though not through a whole outage.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

_LONGEST_WAIT = 5.0

_gate = threading.Lock()  # held during a fork
_deadlines: dict[threading.Event, float] = {}


@contextlib.contextmanager
def holding_back_forks() -> Iterator[None]:
    done = threading.Event()
    with _gate:
        _deadlines[done] = time.monotonic() + _LONGEST_WAIT
    try:
        yield
    finally:
        done.set()
        del _deadlines[done]


def _before_fork() -> None:
    _gate.acquire()
    for done, deadline in _deadlines.copy().items():
        done.wait(deadline - time.monotonic())


def _in_child() -> None:
    _deadlines.clear()
    _gate.release()
    # Older versions of fsspec would go on using the parent's I/O thread, which is not here.
    if reset := getattr(sys.modules.get("fsspec.asyn"), "reset_lock", None):
        reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_gate.release, after_in_child=_in_child
    )
