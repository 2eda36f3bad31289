"""Steps that go back within one writer: late steps, repeats and rollbacks."""

import contextlib
import io
import os
import random
import signal

import numpy as np
import pytest

from asynclog import (
    AsyncEventWriter,
    AsynclogWarning,
    EventWriter,
    SummaryWriter,
    follow,
    read_scalars,
    read_values,
)
from asynclog._events import history, runs
from asynclog.proto import Event, SessionLog
from tests.events.curves import attempt, curve, shown, size_of
from tests.support import programs
from tests.support.logs import events_of, files_of, steps_of
from tests.support.storage import parse
from tests.support.tensorboard import LOADERS, TensorBoard

INSERT = {"out_of_order": "insert"}
LATE = (5, 15, 10, 20, 0)


@pytest.mark.parametrize("settings", [{}, INSERT, {"auto_flush": False}, {"max_file_bytes": 99}])
def test_evaluations_that_overlap_are_sorted_and_keep_their_wall_times(tmp_path, settings):
    with EventWriter(tmp_path, **settings) as writer:
        for step in (10, 30, 40, 20, 50, 35):
            writer.write_scalar("x", (step, 1e9 + step), step)
    series = read_scalars(tmp_path)["."]["x"]
    assert series.steps.tolist() == series.values.tolist() == [10, 20, 30, 35, 40, 50]
    assert series.wall_times.tolist() == (1e9 + series.steps).tolist()


@pytest.mark.parametrize("inline", [False, True])
async def test_a_late_step_counts_once_and_a_repeated_one_replaces(tmp_path, inline):
    async with AsyncEventWriter(tmp_path, inline=inline) as writer:
        for step, value in [(1, 1), (3, 3), (2, 2), (5, 5), (2, 7)]:
            await writer.write_scalar("x", step, value)
    assert (curve(tmp_path), writer.stats().written) == ([(1, 1), (2, 7), (3, 3), (5, 5)], 5)


@pytest.mark.parametrize("settings", [{}, {"max_file_bytes": 99}])
@pytest.mark.parametrize("wall_time", [None, 1e9])
async def test_the_streams_give_each_value_once_as_it_was_logged(tmp_path, settings, wall_time):
    steps = [10, 30, 40, 20, 15, 50, 35, 60]
    async with AsyncEventWriter(tmp_path, **settings) as writer:
        for step in steps:
            await writer.write_scalar("x", (step, wall_time), step)
    assert [value.step for value in read_values(tmp_path)] == steps
    async with contextlib.aclosing(follow(tmp_path)) as values:
        assert [(await anext(values)).step for _ in steps] == steps


def test_damage_among_the_rewritten_points_hides_no_later_value(tmp_path):
    with EventWriter(tmp_path) as writer:
        for number, step in enumerate([1, 3, 4, 2, 5, 6]):
            writer.write_scalar("x", (step, 1e9 + number), step + 0.5)
    data = writer.path.read_bytes()
    at = data.rindex(np.float32(3.5).tobytes())
    writer.path.write_bytes(data[:at] + b"\xff" + data[at + 1 :])
    with pytest.warns(AsynclogWarning, match="damaged"):
        found = list(read_values(tmp_path, on_damage="skip"))
    assert [value.step for value in found] == [1, 3, 4, 2, 5, 6]


def test_the_drop_in_sorts_its_lines_too(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for step in LATE:
            writer.add_scalar("x", 1, step)
            writer.add_scalars("x", {"a": 1}, step)
    assert shown(tmp_path) == shown(tmp_path / "x_a") == sorted(LATE)


@pytest.mark.parametrize("auto_flush", [False, True])
def test_a_rollback_replaces_what_followed_and_says_so_once(tmp_path, auto_flush):
    writer = EventWriter(tmp_path, auto_flush=auto_flush)
    with pytest.warns(AsynclogWarning, match="from step 19 to step 10") as caught, writer:
        for value, steps in enumerate([range(20), range(10, 15)]):
            for step in steps:
                writer.write_scalar("x", step, value)
                writer.write_scalar("y", 1000 * step, value)
    assert curve(tmp_path) == [(step, step >= 10) for step in range(15)]
    assert (shown(tmp_path, "y"), len(caught)) == (list(range(0, 15_000, 1000)), 1)


@pytest.mark.parametrize("again", [[10, 11], [5, 10, 15], [12, 11, 10], [10, 10, 10, 11]])
def test_other_repeats_are_no_rollback(tmp_path, again):
    attempt(tmp_path, [*range(20), *again])
    assert shown(tmp_path) == list(range(20))


def test_insert_takes_no_repeats_for_a_rollback(tmp_path):
    attempt(tmp_path, [*range(20), *range(10, 15)], **INSERT)
    assert shown(tmp_path) == list(range(20))


def test_warn_rewrites_nothing(tmp_path):
    with pytest.warns(AsynclogWarning, match='step 4 follows step 5.*out_of_order="auto"'):
        attempt(tmp_path, [3, 5, 4], out_of_order="warn")
    attempt(tmp_path, [0], out_of_order="warn")
    assert [event.step for event in events_of(tmp_path)] == [0, 3, 5, 4, 0, 0]


@pytest.mark.parametrize("auto_flush", [False, True])
def test_a_first_attempt_whose_steps_never_fall_holds_only_its_events(tmp_path, auto_flush):
    steps = [0, 0, 1, 2, 2, 2, 5]
    attempt(tmp_path, steps, auto_flush=auto_flush)
    version, *events = events_of(tmp_path)
    assert (version.file_version, [event.step for event in events]) == ("brain.Event:2", steps)


def test_a_step_that_is_written_again_and_again_gets_a_warning(tmp_path):
    with pytest.warns(AsynclogWarning, match="'x'.*Metrics") as caught:
        attempt(tmp_path, [7] * 100)
    assert (len(caught), len(files_of(tmp_path))) == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "count"), [("auto", 20_000), ("insert", 2000)])
def test_redoing_a_run_takes_linear_room(tmp_path, mode, count):
    attempt(tmp_path / "once", range(count), auto_flush=False)
    with pytest.warns(AsynclogWarning, match="goes on from there"):
        steps = [*range(count), *range(1, count)]
        attempt(tmp_path / "twice", steps, auto_flush=False, out_of_order=mode)
    assert shown(tmp_path / "twice") == list(range(count))
    assert size_of(tmp_path / "twice") < 8 * size_of(tmp_path / "once") + 2**20


def test_past_the_room_for_rewriting_a_late_step_is_a_rollback(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "_MAX_INSERTION_BYTES", 250_000)
    with EventWriter(tmp_path) as writer:
        for step in (10, 20, 30, 15):
            writer.write_tensor("x", step, np.zeros(100_000, np.uint8))
        with pytest.warns(AsynclogWarning, match="step 12 comes late.*up to step 30.*hides them"):
            writer.write_tensor("x", 12, 0)
    assert steps_of(tmp_path) == [10, 20, 30, 15, 20, 30, 12]


@pytest.mark.parametrize("max_file_bytes", [None, 50_000])
def test_a_rare_tag_is_found_among_large_events(tmp_path, max_file_bytes):
    noise = np.random.default_rng(0).integers(256, size=300_000, dtype=np.uint8)
    with EventWriter(tmp_path, max_file_bytes=max_file_bytes) as writer:
        for count, step in enumerate([10, 30, 40, 20, 5]):
            writer.write_scalar("x", step, step)
            writer.write_tensor("noise", count, noise[count:])
            writer.write_text("decoy", count, "\n\x01x")  # how the tag is spelled in a record
    assert curve(tmp_path) == [(step, step) for step in (5, 10, 20, 30, 40)]


def test_a_search_that_cannot_go_far_enough_keeps_what_it_found(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "_LOCAL_FILES", 2)
    with pytest.warns(AsynclogWarning, match="step 1 comes late, and may hide later points"):
        attempt(tmp_path, [0, 2, 3, 4, 1], max_file_bytes=1)
    assert shown(tmp_path) == [0, 1, 3, 4]


def test_many_tags_come_late_in_one_event(tmp_path):
    with EventWriter(tmp_path) as writer:
        for step in LATE:
            writer.write_scalars(step, {f"x{number}": step for number in range(40)})
    assert {tuple(s.values) for s in read_scalars(tmp_path)["."].values()} == {tuple(sorted(LATE))}


def test_a_late_step_does_not_bring_back_what_a_marker_has_purged(tmp_path):
    with EventWriter(tmp_path) as writer:
        for step in (1, 5, 9):
            writer.write_scalar("x", step, 1)
        writer.write_event(Event(step=6, session_log={"status": SessionLog.START}))
        writer.write_scalar("x", 2, 1)
    assert shown(tmp_path) == [1, 2, 5]


def test_a_stream_and_a_given_file_insert_too(tmp_path):
    stream = io.BytesIO()
    for writer in EventWriter.from_writer(stream), EventWriter.create(tmp_path / "a.tfevents"):
        with writer:
            for step in (1, 3, 2):
                writer.write_scalar("x", step, 1)
    assert [event.step for event in parse(stream.getvalue()) if event.summary.value] == [1, 3, 2, 3]
    assert shown(tmp_path) == [1, 2, 3]


def test_a_url_inserts_across_segments_that_are_uploaded(tmp_path):
    with EventWriter((tmp_path / "run").as_uri()) as writer:
        for step in LATE:
            writer.write_scalar("x", step, 1)
            writer.flush(durable=step != 20)
    assert shown(tmp_path / "run") == sorted(LATE)


@pytest.mark.parametrize("lost", [1, 50, 100, 130])
def test_the_next_writer_finishes_an_insertion_that_was_cut_short(tmp_path, lost):
    attempt(tmp_path, [1, 3, 4, 5, 2])
    (file,) = files_of(tmp_path)
    os.truncate(file, file.stat().st_size - lost)
    attempt(tmp_path, [0], tag="y")
    assert shown(tmp_path) == [1, 2, 3, 4, 5]


@pytest.mark.slow
def test_kill_9_loses_nothing_that_was_awaited(tmp_path):
    source = """
        import itertools
        writer = EventWriter(logdir)
        for count in itertools.count():
            writer.write_scalar("x", step := count ^ 7, 1)
            os.write(1, b"%d\\n" % step)
    """
    for run, count in enumerate([13, 100, 333]):
        with programs.start(tmp_path, source, tmp_path / str(run)) as process:
            awaited = [int(process.stdout.readline()) for _ in range(count)]
            process.send_signal(signal.SIGKILL)
            awaited += map(int, process.stdout)
        attempt(tmp_path / str(run), [0], tag="y")
        assert set(awaited) <= set(shown(tmp_path / str(run)))


def write_shuffled(run, seed):
    """Three tags with late steps, through rotations and resumes. Gives the sorted curves."""
    rng, expected = random.Random(seed), {"a": {}, "b": {}, "c": {}}
    steps = {
        tag: sorted(rng.sample(range(-5, 90), 30), key=lambda step: step + rng.uniform(0, 25))
        for tag in expected
    }
    for _ in range(rng.randint(1, 3)):
        rotation, auto_flush = rng.choice([None, 400]), rng.random() < 0.5
        with EventWriter(run, max_file_bytes=rotation, auto_flush=auto_flush, **INSERT) as writer:
            for _ in range(20):
                tag = rng.choice([tag for tag in steps if steps[tag]])
                step = steps[tag].pop(0)
                # Another tag often comes in the same event, whether it is late there or not.
                tags = [t for t in {tag: 0, rng.choice("abc"): 0} if step not in expected[t]]
                values = {tag: rng.randrange(1000) for tag in tags}
                writer.write_scalars((step, 1e9 + step), values)
                for tag, value in values.items():
                    expected[tag][step] = value
    return {tag: sorted(points.items()) for tag, points in expected.items() if points}


@pytest.fixture(scope="module")
def shuffled(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("late")
    expected = {str(seed): write_shuffled(logdir / str(seed), seed) for seed in range(25)}
    with EventWriter(logdir / "resumed", **INSERT) as writer:
        for step in (1, 5, 3, 9):
            writer.write_scalars(step, {"a": step, "b": step})
    with EventWriter(logdir / "resumed", purge_step=6, **INSERT) as writer:
        for step in (7, 2, 6):
            writer.write_scalar("a", step, step)
        writer.write_scalar("b", 4, 4)
    expected["resumed"] = {"a": [(s, s) for s in (1, 2, 3, 5, 6, 7)]}
    expected["resumed"]["b"] = [(s, s) for s in (1, 3, 4, 5)]
    with EventWriter(logdir / "kinds") as writer:
        for step in LATE:
            writer.write_image("image", step, np.full((9, 9), step, np.uint8))
            writer.write_histogram("histogram", step, [step])
            writer.write_audio("audio", step, np.zeros(9), sample_rate=8000)
            writer.write_text("text", step, str(step))
            writer.write_pr_curve("pr", step, [0, 1], [0.2, 0.7])
            writer.write_mesh("mesh", step, np.eye(3), faces=[[0, 1, 2]])
    return logdir, expected


@pytest.mark.slow
@pytest.mark.parametrize("loader", LOADERS)
def test_tensorboard_shows_the_sorted_curves_of_every_kind(shuffled, loader):
    logdir, expected = shuffled
    with TensorBoard(logdir, loader) as board:
        for run, curves in expected.items():
            for tag, points in curves.items():
                board.expect_scalars(run, tag, points)

        def expect(route, tag, steps_in=lambda rows: [row["step"] for row in rows]):
            board.json(route, lambda rows: steps_in(rows) == sorted(LATE), run="kinds", tag=tag)

        expect("images/images", "image")
        expect("audio/audio", "audio")
        expect("text/text", "text")
        expect("histograms/histograms", "histogram", lambda rows: [row[1] for row in rows])
        expect("pr_curves/pr_curves", "pr", lambda runs: [row["step"] for row in runs["kinds"]])
        expect("mesh/meshes", "mesh", lambda rows: sorted(row["step"] for row in rows)[::2])


@pytest.mark.slow
def test_read_scalars_gives_the_sorted_curves(shuffled):
    logdir, expected = shuffled
    for run, curves in expected.items():
        assert {tag: curve(logdir / run, tag) for tag in curves} == curves
