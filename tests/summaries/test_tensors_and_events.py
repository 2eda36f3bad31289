import math

import numpy as np
import pytest

from asynclog import InvalidValueError, read_values
from asynclog.proto import Event, SessionLog, Summary
from tests.support.logs import events_of

DTYPES = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16 >i4 >f8 >c8".split()  # noqa: SIM905


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_tensor_comes_back_bit_for_bit(writer, tmp_path, dtype):
    noise = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 256, 384, np.uint8)
    matrix = noise.view(dtype).reshape(4, -1)
    arrays = [matrix, matrix.T, matrix[::-1, ::2], matrix[:1, :1].reshape(()), matrix[:0]]
    for step, array in enumerate(arrays):
        writer.write_tensor("x", step, array)
    for value, array in zip(read_values(tmp_path), arrays, strict=True):
        native = array.byteswap() if dtype.startswith(">") else array
        assert (value.tag, value.value.shape) == ("x", array.shape)
        assert value.value.dtype == array.dtype.newbyteorder("=")
        assert value.value.tobytes() == native.tobytes()


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        ("text", "booleans or numbers"),
        (np.zeros(2, "datetime64[s]"), "datetime64"),
        ([2**70 + 1], "booleans or numbers"),
        (np.broadcast_to(0.0, (2**20, 2**20)), "over the limit"),
    ],
)
def test_a_bad_tensor_is_refused(writer, tensor, cause):
    with pytest.raises(InvalidValueError, match=f"'x'.*{cause}"):
        writer.write_tensor("x", 0, tensor)


def scalar_event(step, **fields):
    return Event(step=step, summary={"value": [{"tag": "x", "simple_value": 1}]}, **fields)


def test_an_event_is_written_as_it_is(writer, tmp_path):
    event = scalar_event(7, wall_time=12.5)
    writer.write_event(event)
    assert events_of(tmp_path)[1:] == [event]


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (Summary(), "expected a protobuf Event"),
        (b"bytes", "expected a protobuf Event"),
        (scalar_event(0, wall_time=math.nan), "wall_time"),
        (scalar_event(0), "holds histograms"),
    ],
)
def test_an_event_that_would_harm_the_log_is_refused(writer, event, cause):
    writer.write_histogram("x", 0, [1])
    with pytest.raises(InvalidValueError, match=cause):
        writer.write_event(event)


def test_a_lower_step_after_a_purge_marker_earns_no_warning(writer, tmp_path):
    writer.write_scalar("x", 9, 1.0)
    writer.write_event(Event(step=5, session_log={"status": SessionLog.START}))
    writer.write_event(scalar_event(5))
    assert [event.step for event in events_of(tmp_path)[1:]] == [9, 5, 5]
