"""Selecting runs, reading hparams, and applying resumes to streams."""

import contextlib
import math
import random
import warnings

import pytest

import asynclog
from asynclog import AsynclogWarning, InvalidValueError, read_scalars, read_values
from asynclog._reading import read_hparams
from tests.reading.logs import (
    NAME,
    curve,
    event,
    flipped,
    framed,
    hparams,
    image_value,
    points,
    purge,
    scalar,
    tensor_value,
    write,
    write_bytes,
)


@pytest.mark.parametrize("runs", ["a[0]", "a*", ["./a[0]/"]])
async def test_a_run_that_is_not_selected_is_not_read(tmp_path, runs):
    write(tmp_path / "a[0]", hparams(lr=1), scalar("x", 0, 1))
    write_bytes(tmp_path / "Damaged", bytes(100))
    assert list(read_scalars(tmp_path, runs=runs)) == ["a[0]"]
    assert read_hparams(tmp_path, runs=runs) == {"a[0]": {"lr": 1}}
    assert [value.run for value in read_values(tmp_path, runs=runs)] == ["a[0]"] * 2
    assert len(list(asynclog.read_events(tmp_path, runs=runs))) == 2
    async with contextlib.aclosing(asynclog.follow(tmp_path, runs=runs)) as values:
        assert (await anext(values)).run == "a[0]"


def test_runs_must_be_strings(tmp_path):
    with pytest.raises(InvalidValueError, match="runs must be a string"):
        read_scalars(tmp_path, runs=[1])


def test_hparams_are_the_first_set_as_tensorboard_shows_it(tmp_path):
    shown = {"layers": 3, "lr": 0.5, "huge": 1e300, "amp": True, "name": "7"}
    write(tmp_path / "a", hparams(**shown, none=None, nan=math.nan, list=[1]), hparams(lr=2))
    write(tmp_path / "without", scalar("x", 0, 0))
    found = read_hparams(tmp_path)
    assert found == {"a": shown}
    assert {name: type(x) for name, x in found["a"].items()} == {
        name: type(x) for name, x in shown.items()
    }


def test_a_file_deleted_since_the_listing_is_passed_over(tmp_path):
    first = write(tmp_path, scalar("x", 0, 0))
    write(tmp_path, scalar("x", 1, 0), name=NAME + ".2")
    values = read_values(tmp_path)
    first.unlink()
    assert [value.step for value in values] == [1]


def test_the_stream_after_resumes_has_the_points_of_read_scalars(tmp_path):
    rng = random.Random(0)
    for run in range(40):
        for number in range(30):
            step, tags = rng.randrange(number + 1), rng.sample("abc", rng.randint(1, 3))
            values = [
                tensor_value(tag, [number] if rng.random() < 0.2 else float(number), "scalars")
                for tag in tags
            ]
            record = purge(step) if rng.random() < 0.1 else event(step, *values)
            write(tmp_path / str(run), record, name=f"{NAME}.{number // 10}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        log, expected_warnings = read_scalars(tmp_path), len(caught)
        found = {}
        for value in read_values(tmp_path, as_written=False):
            found.setdefault((value.run, value.tag), []).append((value.step, value.value))
    assert found == {(run, tag): points(log[run][tag]) for run in log for tag in log[run]}
    assert len(caught) == 2 * expected_warnings > 0


def test_a_resume_replaces_media_and_leaves_hparams(tmp_path):
    old = [event(step, image_value(tag, b"old")) for step in (0, 5) for tag in "ab"]
    write(tmp_path, hparams(lr=1), *old, event(9, tensor_value("t", "old", "text")))
    new = event(5, image_value("a", b"new"), image_value("a", b"too")), purge(7)
    write(tmp_path, *new, event(7, tensor_value("t", "new")), name=NAME + ".2")
    values = list(read_values(tmp_path, as_written=False))
    assert [(each.tag, each.step, getattr(each.value, "data", each.value)) for each in values] == [
        ("_hparams_/session_start_info", 0, {"lr": 1}),
        *[("a", 0, b"old"), ("b", 0, b"old"), ("b", 5, b"old")],
        *[("a", 5, b"new"), ("a", 5, b"too"), ("t", 7, "new")],
    ]
    assert len(list(read_values(tmp_path))) == len(values) + 2


def test_damage_is_told_once_although_the_run_is_read_twice(tmp_path):
    write_bytes(tmp_path, flipped(framed(*curve("x", range(3))), -6))
    with pytest.warns(AsynclogWarning, match="skipped") as caught:
        assert len(list(read_values(tmp_path, as_written=False, on_damage="skip"))) == 2
    assert len(caught) == 1


@pytest.mark.parametrize("settings", [{}, {"max_file_bytes": 300}])
def test_inserted_steps_are_in_order_and_only_a_real_resume_warns(tmp_path, settings):
    steps = [5, 15, 10, 25, 35, 20, 45, 30, 40, 55, 50, 60]
    with asynclog.EventWriter(tmp_path, out_of_order="insert", **settings) as writer:
        for step in steps:
            writer.write_scalars(step, {"x": step, "y": 0})
    assert points(read_scalars(tmp_path)["."]["x"]) == [(step, step) for step in sorted(steps)]
    values = read_values(tmp_path, tags="x", as_written=False)
    assert [value.step for value in values] == sorted(steps)
    with asynclog.EventWriter(tmp_path) as writer:
        for step in (55, 60):
            writer.write_scalar("x", step, 0)
    with pytest.warns(AsynclogWarning, match="2 earlier points were dropped"):
        read_scalars(tmp_path)
