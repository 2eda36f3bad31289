"""A new writer on a run that holds events: resumes and reruns."""

import errno
import os
import shutil

import numpy as np
import pytest

from asynclog import (
    AsynclogWarning,
    EventWriter,
    QueueFullError,
    SummaryWriter,
    read_hparams,
    read_scalars,
)
from asynclog._events import runs
from asynclog.proto import Event
from tests.events.curves import attempt, curve, shown, sub_runs
from tests.support import programs
from tests.support.logs import events_of, files_of
from tests.support.tensorboard import LOADERS, TensorBoard


@pytest.fixture(params=["local", "url"])
def place(request, tmp_path):
    """Where to write the run `tmp_path / "run"`."""
    return tmp_path / "run" if request.param == "local" else (tmp_path / "run").as_uri()


def is_moved(number=1):
    return pytest.warns(AsynclogWarning, match=f"starts again at step.*previous-{number}")


@pytest.mark.parametrize("first", [10, 19, 20, 25])
def test_a_resume_goes_on_from_its_first_step_in_silence(tmp_path, place, first):
    attempt(place, range(20), 0)
    attempt(place, range(first, first + 5), 1)
    old, new = range(min(first, 20)), range(first, first + 5)
    assert curve(tmp_path / "run") == [(step, 0) for step in old] + [(step, 1) for step in new]


def test_a_late_step_after_a_resume_keeps_the_earlier_writers_points(tmp_path, place):
    attempt(place, range(0, 20, 2))
    attempt(place, [10, 12, 5])
    assert shown(tmp_path / "run") == [0, 2, 4, 5, 6, 8, 10, 12]


def test_a_resume_past_the_end_needs_no_bracket(tmp_path):
    attempt(tmp_path, range(3))
    attempt(tmp_path, range(3, 5))
    assert [event.step for event in events_of(tmp_path)] == [0, 0, 1, 2, 0, 3, 4]


def test_each_rerun_moves_the_attempt_before_it_with_its_hparams(tmp_path, place):
    run = tmp_path / "run"
    attempt(place, range(50), hparams={"lr": 1}, max_file_bytes=900)
    stored = {file.name: file.read_bytes() for file in files_of(run)}
    with is_moved(1) as caught:
        attempt(place, range(3), hparams={"lr": 2})
    with is_moved(2):
        attempt(place, [-1], hparams={"lr": 3})
    assert len(caught) == 1
    assert {file.name: file.read_bytes() for file in files_of(run / "previous-1")} == stored
    assert (shown(run), shown(run / "previous-2")) == ([-1], [0, 1, 2])
    assert read_hparams(run) == {".": {"lr": 3}, "previous-1": {"lr": 1}, "previous-2": {"lr": 2}}


def test_a_rerun_of_the_drop_in_moves_its_lines_too(tmp_path):
    def run(count):
        with SummaryWriter(tmp_path) as writer:
            for step in range(count):
                writer.add_scalar("x", 1, step)
                writer.add_scalars("x", {"a": 1}, step)

    run(5)
    with is_moved():
        run(2)
    steps = {name: len(curves["x"]) for name, curves in read_scalars(tmp_path).items()}
    assert steps == {".": 2, "previous-1": 5, "x_a": 2, "x_a/previous-1": 5}


def test_what_is_no_rerun_moves_nothing(tmp_path):
    attempt(tmp_path / "purged", range(9))
    with SummaryWriter(tmp_path / "purged", purge_step=0) as writer:
        writer.add_scalar("x", 1, 0)
    for steps in range(5), range(5, 9):
        with EventWriter(tmp_path / "config") as writer:
            writer.write_scalar("parameters", 0, 1e6)
            writer.write_text("config", 0, "lr: 1")
            for step in steps:
                writer.write_scalar("x", step, 1)
    with SummaryWriter(tmp_path / "reopened") as writer:
        for step in (0, 1, 2, 0, 3):
            writer.add_scalar("x", 1, step)
            writer.close()
    assert [shown(tmp_path / run) for run in sub_runs(tmp_path)] == [[*range(9)], [0], [0, 1, 2, 3]]
    assert not list(tmp_path.glob("*/previous-*"))


def test_a_drop_in_that_is_closed_before_its_first_scalar_still_reruns(tmp_path):
    attempt(tmp_path, range(9))
    with is_moved(), SummaryWriter(tmp_path) as writer:
        writer.add_text("config", "lr: 1")
        writer.close()
        writer.add_scalar("x", 1, 0)
    assert (shown(tmp_path), shown(tmp_path / "previous-1")) == ([0], list(range(9)))


@pytest.mark.parametrize(("first", "moved"), [(100, []), (0, ["previous-1"])])
def test_only_a_curve_that_began_after_the_checkpoint_may_start_again(
    tmp_path, recwarn, first, moved
):
    with EventWriter(tmp_path) as writer:
        for step in range(0, 250, 10):
            writer.write_scalar("x", (step, 1e9 + step), 1)
            if step in (first, 200):
                writer.write_scalar("accuracy", (step, 1e9 + step), 1)
    with EventWriter(tmp_path) as writer:
        writer.write_scalar("x", 60, 1)
        writer.write_scalar("accuracy", first, 1)
    assert (sub_runs(tmp_path), len(recwarn)) == (moved, len(moved))


@pytest.mark.parametrize(
    ("then", "warning", "moved"),
    [([10, 11], None, []), ([1], "previous-1", ["previous-1"]), ([], "hides its earlier", [])],
)
def test_a_start_with_the_first_evaluation_waits_for_the_next_curve(
    tmp_path, recwarn, then, warning, moved
):
    with EventWriter(tmp_path) as writer:
        for step in range(1, 25):
            if step % 10 == 0:
                writer.write_scalar("accuracy", (step, 1e9 + step), 1)
            writer.write_scalar("x", (step, 1e9 + step), 1)
    with EventWriter(tmp_path) as writer:
        writer.write_scalar("accuracy", 10, 2)
        for step in then:
            writer.write_scalar("x", step, 2)
    assert (sub_runs(tmp_path), curve(tmp_path, "accuracy")) == (moved, [(10, 2)])
    assert [warning in str(each.message) for each in recwarn] == [True] * bool(warning)


def test_a_rerun_takes_the_embeddings_along(tmp_path, place):
    def run(value, steps):
        with EventWriter(place) as writer:
            for step in steps:
                writer.write_embedding("words", step, np.full((2, 2), value), labels=["a", "b"])
                writer.write_scalar("x", step, 1)

    def vectors(folder):
        listed = (folder / "projector_config.pbtxt").read_text()
        names = [line.split('"')[1] for line in listed.splitlines() if "tensor_path" in line]
        return {name: (folder / name).read_text()[0] for name in names}

    run(1, [0, 5])
    with is_moved():
        run(2, [0, 3])
    first, second = "00000/words/tensors.tsv", "0000{}/words/tensors.tsv"
    assert vectors(tmp_path / "run") == {first: "2", second.format(3): "2"}
    assert vectors(tmp_path / "run" / "previous-1") == {first: "1", second.format(5): "1"}
    assert not (tmp_path / "run" / "00005" / "words" / "metadata.tsv").exists()


@pytest.mark.slow
@pytest.mark.parametrize("renames", [0, 1, 2, 4])
def test_a_kill_during_the_move_hides_nothing(tmp_path, renames):
    source = f"""
        rename, left = os.rename, iter(range({renames}))
        os.rename = lambda *names: os._exit(9) if next(left, None) is None else rename(*names)
        EventWriter(logdir).write_scalar("x", 0, 2)
    """

    def old_steps():
        curves = [curves["x"] for curves in read_scalars(tmp_path / "run").values() if curves]
        return sorted(step for each in curves for step in each.steps[each.values == 1])

    attempt(tmp_path / "run", range(50), max_file_bytes=300)
    programs.run(tmp_path, source, tmp_path / "run", status=9)
    assert old_steps() == list(range(50))
    with pytest.warns(AsynclogWarning, match="starts again"):
        attempt(tmp_path / "run", range(3), 2)
    assert (old_steps(), shown(tmp_path / "run")) == (list(range(50)), [0, 1, 2])


@pytest.mark.parametrize(
    ("owner", "name", "message"),
    [
        (os, "rename", "cannot be moved"),
        (os, "listdir", "cannot be read"),
        (runs.FolderRun, "_read_range", "cannot be read"),
    ],
)
def test_where_a_run_cannot_be_read_or_moved_logging_goes_on(
    tmp_path, monkeypatch, owner, name, message
):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "not for you")

    attempt(tmp_path, range(9))
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, refuse)
        with pytest.warns(AsynclogWarning, match=f"{message}.*not for you") as caught:
            attempt(tmp_path, range(3), 2)
    assert (curve(tmp_path), len(caught)) == ([(0, 2), (1, 2), (2, 2)], 1)


@pytest.mark.slow
def test_a_start_reads_no_more_of_a_long_run_than_of_a_shorter_one(tmp_path, monkeypatch):
    read_range, sizes = runs.FolderRun._read_range, []

    def counted(run, path, start, end):
        sizes.append(end - start)
        return read_range(run, path, start, end)

    monkeypatch.setattr(runs.FolderRun, "_read_range", counted)
    attempt(tmp_path / "part", range(20_000), auto_flush=False)
    (part,) = files_of(tmp_path / "part")
    totals = []
    for copies in (2, 200):
        run = tmp_path / str(copies)
        run.mkdir()
        for number in range(copies):
            os.link(part, run / f"events.out.tfevents.{number:010d}")
        attempt(run, [19_000])
        totals.append(sum(sizes))
        sizes.clear()
    assert totals[0] == totals[1] > 0
    with is_moved():
        attempt(tmp_path / "200", [0])


def test_hparams_that_change_on_a_resume_get_a_warning(place):
    attempt(place, range(3), hparams={"lr": 1, "net": "a"})
    attempt(place, [3], hparams={"net": "a", "lr": 1})
    with pytest.warns(AsynclogWarning, match=r"\['lr'\] changed"):
        attempt(place, [4], hparams={"lr": 2, "net": "a"})
    with pytest.warns(AsynclogWarning, match=r"\['lr'\] changed"):
        attempt(place, [], hparams={"lr": 3, "net": "a"})
    assert read_hparams(place) == {".": {"lr": 3, "net": "a"}}


def test_hparams_that_cannot_be_parsed_hold_nothing_up(tmp_path):
    metadata = {"plugin_data": {"plugin_name": "hparams", "content": b"\xff"}}
    value = {"tag": "_hparams_/session_start_info", "metadata": metadata}
    for step in (0, 1):
        with EventWriter(tmp_path) as writer:
            writer.write_event(Event(wall_time=1, summary={"value": [value]}))
            writer.write_scalar("x", step, 1)
    assert shown(tmp_path) == [0, 1]


def test_refused_events_count_for_nothing(tmp_path, disk):
    attempt(tmp_path, range(9))
    with is_moved() as caught, EventWriter(tmp_path, max_pending_bytes=1) as writer:
        disk.stall()
        writer.nowait.write_text("fills the queue", 0, "")
        with pytest.raises(QueueFullError):
            writer.nowait.write_hparams({"lr": 1})
        with pytest.raises(QueueFullError):
            writer.nowait.write_scalar("x", 0, 1)
        disk.repair()
        writer.write_hparams({"lr": 2})
        writer.write_scalar("x", 0, 1)
    assert (read_hparams(tmp_path), len(caught)) == ({".": {"lr": 2}}, 1)


def test_a_tag_that_changes_its_kind_on_a_resume_gets_a_warning(tmp_path):
    attempt(tmp_path, range(3))
    writer = EventWriter(tmp_path)
    with pytest.warns(AsynclogWarning, match="'x' held scalars.*holds histograms now"), writer:
        writer.write_histogram("x", 3, [1, 2])


def test_a_new_file_after_the_directory_was_deleted_has_the_hparams(tmp_path):
    with pytest.warns(AsynclogWarning, match="deleted"), EventWriter(tmp_path / "run") as writer:
        writer.write_hparams({"lr": 1})
        shutil.rmtree(tmp_path / "run")
        writer.write_text("note", 1, "still here")
    assert read_hparams(tmp_path) == {"run": {"lr": 1}}


@pytest.mark.slow
@pytest.mark.parametrize("loader", LOADERS)
def test_tensorboard_shows_each_attempt_under_its_own_hparams(tmp_path, loader):
    attempt(tmp_path / "run", range(9), hparams={"lr": 1})
    with is_moved():
        attempt(tmp_path / "run", range(3), hparams={"lr": 2})
    request = '{"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 9}'

    def is_right(answer):
        rows = {row["name"]: row["hparams"] for row in answer.get("sessionGroups", [])}
        return rows == {"run": {"lr": 2}, "run/previous-1": {"lr": 1}}

    with TensorBoard(tmp_path, loader) as board:
        board.json("hparams/session_groups", is_right, request=request)


def test_a_rerun_leaves_a_sub_run_that_is_named_like_an_event_file(tmp_path):
    attempt(tmp_path / "tfevents", [7])
    attempt(tmp_path, range(3))
    with pytest.warns(AsynclogWarning, match="previous-1"):
        attempt(tmp_path, [0])
    assert (shown(tmp_path / "tfevents"), sub_runs(tmp_path / "previous-1")) == ([7], [])


def test_a_run_of_many_files_is_resumed_and_run_again(tmp_path):
    attempt(tmp_path, range(150), max_file_bytes=1)
    attempt(tmp_path, [75], 2)
    assert shown(tmp_path) == list(range(76))
    with pytest.warns(AsynclogWarning, match="previous-1"):
        attempt(tmp_path, [0], 3)
    assert (curve(tmp_path), shown(tmp_path / "previous-1")) == ([(0, 3)], list(range(76)))
