"""PIL images. The caller takes a snapshot, and the writer's thread decodes and converts it."""

from __future__ import annotations

import functools
import io
import sys
from typing import Any

import numpy as np

from asynclog._summaries.draft import check_size, invalid
from asynclog._summaries.inputs.arrays import Array, DeferredArray
from asynclog._summaries.pacing import slices

_PLAIN_MODES = ("L", "LA", "RGB", "RGBA")
_PIXEL_BYTES = 4  # the most that Pillow spends on one
_SMALL_PIXELS = 64 * 64  # decoding so few is as quick as opening their file again
_STRIP_PIXELS = 2**18
# The formats that Pillow decodes with no import, and without holding the interpreter lock.
_DECODED_LATER = ("PNG", "JPEG", "GIF", "TIFF")


def snapshot(tag: str, image: Any, has_range: bool) -> Array | DeferredArray:
    """The pixels as they are now, of shape (height, width, channels)."""
    width, height = image.size
    if not width * height:
        raise invalid(tag, f"the shape {(height, width)} holds no pixels")
    check_size(tag, height * width * len(image.getbands()))
    try:
        if width * height <= _SMALL_PIXELS:
            image.load()
            return _to_array(image, _stored_mode(image), has_range)
        own, held_bytes = _reopened(image) or (image.copy(), _PIXEL_BYTES * width * height)
        mode = _stored_mode(own)
        channels, dtype = _probe(own.mode, mode)
    except (OSError, ValueError) as error:
        raise invalid(tag, f"Pillow cannot read the image: {error}") from error
    build = functools.partial(_to_array, own, mode, has_range)
    return DeferredArray((own.height, own.width, channels), dtype, held_bytes, build)


def _stored_mode(image: Any) -> str:
    mode: str = image.mode
    if mode in ("I", "F") or mode.startswith("I;16"):
        return mode
    if mode == "La":
        return "LA"
    if mode in _PLAIN_MODES and "transparency" not in image.info:
        return mode
    return "RGBA" if image.has_transparency_data else "RGB"


@functools.cache
def _probe(mode: str, stored_mode: str) -> tuple[int, np.dtype[Any]]:
    """Channels and dtype. Converting a pixel on the caller also imports what conversion needs."""
    from PIL import Image

    pixel = np.atleast_3d(_convert(Image.new(mode, (1, 1)).crop((0, 0, 1, 1)), stored_mode))
    return pixel.shape[2], pixel.dtype


def _reopened(image: Any) -> tuple[Any, int] | None:
    """An image that is not decoded yet, on a copy of its file, and the size of that."""
    file = getattr(image, "fp", None)
    # Decoding empties `tile`. The image may keep its file after that, even a closed one.
    if file is None or image.format not in _DECODED_LATER or not image.tile or image.tell():
        return None
    position = file.tell()
    try:
        file.seek(0, io.SEEK_END)
        if file.tell() > 2 * _PIXEL_BYTES * image.width * image.height:
            return None  # it is the first of many frames, and cheaper to decode than to read
        file.seek(0)
        data = file.read()
    finally:
        file.seek(position)
    own = type(image)(io.BytesIO(data))
    if (own.size, own.mode, own.tile) != (image.size, image.mode, image.tile):
        return None  # as after `draft`, which makes a JPEG decode at a smaller size
    own.info = dict(image.info)
    return own, len(data) + sum(map(sys.getsizeof, own.info.values()))


def _to_array(image: Any, mode: str, has_range: bool) -> Array:
    image.load()
    width, height = image.size
    if width * height <= _STRIP_PIXELS:
        array = _convert(image, mode)
    else:
        channels, dtype = _probe(image.mode, mode)
        array = np.empty((height, width, channels), dtype)
        for rows in slices(height, _STRIP_PIXELS // width):
            strip = image.crop((0, rows.start, width, min(rows.stop, height)))
            array[rows] = np.atleast_3d(_convert(strip, mode))
    return np.atleast_3d(array if has_range or mode not in ("I", "F") else _in_usual_range(array))


def _convert(image: Any, mode: str) -> Array:
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _in_usual_range(array: Array) -> Array:
    """Modes I and F have no fixed range: take the usual one that holds the values."""
    peak = np.fmax.reduce(array, axis=None)
    if peak > 2 * 255:  # a little over a range is that range, clipped
        return array / 65535
    return array / 255 if array.dtype.kind == "f" and peak > 2 else array
