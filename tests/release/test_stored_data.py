"""What each release wrote keeps opening, whole. Neither these files nor these values may change."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from asynclog import EventWriter, idx, merge_runs, read_scalars, read_values, recordio, tfrecord
from asynclog.proto import GraphDef

FOLDERS = [Path(__file__).with_name(f"written_by_{version}") for version in ("1.0", "1.1")]
PICTURE = np.arange(90).reshape(5, 6, 3)
START = 1_798_000_000.5


@pytest.fixture(scope="module", params=FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture(scope="module")
def log(folder):
    return {value.tag: value.value for value in read_values(folder / "run")}


def test_the_curves_after_the_resume(folder):
    curves = read_scalars(folder)["run"]
    assert {tag: curve.values.tolist() for tag, curve in curves.items()} == {
        "loss": [1, 0.5, 0.25],
        "reward/mean": [1.5],
        "reward/最大": [-2],
        "custom": [7],
    }
    assert curves["loss"].steps.tolist() == [0, 1, 2]
    assert curves["loss"].wall_times.tolist() == [START, START + 1, START + 9]


def test_steps_that_were_inserted():
    assert read_scalars(FOLDERS[1] / "inserted")["."]["late"].steps.tolist() == [10, 20, 30, 40, 50]


def test_the_logs_of_aggregators_still_merge(tmp_path):
    merge_runs(FOLDERS[1] / "workers", tmp_path / "total")
    assert read_scalars(tmp_path / "total")["."]["requests/count"].values.sum() == 300


def test_media(log):
    assert log["frame"].to_array().tolist() == PICTURE.tolist()
    assert log["batch/image/1"].to_array().tolist() == PICTURE[::-1].tolist()
    assert log["clip"].to_array().reshape(2, -1).mean(axis=1).tolist() == [0, 255]
    assert log["tone"].sample_rate == 8000
    assert log["tone"].to_array().ravel() == pytest.approx([0, 100 / 2**15, -0.5], rel=1e-4)


def test_arrays(log):
    filled = log["weights"].counts > 0
    assert log["weights"].right[filled].tolist() == [1, 2, 4]
    assert log["weights"].counts[filled].tolist() == [1, 2, 1]
    assert log["raw"].tolist() == [[1, 2**62]]
    assert log["pr"][:2].tolist() == [[1, 1, 0], [1, 0, 0]]
    assert log["mesh_VERTEX"].tolist() == [np.eye(3).tolist()]
    assert log["mesh_FACE"].tolist() == [[[0, 1, 2]]]
    assert log["mesh_COLOR"].tolist() == [[[255, 0, 0]] * 3]


def test_text_and_settings(log):
    assert (log["note"], log["typed"]) == ("**bold**", "__a__ <b>\n|")
    assert log["table"] == [["prompt", "reward"], ["a|b", "1"]]
    hparams = {"amp": True, "optimizer/lr": 0.5, "optimizer/name": "adam"}
    assert log["_hparams_/session_start_info"] == hparams
    assert b"losses" in log["custom_scalars__config__"].tensor.string_val[0]
    assert GraphDef.FromString(log["__run_graph__"]).node[0].name == "input"


def test_a_later_release_keeps_the_embedding_listed(folder, tmp_path):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    with EventWriter(run) as writer:
        writer.write_embedding("words", 3, [[5, 6]])
    paths = re.findall(r'tensor_path: "(.*?)"', (run / "projector_config.pbtxt").read_text())
    vectors = [np.loadtxt(run / path, ndmin=2).tolist() for path in paths]
    assert vectors == [[[1, 2], [3, 4]], [[5, 6]]]


@pytest.mark.parametrize("name", ["data.tfrecord", "data.tfrecord.gz"])
def test_tfrecord(folder, name):
    example, empty = tfrecord.RecordReader(folder / name)
    assert (tfrecord.decode_example(example)["label"].tolist(), empty) == ([3, -4], b"")


def test_recordio(folder):
    with recordio.MXIndexedRecordIO(folder / "data.idx", folder / "data.rec", "r") as records:
        assert recordio.unpack(records.read_idx(7)) == ((0, 2, 7, 0), b"\x0a\x23\xd7\xcebody")


def test_idx(folder):
    assert idx.read_idx(folder / "data-idx2-short").tolist() == [[1, -300]]
