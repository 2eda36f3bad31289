"""The readers give what TensorBoard's default loader shows."""

import shutil

import numpy as np
import pytest

from asynclog import EventWriter, read_hparams, read_scalars, read_values
from tests.reading.logs import NAME, event, image_value, png, points, purge, write, write_history
from tests.release.test_stored_data import FOLDERS
from tests.support.tensorboard import TensorBoard

pytestmark = pytest.mark.slow

CONFIG = {"decay": 0.0, "schedule": None, "sizes": [8, 8]}


@pytest.fixture(scope="module")
def logdir(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("logs")
    for seed in range(30):
        write_history(logdir / f"history {seed}", seed)
    for folder in FOLDERS:
        shutil.copytree(folder / "run", logdir / folder.name)
    for number, step in enumerate([0, 1, 1, 3, 2, 4, 4]):
        image = event(step, image_value("x", png(np.full((1, 1), number))))
        write(logdir / "images", image, purge(1), name=f"{NAME}.{number // 3}")
    with EventWriter(logdir / "config") as writer:
        writer.write_hparams(CONFIG)
    return logdir


@pytest.fixture(scope="module")
def board(logdir):
    with TensorBoard(logdir, "rust") as board:
        yield board


def test_scalars_of_random_histories_and_of_each_release(logdir, board):
    log = {run: curves for run, curves in read_scalars(logdir).items() if curves}
    assert len(log) >= 30 + len(FOLDERS)
    ours = {run: set(curves) for run, curves in log.items()}
    board.json("scalars/tags", lambda tags: {r: set(t) for r, t in tags.items() if t} == ours)
    for run, curves in log.items():
        for tag, curve in curves.items():
            board.expect_scalars(run, tag, points(curve))


def test_images(logdir, board):
    ours = list(read_values(logdir / "images", as_written=False))
    steps = [value.step for value in ours]
    query = {"run": "images", "tag": "x", "sample": 0}
    rows = board.json("images/images", lambda rows: [row["step"] for row in rows] == steps, **query)
    shown = [board.fetch("images/individualImage?" + row["query"]) for row in rows]
    assert shown == [value.value.data for value in ours]


def test_hparams_that_come_back_as_written_still_have_their_columns(logdir):
    assert repr(read_hparams(logdir)["config"]) == repr(CONFIG)
    with TensorBoard(logdir / "config", "rust") as alone:
        experiment = alone.json("hparams/experiment", lambda x: x["hparamInfos"], request="{}")
    assert {column["name"] for column in experiment["hparamInfos"]} == set(CONFIG)
