"""`write_metrics` and `write_histograms`."""

import asyncio

import numpy as np
import pytest

import asynclog
from asynclog import (
    AsyncEventWriter,
    AsynclogWarning,
    EventWriter,
    InvalidValueError,
    QueueFullError,
    WriterClosedError,
    read_scalars,
    read_values,
)
from tests.support.storage import StalledDisk
from tests.support.tensorboard import LOADERS, TensorBoard


def gathered():
    metrics = asynclog.Metrics()
    metrics.observe("reward", np.array([1.0, 2.0, 6.0]))
    metrics.count("tokens", 5)
    metrics.sample("rollouts", {"prompt": "a", "reward": 1})
    return metrics


@pytest.mark.slow
@pytest.mark.parametrize("loader", LOADERS)
async def test_every_face_writes_one_event_and_empties_the_metrics(tmp_path, loader):
    async with AsyncEventWriter(tmp_path, out_of_order="insert") as writer:
        await writer.write_metrics(3, metrics := gathered(), prefix="train")
        assert "reward/mean" not in metrics.summary()
        writer.nowait.write_metrics(1, gathered(), prefix="train")
    with EventWriter(tmp_path, out_of_order="insert") as sync:
        sync.write_metrics(2, gathered(), prefix="train/")
        sync.write_metrics(4, asynclog.Metrics())
    assert (writer.stats().written, sync.stats().written) == (2, 1)
    assert read_scalars(tmp_path)["."]["train/tokens/count"].steps.tolist() == [1, 2, 3]
    with TensorBoard(tmp_path, loader) as board:
        board.expect_scalars(".", "train/reward/mean", [(1, 3), (2, 3), (3, 3)])
        all_three = {"run": ".", "ready": lambda rows: len(rows) == 3}
        assert board.json("histograms/histograms", tag="train/reward", **all_three)
        assert "prompt" in board.json("text/text", tag="train/rollouts", **all_three)[0]["text"]


async def test_a_write_that_is_not_accepted_loses_nothing(tmp_path):
    disk, metrics, whole = StalledDisk(tmp_path / "pipe"), gathered(), gathered().summary()
    writer = await AsyncEventWriter.create(disk.path, max_pending_bytes=2**20)
    writer.nowait.write_tensor("plug", 0, np.zeros(2**21, np.uint8))

    for step, prefix in ((0.5, ""), (1, 7)):
        with pytest.raises(InvalidValueError):
            await writer.write_metrics(step, metrics, prefix=prefix)
    with pytest.raises(QueueFullError):
        writer.nowait.write_metrics(1, metrics)
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(writer.write_metrics(1, metrics), 0.01)
    assert metrics.summary() == whole
    disk.resume()
    await writer.close()
    with pytest.raises(WriterClosedError):
        await writer.write_metrics(1, metrics)
    assert (metrics.summary(), len(disk.events())) == (whole, 1)


async def test_a_write_that_is_cancelled_once_accepted_is_not_counted_twice(tmp_path):
    disk, metrics = StalledDisk(tmp_path / "pipe"), gathered()
    writer = await AsyncEventWriter.create(disk.path)
    writer.nowait.write_tensor("plug", 0, np.zeros(2**21, np.uint8))
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(writer.write_metrics(1, metrics), 0.01)
    disk.resume()
    await writer.close()
    assert ("reward/mean" in metrics.summary(), len(disk.events())) == (False, 2)


def test_a_disabled_writer_empties_the_metrics_too(tmp_path):
    EventWriter(tmp_path, enabled=False).write_metrics(0, metrics := gathered())
    assert "reward/mean" not in metrics.summary()


@pytest.mark.parametrize("form", [dict, iter])
async def test_histograms_of_a_mapping_or_pairs(tmp_path, form):
    arrays = [("weight", np.eye(3)), ("frozen", None), ("head", {"bias": [1, 2]})]
    async with AsyncEventWriter(tmp_path, max_pending_bytes=1) as writer:
        await writer.write_histograms(2, form(arrays), prefix="net")
        with pytest.warns(AsynclogWarning, match="'nan'"):
            await writer.write_histograms(2, {"nan": [np.nan]})
    found = {value.tag: value.value.counts.sum() for value in read_values(tmp_path)}
    assert found == {"net/weight": 9, "net/head/bias": 2}


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": [1], "b": "text"}, "'b'.*real numbers"),
        ({"a": [1], "scalar": [1]}, "already holds"),
        ([("a", [1]), ("a", [2])], "two pairs"),
        ([np.eye(2)], "named_parameters"),
        (np.eye(2), "named_parameters"),
    ],
)
def test_one_bad_array_writes_no_histogram(tmp_path, arrays, cause):
    with EventWriter(tmp_path) as writer:
        writer.write_scalar("scalar", 0, 1)
        with pytest.raises(InvalidValueError, match=cause):
            writer.write_histograms(0, arrays)
        with pytest.raises(InvalidValueError, match="expected a Metrics"):
            writer.write_metrics(0, arrays)
    assert writer.stats().written == 1


async def test_many_tags_go_in_parts_and_a_cancelled_call_keeps_the_rest(tmp_path):
    metrics = asynclog.Metrics()
    for index in range(1000):
        metrics.count(f"t{index}")
    async with AsyncEventWriter(tmp_path, auto_flush=False) as writer:
        writing = asyncio.create_task(writer.write_metrics(1, metrics))
        await asyncio.sleep(0)
        writing.cancel()
        with pytest.raises(asyncio.CancelledError):
            await writing
        assert 0 < len(metrics.summary()) < 1000
        await writer.write_metrics(2, metrics)
    found = read_scalars(tmp_path)["."]
    assert [series.values.tolist() for series in found.values()] == [[1]] * 1000


async def test_a_dropped_write_keeps_its_values_and_counts_as_no_loss(tmp_path):
    disk, metrics, whole = StalledDisk(tmp_path / "pipe"), gathered(), gathered().summary()
    writer = await AsyncEventWriter.create(disk.path, max_pending_bytes=2**20, on_full="drop")
    writer.nowait.write_tensor("plug", 0, np.zeros(2**21, np.uint8))
    writer.nowait.write_metrics(1, metrics)
    disk.resume()
    await writer.close()
    assert (metrics.summary(), writer.stats().dropped) == (whole, 0)
