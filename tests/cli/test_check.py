import gzip
import lzma
import math
import os
import zlib

import numpy as np
import pytest

from asynclog import idx, read_events, read_scalars, tfrecord
from tests.cli.datasets import shades, snapshot, write_recordio
from tests.reading.logs import NAME, TIME, flipped, framed, scalar, write, write_bytes
from tests.support.tensorboard import LOADERS, TensorBoard

RECORD = len(framed(scalar("x", 1, 1)))


def damaged_log(folder):
    """Steps 1, 3, 4 and 5 can be saved, and TensorBoard shows only the first."""
    timeless = scalar("x", 4, 4)
    timeless.wall_time = math.nan
    write_bytes(folder, flipped(framed(scalar("x", 1, 1), scalar("x", 2, 2)), RECORD + 20))
    write(folder, scalar("x", 3, 3), b"\xff", timeless, scalar("x", 5, 5))
    return write_bytes(folder, framed(scalar("x", 6, 6))[:-1])


def test_a_good_log_passes_even_with_a_cut_tail(cli, tmp_path):
    write(tmp_path, scalar("x", 1, 1))
    assert cli("check", ".").out == "ok; 1 good record in 1 file\n"
    write_bytes(tmp_path, framed(scalar("x", 2, 2))[:20])
    assert f"offset {RECORD} (20 bytes): the file ends inside" in cli("check", ".").out


def test_every_damage_is_listed_with_its_offset(cli, tmp_path):
    path = damaged_log(tmp_path)
    checksum, junk, time, _, verdict = cli("check", path, status=1).out.splitlines()
    assert checksum.startswith(f"{path}, offset {RECORD} ({RECORD} bytes): bad payload checksum")
    assert f"offset {3 * RECORD} (17 bytes): a record is not an event" in junk
    assert f"offset {3 * RECORD + 17} ({RECORD} bytes): the wall time is nan" in time
    assert verdict == "damaged: 3 problems; 3 good records in 1 file"


def test_a_repair_copies_the_folder_and_leaves_the_original(cli, tmp_path):
    damaged_log(tmp_path / "logs/a")
    write(tmp_path / "logs/b", scalar("y", 0, 0))
    (tmp_path / "logs/b/projector_config.pbtxt").write_text("kept")
    before = snapshot(tmp_path / "logs")
    cli("check", "logs", "--repair-to", "fixed", status=1)
    after = snapshot(tmp_path / "fixed")
    assert snapshot(tmp_path / "logs") == before
    assert after == before | {f"a/{NAME}": after[f"a/{NAME}"]}
    curve = read_scalars("fixed")["a"]["x"]
    assert (curve.wall_times - TIME).tolist() == [1, 3, 3, 5]
    assert cli("check", "fixed").out == "ok; 5 good records in 2 files\n"


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.slow
def test_tensorboard_loads_the_repair(cli, tmp_path, loader):
    cli("check", damaged_log(tmp_path / "logs"), "--repair-to", "fixed", status=1)
    with TensorBoard(tmp_path / "fixed", loader) as board:
        board.expect_scalars(".", "x", [(1, 1), (3, 3), (4, 4), (5, 5)])


@pytest.mark.parametrize(
    ("out", "written"),
    [("fixed.tfevents", "fixed.tfevents"), ("fixed", "fixed/events.out.tfevents.0.repaired")],
)
def test_one_file_is_repaired_to_a_name_that_tensorboard_reads(cli, tmp_path, out, written):
    write_bytes(tmp_path, bytes(30) + framed(scalar("x", 1, 1)), "download")
    cli("check", "download", "--repair-to", out, status=1)
    assert list(read_events(written)) == [scalar("x", 1, 1)]


@pytest.mark.parametrize(
    ("path", "out"),
    [
        ("logs", "logs"),
        ("logs", "logs/fixed"),
        (f"logs/{NAME}", f"logs/{NAME}"),
        ("logs", "."),
        (f"logs/{NAME}", ""),
    ],
)
def test_a_repair_never_writes_over_anything(cli, tmp_path, path, out):
    damaged_log(tmp_path / "logs")
    before = snapshot(tmp_path)
    cli("check", path, "--repair-to", out, status=2)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_dataset_is_damaged_and_its_copy_keeps_the_compression(cli, tmp_path, pack):
    (tmp_path / "data").write_bytes(pack(flipped(framed(b"a", b"b", b"c", b"d"), 29)[:-1]))
    assert "damaged: 2 problems" in cli("check", "data", "--repair-to", "fixed", status=1).out
    assert list(tfrecord.RecordReader("fixed")) == [b"a", b"c"]
    assert (tmp_path / "fixed").read_bytes()[:2] == pack(framed(b"a"))[:2]


def test_compressed_data_shorter_than_a_header_is_still_compressed(cli, tmp_path):
    (tmp_path / "empty.tfrecord").write_bytes(zlib.compress(b""))
    assert cli("check", "empty.tfrecord").out == "ok; 0 good records in 1 file\n"


def test_a_pipe_is_refused_because_it_cannot_be_read_twice(cli):
    os.mkfifo("pipe")
    assert "not a regular file" in cli("check", "pipe", status=2).err


def test_a_gzip_stream_without_its_end_is_damaged(cli, tmp_path):
    (tmp_path / "data").write_bytes(gzip.compress(framed(b"a"))[:-4])
    assert "gzip stream has no end" in cli("check", "data", status=1).out


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (lambda data, at: flipped(data, at), "bad magic word"),
        (lambda data, at: flipped(data, at + 6), "runs past the end"),
        (lambda data, at: data[: at + 4] + b"\xf0" + data[at + 5 :], "runs over the records"),
        (lambda data, at: flipped(data, at + 76), "id 20: the image is damaged"),
        (lambda data, at: data[:at] + data[at + 3 :], "bad magic word"),
    ],
)
def test_recordio_loses_only_the_damaged_record_and_keeps_its_keys(cli, tmp_path, harm, reason):
    path = tmp_path / "a.rec"
    offset = write_recordio(path, [10, 20, 31, 40, 50])[20]
    cli("check", path)
    path.write_bytes(harm(path.read_bytes(), offset))
    first, *_ = cli("check", path, "--repair-to", "b.rec", status=1).out.splitlines()
    assert f"offset {offset} " in first
    assert reason in first
    assert shades("b.rec") == {10: (10, 0), 31: (31, 1), 40: (40, 0), 50: (50, 0)}
    cli("check", "b.rec")


@pytest.mark.parametrize(
    ("index", "problem"), [("0\t0\n", "no key for 3 records"), ("junk", "line 1: found 'junk'")]
)
def test_a_bad_recordio_index_is_found_and_made_again(cli, tmp_path, index, problem):
    (tmp_path / "set").mkdir()
    write_recordio(tmp_path / "set/train.rec")
    (tmp_path / "set/train.idx").write_text(index)
    assert problem in cli("check", "set", "--repair-to", "fixed", status=1).out
    assert list(shades("fixed")) == [0, 1, 2, 3]


@pytest.mark.parametrize("pack", [bytes, lzma.compress])
@pytest.mark.parametrize(("harm", "kept"), [(lambda x: x[:-9], 2), (lambda x: x + b"more", 4)])
def test_idx_keeps_its_whole_items(cli, tmp_path, harm, kept, pack):
    array = np.arange(8, dtype=np.int32).reshape(4, 2)
    idx.write_idx("data", array)
    assert cli("check", "data").out == "ok; 4 good records in 1 file\n"
    (tmp_path / "data").write_bytes(pack(harm((tmp_path / "data").read_bytes())))
    assert f"offset {12 + 8 * kept} " in cli("check", "data", "--repair-to", "fixed", status=1).out
    np.testing.assert_array_equal(idx.read_idx("fixed"), array[:kept])


@pytest.mark.parametrize(
    ("path", "out", "copy"), [("set", "fixed", "fixed/a.tfrecord"), ("set/a.tfrecord", "b", "b")]
)
def test_a_repaired_tfrecord_file_gets_an_index_of_its_own(cli, tmp_path, path, out, copy):
    file = write(tmp_path / "set", b"a", b"bb", b"ccc", b"dddd", name="a.tfrecord")
    tfrecord.build_index(file)
    cli("check", path)
    file.write_bytes(flipped(file.read_bytes(), 29))
    said = cli("check", path, "--repair-to", out, status=1).out
    assert "a.tfrecord.idx: no good record for 1 line, the first with offset 17" in said
    assert (tmp_path / f"{copy}.idx").read_text() == "0 17\n17 19\n36 20\n"
    with tfrecord.IndexedRecords(copy) as records:
        assert list(records) == [b"a", b"ccc", b"dddd"]


@pytest.mark.parametrize(
    ("index", "problem"),
    [
        ("0 17\n", "no line for 1 record, the first at offset 17"),
        ("0 17\n17 99\n", "no good record for 1 line"),
        ("junk", "line 1: found 'junk'"),
    ],
)
def test_a_bad_tfrecord_index_is_found_and_made_again(cli, tmp_path, index, problem):
    write(tmp_path, b"a", b"bb", name="a")
    (tmp_path / "a.idx").write_text(index)
    assert problem in cli("check", "a", "--repair-to", "b", status=1).out
    assert (tmp_path / "b.idx").read_text() == "0 17\n17 18\n"


def test_datasets_beside_a_log_are_checked_and_repaired(cli, tmp_path):
    write(tmp_path / "all/run", scalar("x", 1, 1))
    write_bytes(tmp_path / "all", flipped(framed(b"a", b"b"), 29), "a.tfrecord")
    write_bytes(tmp_path / "all", b"weights", "model.pt")
    said = cli("check", "all", "--repair-to", "fixed", status=1).out
    assert "damaged: 1 problem; 2 good records in 2 files" in said
    assert snapshot(tmp_path / "fixed") == snapshot(tmp_path / "all") | {"a.tfrecord": framed(b"a")}
