import pandas as pd
import polars as pl

from asynclog import EventWriter, compare_runs, runs_table


def test_pandas_and_polars_take_the_table_as_it_is(tmp_path):
    configs = [
        {"rate": 1, "layers": [8, 8], "decay": None, "clip": "auto", "amp": True, "seed": 2**63},
        {"rate": 0.5, "layers": ["wide"], "decay": 0.1, "clip": 1, "amp": False, "seed": 0},
        {"rate": 0.5, "extra": 3},
    ]
    for number, config in enumerate(configs):
        with EventWriter(tmp_path / str(number)) as writer:
            writer.write_hparams(config)
            writer.write_scalars(0, {"loss": number, f"only_{number}": 1})
    table = runs_table(compare_runs(tmp_path))
    assert pd.DataFrame(table).groupby("rate")["loss"].mean().to_dict() == {0.5: 1.5, 1: 0}
    assert pd.DataFrame(table).groupby("layers").size().to_dict() == {"[8, 8]": 1, "['wide']": 1}
    frame = pl.DataFrame(table)
    assert frame.to_dict(as_series=False) == table
    assert [frame[name].dtype for name in ("rate", "amp", "extra")] == [
        pl.Float64,
        pl.Boolean,
        pl.Int64,
    ]
