"""The package's one fork hook."""

from __future__ import annotations

# These two hold a lock during a fork, which a back end's import needs. Hooks that are registered
# later run earlier, so ours does its waiting before they take it.
import concurrent.futures.thread  # noqa: F401
import contextlib
import logging  # noqa: F401
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

_LONGEST_WAIT = 5.0


Owner = TypeVar("Owner")

_resets: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()
_fork_lock = threading.RLock()  # held during a fork
_deadlines: dict[threading.Event, float] = {}


def reset_after_fork(owner: Owner, reset: Callable[[Owner], None]) -> None:
    """Have every forked child call `reset(owner)`, for as long as `owner` lives.

    In the child, the parent's threads are gone, and its locks may be held for ever.
    """
    _resets[owner] = reset


@contextlib.contextmanager
def holding_back_forks() -> Iterator[None]:
    """Make `fork` wait for a block that may import, though not through a whole outage.

    A module that another thread has half imported at a fork stays locked in the child for ever.
    """
    done = threading.Event()
    with _fork_lock:
        _deadlines[done] = time.monotonic() + _LONGEST_WAIT
    try:
        yield
    finally:
        done.set()
        _deadlines.pop(done, None)


def _before_fork() -> None:
    _fork_lock.acquire()
    for done, deadline in _deadlines.copy().items():
        done.wait(deadline - time.monotonic())


def _in_child() -> None:
    global _fork_lock
    _fork_lock = threading.RLock()
    _deadlines.clear()
    # Older versions of fsspec would go on using the parent's I/O thread, which is not here.
    if reset := getattr(sys.modules.get("fsspec.asyn"), "reset_lock", None):
        reset()
    for owner, reset_owner in list(_resets.items()):
        reset_owner(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _fork_lock.release(), after_in_child=_in_child
    )
