"""On a loop that never idles, the writer's thread gets the interpreter lock only by hand-over."""

import asyncio
import contextlib
import os
import statistics
import sys
import threading
import time

import numpy as np
import pytest

from asynclog import AsyncEventWriter
from asynclog.tfrecord import AsyncRecordWriter
from tests.support.logs import steps_of


class BusyTask:
    """Computes for 200 µs at every turn of the loop, and counts the turns."""

    turns = 0

    async def run(self):
        while True:
            end = time.perf_counter() + 2e-4
            while time.perf_counter() < end:
                pass
            self.turns += 1
            await asyncio.sleep(0)


@pytest.fixture
async def busy():
    # With this interval CPython never forces a switch, so a missing hand-over shows.
    interval, counter = sys.getswitchinterval(), BusyTask()
    sys.setswitchinterval(60)
    task = asyncio.create_task(counter.run())
    yield counter
    sys.setswitchinterval(interval)
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("face", ["awaited", "nowait"])
async def test_a_buffered_record_reaches_the_file(tmp_path, busy, face):
    async with AsyncEventWriter(tmp_path, auto_flush=False, flush_interval=0.02) as writer:
        for step in range(5):
            before = busy.turns
            if face == "nowait":
                writer.nowait.write_scalar("x", step, 1.0)
            else:
                await writer.write_scalar("x", step, 1.0)
            while writer.stats().pending:
                assert busy.turns - before < 5000
                await asyncio.sleep(0)
            assert steps_of(tmp_path) == list(range(step + 1))


async def turns_of(busy, write, count=300):
    turns = []
    for step in range(count):
        before = busy.turns
        await write(step)
        turns.append(busy.turns - before)
        await asyncio.sleep(0)
    return turns


@pytest.mark.parametrize("tasks", [1, 10])
async def test_an_awaited_write_ends_within_a_few_turns(tmp_path, busy, tasks):
    def writing(tag):
        return turns_of(busy, lambda step: writer.write_scalar(tag, step, 1.0))

    async with AsyncEventWriter(tmp_path) as writer:
        results = await asyncio.gather(*(writing(f"x{task}") for task in range(tasks)))
    # A machine with no processor to spare makes some waits miss their bound.
    assert statistics.quantiles(results[0], n=4)[0] <= 1
    assert steps_of(tmp_path, "x0") == list(range(300))


async def test_an_awaited_record_ends_within_a_few_turns(tmp_path, busy):
    async with AsyncRecordWriter(tmp_path / "records") as writer:
        turns = await turns_of(busy, lambda _: writer.write(b"record"))
    assert statistics.quantiles(turns, n=4)[0] <= 1


async def test_an_awaited_write_that_needs_encoding_is_not_starved(tmp_path, busy):
    picture = np.random.default_rng(0).random((200, 200))
    async with AsyncEventWriter(tmp_path) as writer:
        turns = await turns_of(busy, lambda step: writer.write_image("x", step, picture), 9)
    assert statistics.median(turns) < 500


async def test_a_long_encoding_keeps_getting_the_interpreter_lock(tmp_path, busy, monkeypatch):
    def encode(_):
        for _ in range(300):
            time.sleep(0)  # lets go of the lock, as NumPy does
        return [b"png"]

    monkeypatch.setattr("asynclog._formats.png.encode", encode)
    async with AsyncEventWriter(tmp_path) as writer:
        (turns,) = await turns_of(busy, lambda step: writer.write_image("x", step, np.eye(9)), 1)
    assert turns < 300 * 30


@pytest.mark.parametrize("settings", [{}, {"inline": True}, {"auto_flush": False}], ids=str)
@pytest.mark.parametrize("computation", [0, 0.002])
async def test_writes_that_do_not_suspend_let_a_timeout_fire(tmp_path, settings, computation):
    async def log():
        for step in range(10**7):
            time.sleep(computation) if computation else None
            await writer.write_scalar("x", step, 1.0)

    async with AsyncEventWriter(tmp_path, **settings) as writer:
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(log(), 0.05)


async def test_a_tight_loop_gives_way_after_the_clock_is_set_back(tmp_path, monkeypatch):
    async with AsyncEventWriter(tmp_path, auto_flush=False) as writer:
        await writer.write_scalar("x", 0, 1.0)
        for module in ("_events.encoder", "_core.waiting"):
            monkeypatch.setattr(f"asynclog.{module}.time", lambda: time.time() - 3600)
        other_task = asyncio.create_task(asyncio.sleep(0))
        for step in range(1, 100_000):
            await writer.write_scalar("x", step, 1.0)
        assert other_task.done()


async def test_an_open_writer_holds_one_descriptor(tmp_path):
    async with AsyncEventWriter(tmp_path) as writer:
        before = set(os.listdir("/dev/fd"))
        for step in range(30):
            await asyncio.gather(*(writer.write_scalar(tag, step, 1.0) for tag in "ab"))
        assert len(set(os.listdir("/dev/fd")) - before) == 1


async def test_a_flush_that_timed_out_in_a_stall_leaves_later_writes_quick(
    tmp_path, busy, monkeypatch
):
    write, entered, gate = os.write, threading.Event(), threading.Event()
    async with AsyncEventWriter(tmp_path) as writer:
        monkeypatch.setattr(
            os, "write", lambda *args: entered.set() or (gate.wait() and write(*args))
        )
        writer.nowait.write_scalar("first", 0, 1.0)
        entered.wait()
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(writer.flush(), 0.05)
        gate.set()
        turns = await turns_of(busy, lambda step: writer.write_scalar("x", step, 1.0))
    assert statistics.quantiles(turns, n=4)[0] <= 1
