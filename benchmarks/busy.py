"""Logging from a training task, beside tasks that keep the loop busy.

A step computes for 2 ms, logs 10 scalars and yields. A busy task computes for 200 µs and yields.
The time is what the logging task sees, from before its first call to after its tenth.
"""

from __future__ import annotations

import asyncio
import gc
import tempfile
import time

import numpy as np

import asynclog
from benchmarks.report import print_table
from benchmarks.writing import FLUSHED, PEERS, ROUNDS, compared

STEPS = 60
TAGS = [f"train/metric_{index}" for index in range(10)]


def compute(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


async def busy_task() -> None:
    while True:
        compute(0.0002)
        await asyncio.sleep(0)


async def seconds_per_scalar(name: str, busy_tasks: int, inline: bool) -> float:
    with tempfile.TemporaryDirectory() as logdir:
        if name == "asynclog":
            writer = asynclog.AsyncEventWriter(logdir, inline=inline)
        else:
            writer = PEERS.get(name, PEERS["PyTorch"])(logdir)
        others = [asyncio.create_task(busy_task()) for _ in range(busy_tasks)]
        seconds = []
        for step in range(1 + STEPS):
            compute(0.002)
            start = time.perf_counter()
            for tag in TAGS:
                if name == "asynclog":
                    await writer.write_scalar(tag, step, 0.25)
                else:
                    writer.add_scalar(tag, 0.25, step)
                    if name == FLUSHED:
                        writer.flush()
            seconds.append(time.perf_counter() - start)
            await asyncio.sleep(0)
        for task in others:
            task.cancel()
        await writer.close() if name == "asynclog" else writer.close()
        assert sum(1 for _ in asynclog.read_values(logdir)) == (1 + STEPS) * len(TAGS)
    return float(np.mean(seconds[1:])) / len(TAGS)  # the first step makes the file


async def row(busy_tasks: int, inline: bool) -> list[str]:
    names = ["asynclog", *PEERS, FLUSHED]
    rounds = [
        [await seconds_per_scalar(name, busy_tasks, inline) for name in names]
        for _ in range(ROUNDS)
    ]
    loop = {0: "idle loop", 1: "1 busy task"}.get(busy_tasks, f"{busy_tasks} busy tasks")
    return [loop + ", `inline`" * inline, *compared(np.array(rounds))]


async def main() -> None:
    gc.freeze()
    print_table(
        "Time for each scalar, at 10 a step",
        ["Loop", "asynclog", *PEERS, FLUSHED, "Speed-up"],
        [await row(*case) for case in ((0, False), (1, False), (20, False), (20, True))],
    )


if __name__ == "__main__":
    asyncio.run(main())
