"""Selecting runs, reading hparams, and applying resumes to streams."""

import contextlib
import math
import random

import pytest

import asynclog
from asynclog import AsynclogWarning, InvalidValueError, read_hparams, read_scalars, read_values
from asynclog._io.storage import event_files, open_storage
from asynclog._reading import Selection, read_run
from asynclog.proto.plugins_pb2 import HParamsPluginData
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


def test_hparams_are_the_latest_set(tmp_path):
    latest = {"amp": True, "huge": 1e300, "layers": 3, "list": [1], "lr": 0.5, "no": None, "x": "7"}
    write(tmp_path / "a", hparams(first=1))
    write(tmp_path / "a", hparams(second=1), hparams(**latest), name=NAME + ".2")
    write(tmp_path / "a", scalar("x", 0, 0), name=NAME + ".3")
    write(tmp_path / "without", scalar("x", 0, 0))
    assert repr(read_hparams(tmp_path)) == repr({"a": latest})
    standing = read_values(tmp_path, kinds="hparams", as_written=False)
    assert [each.value for each in standing] == [latest]


def test_our_hparams_come_back_as_written(tmp_path):
    values = [None, "None", [8, 8], "[8, 8]", 0.0, 0, False, -0.0, math.inf, math.nan, 2**63 + 1]
    values += [[], [[1.0, None], ["é\n", True]]]
    config = {f"{number:03}": value for number, value in enumerate(values * 30)}
    with asynclog.EventWriter(tmp_path) as writer:
        writer.write_hparams(config)
    assert repr(read_hparams(tmp_path)["."]) == repr(config)


def test_the_table_of_tensorboard_gets_text_for_what_it_cannot_hold(tmp_path):
    config = {"a": None, "b": [8, ["x"]], "c": math.nan, "d": -math.inf, "e": 2**63 + 1, "f": 0.0}
    with asynclog.EventWriter(tmp_path) as writer:
        writer.write_hparams(config)
    (value,) = (value for each in asynclog.read_events(tmp_path) for value in each.summary.value)
    cells = HParamsPluginData.FromString(value.metadata.plugin_data.content).session_start_info
    shown = [cells.hparams[name].ListFields()[0][1] for name in config]
    assert shown == ["None", "[8, [x]]", "nan", "-inf", "9223372036854775809", 0]


@pytest.mark.parametrize("line", ["{", "[1]", "3", "[" * 100_000], ids=len)
def test_hparams_that_cannot_be_parsed_are_damage(tmp_path, line):
    record = hparams(lr=1)
    record.summary.value[0].metadata.summary_description = f"asynclog hparams as written:\n{line}"
    write(tmp_path, record)
    with pytest.raises(asynclog.CorruptDataError, match="offset 0: the hyperparameters"):
        read_hparams(tmp_path)


def test_several_scalars_at_one_step_are_noted_only_within_an_attempt(tmp_path):
    first = [("twice", 1, 1), ("twice", 1, 2), ("same", 1, math.nan), ("same", 1, math.nan)]
    first += [("late", 2, 1), ("late", 1, 2), ("late", 2, 1), ("resumed", 1, 1)]
    write(tmp_path, *(scalar(*point) for point in first))
    write(tmp_path, scalar("resumed", 1, 2), name=NAME + ".2")
    storage = open_storage(tmp_path)
    assert read_run(storage, event_files(storage), Selection(), "raise").repeated == ["twice"]


def test_a_file_deleted_since_the_listing_is_passed_over(tmp_path):
    first = write(tmp_path, scalar("x", 0, 0))
    write(tmp_path, scalar("x", 1, 0), name=NAME + ".2")
    values = read_values(tmp_path)
    first.unlink()
    assert [value.step for value in values] == [1]


@pytest.mark.slow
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
    log, found = read_scalars(tmp_path), {}
    for value in read_values(tmp_path, as_written=False):
        found.setdefault((value.run, value.tag), []).append((value.step, value.value))
    assert found == {(run, tag): points(log[run][tag]) for run in log for tag in log[run]}


def test_a_resume_replaces_media_and_leaves_hparams(tmp_path):
    old = [event(step, image_value(tag, b"old")) for step in (0, 5) for tag in "ab"]
    write(tmp_path, hparams(lr=1), *old, event(9, tensor_value("t", "old", "text")))
    new = event(5, image_value("a", b"new"), image_value("a", b"too")), purge(7)
    write(tmp_path, *new, event(7, tensor_value("t", "new")), name=NAME + ".2")
    values = list(read_values(tmp_path, as_written=False))
    assert [(each.tag, each.step, getattr(each.value, "data", each.value)) for each in values] == [
        ("_hparams_/session_start_info", 0, {"lr": 1}),
        *[("a", 0, b"old"), ("b", 0, b"old"), ("b", 5, b"old")],
        *[("a", 5, b"too"), ("t", 7, "new")],
    ]
    assert len(list(read_values(tmp_path))) == len(values) + 3


def test_damage_is_told_once_although_the_run_is_read_twice(tmp_path):
    write_bytes(tmp_path, flipped(framed(*curve("x", range(3))), -6))
    with pytest.warns(AsynclogWarning, match="skipped") as caught:
        assert len(list(read_values(tmp_path, as_written=False, on_damage="skip"))) == 2
    assert len(caught) == 1


@pytest.mark.parametrize("settings", [{}, {"max_file_bytes": 300}])
def test_inserted_steps_are_in_order(tmp_path, settings):
    steps = [5, 15, 10, 25, 35, 20, 45, 30, 40, 55, 50, 60]
    with asynclog.EventWriter(tmp_path, out_of_order="insert", **settings) as writer:
        for step in steps:
            writer.write_scalars(step, {"x": step, "y": 0})
    assert points(read_scalars(tmp_path)["."]["x"]) == [(step, step) for step in sorted(steps)]
    values = read_values(tmp_path, tags="x", as_written=False)
    assert [value.step for value in values] == sorted(steps)
