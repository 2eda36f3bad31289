"""A real TensorBoard, on each of its loaders, returns what was written while it watches."""

import contextlib
import urllib.parse

import numpy as np
import pytest

from asynclog import AsyncEventWriter, EventWriter
from tests.support.logs import files_of, pixels_of, samples_of
from tests.support.tensorboard import LOADERS, TensorBoard

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def logdir(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def boards(logdir):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(TensorBoard(logdir, loader)) for loader in LOADERS]


def blob(board, plugin, route, run, tag):
    (entry,) = board.json(f"{plugin}/{plugin}", run=run, tag=tag, sample=0)
    assert entry["step"] == 1
    return board.fetch(f"{plugin}/{route}", **dict(urllib.parse.parse_qsl(entry["query"])))


@pytest.mark.parametrize("auto_flush", [True, False])
async def test_every_kind_shows_while_the_run_is_live(logdir, boards, auto_flush):
    run = f"live-{auto_flush}"
    picture = np.random.default_rng(0).integers(0, 256, (8, 10, 3), np.uint8)
    async with AsyncEventWriter(logdir / run, auto_flush=auto_flush) as writer:
        await writer.write_tensor("raw", 1, np.eye(3))
        await writer.write_scalar("损失", -1, 0.0)
        await writer.write_scalars(1, {"reward": {"mean": 2, "max": 3}})
        await writer.write_histogram("weights", 1, [1, 2, 2, 4])
        await writer.write_image("frame", 1, picture)
        await writer.write_image_list("batch", 1, [picture, picture[::-1]])
        await writer.write_audio("beep", 1, [0, 100, -20000], sample_rate=8000)
        for board in boards:  # this blocks the loop, and the events must come all the same
            rate, samples = samples_of(blob(board, "audio", "individualAudio", run, "beep"))
            assert (rate, samples.ravel().tolist()) == (8000, [0, 100, -20000])
            for tag, expected in (("frame", picture), ("batch/image/1", picture[::-1])):
                shown = pixels_of(blob(board, "images", "individualImage", run, tag))
                np.testing.assert_array_equal(shown, expected)
            ((_, step, buckets),) = board.json("histograms/histograms", run=run, tag="weights")
            assert step == 1
            assert {right: count for _, right, count in buckets if count} == {1: 1, 2: 2, 4: 1}
            board.expect_scalars(run, "reward/max", [(1, 3)])
        await writer.write_scalar("损失", 2**40, 0.5)
        for board in boards:
            board.expect_scalars(run, "损失", [(-1, 0), (2**40, 0.5)])


def test_distributions_are_within_one_percent_of_the_true_percentiles(logdir, boards):
    rng = np.random.default_rng(0)
    samples = {
        "normal": rng.normal(size=100_000),
        "narrow": rng.normal(1, 0.01, 100_000),
        "outlier": np.append(rng.normal(size=100_000), 1000),
        "log-normal": rng.lognormal(0, 2, 100_000),
    }
    with EventWriter(logdir / "distributions") as writer:
        for tag, values in samples.items():
            writer.write_histogram(tag, 0, values.astype(np.float32))
    for board in boards:
        for tag, values in samples.items():
            answer = board.json("distributions/distributions", run="distributions", tag=tag)
            basis_points, drawn = np.transpose(answer[0][2])
            band = np.diff(np.percentile(values, [15.87, 84.13]))
            assert len(drawn) == 9
            assert abs(drawn - np.percentile(values, basis_points / 100)).max() < 0.01 * band


def test_a_rotated_run_is_one_curve(logdir, boards):
    with EventWriter(logdir / "rotated", auto_flush=False, max_file_bytes=400) as writer:
        for end in (60, 120):
            for step in range(end - 60, end):
                writer.write_scalar("x", step, step)
            for board in boards:
                board.expect_scalars("rotated", "x", [(step, step) for step in range(end)])
    assert len(files_of(logdir / "rotated")) > 10


def test_a_resumed_run_hides_the_stale_points(logdir, boards):
    stale = [(step, 1) for step in range(6)]
    with EventWriter(logdir / "resumed") as writer:
        for step, value in stale:
            writer.write_scalars(step, {"again": value, "never again": value})
    for board in boards:
        board.expect_scalars("resumed", "again", stale)

    # Each event gets a file of its own, and only the first may hold the marker.
    with EventWriter(logdir / "resumed", purge_step=3, max_file_bytes=1) as writer:
        writer.write_scalar("again", 3, 2)
        writer.write_scalar("again", 4, 2)
    for board in boards:
        board.expect_scalars("resumed", "again", [*stale[:3], (3, 2), (4, 2)])
        # The default loader only purges a tag when it is written again.
        kept = stale if board.loader == "rust" else stale[:3]
        board.expect_scalars("resumed", "never again", kept)
