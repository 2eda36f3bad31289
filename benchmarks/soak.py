"""A long run, many tags, many writers and an idle writer: what grows, and what is left behind."""

from __future__ import annotations

import asyncio
import statistics
import tempfile
import threading
import time
from collections.abc import Callable

import psutil

from asynclog import AsyncEventWriter, read_events
from benchmarks.report import duration, print_table

PROCESS = psutil.Process()


def megabytes() -> float:
    return PROCESS.memory_info().rss / 2**20


def count_events(writer: AsyncEventWriter) -> int:
    assert writer.path is not None
    return sum(event.HasField("summary") for event in read_events(writer.path))


async def long_run(logdir: str) -> list[str]:
    million, times, memory = 10**6, [], []
    async with AsyncEventWriter(logdir, auto_flush=False) as writer:
        for first in range(0, 10 * million, million):
            start = time.perf_counter()
            for step in range(first, first + million):
                await writer.write_scalar("loss", step, 0.25)
            await writer.flush()
            times.append((time.perf_counter() - start) / million)
            memory.append(megabytes())
    assert count_events(writer) == 10 * million
    return [
        "10 million scalars, by the million",
        f"{', '.join(f'{seconds * 1e6:.1f}' for seconds in times)} µs each; "
        f"{memory[0]:.0f} MB after the first, at most {max(memory):.0f} MB",
    ]


async def many_tags(logdir: str) -> list[str]:
    count, before, start = 100_000, megabytes(), time.perf_counter()
    async with AsyncEventWriter(logdir, auto_flush=False) as writer:
        for index in range(count):
            await writer.write_scalar(f"layer_{index}/norm", 0, 0.25)
    each, grown = (time.perf_counter() - start) / count, megabytes() - before
    assert count_events(writer) == count
    return ["100,000 distinct tags", f"{duration(each)} each; {grown:.0f} MB more memory"]


async def many_writers(logdir: str) -> list[str]:
    threads, descriptors, start = threading.active_count(), PROCESS.num_fds(), time.perf_counter()
    for index in range(1000):
        async with AsyncEventWriter(f"{logdir}/{index}") as writer:
            await writer.write_scalar("loss", 0, 0.25)
    each = (time.perf_counter() - start) / 1000
    await asyncio.sleep(0.1)  # a thread wakes its closer just before it ends
    return [
        "1,000 writers opened and closed",
        f"{duration(each)} each; {threading.active_count() - threads} threads and "
        f"{PROCESS.num_fds() - descriptors} descriptors left",
    ]


async def idle_writer(logdir: str) -> list[str]:
    async def cpu_while_idle() -> str:
        start = time.process_time()
        await asyncio.sleep(3)
        return duration(time.process_time() - start)

    without = await cpu_while_idle()
    async with AsyncEventWriter(logdir) as writer:
        await writer.write_scalar("loss", 0, 0.25)
        return ["3 s idle", f"{await cpu_while_idle()} of CPU; {without} with no writer"]


async def delay_when_busy(logdir: str) -> list[str]:
    """The worker needs the interpreter lock, which a busy caller hardly ever gives up."""

    async def longest_delay(busy: Callable[[int], object]) -> float:
        longest, sent = 0.0, []
        async with AsyncEventWriter(logdir, auto_flush=False) as writer:
            end = time.perf_counter() + 3
            while (now := time.perf_counter()) < end:
                sent.append(now)
                await writer.write_scalar("loss", len(sent), 0.25)
                busy(len(sent))
                if (written := writer.stats().written) < len(sent):
                    longest = max(longest, time.perf_counter() - sent[written])
        return longest

    tight = await longest_delay(lambda _: None)
    computing = await longest_delay(lambda _: statistics.mean(range(20_000)))
    return [
        "Longest wait of a buffered record",
        f"{duration(tight)} in a tight loop; {duration(computing)} between Python computations",
    ]


async def main() -> None:
    rows = []
    for measure in (long_run, many_tags, many_writers, idle_writer, delay_when_busy):
        with tempfile.TemporaryDirectory() as logdir:
            rows.append(await measure(logdir))
    print_table("Soak", ["Work", "Result"], rows)


if __name__ == "__main__":
    asyncio.run(main())
