"""Example and SequenceExample, to and from dicts."""

import numpy as np
import pytest

from asynclog import AsynclogWarning, CorruptDataError, InvalidValueError
from asynclog.proto import Event
from asynclog.tfrecord import (
    decode_example,
    decode_sequence_example,
    encode_example,
    encode_sequence_example,
)
from tests.datasets.support import FILES, mutations, payload_of


def records_of(*names):
    return [record for name in names for record in FILES[f"tfrecord/{name}.tfrecord"]["records"]]


def values_of(feature):
    kind, values = feature["kind"], feature["values"]
    if kind == "bytes_list":
        return [bytes.fromhex(each) for each in values]
    if kind == "float_list":
        return np.array([float(each) for each in values], np.float32)
    return kind and np.array(values, np.int64)


def features_of(entry):
    return {name: values_of(feature) for name, feature in entry.items()}


def exact(value):
    """Comparable with ==, down to the dtype and the sign of a zero."""
    if isinstance(value, dict):
        return {name: exact(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [exact(each) for each in value]
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize("record", records_of("examples", "odd_encodings"))
def test_examples_have_the_values_that_tensorflow_reads(record):
    expected = features_of(record["features"])
    assert exact(decode_example(payload_of(record))) == exact(expected)
    assert exact(decode_example(encode_example(expected))) == exact(expected)


@pytest.mark.parametrize("record", records_of("sequence"))
def test_sequence_examples_have_the_values_that_tensorflow_reads(record):
    lists = {name: list(map(values_of, steps)) for name, steps in record["feature_lists"].items()}
    expected = features_of(record["context"]), lists
    assert exact(decode_sequence_example(payload_of(record))) == exact(expected)
    assert exact(decode_sequence_example(encode_sequence_example(*expected))) == exact(expected)


def test_the_bytes_are_those_of_tensorflow_in_any_key_order():
    payload = payload_of(records_of("examples")[0])
    assert encode_example({"score": 0.5, "name": "first", "label": 3}) == payload
    assert encode_example({"label": 3, "name": b"first", "score": [0.5]}) == payload


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (True, np.array([1], np.int64)),
        ([-(2**63), 2**63 - 1], np.array([-(2**63), 2**63 - 1], np.int64)),
        ([np.uint64(2**60 + 1), -1], np.array([2**60 + 1, -1], np.int64)),
        (np.arange(6, dtype=">u2").reshape(2, 3).T, np.array([0, 3, 1, 4, 2, 5], np.int64)),
        ([1, 0.5], np.array([1, 0.5], np.float32)),
        (np.arange(5000, dtype=">f8"), np.arange(5000, dtype=np.float32)),
        (np.zeros(0, np.int8), np.zeros(0, np.int64)),
        (b"ends\0\0", [b"ends\0\0"]),
        ([[b"a\0"], [b""]], [b"a\0", b""]),
        (("猫", bytearray(b"b")), ["猫".encode(), b"b"]),
        (np.array(["a", "bc"]), [b"a", b"bc"]),
    ],
)
def test_any_value_is_stored_truly(value, expected):
    assert exact(decode_example(encode_example({"x": value}))["x"]) == exact(expected)


@pytest.mark.filterwarnings("ignore:Creating an ndarray from ragged")
@pytest.mark.parametrize(
    "value",
    [
        2**63,
        [-1, 2**63],
        10**30,
        [10**400, 0.5],
        np.array([2**63], "u8"),
        1j,
        [1, "a"],
        [1, None],
        [[1], [2, 3]],
        {"a": 1},
        "\ud800",
        np.datetime64("2020"),
    ],
)
def test_a_value_that_cannot_be_stored_names_its_feature(value):
    with pytest.raises(InvalidValueError, match="feature 'x'"):
        encode_example({"x": value})


def test_a_float_too_large_warns():
    with pytest.warns(AsynclogWarning, match=r"feature 'x'.*infinity"):
        assert decode_example(encode_example({"x": 1e40}))["x"].tolist() == [np.inf]


def test_rows_of_an_array_are_steps_and_text_is_not():
    _, lists = decode_sequence_example(encode_sequence_example({}, {"x": np.eye(2)}))
    assert [step.tolist() for step in lists["x"]] == [[1, 0], [0, 1]]
    with pytest.raises(InvalidValueError, match="steps"):
        encode_sequence_example({}, {"x": "abc"})
    with pytest.raises(InvalidValueError, match="name must be a str"):
        encode_example({1: 2})


def test_feature_lists_are_not_dropped_silently():
    with pytest.warns(AsynclogWarning, match="decode_sequence_example"):
        assert decode_example(encode_sequence_example({"a": b"b"}, {"x": [1]})) == {"a": [b"b"]}


@pytest.mark.parametrize("payload", [b"\xff\xd8\xff", Event(wall_time=1).SerializeToString()])
def test_another_kind_of_payload_is_an_error(payload):
    with pytest.raises(CorruptDataError, match="not an Example"):
        decode_example(payload)


def test_a_mutated_example_decodes_or_raises_our_error():
    errors = 0
    for _, mutated in mutations(payload_of(records_of("examples")[1]), 400):
        try:
            encode_sequence_example(*decode_sequence_example(mutated))
        except CorruptDataError:
            errors += 1
    assert errors > 100
