"""Every hand-encoded path gives the message that protobuf builds."""

import io
import math
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from asynclog._events import encoder
from asynclog._formats import png
from asynclog._formats.tfrecord import TFRECORD
from asynclog._summaries import audio, histogram, image, tensor
from asynclog.proto import Event

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)

# Around each width of a varint, for steps and for the lengths that tags give.
edges = st.builds(lambda power, off: 2 ** (7 * power) + off, st.integers(0, 8), st.integers(-2, 1))
steps = st.one_of(edges, st.integers(-(2**63), 2**63 - 1), st.integers(0, 2**22))
long_tags = st.builds(str.__mul__, st.sampled_from("aé"), st.integers(55, 130) | st.just(16_380))
tags = st.one_of(st.text(st.characters(codec="utf-8"), min_size=1), long_tags)
floats = st.floats(width=32, allow_nan=False)
WALL_TIME = 1_700_000_000.25


@pytest.fixture(autouse=True)
def fixed_clock(monkeypatch):
    monkeypatch.setattr("asynclog.meta.time.time", lambda: WALL_TIME)


def new_encoder():
    tags = SimpleNamespace(claim=lambda *_: [])
    return encoder.EventEncoder(lambda *_: None, has_folder=False, tags=tags)


def built(step, *values):
    return Event(wall_time=WALL_TIME, step=step, summary={"value": values})


def encoded(tag, step, draft):
    return b"".join(new_encoder().submit(step, lambda: draft).record.snapshot().encode())


@seeded
@given(tags, st.lists(st.tuples(steps, floats), min_size=1, max_size=6))
def test_scalar(tag, points):
    events = new_encoder()
    for step, value in points:
        expected = built(step, {"tag": tag, "simple_value": value})
        assert events.scalar(tag, step, value).record == expected.SerializeToString()


@seeded
@given(st.dictionaries(tags, floats, min_size=1, max_size=8), st.lists(steps, max_size=3))
def test_scalars(mapping, step_list):
    events = new_encoder()
    values = [{"tag": tag, "simple_value": value} for tag, value in mapping.items()]
    for step in step_list:
        assert events.scalars(step, mapping, "").record == built(step, *values).SerializeToString()


@seeded
@given(tags, steps, st.lists(floats.filter(math.isfinite), min_size=1, max_size=40))
def test_histogram(tag, step, values):
    values = [value + 0.0 for value in values]  # -0.0 and 0.0 tie as the minimum
    event = Event.FromString(encoded(tag, step, histogram.draft(tag, values)))
    found = event.summary.value[0].histo
    limits = list(found.bucket_limit)
    cumulative = [sum(value <= limit for value in values) for limit in limits]
    expected = {
        "min": min(values),
        "max": max(values),
        "num": len(values),
        "bucket_limit": limits,
        "sum": found.sum,
        "sum_squares": found.sum_squares,
        "bucket": np.diff([0, *cumulative]).tolist(),
    }
    assert event == built(step, {"tag": tag, "histo": expected})
    assert cumulative[-1] == len(values)
    assert found.sum_squares == pytest.approx(sum(value**2 for value in values))


pictures = arrays(np.uint8, st.tuples(st.integers(1, 40), st.integers(1, 40), st.integers(1, 4)))


@seeded
@given(tags, steps, pictures)
def test_image(tag, step, picture):
    height, width, channels = picture.shape
    data = b"".join(png.encode(picture))
    fields = {"height": height, "width": width, "colorspace": channels}
    expected = built(step, {"tag": tag, "image": {**fields, "encoded_image_string": data}})
    draft = image.draft(tag, picture, "HWC", None, "png")
    assert encoded(tag, step, draft) == expected.SerializeToString()


@pytest.mark.parametrize("deflate", [png.fast_zlib, zlib], ids=["installed", "standard"])
@seeded
@given(pictures)
def test_png_decodes_to_the_same_pixels_in_pillow(deflate, picture):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(png, "fast_zlib", deflate)
        data = b"".join(png.encode(picture))
    Image.open(io.BytesIO(data)).verify()  # the checksums of the chunks
    np.testing.assert_array_equal(np.atleast_3d(Image.open(io.BytesIO(data))), picture)


@seeded
@given(tags, steps, arrays(np.int16, st.integers(1, 9000)), st.integers(1, 2**24))
def test_audio(tag, step, samples, rate):
    data = encoded(tag, step, audio.draft(tag, samples, rate, None))
    wav = Event.FromString(data).summary.value[0].audio.encoded_audio_string
    fields = {"sample_rate": rate, "num_channels": 1, "length_frames": len(samples)}
    sound = {**fields, "encoded_audio_string": wav, "content_type": "audio/wav"}
    assert Event.FromString(data) == built(step, {"tag": tag, "audio": sound})
    assert wav[44:] == samples.tobytes()


@seeded
@given(tags, steps, arrays(np.float32, st.lists(st.integers(0, 20), max_size=3).map(tuple)))
def test_tensor(tag, step, array):
    shape = {"dim": [{"size": size} for size in array.shape]}
    value = {
        "tag": tag,
        "metadata": {"plugin_data": {"plugin_name": "asynclog_tensor"}},
        "tensor": {"dtype": "DT_FLOAT", "tensor_shape": shape, "tensor_content": array.tobytes()},
    }
    assert Event.FromString(encoded(tag, step, tensor.draft(tag, array))) == built(step, value)


@seeded
@given(st.lists(st.binary(max_size=40), max_size=5), st.integers(1, 30))
def test_framing_in_bulk(payloads, repeats):
    payloads *= repeats
    assert TFRECORD.encode_many(payloads) == b"".join(map(TFRECORD.encode, payloads))
