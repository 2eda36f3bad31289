"""Tensors, figures and data frames of the real libraries, given to the structured kinds."""

import numpy as np
import pandas as pd
import polars as pl
import pydantic
import pytest
import torch
from matplotlib.figure import Figure

from asynclog import EventWriter, read_values
from tests.summaries.gifs import play


@pytest.fixture
def writer(tmp_path):
    with EventWriter(tmp_path) as writer:
        yield writer


def values(writer):
    return [value.value for value in read_values(writer.path.parent)]


@pytest.mark.parametrize("library", [pd, pl])
def test_data_frames_as_tables_and_labels(writer, library):
    frame = library.DataFrame({"the prompt": ["a", "b"], "n": [1, 2], "reward": [0.5, 1.0]})
    writer.write_table("all", 0, frame)
    writer.write_table("some", 0, frame, columns=["n"])
    writer.write_embedding("table", 0, np.eye(2), labels=frame, columns=["n", "the prompt"])
    writer.write_embedding("series", 0, np.eye(2), labels=frame["n"])
    assert values(writer) == [
        [["the prompt", "n", "reward"], ["a", "1", "0.5"], ["b", "2", "1.0"]],
        [["n"], ["1"], ["2"]],
    ]
    labels = [file.read_text() for file in sorted(writer.path.parent.rglob("metadata.tsv"))]
    assert labels == ["1\n2\n", "n\tthe prompt\n1\ta\n2\tb\n"]


def test_tensors_as_cells(writer):
    rewards = torch.tensor([0.5, 2], dtype=torch.bfloat16, requires_grad=True)
    writer.write_table("table", 0, {"column": rewards, "cells": list(rewards)})
    assert values(writer) == [[["column", "cells"], ["0.5", "0.5"], ["2.0", "2.0"]]]


def test_configs_of_other_libraries(writer):
    class Settings(pydantic.BaseModel):
        depth: int = 2

    config = {
        "model": Settings(),
        "dtype": torch.bfloat16,
        "device": torch.device("cpu"),
        "lr": torch.tensor(0.1),
        "activation": torch.nn.ReLU,
    }
    writer.write_hparams(config)
    (found,) = values(writer)
    assert found == {
        "model/depth": 2,
        "dtype": "torch.bfloat16",
        "device": "cpu",
        "lr": 0.1,
        "activation": "ReLU",
    }


def test_a_figure_is_drawn_at_the_call(writer):
    figure = Figure((1, 0.5), 40)

    def frames():
        for colour in ("red", "blue"):
            figure.set_facecolor(colour)
            yield figure

    writer.nowait.write_video("video", 0, frames(), fps=1)
    writer.nowait.write_image("image", 0, figure)
    figure.set_facecolor("green")
    writer.flush()
    video, image = values(writer)
    assert play(video)[0][:, 0, 0].tolist() == [[255, 0, 0], [0, 0, 255]]
    np.testing.assert_array_equal(image.to_array(), np.full((20, 40, 4), [0, 0, 255, 255]))
