"""Our threads, and the hooks that drain them at exit. No signal handler is installed."""

from __future__ import annotations

import _thread
import atexit
import concurrent.futures.thread  # noqa: F401 (its exit hook must be registered before ours)
import contextlib
import itertools
import math
import sys
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from time import monotonic, sleep
from typing import Any, Protocol, TypeVar

from asynclog._core.config import as_timeout
from asynclog._util.forks import reset_after_fork

_HANDOVER_SECONDS = 2e-5
_UPLOAD_THREADS = 4
_OPEN_FILES = 16

Result = TypeVar("Result")


class Task(Protocol):
    def step(self) -> float | None:
        """Do a piece of work, without raising.

        Returns when to step again, on the monotonic clock, or None once the task has ended.
        """


class _ThreadState(threading.local):
    is_ours = False


_this_thread = _ThreadState()


def is_our_thread() -> bool:
    return _this_thread.is_ours


def start_thread(target: Callable[[], object], name: str) -> threading.Thread | None:
    """Start a daemon thread. Gives None if there is none to be had, as when Python 3.12 exits."""
    return _shielded(lambda: _start(target, name))


def _start(target: Callable[[], object], name: str) -> threading.Thread | None:
    def run() -> None:
        _this_thread.is_ours = True
        target()

    thread = threading.Thread(target=run, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def _shielded(start: Callable[[], Result]) -> Result | None:
    """Call `start` where Ctrl-C and signal handlers cannot land: they could leave a lock held."""
    if is_our_thread():
        return start()
    results: SimpleQueue[Result | None] = SimpleQueue()

    def run() -> None:
        result = None
        try:
            result = start()
        finally:
            results.put(result)

    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:
        return None
    return results.get()


class Worker:
    """Runs tasks when they are due, on a thread that lasts until they have all ended."""

    def __init__(self, name: str = "asynclog-writer") -> None:
        self._name = name
        self._reset()
        reset_after_fork(self, Worker._reset)

    def _reset(self) -> None:
        # Callers change only these two, each with one atomic operation.
        self._calls: dict[tuple[Task, float], float] = {}  # (task, delay): the time of the call
        self._doorbell: SimpleQueue[None] = SimpleQueue()
        # Held for as long as there is a thread, so there is only one. Nobody waits for it.
        self._running = threading.Lock()
        # Changed only by that thread. Callers read the last two, as hints.
        self._due_at: dict[Task, float] = {}
        self._next_due_at = math.inf
        self._is_at_work = False

    def call(self, task: Task, delay: float = 0.0) -> None:
        """Have `task` stepped within `delay` seconds. Safe from any thread, and takes no lock."""
        self._calls.setdefault((task, delay), monotonic() if delay else 0.0)
        if self._doorbell.empty():
            self._doorbell.put(None)
        if not self.has_thread and (sys.is_finalizing() or not _shielded(self._start_thread)):
            self._run_on_caller()

    @property
    def has_thread(self) -> bool:
        return self._running.locked() and not sys.is_finalizing()

    def seconds_until_due(self) -> float:
        """How long the thread has nothing to do."""
        return 0.0 if self._is_at_work or self._calls else self._next_due_at - monotonic()

    def yield_gil(self) -> bool:
        """Hand over the interpreter lock, if the thread may want it. Returns whether it did."""
        is_due = self.seconds_until_due() <= 0
        if is_due:
            sleep(_HANDOVER_SECONDS)
        return is_due

    def wait_until_idle(self, deadline: float) -> None:
        """Python may soon stop the thread. In mid-step, no caller could take over its tasks."""
        while self.has_thread and monotonic() < deadline and self.yield_gil():
            pass

    def _start_thread(self) -> bool:
        """Returns whether there is a thread now."""
        if not self._running.acquire(blocking=False):
            return True
        if _start(self._run, self._name) is None:
            self._running.release()
            return False
        return True

    def _run(self) -> None:
        while True:
            self._step_due_tasks()
            if not self._due_at:
                self._running.release()  # before the last look, so that no call is missed
                if not (self._calls and self._running.acquire(blocking=False)):
                    return
            elif self._next_due_at == math.inf and not self._calls:
                self._doorbell.get()
            elif (delay := self.seconds_until_due()) > 0:
                with contextlib.suppress(Empty):
                    self._doorbell.get(timeout=as_timeout(delay))

    def _step_due_tasks(self) -> None:
        self._is_at_work = True
        due_at, calls = self._due_at, self._calls
        while calls:
            (task, delay), called_at = calls.popitem()
            due_at[task] = min(due_at.get(task, math.inf), called_at + delay)
        now = monotonic()
        for task, when in list(due_at.items()):
            if when <= now:
                next_time = task.step()
                if next_time is None:
                    del due_at[task]
                else:
                    due_at[task] = next_time
        self._next_due_at = min(due_at.values(), default=math.inf)
        self._is_at_work = False

    def _run_on_caller(self) -> None:
        """With no thread there are no timers either, so everything is due now."""
        if self._is_at_work:  # further up this stack, or on a thread that Python has stopped
            return
        self._is_at_work = True
        try:
            while self._calls:
                (task, _), _ = self._calls.popitem()
                next_time = task.step()
                while next_time is not None and next_time <= monotonic():
                    next_time = task.step()
        finally:
            self._is_at_work = False


class WriterFamily:
    """The threads and descriptors that related writers share, such as sub-runs.

    A writer that has no sub-runs is a family of one.
    """

    def __init__(self) -> None:
        self.worker = Worker()
        self._upload_workers: dict[int, Worker] = {}
        self._turns = itertools.cycle(range(_UPLOAD_THREADS))
        self._open_runs: set[object] = set()  # changed only on the worker, and after a fork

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


class Exit:
    """How far the process has got with exiting. These are only ever set."""

    has_begun = False  # the main thread has ended; executors still take work, which uploads need
    is_last_hook_over = False  # nothing drains a queue later, so each write waits for its record


def on_exit(drain: Callable[[], None]) -> Callable[[], None]:
    """Call `drain` when the main thread ends, and again from `atexit`. Returns that last hook."""

    def last_hook() -> None:
        Exit.has_begun = Exit.is_last_hook_over = True
        drain()

    def after_main_thread() -> None:
        # A multiprocessing worker leaves through `os._exit`, which skips `atexit`.
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing is not None and multiprocessing.parent_process() is not None:
            Exit.is_last_hook_over = True
        Exit.has_begun = True
        drain()

    with contextlib.suppress(AttributeError, RuntimeError):
        threading._register_atexit(after_main_thread)  # type: ignore[attr-defined]
    return atexit.register(last_hook)
