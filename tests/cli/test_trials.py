"""Which folders make up a trial: in sweeps that the real frameworks wrote, and in others."""

import os
import socket
import warnings
from pathlib import Path

import numpy as np
import pytest

from asynclog import (
    AsynclogWarning,
    EventWriter,
    InvalidValueError,
    RunRow,
    SummaryWriter,
    compare_runs,
    read_scalars,
    reduce_runs,
)
from tests.reading.logs import curve, hparams, points, scalar, write, write_bytes

SWEEPS = Path(__file__).with_name("sweeps")  # see write.py there


def means(folder):
    return {tag: points(each) for tag, each in read_scalars(folder)["mean"].items()}


def test_pytorch_keys_stay_apart_and_add_hparams_joins_its_trial(tmp_path):
    rows = compare_runs(SWEEPS / "pytorch", sort="best")
    metrics = {"best": 2, "gan_loss_critic/gan/loss": 102, "gan_loss_generator/gan/loss": 2}
    assert (len(rows), rows[0]) == (4, RunRow("lr0.01-seed0", {"lr": 0.01, "seed": 0}, 2, metrics))
    reduce_runs(SWEEPS / "pytorch", tmp_path, group_by="lr")
    assert means(tmp_path / "lr=0.01") == {
        "best": [(0, 2.5)],
        "gan_loss_critic/gan/loss": [(0, 104.5), (1, 103.5), (2, 102.5)],
        "gan_loss_generator/gan/loss": [(0, 4.5), (1, 3.5), (2, 2.5)],
    }


def test_a_filter_on_a_key_keeps_the_hparams_of_the_folder_beside_it():
    rows = compare_runs(SWEEPS / "pytorch", runs="*_critic", sort="gan/loss", top=1)
    metrics = {"gan_loss_critic/gan/loss": 102}
    assert rows == [RunRow("lr0.01-seed0", {"lr": 0.01, "seed": 0}, 2, metrics)]


@pytest.mark.parametrize("name", ["keras", "keras_tuner"])
def test_a_keras_trial_is_one_row_with_both_losses(tmp_path, name):
    log = read_scalars(SWEEPS / name)
    rows = compare_runs(SWEEPS / name, min_tags="epoch_loss")
    assert [row.hparams["units"] for row in rows] == [2, 2, 4, 4]
    for row in rows:
        assert row.metrics == {
            f"min({part}/epoch_loss)": log[f"{row.run}/{part}"]["epoch_loss"].values.min()
            for part in ("train", "validation")
        }
    groups = reduce_runs(SWEEPS / name, tmp_path, runs="*/validation", group_by="units")
    assert groups == {"units=2": [r.run for r in rows[:2]], "units=4": [r.run for r in rows[2:]]}
    mean = read_scalars(tmp_path)["units=4/mean"]
    assert all(tag.startswith("validation/") for tag in mean)
    losses = [log[f"{row.run}/validation"]["epoch_loss"].values for row in rows[2:]]
    np.testing.assert_allclose(mean["validation/epoch_loss"].values, np.mean(losses, 0), rtol=1e-6)


def test_sorting_by_a_tag_of_two_parts_names_the_choice():
    with pytest.raises(InvalidValueError, match="'train/epoch_loss', 'validation/epoch_loss'"):
        compare_runs(SWEEPS / "keras", sort="epoch_loss")
    by_whole_name = compare_runs(
        SWEEPS / "keras", min_tags="val*loss", sort="validation/epoch_loss"
    )
    by_filter = compare_runs(
        SWEEPS / "keras", runs="*/validation", min_tags="epoch_loss", sort="epoch_loss"
    )
    assert by_filter == by_whole_name
    losses = [row.metrics["min(validation/epoch_loss)"] for row in by_filter]
    assert losses == sorted(losses)


def test_lightnings_placeholder_is_no_result_even_after_a_test(tmp_path):
    rows = compare_runs(SWEEPS / "lightning", min_tags="hp_metric", sort="hp_metric")
    found = [(row.run, row.metrics["min(hp_metric)"]) for row in rows]
    assert found == [("version_2", 2), ("version_3", 3), ("version_0", 11), ("version_1", 12)]
    reduce_runs(SWEEPS / "lightning", tmp_path / "out", tags="hp_metric")
    assert means(tmp_path / "out") == {"hp_metric": [(0, 9), (1, 8), (2, 7)]}


def test_a_placeholder_alone_is_no_metric(tmp_path):
    write(tmp_path / "version_0", scalar("hp_metric", 0, -1), scalar("loss", 5, 1))
    write(tmp_path / "version_1", scalar("hp_metric", 0, -1), scalar("hp_metric", 5, -1))
    assert [row.metrics for row in compare_runs(tmp_path)] == [{"loss": 1}, {"hp_metric": -1}]


def test_accelerate_stores_its_config_at_each_start_and_has_one_row():
    rows = compare_runs(SWEEPS / "accelerate", sort="loss")
    assert len(rows) == 4
    assert rows[0] == RunRow("lr0.01-seed0", {"lr": 0.01, "seed": 0}, 3, {"loss": 1})


def test_ray_tune_is_ranked_and_its_ids_show(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    lines = cli("runs", SWEEPS / "ray", "--sort", "ray/tune/loss").out.splitlines()[-4:]
    assert [line[:17] for line in lines] == [f"train_5f3a1_0000{n}" for n in (2, 3, 0, 1)]
    assert [line.split()[1] for line in lines] == ["0.01", "0.01", "0.1", "0.1"]


def test_the_seeds_of_stable_baselines3_are_interpolated(tmp_path):
    tag = "rollout/ep_rew_mean"
    with pytest.warns(AsynclogWarning, match="interpolated"):
        assert reduce_runs(SWEEPS / "sb3", tmp_path, tags=tag) == {".": ["DQN_1", "DQN_2", "DQN_3"]}
    seeds = [tags[tag] for tags in read_scalars(SWEEPS / "sb3").values()]
    mean = read_scalars(tmp_path)["mean"][tag]
    table = [np.interp(mean.steps, each.steps, each.values, np.nan, np.nan) for each in seeds]
    np.testing.assert_allclose(mean.values, np.nanmean(table, 0), rtol=1e-6)
    assert len(mean) < 1.2 * max(map(len, seeds))


@pytest.mark.parametrize("run_name", [None, "final"])
def test_our_summary_writer_gives_what_pytorch_gives(tmp_path, run_name):
    for seed in 0, 1:
        with SummaryWriter(tmp_path / f"seed{seed}") as writer:
            writer.add_scalars("iou", {"0": seed, "vehicles/car": 10 + seed}, 0)
            writer.add_hparams({"seed": seed}, {"best": seed}, run_name=run_name)
    metrics = {"best": 1, "iou_0/iou": 1, "iou_vehicles/car/iou": 11}
    assert compare_runs(tmp_path)[1:] == [RunRow("seed1", {"seed": 1}, 0, metrics)]


def test_a_process_is_a_part_that_is_named_only_where_it_has_to_be(tmp_path):
    with EventWriter(tmp_path / "job") as writer:
        writer.write_scalar("loss", 0, 1)
    (file,) = (tmp_path / "job").glob("*tfevents*")
    assert socket.gethostname() in file.name
    child = f"{socket.gethostname()}-{os.getpid()}"
    with EventWriter(tmp_path / "job" / child) as writer:
        writer.write_scalars(0, {"loss": 2, "accuracy": 3})
    (row,) = compare_runs(tmp_path)
    assert (row.run, row.metrics) == ("job", {"accuracy": 3, f"{child}/loss": 2, "loss": 1})


def make(root, runs):
    """A run is its name, with `=N` for an hparam. It has the curve `x`, unless it ends in `!`."""
    for run in runs.split():
        name, _, setting = run.rstrip("!").partition("=")
        config = [hparams(k=int(setting))] if setting else []
        write(root / name, *config, *([] if run.endswith("!") else curve("x", [1, 2])))


def shape(root, **options):
    return {row.run: " ".join(sorted(row.metrics)) for row in compare_runs(root, **options)}


@pytest.mark.parametrize(
    ("runs", "trials"),
    [
        ("train validation", {".": "train/x validation/x"}),
        ("big test", {"big": "x", "test": "x"}),
        ("train train2", {"train": "x", "train2": "x"}),
        ("a_train a_val b_train", {"a": "train/x val/x", "b": "train/x"}),
        ("big_test small", {"big_test": "x", "small": "x"}),
        ("train/a val/a train/b", {"a": "train/x val/x", "b": "train/x"}),
        ("train/exp train/exp2", {"train/exp": "x", "train/exp2": "x"}),
        ("a/train a/more b/train b/more", dict.fromkeys("ab", "more/x train/x")),
        ("a=1 a/eval/pong a/eval/go", {"a": "eval/go/x eval/pong/x x"}),
        ("a=1 a/class_0 a/class_1", {"a": "class_0/x class_1/x x"}),
        ("a a/critic b b/critic", dict.fromkeys("ab", "critic/x x")),
        ("run1/g run1/d run2/g run2/d", dict.fromkeys(["run1", "run2"], "d/x g/x")),
        ("run1/tb run2/tb", {"run1/tb": "x", "run2/tb": "x"}),
        ("a=1! a/seed0 a/seed1", {"a/seed0": "x", "a/seed1": "x"}),
        ("a=1 a/b=2", {"a": "x", "a/b": "x"}),
        (".! a b", {"a": "x", "b": "x"}),
        (".=1! lr0.1 lr0.2", {"lr0.1": "x", "lr0.2": "x"}),
        ("a crashed!", {"a": "x", "crashed": ""}),
        ("a! a/x/left a/x/right", {"a": "x/left/x x/right/x"}),
        ("x/seed0 x/seed1", {"x/seed0": "x", "x/seed1": "x"}),
        ("x_study/seed0 x_study/seed1", {"x_study/seed0": "x", "x_study/seed1": "x"}),
        ("a/seed-1 a/seed-2", {"a/seed-1": "x", "a/seed-2": "x"}),
        ("a/host-1 a/host-2", {"a": "host-1/x host-2/x"}),
        ("a/host-1=1 a/host-2=2", {"a/host-1": "x", "a/host-2": "x"}),
        ("a a/1700000000.1=1! a/1700000009.1=2!", {"a": "x"}),
        ("1700000000.1=1 1700000009.1=1", {"1700000000.1": "x", "1700000009.1": "x"}),
        ("a=2 a/previous-1=1 a/previous-1/eval", {"a": "x"}),
    ],
)
def test_layouts(tmp_path, runs, trials):
    make(tmp_path, runs)
    assert shape(tmp_path) == trials
    for name, columns in trials.items():  # a filter changes no grouping
        assert shape(tmp_path, runs=name) == {name: columns}


def test_one_writer_with_an_add_hparams_for_each_trial(tmp_path):
    write(tmp_path)
    for number in 1, 2:
        write(tmp_path / f"170000000{number}.5", hparams(lr=number), scalar("best", 0, -number))
    assert [(row.hparams, row.metrics) for row in compare_runs(tmp_path, sort="best")] == [
        ({"lr": 2}, {"best": -2}),
        ({"lr": 1}, {"best": -1}),
    ]


def test_a_trial_has_its_latest_hparams_or_else_those_above_it(tmp_path):
    make(tmp_path, "a a/1700000000.1=1! a/1700000009.1=2! b=3! b/seed0 c/train=4 c/val")
    assert {row.run: row.hparams["k"] for row in compare_runs(tmp_path)} == {
        "a": 2,
        "b/seed0": 3,
        "c": 4,
    }
    assert [row.hparams for row in compare_runs(tmp_path, runs=["*/val", "b/*"])] == [
        {"k": 3},
        {"k": 4},
    ]


def test_an_earlier_attempt_counts_only_where_it_is_named(tmp_path):
    make(tmp_path, "a=2 a/previous-1=1 a/previous-2")
    assert list(shape(tmp_path, runs="*")) == ["a"]
    rows = compare_runs(tmp_path, runs=["a", "*/previous-*"])
    found = {row.run: row.hparams for row in rows}
    assert found == {"a": {"k": 2}, "a/previous-1": {"k": 1}, "a/previous-2": {}}


def test_a_filter_on_parts_opens_no_other_trial(tmp_path):
    make(tmp_path, "a=1! a/train a/validation")
    write_bytes(tmp_path / "b/train", bytes(100))
    assert shape(tmp_path, runs="a/validation") == {"a": "validation/x"}


def test_a_tag_that_reads_like_a_part_is_not_lost(tmp_path):
    write(tmp_path / "a", hparams(k=1), scalar("train/x", 0, 7))
    make(tmp_path, "a/train")
    assert compare_runs(tmp_path)[0].metrics == {"train/x": 7, "train/x~": 2}


def test_an_unclear_layout_is_said_and_can_be_settled(cli, tmp_path):
    make(tmp_path / "logs", "big/cat big/dog small/cat small/dog")
    said = cli("reduce", "logs", "guessed").err
    assert "averaged 'big/cat', 'big/dog'" in said and "--trials '*'" in said
    assert cli("reduce", "logs", "parts", "--trials", "*").err == ""
    assert list(means(tmp_path / "parts")) == ["cat/x", "dog/x"]
    assert cli("reduce", "logs", "trials", "--trials", "*/*").err == ""
    assert cli("reduce", "logs", "cats", "--runs", "*/cat").err == ""
    assert list(means(tmp_path / "trials")) == list(means(tmp_path / "cats")) == ["x"]
    assert "matches the trials" in cli("runs", "logs", "--trials", "larg*", status=2).err


def test_a_trial_inside_another_is_not_averaged_with_it_in_silence(cli, tmp_path):
    make(tmp_path / "logs", "a a/seed0")
    assert "averaged 'a/seed0' as" in cli("reduce", "logs", "out").err


def test_declared_trials_overrule_the_names(tmp_path):
    make(tmp_path, "train test x_1")
    assert shape(tmp_path, trials="*") == {"test": "x", "train": "x", "x_1": "x"}


@pytest.mark.parametrize("finished", [(1, 2, 3), (1, 3), (2,)])
def test_after_a_rerun_each_attempt_has_its_own_add_hparams(tmp_path, finished):
    for attempt in 1, 2, 3:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", AsynclogWarning)  # of the move to previous-<n>
            with SummaryWriter(tmp_path / "a") as writer:
                for step in range(2):
                    writer.add_scalar("loss", attempt, step)
                writer.flush()
                if attempt in finished:
                    writer.add_hparams({"lr": attempt}, {"best": attempt})
    assert [row.run for row in compare_runs(tmp_path)] == ["a"]
    rows = compare_runs(tmp_path, runs=["a", "*/previous-?"], sort="loss")
    assert [row.run for row in rows] == ["a/previous-1", "a/previous-2", "a"]
    assert [row.metrics.get("best") for row in rows] == [
        attempt if attempt in finished else None for attempt in (1, 2, 3)
    ]
