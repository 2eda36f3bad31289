import io
import struct
import tracemalloc
import wave

import numpy as np
import pytest
from google.protobuf.struct_pb2 import Struct
from PIL import Image

from asynclog import (
    CorruptDataError,
    InvalidValueError,
    LoggedAudio,
    LoggedImage,
    LoggedValue,
    read_events,
    read_values,
)
from asynclog._summaries.tensor_proto import DTYPE_CODES, to_array, to_proto
from asynclog.proto import Event, HistogramProto, Summary, TensorProto
from tests.reading.logs import TIME, event, image_value, png, purge, scalar, tensor_value, write

PIXELS = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)


def decoded(folder, *values):
    write(folder, event(1, *values))
    return [(value.kind, value.value) for value in read_values(folder)]


def strings(*items):
    return np.array(items, object)


def wav(samples, width, channels=1):
    stream = io.BytesIO()
    with wave.open(stream, "wb") as file:
        file.setparams((channels, width, 8000, 0, "NONE", ""))
        file.writeframes(samples)
    return stream.getvalue()


def test_events_come_back_as_written(tmp_path):
    events = [Event(file_version="brain.Event:2"), scalar("x", 2, 1), purge(0), scalar("x", 1, 2)]
    assert list(read_events(write(tmp_path, *events))) == events
    assert list(read_events(tmp_path)) == events


def test_events_of_several_runs_are_refused(tmp_path):
    write(tmp_path / "a", scalar("x", 0, 1))
    write(tmp_path / "b", scalar("x", 0, 1))
    with pytest.raises(InvalidValueError, match="2 runs"):
        read_events(tmp_path)


def test_values_come_as_written_whatever_was_resumed(tmp_path):
    write(tmp_path / "run", scalar("x", 2, 1), purge(0), scalar("x", 1, 2))
    assert list(read_values(tmp_path)) == [
        LoggedValue("run", "x", 2, TIME + 2, "scalar", 1.0),
        LoggedValue("run", "x", 1, TIME + 1, "scalar", 2.0),
    ]


def test_tags_and_kinds_select(tmp_path):
    write(tmp_path, scalar("a/x", 0, 1), event(0, image_value("a/y", b""), image_value("b", b"")))
    assert [value.tag for value in read_values(tmp_path, tags="a/*", kinds="image")] == ["a/y"]
    with pytest.raises(InvalidValueError, match="unknown kind 'images': use scalar"):
        read_values(tmp_path, kinds=["images"])


def test_metadata_holds_for_a_tag_within_its_run(tmp_path):
    write(tmp_path / "a", event(0, tensor_value("x", 0.1, "scalars"), tensor_value("x", 0.2)))
    write(tmp_path / "b", event(0, tensor_value("x", 0.3)))
    assert [value.kind for value in read_values(tmp_path)] == ["scalar", "scalar", "tensor"]


def test_both_forms_of_a_histogram_are_alike(tmp_path):
    ladder = HistogramProto(min=1, max=4, sum=9, bucket_limit=[2, 1e308], bucket=[3, 1])
    (_, legacy), (kind, tensor) = decoded(
        tmp_path,
        Summary.Value(tag="legacy", histo=ladder),
        tensor_value("tensor", [[1.0, 2, 3], [2, 4, 1]], "histograms"),
    )
    for each in (legacy, tensor):
        assert np.array([each.left, each.right, each.counts]).tolist() == [[1, 2], [2, 4], [3, 1]]
    assert (kind, legacy.sum, tensor.sum) == ("histogram", 9, None)


def test_both_forms_of_media_give_a_value_for_each_item(tmp_path):
    assert decoded(
        tmp_path,
        image_value("a", b"one"),
        tensor_value("b", strings(b"3", b"2", b"two", b"three"), "images"),
        Summary.Value(tag="c", audio=Summary.Audio(encoded_audio_string=b"four")),
        tensor_value("d", strings([b"five", b"label"]), "audio"),
        tensor_value("e", strings(b"six"), "audio"),
    ) == [
        *(("image", LoggedImage(data)) for data in (b"one", b"two", b"three")),
        *(("audio", LoggedAudio(data)) for data in (b"four", b"five", b"six")),
    ]


def test_text_is_a_string_or_a_table(tmp_path):
    texts = ["é\0".encode(), [b"\xff"], [[b"a", b"b"]]]
    values = [tensor_value("t", np.array(text, object), "text") for text in texts]
    assert [text for _, text in decoded(tmp_path, *values)] == ["é\0", "\ufffd", [["a", "b"]]]


def test_hyperparameters_are_a_dict(tmp_path):
    start = Struct()
    start.update({"lr": 0.1, "name": "a", "amp": False})
    value = Summary.Value(tag="_hparams_/session_start_info")
    value.metadata.plugin_data.plugin_name = "hparams"
    value.metadata.plugin_data.content = bytes([0x1A, start.ByteSize()]) + start.SerializeToString()
    assert decoded(tmp_path, value) == [("hparams", {"lr": 0.1, "name": "a", "amp": False})]


def test_what_has_no_decoding_is_still_returned(tmp_path):
    float8 = Summary.Value(tag="a", tensor=TensorProto(dtype=24, tensor_content=b"1"))
    write(tmp_path, Event(graph_def=b"graph"))
    graph, other, (kind, array) = decoded(tmp_path, float8, tensor_value("b", [1, 2], "scalars"))
    assert (graph, other) == (("graph", b"graph"), ("other", float8))
    assert (kind, array.tolist()) == ("tensor", [1, 2])


@pytest.mark.parametrize("dtype", DTYPE_CODES, ids=str)
def test_tensors_are_bit_exact(tmp_path, dtype):
    noise = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 256, 96, np.uint8)
    items = noise.view(dtype)
    arrays = [items.reshape(2, -1).T, items[:1].reshape(()), items[:0].reshape(0, 3)]
    found = decoded(tmp_path, *(tensor_value("t", array, "asynclog_tensor") for array in arrays))
    for (kind, back), array in zip(found, arrays, strict=True):
        assert (kind, back.dtype, back.shape) == ("tensor", dtype, array.shape)
        assert back.tobytes() == array.tobytes()
        assert back.flags.writeable


def test_a_big_endian_array_is_stored_little_endian():
    assert to_proto(np.array([1], ">i2")).tensor_content == b"\x01\x00"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"dtype": "DT_INT8", "int_val": [-1, 2]}, np.int8([-1, 2, 2])),
        ({"dtype": "DT_DOUBLE"}, np.zeros(3)),
        ({"dtype": "DT_HALF", "half_val": [0x3C00]}, np.ones(3, np.float16)),
        ({"dtype": "DT_HALF", "half_val": [0, 0x3FC00000]}, np.float16([0, 1.5, 1.5])),
        ({"dtype": "DT_BFLOAT16", "half_val": [-0x40400000]}, np.float32([-1.5] * 3)),
        ({"dtype": "DT_UINT8", "uint32_val": [200]}, np.uint8([200] * 3)),
        ({"dtype": "DT_BFLOAT16", "tensor_content": b"\xc0\x3f" * 3}, np.float32([1.5] * 3)),
        ({"dtype": "DT_COMPLEX64", "scomplex_val": [1, 2]}, np.complex64([1 + 2j] * 3)),
        ({"dtype": "DT_UINT64", "uint64_val": [2**64 - 1]}, np.uint64([2**64 - 1] * 3)),
        ({"dtype": "DT_STRING", "string_val": [b"a\0"]}, strings(b"a\0", b"a\0", b"a\0")),
    ],
)
def test_the_forms_of_other_writers_decode(fields, expected):
    array = to_array(TensorProto(tensor_shape={"dim": [{"size": 3}]}, **fields))
    assert (array.dtype, array.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.parametrize(("size", "content"), [(2**50, b""), (-1, b"1234"), (2, b"1234")])
def test_a_tensor_that_does_not_fit_its_shape_is_damage(tmp_path, size, content):
    tensor = TensorProto(dtype=1, tensor_shape={"dim": [{"size": size}]}, tensor_content=content)
    with pytest.raises(CorruptDataError, match=r"offset 0: .*shape"):
        decoded(tmp_path, Summary.Value(tag="t", tensor=tensor))


def test_an_image_gives_its_pixels():
    image = LoggedImage(png(PIXELS))
    assert image.format == "png"
    np.testing.assert_array_equal(image.to_array(), PIXELS)


def test_an_animation_gives_its_frames_in_colour():
    frames = [Image.new("RGB", (3, 2), colour) for colour in ("red", "blue")]
    stream = io.BytesIO()
    frames[0].save(stream, "GIF", save_all=True, append_images=frames[1:])
    np.testing.assert_array_equal(LoggedImage(stream.getvalue()).to_array(), np.stack(frames))


@pytest.mark.parametrize(
    ("width", "samples"),
    [(1, b"\x00\xc0"), (2, b"\x00\x80\x00\x40"), (3, b"\0\0\x80\0\0\x40")],
)
def test_pcm_of_any_width_has_full_scale_at_one(width, samples):
    audio = LoggedAudio(wav(samples, width, channels=2))
    assert (audio.sample_rate, audio.to_array().tolist()) == (8000, [[-1, 0.5]])


def test_float_wav_decodes():
    data = bytearray(wav(struct.pack("<2f", 0.25, -2), 4))
    data[20] = 3
    assert LoggedAudio(bytes(data)).to_array().tolist() == [[0.25], [-2]]


@pytest.mark.parametrize("media", [LoggedImage, LoggedAudio])
def test_media_that_does_not_decode_shows_its_start(media):
    with pytest.raises(CorruptDataError, match="<html>"):
        media(b"<html>").to_array()


def test_a_stream_holds_a_few_chunks_and_not_the_file(tmp_path):
    write(tmp_path, *[event(0, image_value("x", bytes(200_000)))] * 150)
    tracemalloc.start()
    try:
        size = sum(len(value.value.data) for value in read_values(tmp_path))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size == 30_000_000
    assert peak < size / 3
