"""The same calls through PyTorch's writer, or tensorboardX's, and through ours."""

import inspect
import io
import json
import wave

import matplotlib
import numpy as np
import onnx
import pytest
import tensorboardX
import torch
from google.protobuf import text_format
from matplotlib import pyplot
from PIL import Image
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.plugins.mesh.plugin_data_pb2 import MeshPluginData
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig
from tensorboard.util.tensor_util import make_ndarray
from torch.utils.tensorboard import SummaryWriter as TorchWriter

from asynclog import AsynclogWarning, SummaryWriter, read_values

matplotlib.use("Agg")
WALLTIME = 1.5e9


def random(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def load(directory):
    """(run, tag, step, explicit wall time) and the value, read by TensorBoard's own code."""
    return [
        (
            (
                file.parent.relative_to(directory).as_posix(),
                value.tag,
                event.step,
                event.wall_time == WALLTIME,
            ),
            value,
        )
        for file in sorted(directory.rglob("*tfevents*"))
        for event in LegacyEventFileLoader(str(file)).Load()
        for value in event.summary.value
    ]


@pytest.fixture
def both(tmp_path):
    """Runs a script under both writers, and gives the pairs (theirs, ours) of what they stored."""

    def run(script, peer=TorchWriter):
        for name, kind in [("theirs", peer), ("ours", SummaryWriter)]:
            with kind(str(tmp_path / name)) as writer:
                script(writer)
        theirs, ours = load(tmp_path / "theirs"), load(tmp_path / "ours")
        assert [place for place, _ in ours] == [place for place, _ in theirs]
        return [(one, other) for (_, one), (_, other) in zip(theirs, ours, strict=True)]

    return run


def pixels(value):
    return np.asarray(Image.open(io.BytesIO(value.image.encoded_image_string)).convert("RGB"), int)


def samples(value):
    with wave.open(io.BytesIO(value.audio.encoded_audio_string)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(int)


def assert_same_values(pairs, count):
    assert len(pairs) == count
    for theirs, ours in pairs:
        form = theirs.WhichOneof("value")
        assert ours.WhichOneof("value") == form
        if form == "simple_value":
            assert ours.simple_value == theirs.simple_value
        elif form == "histo":
            for name in ("min", "max", "num", "sum", "sum_squares", "bucket_limit", "bucket"):
                found, expected = getattr(ours.histo, name), getattr(theirs.histo, name)
                np.testing.assert_allclose(found, expected, rtol=1e-12, err_msg=name)
        elif form == "image":
            np.testing.assert_allclose(pixels(ours), pixels(theirs), atol=1, strict=True)
        elif form == "audio":
            assert ours.audio.sample_rate == theirs.audio.sample_rate
            np.testing.assert_allclose(samples(ours), samples(theirs), atol=1, strict=True)
        elif theirs.tensor.string_val:
            assert ours.tensor.string_val == theirs.tensor.string_val
        else:
            found, expected = make_ndarray(ours.tensor), make_ndarray(theirs.tensor)
            assert found.shape == expected.shape
            np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    "name", ["__init__", *(name for name in vars(TorchWriter) if not name.startswith("_"))]
)
def test_the_signature_begins_as_pytorchs(name):
    theirs, ours = (
        list(inspect.signature(getattr(kind, name)).parameters.values())
        for kind in (TorchWriter, SummaryWriter)
    )
    assert [(one.name, one.kind, one.default) for one in ours[: len(theirs)]] == [
        (one.name, one.kind, one.default) for one in theirs
    ]
    assert all(extra.default is not extra.empty for extra in ours[len(theirs) :])


def test_scalars(both):
    def script(writer):
        writer.add_scalar("no step", 0.1)
        writer.add_scalar("float step", torch.tensor([[2.0]], requires_grad=True), 3.0)
        writer.add_scalar("tensor step", np.float16(3), torch.tensor(4), WALLTIME)
        writer.add_scalar("new", True, np.int32(5), new_style=True)
        writer.add_scalar("ignored precision", "0.25", 6, double_precision=True)
        writer.add_scalars("a/b", {"x": 1, "y/z é": random(1)}, 7, WALLTIME)
        writer.close()
        writer.add_scalar("reopened", -1, 8)

    assert_same_values(both(script), 8)


@pytest.mark.parametrize("max_bins", [None, 4, 7])
@pytest.mark.parametrize("bins", ["tensorflow", "auto", "fd", 10, [-9, -1, 0, 0.1, 1, 20, 30]])
def test_histograms(both, bins, max_bins):
    def script(writer):
        writer.add_histogram("spread", random(50, 20) * 9 - 3, 1, bins, WALLTIME, max_bins)
        writer.add_histogram("constant", np.zeros(5, int), bins=bins, max_bins=max_bins)
        writer.add_histogram_raw("raw", 0, 3.0, 4, random(1)[0], 9, [1, 2, 3], [1, 0, 3], 2)

    assert_same_values(both(script), 3)


def test_images(both):
    def script(writer):
        writer.add_image("chw", random(3, 8, 10), 1, WALLTIME)
        writer.add_image("tie", random(3, 10, 3))
        writer.add_image("hwc", (random(8, 10, 4) * 255).byte().numpy(), 1, dataformats="HWC")
        writer.add_image("wh", random(8, 10).double(), 1, dataformats="WH")
        writer.add_image("mask", (random(1, 8, 10) > 0.5).long(), 1)
        writer.add_image("bool", random(1, 8, 10) > 0.5, 1)
        writer.add_image("batch", random(2, 3, 8, 10), 1, dataformats="NCHW")
        writer.add_images("grid", random(11, 3, 8, 10), 1)
        writer.add_images("grey grid", random(3, 8, 10, 1), 1, WALLTIME, "NHWC")
        writer.add_images("single", random(3, 8, 10), 1, dataformats="CHW")
        writer.add_image_with_boxes("no boxes", random(3, 8, 10), torch.empty(0, 4), 1)

    assert_same_values(both(script), 11)


@pytest.mark.parametrize("rescale", [1, 2])
def test_boxes(both, rescale):
    boxes = torch.tensor([[10, 10, 50, 40], [60.0, 20, 90, 70]])
    ((theirs, ours),) = both(
        lambda writer: writer.add_image_with_boxes(
            "boxes", torch.zeros(3, 80, 100), boxes, 1, rescale=rescale, labels=["cat", "dog"]
        )
    )
    theirs, ours = (pixels(value)[..., 0] > 127 for value in (theirs, ours))
    assert ours.shape == theirs.shape == (80 * rescale, 100 * rescale)
    for one, other in [(theirs, ours), (ours, theirs)]:
        near = torch.max_pool2d(torch.tensor(other)[None].float(), 6 * rescale + 1, 1, 3 * rescale)
        assert one.any()
        assert near[0].numpy()[one].all()


def test_figures(both):
    def figure(slope):
        pyplot.figure(figsize=(2, 1.5)).gca().plot([0, slope])
        return pyplot.gcf()

    def script(writer):
        writer.add_figure("one", figure(1), 1)
        writer.add_figure("list", [figure(1), figure(-1)], 1, walltime=WALLTIME)
        assert pyplot.get_fignums() == []
        writer.add_figure("kept", figure(2), 1, close=False)
        assert len(pyplot.get_fignums()) == 1
        pyplot.close()

    assert_same_values(both(script), 3)


@pytest.mark.parametrize("clips", range(1, 10))
def test_video_has_pytorchs_grid(tmp_path, clips):
    # PyTorch's own GIF needs moviepy, so this compares with the frames that it would encode.
    from torch.utils.tensorboard._utils import _prepare_video

    from tests.summaries.gifs import play

    video = (random(clips, 2, 3, 3, 4) * 255).byte()
    with SummaryWriter(tmp_path) as writer:
        writer.add_video("video", video)
    frames, durations = play(next(read_values(tmp_path)).value)
    np.testing.assert_array_equal(frames, np.rint(_prepare_video(video.numpy()) * 255))
    assert durations == [250, 250]


def test_audio_text_and_tensors(both):
    def script(writer):
        writer.add_audio("audio", random(1, 100) * 2 - 1, 1)
        writer.add_audio("rate", random(100).numpy(), 1, 8000, WALLTIME)
        writer.add_text("text", "**é**\nb")
        writer.add_text("timed", "", 2, WALLTIME)
        writer.add_tensor("tensor", random(2, 3), 3, WALLTIME)
        writer.add_tensor("integers", torch.arange(3))

    assert_same_values(both(script), 6)


def test_pr_curves(both):
    scores = random(500)
    labels = scores.flip(0) < scores

    def script(writer):
        writer.add_pr_curve("default", labels, scores)
        writer.add_pr_curve("options", labels.int(), scores, 1, 11, scores.numpy(), WALLTIME)
        writer.add_pr_curve_raw("raw", *random(6, 5).numpy(), 2, 5)

    pairs = both(script)
    assert_same_values(pairs, 3)
    assert all(ours.metadata.plugin_data == theirs.metadata.plugin_data for theirs, ours in pairs)


def test_layouts(both):
    def script(writer):
        charts = {"lines": ["Multiline", ["a", "b/.*"]], "band": ["Margin", ["a", "b", "c"]]}
        writer.add_custom_scalars({"One": charts, "Two": {}})
        writer.add_custom_scalars_multilinechart(["a", "b"])
        writer.add_custom_scalars_marginchart(["a", "b", "c"], "Category", "Title")

    assert_same_values(both(script), 3)


def test_meshes(both):
    def script(writer):
        colors, faces = (random(2, 4, 3) * 255).int(), torch.tensor([[[0, 1, 2]], [[1, 2, 3]]])
        writer.add_mesh(
            "solid", random(2, 4, 3), colors, faces, {"camera": {"fov": 9}}, 1, WALLTIME
        )
        writer.add_mesh("cloud", random(1, 4, 3))

    pairs = both(script)
    assert_same_values(pairs, 4)
    for pair in pairs:
        theirs, ours = (MeshPluginData.FromString(one.metadata.plugin_data.content) for one in pair)
        assert ours == theirs


def test_hparams_with_domains(both):
    domains = {"lr": [0.1, 0.5], "name": ["a", "b"]}
    *messages, metric = both(
        lambda writer: writer.add_hparams(
            {"lr": 0.5, "name": "a", "size": torch.tensor([3.0])}, {"best": 1}, domains, "trial", 4
        )
    )
    assert_same_values([metric], 1)
    assert len(messages) == 3
    for pair in messages:
        theirs, ours = (
            HParamsPluginData.FromString(one.metadata.plugin_data.content) for one in pair
        )
        if ours.HasField("session_start_info"):
            ours.session_start_info.ClearField("start_time_secs")
        assert ours == theirs


def test_hparams_without_domains_differ_only_by_the_experiment(tmp_path):
    found = []
    for name, kind in [("theirs", TorchWriter), ("ours", SummaryWriter)]:
        with kind(tmp_path / name) as writer:
            writer.add_hparams({"lr": 0.5}, {"best": 1})
        (run,) = {run for (run, *_), _ in load(tmp_path / name)}
        assert float(run) > WALLTIME
        found.append([tag for (_, tag, *_), _ in load(tmp_path / name)])
    assert found[0] == ["_hparams_/experiment", *found[1]]


def test_embeddings(both, tmp_path):
    def script(writer):
        writer.add_embedding(random(5, 3))
        writer.add_embedding(random(5, 3), list("abcde"), random(5, 1, 4, 4), 7, "a/b 5%\\")
        writer.add_embedding(
            random(2, 3), [["a", 1], ["b", 2]], metadata_header=["x", "y"], tag="t"
        )

    both(script)
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    config, our_config = (
        text_format.Parse((run / "projector_config.pbtxt").read_text(), ProjectorConfig())
        for run in (theirs, ours)
    )
    assert (our_config, len(config.embeddings)) == (config, 3)
    for entry in config.embeddings:
        vectors = [np.loadtxt(run / entry.tensor_path, np.float32) for run in (theirs, ours)]
        np.testing.assert_array_equal(*vectors)
        if path := entry.metadata_path:
            assert (ours / path).read_bytes() == (theirs / path).read_bytes()
        if path := entry.sprite.image_path:
            sheets = [
                np.asarray(Image.open(run / path).convert("RGB"), int) for run in (theirs, ours)
            ]
            np.testing.assert_allclose(*sheets, atol=1)


def test_a_graph_that_cannot_be_made_warns(tmp_path):
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "empty", [], [])), tmp_path / "e")
    with SummaryWriter(tmp_path) as writer:
        with pytest.warns(AsynclogWarning, match="cannot be multiplied"):
            writer.add_graph(torch.nn.Linear(3, 2), random(1, 5))
        with pytest.warns(AsynclogWarning, match="FileNotFoundError"):
            writer.add_onnx_graph(str(tmp_path / "missing.onnx"))
        with pytest.warns(AsynclogWarning, match="has no nodes"):  # so the file was read
            writer.add_onnx_graph(onnx_model_file=str(tmp_path / "e"))


def test_graphs(both, tmp_path):
    helper, floats = onnx.helper, onnx.TensorProto.FLOAT
    ends = [[helper.make_tensor_value_info(name, floats, [1, 3])] for name in "xy"]
    relu = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", *ends)
    onnx.save(helper.make_model(relu), tmp_path / "relu.onnx")

    def script(writer):
        writer.add_graph(torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU()), random(1, 3))
        writer.add_onnx_graph(str(tmp_path / "relu.onnx"))

    both(script)
    theirs, ours = (
        [
            [
                (node.op, len(node.input), sorted(node.attr))
                for node in GraphDef.FromString(graph.value).node
            ]
            for graph in read_values(tmp_path / name, kinds=["graph"])
        ]
        for name in ("theirs", "ours")
    )
    assert (ours, len(ours)) == (theirs, 2)
    assert "aten::linear" in str(ours[0])


def test_where_pytorch_is_wrong(tmp_path):
    found = {}
    for name, kind in [("theirs", TorchWriter), ("ours", SummaryWriter)]:
        with kind(tmp_path / name) as writer:
            writer.add_scalar("bfloat16", torch.tensor(2.0**20, dtype=torch.bfloat16))
            writer.add_image("int64", torch.tensor([[0, 10, 128]]), dataformats="HW")
            writer.add_audio("int16", torch.tensor([0, 100, -20000], dtype=torch.int16))
        scalar, image, audio = (value for _, value in load(tmp_path / name))
        found[name] = scalar.simple_value, pixels(image)[0, :, 0].tolist(), samples(audio).tolist()
    assert found == {
        "theirs": (np.inf, [0, 255, 255], [0, 32767, -32767]),
        "ours": (2**20, [0, 10, 128], [0, 100, -20000]),
    }


def test_tensorboardx_calls(both):
    def script(writer):
        writer.add_scalar("a", random(1), 1, display_name="A", summary_description="About a")
        writer.add_histogram("h", random(99), 1, bins="auto")
        writer.add_image("i", random(3, 8, 10), 1)
        writer.add_images("list", list(random(3, 8, 10, 3)), 1, dataformats="HWC")
        writer.add_text("t", "text", 1)
        writer.add_pr_curve("pr", random(50) > 0.4, random(50).flip(0), 1)

    pairs = both(script, tensorboardX.SummaryWriter)
    assert_same_values(pairs, 6)
    assert {(one.metadata.display_name, one.metadata.summary_description) for one in pairs[0]} == {
        ("A", "About a")
    }


def test_tensorboardx_json_export(tmp_path):
    exported = []
    for kind in (SummaryWriter, tensorboardX.SummaryWriter):
        with kind(logdir=str(tmp_path)) as writer:
            writer.add_scalars("data/group", {"a": 1, "b": 0.5}, 3, WALLTIME)
            writer.export_scalars_to_json(tmp_path / "all.json")
        exported.append(json.loads((tmp_path / "all.json").read_text()))
    assert (exported[0], len(exported[0])) == (exported[1], 2)
