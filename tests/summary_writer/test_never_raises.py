"""Whatever a value does, `SummaryWriter` warns, in its own terms, and writes the rest."""

import inspect
import re
import time
import warnings
from collections import UserDict

import numpy as np
import pytest

from asynclog import AsynclogWarning, SummaryWriter, read_scalars, read_values
from asynclog.tfrecord import RecordReader


class Unreadable:
    def _fail(self, *_):
        raise KeyError("not set")

    __array__ = __bool__ = __eq__ = __float__ = __format__ = __getattr__ = __hash__ = _fail
    __index__ = __iter__ = __len__ = __repr__ = __str__ = _fail


class Lazy(UserDict):
    """A config with a mandatory value that was never given, as OmegaConf's can be."""

    def __getitem__(self, key):
        if (value := self.data[key]) == "???":
            raise LookupError(f"{key} is missing")
        return value


IMAGE = np.zeros((3, 8, 8))
CALLS = {
    "add_audio": ("a", [0.5, 0]),
    "add_custom_scalars": ({"c": {"t": ["Multiline", ["a"]]}},),
    "add_custom_scalars_marginchart": (["a", "b", "c"],),
    "add_custom_scalars_multilinechart": (["a"],),
    "add_embedding": (np.eye(2),),
    "add_figure": ("a", np.zeros((8, 8, 3))),
    "add_histogram": ("a", [1, 2]),
    "add_histogram_raw": ("a", 0, 1, 1, 1, 1, [1], [1]),
    "add_hparams": ({"lr": 1}, {"m": 1}),
    "add_image": ("a", IMAGE),
    "add_image_with_boxes": ("a", IMAGE, [[1, 1, 4, 4]]),
    "add_images": ("a", IMAGE[None]),
    "add_mesh": ("a", np.eye(3)),
    "add_pr_curve": ("a", [0, 1], [0.2, 0.7]),
    "add_pr_curve_raw": ("a", *[[1, 1]] * 6),
    "add_scalar": ("a", 1, 0),
    "add_scalars": ("a", {"k": 1}),
    "add_tensor": ("a", [1]),
    "add_text": ("a", "text"),
    "add_video": ("a", IMAGE[None, None]),
}


def odd_values():
    yield from (Unreadable(), [Unreadable()], {"k": Unreadable()}, Lazy(k="???"), {10**5000: 1})
    yield from (10**5000, [10**5000], "a\0b", "\ud800", "x" * 300, "x/" * 3000, None, -1, np.nan)
    yield from (np.zeros((2, 2)), np.full((8, 8, 3), 9.0), IMAGE + 9, IMAGE[None] + 9)
    yield from ([np.zeros((3, 3, 3))], IMAGE[None, None] + 9, np.zeros((2, 8, 8, 8)))


def test_every_method_is_tried():
    methods = {name for name in dir(SummaryWriter) if name.startswith("add_")}
    assert methods - set(CALLS) == {"add_graph", "add_onnx_graph"}  # these need torch: see peers


@pytest.mark.parametrize("name", CALLS)
def test_no_argument_raises_and_warnings_name_only_arguments(tmp_path, name):
    with warnings.catch_warnings(record=True) as seen, SummaryWriter(tmp_path) as writer:
        warnings.simplefilter("always")
        method = getattr(writer, name)
        signature = inspect.signature(method)
        for parameter in signature.parameters:
            for value in odd_values():
                method(**signature.bind(*CALLS[name]).arguments | {parameter: value})
        writer.add_scalar("after", 1, 0)
    said = " ".join(str(one.message) for one in seen if one.category is AsynclogWarning)
    assert said and "write_" not in said
    assert set(re.findall(r"\b(?<!-)(\w+)=", said)) <= {*signature.parameters, "shape", "dtype"}
    assert read_scalars(tmp_path, tags="after")["."]["after"].values.tolist() == [1]


def test_a_channel_last_image_is_told_of_dataformats(tmp_path):
    with SummaryWriter(tmp_path) as writer, pytest.warns(match="dataformats='CHW' gives 20"):
        writer.add_image("a", np.zeros((20, 30, 3)))


def test_an_unknown_keyword_names_the_public_class(tmp_path):
    with pytest.raises(TypeError, match=r"^SummaryWriter\.__init__"):
        SummaryWriter(tmp_path, unknown=1)
    with SummaryWriter(tmp_path) as writer:
        for name in [*CALLS, "add_graph", "add_onnx_graph"]:
            with pytest.raises(TypeError, match=rf"^SummaryWriter\.{name}\("):
                getattr(writer, name)(unknown=1)


def test_only_the_bad_entries_are_left_out(tmp_path):
    config = Lazy(a="???", huge=10**5000, nested={"b": Lazy(c="???", d=2)}, lr=0.5)
    config["nested"]["again"] = config["nested"]
    with SummaryWriter(tmp_path) as writer, pytest.warns(AsynclogWarning) as seen:
        writer.add_hparams(config, Lazy(bad="???", good=1), Unreadable(), run_name="a\0b")
        writer.add_scalars("s", Lazy(bad="???", good=2))
    said = " ".join(str(one.message) for one in seen)
    for name in ("'a'", "'huge'", "'nested/b/c'", "'nested/again'", "'bad'", "run_name", "domain"):
        assert name in said
    assert next(read_values(tmp_path, kinds=["hparams"])).value == {"nested/b/d": 2, "lr": 0.5}
    assert {run: list(tags) for run, tags in read_scalars(tmp_path).items() if tags} == {
        "a%00b": ["good"],
        "s_good": ["s"],
    }


@pytest.mark.parametrize("between", ["nothing", "close", "another writer"])
def test_a_final_metric_ends_its_curve(tmp_path, between):
    writer = SummaryWriter(tmp_path)
    for step in range(3):
        writer.add_scalar("loss[0]", 10 + step, 5 * step)
    if between != "nothing":
        writer.close()
    with SummaryWriter(tmp_path) if between == "another writer" else writer as writer:
        writer.add_hparams({"lr": 0.1}, {"loss[0]": 13, "new": 1}, run_name=".")
    curves = read_scalars(tmp_path)["."]
    assert curves["loss[0]"].values.tolist() == [10, 11, 12, 13]
    assert (curves["loss[0]"].steps[-1], curves["new"].steps.tolist()) == (11, [0])


def test_a_coarse_clock_merges_no_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1.7e9)
    with SummaryWriter(tmp_path) as writer:
        for trial in range(20):
            writer.add_hparams({"trial": trial}, {"score": trial})
    assert len({value.run for value in read_values(tmp_path, kinds=["hparams"])}) == 20


def test_positional_arguments_in_tensorboardxs_order(tmp_path):
    with SummaryWriter(tmp_path / "positions") as writer:
        writer.add_scalar("a", 0.1, 1, 1e9, "The name", "The description")
        writer.add_image_with_boxes("b", np.ones((30, 40)), [[1, 1, 25, 25]], 1, 1e9, "HW", ["x"])
        writer.add_hparams({"lr": 1}, {"m": 2}, "trial", 7)
    with SummaryWriter(tmp_path / "keywords") as writer:
        texts = {"display_name": "The name", "summary_description": "The description"}
        writer.add_scalar("a", 0.1, 1, 1e9, **texts)
        writer.add_image_with_boxes(
            "b", np.ones((30, 40)), [[1, 1, 25, 25]], 1, 1e9, dataformats="HW", labels=["x"]
        )
    ours, expected = (
        list(RecordReader(next((tmp_path / run).glob("events*"))))[1:]
        for run in ("positions", "keywords")
    )
    assert ours == expected and len(ours) == 2 and b"The description" in ours[0]
    assert read_scalars(tmp_path / "positions")["trial"]["m"].steps.tolist() == [7]
