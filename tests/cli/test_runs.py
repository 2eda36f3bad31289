import csv
import io
import json
import math

import pytest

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
