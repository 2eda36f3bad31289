import asyncio
import errno
import os
import shutil
import socket
import struct

import numpy as np
import pytest

from asynclog import (
    AsyncEventWriter,
    AsynclogWarning,
    EventWriter,
    QueueFullError,
    WriteError,
)
from asynclog.tfrecord import AsyncRecordWriter, RecordReader
from tests.support import programs
from tests.support.logs import files_of, steps_of
from tests.support.storage import parse
from tests.support.waiting import until


def test_a_real_short_write_is_finished_once_there_is_room(tmp_path):
    source = """
        import resource
        writer = EventWriter(logdir)
        writer.write_scalar("x", 0, 1.0)
        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        limit = writer.path.stat().st_size + 20
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, hard))
        for step in (1, 2):
            try:
                writer.write_scalar("x", step, 1.0)
            except WriteError as error:
                print(error.errno, error.__cause__.errno, error.filename == str(writer.path))
        assert writer.path.stat().st_size == limit
        resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
        writer.write_scalar("x", 3, 1.0)
    """
    output, _ = programs.run(tmp_path, source, tmp_path)
    assert output.splitlines() == [f"{errno.EFBIG} {errno.EFBIG} True"] * 2
    assert steps_of(tmp_path) == [0, 1, 2, 3]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux's full device")
async def test_a_really_full_disk_raises_and_does_not_hang():
    with pytest.raises(WriteError, match="No space left"):
        await AsyncEventWriter.create("/dev/full")
    with pytest.warns(AsynclogWarning) as caught:
        writer = await AsyncEventWriter.create("/dev/full", on_error="warn", close_timeout=0.01)
        async with writer:
            for step in range(3):
                await writer.write_scalar("x", step, 1.0)
    assert ["3 events were lost" in str(warning.message) for warning in caught] == [False, True]


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EIO])
@pytest.mark.parametrize("after", [0, 5, 60, 100])
async def test_the_same_writer_carries_on_with_no_stale_error(tmp_path, disk, number, after):
    disk.fail(after, number)
    async with AsyncEventWriter(tmp_path) as writer:
        for call in (writer.write_tensor("x", 0, [0] * 99), writer.flush()):
            with pytest.raises(WriteError) as raised:
                await call
            assert raised.value.errno == number
        assert writer.stats().pending == 1 and writer.stats().errors >= 2
        disk.repair(piece=7)
        await writer.write_tensor("x", 1, 1)
    assert len(parse(writer.path.read_bytes())) == 3
    assert steps_of(tmp_path) == [0, 1]


def test_a_buffered_writer_hears_of_the_failure_and_retries_by_itself(tmp_path, disk):
    disk.fail()
    with EventWriter(tmp_path, auto_flush=False, flush_interval=0.01) as writer:
        writer.write_scalar("x", 0, 1.0)
        until(lambda: writer.stats().errors)
        with pytest.raises(WriteError):
            writer.write_scalar("x", 1, 1.0)
        with pytest.warns(AsynclogWarning, match="No space left"):
            writer.nowait.write_scalar("x", 2, 1.0)
        disk.repair()
        until(lambda: steps_of(tmp_path) == [0, 1, 2])


async def test_a_full_queue_does_not_wait_on_failing_storage(tmp_path, disk):
    disk.fail()
    async with AsyncEventWriter(tmp_path, max_pending_bytes=1) as writer:
        outcomes = await asyncio.gather(
            *(writer.write_scalar("x", step, 1.0) for step in range(3)), return_exceptions=True
        )
        assert [*map(type, outcomes)] == [WriteError, QueueFullError, QueueFullError]
        assert outcomes[1].__cause__.errno == errno.ENOSPC
        disk.repair()
        await writer.write_scalar("x", 3, 1.0)
    assert steps_of(tmp_path) == [0, 3]


@pytest.mark.parametrize("auto_flush", [True, False])
def test_with_on_error_warn_nothing_raises(tmp_path, disk, auto_flush):
    disk.fail()
    settings = {"on_error": "warn", "max_pending_bytes": 400, "auto_flush": auto_flush}
    with pytest.warns(AsynclogWarning) as caught, EventWriter(tmp_path, **settings) as writer:
        for step in range(50):
            writer.write_scalar("x", step, 1.0)
        writer.flush()
        disk.repair()
    assert sorted("dropped" in str(warning.message) for warning in caught) == [False, True]
    # Which records fit depends on how far the worker had got with the earlier ones.
    stored, stats = steps_of(tmp_path), writer.stats()
    assert stored[0] == 0 and stored == sorted(set(stored))
    assert stats[:3] == (len(stored), 50 - len(stored), 0) and stats.dropped


@pytest.mark.parametrize("cause", ["a full disk", "an encoder", "a skip on the caller"])
def test_a_loss_is_said_however_many_warnings_came_before(tmp_path, disk, monkeypatch, cause):
    monkeypatch.setattr("asynclog._util.pending_warnings._MAX_CAUSES", 3)
    monkeypatch.setattr("asynclog._formats.png.encode", lambda _: 1 / 0)
    with EventWriter(tmp_path, on_error="warn", out_of_order="warn", max_pending_bytes=1) as writer:
        with pytest.warns(AsynclogWarning) as caught:
            for step in (1, 0):
                writer.write_scalars(step, dict.fromkeys("abcdef", 1.0))
        assert "now stops" in str(caught[-1].message)
        with pytest.warns(AsynclogWarning) as caught:
            if cause == "an encoder":
                writer.write_image("image", 0, np.eye(200))
            elif cause == "a skip on the caller":
                writer.write_histogram("histogram", 0, [np.nan])
            else:
                disk.fail()
                for step in range(2):
                    writer.write_scalar("x", step, 1.0)
                disk.repair()
    assert "being dropped" in str(caught[-1].message)
    assert writer.stats().dropped == 1


async def test_close_waits_for_storage_to_come_back(tmp_path, disk):
    disk.fail()
    writer = AsyncEventWriter(tmp_path)
    writer.nowait.write_scalar("x", 0, 1.0)
    closing = asyncio.create_task(writer.close())
    await asyncio.to_thread(until, lambda: writer.stats().errors)
    disk.repair()
    await closing
    assert steps_of(tmp_path) == [0]


@pytest.mark.filterwarnings("ignore:.*keeps its records")
def test_close_counts_only_the_events_that_are_not_in_the_file(tmp_path, disk):
    writer = EventWriter(tmp_path, close_timeout=0.01)
    writer.write_scalar("x", 1, 1.0)
    size = writer.path.stat().st_size
    writer.write_scalar("x", 2, 1.0)
    disk.fail(after=int((writer.path.stat().st_size - size) * 3.5))
    for step in range(3, 11):
        writer.nowait.write_scalar("x", step, 1.0)
    with pytest.raises(WriteError):
        writer.flush()
    with pytest.raises(WriteError, match="5 events were lost"):
        writer.close()
    assert steps_of(tmp_path) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("obstacle", ["a file", "a loop of links", "a read-only disk", "no rights"])
def test_close_does_not_wait_on_an_error_that_needs_a_person(tmp_path, disk, obstacle):
    if obstacle == "a file":
        (tmp_path / "in the way").touch()
    elif obstacle == "a loop of links":
        (tmp_path / "in the way").symlink_to("in the way")
    else:
        disk.fail(number=errno.EROFS if obstacle == "a read-only disk" else errno.EPERM)
    writer = EventWriter(tmp_path / "in the way" / "run", close_timeout=3600)
    with pytest.raises(WriteError):
        writer.write_scalar("x", 0, 1.0)
    with pytest.raises(WriteError, match="1 event was lost"):
        writer.close()


def test_an_encoder_that_fails_costs_one_event_and_says_so(tmp_path, monkeypatch):
    def no_memory(_):
        raise MemoryError

    monkeypatch.setattr("asynclog._formats.png.encode", no_memory)
    with EventWriter(tmp_path) as writer:
        with pytest.warns(AsynclogWarning, match="'x'.*MemoryError"):
            writer.write_image("x", 0, np.zeros((8, 8)))
        writer.write_scalar("y", 1, 1.0)
    assert (steps_of(tmp_path), writer.stats().dropped) == ([1], 1)


@pytest.fixture
def synced(monkeypatch):
    """The inodes that `fsync` was called on."""
    inodes, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (fsync(fd), inodes.add(os.fstat(fd).st_ino)))
    return inodes


def test_a_durable_flush_syncs_every_file_and_the_directory(tmp_path, synced):
    with EventWriter(tmp_path, max_file_bytes=100) as writer:
        for step in range(3):
            writer.write_scalar("x", step, 1.0)
        writer.flush()
        assert not synced
        writer.flush(durable=True)
    assert synced == {path.stat().st_ino for path in (tmp_path, *files_of(tmp_path))}


def test_fsync_interval_syncs_in_the_background(tmp_path, synced):
    with EventWriter(tmp_path, fsync_interval=0.01) as writer:
        writer.write_scalar("x", 0, 1.0)
        assert until(lambda: writer.path.stat().st_ino in synced)


def test_a_failed_fsync_reaches_the_caller(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail)
    writer = EventWriter(tmp_path, fsync_interval=3600)
    writer.write_scalar("x", 0, 1.0)
    with pytest.raises(WriteError, match="Input/output"):
        writer.flush(durable=True)
    with pytest.warns(AsynclogWarning, match="fsync"):
        writer.close()


@pytest.mark.parametrize("make", [EventWriter, lambda run: EventWriter.create(run / "tfevents")])
def test_a_deleted_directory_is_made_again(tmp_path, make):
    run = tmp_path / "run"
    with make(run) as writer:
        writer.write_scalar("x", 0, 1.0)
        shutil.rmtree(run)
        with pytest.warns(AsynclogWarning, match="deleted"):
            writer.write_scalar("x", 1, 1.0)
    events = parse(writer.path.read_bytes())
    assert (events[0].file_version, steps_of(run)) == ("brain.Event:2", [1])


@pytest.mark.parametrize("settings", [{}, {"inline": True}, {"auto_flush": False}], ids=str)
@pytest.mark.parametrize("content", [b"", b"something else"])
def test_after_a_truncation_the_log_goes_on_in_a_new_file(tmp_path, settings, content):
    with EventWriter(tmp_path, **settings) as writer:
        writer.write_scalar("x", 0, 1.0)
        writer.flush()
        damaged = writer.path
        damaged.write_bytes(content)
        with pytest.warns(AsynclogWarning, match="truncated or overwritten"):
            for step in (1, 2):
                writer.write_scalar("x", step, 1.0)
            writer.flush()
    assert damaged.read_bytes() == content
    assert [event.step for event in parse(writer.path.read_bytes())] == [0, 1, 2]


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 1)])
@pytest.mark.parametrize("call", ["write", "durable flush", "close"])
async def test_a_dataset_that_is_deleted_or_cut_is_an_error(tmp_path, compression, damage, call):
    writer = AsyncRecordWriter(tmp_path / "data", compression=compression, close_timeout=3600)
    await writer.write(b"first")
    damage(writer.path)
    if call != "close":
        with pytest.raises(WriteError, match="while in use"):
            await (writer.write(b"second") if call == "write" else writer.flush(durable=True))
    with pytest.raises(WriteError, match="while in use"):
        await writer.close()


async def test_a_dataset_may_be_renamed_while_it_is_written(tmp_path):
    async with AsyncRecordWriter(tmp_path / "draft") as writer:
        await writer.write(b"first")
        (tmp_path / "draft").rename(tmp_path / "data")
        await writer.write(b"second")
    await writer.flush(durable=True)
    assert list(RecordReader(tmp_path / "data")) == [b"first", b"second"]


def test_a_record_cut_by_a_full_disk_is_whole_in_the_new_file(tmp_path, disk):
    with EventWriter(tmp_path) as writer:
        writer.write_scalar("x", 0, 1.0)
        disk.fail(after=20)
        with pytest.raises(WriteError):
            writer.write_scalar("x", 1, 1.0)
        writer.path.unlink()
        with pytest.raises(WriteError):  # an attempt that has certainly seen the file gone
            writer.flush()
        disk.repair()
        with pytest.warns(AsynclogWarning, match="deleted"):
            writer.flush()
    assert [event.step for event in parse(writer.path.read_bytes())] == [0, 1]


def test_a_failure_that_nobody_waits_for_is_tried_again(tmp_path, disk):
    with EventWriter(tmp_path) as writer:
        writer.write_scalar("x", 0, 1.0)
        disk.fail(after=20)
        writer.nowait.write_scalar("x", 1, 1.0)
        until(lambda: writer.stats().errors)
        disk.repair()
        until(lambda: steps_of(tmp_path) == [0, 1])


@pytest.mark.parametrize("auto_flush", [True, False])
async def test_a_peer_that_goes_away_is_an_error(auto_flush):
    async def hang_up(reader, stream):
        await reader.read(1)
        abort = struct.pack("ii", 1, 0)
        stream.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, abort)
        stream.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as server:
        _, stream = await asyncio.open_connection(*server.sockets[0].getsockname())
        writer = AsyncEventWriter.from_writer(
            stream, auto_flush=auto_flush, close_timeout=3600, max_pending_bytes=2**20
        )
        with pytest.raises((WriteError, QueueFullError)) as raised:
            for step in range(2000):
                await writer.write_tensor("x", step, np.zeros(10_000))
        assert isinstance(raised.value.__cause__, ConnectionError)
        with pytest.raises(WriteError, match="lost"):
            await writer.close()
        stream.close()


async def test_a_stream_that_failed_is_never_written_again():
    class Flaky:
        calls = 0

        async def write(self, data):
            self.calls += 1
            raise ValueError("half of it may be out")

    stream = Flaky()
    writer = AsyncEventWriter.from_writer(stream)
    for call in (writer.write_scalar("x", 0, 1.0), writer.flush(), writer.close()):
        with pytest.raises(WriteError, match="half of it"):
            await call
    assert stream.calls == 1


async def test_close_cancels_the_write_to_a_stream_that_never_answers():
    entered, cancelled = asyncio.Event(), asyncio.Event()

    class Silent:
        async def write(self, data):
            try:
                entered.set()
                await asyncio.Future()
            finally:
                cancelled.set()

    writer = AsyncEventWriter.from_writer(Silent(), close_timeout=0.01)
    writer.nowait.write_scalar("x", 0, 1.0)
    await entered.wait()
    with pytest.raises(WriteError, match="1 event was lost"):
        await writer.close()
    await cancelled.wait()


def test_a_raw_stream_that_would_block_is_an_error():
    reader, descriptor = os.pipe()
    os.set_blocking(descriptor, False)
    with open(reader, "rb"), open(descriptor, "wb", buffering=0) as stream:
        writer = EventWriter.from_writer(stream)
        with pytest.raises(WriteError, match="took no bytes"):
            writer.write_tensor("x", 0, np.zeros(2**18))
        with pytest.raises(WriteError, match="1 event was lost"):
            writer.close()


async def test_a_durable_flush_during_close_still_syncs(tmp_path, synced):
    writer = AsyncEventWriter(tmp_path)
    writer.nowait.write_histogram("x", 0, np.arange(10**6)[::-1])
    await asyncio.gather(writer.close(), writer.flush(durable=True))
    assert writer.path.stat().st_ino in synced


def test_numpy_numbers_work_as_settings(tmp_path, synced):
    settings = {"flush_interval": np.float32(0.01), "fsync_interval": np.float32(0.01)}
    with EventWriter(tmp_path, auto_flush=False, **settings) as writer:
        writer.write_scalar("x", 0, 1.0)
        assert until(lambda: writer.path and writer.path.stat().st_ino in synced)


@pytest.mark.parametrize("durable", [False, True])
async def test_a_flush_ends_once_it_is_covered_although_later_events_fail(
    tmp_path, gate, disk, durable
):
    async with AsyncEventWriter(tmp_path) as writer:
        writer.nowait.write_image("image", 1, np.eye(2))
        gate.wait_for_worker()
        writer.nowait.write_image("image", 2, np.eye(2))
        flush = asyncio.create_task(writer.flush(durable=durable))
        await asyncio.sleep(0)
        gate.open()
        gate.wait_for_worker()  # it has taken the flush, together with step 2
        writer.nowait.write_tensor("large", 3, np.zeros(2**16, np.uint8))
        disk.fail(after=2000)
        gate.open()
        await flush
        assert steps_of(tmp_path) == [1, 2]
        disk.repair()
    assert steps_of(tmp_path) == [1, 2, 3]


def test_a_writer_that_shares_its_run_does_not_close_quietly_on_failing_storage(tmp_path, disk):
    first, second = (EventWriter(tmp_path, close_timeout=0.01) for _ in range(2))
    first.write_scalar("x", 0, 1.0)
    disk.fail()
    with pytest.raises(WriteError):
        second.write_scalar("x", 1, 1.0)
    with pytest.raises(WriteError, match="1 event was lost"):
        second.close()
    first.close()


async def test_a_background_sync_does_not_take_new_records_for_damage(tmp_path, monkeypatch):
    sizes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: sizes.append(os.fstat(descriptor).st_size))
    async with AsyncRecordWriter(tmp_path / "data", fsync_interval=0.01) as writer:
        for _ in range(3):
            await writer.write(b"record")
            until(lambda: writer.path.stat().st_size in sizes)
    assert writer.stats() == (3, 0, 0, 0)
