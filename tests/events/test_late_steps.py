"""`out_of_order="insert"`, and the warnings about steps in the default mode."""

import io
import os
import random
import signal

import numpy as np
import pytest

from asynclog import AsyncEventWriter, AsynclogWarning, EventWriter, SummaryWriter, read_scalars
from asynclog._events import late_steps
from tests.support import programs
from tests.support.logs import files_of, steps_of
from tests.support.storage import parse
from tests.support.tensorboard import LOADERS, TensorBoard

INSERT = {"out_of_order": "insert"}


def curve(run, tag="x"):
    series = read_scalars(run)["."][tag]
    return list(zip(series.steps.tolist(), series.values.tolist(), strict=True))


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
    with EventWriter(logdir / "kinds", **INSERT) as writer:
        for step in (5, 15, 10, 20, 0):
            writer.write_image("image", step, np.full((9, 9), step, np.uint8))
            writer.write_histogram("histogram", step, [step])
    return logdir, expected


@pytest.mark.parametrize("loader", LOADERS)
def test_tensorboard_shows_the_sorted_curves(shuffled, loader):
    logdir, expected = shuffled
    with TensorBoard(logdir, loader) as board:
        for run, curves in expected.items():
            for tag, points in curves.items():
                board.expect_scalars(run, tag, points)
        kinds = {"run": "kinds", "ready": lambda rows: len(rows) == 5}
        images = board.json("images/images", tag="image", **kinds)
        histograms = board.json("histograms/histograms", tag="histogram", **kinds)
    assert [row["step"] for row in images] == [row[1] for row in histograms] == [0, 5, 10, 15, 20]


def test_read_scalars_gives_the_sorted_curves_with_their_own_wall_times(shuffled):
    logdir, expected = shuffled
    for run, curves in expected.items():
        assert {tag: curve(logdir / run, tag) for tag in curves} == curves
    series = read_scalars(logdir)["0"]["a"]
    assert series.wall_times.tolist() == (1e9 + series.steps).tolist()


async def test_a_late_step_counts_once_and_a_repeated_one_replaces(tmp_path):
    async with AsyncEventWriter(tmp_path, inline=True, **INSERT) as writer:
        for step, value in [(1, 1), (3, 3), (2, 2), (5, 5), (2, 7)]:
            await writer.write_scalar("x", step, value)
    assert (curve(tmp_path), writer.stats().written) == ([(1, 1), (2, 7), (3, 3), (5, 5)], 5)


def test_a_step_older_than_the_history_gets_the_warning(tmp_path):
    last = late_steps.MAX_POINTS + 9
    with EventWriter(tmp_path, auto_flush=False, **INSERT) as writer:
        for step in range(0, 2 * last + 1, 2):
            writer.write_scalar("x", step, 1)
        writer.write_scalar("x", 19, 1)
        writer.flush()
        assert len(curve(tmp_path)) == last + 2
        with pytest.warns(AsynclogWarning, match=f"step 17 follows step {2 * last}.*history"):
            writer.write_scalar("x", 17, 1)
            writer.flush()


def test_the_history_is_bounded_in_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(late_steps, "MAX_TAG_BYTES", 250_000)
    with EventWriter(tmp_path, **INSERT) as writer:
        for step in (10, 20, 30, 15):
            writer.write_tensor("x", step, np.zeros(100_000, np.uint8))
        writer.write_tensor("x", 25, np.zeros(300_000, np.uint8))  # not kept, but inserted
        assert steps_of(tmp_path) == [10, 20, 30, 15, 20, 30, 25, 30]
        with pytest.warns(AsynclogWarning, match="history"):
            writer.write_tensor("x", 22, 0)


def test_many_tags_share_the_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(late_steps, "MAX_BYTES", 50_000)
    with EventWriter(tmp_path, **INSERT) as writer:
        writer.write_scalar("rare", 10, 1)
        for step in range(100):
            writer.write_scalars(step, dict.fromkeys("abcdefgh", 1))
        writer.write_scalar("rare", 5, 1)
        with pytest.warns(AsynclogWarning, match="'a'.*history"):
            writer.write_scalar("a", 5, 1)
    assert steps_of(tmp_path, "rare") == [10, 5, 10]


def test_a_resume_finishes_an_insertion_that_was_cut_short(tmp_path):
    with EventWriter(tmp_path, **INSERT) as writer:
        for step in (1, 3, 4, 5, 2):
            writer.write_scalar("x", step, step)
    os.truncate(writer.path, writer.path.stat().st_size - 50)
    with EventWriter(tmp_path, **INSERT) as writer:
        writer.write_scalar("y", 0, 0)
    assert curve(tmp_path) == [(step, step) for step in range(1, 6)]


def test_a_resume_reads_the_end_of_a_long_log_of_another_mode(tmp_path, monkeypatch):
    monkeypatch.setattr(late_steps, "MAX_BYTES", 40_000)
    with EventWriter(tmp_path, auto_flush=False) as writer:
        for step in range(0, 6000, 2):
            writer.write_scalar("x", step, 1)
    with EventWriter(tmp_path, **INSERT) as writer:
        writer.write_scalar("x", 5901, 1)
        assert len(curve(tmp_path)) == 3001
        with pytest.warns(AsynclogWarning, match="history"):
            writer.write_scalar("x", 1, 1)


def test_a_url_resumes_too(tmp_path):
    url = (tmp_path / "run").as_uri()
    for steps in ([1, 4], [3, 2]):
        with EventWriter(url, spool_dir=tmp_path / "spool", **INSERT) as writer:
            for step in steps:
                writer.write_scalar("x", step, step)
            writer.write_embedding("words", step, np.eye(2))
    assert curve(tmp_path / "run") == [(step, step) for step in range(1, 5)]


def test_a_stream_inserts_too():
    with EventWriter.from_writer(stream := io.BytesIO(), **INSERT) as writer:
        for step in (1, 3, 2):
            writer.write_scalar("x", step, 1)
    assert [event.step for event in parse(stream.getvalue()) if event.summary.value] == [1, 3, 2, 3]


def test_kill_9_loses_nothing_that_was_awaited(tmp_path):
    source = """
        import itertools
        writer = EventWriter(logdir, out_of_order="insert")
        for count in itertools.count():
            writer.write_scalar("x", step := count ^ 7, 1)
            os.write(1, b"%d\\n" % step)
    """
    for run, count in enumerate([13, 100, 333]):
        with programs.start(tmp_path, source, tmp_path / str(run)) as process:
            awaited = [int(process.stdout.readline()) for _ in range(count)]
            process.send_signal(signal.SIGKILL)
            awaited += map(int, process.stdout)
        assert set(awaited) <= {step for step, _ in curve(tmp_path / str(run))}


def test_the_default_mode_names_the_cures(tmp_path):
    with EventWriter(tmp_path) as writer:
        writer.write_scalar("late", 5, 1)
        with pytest.warns(AsynclogWarning, match='step 4 follows step 5.*out_of_order="insert"'):
            writer.write_scalar("late", 4, 1)
        for step in [*range(100)] * 3:
            writer.write_scalar(f"updated{step}", 0, 1)
        with pytest.warns(AsynclogWarning, match="'reward'.*Metrics") as caught:
            for _ in range(100):
                writer.write_scalar("reward", 7, 1)
    assert (len(caught), len(files_of(tmp_path))) == (1, 1)


def test_the_drop_in_names_no_setting_that_it_lacks(tmp_path):
    with SummaryWriter(tmp_path) as writer, pytest.warns(AsynclogWarning) as caught:
        for step in [5] * 100 + [4]:
            writer.add_scalar("x", 1, step)
    assert [str(warning.message).endswith("from step 4 on") for warning in caught] == [True]
