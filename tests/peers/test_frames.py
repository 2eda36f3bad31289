"""Data frames and bfloat16 tensors, whose snapshots are only converted on the writer's thread."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from matplotlib.figure import Figure

from asynclog import EventWriter, read_values
from tests.support.logs import values_of

COLUMNS = {
    "float32": lambda: pd.Series([0.1, np.nan], dtype="float32"),
    "integers": lambda: pd.Series([1, 2], index=[1, 0]),
    "nullable": lambda: pd.Series([0.1, None], dtype="Float32"),
    "strings": lambda: pd.Series(["a", None]),
    "objects": lambda: pd.Series([[1], 2.5]),
    "categories": lambda: pd.Series(pd.Categorical([1, None])),
    "dates": lambda: pd.Series(pd.date_range("2020", periods=2, tz="Europe/Paris")),
    "polars float32": lambda: pl.Series([0.1, 0.2], dtype=pl.Float32),
    "polars nulls": lambda: pl.Series([1, None]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_frame_is_written_as_it_was_at_the_call(tmp_path, name):
    column = COLUMNS[name]()
    expected = [["a"], *(["" if cell is None else str(cell)] for cell in column)]
    frame = column.to_frame("a")
    with EventWriter(tmp_path, auto_flush=False, flush_interval=3600) as writer:
        writer.write_table("table", 0, frame)
        cells = getattr(frame, "iloc", frame)
        cells[0, 0] = cells[1, 0]
    assert next(read_values(tmp_path)).value == expected


def test_polars_may_share_the_memory_of_an_array(tmp_path):
    array = np.array([1.0, 2.0])
    with EventWriter(tmp_path, auto_flush=False, flush_interval=3600) as writer:
        writer.write_table("table", 0, pl.DataFrame({"a": array}))
        array[:] = 0
    assert next(read_values(tmp_path)).value == [["a"], ["1.0"], ["2.0"]]


def test_bfloat16_weights_are_written_as_they_were_at_the_call(tmp_path):
    weights = torch.tensor([[-1.5, 2.0**100]], dtype=torch.bfloat16)
    with EventWriter(tmp_path, auto_flush=False, flush_interval=3600) as writer:
        writer.write_histogram("histogram", 0, weights)
        writer.write_embedding("embedding", 0, weights)
        weights.zero_()
    histogram = values_of(tmp_path)[0].histo
    assert (histogram.min, histogram.max) == (-1.5, 2.0**100)
    assert (tmp_path / "00000/embedding/tensors.tsv").read_text() == "-1.5\t1.2676506e+30\n"


def test_log_places_frames_figures_and_tensors(tmp_path):
    loss = torch.ones(1, requires_grad=True) * 2
    values = {"pandas": pd.DataFrame({"a": [1]}), "polars": pl.DataFrame({"a": [1]})}
    values |= {"series": pd.Series([1, 2]), "figure": Figure(), "loss": loss}
    values |= {"weights": torch.ones(3, dtype=torch.bfloat16), "losses": [loss, loss]}
    with EventWriter(tmp_path) as writer:
        writer.log(0, values)
    assert {value.tag: value.kind for value in read_values(tmp_path)} == {
        **dict.fromkeys(["pandas", "polars"], "text"),
        **dict.fromkeys(["series", "weights", "losses"], "histogram"),
        "figure": "image",
        "loss": "scalar",
    }
