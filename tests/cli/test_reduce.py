import math

import numpy as np
import pytest

from asynclog import EventWriter, compare_runs, read_hparams, read_scalars, reduce_runs
from tests.reading.logs import NAME, curve, event, hparams, points, scalar, tensor_value, write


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


def episodes(tmp_path, ranges, points_each=60):
    """Writes a seed for each range of steps, with steps of its own. Returns the curves."""
    rng = np.random.default_rng(1)
    curves = []
    for seed, (low, high) in enumerate(ranges):
        steps = np.sort(rng.choice(np.arange(low, high), points_each - seed, replace=False))
        values = rng.normal(100 * seed, 10, len(steps)).astype(np.float32)
        events = map(scalar, ["x"] * len(steps), steps.tolist(), values.tolist())
        write(tmp_path / f"logs/seed{seed}", *events)
        curves.append((steps, values))
    return curves


@pytest.mark.filterwarnings("ignore:Degrees of freedom")
@pytest.mark.parametrize(
    "ranges",
    [
        [(0, 9000)] * 6,
        [(0, 3000), (0, 9000), (2000, 5000)],
        [(0, 2000), (7000, 9000), (4000, 5000), (1000, 4500)],
        [(1000 * seed, 1000 * seed + 1500) for seed in range(12)],
    ],
)
def test_trials_that_share_no_steps_are_interpolated_as_numpy_does(cli, tmp_path, ranges):
    curves = episodes(tmp_path, ranges)
    assert "'x' differ, so each trial is interpolated" in cli("reduce", "logs", "out").err
    out = {name: tags["x"] for name, tags in read_scalars(tmp_path / "out").items()}
    steps = out["mean"].steps
    assert 60 <= len(steps) <= 90
    assert (steps[0], steps[-1]) == (min(s[0] for s, _ in curves), max(s[-1] for s, _ in curves))
    table = np.array([np.interp(steps, *each, left=np.nan, right=np.nan) for each in curves])
    assert not np.isnan(table).all(axis=1).any()  # every trial counts somewhere
    for name, function in {"mean": np.nanmean, "min": np.nanmin, "max": np.nanmax}.items():
        np.testing.assert_allclose(out[name].values, function(table, 0), rtol=1e-6)
    deviation = np.nanstd(table, 0, ddof=1)
    assert out["std"].steps.tolist() == steps[~np.isnan(deviation)].tolist()
    np.testing.assert_allclose(out["std"].values, deviation[~np.isnan(deviation)], rtol=1e-6)


def test_trials_on_one_grid_keep_every_step_wherever_they_start(cli, tmp_path):
    for seed in range(4):
        write(tmp_path / f"logs/{seed}", *curve("x", [seed] * 3, start=2 * seed))
    assert "interpolated" not in cli("reduce", "logs", "out").err
    means = [0, 0, 0.5, 1, 1.5, 2, 2.5, 3, 3]
    assert statistics(tmp_path / "out", "x")["mean"] == list(enumerate(means))


def test_nothing_is_interpolated_across_a_nan_and_a_lone_point_counts(cli, tmp_path):
    start = 2**60  # where floats are 256 apart
    for name, values in {
        "a": {0: 0, 10: 0, 20: 0, 30: 0, 40: 0},
        "b": {0: 2, 15: math.nan, 25: 4, 35: 8},
        "c": {33: 20},
    }.items():
        events = (scalar("x", start + step, value) for step, value in values.items())
        write(tmp_path / "logs" / name, *events)
    assert "NaN in 'x'" in cli("reduce", "logs", "out").err
    found = {step - start: value for step, value in statistics(tmp_path / "out", "x")["mean"]}
    assert found == pytest.approx({0: 1, 10: 0, 20: 0, 30: 3, 33: 27.2 / 3, 40: 0})


def test_several_values_at_one_step_are_named(cli, tmp_path):
    for seed in 0, 2:
        repeats = (
            scalar("x", 0, 99),
            scalar("x", 0, seed),
            scalar("same", 0, 1),
            scalar("same", 0, 1),
        )
        write(tmp_path / f"logs/{seed}", *repeats, scalar("resumed", 0, 9))
        write(tmp_path / f"logs/{seed}", scalar("resumed", 0, 1), name=NAME + ".2")
    for command in ["reduce", "logs", "out"], ["runs", "logs"]:
        (line,) = cli(*command).err.splitlines()
        assert "several values at one step in 'x'; the last counts" in line
    assert statistics(tmp_path / "out", "x")["mean"] == [(0, 1)]
    assert cli("runs", "logs", "--tags", "same").err == ""


def test_several_sources_are_named_from_the_folder_that_has_them_all(tmp_path):
    for name, value in {"a/seed0": 1, "b/seed0": 2, "b/seed1": 6, "b/previous-1": 50}.items():
        write(tmp_path / name, scalar("x", 0, value))
    (file,) = (tmp_path / "a/seed0").iterdir()
    assert reduce_runs([tmp_path / "a", tmp_path / "b"], tmp_path / "all") == {
        ".": ["a/seed0", "b/seed0", "b/seed1"]
    }
    reduce_runs([tmp_path / "a", tmp_path / "b"], tmp_path / "first", runs="seed0")
    reduce_runs([file, tmp_path / "b/previous-1"], tmp_path / "named")
    means = [statistics(tmp_path / out, "x")["mean"] for out in ("all", "first", "named")]
    assert means == [[(0, 3)], [(0, 1.5)], [(0, 25.5)]]


@pytest.mark.parametrize("sources", ["logs logs/a", "logs/a ./logs/a/"])
def test_no_trial_counts_twice(cli, tmp_path, sources):
    write(tmp_path / "logs/a", scalar("x", 0, 0))
    assert "would count twice" in cli("reduce", *sources.split(), "out", status=2).err


def test_a_forgotten_output_changes_no_trial(cli, tmp_path):
    for seed in "abc":
        write(tmp_path / seed, scalar("x", 0, 0))
    assert "c: exists and is not an empty" in cli("reduce", "a", "b", "c", status=2).err


def test_settings_are_grouped_and_stored_as_they_were_written(cli, tmp_path):
    settings = [None, [8, 8], 0.0, math.nan]
    for number, setting in enumerate(settings * 2):
        with EventWriter(tmp_path / f"logs/{number}") as writer:
            writer.write_hparams({"k": setting})
            writer.write_scalar("x", 0, number)
    assert cli("reduce", "logs", "out", "--group-by", "k").err == ""
    rows = compare_runs(tmp_path / "out", runs="*/mean", sort="x")
    assert repr([row.hparams["k"] for row in rows]) == repr(settings)
    assert [row.metrics["x"] for row in rows] == [2, 3, 4, 5]
