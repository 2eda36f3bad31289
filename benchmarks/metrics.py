"""What `Metrics` costs its caller, beside what one would write without it.

A number is timed over 20,000 calls, so the work that `Metrics` does in batches is included. Its
peer is PyTorch's `add_scalar`. An array's peer is NumPy computing the same things, less the
percentiles: mean, standard deviation, minimum, maximum and a histogram. Each figure is the median
of 7 rounds, in which the two take turns.

A write is of 1,000 tags with 100 values each. Its longest pause is what another task on the loop
sees from the call until the step is stored.
"""

from __future__ import annotations

import asyncio
import statistics
import tempfile
import time
import timeit
from collections.abc import Awaitable, Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from torch.utils.tensorboard import SummaryWriter

from asynclog import Aggregator, AsyncEventWriter, Metrics, read_scalars
from benchmarks.report import duration, print_table

ROUNDS = 7
RNG = np.random.default_rng(0)
CALLS = (
    'observe("a", value)',
    'observe("b", value, weight=512)',
    'count("c", 512)',
    'gauge("d", value)',
    'sample("e", {"prompt": "2 + 2", "answer": "4", "reward": value})',
)


def medians(*works: Callable[[], object], number: int = 1) -> list[float]:
    rounds = [
        [timeit.timeit(work, number=number) / number for work in works] for _ in range(ROUNDS)
    ]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def compare_numbers() -> None:
    values, metrics = RNG.normal(size=20_000).tolist(), Metrics()
    with tempfile.TemporaryDirectory() as logdir, SummaryWriter(logdir) as pytorch:

        def add_scalars() -> None:
            for step, value in enumerate(values[:1000]):
                pytorch.add_scalar("a", value, step)
            pytorch.flush()  # or its thread would slow the next round

        names = {"metrics": metrics, "values": values}
        loops = [timeit.Timer(f"for value in values: metrics.{c}", globals=names) for c in CALLS]
        peer, *ours = medians(add_scalars, *(partial(loop.timeit, 1) for loop in loops))
    assert metrics.summary()["a/count"] == ROUNDS * len(values)
    peer, ours = peer / 1000, [seconds / len(values) for seconds in ours]
    rows = [*zip(CALLS, ours, strict=True), ("PyTorch add_scalar", peer)]
    print_table(
        "One call of `Metrics`",
        ["Call", "Time", "PyTorch's time over this"],
        [[f"`{call}`", duration(seconds), f"{peer / seconds:.0f}"] for call, seconds in rows],
    )


def with_numpy(values: NDArray[np.float32], weights: NDArray[np.float32] | None) -> object:
    mean = np.average(values, weights=weights)
    std = np.sqrt(np.average((values - mean) ** 2, weights=weights))
    return mean, std, values.min(), values.max(), np.histogram(values, 60, weights=weights)


def array_row(size: int, is_weighted: bool) -> list[str]:
    values, metrics = RNG.normal(size=size).astype(np.float32), Metrics()
    weights = RNG.uniform(1, 2, size).astype(np.float32) if is_weighted else None
    calls = max(2, 50_000 // size)
    observe = partial(metrics.observe, "a", values, weights)
    ours, numpy = medians(observe, partial(with_numpy, values, weights), number=calls)
    assert metrics.summary()["a/count"] == ROUNDS * calls * size
    name = f"{size:,} float32, weighted" if is_weighted else f"{size:,} float32"
    return [name, duration(ours), duration(numpy), f"{numpy / ours:.2f}"]


async def longest_pause(work: Awaitable[object]) -> float:
    """The longest that a task which asks for a turn every millisecond had to wait beyond that."""
    task, longest = asyncio.ensure_future(work), 0.0
    while not task.done():
        began_at = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - began_at - 0.001)
    await task
    return longest


def fill(metrics: Metrics | Aggregator) -> None:
    for index, values in enumerate(RNG.lognormal(size=(1000, 100))):
        metrics.observe(f"tag{index}", values)


async def pauses_of_writes(logdir: str) -> dict[str, float]:
    metrics, pauses = Metrics(), {}

    async def write(step: int, *, waits: bool) -> None:
        if waits:
            await writer.write_metrics(step, metrics)
        else:
            writer.nowait.write_metrics(step, metrics)
        await writer.flush()

    cases = {
        "`await write_metrics`, new tags": True,
        "`await write_metrics`, known tags": True,
        "`nowait.write_metrics`, known tags": False,
    }
    async with AsyncEventWriter(f"{logdir}/steps") as writer:
        for step, (name, waits) in enumerate(cases.items()):
            fill(metrics)
            pauses[name] = await longest_pause(write(step, waits=waits))
        assert not metrics.summary() and not writer.stats().dropped
    async with AsyncEventWriter(f"{logdir}/timer") as writer:
        aggregator = await Aggregator(writer, interval=3600).__aenter__()
        fill(aggregator)
        pauses["An `Aggregator`'s step, new tags"] = await longest_pause(aggregator.__aexit__())
    return pauses


async def write_rows() -> list[list[str]]:
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as logdir:
            rounds.append(await pauses_of_writes(logdir))
    return [[name, duration(statistics.median(r[name] for r in rounds))] for name in rounds[0]]


async def system_rows() -> list[list[str]]:
    shown = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as logdir:
            async with AsyncEventWriter(logdir) as writer, Aggregator(writer, system=True):
                await asyncio.sleep(RNG.uniform(0.01, 0.02))
                time.sleep(0.4)
                await asyncio.sleep(0.01)
            shown.append(read_scalars(logdir)["."]["system/loop_lag/max"].values.max())
    with tempfile.TemporaryDirectory() as logdir:
        async with AsyncEventWriter(logdir) as writer, Aggregator(writer, system=True):
            began_at = time.process_time()
            await asyncio.sleep(3)
            share = (time.process_time() - began_at) / 3
    return [
        ["A block of 400 ms shows as", f"{min(shown) * 1000:.1f} to {max(shown) * 1000:.1f} ms"],
        ["Share of one processor, on an idle loop", f"{share:.1%}"],
    ]


def main() -> None:
    compare_numbers()
    sizes = (100, 10_000, 1_000_000)
    print_table(
        "`observe` of an array",
        ["Array", "asynclog", "NumPy", "NumPy's time over ours"],
        [array_row(size, is_weighted) for is_weighted in (False, True) for size in sizes],
    )
    print_table("A write of 1,000 tags", ["Write", "Longest pause"], asyncio.run(write_rows()))
    print_table("`system=True`", ["What", "Result"], asyncio.run(system_rows()))


if __name__ == "__main__":
    main()
