"""A log with something for every dashboard, and awkward text wherever a user supplies text."""

import re

import numpy as np

from asynclog import EventWriter, SummaryWriter
from asynclog.proto import GraphDef

TYPED = "__b__ *a* `code` | pipe <b>bold</b> &amp; [x](y) $x$ \\*\n\n    indented\n```\n# end"
ROWS = [
    ["What is 2 | 2?", TYPED, 0.5],
    ["<script>alert(1)</script>", "A long completion that has to wrap. " * 8, -0.123456789],
]
COLUMNS = ["prompt", "**completion**", "reward"]
HPARAMS = {
    "first": {"optimizer": {"lr": 0.01, "name": "adam"}, "amp": True},
    "second": {"optimizer": {"lr": 0.1}, "layers": [64, 64], "clip": float("inf")},
}
VERTICES = np.array([[1, 1, 1], [-1, -1, 1], [1, -1, -1], [-1, 1, -1]], np.float32)
FACES = np.array([[0, 2, 3], [0, 3, 1], [0, 1, 2], [1, 3, 2]], np.int32)
COLORS = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 0, 255]], np.uint8)
EMBEDDING_TAG = 'words & "more" #1+2/../%41é'
VECTORS = np.random.default_rng(0).normal(size=(40, 5)).astype(np.float32)
LABELS = ["tab\there", "line\nbreak", "", *(f"word {index}" for index in range(37))]
STEPS = range(10)


def write(logdir):
    for run, config in HPARAMS.items():
        with EventWriter(logdir / run) as writer:
            writer.write_hparams(config)
            for step in STEPS:
                loss = 8 - step / 2 if run == "first" else 9 - step
                band = {"loss_low": loss - 1, "loss_high": loss + 1}
                writer.write_scalars(step, {"loss": loss, **band, "acc [top-1]": step / 16})
            if run == "first":
                _write_media(writer)
                _write_structures(writer)
    with SummaryWriter(logdir / "drop-in") as writer:
        for step in STEPS:
            writer.add_histogram("bias", VECTORS + step, step)
            writer.add_scalar("described", step, step, summary_description="A note")
        writer.add_hparams({"dropout": 0.25}, {"best": 0.5}, run_name="trial")


def _write_media(writer):
    random = np.random.default_rng(1)
    y, x = np.mgrid[:64, :96]
    frames = [np.dstack([x / 96, y / 64, abs(x - 12 * time) < 6]) for time in range(8)]
    for step in STEPS:
        writer.write_histogram("weights", step, random.normal(step, 1, 1000))
    writer.write_image("picture", 3, frames[2])
    writer.write_video("rollout", 3, frames, fps=10)
    writer.write_audio("tone", 3, np.sin(np.arange(8000) / 4) / 2, sample_rate=8000)
    writer.write_text("notes/markdown", 3, "Some **bold** é")
    writer.write_text("notes/typed", 3, TYPED + "\ttab", markdown=False)
    writer.write_text("notes/wide", 3, "A long line that has no break. " * 12, markdown=False)
    writer.write_table("notes/table", 3, ROWS, columns=COLUMNS)
    writer.write_tensor("raw", 3, np.eye(2))


def _write_structures(writer):
    random = np.random.default_rng(2)
    labels = np.arange(1000) % 2
    writer.write_pr_curve("pr", 3, labels, np.clip(random.normal(0.35 + labels * 0.3, 0.2), 0, 1))
    writer.write_mesh("solid", 3, VERTICES, faces=FACES, colors=COLORS)
    cloud = random.uniform(size=(2000, 3))
    writer.write_mesh("cloud", 3, cloud, colors=cloud)
    thumbnails = random.uniform(size=(40, 1, 1, 3)) * np.ones((40, 8, 12, 3))
    writer.write_embedding(EMBEDDING_TAG, 3, VECTORS, labels=LABELS, images=thumbnails)
    writer.write_layout({"Stale": {"replaced": ["loss"]}})
    band = {"value": "loss", "lower": "loss_low", "upper": "loss_high"}
    lines = ["loss", "acc [top-1]", re.compile("loss_h.*")]
    writer.write_layout({"Training": {"lines": lines, "band": band}})
    nodes = [
        {"name": "pixels", "op": "Placeholder"},
        {"name": "encoder/dense", "op": "MatMul", "input": ["pixels"]},
        {"name": "encoder/relu", "op": "Relu", "input": ["encoder/dense"]},
        {"name": "logits", "op": "Identity", "input": ["encoder/relu"]},
    ]
    writer.write_graph(GraphDef(node=nodes))
