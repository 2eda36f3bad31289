"""MXRecordIO and MXIndexedRecordIO."""

import gzip
import os
import pickle
import random
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from asynclog import (
    AsynclogWarning,
    CorruptDataError,
    InvalidValueError,
    TruncatedDataError,
    WriterClosedError,
)
from asynclog._formats.recordio import MAGIC, MAGIC_WORD, RECORDIO
from asynclog.recordio import MXIndexedRecordIO, MXRecordIO
from tests.datasets.support import FILES, GOLDEN, allocating_under, names_of, payloads_of
from tests.support import programs

INDEXED = [name for name in names_of("recordio") if "index" in FILES[name]]


def payload(key):
    return b"%d." % key * (key * 37 % 3000) + MAGIC * (key % 3)


def key_type_of(name):
    return {"int": int, "str": str}[FILES[FILES[name]["index"]]["key_type"]]


@pytest.fixture
def paths(tmp_path):
    return tmp_path / "data.idx", tmp_path / "data.rec"


@pytest.fixture
def reader(paths):
    with MXIndexedRecordIO(*paths, "w") as writer:
        for key in range(100):
            writer.write_idx(key, payload(key))
    with MXIndexedRecordIO(*paths, "r") as reader:
        yield reader


@pytest.mark.parametrize("name", names_of("recordio"))
def test_reads_and_writes_what_mxnet_wrote(name, tmp_path):
    expected = payloads_of(name)
    with MXRecordIO(GOLDEN / name, "r") as reader:
        assert list(iter(reader.read, None)) == list(reader) == expected
        assert len(reader) == len(expected)
    with MXRecordIO(tmp_path / "copy.rec", "w") as writer:
        for record, data in zip(FILES[name]["records"], expected, strict=True):
            assert writer.tell() == record["offset"]
            writer.write(data)
        assert len(writer) == len(expected)
    assert (tmp_path / "copy.rec").read_bytes() == (GOLDEN / name).read_bytes()


@pytest.mark.parametrize("name", INDEXED)
def test_keys_and_offsets_are_those_of_mxnet(name):
    index_name, records = FILES[name]["index"], FILES[name]["records"]
    with MXIndexedRecordIO(GOLDEN / index_name, GOLDEN / name, "r", key_type_of(name)) as reader:
        assert reader.keys == FILES[index_name]["keys"]
        assert list(reader.idx.items()) == [tuple(pair) for pair in FILES[index_name]["lookup"]]
        assert list(reader) == payloads_of(name)
        latest = dict(zip((record["key"] for record in records), payloads_of(name), strict=True))
        assert {key: reader.read_idx(key) for key in reader.keys} == latest


@pytest.mark.filterwarnings("ignore:a key was written twice")
@pytest.mark.parametrize("name", INDEXED)
def test_writes_the_index_that_mxnet_wrote(name, paths):
    with MXIndexedRecordIO(*paths, "w", key_type_of(name)) as writer:
        for record, data in zip(FILES[name]["records"], payloads_of(name), strict=True):
            writer.write_idx(record["key"], data)
        assert writer.keys == FILES[FILES[name]["index"]]["keys"]
    assert paths[0].read_bytes() == (GOLDEN / FILES[name]["index"]).read_bytes()
    assert paths[1].read_bytes() == (GOLDEN / name).read_bytes()


def test_has_the_attributes_of_mxnet(reader, paths):
    assert (reader.idx_path, reader.uri) == tuple(map(str, paths))
    assert (reader.flag, reader.writable, reader.is_open, reader.key_type) == (
        "r",
        False,
        True,
        int,
    )
    reader.close()
    assert not reader.is_open
    reader.open()
    assert reader.read() == payload(0)


def test_the_cursor_follows_keyed_reads_seeks_and_resets(reader):
    reader.read_idx(7)
    assert (reader.tell(), reader.read()) == (reader.idx[8], payload(8))
    reader.seek(40)
    assert reader.read() == payload(40)
    reader.reset()
    assert reader.read() == payload(0)


def test_keyed_reads_work_after_the_end(reader):
    reader.read_idx(99)
    assert reader.read() is None
    assert reader.read_idx(3) == payload(3)


def test_an_empty_file_is_true_and_has_no_records():
    with MXRecordIO(GOLDEN / "recordio/empty.rec", "r") as reader:
        assert (bool(reader), len(reader), reader.read()) == (True, 0, None)


def test_an_offset_past_the_end_is_an_error(reader, paths):
    paths[0].write_text("0\t0\n1\t99999999\n")
    reader.reset()
    assert reader.read_idx(0) == payload(0)
    with pytest.raises(TruncatedDataError, match=r"data\.rec, offset 99999999: no record here"):
        reader.read_idx(1)


@pytest.mark.filterwarnings("ignore:.*lists nothing")
@pytest.mark.parametrize("keys", [[9, 5, 7, 6], [1, 3, 4, 6], [2, 99, 50]])
def test_an_index_may_list_any_part_in_any_order(keys, reader, paths):
    paths[0].write_text("".join(f"{key}\t{reader.idx[key]}\n" for key in keys))
    reader.reset()
    for key in range(-3, 103):
        if key in keys:
            assert reader.read_idx(key) == reader.read_idx(np.int64(key)) == payload(key)
        else:
            with pytest.raises(KeyError):
                reader.read_idx(key)


def test_damage_spoils_one_key_and_is_placed(reader, paths):
    with paths[1].open("r+b") as file:
        file.seek(reader.idx[30])
        file.write(b"?")
    with pytest.raises(CorruptDataError, match=f"offset {reader.idx[30]}: bad magic word"):
        reader.read_idx(30)
    assert reader.read_idx(31) == payload(31)


def test_read_goes_on_when_the_file_grows(reader, paths):
    assert len(list(iter(reader.read, None))) == 100
    with paths[1].open("ab") as file:
        file.write(RECORDIO.encode(b"new"))
    assert (reader.read(), reader.read()) == (b"new", None)


def test_a_file_that_shrinks_under_a_reader_is_an_error(reader, paths):
    os.truncate(paths[1], reader.idx[50] + 10)
    with pytest.raises(TruncatedDataError, match="found 10 bytes"):
        reader.read_idx(50)


def test_a_false_length_allocates_nothing(tmp_path):
    (path := tmp_path / "claim.rec").write_bytes(struct.pack("<II", MAGIC_WORD, 2**29 - 1))
    with (
        MXRecordIO(path, "r") as reader,
        allocating_under(100_000),
        pytest.raises(TruncatedDataError),
    ):
        reader.read()


@pytest.mark.parametrize("has_pread", [True, False])
def test_threads_share_a_reader(reader, monkeypatch, has_pread):
    if not has_pread:
        monkeypatch.delattr(os, "pread", raising=False)
        reader.reset()
    keys = random.Random(0).choices(range(100), k=1000)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(reader.read_idx, keys)) == list(map(payload, keys))


def test_threads_share_a_writer(paths):
    with MXIndexedRecordIO(*paths, "w") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: writer.write_idx(key, payload(key)), range(500)))
    with MXIndexedRecordIO(*paths, "r") as reader:
        assert all(reader.read_idx(key) == payload(key) for key in range(500))


def test_pickling_leaves_the_original_open_and_keeps_the_place(reader, paths, monkeypatch):
    monkeypatch.chdir(paths[0].parent)
    with MXIndexedRecordIO("data.idx", "data.rec", "r") as original:
        original.read_idx(4)
        monkeypatch.chdir("..")
        with pickle.loads(pickle.dumps(original)) as copy:
            assert copy.read() == original.read() == payload(5)
            assert (copy.read_idx(60), copy.keys) == (payload(60), list(range(100)))


def test_a_writer_cannot_be_pickled_and_keeps_its_data(paths):
    with MXRecordIO(paths[1], "w") as writer:
        writer.write(b"kept")
        with pytest.raises(TypeError):
            pickle.dumps(writer)
    assert list(MXRecordIO(paths[1], "r")) == [b"kept"]


FORKING = """
import os, sys
from asynclog import WriterClosedError
from asynclog.recordio import MXIndexedRecordIO, MXRecordIO

reader, writer = MXIndexedRecordIO(*sys.argv[1:3], "r"), MXRecordIO(sys.argv[3], "w")
expected = list(reader)
writer.write(b"once")
child = os.fork()
assert list(iter(reader.read, None)) == expected
assert [reader.read_idx(key) for key in reader.keys] == expected
if child:
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
try:
    writer.write(b"from the child")
except WriterClosedError:
    sys.exit(0)
sys.exit(1)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.slow
def test_a_forked_child_reads_and_an_unclosed_writer_is_written_once(reader, paths, tmp_path):
    subprocess.run([sys.executable, "-c", FORKING, *paths, tmp_path / "out.rec"], check=True)
    assert list(MXRecordIO(tmp_path / "out.rec", "r")) == [b"once"]


def test_a_dropped_writer_loses_nothing(paths):
    MXIndexedRecordIO(*paths, "w").write_idx(3, bytearray(b"kept"))
    assert MXIndexedRecordIO(*paths, "r").read_idx(3) == b"kept"


def test_keys_are_converted_when_that_loses_nothing(paths):
    with MXIndexedRecordIO(*paths, "w") as writer:
        for key in ("7", np.int64(8), 9.0, True):
            writer.write_idx(key, b"")
    assert MXIndexedRecordIO(*paths, "r").keys == [7, 8, 9, 1]


@pytest.mark.parametrize(
    ("key_type", "key"),
    [(int, key) for key in (2.9, np.float32(2.5), "x", None, float("nan"))]
    + [(str, key) for key in ("", "a\tb", "a\nb", "a\r", " a", "\ufeffa", "\ud800")],
)
def test_a_key_that_would_not_read_back_is_refused(key_type, key, paths):
    with MXIndexedRecordIO(*paths, "w", key_type) as writer:
        with pytest.raises(InvalidValueError, match="would not read back"):
            writer.write_idx(key, b"refused")
        writer.write_idx(1, b"next")
    assert list(MXRecordIO(paths[1], "r")) == [b"next"]


def test_a_repeated_key_warns(paths):
    with MXIndexedRecordIO(*paths, "w") as writer:
        writer.write_idx(1, b"first")
        with pytest.warns(AsynclogWarning, match="written twice"):
            writer.write_idx(1, b"second")


def test_bad_payloads_are_refused(paths, monkeypatch):
    assert RECORDIO.max_payload_bytes == 2**29 - 1
    monkeypatch.setattr(RECORDIO, "max_payload_bytes", 3)
    with MXIndexedRecordIO(*paths, "w") as writer:
        for bad, cause in (("text", "must be bytes"), (5, "must be bytes"), (b"four", "limit")):
            with pytest.raises(InvalidValueError, match=cause):
                writer.write_idx(0, bad)
    assert paths[0].read_bytes() == paths[1].read_bytes() == b""


def test_misuse_is_named(reader, paths, tmp_path):
    with pytest.raises(InvalidValueError, match="'r' or 'w'"):
        MXRecordIO(paths[1], "a")
    with pytest.raises(InvalidValueError, match="two files"):
        MXIndexedRecordIO(paths[1], paths[1], "w")
    with pytest.raises(CorruptDataError, match="like a RecordIO file"):
        MXIndexedRecordIO(paths[1], paths[0], "r")
    with pytest.raises(InvalidValueError, match="needs 'w'"):
        reader.write(b"")
    with (
        MXRecordIO(tmp_path / "other.rec", "w") as writer,
        pytest.raises(InvalidValueError, match="needs 'r'"),
    ):
        writer.read()
    with pytest.raises(WriterClosedError):
        writer.write(b"")
    records = iter(reader)
    reader.close()
    with pytest.raises(InvalidValueError, match="closed"):
        reader.read_idx(0)
    with pytest.raises(InvalidValueError, match="closed"):
        next(records)


def test_another_format_is_named_even_if_shorter_than_a_header(paths):
    paths[0].touch()
    paths[1].write_bytes(b"<html>")
    with pytest.warns(AsynclogWarning, match="lists nothing"):
        reader = MXIndexedRecordIO(*paths, "r")
    with pytest.raises(CorruptDataError, match="like a web page"):
        reader.read()


def test_a_compressed_file_is_named(paths):
    paths[1].write_bytes(gzip.compress(RECORDIO.encode(b"a")))
    with pytest.raises(InvalidValueError, match="compressed with gzip"):
        MXRecordIO(paths[1], "r")


@pytest.mark.slow
def test_an_unclosed_writer_of_a_forked_worker_keeps_its_records(tmp_path):
    program = """
        import multiprocessing
        from asynclog import recordio

        def work():
            global writer
            writer = recordio.MXIndexedRecordIO(f"{logdir}/data.idx", f"{logdir}/data.rec", "w")
            writer.write_idx(7, b"kept")

        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """
    programs.run(tmp_path, program, tmp_path)
    with MXIndexedRecordIO(tmp_path / "data.idx", tmp_path / "data.rec", "r") as reader:
        assert reader.read_idx(7) == b"kept"
