"""Images in records, with the conventions of OpenCV, which mxnet uses: arrays are BGR or BGRA."""

from __future__ import annotations

import io
import zlib
from collections.abc import Sequence
from typing import Any, SupportsInt

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from asynclog._formats import png
from asynclog._util.warn import warn
from asynclog.errors import InvalidValueError
from asynclog.recordio._decoding import decode_gray, decode_rgb, decode_unchanged
from asynclog.recordio._header import IRHeader, pack, unpack

_FORMATS = {
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".png": "PNG",
    ".bmp": "BMP",
    ".webp": "WEBP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
}
_DECODERS = {-1: decode_unchanged, 0: decode_gray, 1: decode_rgb}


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
    if iscolor not in _DECODERS:
        raise InvalidValueError(f"iscolor must be -1, 0 or 1, got {iscolor!r}")
    header, body = unpack(s)
    return header, _swap_red_and_blue(_DECODERS[iscolor](body))


def encode_image(img: ArrayLike, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    kind = _FORMATS.get("." + str(img_fmt).lower().lstrip("."))
    if kind is None:
        raise InvalidValueError(f"img_fmt must be one of {', '.join(_FORMATS)}, got {img_fmt!r}")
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
