import io

import numpy as np
import pytest
from PIL import Image

from asynclog import AsynclogWarning
from tests.support.logs import events_of, pixels_of

PICTURE = np.random.default_rng(0).integers(0, 256, (8, 10, 4), np.uint8)
RGB = PICTURE[..., :3]


@pytest.fixture
def shown(written):
    def show(image, **options):
        value = written("image", image, **options).image
        pixels = pixels_of(value.encoded_image_string)
        assert (value.height, value.width, value.colorspace) == np.atleast_3d(pixels).shape
        return pixels.tolist()

    return show


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_the_layout_is_inferred(shown, channels):
    picture = PICTURE[..., :channels]
    assert shown(picture) == shown(picture.transpose(2, 0, 1)) == picture.squeeze().tolist()


def test_a_given_layout_is_followed(shown):
    ambiguous = RGB[:3]
    assert shown(ambiguous, layout="HWC") == ambiguous.tolist()
    assert shown(ambiguous, layout="CHW") == ambiguous.transpose(1, 2, 0).tolist()
    assert shown(RGB[..., 0], layout="WH") == RGB[..., 0].T.tolist()


@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        (np.array([0, 10, 128, 255], np.int64), {}, [0, 10, 128, 255]),
        (np.array([0, 1], np.int32), {}, [0, 1]),
        ([0, 10, 128, 255], {}, [0, 10, 128, 255]),
        (np.array([False, True]), {}, [0, 255]),
        (np.array([0, 257 * 100, 65535], ">u2"), {}, [0, 100, 255]),
        (np.array([0, 0.5, 1], np.float16), {}, [0, 128, 255]),
        (np.arange(256, dtype=np.float32) / 255, {}, list(range(256))),
        (np.array([-1.0, 0.0, 1.0]), {"value_range": (-1, 1)}, [0, 128, 255]),
        (np.array([0, 5], np.uint8), {"value_range": (0, 5)}, [0, 255]),
        (10**9 + np.array([0, 51], np.int32), {"value_range": (1e9, 1e9 + 51)}, [0, 255]),
    ],
)
def test_pixel_values(shown, row, options, expected):
    assert shown([row], **options) == [expected]


@pytest.mark.parametrize(
    ("row", "expected"),
    [([-0.5, 1.01, np.nan], [0, 255, 0]), ([np.inf, 1e300], [255, 255]), ([-1, 256], [0, 255])],
)
def test_values_out_of_range_are_clipped_with_one_warning(shown, row, expected):
    with pytest.warns(AsynclogWarning, match="value_range=") as caught:
        assert shown([row]) == shown([row]) == [expected]
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [
        ("1", 1, [255, 255, 255]),
        ("L", 7, 7),
        ("LA", (7, 9), [7, 9]),
        ("La", (7, 255), [7, 255]),
        ("P", (255, 0, 0), [255, 0, 0]),
        ("RGB", (1, 2, 3), [1, 2, 3]),
        ("RGBA", (1, 2, 3, 4), [1, 2, 3, 4]),
        ("RGBX", (1, 2, 3, 4), [1, 2, 3]),
        ("RGBa", (1, 2, 3, 255), [1, 2, 3, 255]),
        ("CMYK", (0, 255, 255, 0), [255, 0, 0]),
        ("HSV", (0, 255, 255), [255, 0, 0]),
        ("YCbCr", (90, 128, 128), [90, 90, 90]),
        ("I", 200, 200),
        ("I", 257 * 100, 100),
        ("I;16", 257 * 100, 100),
        ("I;16B", 257 * 100, 100),
        ("F", 0.5, 128),
        ("F", 200.0, 200),
    ],
)
def test_a_pillow_image_of_any_mode_looks_as_it_should(shown, mode, colour, expected):
    assert shown(Image.new(mode, (3, 2), colour)) == [[expected] * 3] * 2


def test_a_lab_image_is_shown_in_colour(shown):
    red = Image.new("RGB", (1, 1), (255, 0, 0)).convert("LAB")
    assert shown(red)[0][0] == pytest.approx([255, 0, 0], abs=8)


def test_a_palette_keeps_its_transparency(shown):
    image = Image.new("P", (1, 1), (255, 0, 0))
    image.info["transparency"] = 0
    assert shown(image) == [[[255, 0, 0, 0]]]


@pytest.mark.parametrize("name", ["PNG", "JPEG", "GIF", "BMP", "WEBP"])
def test_an_encoded_file_is_passed_through(written, name):
    file = io.BytesIO()
    Image.fromarray(RGB).save(file, name)
    image = written("image", file.getbuffer()).image
    assert (image.height, image.width, image.encoded_image_string) == (8, 10, file.getvalue())


def test_jpeg_shows_transparency_as_white(written):
    image = np.zeros((8, 8, 4), np.uint8)
    encoded = written("image", image, format="jpeg").image.encoded_image_string
    assert encoded.startswith(b"\xff\xd8")
    assert pixels_of(encoded).min() == 255


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        ([RGB, Image.fromarray(RGB[:5]), RGB[..., 0]], [RGB, RGB[:5], RGB[..., 0]]),
        (np.stack([RGB, RGB[::-1]]).transpose(0, 3, 1, 2), [RGB, RGB[::-1]]),
        (RGB.transpose(2, 0, 1), RGB.transpose(2, 0, 1)),
    ],
)
def test_a_list_is_one_event(writer, tmp_path, images, expected):
    writer.write_image_list("x", 4, images)
    (event,) = events_of(tmp_path)[1:]
    for index, (value, pixels) in enumerate(zip(event.summary.value, expected, strict=True)):
        assert value.tag == f"x/image/{index}"
        np.testing.assert_array_equal(pixels_of(value.image.encoded_image_string), pixels)


@pytest.mark.parametrize(
    ("kind", "image", "options", "cause"),
    [
        ("image", np.zeros((3, 10, 3)), {}, "layout="),
        ("image", np.zeros((8, 10, 5)), {}, "1 to 4 channels"),
        ("image", np.zeros((2, 3, 8, 10)), {}, "write_image_list"),
        ("image", np.zeros((0, 10)), {}, "no pixels"),
        ("image", RGB, {"layout": "CHW"}, "8 channels"),
        ("image", RGB, {"layout": "HW"}, "does not fit"),
        ("image", RGB, {"layout": "RGB"}, "not an order"),
        ("image", RGB, {"value_range": (1, 1)}, "value_range"),
        ("image", RGB, {"format": "tiff"}, "format"),
        ("image", np.zeros((1, 70_000)), {"format": "jpeg"}, "65,500"),
        ("image", np.broadcast_to(np.uint8(0), (10**6, 10**6)), {}, "over the limit"),
        ("image", b"<svg></svg>", {}, "<svg>"),
        ("image", "cat.png", {}, "real numbers"),
        ("image_list", [RGB, "cat.png"], {}, "x/image/1"),
        ("image_list", b"bytes", {}, "a list or a batch"),
    ],
)
def test_bad_input_is_refused(refused, kind, image, options, cause):
    refused(kind, image, cause, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_deep_pillow_image_follows_value_range(shown, dtype):
    image = Image.fromarray(np.array([[0, 200, 1000]], dtype))
    assert shown(image, value_range=(0, 1000)) == [[0, 51, 255]]


def test_a_float_pillow_image_just_over_one_is_clipped(shown):
    with pytest.warns(AsynclogWarning, match="clipped"):
        assert shown(Image.fromarray(np.array([[0.5, 1.01]], np.float32))) == [[128, 255]]


def test_a_generator_may_refill_one_buffer(writer, tmp_path):
    buffer = np.zeros((2, 2), np.uint8)
    writer.write_image_list("x", 0, (np.add(buffer, 10, out=buffer) for _ in range(3)))
    images = [value.image for value in events_of(tmp_path)[1].summary.value]
    assert [pixels_of(image.encoded_image_string).max() for image in images] == [10, 20, 30]
