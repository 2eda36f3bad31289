import datetime
import decimal
import enum
import fractions
import math
import time
import types

import numpy as np
import pytest

from asynclog import AsynclogWarning, EventMeta, EventWriter, InvalidValueError
from tests.support.logs import events_of, steps_of, values_of


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.0, 0.0),
        (True, 1.0),
        (np.bool_(True), 1.0),
        (-7, -7.0),
        (math.inf, math.inf),
        (np.float16(0.5), 0.5),
        (np.longdouble(2), 2.0),
        (np.uint64(2**63), 2.0**63),
        (np.array([[3.5]], ">f8"), 3.5),
        ([4], 4.0),
        (decimal.Decimal("0.25"), 0.25),
        (fractions.Fraction(1, 8), 0.125),
    ],
)
def test_any_single_number_is_written(written, value, expected):
    for _ in range(2):  # a known tag takes another path
        result = written("scalar", value)
        assert (result.WhichOneof("value"), result.simple_value) == ("simple_value", expected)


@pytest.mark.parametrize("value", [math.nan, np.ma.masked_array([1.0], mask=[True])])
def test_nan_is_written(written, value):
    assert math.isnan(written("scalar", value).simple_value)


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("value", [1e40, -1e40, np.float64(1e40), 10**50, -(10**400)])
def test_a_value_beyond_float32_is_infinity_with_one_warning(writer, tmp_path, known, value):
    if known:
        writer.write_scalar("x", 0, 1.0)
        writer.write_scalars(0, {"x": 1.0})
    with pytest.warns(AsynclogWarning, match="'x'.*infinity") as caught:
        writer.write_scalar("x", 1, value)
        writer.write_scalars(2, {"x": value})
    assert [warning.filename for warning in caught] == [__file__]
    expected = math.inf if value > 0 else -math.inf
    assert [item.simple_value for item in values_of(tmp_path)[-2:]] == [expected] * 2


NOT_SCALARS = ["fast", "1.5", b"1", np.zeros(2), [], 1 + 2j, np.complex64(1), object()]


@pytest.mark.parametrize("value", [*NOT_SCALARS, None, {"a": 1}])
def test_what_is_not_one_real_number_is_refused(refused, value):
    refused("scalar", value, "real numbers|one number")


@pytest.mark.parametrize("value", NOT_SCALARS)
def test_a_known_tag_is_checked_as_strictly(writer, tmp_path, value):
    writer.write_scalar("a/b", 0, 1.0)
    writer.write_scalars(0, {"ok": 1.0, "a/b": 1.0})
    with pytest.raises(InvalidValueError, match="'a/b'"):
        writer.write_scalar("a/b", 1, value)
    for mapping in ({"ok": 1.0, "a/b": value}, {"ok": 1.0, "a": {"b": value}}):
        with pytest.raises(InvalidValueError, match="'a/b'"):
            writer.write_scalars(1, mapping)
    assert steps_of(tmp_path) == [0, 0]


def test_a_mapping_is_one_event_with_joined_keys_and_without_none(writer, tmp_path):
    reward = types.MappingProxyType({"mean": np.float32(2), "max": None})
    for prefix in ("train", "train/"):
        writer.write_scalars(3, {"loss": 1, "reward": reward}, prefix=prefix)
    writer.write_scalars(4, {"nothing": None})
    writer.write_scalars(4, {})
    found = [
        (event.step, {value.tag: value.simple_value for value in event.summary.value})
        for event in events_of(tmp_path)[1:]
    ]
    assert found == 2 * [(3, {"train/loss": 1, "train/reward/mean": 2})]


def cyclic():
    mapping = {}
    mapping["again"] = mapping
    return mapping


def exploding():
    mapping = dict.fromkeys(map(str, range(10_000)))
    for _ in range(40):
        mapping = {"left": mapping, "right": mapping}
    return mapping


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (cyclic, "nested more than 64"),
        (exploding, "more than 1,000,000"),
        (lambda: {"a": {3: 1.0}}, "key 3 under 'a/'"),
        (lambda: {"": 1.0}, "not empty"),
        (lambda: {"a/b": 1, "a": {"b": 2}}, "two keys"),
        (lambda: [("a", 1)], "expected a mapping"),
    ],
)
def test_a_bad_mapping_is_refused(writer, tmp_path, make, cause):
    with pytest.raises(InvalidValueError, match=cause):
        writer.write_scalars(0, make())
    assert events_of(tmp_path) == []


class Metric(str, enum.Enum):
    LOSS = "loss"


def test_tags_are_kept_exactly(writer, tmp_path):
    tags = ["/a b/", "损失 🙂", "a\nb\0", "../<b>", "t" * 2**16]
    for tag in [*tags, Metric.LOSS]:
        writer.write_scalar(tag, 0, 1.0)
    writer.write_scalars(1, {Metric.LOSS: 1.0})
    assert [value.tag for value in values_of(tmp_path)] == [*tags, "loss", "loss"]


@pytest.mark.parametrize(
    ("tag", "cause"),
    [("", "empty"), (7, "a string"), ([], "a string"), ("\ud800", "surrogate"), (None, "a string")],
)
@pytest.mark.parametrize("kind", ["scalar", "histogram", "tensor"])
def test_a_bad_tag_is_refused(writer, kind, tag, cause):
    with pytest.raises(InvalidValueError, match=cause):
        getattr(writer, f"write_{kind}")(tag, 0, 1.0)


def test_a_tag_past_the_limit_gets_a_short_error(writer):
    with pytest.raises(InvalidValueError, match="65,536 bytes") as raised:
        writer.write_scalar("é" * 10**7, 0, 1.0)
    assert len(str(raised.value)) < 400


def test_a_tag_holds_one_kind(writer, tmp_path):
    writer.write_scalar("a", 0, 1.0)
    writer.write_histogram("b", 0, [1.0])
    with pytest.raises(InvalidValueError, match=r"'a'.*holds scalars"):
        writer.write_histogram("a", 1, [1.0])
    with pytest.raises(InvalidValueError, match=r"'b'.*holds histograms"):
        writer.write_scalars(1, {"c": 1.0, "b": 1.0})
    writer.write_histogram("c", 1, [1.0])
    assert [value.tag for value in values_of(tmp_path)] == ["a", "b", "c"]


@pytest.mark.parametrize("step", [2.7, 2.0, np.float32(2), "2", None, (1, 2, 3)])
def test_a_step_that_is_no_integer_shows_the_argument_order(writer, step):
    writer.write_scalar("x", 0, 1.0)
    with pytest.raises(InvalidValueError, match=r"'x'.*\(tag, step, value\)"):
        writer.write_scalar("x", step, 1.0)


@pytest.mark.parametrize("step", [2**63, -(2**63) - 1, 10**5000], ids=["high", "low", "huge"])
def test_a_step_beyond_64_bits_is_refused(writer, step):
    writer.write_scalar("x", 0, 1.0)
    with pytest.raises(InvalidValueError, match="64-bit"):
        writer.write_scalar("x", step, 1.0)


def test_steps_that_go_back_are_written_with_one_warning(tmp_path):
    writer = EventWriter(tmp_path, out_of_order="warn")
    with pytest.warns(AsynclogWarning, match="step 2 follows step 3") as caught, writer:
        for step in (1, 3, 2, np.int8(1)):
            writer.write_scalar("x", step, 1.0)
    assert len(caught) == 1
    assert steps_of(tmp_path) == [1, 3, 2, 1]


@pytest.mark.parametrize(
    "step",
    [
        (5, 1_700_000_000.5),
        EventMeta(np.int64(5), 1_700_000_000_500_000_000),
        EventMeta(5, datetime.datetime.fromtimestamp(1_700_000_000.5, datetime.timezone.utc)),
    ],
)
def test_a_wall_time_is_seconds_nanoseconds_or_a_datetime(writer, tmp_path, step):
    writer.write_scalar("x", step, 1.0)
    writer.write_histogram("h", step, [1.0])
    found = [(event.step, event.wall_time) for event in events_of(tmp_path)[1:]]
    assert found == 2 * [(5, pytest.approx(1_700_000_000.5, abs=1e-6))]


def test_the_wall_time_is_that_of_the_call(writer, tmp_path):
    before = time.time()
    for step in (0, 1, EventMeta(2)):
        writer.write_scalar("x", step, 1.0)
    assert all(before <= event.wall_time <= time.time() for event in events_of(tmp_path))


@pytest.mark.parametrize(
    ("wall_time", "cause"),
    [(1.7e12, "milliseconds"), (1.7e15, "microseconds"), (math.nan, "neither"), ("now", "neither")],
)
def test_a_wall_time_in_another_unit_is_refused_by_name(writer, wall_time, cause):
    with pytest.raises(InvalidValueError, match=cause):
        writer.write_scalar("x", (0, wall_time), 1.0)
