"""What happens to writers when the process forks or ends. No signal handler is installed."""

from __future__ import annotations

import atexit
import concurrent.futures.thread  # noqa: F401 (its exit hook must be registered before ours)
import contextlib
import os
import sys
import threading
import time
import weakref
from typing import Protocol

from asynclog._framing import checksum


class Member(Protocol):
    def become_child(self) -> None: ...

    def drain_for_exit(self, since: float) -> None: ...


# Held weakly: a member keeps itself in `unfinished` for as long as it has something to say.
everyone: weakref.WeakSet[Member] = weakref.WeakSet()
unfinished: set[Member] = set()
# Once true, no later hook will drain a queue, so each call waits for its own record.
last_hook_ran = False


def is_our_thread() -> bool:
    return threading.current_thread().name.startswith("asynclog-")


def _drain_all() -> None:
    since = time.monotonic()  # the workers run side by side, so they share one timeout
    for member in list(unfinished):
        member.drain_for_exit(since)


def _after_main_thread() -> None:
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is not None and multiprocessing.parent_process() is not None:
        _at_exit()  # a multiprocessing worker leaves through os._exit
    else:
        _drain_all()


def _at_exit() -> None:
    global last_hook_ran
    last_hook_ran = True
    if everyone:
        checksum.load()  # a `__del__` may still write, and by then nothing can be imported
    _drain_all()


def _in_forked_child() -> None:
    unfinished.clear()
    for member in list(everyone):
        member.become_child()


# This hook runs before `atexit`, while executors still take work, which uploads need.
with contextlib.suppress(AttributeError, RuntimeError):
    threading._register_atexit(_after_main_thread)  # type: ignore[attr-defined]
atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_forked_child)
