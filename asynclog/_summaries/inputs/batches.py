"""Many pictures of one size: the frames of a video, a grid of images, a sheet of thumbnails."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from asynclog._summaries.draft import check_size, invalid, show
from asynclog._summaries.inputs import pixels
from asynclog._summaries.inputs.arrays import Array, DeferredArray, as_real_array
from asynclog._summaries.pacing import paced


def as_batch(
    tag: str,
    pictures: Any,
    layout: Any,
    axis: str,
    has_range: bool = False,
    keyword: str = "layout=",
) -> pixels.Pixels:
    """Shape (count, height, width, channels). `axis` is the count's letter in a layout.

    A `DeferredArray` is returned as it is, because only this function makes one for a batch.
    """
    if isinstance(pictures, DeferredArray):
        return pictures
    if isinstance(layout, str) and axis not in layout.upper():
        layout = axis + layout

    def arrange(array: Array) -> Array:
        order = layout or pixels.infer_layout(tag, array.shape, axis, keyword)
        return pixels.arrange(tag, array, order, axis + "HWC", keyword)

    if hasattr(pictures, "shape"):
        batch = arrange(as_real_array(tag, pictures))
        check_size(tag, batch.size)
        return batch
    items, are_objects = _snapshots(tag, pictures, has_range)
    layout = axis + "HWC" if are_objects else layout
    stacked_shape, dtype = (len(items), *items[0].shape), items[0].dtype
    if any(item.shape != items[0].shape for item in items):
        stacked_shape = (*stacked_shape[:3], pixels.MAX_CHANNELS)
        check_size(tag, math.prod(stacked_shape))
    shape = arrange(np.broadcast_to(0, stacked_shape)).shape
    held_bytes = sum(map(sys.getsizeof, items)) + sys.getsizeof(items)
    return DeferredArray(shape, dtype, held_bytes, lambda: arrange(_stack(items, stacked_shape)))


def tile(batch: Array, rows: int, columns: int) -> Array:
    """One picture, filled row by row. Cells that are left over stay zero."""
    _, height, width, channels = batch.shape
    sheet = np.zeros((rows, height, columns, width, channels), batch.dtype)
    for row, start in paced(enumerate(range(0, len(batch), columns))):
        pictures = batch[start : start + columns]
        sheet[row, :, : len(pictures)] = pictures.swapaxes(0, 1)
    return sheet.reshape(rows * height, columns * width, channels)


def _snapshots(tag: str, pictures: Any, has_range: bool) -> tuple[list[pixels.Pixels], bool]:
    """A copy of each picture, and whether they were PIL images or figures."""
    if not isinstance(pictures, Iterable) or isinstance(pictures, str | bytes | Mapping):
        raise invalid(tag, f"expected an array or a list of pictures, got {show(pictures)}")
    items: list[pixels.Pixels] = []
    are_objects = False
    for picture in pictures:
        are_objects = pixels.is_picture_object(picture)
        if are_objects:
            item = pixels.as_picture(tag, picture, None, has_range)
            if item.dtype != np.uint8:  # the dtype of a deep image depends on its values
                item = np.asarray(item)
        else:
            item = as_real_array(tag, picture)
        first = items[0] if items else item
        # Pillow gives the frames of one file in different modes, so their channels may differ.
        axes = 2 if are_objects and item.dtype == np.uint8 and len(first.shape) == 3 else None
        if (item.shape[:axes], item.dtype) != (first.shape[:axes], first.dtype):
            raise invalid(
                tag,
                f"picture {len(items)} is {item.dtype} of shape {item.shape}, "
                f"but the first is {first.dtype} of shape {first.shape}",
            )
        check_size(tag, (len(items) + 1) * item.size)
        items.append(item if isinstance(item, DeferredArray) else item.copy("K"))
    if not items:
        raise invalid(tag, "there are no pictures")
    return items, are_objects


def _stack(items: list[pixels.Pixels], shape: tuple[int, ...]) -> Array:
    """Empties `items`, so that the pictures are not held twice."""
    stacked = np.empty(shape, items[0].dtype)
    for index in paced(reversed(range(len(items)))):
        picture = np.asarray(items.pop())
        stacked[index] = picture if picture.shape == shape[1:] else _as_rgba(picture)
    return stacked


def _as_rgba(picture: Array) -> Array:
    return np.asarray(pixels.to_pillow(picture).convert("RGBA"))
