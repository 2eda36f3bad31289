"""Running the worker on the processor of the caller that waits for it.

Most of a hop to another thread is waking an idle processor, there and back. So a waiting caller
binds the worker to its own processor and yields to it, which wakes none. This is a hint for Linux:
where a call is missing or fails, the caller just blocks.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from collections.abc import Callable

ANY_CPU = -1

current_cpu: Callable[[], int] = lambda: ANY_CPU  # noqa: E731
yield_cpu: Callable[[], object] = lambda: None  # noqa: E731
if sys.platform == "linux":
    with contextlib.suppress(AttributeError, OSError):
        # A `CDLL` lets go of the interpreter lock, which `os.sched_yield` does only from 3.12 on.
        current_cpu, yield_cpu = ctypes.PyDLL(None).sched_getcpu, ctypes.CDLL(None).sched_yield


def bind(thread_id: int, cpu: int) -> bool:
    """Bind a thread to one processor, or with `ANY_CPU` free it. Returns whether that worked."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            is_free = cpu == ANY_CPU
            os.sched_setaffinity(thread_id, os.sched_getaffinity(os.getpid()) if is_free else {cpu})
            # A batch thread does not preempt the caller, who still holds the interpreter lock.
            if os.sched_getscheduler(os.getpid()) == os.SCHED_OTHER:
                policy = os.SCHED_OTHER if is_free else os.SCHED_BATCH
                os.sched_setscheduler(thread_id, policy, os.sched_param(0))
            return True
    return False
