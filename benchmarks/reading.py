"""Reading logs: speed beside other readers, growth with size, memory, and the cost of following.

Every log is in the page cache, and every reader verifies checksums. Readers take turns, and the
best of three rounds counts.

- The Rust loader is `tensorboard_data_server`'s binary with `--checksum --reload once -v`. Its time
  is the one that it logs for its load, so starting the process is not in it. It keeps its default
  sample of 1,000 points a tag and may use every core; `read_scalars` keeps all and uses one.
- `runs` is timed as the function behind the command, in a process of its own for each sweep.
- An idle `follow` polls at its default interval, from a second after its last value. Its CPU time
  is that of the whole process. The loop's lag is measured afterwards, as its timer takes CPU too.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import importlib.util
import io
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Coroutine
from pathlib import Path

import numpy as np
from PIL import Image

import asynclog
from benchmarks.loop_lag import lag_during
from benchmarks.report import duration, print_table

POINTS = 30_000  # the other readers take seconds for so many
TAGS = [f"train/metric_{number}" for number in range(20)]
ROUNDS = 3
TICK = 0.001
MEDIA_BYTES = 2 * 10**9

RUST_POINTS = 1_000_000
IDLE_FILES = 5000
IDLE_SECONDS = 3

RUNS_READER = """import time
from asynclog.sweeps import compare_runs
start = time.perf_counter()
rows = compare_runs(sys.argv[1], min_tags="train/metric_0", sort="train/metric_0")
print(len(rows), time.perf_counter() - start)"""
MEDIA_READER = "import asynclog\nprint(sum(1 for _ in asynclog.read_values(sys.argv[1])))"
# `ru_maxrss` would include this process, because a child inherits it across `exec`.
PRINT_PEAK = "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"


def with_asynclog(logdir: Path) -> int:
    return sum(
        len(curve) for run in asynclog.read_scalars(logdir).values() for curve in run.values()
    )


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


def write_runs(logdir: Path, runs: int, points: int) -> None:
    """Copies of one run, which has one value an event, as PyTorch writes."""
    with asynclog.EventWriter(logdir / "0", auto_flush=False) as writer:
        writer.write_hparams({"lr": 0.1})
        for index, number in enumerate(np.random.default_rng(0).random(points).tolist()):
            writer.write_scalar(TAGS[index % len(TAGS)], index // len(TAGS), number)
    (file,) = (logdir / "0").glob("*tfevents*")
    for run in range(1, runs):
        (logdir / str(run)).mkdir()
        shutil.copyfile(file, logdir / str(run) / file.name)


def rust_load_seconds(logdir: Path) -> float:
    from tensorboard_data_server import server_binary

    command = [server_binary(), "--logdir", logdir, "--host", "127.0.0.1", "--port", "0"]
    command += ["--checksum", "--reload", "once", "-v"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as server:
        try:
            for line in server.stdout:
                assert " WARN " not in line, line
                if found := re.search(r"Finished load cycle \(([\d.]+)(m?)s\)", line):
                    return float(found[1]) / (1000 if found[2] else 1)
        finally:
            server.kill()
    raise AssertionError("the Rust loader did not finish its load")


def rust(folder: Path) -> None:
    rows = []
    for runs in (1, 20, 200):
        write_runs(logdir := folder / str(runs), runs, RUST_POINTS // runs)
        ours = theirs = float("inf")
        for _ in range(ROUNDS):
            ours = min(ours, seconds_per_point(with_asynclog, logdir, RUST_POINTS) * RUST_POINTS)
            theirs = min(theirs, rust_load_seconds(logdir))
        rows.append([runs, duration(ours), duration(theirs), f"{theirs / ours:.1f}x"])
    print_table(
        f"Reading {RUST_POINTS:,} events of one scalar each, beside TensorBoard's Rust loader",
        ["Runs", "`read_scalars`", "Rust loader", "Speed against it"],
        rows,
    )


def sweep(folder: Path) -> None:
    rows = []
    for runs, points in ((200, 1000), (2000, 1000), (200, 10_000), (2, 100_000), (2, 1_000_000)):
        write_runs(logdir := folder / f"{runs}-{points}", runs, points)
        code = f"import sys\n{RUNS_READER}\n{PRINT_PEAK}"
        output = subprocess.check_output([sys.executable, "-c", code, logdir], text=True)
        found, seconds, peak_kib = map(float, output.split())
        assert found == runs, f"ranked {found:,} of {runs:,} runs"
        times = duration(seconds), duration(seconds / runs)
        rows.append([f"{runs:,}", f"{points:,}", *times, f"{peak_kib * 1024 / 1e6:.0f} MB"])
    print_table(
        "`asynclog runs` by size",
        ["Runs", "Points in each", "Time", "Per run", "Peak memory of the process"],
        rows,
    )


def idle(folder: Path) -> None:
    """A folder for each file is the worst case, as every folder must be watched too."""
    write_runs(folder, IDLE_FILES, 1)

    async def measure() -> list[str]:
        async with contextlib.aclosing(asynclog.follow(folder, kinds="scalar")) as values:
            for _ in range(IDLE_FILES):
                await anext(values)
            waiting = asyncio.create_task(anext(values))
            await asyncio.sleep(1)
            cpu, start = time.process_time(), time.perf_counter()
            await asyncio.sleep(IDLE_SECONDS)
            share = (time.process_time() - cpu) / (time.perf_counter() - start)
            lag = await lag_during(asyncio.sleep(IDLE_SECONDS))
            with asynclog.EventWriter(folder / "new") as writer:
                writer.write_scalar("loss", 0, 0)
            start = time.perf_counter()
            assert (await waiting).run == "new"
            return [f"{share:.1%}", lag, duration(time.perf_counter() - start)]

    print_table(
        f"An idle `follow` on {IDLE_FILES:,} finished runs",
        ["Share of a core", "Loop lag, p99 / max", "Until a new run's first value"],
        [asyncio.run(measure())],
    )


def growth(folder: Path) -> None:
    """One value an event, as PyTorch writes, with steps that keep rising."""
    rows, written, first = [], 0, 0.0
    with asynclog.EventWriter(folder, auto_flush=False) as writer:
        for points in (500_000, 5_000_000):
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
    parts = {part.__name__: part for part in (speed, rust, growth, sweep, memory, following, idle)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
