import asyncio
import contextlib
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import uvloop

from asynclog import AsyncEventWriter, EventWriter, WriterClosedError
from tests.support import programs
from tests.support.logs import steps_of
from tests.support.waiting import until


@pytest.mark.parametrize("auto_flush", [True, False])
@pytest.mark.parametrize("max_pending_bytes", [2**26, 3000])
@pytest.mark.slow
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


@pytest.mark.slow
async def test_slow_and_quick_encodings_land_in_call_order(tmp_path):
    rng = np.random.default_rng(0)
    async with AsyncEventWriter(tmp_path, auto_flush=False) as writer:
        for step in range(0, 60, 2):
            await writer.write_histogram("h", step, rng.random(rng.choice([9, 40_000, 300_000])))
            await writer.write_scalar("x", step + 1, 1.0)
    assert steps_of(tmp_path) == list(range(60))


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


def descriptors_below(folder):
    paths = (os.path.realpath(f"/dev/fd/{name}") for name in os.listdir("/dev/fd"))
    return [path for path in paths if path.startswith(str(folder))]


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_writer_holds_its_file_once_and_leaves_no_descriptor(tmp_path, run):
    async def main():
        async with AsyncEventWriter(tmp_path) as writer:
            for step in range(30):
                await writer.write_scalar("x", step, 1.0)
            assert descriptors_below(tmp_path).count(str(writer.path)) == 1
        assert descriptors_below(tmp_path) == []

    run(main())
    assert steps_of(tmp_path) == list(range(30))


@pytest.mark.slow
def test_first_writes_that_race_start_one_worker_and_closing_leaves_no_thread(tmp_path):
    source = """
        import threading, time
        sys.setswitchinterval(1e-6)
        count_threads = lambda: len(os.listdir("/proc/self/task"))
        before = count_threads()

        def write(tag):
            start.wait()
            writer.write_scalar(tag, 0, 1.0)

        for run in range(5):
            earlier = set(threading.enumerate())
            writer, start = EventWriter(f"{logdir}/{run}"), threading.Barrier(64)
            callers = [threading.Thread(target=write, args=[str(n)]) for n in range(64)]
            for action in threading.Thread.start, threading.Thread.join:
                for caller in callers:
                    action(caller)
            new = set(threading.enumerate()) - earlier
            print([thread.name for thread in new].count("asynclog-writer"), writer.stats().written)
            writer.close()
        while count_threads() > before:
            time.sleep(0.01)
    """
    assert programs.run(tmp_path, source, tmp_path) == ("1 64\n" * 5, "")


@pytest.mark.parametrize("settings", [{}, {"auto_flush": False}, {"max_pending_bytes": 1}], ids=str)
def test_a_write_that_races_with_close_is_stored_or_refused(tmp_path, settings):
    def log(tag):
        write = writer.write_histogram if tag == "h" else writer.write_scalar
        for step in itertools.count():
            try:
                write(tag, step, 1.0)
            except WriterClosedError:
                return list(range(step))

    writer = EventWriter(tmp_path, **{"max_pending_bytes": 20_000} | settings)
    with ThreadPoolExecutor(3) as pool:
        returned = pool.map(log, "abh")
        until(lambda: writer.stats().written > 20)
        writer.close()
    assert [steps_of(tmp_path, tag) for tag in "abh"] == list(returned)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux tells")
def test_logging_changes_no_threads_scheduling(tmp_path):
    def scheduling(thread):
        return os.sched_getaffinity(thread), os.sched_getscheduler(thread)

    own, earlier = scheduling(0), set(os.listdir("/proc/self/task"))
    with EventWriter(tmp_path) as writer:
        for step in range(10):
            writer.write_scalar("x", step, 1.0)
        found = [scheduling(0)]
        for thread in set(os.listdir("/proc/self/task")) - earlier:
            with contextlib.suppress(ProcessLookupError):  # it has just ended
                found.append(scheduling(int(thread)))
    assert len(found) > 1 and all(each == own for each in found)
