"""From an image file's bytes to the pixels that OpenCV gives, but in RGB order."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from asynclog._formats.signatures import describe_start
from asynclog.errors import CorruptDataError

# The usual formats of OpenCV. Pillow knows more, and hands some to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000")
_SIXTEEN_BIT_MODES = ("I", "I;16", "I;16B", "I;16L")
_PNG_DEPTH_AND_COLOUR_TYPE = slice(24, 26)
_PNG_16_BIT_COLOUR = (b"\x10\2", b"\x10\6")  # RGB and RGBA


@contextlib.contextmanager
def opened(body: bytes) -> Iterator[Image.Image]:
    """The image with its header read. What goes wrong in the block is blamed on the data."""
    if not body:
        raise CorruptDataError("the record holds no image: its body is empty")
    try:
        with Image.open(io.BytesIO(body), formats=_FORMATS) as image:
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
