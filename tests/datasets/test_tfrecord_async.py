"""The async reader and writer of TFRecord files."""

import asyncio
import errno
import gzip
import io
import os
import random
import socket
import subprocess
import sys

import aiofiles
import numpy as np
import pytest

from asynclog import InvalidValueError, TruncatedDataError, WriteError
from asynclog._formats.tfrecord import TFRECORD, header
from asynclog.tfrecord import AsyncRecordReader, AsyncRecordWriter, RecordReader
from tests.datasets.support import GOLDEN, allocating_under, names_of, payloads_of, read_until_error

COMPRESSIONS = [None, "gzip", "zlib"]


async def collect(reader):
    return [payload async for payload in reader]


async def pieces(*chunks):
    for chunk in chunks:
        yield chunk


@pytest.mark.parametrize("name", names_of("tfrecord"))
async def test_reads_what_tensorflow_wrote(name):
    async with AsyncRecordReader(GOLDEN / name) as reader:
        assert await collect(reader) == payloads_of(name)
    async with aiofiles.open(GOLDEN / name, "rb") as file:
        assert await collect(AsyncRecordReader(file)) == payloads_of(name)
        assert not file.closed


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
async def test_every_split_of_an_async_iterable(compress):
    data = compress(TFRECORD.encode_many([b"a", b"", b"bc"]))
    for split in range(len(data) + 1):
        reader = AsyncRecordReader(pieces(data[:split], data[split:]))
        assert await collect(reader) == [b"a", b"", b"bc"]


async def test_many_batches_reach_tasks_that_share_a_reader_once_each(tmp_path):
    payloads = [b"%300d" % number for number in range(10_000)]
    (path := tmp_path / "many").write_bytes(TFRECORD.encode_many(payloads))
    async with AsyncRecordReader(path) as reader:
        first, second = await asyncio.gather(collect(reader), collect(reader))
    assert sorted(first + second) == payloads


async def test_an_error_comes_after_the_good_records_and_stays(tmp_path):
    with (path := tmp_path / "cut").open("wb") as file:
        file.write(TFRECORD.encode(b"good") + header(2**40))
        file.truncate(50_000_000)
    reader = AsyncRecordReader(path)
    with allocating_under(6_000_000):
        assert await anext(reader) == b"good"
        for _ in range(2):
            with pytest.raises(TruncatedDataError, match="cut, offset 20"):
                await anext(reader)


async def test_a_cancelled_wait_loses_no_record():
    stream, record = asyncio.StreamReader(), TFRECORD.encode(b"whole")
    stream.feed_data(record[:15])
    async with AsyncRecordReader(stream) as reader:
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(anext(reader), 0.01)
        stream.feed_data(record[15:])
        assert await anext(reader) == b"whole"


async def test_close_wakes_a_task_that_waits_for_a_silent_stream():
    async with AsyncRecordReader(asyncio.StreamReader()) as reader:
        waiting = asyncio.ensure_future(anext(reader))
        await asyncio.sleep(0)
    with pytest.raises(InvalidValueError, match="closed"):
        await waiting


@pytest.mark.skipif(sys.platform != "linux", reason="counts the entries of /proc")
async def test_leaving_early_closes_the_file():
    before = set(os.listdir("/proc/self/fd"))
    async with AsyncRecordReader(GOLDEN / "tfrecord/raw.tfrecord") as reader:
        await anext(reader)
    assert set(os.listdir("/proc/self/fd")) <= before


async def test_a_missing_file_and_a_blocking_stream_are_reported_at_once(tmp_path):
    with pytest.raises(FileNotFoundError):
        await AsyncRecordReader(tmp_path / "missing").__aenter__()
    with pytest.raises(InvalidValueError, match="async stream"):
        AsyncRecordReader(io.BytesIO())
    with pytest.raises(InvalidValueError, match="block"):
        AsyncRecordWriter(io.BytesIO())
    with pytest.raises(InvalidValueError, match="URL"):
        AsyncRecordWriter("s3://bucket/key")


@pytest.mark.parametrize("compression", COMPRESSIONS)
async def test_each_awaited_write_is_readable(compression, tmp_path):
    (path := tmp_path / "records").write_bytes(b"an older file")
    async with AsyncRecordWriter(path, compression=compression) as writer:
        for count in (1, 2):
            await writer.write(b"record")
            assert read_until_error(RecordReader(path))[0] == [b"record"] * count
        await writer.flush(durable=True)
        assert writer.path == path
    assert list(RecordReader(path)) == [b"record"] * 2


@pytest.mark.parametrize("compression", COMPRESSIONS)
async def test_closing_an_unused_writer_leaves_an_empty_dataset(compression, tmp_path):
    writer = AsyncRecordWriter(tmp_path / "empty", compression=compression)
    await writer.close()
    await writer.aclose()
    assert list(RecordReader(tmp_path / "empty")) == []


@pytest.mark.parametrize("compression", COMPRESSIONS)
async def test_records_cross_a_socket(compression):
    payloads = [random.Random(size).randbytes(size) for size in (0, 1, 500_000, 7)]
    left, right = socket.socketpair()
    incoming, unused = await asyncio.open_connection(sock=left)
    _, outgoing = await asyncio.open_connection(sock=right)
    received = asyncio.create_task(collect(AsyncRecordReader(incoming)))
    async with AsyncRecordWriter(outgoing, compression=compression, auto_flush=False) as writer:
        for payload in payloads:
            await writer.write(payload)
    outgoing.close()
    assert await received == payloads
    unused.close()


@pytest.fixture
def disk(monkeypatch):
    """Files fill up at `disk["room"]` bytes."""
    state, write = {"room": 30}, os.write

    def limited(descriptor, data):
        if (room := state["room"] - os.fstat(descriptor).st_size) <= 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, data[:room])

    monkeypatch.setattr(os, "write", limited)
    return state


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
async def test_a_retried_write_is_compressed_once(compression, disk, tmp_path):
    payload = random.Random(0).randbytes(1000)
    async with AsyncRecordWriter(tmp_path / "retried", compression=compression) as writer:
        with pytest.raises(WriteError, match="retried"):
            await writer.write(payload)
        disk["room"] = 10**6
        await writer.write(b"next")
    assert list(RecordReader(tmp_path / "retried")) == [payload, b"next"]


async def test_a_compressed_file_that_lost_records_does_not_pass_for_whole(disk, tmp_path):
    writer = AsyncRecordWriter(tmp_path / "lost", compression="gzip", close_timeout=0.01)
    with pytest.raises(WriteError):
        await writer.write(random.Random(0).randbytes(1000))
    with pytest.raises(WriteError, match="1 record was lost"):
        await writer.close()
    with pytest.raises(TruncatedDataError):
        list(RecordReader(tmp_path / "lost"))


UNCLOSED = """
import asyncio, sys
from asynclog.tfrecord import AsyncRecordWriter

writer = AsyncRecordWriter(sys.argv[1], compression="gzip", auto_flush=False)
asyncio.run(writer.write(b"kept"))
"""


@pytest.mark.slow
def test_a_compressed_file_is_finished_at_exit(tmp_path):
    subprocess.run([sys.executable, "-c", UNCLOSED, tmp_path / "unclosed"], check=True)
    assert gzip.decompress((tmp_path / "unclosed").read_bytes()) == TFRECORD.encode(b"kept")


@pytest.mark.parametrize("payload", [np.int64(3), np.zeros(3), "text", 3])
async def test_only_bytes_are_a_record(tmp_path, payload):
    async with AsyncRecordWriter(tmp_path / "records") as writer:
        with pytest.raises(InvalidValueError, match="must be bytes"):
            await writer.write(payload)
    assert list(RecordReader(tmp_path / "records")) == []
