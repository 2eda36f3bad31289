"""Images in records, with the pixels that OpenCV gives, since mxnet uses it.

The arrays of `pack_img` and `unpack_img` are BGR or BGRA. The `decode_` functions give RGB.
"""

from __future__ import annotations

import contextlib
import io
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, SupportsInt

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from asynclog._formats import png
from asynclog._formats.signatures import describe_start
from asynclog._util.warn import warn
from asynclog.errors import CorruptDataError, InvalidValueError
from asynclog.recordio.header import IRHeader, pack, unpack

_WRITE_FORMATS = {
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".png": "PNG",
    ".bmp": "BMP",
    ".webp": "WEBP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
}

# The usual formats of OpenCV. Pillow knows more, and hands some to other programs.
_READ_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000")
_SIXTEEN_BIT_MODES = ("I", "I;16", "I;16B", "I;16L")
_PNG_DEPTH_AND_COLOUR_TYPE = slice(24, 26)
_PNG_16_BIT_COLOUR = (b"\x10\2", b"\x10\6")  # RGB and RGBA


def pack_img(
    header: Sequence[Any], img: ArrayLike, quality: int = 95, img_fmt: str = ".jpg"
) -> bytes:
    """Encode an image, and make a record's payload of it.

    Args:
        header: An `IRHeader`, or a sequence of its four fields.
        img: A PIL image, or an array of values from 0 to 255: (H, W) or (H, W, 1) for gray,
            (H, W, 3) for BGR, (H, W, 4) for BGRA. Only PNG keeps the 16 bits of uint16.
        quality: 1 to 100 for JPEG, and the compression level 0 to 9 for PNG; both are clamped.
        img_fmt: `".jpg"`, `".png"`, `".bmp"`, `".webp"` or `".tiff"`.

    Raises:
        InvalidValueError: The header, the image or the format is unusable.
    """
    return pack(header, encode_image(img, quality, img_fmt))


def unpack_img(
    s: bytes | bytearray | memoryview, iscolor: int = -1
) -> tuple[IRHeader, NDArray[Any]]:
    """Split a record's payload into its header and its decoded image.

    Args:
        s: The payload.
        iscolor: -1 for the image as stored (gray, BGR or BGRA), 0 for gray (H, W), and 1 for BGR
            (H, W, 3). The last two give uint8, drop alpha and apply the EXIF orientation.

    Raises:
        InvalidValueError: `s` is not bytes, or `iscolor` is none of these.
        CorruptDataError: The payload holds no image, or a damaged one.
    """
    decoders = {-1: decode_unchanged, 0: decode_gray, 1: decode_rgb}
    if iscolor not in decoders:
        raise InvalidValueError(f"iscolor must be -1, 0 or 1, got {iscolor!r}")
    header, body = unpack(s)
    return header, _swap_red_and_blue(decoders[iscolor](body))


def encode_image(img: ArrayLike, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    kind = _WRITE_FORMATS.get("." + str(img_fmt).lower().lstrip("."))
    if kind is None:
        raise InvalidValueError(
            f"img_fmt must be one of {', '.join(_WRITE_FORMATS)}, got {img_fmt!r}"
        )
    if not isinstance(quality, SupportsInt):
        raise InvalidValueError(f"quality must be a number, got {quality!r}")
    pixels = _rgb_pixels(img)
    level = min(max(int(quality), 0), 9)
    if kind == "PNG" and pixels.dtype.type is np.uint16:
        return _encode_png16(pixels, level)
    if kind == "JPEG" and pixels.ndim == 3:
        pixels = pixels[..., :3]
    options: dict[str, dict[str, Any]] = {
        "JPEG": {"quality": min(max(int(quality), 1), 100)},
        "PNG": {"compress_level": level},
        "WEBP": {"lossless": True, "exact": True},
    }
    encoded = io.BytesIO()
    try:
        Image.fromarray(_as_uint8(pixels)).save(encoded, kind, **options.get(kind, {}))
    except (OSError, ValueError) as error:
        raise InvalidValueError(
            f"cannot encode an image of shape {pixels.shape} as {kind}: {error}"
        ) from error
    return encoded.getvalue()


def _encode_png16(pixels: NDArray[np.uint16], level: int) -> bytes:
    """Pillow cannot write colour with 16 bits a channel."""
    rows = b"".join(b"\0" + row.tobytes() for row in pixels.astype(">u2"))  # 0: no filter
    return b"".join(png.container(np.atleast_3d(pixels).shape, 16, zlib.compress(rows, level)))


def _rgb_pixels(img: ArrayLike) -> NDArray[Any]:
    if isinstance(img, Image.Image):  # it knows its own colours, so there is nothing to swap
        is_gray = Image.getmodebase(img.mode) == "L" and img.mode not in ("1", "LA")
        mode = "RGBA" if img.has_transparency_data else "RGB"
        return np.asarray(img if is_gray else img.convert(mode))
    try:
        pixels = np.asarray(img)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidValueError(f"an image must be one array: {error}") from error
    if pixels.dtype.kind not in "iuf":
        raise InvalidValueError(
            f"an image must be an array of numbers, got {type(img).__name__} of {pixels.dtype}"
        )
    if not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InvalidValueError(
            f"an image must have the shape (H, W) or (H, W, C) with 1, 3 or 4 channels, "
            f"got {pixels.shape}"
        )
    return _swap_red_and_blue(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _as_uint8(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """Rounded and clipped, never scaled, as OpenCV does. Unlike OpenCV, it says so."""
    if pixels.dtype == np.uint8:
        return pixels
    rounded = np.rint(pixels.astype(np.float64))
    clipped: NDArray[np.uint8] = np.nan_to_num(rounded).clip(0, 255).astype(np.uint8)
    if (clipped != rounded).any():
        warn("pixel values outside 0 to 255 were clipped")
    elif pixels.dtype.kind == "f" and 0 < pixels.max() <= 1:
        warn("an image of floats from 0 to 1 is stored almost black: multiply it by 255")
    return clipped


def _swap_red_and_blue(pixels: NDArray[Any]) -> NDArray[Any]:
    if pixels.ndim == 2:
        return pixels
    swapped = pixels.copy()
    swapped[..., 0], swapped[..., 2] = pixels[..., 2], pixels[..., 0]
    return swapped


@contextlib.contextmanager
def opened(body: bytes) -> Iterator[Image.Image]:
    """The image with its header read. What goes wrong in the block is blamed on the data."""
    if not body:
        raise CorruptDataError("the record holds no image: its body is empty")
    try:
        with Image.open(io.BytesIO(body), formats=_READ_FORMATS) as image:
            yield image
    except UnidentifiedImageError:
        raise CorruptDataError(f"the body is not an image: {describe_start(body)}") from None
    except Image.DecompressionBombError as error:
        raise CorruptDataError(
            f"{error} Raise PIL.Image.MAX_IMAGE_PIXELS if you trust the file."
        ) from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        raise CorruptDataError(f"the image is damaged: {error}") from error


def decode_rgb(body: bytes) -> NDArray[np.uint8]:
    with opened(body) as image:
        return _upright_uint8(image, "RGB")


def decode_gray(body: bytes) -> NDArray[np.uint8]:
    with opened(body) as image:
        image.draft("L", None)  # a JPEG then gives its own brightness channel
        return _upright_uint8(image, "L")


def decode_unchanged(body: bytes) -> NDArray[Any]:
    with opened(body) as image:
        if image.format == "PNG" and body[_PNG_DEPTH_AND_COLOUR_TYPE] in _PNG_16_BIT_COLOUR:
            return _decode_colour_png16(body)
        if image.mode in _SIXTEEN_BIT_MODES:
            return _sixteen_bit_pixels(image)
        if image.mode in ("1", "L", "F"):
            return np.array(image.convert("L") if image.mode == "1" else image)
        return np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def _decode_colour_png16(body: bytes) -> NDArray[np.uint16]:
    """Pillow keeps only the high byte of each sample, so the image is decoded twice.

    The second time it is told that the samples are little-endian, which gives the low bytes.
    """
    high = np.asarray(Image.open(io.BytesIO(body)), np.uint16)
    low: Any = Image.open(io.BytesIO(body))
    low.tile = [(*low.tile[0][:3], f"{low.mode};16L")]
    return np.array(high << 8 | np.asarray(low), np.uint16)


def _upright_uint8(image: Image.Image, mode: str) -> NDArray[np.uint8]:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in _SIXTEEN_BIT_MODES:  # Pillow would clip these, not scale them
        image = Image.fromarray((_sixteen_bit_pixels(image) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)  # or Pillow warns that it is dropped
    return np.array(image if image.mode == mode else image.convert(mode))


def _sixteen_bit_pixels(image: Image.Image) -> NDArray[np.uint16]:
    return np.asarray(image).clip(0, 0xFFFF).astype(np.uint16)
