"""pack, unpack, pack_img and unpack_img."""

import io
import struct

import numpy as np
import pytest
from PIL import Image

from asynclog import AsynclogWarning, CorruptDataError, InvalidValueError
from asynclog.recordio import IRHeader, pack, pack_img, unpack, unpack_img
from tests.datasets.support import FILES, array_of, largest_difference, mutations, payload_of

HEADER = IRHeader(0, 1.0, 2, 0)
JPEG_TOLERANCE = 3  # Pillow may be built on another JPEG library than OpenCV's


def cases(*names):
    records = [record for name in names for record in FILES[f"recordio/{name}.rec"]["records"]]
    return pytest.mark.parametrize("record", records, ids=lambda record: record["name"])


def round_trip(image, img_fmt=".png", **options):
    return unpack_img(pack_img(HEADER, image, img_fmt=img_fmt, **options))[1]


@cases("labels")
@pytest.mark.filterwarnings("ignore:a label above")
def test_pack_and_unpack_agree_with_mxnet(record):
    given, payload = record["input"], payload_of(record)
    assert pack(given["header"], bytes.fromhex(given["body_hex"])) == payload
    header, body = unpack(payload)
    assert body == payload[record["body_offset"] :]
    assert {**header._asdict(), "label": np.array(header.label).tolist()} == record["header"]
    assert isinstance(header.label, np.ndarray if header.flag else float)


@pytest.mark.parametrize(
    ("label", "flag"), [(np.int64(3), 0), (np.float16(3), 0), (np.array(3), 1)]
)
def test_numpy_labels_get_the_flag_that_mxnet_gives(label, flag):
    header, _ = unpack(pack((9, label, np.int64(1), 0), b""))
    assert (header.flag, header.label) == (flag, 3)


@pytest.mark.parametrize("label", [25130987, -25130987, [1, 25130987], np.int32(2**24 + 1), 1e39])
def test_a_label_that_float32_changes_warns(label):
    with pytest.warns(AsynclogWarning, match="float32"):
        pack((0, label, 0, 0), b"")


@pytest.mark.parametrize("label", [2**24, 2**30, 0.1, float("inf"), float("nan")])
def test_other_labels_do_not_warn(label):
    np.testing.assert_equal(unpack(pack((0, label, 0, 0), b""))[0].label, np.float32(label))


@pytest.mark.parametrize(
    ("header", "cause"),
    [((0, label, 0, 0), "label") for label in (None, "3", 1j, [1, None], 10**400)]
    + [((0, 0, bad, 0), "id and id2") for bad in (-1, 1.5, 2**64)]
    + [((0, 0, 0), "a header is")],
)
def test_a_bad_header_is_refused(header, cause):
    with pytest.raises(InvalidValueError, match=cause):
        pack(header, b"")


def test_a_payload_without_a_header_is_named():
    with pytest.raises(CorruptDataError, match="found 23 bytes"):
        unpack(bytes(23))
    claim = struct.pack("<IfQQ", 2**32 - 1, 0, 0, 0)
    with pytest.raises(CorruptDataError, match="claims 4,294,967,295 labels"):
        unpack(claim)


@cases("images", "images_foreign")
@pytest.mark.filterwarnings("error")
def test_unpack_img_gives_the_pixels_of_opencv(record):
    for iscolor, expected in record["unpack_img"].items():
        _, image = unpack_img(payload_of(record), int(iscolor))
        tolerance = JPEG_TOLERANCE if record["name"].endswith(".jpg") else int(iscolor == "0")
        assert largest_difference(image, array_of(expected)) <= tolerance
        assert image.flags.writeable and image.flags.c_contiguous


@cases("images")
def test_pack_img_stores_the_image_that_opencv_stores(record):
    given, header = record["input"], IRHeader(**record["header"])
    found, image = unpack_img(pack_img(header, array_of(given["array"]), **given["kwargs"]))
    tolerance = JPEG_TOLERANCE if record["name"].endswith(".jpg") else 0
    assert found == header
    assert largest_difference(image, array_of(record["unpack_img"]["-1"])) <= tolerance


@pytest.mark.parametrize("img_fmt", [".PNG", "png", ".bmp", ".webp", ".tiff"])
def test_arrays_are_bgr_and_the_stored_image_has_true_colours(img_fmt):
    red = np.full((2, 4, 3), (0, 0, 255), np.uint8)[:, ::2]
    body = unpack(pack_img(HEADER, red, img_fmt=img_fmt))[1]
    assert Image.open(io.BytesIO(body)).getpixel((0, 0)) == (255, 0, 0)
    assert round_trip(red, img_fmt).tolist() == red.tolist()


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [
        ("RGB", "red", [0, 0, 255]),
        ("P", (255, 0, 0), [0, 0, 255]),
        ("L", 9, 9),
        ("RGBA", (255, 0, 0, 7), [0, 0, 255, 7]),
        ("1", 1, [255] * 3),
    ],
)
def test_a_pil_image_keeps_its_colours(mode, colour, expected):
    assert round_trip(Image.new(mode, (2, 2), colour))[0, 0].tolist() == expected


@pytest.mark.parametrize("shape", [(3, 5), (3, 5, 3), (3, 5, 4)])
@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
def test_png_keeps_sixteen_bits(shape, dtype):
    image = np.random.default_rng(0).integers(0, 2**16, shape).astype(dtype)
    assert round_trip(image).tolist() == image.tolist()


def test_quality_is_clamped():
    image = np.arange(64, dtype=np.uint8).reshape(8, 8)
    packed = {quality: pack_img(HEADER, image, quality) for quality in (-5, 1, 100, 200)}
    assert packed[-5] == packed[1] != packed[100] == packed[200]


def test_other_numbers_are_rounded_and_a_loss_warns():
    assert round_trip(np.array([[0.6, 200.4]])).tolist() == [[1, 200]]
    with pytest.warns(AsynclogWarning, match="clipped"):
        assert round_trip(np.array([[-3, 300, np.nan]])).tolist() == [[0, 255, 0]]
    with pytest.warns(AsynclogWarning, match="multiply it by 255"):
        assert round_trip(np.array([[0.2, 1.0]])).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    "image",
    [np.zeros(shape, np.uint8) for shape in ((4,), (0, 4), (4, 4, 2), (3, 8, 8), (1, 4, 4, 3))]
    + [np.zeros((4, 4), bool), None, "face.jpg", [[1], [1, 2]]],
)
@pytest.mark.filterwarnings("ignore:Creating an ndarray from ragged")
def test_what_is_not_an_image_is_refused(image):
    with pytest.raises(InvalidValueError, match="an image must"):
        pack_img(HEADER, image)


def test_bad_options_are_refused():
    image = np.zeros((1, 1), np.uint8)
    with pytest.raises(InvalidValueError, match=r".jpg"):
        pack_img(HEADER, image, img_fmt=".xyz")
    with pytest.raises(InvalidValueError, match="quality"):
        pack_img(HEADER, image, ".png")
    with pytest.raises(InvalidValueError, match="iscolor"):
        unpack_img(pack_img(HEADER, image), 7)


def test_a_body_that_is_not_a_whole_image_is_an_error(monkeypatch):
    noise = pack_img(HEADER, np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8))
    with pytest.raises(CorruptDataError, match="empty"):
        unpack_img(pack(HEADER, b""))
    with pytest.raises(CorruptDataError, match="like a web page"):
        unpack_img(pack(HEADER, b"<html>"))
    with pytest.raises(CorruptDataError, match="damaged"):
        unpack_img(noise[:-200])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(CorruptDataError, match="MAX_IMAGE_PIXELS"):
        unpack_img(noise)


@pytest.mark.parametrize(("img_fmt", "dtype"), [(".jpg", "u1"), (".png", "u1"), (".png", "u2")])
def test_a_mutated_image_decodes_or_raises_our_error(img_fmt, dtype):
    payload = pack_img(HEADER, np.arange(48, dtype=dtype).reshape(4, 4, 3), img_fmt=img_fmt)
    errors = 0
    for _, mutated in mutations(payload, 100):
        try:
            assert unpack_img(mutated)[1].size
        except CorruptDataError:
            errors += 1
    assert errors > 10
