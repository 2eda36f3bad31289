"""Logging from a training task, beside other work, as that task sees it.

A step computes for 2 ms, logs and yields. A busy task computes for 200 µs and yields. The time is
the mean from before a step's first call to after its last, for each call.

Pass words to time only the rows whose names hold one of them.
"""

from __future__ import annotations

import asyncio
import contextlib
import gc
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

import asynclog
from benchmarks.report import print_table
from benchmarks.writing import (
    FLUSHED,
    PEERS,
    ROUNDS,
    WORKS,
    Work,
    compared,
    count_values,
    on_one_core,
)

WARM_UP_STEPS = 2  # the first makes the file


@dataclass(frozen=True)
class Case:
    name: str
    steps: int
    calls: int = 10  # in each step
    busy_tasks: int = 0
    has_thread: bool = False
    one_core: bool = False
    work: Work = WORKS[0]


SCALARS = [
    Case("1 scalar a step", 60, calls=1),
    Case("10 scalars a step", 40),
    Case("10 scalars a step, 20 busy tasks", 15, busy_tasks=20),
    Case("10 scalars a step, a computing thread", 8, has_thread=True),
]
CASES = [
    *SCALARS,
    *(replace(case, name=f"{case.name}, on one core", one_core=True) for case in SCALARS),
    *(
        Case(f"{work.name}, 20 busy tasks", 4, calls=1, busy_tasks=20, work=work)
        for work in WORKS
        if work.source is not None
    ),
]


def compute(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


@contextlib.contextmanager
def other_work(case: Case) -> Iterator[None]:
    is_over = threading.Event()

    async def busy_task() -> None:
        while not is_over.is_set():
            compute(0.0002)
            await asyncio.sleep(0)

    def busy_thread() -> None:
        while case.has_thread and not is_over.is_set():
            compute(0.0002)

    tasks = [asyncio.create_task(busy_task()) for _ in range(case.busy_tasks)]
    thread = threading.Thread(target=busy_thread)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
        for task in tasks:
            task.cancel()


async def seconds_per_call(name: str, case: Case, logdir: str) -> float:
    is_ours = name == "asynclog"
    writer = (asynclog.AsyncEventWriter if is_ours else PEERS.get(name, PEERS["PyTorch"]))(logdir)
    call = case.work.ours if is_ours else case.work.theirs
    tags = [f"train/metric_{index}" for index in range(case.calls)]
    seconds = []

    async def log(step: int) -> None:
        compute(0.002)
        start = time.perf_counter()
        for tag in tags:
            if is_ours:
                await call(writer, tag, step)
            else:
                call(writer, tag, step)
                if name == FLUSHED:
                    writer.flush()
        seconds.append(time.perf_counter() - start)
        await asyncio.sleep(0)

    for step in range(WARM_UP_STEPS):
        await log(step)
    with other_work(case):
        for step in range(case.steps):
            await log(WARM_UP_STEPS + step)
    await writer.close() if is_ours else writer.close()
    arrived = count_values(logdir, are_scalars=case.work.source is None)
    assert arrived == len(seconds) * case.calls, f"{name} lost events in {case.name}"
    return float(np.mean(seconds[WARM_UP_STEPS:])) / case.calls


async def measure(name: str, case: Case) -> float:
    cores = on_one_core() if case.one_core else contextlib.nullcontext()
    with tempfile.TemporaryDirectory() as logdir, cores:
        return await seconds_per_call(name, case, logdir)


async def row(case: Case) -> list[str]:
    names = ["asynclog", *PEERS, FLUSHED]
    rounds = [[await measure(name, case) for name in names] for _ in range(ROUNDS)]
    return [case.name, *compared(np.array(rounds))]


async def main(words: list[str]) -> None:
    cases = [case for case in CASES if not words or any(word in case.name for word in words)]
    gc.freeze()
    print_table(
        "Time for each awaited call in a training step",
        ["Work", "asynclog", *PEERS, FLUSHED, "Speed-up"],
        [await row(case) for case in cases],
    )


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
