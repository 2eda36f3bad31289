"""`log`: one call for a step's mixed values."""

import decimal
import re

import numpy as np
import pytest
from PIL import Image

from asynclog import (
    AsyncEventWriter,
    EventWriter,
    InvalidValueError,
    Metrics,
    WriteError,
    WriterClosedError,
    read_values,
)
from tests.support.logs import events_of

PICTURE = Image.new("RGB", (4, 3))


def mixed():
    metrics = Metrics(stats=["mean"], histograms=False)
    metrics.observe("reward", [1, 3])
    return {
        "loss": 0.5,
        "optimizer": {"lr": np.float32(0.25), "skipped": None, "norm": np.ones((1, 1))},
        "price": decimal.Decimal("1.5"),
        "sample": "a * b <eos>",
        "weights": np.arange(6).reshape(2, 3),
        "returns": [1.0],
        "none finished": [],
        "empty": np.ones(0),
        "frame": PICTURE,
        "rows": [{"prompt": "a|b"}],
        "rollout": metrics,
    }


KINDS = {
    "train/loss": "scalar",
    "train/optimizer/lr": "scalar",
    "train/optimizer/norm": "scalar",
    "train/price": "scalar",
    "train/sample": "text",
    "train/weights": "histogram",
    "train/returns": "histogram",
    "train/frame": "image",
    "train/rows": "text",
    "train/rollout/reward/mean": "scalar",
}


@pytest.mark.parametrize("face", ["awaited", "sync", "nowait"])
async def test_each_value_becomes_the_kind_that_suits_it(tmp_path, face):
    values = mixed()
    if face == "sync":
        with EventWriter(tmp_path) as writer:
            writer.log(7, values, prefix="train")
    else:
        async with AsyncEventWriter(tmp_path) as writer:
            if face == "nowait":
                writer.nowait.log(7, values, prefix="train")
            else:
                await writer.log(7, values, prefix="train")
    logged = {value.tag: value for value in read_values(tmp_path)}
    assert {tag: value.kind for tag, value in logged.items()} == KINDS
    assert {(value.step, value.wall_time) for value in logged.values()} == {
        (7, logged["train/loss"].wall_time)
    }
    assert logged["train/sample"].value == "a * b <eos>"
    assert logged["train/rows"].value == [["prompt"], ["a|b"]]
    assert logged["train/rollout/reward/mean"].value == 2
    assert values["rollout"].summary() == {}


def test_numbers_give_the_events_of_write_scalars(tmp_path):
    for method in "log", "write_scalars":
        with EventWriter(tmp_path / method) as writer:
            for step in range(3):
                getattr(writer, method)((step, 1e9), {"a": 1, "b": {"c": 2.5, "d": None}})
    assert events_of(tmp_path / "log")[1:] == events_of(tmp_path / "write_scalars")[1:]


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        (b"\x89PNG", "write_image"),
        ([PICTURE, PICTURE], "write_image_list"),
        (["a", "b"], "write_table"),
        (np.array(["a", "b"]), "write_table"),
        ({1, 2}, "write_table"),
        (np.array([1j, 2j]), "write_tensor"),
        (1j, "write_tensor"),
        (np.complex64(1j), "write_tensor"),
        (object(), "write_text"),
    ],
)
def test_a_value_that_has_no_kind_is_named_and_nothing_is_written(log, value, advice):
    values = mixed() | {"last": {"odd": value}}
    log.refuses(f"{re.escape(repr('last/odd'))}.*{advice}", "log", 0, values)
    assert values["rollout"].summary() == {"reward/mean": 2}


@pytest.mark.parametrize("value", [1.0, [1.0, 2.0]])
def test_a_tag_that_holds_another_kind_stops_the_whole_call(log, value):
    log.writer.write_text("taken", 0, "words")
    with pytest.raises(InvalidValueError, match=r"'taken'.*already holds text"):
        log.writer.log(1, {"loss": 1.0, "frame": PICTURE, "taken": value})
    assert log.values() == {"taken": "words"}


def test_an_array_that_shrinks_to_one_number_stays_a_histogram(log):
    for step, count in enumerate([3, 1]):
        log.writer.log(step, {"returns": np.ones(count)})
    assert [value.value.counts.sum() for value in read_values(log.directory)] == [3, 1]


def test_a_call_that_meets_failing_storage_queues_all_of_its_values(tmp_path, disk):
    with EventWriter(tmp_path) as writer:
        writer.write_scalar("first", 0, 1)
        disk.fail()
        with pytest.raises(WriteError):
            writer.log(0, mixed(), prefix="train")
        disk.repair()
    assert {value.tag for value in read_values(tmp_path)} == {"first", *KINDS}


def test_a_closed_writer_refuses_and_a_disabled_one_empties_the_metrics(tmp_path):
    (writer := EventWriter(tmp_path)).close()
    values = mixed()
    with pytest.raises(WriterClosedError):
        writer.log(0, values)
    assert values["rollout"].summary() == {"reward/mean": 2}
    EventWriter(tmp_path, enabled=False).log(0, {"nested": values, "odd": object()})
    assert values["rollout"].summary() == {}
