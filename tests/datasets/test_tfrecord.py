"""The sync reader and writer of TFRecord files, and random access."""

import errno
import gzip
import io
import os
import pickle
import random
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from asynclog import (
    AsynclogWarning,
    CorruptDataError,
    InvalidValueError,
    TruncatedDataError,
    WriteError,
    WriterClosedError,
)
from asynclog.tfrecord import IndexedRecords, RecordReader, RecordWriter, build_index
from tests.datasets.support import (
    FILES,
    GOLDEN,
    SmallDisk,
    names_of,
    payloads_of,
    read_until_error,
)
from tests.support import programs

EXAMPLES = "tfrecord/examples.tfrecord"
INFLATE = {None: bytes, "GZIP": gzip.decompress, "ZLIB": zlib.decompress}


@pytest.fixture
def examples(tmp_path):
    return shutil.copyfile(GOLDEN / EXAMPLES, tmp_path / "examples.tfrecord")


@pytest.mark.parametrize("name", names_of("tfrecord"))
def test_reads_what_tensorflow_wrote_under_any_name(name, tmp_path):
    assert list(RecordReader(shutil.copy(GOLDEN / name, tmp_path / "x.gz"))) == payloads_of(name)


@pytest.mark.parametrize("name", names_of("tfrecord"))
def test_writes_what_tensorflow_wrote(name, tmp_path):
    compression = FILES[name]["compression"]
    with RecordWriter(tmp_path / "copy", compression=compression) as writer:
        for payload in payloads_of(name):
            writer.write(payload)
    inflate = INFLATE[compression]
    assert inflate((tmp_path / "copy").read_bytes()) == inflate((GOLDEN / name).read_bytes())


def test_checksums_are_verified_unless_that_is_turned_off(examples):
    data = bytearray(examples.read_bytes())
    data[100] ^= 1
    examples.write_bytes(data)
    found, error = read_until_error(RecordReader(examples))
    assert (len(found), error.path, error.offset) == (1, str(examples), 72)
    assert "bad payload checksum" in error.reason
    assert len(list(RecordReader(examples, verify=False))) == 6
    index = GOLDEN / "tfrecord/examples.tfindex"
    with pytest.raises(CorruptDataError):
        IndexedRecords(examples, index).__getitem__(1)
    assert IndexedRecords(examples, index, verify=False)[1] == data[84:215]


@pytest.mark.parametrize("compression", INFLATE)
def test_a_flush_makes_every_record_readable(compression, tmp_path):
    with RecordWriter(path := tmp_path / "open", compression=compression) as writer:
        for count in (1, 2):
            writer.write(b"record")
            writer.flush()
            found, error = read_until_error(RecordReader(path))
            assert found == [b"record"] * count
            assert isinstance(error, TruncatedDataError) == bool(compression)


@pytest.mark.parametrize("compression", INFLATE)
def test_a_full_disk_loses_and_repeats_nothing(compression):
    disk, payloads = SmallDisk(1000), [random.Random(n).randbytes(300_000) for n in range(3)]
    with RecordWriter(disk, compression=compression) as writer:
        for payload in payloads:
            with pytest.raises(WriteError) as caught:
                writer.write(payload)
            assert caught.value.errno == errno.ENOSPC
        disk.room = 10**7
    assert list(RecordReader(io.BytesIO(disk.data))) == payloads
    assert not disk.closed


def test_close_says_what_was_lost():
    writer = RecordWriter(SmallDisk(6))
    writer.write(b"")
    with pytest.raises(WriteError, match="10 bytes were lost"):
        writer.close()
    writer.close()
    with pytest.raises(WriterClosedError):
        writer.write(b"")


def test_a_payload_is_copied_and_a_dropped_writer_finishes_its_file(tmp_path):
    writer, payload = RecordWriter(tmp_path / "dropped", compression="gzip"), bytearray(b"old")
    writer.write(payload)
    payload[:] = b"new"
    with pytest.raises(InvalidValueError, match="must be bytes, got str"):
        writer.write("text")
    del writer
    assert list(RecordReader(tmp_path / "dropped")) == [b"old"]


def test_bad_arguments_do_not_empty_a_file(examples):
    with pytest.raises(InvalidValueError, match="'gzip'"):
        RecordWriter(examples, compression="zip")
    with pytest.raises(InvalidValueError, match="binary stream"):
        RecordWriter(io.StringIO())
    with pytest.raises(InvalidValueError, match="would replace"):
        build_index(examples, examples)
    assert list(RecordReader(examples)) == payloads_of(EXAMPLES)


def test_an_async_stream_is_refused_rather_than_never_written():
    class Stream:
        async def write(self, data): ...

        async def read(self, size): ...

    with pytest.raises(InvalidValueError, match="async"):
        RecordWriter(Stream())
    with pytest.raises(InvalidValueError, match="async"):
        RecordReader(Stream())


def test_the_index_is_that_of_tfrecord2idx(examples):
    index = build_index(examples)
    assert index.name == "examples.tfrecord.idx"
    assert index.read_bytes() == (GOLDEN / "tfrecord/examples.tfindex").read_bytes()


@pytest.mark.parametrize("index", ["given", "beside", "none"])
def test_random_access(index, examples):
    expected = payloads_of(EXAMPLES)
    if index == "beside":
        build_index(examples)
    given = GOLDEN / "tfrecord/examples.tfindex" if index == "given" else None
    with IndexedRecords(examples, given) as records, ThreadPoolExecutor(3) as pool:
        assert (len(records), records[-1]) == (6, expected[-1])
        assert list(pool.map(records.__getitem__, range(6))) == expected
        assert list(pickle.loads(pickle.dumps(records))) == expected
        with pytest.raises(IndexError):
            records.__getitem__(6)
    with pytest.raises(InvalidValueError, match="closed"):
        records.__getitem__(0)


def test_an_outdated_index_is_noticed(examples):
    build_index(examples)
    examples.write_bytes(examples.read_bytes() * 2)
    with pytest.warns(AsynclogWarning, match="nothing in the last 629 bytes"):
        IndexedRecords(examples)
    shutil.copyfile(GOLDEN / "tfrecord/raw.tfrecord", examples)
    with pytest.raises(CorruptDataError, match=r"found a record of 16 bytes, but .* says 72"):
        IndexedRecords(examples)[0]


def test_random_access_refuses_a_compressed_file_but_not_one_that_looks_so(tmp_path):
    for call in (IndexedRecords, lambda path: build_index(path, tmp_path / "index")):
        with pytest.raises(InvalidValueError, match="gzip"):
            call(GOLDEN / f"{EXAMPLES}.gz")
    assert IndexedRecords(GOLDEN / "tfrecord/looks_like_gzip.tfrecord")[0] == bytes(35615)


def test_a_durable_flush_syncs_the_records_and_once_their_folder(tmp_path, monkeypatch):
    path, synced = tmp_path / "a", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor)))
    with RecordWriter(path) as writer, RecordWriter(io.BytesIO()) as in_memory:
        writer.flush()
        writer.write(b"a")
        for each in (writer, writer, in_memory):
            each.flush(durable=True)
    assert [each.st_ino for each in synced] == [
        each.stat().st_ino for each in (path, tmp_path, path)
    ]
    assert synced[0].st_size == 17


def test_a_failed_sync_is_a_write_error(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail)
    with RecordWriter(tmp_path / "a") as writer, pytest.raises(WriteError, match="Input/output"):
        writer.flush(durable=True)


def test_a_buffered_stream_that_has_failed_is_never_written_again():
    disk, payloads = SmallDisk(50_500), [bytes([number]) * 1000 for number in range(100)]
    disk.writable = lambda: True
    stream = io.BufferedWriter(disk, 8192)
    writer = RecordWriter(stream)
    for payload in payloads:
        writer.write(payload)
    with pytest.raises(WriteError, match="for good"):
        writer.flush()
    disk.room = 10**7
    with pytest.raises(WriteError, match="for good"):
        writer.close()
    stream.flush()
    assert read_until_error(RecordReader(io.BytesIO(disk.data)))[0] == payloads[:49]


@pytest.mark.slow
def test_ctrl_c_makes_the_writer_repeat_no_byte(tmp_path):
    source = """
        import itertools, random, signal
        from asynclog.tfrecord import RecordWriter
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        numbers, rng = itertools.count(), random.Random(0)
        with RecordWriter(logdir) as writer:
            for _ in range(300):
                try:
                    signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, 3e-4))
                    while True:
                        writer.write(b"%d" % next(numbers))
                        writer.flush()
                except KeyboardInterrupt:
                    pass
    """
    programs.run(tmp_path, source, tmp_path / "records")
    numbers = [*map(int, RecordReader(tmp_path / "records"))]
    assert numbers and numbers == sorted(set(numbers))
