"""A thread that runs tasks when they are due. Several writers can share one."""

from __future__ import annotations

import _thread
import contextlib
import math
import sys
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from time import monotonic, sleep
from typing import Protocol

from asynclog._core import affinity
from asynclog._core.affinity import ANY_CPU
from asynclog._core.config import as_timeout
from asynclog._util.forks import reset_after_fork

_HANDOVER_SECONDS = 2e-5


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


def start_thread(target: Callable[[], None], name: str) -> threading.Thread | None:
    """Start a daemon thread. Gives None if there is none to be had, as when Python 3.12 exits."""
    is_from_ours = is_our_thread()

    def run() -> None:
        _this_thread.is_ours = True
        if is_from_ours:  # it has inherited the affinity of a worker
            affinity.bind(0, ANY_CPU)
        target()

    def start() -> None:
        try:
            thread.start()
        except RuntimeError:
            started.put(None)
        else:
            started.put(thread)

    thread = threading.Thread(target=run, name=name, daemon=True)
    started: SimpleQueue[threading.Thread | None] = SimpleQueue()
    try:
        if is_from_ours:
            start()
        else:  # Ctrl-C in `Thread.start` can leave its locks held, and only the main thread gets it
            _thread.start_new_thread(start, ())
    except RuntimeError:
        return None
    return started.get()


class Worker:
    """Owns the schedule of its tasks, and a thread for as long as one of them has not ended."""

    def __init__(self, name: str = "asynclog-writer") -> None:
        self._name = name
        self._reset()
        reset_after_fork(self, Worker._reset)

    def _reset(self) -> None:
        # Callers touch only these three, each with one atomic operation.
        self._calls: dict[tuple[Task, float], float] = {}  # (task, delay): the time of the call
        self._doorbell: SimpleQueue[None] = SimpleQueue()
        self._thread_ended = [True]  # each thread has a flag of its own

        self._only_one_thread = threading.Lock()
        self._due_at: dict[Task, float] = {}
        self._next_due_at = math.inf
        self._cpu, self._thread_id = ANY_CPU, 0
        self.is_at_work = False

    def call(self, task: Task, delay: float = 0.0) -> None:
        """Have `task` stepped within `delay` seconds. Safe from any thread, and takes no lock."""
        self._calls.setdefault((task, delay), monotonic() if delay else 0.0)
        if self._thread_ended[0] or sys.is_finalizing():
            ended = [False]
            if not sys.is_finalizing() and start_thread(lambda: self._run(ended), self._name):
                self._thread_ended = ended
            else:
                return self._run_on_caller()
        if self._doorbell.empty():
            self._doorbell.put(None)

    @property
    def has_thread(self) -> bool:
        return not (self._thread_ended[0] or sys.is_finalizing())

    def seconds_until_due(self) -> float:
        """How long the thread has nothing to do."""
        return 0.0 if self.is_at_work or self._calls else self._next_due_at - monotonic()

    def yield_gil(self) -> None:
        """Hand over the interpreter lock, if the thread may be waiting for it.

        A loop that never idles lets go of the lock only for an instant at each turn. CPython takes
        that as fair play, and a waiting thread can lose the race for seconds.
        """
        if self.seconds_until_due() <= 0:
            sleep(_HANDOVER_SECONDS)

    def wait_until_idle(self, deadline: float) -> None:
        """Python may soon stop the thread. In mid-step, no caller could take over its tasks."""
        while self.has_thread and self.seconds_until_due() <= 0 and monotonic() < deadline:
            sleep(_HANDOVER_SECONDS)

    def bind_to_caller(self) -> bool:
        """Move the idle thread to the caller's processor. Returns whether it is there."""
        cpu, thread_id = affinity.current_cpu(), self._thread_id
        if cpu != self._cpu and thread_id and not self.is_at_work:
            self._cpu = cpu  # first, so that `unbind` is not skipped after Ctrl-C
            if not affinity.bind(thread_id, cpu):
                self.unbind()
                self._thread_id = 0  # do without from now on
        return cpu == self._cpu != ANY_CPU and bool(self._thread_id)

    def unbind(self) -> None:
        """Free the thread, as heavy work and work that may start threads need."""
        if self._cpu != ANY_CPU and (thread_id := self._thread_id):
            self._cpu = ANY_CPU
            affinity.bind(thread_id, ANY_CPU)

    def _run(self, ended: list[bool]) -> None:
        # A second thread comes only from a race or from Ctrl-C, and takes over when the first ends.
        with self._only_one_thread:
            self._cpu, self._thread_id = ANY_CPU, threading.get_native_id()
            while True:
                self._step_due_tasks()
                if not self._due_at:
                    ended[0] = True  # before the last look, so that no call is missed
                    if not self._calls:
                        self._thread_id = 0
                        return
                    ended[0] = False
                elif self._next_due_at == math.inf and not self._calls:
                    self._doorbell.get()
                elif (delay := self.seconds_until_due()) > 0:
                    with contextlib.suppress(Empty):
                        self._doorbell.get(timeout=as_timeout(delay))

    def _step_due_tasks(self) -> None:
        self.is_at_work = True
        due_at, calls = self._due_at, self._calls
        while calls:
            (task, delay), called_at = calls.popitem()
            due_at[task] = min(due_at.get(task, math.inf), called_at + delay)
        now = monotonic()
        for task, when in list(due_at.items()):
            if when <= now:
                if (next_time := task.step()) is None:
                    del due_at[task]
                else:
                    due_at[task] = next_time
        self._next_due_at = min(due_at.values(), default=math.inf)
        self.is_at_work = False

    def _run_on_caller(self) -> None:
        """With no thread there are no timers either, so everything is due now."""
        if self.is_at_work:  # further up this stack, or on a thread that Python has stopped
            return
        self.is_at_work = True
        try:
            while self._calls:
                (task, _), _ = self._calls.popitem()
                while (next_time := task.step()) is not None and next_time <= monotonic():
                    pass
        finally:
            self.is_at_work = False
