import math

import numpy as np
import pytest

from asynclog import read_scalars
from asynclog._reading import read_hparams
from tests.reading.logs import curve, event, hparams, points, scalar, tensor_value, write


def statistics(folder, tag):
    log = read_scalars(folder)
    return {run: points(tags[tag]) for run, tags in log.items() if tag in tags}


def test_the_numbers_are_those_of_numpy(cli, tmp_path):
    table = 1e9 + np.random.default_rng(0).normal(size=(5, 20))  # squares would lose all digits
    for seed, row in enumerate(table):
        events = (event(step, tensor_value("x", x, "scalars")) for step, x in enumerate(row))
        write(tmp_path / f"logs/{seed}", *events)
    assert cli("reduce", "logs", "out").err == ""
    expected = table.max(0), table.mean(0), table.min(0), table.std(0, ddof=1)
    log = read_scalars(tmp_path / "out")
    assert list(log) == ["max", "mean", "min", "std"]
    np.testing.assert_allclose([tags["x"].values for tags in log.values()], expected, rtol=1e-6)


def test_uneven_runs_use_what_is_there_and_say_so(cli, tmp_path):
    write(tmp_path / "logs/a", *curve("x", [1, 1, math.inf, 7]), scalar("y", 0, 5))
    write(tmp_path / "logs/b", scalar("x", 0, 99), *curve("x", [3, math.nan, 0]))
    said = cli("reduce", "logs", "out").err
    assert all(part in said for part in ("trials have 'y'", "NaN in 'x'", "steps of 'x'"))
    found = statistics(tmp_path / "out", "x")
    assert found["mean"] == [(0, 2), (1, 1), (2, math.inf), (3, 7)]
    assert [step for step, _ in found["std"]] == [0, 2]
    assert statistics(tmp_path / "out", "y") == {run: [(0, 5)] for run in ("max", "mean", "min")}


def test_each_setting_gets_a_folder(cli, tmp_path):
    for number, setting in enumerate([1, "1", True, "../../up"]):
        for seed in (0, 2):
            run = tmp_path / f"logs/{number}-{seed}"
            write(run, *curve("x", [number + seed] * 2))
            write(run / "sub", hparams(**{"opt/k": setting, "seed": seed}), scalar("best", 0, seed))
    write(tmp_path / "logs/none", scalar("x", 1, 9))
    assert "only the trial 'none'" in cli("reduce", "logs", "out", "--group-by", "opt/k").err
    means = read_scalars(tmp_path / "out", runs="*/mean")
    assert {run: tags["x"].values[-1] for run, tags in means.items()} == {
        "opt.k=1/mean": 1,
        "opt.k=1~2/mean": 2,
        "opt.k=True/mean": 3,
        "opt.k=......up/mean": 4,
        "opt.k=(unset)/mean": 9,
    }
    assert points(means["opt.k=1/mean"]["best"]) == [(0, 1)]
    assert read_hparams(tmp_path / "out")["opt.k=1~2/mean"] == {"opt/k": "1"}


def test_training_and_validation_are_not_averaged_together(cli, tmp_path):
    for seed in (0, 2):
        write(tmp_path / f"logs/{seed}", hparams(lr=1))
        write(tmp_path / f"logs/{seed}/train", scalar("loss", 0, seed))
        write(tmp_path / f"logs/{seed}/validation", scalar("loss", 0, 10 + seed))
    cli("reduce", "logs", "out", "--group-by", "lr")
    mean = read_scalars(tmp_path / "out/lr=1")["mean"]
    assert {tag: points(each) for tag, each in mean.items()} == {
        "train/loss": [(0, 1)],
        "validation/loss": [(0, 11)],
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("--group-by seeds", "did you mean 'seed'"), ("--tags y", "no such scalars")],
)
def test_a_wrong_call_leaves_nothing(cli, tmp_path, arguments, message):
    write(tmp_path / "logs/a", hparams(seed=1), scalar("x", 0, 0))
    assert message in cli("reduce", "logs", "new/out", *arguments.split(), status=2).err
    assert not (tmp_path / "new").exists()


def test_a_run_without_scalars_is_named(cli, tmp_path):
    for seed in "ab":
        write(tmp_path / "logs" / seed, scalar("x", 0, 1))
    write(tmp_path / "logs/crashed", hparams(seed=3))
    assert "left out, with no scalars: 'crashed'" in cli("reduce", "logs", "out").err
