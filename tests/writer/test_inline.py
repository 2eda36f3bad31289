"""`inline=True`: the caller appends small records itself."""

import asyncio
import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from asynclog import AsyncEventWriter, AsynclogWarning, EventWriter
from asynclog._core import queue
from asynclog.tfrecord import AsyncRecordWriter, RecordReader
from tests.support import programs
from tests.support.logs import files_of, steps_of
from tests.support.waiting import until


def writes_of_this_thread():
    with open("/proc/thread-self/io") as counts:
        return next(int(line.split()[1]) for line in counts if line.startswith("syscw"))


@pytest.mark.skipif(not os.path.exists("/proc/thread-self/io"), reason="needs Linux's counts")
@pytest.mark.parametrize("inline", [True, False])
def test_only_with_inline_does_the_caller_write(tmp_path, inline):
    with EventWriter(tmp_path, inline=inline) as writer:
        writer.write_scalar("x", 0, 1.0)
        before = writes_of_this_thread()
        writer.write_scalar("x", 1, 1.0)
        count = writes_of_this_thread() - before
        assert steps_of(tmp_path) == [0, 1]
    is_compiled = queue.Appender.__module__ == "asynclog._native"
    assert count == (inline and is_compiled)


async def test_inline_records_keep_their_place_among_the_others(tmp_path):
    async with AsyncEventWriter(tmp_path, inline=True) as writer:
        for step in range(20):
            await writer.write_scalars(step, {"x": 1.0, "y": 2.0})
            assert steps_of(tmp_path)[-1] == step
        writer.nowait.write_histogram("h", 20, np.arange(10**5))
        await writer.write_scalar("x", 21, 1.0)
        await writer.write_scalars(22, {f"tag{index}": 1.0 for index in range(5000)})
    assert (steps_of(tmp_path), writer.stats()) == (list(range(23)), (23, 0, 0, 0))


async def test_the_record_writer_writes_inline_too(tmp_path):
    async with AsyncRecordWriter(tmp_path / "records", inline=True) as writer:
        for number in range(9):
            await writer.write(bytes([number]))
    assert list(RecordReader(tmp_path / "records")) == [bytes([number]) for number in range(9)]


@pytest.mark.slow
async def test_a_pipe_is_never_written_inline(stalled):
    writer = await AsyncEventWriter.create(stalled.path, inline=True)

    async def fill():
        for step in range(10**6):
            await writer.write_scalar("x", step, 1.0)

    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(fill(), 0.5)
    stalled.resume()
    await writer.close()


def test_threads_and_rotation(tmp_path):
    def log(tag):
        for step in range(500):
            writer.write_scalar(tag, step, 1.0)

    writer = EventWriter(tmp_path, inline=True, max_file_bytes=5000)
    with writer, ThreadPoolExecutor(3) as pool:
        list(pool.map(log, "abc"))
    assert [steps_of(tmp_path, tag) for tag in "abc"] == [list(range(500))] * 3
    assert all(5000 <= file.stat().st_size < 5050 for file in files_of(tmp_path)[:-1])
    assert writer.stats() == (1500, 0, 0, 0)


@pytest.mark.slow
def test_a_short_write_is_finished_by_the_thread(tmp_path):
    source = """
        import resource
        writer = EventWriter(logdir, inline=True)
        writer.write_scalar("x", 0, 1.0)
        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (writer.path.stat().st_size + 20, hard))
        for step in (1, 2):
            try:
                writer.write_scalar("x", step, 1.0)
            except WriteError as error:
                print(error.errno)
        resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
        writer.write_scalar("x", 3, 1.0)
        print(*writer.stats()[:3])
    """
    output, _ = programs.run(tmp_path, source, tmp_path)
    assert output.splitlines() == [str(errno.EFBIG), str(errno.EFBIG), "4 0 0"]
    assert steps_of(tmp_path) == [0, 1, 2, 3]


def test_a_deleted_directory_is_noticed(tmp_path):
    with EventWriter(tmp_path / "run", inline=True) as writer:
        writer.write_scalar("x", 0, 1.0)
        shutil.rmtree(tmp_path / "run")
        with pytest.warns(AsynclogWarning, match="deleted"):
            writer.write_scalar("x", 1, 1.0)
    assert steps_of(tmp_path / "run") == [1]


def test_fsync_interval_covers_inline_writes(tmp_path, monkeypatch):
    sizes = []
    monkeypatch.setattr(os, "fsync", lambda fd: sizes.append(os.fstat(fd).st_size))
    with EventWriter(tmp_path, inline=True, fsync_interval=0.01) as writer:
        for step in range(3):
            writer.write_scalar("x", step, 1.0)
            assert until(lambda: writer.path.stat().st_size in sizes)
