"""What `Metrics` costs its caller, beside what one would write without it.

A number is timed over 20,000 calls, so the work that `Metrics` does in batches is included. Its
peer is PyTorch's `add_scalar`. An array's peer is NumPy computing the same things, less the
percentiles: mean, standard deviation, minimum, maximum and a histogram. Each figure is the median
of 7 rounds, in which the two take turns.
"""

from __future__ import annotations

import statistics
import tempfile
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from torch.utils.tensorboard import SummaryWriter

from asynclog import Metrics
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
    name = f"{size:,} float32" + ", weighted" * is_weighted
    return [name, duration(ours), duration(numpy), f"{numpy / ours:.2f}"]


def main() -> None:
    compare_numbers()
    sizes = (100, 10_000, 1_000_000)
    print_table(
        "`observe` of an array",
        ["Array", "asynclog", "NumPy", "NumPy's time over ours"],
        [array_row(size, is_weighted) for is_weighted in (False, True) for size in sizes],
    )


if __name__ == "__main__":
    main()
