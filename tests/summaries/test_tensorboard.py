"""Every dashboard's data, as a real TensorBoard serves it."""

import html
import io
import json
import re

import numpy as np
import pytest
from PIL import Image

from tests.summaries import showcase
from tests.support.tensorboard import LOADERS, TensorBoard


@pytest.mark.parametrize("loader", LOADERS)
def test_every_dashboard_gets_its_data(tmp_path, loader):
    # One test, so that parallel workers do not each start a server.
    showcase.write(tmp_path)
    with TensorBoard(tmp_path, loader) as board:
        check_scalars_and_histograms(board)
        check_media(board)
        check_text(board)
        check_hparams(board)
        check_pr_curve(board)
        check_mesh(board)
        check_layout(board)
        check_graph(board)
        check_embedding(board)


def check_scalars_and_histograms(board):
    board.expect_scalars("second", "loss", [(step, 9 - step) for step in showcase.STEPS])
    board.expect_scalars("drop-in", "described", [(step, step) for step in showcase.STEPS])
    assert "A note" in board.json("scalars/tags")["drop-in"]["described"]["description"]
    for run, tag, count in [("first", "weights", 1000), ("drop-in", "bias", 200)]:
        rows = board.json("histograms/histograms", lambda rows: len(rows) == 10, run=run, tag=tag)
        assert [sum(bucket[2] for bucket in buckets) for *_, buckets in rows] == [count] * 10
        *_, (_, step, percentiles) = board.json("distributions/distributions", run=run, tag=tag)
        assert dict(percentiles)[5000] == pytest.approx(step, abs=0.2)


def check_media(board):
    for tag, format, frames in [("picture", "PNG", 1), ("rollout", "GIF", 8)]:
        (entry,) = board.json("images/images", run="first", tag=tag, sample=0)
        image = Image.open(io.BytesIO(board.fetch(f"images/individualImage?{entry['query']}")))
        assert (image.format, image.size, image.n_frames) == (format, (96, 64), frames)
    (entry,) = board.json("audio/audio", run="first", tag="tone", sample=0)
    assert len(board.fetch(f"audio/individualAudio?{entry['query']}")) == 44 + 2 * 8000


def check_text(board):
    def page(tag, markdown="true"):
        (entry,) = board.json("text/text", run="first", tag=f"notes/{tag}", markdown=markdown)
        return entry["text"]

    assert page("markdown") == "<p>Some <strong>bold</strong> é</p>"
    for markdown in ("true", "false"):
        assert visible(page("typed", markdown)) == showcase.TYPED + "\ttab"
        cells = re.findall(r"<td>(.*?)</td>", page("table", markdown), re.DOTALL)
        expected = [str(cell) for row in [showcase.COLUMNS, *showcase.ROWS] for cell in row]
        assert [visible(cell) for cell in cells] == expected


def visible(markup):
    text = re.sub(r"<[^>]*>", "", markup.replace("<br>", "\n"))
    return html.unescape(text).replace("\xa0", " ")


def check_hparams(board):
    request = json.dumps({"allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS"], "sliceSize": 9})
    groups = board.json(
        "hparams/session_groups",
        lambda answer: sum(bool(row["metricValues"]) for row in answer["sessionGroups"]) == 3,
        request=request,
    )["sessionGroups"]
    assert {group["name"]: group["hparams"] for group in groups} == {
        "drop-in/trial": {"dropout": 0.25},
        "first": {"optimizer/lr": 0.01, "optimizer/name": "adam", "amp": True},
        "second": {"optimizer/lr": 0.1, "layers": "[64, 64]", "clip": "inf"},
    }
    metrics = {
        (group["name"], metric["name"]["tag"]): metric["value"]
        for group in groups
        for metric in group["metricValues"]
    }
    assert (metrics["first", "loss"], metrics["drop-in/trial", "best"]) == (3.5, 0.5)
    columns = {
        info["name"] for info in board.json("hparams/experiment", request="{}")["hparamInfos"]
    }
    assert columns == {name for group in groups for name in group["hparams"]}


def check_pr_curve(board):
    (curve,) = board.json("pr_curves/pr_curves", run="first", tag="pr")["first"]
    assert curve["thresholds"] == pytest.approx(np.linspace(0, 1, 201))
    assert (curve["true_positives"][0], curve["precision"][0], curve["recall"][0]) == (500, 0.5, 1)


def check_mesh(board):
    parts = board.json("mesh/meshes", lambda parts: len(parts) == 3, run="first", tag="solid")
    assert {part["components"] for part in parts} == {14}
    arrays = {"VERTEX": showcase.VERTICES, "FACE": showcase.FACES, "COLOR": showcase.COLORS}
    for name, array in arrays.items():
        data = board.fetch("mesh/data", run="first", tag="solid", content_type=name, step=3)
        assert data == array.tobytes()


def check_layout(board):
    (category,) = board.json("custom_scalars/layout", lambda it: "Training" in str(it))["category"]
    lines, band = category["chart"]
    drawn = [
        list(board.json("custom_scalars/scalars", run="first", tag=pattern)["tag_to_events"])
        for pattern in lines["multiline"]["tag"]
    ]
    assert drawn == [["loss"], ["acc [top-1]"], ["loss_high"]]
    assert band["margin"]["series"] == [
        {"value": "loss", "lower": "loss_low", "upper": "loss_high"}
    ]


def check_graph(board):
    assert board.json("graphs/info")["first"]["run_graph"]
    assert b'input: "encoder/relu"' in board.fetch("graphs/graph", run="first")


def check_embedding(board):
    assert board.json("projector/runs") == ["first"]
    (entry,) = board.json("projector/info", run="first")["embeddings"]
    assert entry["sprite"]["singleImageDim"] == [12, 8]
    query = {"run": "first", "name": entry["tensorName"]}
    assert board.fetch("projector/tensor", **query) == showcase.VECTORS.tobytes()
    labels = board.fetch("projector/metadata", **query).decode().splitlines()
    assert labels == ["tab here", "line break", "(blank)", *showcase.LABELS[3:]]
    sprite = Image.open(io.BytesIO(board.fetch("projector/sprite_image", **query)))
    assert sprite.size == (7 * 12, 7 * 8)
