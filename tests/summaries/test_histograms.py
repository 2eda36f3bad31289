import math

import numpy as np
import pytest

from asynclog import AsynclogWarning
from asynclog.proto import Event, HistogramProto
from tests.support.logs import values_of

RNG = np.random.default_rng(0)
INPUTS = {
    "constant": np.full(9, -50.0),
    "one value": 3,
    "bool": np.array([True, False, True]),
    "int8": np.arange(-128, 128).astype(np.int8),
    "int64": np.array([-(2**62), 5, 2**62]),
    "uint16": np.array([0, 65535], np.uint16),
    "float16": np.array([60000, -60000, 1], np.float16),
    "large float32": np.array([3e38, -3e38, 1], np.float32),
    "large float64": np.array([1.7e308, 1.7e308, -1.7e308, 1e200]),
    "narrow": 1e9 + np.arange(5) * 1.2e-7,
    "denormal": np.array([0, 5e-324, 1e-323]),
    "big-endian and strided": RNG.normal(size=(40, 30)).astype(">f4").T[::2],
    "broadcast": np.broadcast_to(np.arange(3.0), (4, 3)),
    "many": RNG.normal(size=50_000).astype(np.float32),
    "nested lists": [[1, 2.5], [3, -4]],
}


@pytest.mark.parametrize("name", INPUTS)
def test_every_value_is_in_its_bucket_and_the_statistics_are_exact(written, name):
    original = np.array(INPUTS[name], np.float64)
    histogram = written("histogram", INPUTS[name]).histo
    np.testing.assert_array_equal(np.array(INPUTS[name], np.float64), original)

    values = original.ravel()
    assert (histogram.min, histogram.max, histogram.num) == (min(values), max(values), len(values))
    limits = np.array(histogram.bucket_limit)
    assert limits[0] >= histogram.min and limits[-1] == histogram.max
    assert (limits[1:] > limits[:-1]).all()
    assert np.cumsum(histogram.bucket).tolist() == [(values <= limit).sum() for limit in limits]
    assert math.isfinite(histogram.sum) and math.isfinite(histogram.sum_squares)
    if name != "large float64":
        assert histogram.sum == pytest.approx(math.fsum(values), abs=1e-12 * abs(values).sum())
        assert histogram.sum_squares == pytest.approx(math.fsum(values**2), rel=1e-12)


def test_values_that_are_not_finite_are_left_out_with_one_warning(written):
    with pytest.warns(AsynclogWarning, match="'x'.* 3 NaN or infinite") as caught:
        for _ in range(2):
            histogram = written("histogram", [1, 2, math.nan, math.inf, -math.inf]).histo
    assert len(caught) == 1
    assert (histogram.min, histogram.max, histogram.num, sum(histogram.bucket)) == (1, 2, 2, 2)


@pytest.mark.parametrize("values", [[], [math.nan], np.zeros((0, 3)), HistogramProto()])
def test_a_diverged_model_does_not_crash_its_logger(writer, tmp_path, values):
    with pytest.warns(AsynclogWarning, match="skipped"):
        writer.write_histogram("x", 0, values)
    assert values_of(tmp_path) == []
    assert writer.stats().pending == 0


def test_a_ready_histogram_is_written_as_it_is(written):
    ready = HistogramProto(min=0, max=2, num=3, bucket_limit=[1, math.inf], bucket=[1, 2])
    assert written("histogram", ready).histo == ready


def cyclic_list():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (HistogramProto(bucket_limit=[1, 2], bucket=[1]), "1 counts for 2 limits"),
        (HistogramProto(bucket_limit=[2, 1], bucket=[1, 1]), "ascend"),
        (HistogramProto(max=math.inf, bucket_limit=[1], bucket=[1]), "finite"),
        (HistogramProto(bucket_limit=[1], bucket=[-1]), "negative"),
        (Event(), "expected a protobuf HistogramProto"),
        (["a", "b"], "real numbers"),
        ([1, None], "real numbers"),
        (np.ones(2, complex), "real numbers"),
        ([[1, 2], [3]], "differ in shape"),
        (cyclic_list(), "nested"),
    ],
)
def test_bad_input_is_refused(refused, values, cause):
    refused("histogram", values, cause)
