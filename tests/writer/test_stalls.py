"""Backpressure, cancellation and closing, while `write` is blocked in the kernel."""

import asyncio
import contextlib
import errno
import gc
import tracemalloc

import numpy as np
import pytest

from asynclog import (
    AsyncEventWriter,
    AsynclogWarning,
    EventWriter,
    Metrics,
    QueueFullError,
    WriteError,
)
from tests.support.logs import steps_of
from tests.support.waiting import until

PLUG = np.zeros(2**21, np.uint8)  # more than a pipe holds
SMALL_QUEUE = {"auto_flush": False, "max_pending_bytes": 2**20}


async def plugged(disk, **settings):
    """A writer whose step 0 is stuck on its way to storage."""
    writer = await AsyncEventWriter.create(disk.path, **settings)
    writer.nowait.write_tensor("plug", 0, PLUG)
    return writer


async def started(*calls):
    tasks = [asyncio.create_task(call) for call in calls]
    await asyncio.sleep(0)
    return tasks


async def steps_after_close(writer, disk):
    disk.resume()
    await writer.close()
    return [event.step for event in disk.events()]


async def test_memory_stays_bounded_and_waiters_resume_in_order(stalled):
    resumed, block = [], np.zeros(2**18, np.uint8)
    limit = PLUG.nbytes + 2**20

    async def write(step):
        await (
            writer.write_tensor("t", step, block) if step % 2 else writer.write_scalar("s", step, 1)
        )
        resumed.append(step)

    writer = await plugged(stalled, auto_flush=False, max_pending_bytes=limit)
    tracemalloc.start()
    try:
        tasks = await started(*map(write, range(1, 201)))
        snapshot = tracemalloc.take_snapshot()
    finally:
        tracemalloc.stop()
    copies = sum(trace.size == block.nbytes for trace in snapshot.traces)
    assert 1 <= copies <= 3  # three are admitted
    until(lambda: writer.stats().pending == 1 + 6)  # later scalars would fit, but nobody overtakes
    stalled.resume()
    await asyncio.gather(*tasks)
    assert [step for step in resumed if step > 6] == list(range(7, 201))
    assert await steps_after_close(writer, stalled) == list(range(201))


async def test_drops_are_counted_and_announced_once(stalled):
    writer = await plugged(stalled, on_full="drop", **SMALL_QUEUE)
    with pytest.warns(AsynclogWarning, match="dropped") as caught:
        for step in range(1, 6):
            await writer.write_scalar("x", step, 1.0)
            writer.nowait.write_histogram("h", step, [1.0])
    assert len(caught) == 1
    assert await steps_after_close(writer, stalled) == [0]
    assert writer.stats() == (1, 10, 0, 0)


async def test_nowait_raises_on_a_full_queue(stalled):
    writer = await plugged(stalled, **SMALL_QUEUE)
    with pytest.raises(QueueFullError, match="max_pending_bytes"):
        writer.nowait.write_scalar("x", 1, 1.0)
    assert await steps_after_close(writer, stalled) == [0]


@pytest.mark.parametrize(
    "write",
    [
        lambda writer, step: writer.write_scalar("x", step, 1.0),
        lambda writer, step: writer.write_scalars(step, {"x": 1.0, "y": 2.0}),
        lambda writer, step: writer.write_histogram("x", step, [1.0]),
    ],
    ids=["scalar", "scalars", "histogram"],
)
async def test_refused_steps_can_be_sent_again_and_only_accepted_ones_set_the_order(stalled, write):
    writer = await plugged(stalled, out_of_order="warn", **SMALL_QUEUE)
    for step in (1, 2, 3):
        with pytest.raises(QueueFullError):
            write(writer.nowait, step)
    stalled.resume()
    for step in (1, 3):
        await write(writer, step)
    with pytest.warns(AsynclogWarning, match="step 2 follows step 3"):
        await write(writer, 2)
    assert await steps_after_close(writer, stalled) == [0, 1, 3, 2]


async def test_a_write_cancelled_in_line_is_absent_and_the_others_are_unharmed(stalled):
    writer = await plugged(stalled, **SMALL_QUEUE)
    first, second, third = await started(*(writer.write_scalar("x", n, 1.0) for n in (1, 2, 3)))
    second.cancel()
    await asyncio.wait([second])
    stalled.resume()
    await asyncio.gather(first, third)
    assert await steps_after_close(writer, stalled) == [0, 1, 3]


async def test_an_admitted_write_that_times_out_is_wholly_written(stalled):
    writer = await plugged(stalled)
    (patient,) = await started(writer.write_scalar("x", 1, 1.0))
    for call in (writer.write_scalar("x", 2, 1.0), writer.flush(), writer.flush(durable=True)):
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(*await started(call), 0.001)
    assert not patient.done()
    stalled.resume()
    await patient
    assert await steps_after_close(writer, stalled) == [0, 1, 2]


async def test_flush_and_close_cover_the_calls_that_wait_for_room(stalled):
    writer = await plugged(stalled, **SMALL_QUEUE)

    async def flush():
        await writer.flush()
        return writer.stats().written

    tasks = await started(
        writer.write_tensor("x", 1, PLUG), flush(), writer.write_tensor("x", 2, 1), writer.close()
    )
    stalled.resume()
    assert (await asyncio.gather(*tasks))[1] >= 2
    assert [event.step for event in stalled.events()] == [0, 1, 2]


async def test_a_cancelled_close_still_drains_and_closes_the_file(stalled):
    writer = await plugged(stalled)
    (closing,) = await started(writer.close())
    closing.cancel()
    await asyncio.wait([closing])
    assert [event.step for event in await asyncio.to_thread(stalled.events)] == [0]


def test_a_waiter_whose_loop_has_stopped_holds_up_nobody(stalled):
    writer = asyncio.run(plugged(stalled, **SMALL_QUEUE))
    loop = asyncio.new_event_loop()
    (task,) = loop.run_until_complete(started(writer.write_scalar("x", 1, 1.0)))
    stalled.resume()
    asyncio.run(writer.write_scalar("x", 2, 1.0))
    assert asyncio.run(steps_after_close(writer, stalled)) == [0, 1, 2]
    loop.run_until_complete(task)
    loop.close()


async def test_close_gives_up_wakes_every_waiter_and_counts_the_loss(stalled):
    writer = await plugged(stalled, close_timeout=0.01, max_pending_bytes=PLUG.nbytes + 9000)
    admitted, in_line = await started(
        writer.write_scalar("x", 1, 1), writer.write_tensor("t", 2, PLUG)
    )
    with pytest.raises(WriteError, match="2 events were lost") as raised:
        await writer.close()
    assert (raised.value.errno, raised.value.filename) == (errno.ETIMEDOUT, str(stalled.path))
    with pytest.raises(WriteError, match="given up"):
        await admitted
    with pytest.raises(QueueFullError, match="not accepted"):
        await in_line
    await writer.close()
    assert writer.stats()[:3] == (0, 2, 0)


def test_the_sync_close_gives_up_too_and_can_warn(stalled):
    writer = EventWriter.create(stalled.path, close_timeout=0.01, on_error="warn")
    writer.nowait.write_tensor("plug", 0, PLUG)
    with pytest.warns(AsynclogWarning, match="1 event was lost"):
        writer.close()


async def test_slow_encoding_is_no_stall(tmp_path, gate):
    writer = AsyncEventWriter(tmp_path, close_timeout=0.02)
    writer.nowait.write_image("x", 0, np.eye(2))
    gate.wait_for_worker()
    (closing,) = await started(writer.close())
    assert not (await asyncio.wait([closing], timeout=0.15))[0]
    gate.open()
    with contextlib.suppress(WriteError):  # the write itself may miss so short a limit
        await closing


async def test_a_nowait_call_does_not_let_the_next_await_return_early(stalled):
    writer = await plugged(stalled)
    writer.nowait.write_scalar("x", 1, 1.0)
    (awaited,) = await started(writer.write_scalar("x", 2, 1.0))
    await started(asyncio.sleep(0))
    assert not awaited.done()
    assert await steps_after_close(writer, stalled) == [0, 1, 2]


async def test_no_call_reports_success_for_what_close_gave_up(stalled):
    writer = await plugged(stalled, close_timeout=0.01)
    calls = await started(writer.write_scalar("x", 1, 1.0), writer.close(), writer.flush())
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert [*map(type, outcomes)] == [WriteError] * 3


async def test_a_stream_that_is_stuck_in_its_flush_has_stored_nothing():
    class Buffering:
        async def write(self, data):
            pass

        async def flush(self):
            await asyncio.Future()

    writer = AsyncEventWriter.from_writer(Buffering(), auto_flush=False, close_timeout=0.01)
    for step in range(9):
        await writer.write_scalar("x", step, 1.0)
    with pytest.raises(WriteError, match="9 events were lost"):
        await writer.close()


async def test_a_copy_that_fails_in_line_costs_only_its_own_call(stalled, monkeypatch):
    def no_memory(_):
        raise MemoryError

    writer = await plugged(stalled, **SMALL_QUEUE)
    calls = (
        writer.write_scalar("x", 1, 1),
        writer.write_tensor("t", 2, 1),
        writer.write_scalar("x", 3, 1),
    )
    monkeypatch.setattr("asynclog._summaries.draft.Draft.snapshot", no_memory)
    tasks = await started(*calls)
    stalled.resume()
    first, failed, last = await asyncio.gather(*tasks, return_exceptions=True)
    assert (first, type(failed), last) == (None, QueueFullError, None)
    assert await steps_after_close(writer, stalled) == [0, 1, 3]


@pytest.mark.parametrize("settings", [{}, {"auto_flush": False}], ids=str)
async def test_cancelled_writes_leave_no_more_than_the_bound(stalled, settings):
    room = 50_000
    writer = await plugged(stalled, max_pending_bytes=PLUG.nbytes + room, **settings)

    async def write_and_cancel(first):
        tasks = await started(*(writer.write_scalar("x", first + n, 1.0) for n in range(50)))
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    await write_and_cancel(1)
    tracemalloc.start()
    try:
        for first in range(51, 1500, 50):
            await write_and_cancel(first)
        gc.collect()
        ours = tracemalloc.Filter(True, "*/asynclog/*.py")
        traces = tracemalloc.take_snapshot().filter_traces([ours]).traces
    finally:
        tracemalloc.stop()
    # The worker may encode the plug meanwhile, and a table that has just grown has room to spare.
    assert sum(trace.size for trace in traces if trace.size < 2**20) < 2 * room
    stored = await steps_after_close(writer, stalled)
    assert stored == sorted(set(stored)) and writer.stats()[:3] == (len(stored), 0, 0)


async def test_metrics_that_go_back_are_not_counted_as_dropped(stalled):
    writer = await plugged(stalled, on_full="drop", **SMALL_QUEUE)
    metrics = Metrics()
    metrics.gauge("g", 1.0)
    await writer.write_metrics(1, metrics)
    stalled.resume()
    await writer.flush()
    await writer.write_metrics(2, metrics)
    assert await steps_after_close(writer, stalled) == [0, 2]
    assert writer.stats().dropped == 0


async def test_a_stalled_file_suspends_every_task_and_keeps_their_order(tmp_path, disk):
    async with AsyncEventWriter(tmp_path, max_pending_bytes=3000) as writer:
        await writer.write_scalar("x", 0, 1.0)
        disk.stall()
        tasks = await started(*(writer.write_scalar("x", step, 1.0) for step in range(1, 200)))
        until(disk.is_blocking_a_write)
        await asyncio.sleep(0)
        assert not any(task.done() for task in tasks)
        disk.repair()
        await asyncio.gather(*tasks)
        assert steps_of(tmp_path) == list(range(200))


def test_close_gives_up_on_a_stalled_file(tmp_path, disk):
    writer = EventWriter(tmp_path, close_timeout=0.01)
    writer.write_scalar("x", 0, 1.0)
    disk.stall()
    for step in (1, 2, 3):
        writer.nowait.write_scalar("x", step, 1.0)
    with pytest.raises(WriteError, match=r"no progress.*3 events were lost"):
        writer.close()
    assert writer.stats()[:3] == (1, 3, 0)


def test_no_scalar_overtakes_a_record_that_is_being_encoded(tmp_path, gate):
    with EventWriter(tmp_path) as writer:
        writer.write_scalar("x", 0, 1.0)
        writer.nowait.write_image("image", 1, np.eye(2))
        gate.wait_for_worker()
        writer.nowait.write_scalar("x", 2, 1.0)
        writer.nowait.write_histogram("h", 3, [1.0])
        writer.nowait.write_scalar("x", 4, 1.0)
        assert steps_of(tmp_path) == [0]
        gate.open()
    assert steps_of(tmp_path) == [0, 1, 2, 3, 4]
