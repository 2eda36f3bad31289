import csv
import io
import json
import math
import re

import pytest

from asynclog import EventWriter, InvalidValueError, compare_runs, runs_table
from tests.reading.logs import NAME, curve, hparams, scalar, write, write_bytes


@pytest.fixture
def sweep(tmp_path):
    for name, lr, losses in [
        ("a", 0.1, [3, 1, 2]),
        ("b", 0.01, [4, 1.5]),
        ("diverged", 1, [0.5, math.nan]),
    ]:
        write(tmp_path / "logs" / name, hparams(lr=lr, same="x"), *curve("loss", losses))
    write(tmp_path / "logs/other", scalar("acc", 7, 0.25))


def rows(cli, *arguments):
    return json.loads(cli("runs", "logs", "--format", "json", *arguments).out)


def test_the_table_has_what_differs(cli, sweep):
    assert cli("runs", "logs").out.splitlines() == [
        "run         lr  last_step  loss   acc",
        "a          0.1          2     2     -",
        "b         0.01          1   1.5     -",
        "diverged     1          1   nan     -",
        "other        -          7     -  0.25",
    ]


@pytest.mark.parametrize(
    ("arguments", "order"),
    [
        ("--sort loss", "b a diverged other"),
        ("--sort loss --descending", "a b diverged other"),
        ("--sort loss --min loss", "diverged a b other"),
        ("--sort max(loss) --descending --top 2", "b a"),
        ("--sort lr", "b a diverged other"),
        ("--sort same --top 1", "a"),
        ("--sort last_step --descending --top 1", "other"),
        ("--runs b other", "b other"),
    ],
)
def test_order(cli, sweep, arguments, order):
    assert [row["run"] for row in rows(cli, *arguments.split())] == order.split()


def test_json_has_each_chosen_statistic(cli, sweep):
    assert rows(cli, "--min", "l*", "--max", "loss", "--tags", "loss")[2] == {
        "run": "diverged",
        "hparams": {"lr": 1},
        "last_step": 1,
        "metrics": {"min(loss)": 0.5, "max(loss)": 0.5, "loss": "NaN"},
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--sort los", "did you mean 'loss'"),
        ("--top 0", "above 0"),
        ("--runs z", "such as 'other'"),
    ],
)
def test_a_wrong_call_names_its_cause(cli, sweep, arguments, message):
    assert message in cli("runs", "logs", *arguments.split(), status=2).err


def test_a_replaced_point_is_not_the_best(cli, tmp_path):
    write(tmp_path / "logs", *curve("x", [5, 0, 0]))
    write(tmp_path / "logs", scalar("x", 1, 6), name=NAME + ".2")
    assert rows(cli, "--min", "x")[0]["metrics"] == {"min(x)": 5}


def test_an_hparams_sub_run_counts_with_its_parent_only_if_that_is_clear(cli, tmp_path):
    for parent, sub_runs in {"one": ["17"], "two": ["17", "18"]}.items():
        write(tmp_path / "logs" / parent, *curve("loss", [2, 1]))
        for name in sub_runs:
            metrics = scalar("loss", 0, 9), scalar("best", 0, 3)
            write(tmp_path / "logs" / parent / name, hparams(of=parent), *metrics)
    write(tmp_path / "logs/whole", scalar("x", 0, 0))
    write(tmp_path / "logs/whole/run", hparams(of="run"), *curve("loss", [2, 1]))
    found = rows(cli)
    assert [row["run"] for row in found] == ["one", "two", "two/17", "two/18", "whole", "whole/run"]
    assert (found[0]["hparams"], found[0]["metrics"]) == ({"of": "one"}, {"best": 3, "loss": 1})


@pytest.mark.parametrize("width", [10, 60, 80])
def test_the_table_fits_the_terminal(cli, tmp_path, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    for run in "ab":
        metrics = (scalar(f"metric/{number}" * 3, 0, number) for number in range(10))
        write(tmp_path / "logs" / ("long" * 30 + run), hparams(note=run * 200), *metrics)
    shown = cli("runs", "logs", "--sort", "metric/9" * 3)
    lines = shown.out.splitlines()
    assert max(map(len, lines)) <= width
    assert [line.split()[0][-1] for line in lines[-2:]] == ["a", "b"]
    assert ("9" in lines[-1].split()) == (width > 10)
    assert "no room for" in shown.err


def test_users_text_stays_text(cli, tmp_path):
    write(tmp_path / "logs/=a", hparams(**{"@n": "=1+1", "x": -1}), scalar("x", 0, -2))
    write(tmp_path / "logs/b", hparams(**{"@n": "\x1b[2J"}))
    assert "\x1b" not in cli("runs", "logs").out
    assert list(csv.reader(io.StringIO(cli("runs", "logs", "--format", "csv").out))) == [
        ["run", "'@n", "hparam:x", "last_step", "x"],
        ["'=a", "'=1+1", "-1", "0", "-2.0"],
        ["b", r"\x1b[2J", "", "", ""],
    ]


@pytest.mark.parametrize(
    "command", ["info", "runs", "export", "check --repair-to out", "copy out", "reduce out"]
)
def test_no_command_reads_a_run_that_is_not_selected(cli, tmp_path, sweep, command):
    write_bytes(tmp_path / "logs/damaged", bytes(100))
    (tmp_path / "logs/damaged/side.tsv").touch()
    name, *rest = command.split()
    shown = cli(name, "logs", *rest, "--runs", "a", "b")
    assert "damaged" not in shown.out + shown.err
    assert not (tmp_path / "out/damaged").exists()


def test_no_two_columns_have_one_name(cli, tmp_path):
    for run in (1, 2):
        scalars = (scalar(tag, 5, 0.5) for tag in ("run", "last_step", "hparam:run"))
        write(tmp_path / f"logs/r{run}", hparams(run=run), *scalars)
    first, _ = csv.DictReader(io.StringIO(cli("runs", "logs", "--format", "csv").out))
    assert first == {
        "run": "r1",
        "hparam:hparam:run": "1",
        "last_step": "5",
        **dict.fromkeys(["hparam:run", "tag:last_step", "tag:run"], "0.5"),
    }


def test_a_large_sweep_shows_what_matters_in_120_columns(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    for trial in range(12):
        config = {f"a_fixed_setting_{number}": number for number in range(46)}
        config |= {
            "optimizer/lr": 10.0 ** -(trial % 3),
            "seed": trial // 3,
            "width": 8 << trial % 2,
        }
        config["checkpoint_dir"] = f"/data/experiments/checkpoints/{trial}"
        values = {f"activations/block_{number}/norm": trial + number for number in range(24)}
        values |= {f"a_constant_{number}": 1 for number in range(23)}
        values |= {"a_time_total_s": trial**3, "train/loss": trial / 7, "val/accuracy": trial / 13}
        name = (
            f"TorchTrainer_CartPole-v1_5f3a1_{trial:05}_{trial}_lr=0.1_2026-01-05_09-30-{trial:02}"
        )
        events = (scalar(tag, 9, value) for tag, value in values.items())
        write(tmp_path / "logs" / name, hparams(**config), *events)
    lines = cli("runs", "logs").out.splitlines()
    assert max(map(len, lines)) <= 120
    heading = " ".join(lines[:-12])
    for wanted in "optimizer/lr", "seed", "width", "val/accuracy", "train/loss":
        assert wanted in heading
    assert not re.search("fixed|constant|checkpoint|time", heading)
    assert all(f"5f3a1_{trial:05}" in line for trial, line in enumerate(lines[-12:]))
    assert "5f3a1_00011" in cli("runs", "logs", "--descending", "--top", 1).out


@pytest.mark.parametrize("width", [60, 120])
def test_names_that_are_cut_stay_distinct(cli, tmp_path, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    names = [f"{a}{'x' * 30}{b}{'y' * 30}{c}" for a in "ab" for b in "cd" for c in "ef"]
    for name in names:
        write(tmp_path / "logs" / name, scalar("z", 0, 0))
    assert len({line.split()[0] for line in cli("runs", "logs").out.splitlines()[1:]}) == 8
    write(tmp_path / "one", *(scalar(f"{'m' * 30}{middle}{'n' * 30}", 0, 0) for middle in "12"))
    *heading, _ = cli("runs", "one").out.splitlines()
    lines = [line.split()[-2:] for line in heading]
    assert list(map("".join, zip(*lines, strict=True))) == [
        f"{'m' * 30}{n}{'n' * 30}" for n in "12"
    ]


def test_text_is_never_read_as_markup(cli, tmp_path):
    for run, text in {"[red]a": "[/bold]", "漢字": ":smile:"}.items():
        write(tmp_path / "logs" / run, hparams(note=text), scalar("[link=x]", 0, 1))
    assert cli("runs", "logs").out.splitlines() == [
        "run     note     last_step  [link=x]",
        "[red]a  [/bold]          0         1",
        "漢字    :smile:          0         1",
    ]


@pytest.fixture
def mixed(tmp_path):
    for name, config in {
        "a": {"layers": [16], "decay": None, "rate": 1, "seed": 2**63, "clip": math.inf},
        "b": {"layers": [8, 8], "decay": 0.0, "rate": 0.5, "seed": 1, "clip": "auto"},
    }.items():
        with EventWriter(tmp_path / "logs" / name) as writer:
            writer.write_hparams(config)
            writer.write_scalar(f"only_{name}", 3, 0.5)


def test_hparams_are_shown_and_sorted_as_they_were_written(cli, mixed):
    first, second = rows(cli, "--sort", "layers")
    assert repr([first["hparams"][name] for name in ("layers", "decay")]) == "[[8, 8], 0.0]"
    assert (second["hparams"]["decay"], second["hparams"]["clip"]) == (None, "Infinity")
    assert '"[8, 8]"' in cli("runs", "logs", "--format", "csv").out


def test_runs_table_has_columns_of_one_type(tmp_path, mixed):
    assert runs_table(compare_runs(tmp_path / "logs")) == {
        "run": ["a", "b"],
        "clip": ["inf", "auto"],
        "decay": [None, 0.0],
        "layers": ["[16]", "[8, 8]"],
        "rate": [1.0, 0.5],
        "seed": [str(2**63), "1"],
        "last_step": [3, 3],
        "only_a": [0.5, None],
        "only_b": [None, 0.5],
    }
    assert runs_table([]) == {"run": [], "last_step": []}
    with pytest.raises(InvalidValueError, match="compare_runs"):
        runs_table(tmp_path / "logs")


@pytest.mark.parametrize("command", ["runs", "info", "export", "copy out", "reduce out"])
def test_a_glob_that_matches_nothing_names_the_nearest(cli, sweep, command):
    name, *rest = command.split()
    said = cli(name, "logs", *rest, "--tags", "los", "acc", "--runs", "a", "othe", "oth*").err
    assert re.search("'los'.*'loss'", said)
    assert re.search("'othe'.*'other'", said)
