"""Every entry point takes a path the same way."""

import os
from pathlib import Path

import numpy as np
import pytest

from asynclog import InvalidValueError, idx, recordio, tfrecord

ENTRY_POINTS = [
    lambda path: recordio.MXRecordIO(path, "r"),
    lambda path: recordio.MXRecordIO(path, "w"),
    lambda path: recordio.MXIndexedRecordIO(path, "a.rec", "w"),
    lambda path: recordio.MXIndexedRecordIO("a.idx", path, "r"),
    lambda path: recordio.build_index("a.rec", path),
    lambda path: tfrecord.build_index("a.tfrecord", path),
    lambda path: tfrecord.IndexedRecords("a.tfrecord", path),
    lambda path: idx.write_idx(path, [1]),
    recordio.RecBuilder,
    recordio.ImageRecordDataset,
    recordio.build_index,
    tfrecord.RecordReader,
    tfrecord.RecordWriter,
    tfrecord.AsyncRecordReader,
    tfrecord.AsyncRecordWriter,
    tfrecord.IndexedRecords,
    tfrecord.build_index,
    idx.read_idx,
    idx.mmap_idx,
    idx.load_mnist,
]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("home", "here"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "here")
    yield tmp_path / "home"
    assert os.listdir() == []


@pytest.mark.parametrize("form", [str, Path])
@pytest.mark.parametrize("call", ENTRY_POINTS)
def test_a_url_is_refused_without_its_password(call, form):
    with pytest.raises(InvalidValueError, match=r"local path, got the URL s3://\*\*\*@b/x:"):
        call(form("s3://me:secret@b/x"))


def test_recordio_expands_a_tilde(home):
    with recordio.RecBuilder("~/faces") as builder:
        builder.add_image(np.zeros((8, 8, 3), np.uint8), 7)
    with pytest.raises(FileExistsError, match="already there"):
        recordio.RecBuilder("~/faces")
    with recordio.ImageRecordDataset("~/faces") as dataset:
        assert dataset[0][1] == 7
    with recordio.MXRecordIO("~/a.rec", "w") as writer:
        writer.write(b"a")
    assert recordio.build_index("~/a.rec") == home / "a.idx"
    with recordio.MXIndexedRecordIO("~/a.idx", "~/a.rec", "r") as reader:
        assert reader.read_idx(0) == b"a"


async def test_tfrecord_expands_a_tilde(home):
    with tfrecord.RecordWriter("~/a") as writer:
        writer.write(b"a")
    async with tfrecord.AsyncRecordWriter("~/b") as async_writer:
        await async_writer.write(b"b")
    assert list(tfrecord.RecordReader("~/b")) == [b"b"]
    assert [payload async for payload in tfrecord.AsyncRecordReader("~/a")] == [b"a"]
    assert tfrecord.build_index("~/a", "~/index") == home / "index"
    with tfrecord.IndexedRecords("~/a", "~/index") as records:
        assert records[0] == b"a"


def test_idx_expands_a_tilde():
    idx.write_idx("~/train-images-idx3-ubyte", np.zeros((1, 2, 2), np.uint8))
    idx.write_idx(labels := "~/train-labels-idx1-ubyte", np.uint8([7]))
    assert idx.read_idx(labels)[0] == idx.mmap_idx(labels)[0] == idx.load_mnist("~")[1][0] == 7
