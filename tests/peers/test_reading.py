"""The readers on the logs of PyTorch, tensorboardX and TensorFlow, and beside their readers."""

import subprocess
from pathlib import Path

import numpy as np
import pandas
import polars
import pytest
import tbparse
import tensorboardX
import torch.utils.tensorboard
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from asynclog import read_scalars, read_values
from asynclog._commands import main
from asynclog._commands.copy import copy_log
from asynclog._commands.reduce import reduce_runs
from asynclog._reading import read_hparams
from asynclog.sweeps import RunRow, compare_runs
from tests.support.environments import python_of
from tests.support.tensorboard import LOADERS, TensorBoard

PIXELS = np.arange(72, dtype=np.uint8).reshape(2, 3, 4, 3)
READ_CHECKPOINT = """
import sys, tensorflow as tf
checkpoint = tf.train.load_checkpoint(tf.train.latest_checkpoint(sys.argv[1]))
print(checkpoint.get_tensor("words/.ATTRIBUTES/VARIABLE_VALUE").sum())
"""
WRITERS = [torch.utils.tensorboard.SummaryWriter, tensorboardX.SummaryWriter]


def by_tag(logdir):
    found = {}
    for value in read_values(logdir):
        found.setdefault(value.tag, []).append(value)
    return found


@pytest.fixture(params=WRITERS, ids=["pytorch", "tensorboardX"])
def writer_class(request):
    return request.param


@pytest.fixture(scope="module")
def tensorflow_log(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("tensorflow")
    script = Path(__file__).with_name("reading_tensorflow_log.py")
    subprocess.run([python_of("tensorflow"), script, logdir], check=True)
    return logdir


def test_scalars_equal_those_of_event_accumulator_and_tbparse(tmp_path, writer_class):
    with writer_class(str(tmp_path / "run")) as writer:
        for step, number in enumerate(np.random.default_rng(0).normal(size=600)):
            writer.add_scalar(f"train/{step % 3}", number, step * 1000)
    log = read_scalars(tmp_path)
    accumulator = EventAccumulator(str(tmp_path / "run"), {"scalars": 0}).Reload()
    assert list(log["run"]) == sorted(accumulator.Tags()["scalars"])
    for tag, curve in log["run"].items():
        theirs = [(each.step, each.wall_time, each.value) for each in accumulator.Scalars(tag)]
        assert list(zip(curve.steps, curve.wall_times, curve.values, strict=True)) == theirs
    names = ["tag", "step", "value"]
    expected = tbparse.SummaryReader(str(tmp_path)).scalars[names].to_numpy().tolist()
    assert pandas.DataFrame(log.columns())[names].to_numpy().tolist() == expected
    frame = polars.DataFrame(log.columns())
    assert frame.schema["tag"] == polars.String
    assert [list(row) for row in frame[names].rows()] == expected


def test_an_empty_log_makes_empty_frames(tmp_path):
    columns = read_scalars(tmp_path).columns()
    assert pandas.DataFrame(columns).shape == polars.DataFrame(columns).shape == (0, 5)


def test_pytorch_double_precision_is_kept(tmp_path):
    with torch.utils.tensorboard.SummaryWriter(tmp_path) as writer:
        for step in range(3):
            writer.add_scalar("double", 1 / 3, step, new_style=True, double_precision=True)
            writer.add_scalar("single", 1 / 3, step, new_style=True)
    run = read_scalars(tmp_path)["."]
    assert run["double"].values.tolist() == [1 / 3] * 3
    assert run["single"].values.tolist() == [float(np.float32(1 / 3))] * 3


def test_a_resume_of_another_writer_goes_on_from_its_first_step(tmp_path, writer_class):
    with writer_class(str(tmp_path), filename_suffix=".1") as writer:
        for step in range(5):
            writer.add_scalar("x", 0, step)
    with writer_class(str(tmp_path), purge_step=2, filename_suffix=".2") as writer:
        writer.add_scalar("x", 1, 3)
    assert read_scalars(tmp_path)["."]["x"].values.tolist() == [0, 0, 0, 1]


def test_every_kind_of_pytorch_and_tensorboardx(tmp_path, writer_class):
    with writer_class(str(tmp_path)) as writer:
        for step in range(8):
            writer.add_histogram("weights", np.arange(100.0), step)
        writer.add_image("frame", PIXELS[0], 1, dataformats="HWC")
        writer.add_text("note", "héllo", 1)
        writer.add_pr_curve("pr", np.array([0, 1]), np.array([0.2, 0.9]), 1, num_thresholds=5)
        writer.add_mesh("cloud", torch.ones(1, 4, 3), global_step=1)
        writer.add_hparams({"lr": 0.1, "optimizer": "adam"}, {"score": 1})
    found = by_tag(tmp_path)
    assert [each.step for each in found["weights"]] == list(range(8))
    histogram = found["weights"][0].value
    assert (histogram.left[0], histogram.right[-1], histogram.counts.sum()) == (0, 99, 100)
    np.testing.assert_array_equal(found["frame"][0].value.to_array(), PIXELS[0])
    assert found["note/text_summary"][0].value == "héllo"
    assert (found["pr"][0].kind, found["pr"][0].value.shape) == ("pr_curve", (6, 5))
    assert [each.value.shape for each in read_values(tmp_path, kinds="mesh")] == [(1, 4, 3)]
    assert found["_hparams_/session_start_info"][0].value == {"lr": 0.1, "optimizer": "adam"}
    assert main(["check", str(tmp_path)]) == 0


def test_pytorch_audio_and_graph(tmp_path):
    with torch.utils.tensorboard.SummaryWriter(tmp_path) as writer:
        writer.add_audio("clip", torch.tensor([0.5, -0.25]), 1, 8000)
        writer.add_graph(torch.nn.Linear(2, 2), torch.ones(2))
    found = by_tag(tmp_path)
    np.testing.assert_allclose(found["clip"][0].value.to_array(), [[0.5], [-0.25]], atol=1e-4)
    assert b"Linear" in found["__run_graph__"][0].value


@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "complex64",
    ],
)
def test_pytorch_tensors(tmp_path, dtype):
    tensor = torch.tensor([[0, -3, 100]]).to(getattr(torch, dtype))
    with torch.utils.tensorboard.SummaryWriter(tmp_path) as writer:
        writer.add_tensor("raw", tensor, 1)
    (found,) = read_values(tmp_path)
    assert found.value.dtype.name == dtype.replace("bfloat16", "float32")
    assert found.value.tolist() == tensor.tolist()


def test_tensorflow_scalars(tensorflow_log):
    run = read_scalars(tensorflow_log)["."]
    assert list(run) == ["described", "loss"]
    assert run["loss"].values.tolist() == [step / 4 for step in range(50)]
    assert run["described"].values.tolist() == run["loss"].steps.tolist() == list(range(50))


def test_every_kind_of_tensorflow(tensorflow_log):
    found = by_tag(tensorflow_log)
    histogram, clip = found["weights"][0].value, found["clip"][0].value
    assert (histogram.left[0], histogram.right[-1], list(histogram.counts)) == (0, 99, [25] * 4)
    np.testing.assert_array_equal([each.value.to_array() for each in found["frames"]], PIXELS)
    assert (clip.sample_rate, clip.to_array().tolist()) == (8000, [[0.5, -0.25]] * 3)
    assert found["note"][0].value == "héllo"
    assert found["table"][0].value == [["a", "b"], ["c", "d"]]
    hparams = found["_hparams_/session_start_info"][0].value
    assert hparams == {"amp": True, "lr": 0.1, "optimizer": "adam"}
    assert main(["check", str(tensorflow_log)]) == 0


def test_tensorflow_tensors(tensorflow_log):
    tensors = list(read_values(tensorflow_log, kinds="tensor"))
    assert len(tensors) == 14
    for tensor in tensors:
        form, dtype = tensor.tag.split("/")
        assert tensor.value.dtype.name == dtype.replace("bfloat16", "float32")
        assert tensor.value.tolist() == ([[0, 1, 1]] if form == "tensor" else 1)


@pytest.mark.parametrize("lengths", [(40, 40, 40), (30, 40, 50)])
@pytest.mark.filterwarnings("ignore:the trials differ")
def test_reduce_has_the_numbers_of_tensorboard_reducer(tmp_path, lengths):
    import tensorboard_reducer

    rng = np.random.default_rng(0)
    for seed, length in enumerate(lengths):
        with torch.utils.tensorboard.SummaryWriter(tmp_path / f"logs/{seed}") as writer:
            for step in range(length):
                writer.add_scalar("loss", rng.normal(), step)
    folders = sorted(map(str, (tmp_path / "logs").iterdir()))
    events = tensorboard_reducer.load_tb_events(folders, strict_steps=False, min_runs_per_step=1)
    expected = tensorboard_reducer.reduce_events(events, ["mean", "std", "min", "max"])
    reduce_runs(tmp_path / "logs", tmp_path / "out")
    ours = read_scalars(tmp_path / "out")
    for statistic, tags in expected.items():
        theirs = tags["loss"].dropna()
        assert ours[statistic]["loss"].steps.tolist() == theirs.index.tolist()
        np.testing.assert_allclose(ours[statistic]["loss"].values, theirs, rtol=1e-6)


@pytest.mark.parametrize("loader", LOADERS)
def test_a_sweep_of_add_hparams_is_ranked_and_reduced(tmp_path, writer_class, loader):
    for lr in (1, 2):
        for seed in (0, 2):
            with writer_class(str(tmp_path / f"logs/{lr}-{seed}")) as writer:
                for step in range(3):
                    writer.add_scalar("loss", 10 * lr + seed, step)
                writer.add_hparams({"lr": lr, "seed": seed, "net": "cnn"}, {"best": seed})
    (best,) = compare_runs(tmp_path / "logs", sort="loss", descending=True, top=1)
    assert best == RunRow("2-2", {"lr": 2, "seed": 2}, 2, {"loss": 22, "best": 2})
    groups = reduce_runs(tmp_path / "logs", tmp_path / "out", group_by="lr")
    assert groups == {"lr=1": ["1-0", "1-2"], "lr=2": ["2-0", "2-2"]}
    with TensorBoard(tmp_path / "out", loader) as board:
        board.expect_scalars("lr=2/mean", "loss", [(step, 21) for step in range(3)])
        request = '{"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 9}'
        table = board.json("hparams/session_groups", lambda x: x["totalSize"] == 2, request=request)
        assert [group["hparams"] for group in table["sessionGroups"]] == [{"lr": 1}, {"lr": 2}]


def test_a_copy_of_a_tensorflow_log_loads(tensorflow_log, tmp_path):
    copy_log(tensorflow_log, tmp_path, keep=2, rename={"loss": "error"})
    assert by_tag(tmp_path).keys() == by_tag(tensorflow_log).keys() - {"loss"} | {"error"}
    assert read_hparams(tmp_path) == {".": {"amp": True, "lr": 0.1, "optimizer": "adam"}}
    assert compare_runs(tmp_path)[0].metrics == {"described": 49, "error": 12.25}
    with TensorBoard(tmp_path, "rust") as board:
        board.expect_scalars(".", "error", [(0, 0), (49, 12.25)])
        assert board.json("images/tags")["."]["frames"]["samples"] == 2
    listed = subprocess.check_output(
        [python_of("tensorflow"), "-c", READ_CHECKPOINT, tmp_path], text=True
    )
    assert listed.split() == ["6.0"]
    assert "words/" in (tmp_path / "projector_config.pbtxt").read_text()


def test_a_copy_of_a_pytorch_log_keeps_its_graph_and_embedding(tmp_path):
    with torch.utils.tensorboard.SummaryWriter(tmp_path / "logs/run") as writer:
        writer.add_graph(torch.nn.Linear(2, 2), torch.zeros(2))
        writer.add_embedding(torch.eye(2), ["a", "b"], torch.rand(2, 3, 4, 4))
        writer.add_scalar("loss", 1, 0)
    copy_log(tmp_path / "logs", tmp_path / "out", tags="loss")
    with TensorBoard(tmp_path / "out", "rust") as board:
        assert board.json("graphs/info")["run"]["run_graph"]
        assert board.json("projector/runs") == ["run"]
        for route in ("tensor", "metadata", "sprite_image"):
            assert board.fetch(f"projector/{route}", run="run", name="default:00000")
