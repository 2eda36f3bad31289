"""Reading logs, beside EventAccumulator and tbparse: speed, growth with size, and memory."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import importlib.util
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Coroutine
from pathlib import Path

import numpy as np
from PIL import Image

import asynclog
from benchmarks.report import duration, print_table

POINTS = 100_000
TAGS = [f"train/metric_{number}" for number in range(20)]
ROUNDS = 3
TICK = 0.001
MEDIA_BYTES = 2 * 10**9

MEDIA_READER = "import asynclog\nprint(sum(1 for _ in asynclog.read_values(sys.argv[1])))"
# `ru_maxrss` would include this process, because a child inherits it across `exec`.
PRINT_PEAK = "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"


def with_asynclog(logdir: Path) -> int:
    return sum(map(len, asynclog.read_scalars(logdir)["."].values()))


def with_accumulator(logdir: Path) -> int:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    accumulator = EventAccumulator(str(logdir), {"scalars": 0}).Reload()
    return sum(len(accumulator.Scalars(tag)) for tag in accumulator.Tags()["scalars"])


def with_tbparse(logdir: Path) -> int:
    import tbparse

    return len(tbparse.SummaryReader(str(logdir), event_types={"scalars"}).scalars)


def with_read_values(logdir: Path) -> int:
    return sum(1 for _ in asynclog.read_values(logdir))


def seconds_per_point(read: Callable[[Path], int], logdir: Path, points: int) -> float:
    start = time.perf_counter()
    found = read(logdir)
    elapsed = time.perf_counter() - start
    assert found == points, f"{read.__name__} read {found:,} of {points:,} points"
    return elapsed / points


def write_with_pytorch(logdir: Path) -> None:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(logdir, max_queue=POINTS) as writer:
        for index, number in enumerate(np.random.default_rng(0).random(POINTS).tolist()):
            step, tag = divmod(index, len(TAGS))
            writer.add_scalar(TAGS[tag], number, step)


def write_many_per_event(logdir: Path) -> None:
    rows = np.random.default_rng(0).random((POINTS // len(TAGS), len(TAGS))).tolist()
    with asynclog.EventWriter(logdir, auto_flush=False) as writer:
        for step, row in enumerate(rows):
            writer.write_scalars(step, dict(zip(TAGS, row, strict=True)))


def speed(folder: Path) -> None:
    assert importlib.util.find_spec("tensorflow") is None, "TensorFlow changes how the peers read"
    logs = [folder / "pytorch", folder / "many"]
    write_with_pytorch(logs[0])
    write_many_per_event(logs[1])
    readers = {
        "asynclog `read_scalars`": with_asynclog,
        "asynclog `read_values`": with_read_values,
        "`EventAccumulator`": with_accumulator,
        "tbparse": with_tbparse,
    }
    best = {name: [float("inf")] * len(logs) for name in readers}
    for _ in range(ROUNDS):  # in turns, so that a slow moment of the machine hits all alike
        for name, read in readers.items():
            times = [seconds_per_point(read, log, POINTS) for log in logs]
            best[name] = list(map(min, best[name], times))
    rows = [
        [name]
        + [
            f"{duration(ours)} ({theirs / ours:.1f}x)"
            for ours, theirs in zip(times, best["`EventAccumulator`"], strict=True)
        ]
        for name, times in best.items()
    ]
    print_table(
        f"Reading {POINTS:,} scalars: time per value, and speed against EventAccumulator",
        ["Reader", "Written by PyTorch", f"Written by asynclog, {len(TAGS)} values an event"],
        rows,
    )


def growth(folder: Path) -> None:
    """One value an event, as PyTorch writes, with steps that keep rising."""
    rows, written, first = [], 0, 0.0
    with asynclog.EventWriter(folder, auto_flush=False) as writer:
        for points in (1_000_000, 3_000_000, 10_000_000):
            for index in range(written, points):
                writer.write_scalar(TAGS[index % len(TAGS)], index // len(TAGS), 0.5)
            writer.flush()
            written = points
            each = min(seconds_per_point(with_asynclog, folder, points) for _ in range(2))
            first = first or each
            ratio = f"{each / first:.2f}"
            rows.append([f"{points:,}", duration(each * points), duration(each), ratio])
    print_table(
        "`read_scalars` by size", ["Points", "Time", "Per point", "Ratio to the first"], rows
    )


def memory(folder: Path) -> None:
    noise = np.random.default_rng(0).integers(0, 256, (576, 576, 3), np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(noise).save(encoded, "PNG")
    image = encoded.getvalue()
    count = MEDIA_BYTES // len(image) + 1
    with asynclog.EventWriter(folder, auto_flush=False) as writer:
        for step in range(count):
            writer.write_image("frame", step, image)
    code = f"import sys\n{MEDIA_READER}\n{PRINT_PEAK}"
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", code, folder], text=True)
    elapsed = time.perf_counter() - start
    found, peak_kib = map(int, output.split())
    assert found == count, f"read {found:,} of {count:,} images"
    print_table(
        "Streaming a media log with `read_values`, in a process of its own",
        ["Log", "Images", "Time", "Peak memory of the process"],
        [
            [
                f"{count * len(image) / 1e9:.2f} GB",
                f"{count:,}",
                duration(elapsed),
                f"{peak_kib * 1024 / 1e6:.0f} MB",
            ]
        ],
    )


def following(folder: Path) -> None:
    """The loop's longest wait while a task catches up on a log, and with the blocking reader."""
    write_many_per_event(folder)

    async def with_follow() -> None:
        async with contextlib.aclosing(asynclog.follow(folder)) as values:
            for _ in range(POINTS):
                await anext(values)

    async def blocking() -> None:
        assert with_read_values(folder) == POINTS

    rows = []
    for name, read in (("`follow`", with_follow), ("`read_values` on the loop", blocking)):
        total, longest = min(asyncio.run(longest_wait(read)) for _ in range(ROUNDS))
        rows.append([name, duration(total / POINTS), duration(longest)])
    print_table(
        f"Catching up on {POINTS:,} values", ["Reader", "Per value", "Longest loop stall"], rows
    )


async def longest_wait(read: Callable[[], Coroutine[None, None, None]]) -> tuple[float, float]:
    start, longest = time.perf_counter(), 0.0
    task = asyncio.create_task(read())
    while not task.done():
        before = time.perf_counter()
        await asyncio.sleep(TICK)
        longest = max(longest, time.perf_counter() - before - TICK)
    await task
    return time.perf_counter() - start, longest


def main() -> None:
    parts = {part.__name__: part for part in (speed, growth, memory, following)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
