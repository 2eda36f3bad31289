import asyncio
import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import uvloop

from asynclog import AsyncEventWriter, EventWriter
from tests.support.logs import steps_of
from tests.support.waiting import eventually


@pytest.mark.parametrize("auto_flush", [True, False])
@pytest.mark.parametrize("max_pending_bytes", [2**26, 3000])
def test_one_writer_serves_many_loops_and_threads_in_order(tmp_path, auto_flush, max_pending_bytes):
    writer = AsyncEventWriter(tmp_path, auto_flush=auto_flush, max_pending_bytes=max_pending_bytes)

    async def log(tag, start):
        write = writer.write_histogram if tag == "0" else writer.write_scalar
        await asyncio.gather(*(write(tag, step, 1.0) for step in range(start, start + 20)))

    def caller(tag):
        for start in range(0, 200, 20):
            (uvloop.run if start % 40 else asyncio.run)(log(tag, start))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(caller, "0123"))
    asyncio.run(writer.close())
    assert [steps_of(tmp_path, tag) for tag in "0123"] == [list(range(200))] * 4


def test_the_sync_twin_serves_many_threads(tmp_path):
    def caller(tag):
        for step in range(100):
            writer.write_scalar(tag, step, 1.0)

    with EventWriter(tmp_path, max_pending_bytes=200) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(caller, "abcd"))
    assert [steps_of(tmp_path, tag) for tag in "abcd"] == [list(range(100))] * 4


async def test_slow_and_quick_encodings_land_in_call_order(tmp_path):
    rng = np.random.default_rng(0)
    async with AsyncEventWriter(tmp_path, auto_flush=False) as writer:
        for step in range(0, 60, 2):
            await writer.write_histogram("h", step, rng.random(rng.choice([9, 40_000, 300_000])))
            await writer.write_scalar("x", step + 1, 1.0)
    assert steps_of(tmp_path) == list(range(60))


@pytest.mark.parametrize("kind", ["scalar", "histogram"])
async def test_a_tight_loop_of_buffered_writes_gives_way(tmp_path, monkeypatch, kind):
    # On this clock each call takes 0.1 ms, however slow the machine is.
    calls = 0
    for module in ("_core.waiting", "_events.encoder"):
        monkeypatch.setattr(f"asynclog.{module}.time", lambda: 1e9 + calls * 1e-4)
    turns = []

    async def other_task():
        while True:
            turns.append(calls)
            await asyncio.sleep(0)

    async with AsyncEventWriter(tmp_path, auto_flush=False) as writer:
        other = asyncio.create_task(other_task())
        for calls in range(500):
            await getattr(writer, f"write_{kind}")("x", calls, 1.0)
        other.cancel()
        monkeypatch.undo()
    assert 0 < np.diff([0, *turns, 500]).max() <= 20


async def test_the_loops_thread_does_no_io_and_no_encoding(tmp_path, monkeypatch):
    threads = set()

    def spy(name):
        module, _, attribute = name.rpartition(".")
        original = getattr(__import__(module, fromlist=[attribute]), attribute)

        def call(*args, **kwargs):
            threads.add((name, threading.current_thread() is threading.main_thread()))
            return original(*args, **kwargs)

        monkeypatch.setattr(name, call)

    names = ["os.write", "os.fsync", "os.listdir", "asynclog._formats.png.encode"]
    for name in names:
        spy(name)
    async with AsyncEventWriter(tmp_path) as writer:
        await writer.write_image("x", 0, np.zeros((8, 8)))
        await writer.flush(durable=True)
    assert threads == {(name, False) for name in names}


def test_flush_does_not_suspend_when_nothing_is_pending(tmp_path):
    writer = AsyncEventWriter(tmp_path)
    asyncio.run(writer.write_scalar("x", 0, 1.0))
    with pytest.raises(StopIteration):
        writer.flush().send(None)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_closed_writer_leaves_no_descriptor(tmp_path, run):
    async def main():
        gc.collect()
        before = len(os.listdir("/dev/fd"))
        async with AsyncEventWriter(tmp_path) as writer:
            for step in range(30):
                await writer.write_scalar("x", step, 1.0)
            assert len(os.listdir("/dev/fd")) > before
        await eventually(lambda: len(os.listdir("/dev/fd")) <= before, "the descriptors to close")

    run(main())
    assert steps_of(tmp_path) == list(range(30))


def test_closed_writers_leave_no_thread(tmp_path):
    before = set(threading.enumerate())
    threads = set()
    for step in range(20):
        with EventWriter(tmp_path) as writer:
            writer.write_scalar("x", step, 1.0)
            threads |= set(threading.enumerate()) - before
    for thread in threads:
        thread.join()
    assert (len(threads), steps_of(tmp_path)) == (20, list(range(20)))
