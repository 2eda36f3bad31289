"""Many pictures of one size: the frames of a video, a grid of images, a sheet of thumbnails."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from asynclog._summaries.draft import check_size, invalid, show
from asynclog._summaries.inputs import pixels
from asynclog._summaries.inputs.arrays import Array, as_real_array


def as_batch(
    tag: str,
    pictures: Any,
    layout: Any,
    axis: str,
    has_range: bool = False,
    keyword: str = "layout=",
) -> Array:
    """Shape (count, height, width, channels). `axis` is the letter of the count in a layout."""
    if isinstance(layout, str) and axis not in layout.upper():
        layout = axis + layout
    if not hasattr(pictures, "shape"):
        pictures, are_objects = _stack(tag, pictures, has_range)
        if are_objects:
            layout = axis + "HWC"
    array = as_real_array(tag, pictures)
    layout = layout or pixels.infer_layout(tag, array.shape, axis, keyword)
    batch = pixels.arrange(tag, array, layout, axis + "HWC", keyword)
    check_size(tag, batch.size)
    return batch


def tile(batch: Array, rows: int, columns: int) -> Array:
    """One picture, filled row by row. Cells that are left over stay zero."""
    _, height, width, channels = batch.shape
    sheet = np.zeros((rows, height, columns, width, channels), batch.dtype)
    for row, start in enumerate(range(0, len(batch), columns)):
        pictures = batch[start : start + columns]
        sheet[row, :, : len(pictures)] = pictures.swapaxes(0, 1)
    return sheet.reshape(rows * height, columns * width, channels)


def _stack(tag: str, pictures: Any, has_range: bool) -> tuple[Array, bool]:
    """The pictures as one array, and whether they were PIL images or figures."""
    if not isinstance(pictures, Iterable) or isinstance(pictures, str | bytes | Mapping):
        raise invalid(tag, f"expected an array or a list of pictures, got {show(pictures)}")
    arrays: list[Array] = []
    are_objects = False
    for item in pictures:
        are_objects = pixels.is_picture_object(item)
        array = (
            pixels.as_picture(tag, item, None, has_range)
            if are_objects
            else as_real_array(tag, item)
        )
        if arrays and are_objects and array.shape[2] != arrays[0].shape[-1]:
            # Pillow gives the frames of one file in different modes.
            arrays, array = [_as_rgba(earlier) for earlier in arrays], _as_rgba(array)
        if arrays and (array.shape, array.dtype) != (arrays[0].shape, arrays[0].dtype):
            raise invalid(
                tag,
                f"picture {len(arrays)} is {array.dtype} of shape {array.shape}, "
                f"but the first is {arrays[0].dtype} of shape {arrays[0].shape}",
            )
        # A generator may fill one buffer again and again.
        arrays.append(array if isinstance(pictures, list | tuple) else array.copy())
        check_size(tag, len(arrays) * array.size)
    if not arrays:
        raise invalid(tag, "there are no pictures")
    return np.stack(arrays), are_objects


def _as_rgba(picture: Array) -> Array:
    if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] >= pixels.MAX_CHANNELS:
        return picture
    return np.asarray(pixels.to_pillow(picture).convert("RGBA"))
