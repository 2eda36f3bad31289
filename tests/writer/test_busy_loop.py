"""On a loop that never idles, the writer's thread gets the interpreter lock only by hand-over."""

import asyncio
import itertools
import selectors
import sys
import time

import numpy as np
import pytest

from asynclog import AsyncEventWriter, EventWriter
from asynclog.tfrecord import AsyncRecordWriter
from tests.support.logs import steps_of
from tests.support.waiting import DEADLINE, until


class SelectorThatKeepsTheLock(selectors.SelectSelector):
    def select(self, timeout=None):
        return []


@pytest.fixture
def run_busy():
    """Runs a coroutine on a loop that never lets go of the lock, and is never forced to."""
    loop, interval = asyncio.SelectorEventLoop(SelectorThatKeepsTheLock()), sys.getswitchinterval()
    sys.setswitchinterval(2 * DEADLINE)
    yield lambda call: loop.run_until_complete(asyncio.wait_for(call, DEADLINE))
    sys.setswitchinterval(interval)
    loop.close()


async def suspends(call):
    await asyncio.sleep(0)  # ends the burst, which would have to give way
    has_turned = []
    asyncio.get_running_loop().call_soon(has_turned.append, True)
    await call
    return bool(has_turned)


async def until_one_does_not_suspend(write):
    """A machine with no processor to spare can make any single wait miss its bound."""
    deadline = time.monotonic() + DEADLINE
    for step in itertools.count(1):
        if not await suspends(write(step)):
            return
        assert time.monotonic() < deadline


@pytest.mark.parametrize("kind", ["scalar", "histogram"])
@pytest.mark.parametrize("face", ["awaited", "nowait"])
def test_a_buffered_record_reaches_the_file(tmp_path, run_busy, face, kind):
    async def main():
        async with AsyncEventWriter(tmp_path, auto_flush=False, flush_interval=0.01) as writer:
            for step in range(3):
                if face == "nowait":
                    getattr(writer.nowait, f"write_{kind}")("x", step, 1.0)
                else:
                    await getattr(writer, f"write_{kind}")("x", step, 1.0)
                while writer.stats().pending:
                    await asyncio.sleep(0)
                assert steps_of(tmp_path) == list(range(step + 1))

    run_busy(main())


def test_a_long_encoding_keeps_getting_the_interpreter_lock(tmp_path, run_busy, monkeypatch):
    def encode(_):
        for _ in range(20):
            time.sleep(0.001)  # lets go of the lock, as NumPy does
        return [b"png"]

    async def main():
        async with AsyncEventWriter(tmp_path) as writer:
            await writer.write_image("x", 0, np.eye(9))
            assert steps_of(tmp_path) == [0]

    monkeypatch.setattr("asynclog._formats.png.encode", encode)
    run_busy(main())


def test_a_tight_loop_of_plain_calls_lets_the_worker_run(tmp_path, run_busy):
    writer, deadline = AsyncEventWriter(tmp_path), time.monotonic() + DEADLINE
    for step in itertools.count():
        writer.nowait.write_histogram("x", step, [1.0])
        if writer.stats().written:
            break
        assert time.monotonic() < deadline
        while time.monotonic() < deadline - DEADLINE + step * 0.005:  # so the queue cannot fill
            pass
    run_busy(writer.close())


async def test_an_awaited_write_need_not_cost_a_turn(tmp_path):
    async with AsyncEventWriter(tmp_path) as writer:
        await until_one_does_not_suspend(lambda step: writer.write_scalar("x", step, 1.0))
    async with AsyncRecordWriter(tmp_path / "records") as records:
        await until_one_does_not_suspend(lambda _: records.write(b"record"))


async def test_writes_are_quick_again_after_a_stall(tmp_path, disk):
    async with AsyncEventWriter(tmp_path) as writer:
        await writer.write_scalar("first", 0, 1.0)
        disk.stall()
        writer.nowait.write_scalar("first", 1, 1.0)
        until(disk.is_blocking_a_write)
        for call in (writer.flush(), writer.write_scalar("x", 0, 1.0)):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(call, 0.01)
        disk.repair()
        await until_one_does_not_suspend(lambda step: writer.write_scalar("x", step, 1.0))


@pytest.mark.parametrize("settings", [{}, {"inline": True}, {"auto_flush": False}], ids=str)
@pytest.mark.parametrize("kind", ["scalar", "histogram"])
async def test_a_tight_loop_of_writes_gives_way_to_other_tasks(tmp_path, settings, kind):
    async def other_task():
        for _ in range(5):
            await asyncio.sleep(0)

    # With "drop", not even a full queue makes the loop suspend.
    async with AsyncEventWriter(tmp_path, on_full="drop", **settings) as writer:
        other, deadline = asyncio.create_task(other_task()), time.monotonic() + DEADLINE
        for step in itertools.count():
            await getattr(writer, f"write_{kind}")("x", step, 1.0)
            if other.done():
                break
            assert time.monotonic() < deadline


async def test_tasks_that_write_share_one_burst(tmp_path, monkeypatch):
    # With no time for a further task, it gives way after each write, on a machine of any speed.
    monkeypatch.setattr("asynclog._core.handle.SHORT_TURN_SECONDS", -1.0)
    writers = []

    async def write(tag, count):
        for step in range(1, count):
            writers.append(tag)
            await writer.write_scalar(tag, step, 1.0)

    async with AsyncEventWriter(tmp_path, auto_flush=False, flush_interval=3600) as writer:
        await writer.write_scalars(0, {"first": 1.0, "second": 1.0})
        await writer.flush()
        await asyncio.sleep(0)
        monkeypatch.setattr("asynclog._core.waiting.burst.is_longer_than", lambda _: True)
        await asyncio.gather(write("first", 3000), write("second", 3000))
    last_of_first = len(writers) - writers[::-1].index("first")
    assert ("second", "second") not in itertools.pairwise(writers[:last_of_first])


async def test_a_loop_that_has_no_turn_gathers_no_timers(tmp_path, monkeypatch):
    loop, timers = asyncio.get_running_loop(), []
    monkeypatch.setattr(loop, "call_later", lambda *timer: timers.append(timer))
    with EventWriter(tmp_path) as writer:  # as in a notebook's cell
        for step in range(40):
            writer.write_histogram("x", step, [1.0])
            end = time.monotonic() + 0.002
            while time.monotonic() < end:
                pass
    assert 0 < len(timers) < 30
