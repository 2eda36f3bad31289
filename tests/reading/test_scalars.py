import gzip
import os

import numpy as np
import pytest

from asynclog import AsynclogWarning, InvalidValueError, read_scalars, read_values
from asynclog._io.durability import temporary_name
from tests.reading.logs import (
    NAME,
    TIME,
    event,
    framed,
    points,
    purge,
    scalar,
    tensor_value,
    write,
    write_bytes,
    write_history,
)


def write_steps(folder, steps, tag="x"):
    """Each point's value is its place in the file."""
    write(folder, *(scalar(tag, step, index) for index, step in enumerate(steps)))


def test_every_point_comes_back_across_many_chunks(tmp_path):
    count = 25_000
    write(tmp_path, *(scalar("ab"[step % 2] * 9, step, step) for step in range(count)))
    curve = read_scalars(tmp_path)["."]["b" * 9]
    np.testing.assert_array_equal(curve.steps, np.arange(1, count, 2))
    np.testing.assert_array_equal(curve.values, curve.steps)
    np.testing.assert_array_equal(curve.wall_times, TIME + curve.steps)
    assert (curve.steps.dtype, curve.values.dtype, len(curve)) == (np.int64, np.float64, count // 2)


def test_runs_are_named_by_their_folders(tmp_path):
    for run in (".", "a", "a/b c", "é"):
        write(tmp_path / run, scalar("x", 0, 1))
    write_bytes(tmp_path / "a", b"not a log", "checkpoint.pt")
    write_bytes(tmp_path / "a", b"not a log", NAME + ".profile-empty")
    (tmp_path / "tfevents.folder").mkdir()
    assert list(read_scalars(tmp_path)) == [".", "a", "a/b c", "é"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    write(tmp_path / "elsewhere", scalar("x", 0, 1))
    (tmp_path / "logs").mkdir()
    os.symlink(tmp_path / "elsewhere", tmp_path / "logs/linked")
    os.symlink(tmp_path / "logs", tmp_path / "logs/circle")
    os.symlink(tmp_path / "gone", tmp_path / "logs" / NAME)
    assert list(read_scalars(tmp_path / "logs")) == ["linked"]


def test_one_file_of_any_name_is_a_run_even_compressed(tmp_path):
    path = write_bytes(tmp_path, gzip.compress(framed(scalar("x", 3, 1))), "saved.gz")
    assert points(read_scalars(path)["."]["x"]) == [(3, 1)]


def test_files_join_in_name_order_and_share_metadata(tmp_path):
    write(tmp_path, event(1, tensor_value("x", 0.2)), name="tfevents.2")
    write(tmp_path, event(0, tensor_value("x", 0.1, "scalars")), name="tfevents.1")
    assert points(read_scalars(tmp_path)["."]["x"]) == [(0, 0.1), (1, 0.2)]


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("train/*", ["train/a/b", "train/loss"]),
        (["*/loss", "w[0]"], ["train/loss", "val/loss", "w[0]"]),
        ([], []),
    ],
)
def test_tags_are_globs(tmp_path, tags, expected):
    write(tmp_path, *(scalar(t, 0, 1) for t in ("train/loss", "train/a/b", "val/loss", "w[0]")))
    assert list(read_scalars(tmp_path, tags=tags)["."]) == expected


def test_a_glob_that_matches_nothing_warns_of_the_nearest_name(tmp_path):
    write(tmp_path / "first", *(scalar(tag, 0, 1) for tag in ("lr", "loss", "accuracy")))
    with pytest.warns(AsynclogWarning, match="'los' .* tags; the nearest is 'loss'") as seen:
        assert list(read_scalars(tmp_path, tags=["los", "l?"])["first"]) == ["lr"]
    assert [warning.filename for warning in seen] == [__file__]
    with pytest.warns(AsynclogWarning, match="the nearest is 'accuracy'"):
        assert list(read_values(tmp_path, tags="val/acc*")) == []
    with pytest.warns(AsynclogWarning, match="runs; the nearest is 'first'"):
        assert read_scalars(tmp_path, runs="frist") == {}


def test_a_draft_that_a_killed_command_left_is_no_run(tmp_path):
    write(tmp_path / temporary_name() / "run", scalar("x", 0, 1))
    write(tmp_path, scalar("x", 0, 1), name=temporary_name())
    assert read_scalars(tmp_path) == {}


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([0, 1, 2, 1], [(0, 0), (1, 3)]),
        ([0, 1, 1, 2], [(0, 0), (1, 2), (2, 3)]),
        ([0, 1, 2, 5, 3, 4], [(0, 0), (1, 1), (2, 2), (3, 4), (4, 5)]),
        ([0, 1, 2, -1], [(-1, 3)]),
        ([2**63 - 1, -(2**63), 2**63 - 1], [(-(2**63), 1), (2**63 - 1, 2)]),
    ],
)
def test_a_point_replaces_those_of_its_tag_from_its_step_on(tmp_path, steps, expected):
    write_steps(tmp_path, [0, 1, 2], "other")
    write_steps(tmp_path, steps)
    run = read_scalars(tmp_path)["."]
    assert points(run["x"]) == expected
    assert len(run["other"]) == 3


def test_a_purge_marker_hides_nothing_of_a_tag_on_another_axis(tmp_path):
    write(tmp_path, *(scalar("a", step, 0) for step in range(4)), scalar("frames", 300, 0))
    write(tmp_path, purge(2), purge(2), scalar("a", 2, 9), name=NAME + ".2")
    run = read_scalars(tmp_path)["."]
    assert {tag: points(curve) for tag, curve in run.items()} == {
        "a": [(0, 0), (1, 0), (2, 9)],
        "frames": [(300, 0)],
    }


def test_as_written_keeps_everything(tmp_path):
    write_steps(tmp_path, [0, 1, 2, 1])
    write(tmp_path, purge(0))
    assert read_scalars(tmp_path, as_written=True)["."]["x"].steps.tolist() == [0, 1, 2, 1]


@pytest.mark.parametrize("seed", range(20))
def test_resumes_match_a_simple_model(tmp_path, seed):
    expected = write_history(tmp_path, seed)
    assert {tag: points(curve) for tag, curve in read_scalars(tmp_path)["."].items()} == expected


def test_columns_have_a_row_for_each_point(tmp_path):
    write(tmp_path / "a", scalar("x", 0, 1), scalar("x", 1, 2))
    write(tmp_path / "b", scalar("y", 5, 3))
    assert {name: column.tolist() for name, column in read_scalars(tmp_path).columns().items()} == {
        "run": ["a", "a", "b"],
        "tag": ["x", "x", "y"],
        "step": [0, 1, 5],
        "wall_time": [TIME, TIME + 1, TIME + 5],
        "value": [1, 2, 3],
    }


def test_an_empty_folder_or_file_has_no_points(tmp_path):
    assert read_scalars(tmp_path) == {}
    write(tmp_path)
    assert read_scalars(tmp_path) == {".": {}}
    assert [len(column) for column in read_scalars(tmp_path).columns().values()] == [0] * 5


def test_a_missing_path_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="typo"):
        read_scalars(tmp_path / "typo")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"on_damage": "ignore"}, "'raise' or 'skip'"), ({"tags": 3}, "tags must be a string")],
)
def test_a_wrong_argument_is_named(tmp_path, arguments, message):
    with pytest.raises(InvalidValueError, match=message):
        read_scalars(tmp_path, **arguments)


def test_a_tilde_is_the_home_folder_as_for_the_writers(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path / "logs", scalar("x", 1, 2))
    assert points(read_scalars("~/logs")["."]["x"]) == [(1, 2)]
