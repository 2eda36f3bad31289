"""Our writers beside PyTorch's and tensorboardX's, from the constructor to the end of `close`.

Pass words to time only the rows whose names hold one of them.
"""

from __future__ import annotations

import asyncio
import contextlib
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorboardX
import torch.utils.tensorboard

import asynclog
from asynclog._core.appender import IS_COMPILED
from benchmarks.loop_lag import lag_during
from benchmarks.report import duration, print_table

ROUNDS = int(os.environ.get("ROUNDS", 3))
PEERS = {
    "PyTorch": torch.utils.tensorboard.SummaryWriter,
    "tensorboardX": tensorboardX.SummaryWriter,
}
FLUSHED = "PyTorch with `flush()`"  # which promises as much as `auto_flush`


def photo(rng: np.random.Generator) -> np.ndarray:
    """Detail at every scale, falling off as in a photograph, plus sensor noise."""
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(512), np.fft.fftfreq(512))) + 1 / 512
    fields = np.fft.ifft2(np.fft.fft2(rng.normal(size=(4, 512, 512))) / frequency**1.5).real
    colours = (fields[0] + 0.4 * fields[1:]).transpose(1, 2, 0)
    pixels = 128 + 45 * (colours - colours.mean()) / colours.std()
    return (pixels + rng.normal(0, 2, pixels.shape)).clip(0, 255).astype(np.uint8)


RNG = np.random.default_rng(0)
METRICS = {f"train/metric_{index}": float(RNG.random()) for index in range(50)}
SMALL = RNG.normal(size=1_000).astype(np.float32)
LARGE = RNG.normal(size=1_000_000).astype(np.float32)
PHOTO = photo(RNG)
SOUND = (0.5 * np.sin(np.arange(441_000) / 16) + RNG.uniform(-0.1, 0.1, 441_000)).astype(np.float32)


@dataclass(frozen=True)
class Work:
    name: str
    # Each makes one call, given a writer, a tag and a step. Ours returns what is to be awaited.
    ours: Callable[[Any, str, int], Any]
    theirs: Callable[[Any, str, int], None]
    our_calls: int  # both sides get enough calls to run for a tenth of a second or more
    their_calls: int
    auto_flush: bool = False
    tasks: int = 1
    values_per_call: int = 1
    source: np.ndarray | None = None
    drop_in: bool = False
    inline: bool = False
    one_core: bool = False


@contextlib.contextmanager
def on_one_core() -> Iterator[None]:
    """For this thread, and those that it starts."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def write_scalar(writer: Any, tag: str, step: int) -> Any:
    return writer.write_scalar(tag, step, 0.25)


def add_scalar(writer: Any, tag: str, step: int) -> None:
    writer.add_scalar(tag, 0.25, step)


def add_metrics(writer: Any, _: str, step: int) -> None:
    for tag, value in METRICS.items():
        writer.add_scalar(tag, value, step)


def scalar_work(name: str, calls: int, **settings: Any) -> Work:
    calls = calls if IS_COMPILED else calls // 10
    return Work(name, write_scalar, add_scalar, calls, 1_500, **settings)


def histogram_work(values: np.ndarray, calls: int) -> Work:
    return Work(
        f"histogram of {len(values):,} float32",
        lambda writer, tag, step: writer.write_histogram(tag, step, values),
        lambda writer, tag, step: writer.add_histogram(tag, values, step),
        calls,
        calls // 4,
        source=values,
    )


WORKS = [
    scalar_work("scalar, awaited", 40_000, auto_flush=True),
    scalar_work("scalar, awaited, on one core", 40_000, auto_flush=True, one_core=True),
    scalar_work("scalar, `inline`", 40_000, auto_flush=True, inline=True),
    scalar_work("scalar, 100 tasks", 40_000, auto_flush=True, tasks=100),
    scalar_work("scalar, buffered", 200_000),
    Work(
        "50 metrics a step, awaited",
        lambda writer, _, step: writer.write_scalars(step, METRICS),
        add_metrics,
        our_calls=10_000,
        their_calls=40,
        auto_flush=True,
        values_per_call=len(METRICS),
    ),
    Work("`SummaryWriter.add_scalar`", add_scalar, add_scalar, 40_000, 1_500, drop_in=True),
    histogram_work(SMALL, 2_000),
    histogram_work(LARGE, 40),
    Work(
        "512x512 RGB image",
        lambda writer, tag, step: writer.write_image(tag, step, PHOTO),
        lambda writer, tag, step: writer.add_image(tag, PHOTO, step, dataformats="HWC"),
        our_calls=60,
        their_calls=4,
        source=PHOTO,
    ),
    Work(
        "10 s of 44.1 kHz audio",
        lambda writer, tag, step: writer.write_audio(tag, step, SOUND, sample_rate=44_100),
        lambda writer, tag, step: writer.add_audio(tag, SOUND, step, sample_rate=44_100),
        our_calls=100,
        their_calls=30,
        source=SOUND,
    ),
]


async def run_ours(work: Work, logdir: str) -> None:
    async def task(tag: str) -> None:
        call = work.ours
        for step in range(work.our_calls // work.tasks):
            await call(writer, tag, step)

    settings = {"auto_flush": work.auto_flush, "inline": work.inline}
    async with asynclog.AsyncEventWriter(logdir, **settings) as writer:
        await asyncio.gather(*(task(f"train/loss_{index}") for index in range(work.tasks)))


async def run_sync(
    make: Callable[[str], Any],
    work: Work,
    logdir: str,
    calls: int,
    give_way: bool,
    flush: bool = False,
) -> None:
    """A sync writer never gives way by itself. For a fair lag, its caller does after each call."""
    writer, call = make(logdir), work.theirs
    for step in range(calls):
        call(writer, "train/loss_0", step)
        if flush:
            writer.flush()
        if give_way:
            await asyncio.sleep(0)
    writer.close()


def run(name: str, work: Work, logdir: str, give_way: bool = False) -> Awaitable[None]:
    if name == FLUSHED:
        return run_sync(PEERS["PyTorch"], work, logdir, work.their_calls, give_way, flush=True)
    if name in PEERS:
        return run_sync(PEERS[name], work, logdir, work.their_calls, give_way)
    if work.drop_in:
        return run_sync(asynclog.SummaryWriter, work, logdir, work.our_calls, give_way)
    return run_ours(work, logdir)


def count_values(logdir: str, *, are_scalars: bool) -> int:
    if are_scalars:
        return sum(len(curve.steps) for curve in asynclog.read_scalars(logdir)["."].values())
    return sum(1 for _ in asynclog.read_values(logdir))


async def measure(name: str, work: Work) -> tuple[float, float]:
    """Seconds and bytes for each call."""
    calls = work.our_calls if name == "asynclog" else work.their_calls
    with tempfile.TemporaryDirectory() as logdir:
        with on_one_core() if work.one_core else contextlib.nullcontext():
            start = time.perf_counter()
            await run(name, work, logdir)
            seconds = time.perf_counter() - start
        (file,) = Path(logdir).glob("*tfevents*")
        arrived = count_values(logdir, are_scalars=work.source is None)
        assert arrived == calls * work.values_per_call, f"{name} lost events in {work.name}"
        return seconds / calls, file.stat().st_size / calls


async def speed_row(work: Work) -> list[str]:
    names = ["asynclog", *PEERS, *[FLUSHED] * work.auto_flush]
    rounds = np.array(
        [[await measure(name, work) for name in names] for _ in range(1 + ROUNDS)][1:]
    )
    our_size, *peer_sizes = rounds[0, :, 1]
    return [work.name, *compared(rounds[..., 0]), f"{our_size / min(peer_sizes):.2f}"]


def compared(seconds: np.ndarray) -> list[str]:
    """The median times and the speed-up, from one row a round: ours, the peers, `FLUSHED`."""
    times = [*map(duration, np.median(seconds, axis=0)), ""][: len(PEERS) + 2]
    # Within a round the contenders share the machine's mood, so the ratio is taken there.
    faster = 1 + int(np.argmin(np.median(seconds[:, 1 : 1 + len(PEERS)], axis=0)))
    return [*times, f"{np.median(seconds[:, faster] / seconds[:, 0]):.3g}x"]


async def lag_row(work: Work) -> list[str]:
    row = [work.name]
    for name in ("asynclog", *PEERS):
        with tempfile.TemporaryDirectory() as logdir:
            row.append(await lag_during(run(name, work, logdir, give_way=True)))
    return row


async def call_row(work: Work) -> list[str]:
    """What one call costs its thread in CPU time, beside a bare copy of its input."""
    assert work.source is not None
    calls, copies = [], []
    with tempfile.TemporaryDirectory() as logdir:
        async with asynclog.AsyncEventWriter(logdir, auto_flush=False) as writer:
            for step in range(50):
                start = time.thread_time()
                work.ours(writer.nowait, "tag", step)
                calls.append(time.thread_time() - start)
                await writer.flush()
                start = time.thread_time()
                work.source.copy()
                copies.append(time.thread_time() - start)
    return [work.name, *(duration(statistics.median(times)) for times in (calls, copies))]


def import_row(module: str) -> list[str]:
    program = (
        f"import numpy, time; start = time.perf_counter(); import {module}; "
        "print(time.perf_counter() - start)"
    )
    cached = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}  # as after any install
    command = [sys.executable, "-c", program]
    times = [float(subprocess.check_output(command, env=cached)) for _ in range(3)][1:]
    return [f"`{module}`", duration(statistics.median(times))]


async def main(words: list[str]) -> None:
    works = [work for work in WORKS if not words or any(word in work.name for word in words)]
    gc.freeze()  # or every full collection would walk all of torch, for every contender
    print_table(
        f"Time for each call, with the {'compiled' if IS_COMPILED else 'Python'} appender",
        ["Work", "asynclog", *PEERS, FLUSHED, "Speed-up", "File size ratio"],
        [await speed_row(work) for work in works],
    )
    if words:
        return
    twin = [sys.executable, "-m", "benchmarks.writing", "scalar, awaited", "scalar, buffered"]
    subprocess.run(twin, env={**os.environ, "ASYNCLOG_PURE_PYTHON": "1"}, check=True)
    print_table(
        "Event-loop lag, p99 / maximum",
        ["Work", "asynclog", *PEERS],
        [await lag_row(work) for work in works if not work.one_core],
    )
    print_table(
        "Time on the loop",
        ["Work", "The call", "A copy of its input"],
        [await call_row(work) for work in works if work.source is not None],
    )
    modules = ["asynclog", "asyncio", "tensorboardX", "torch.utils.tensorboard"]
    print_table("Import, after NumPy", ["Module", "Time"], [*map(import_row, modules)])


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
