"""Images that are put together before they are encoded: a grid, or a picture with boxes on it."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from asynclog._formats import wire
from asynclog._summaries import image
from asynclog._summaries.draft import Draft, Note, check_size, check_tag, invalid, show
from asynclog._summaries.inputs import batches, cells, pixels
from asynclog._summaries.inputs.arrays import Array, as_real_array
from asynclog._summaries.pacing import paced

_GRID_COLUMNS = 8
_OUTLINE_WIDTH = 2
_FAR_OUTSIDE = 2**20  # Pillow's drawing overflows on coordinates that are much larger


def grid_draft(tag: str, batch: pixels.Pixels) -> Draft:
    """`batch` has the shape (count, height, width, channels)."""
    tag = check_tag(tag)
    check_size(tag, batch.size)
    return Draft(image.KIND, (tag,), _encode_grid, (tag, batch))


def boxes_draft(tag: str, batch: pixels.Pixels, boxes: Any, labels: Any, scale: Any) -> Draft:
    """The same grid, with boxes (left, top, right, bottom) drawn on it before it is scaled."""
    tag = check_tag(tag)
    boxes = as_real_array(tag, boxes)
    if not boxes.size:
        boxes = np.empty((0, 4))
    if boxes.ndim != 2 or boxes.shape[1] < 4:
        raise invalid(tag, f"boxes have the shape (N, 4), not {boxes.shape}")
    if labels is not None:
        labels = cells.as_list(tag, [labels] if isinstance(labels, str) else labels, "the labels")
        labels = [cells.as_text(tag, label) for label in labels]
    factor = as_real_array(tag, scale)
    if factor.size != 1 or not 0 < factor.item() < 2**16:
        raise invalid(tag, f"rescale={show(scale)}; use a factor above 0")
    check_size(tag, math.ceil(batch.size * max(1, factor.item()) ** 2))
    _load_drawing()
    inputs = tag, batch, boxes[:, :4], labels, factor.item()
    return Draft(image.KIND, (tag,), _encode_boxes, inputs)


@functools.cache
def _load_drawing() -> None:
    """Draw once on the caller: which modules that imports differs between Pillow's versions."""
    picture, box = np.zeros((1, 1, 1, 1), np.uint8), np.zeros((1, 4))
    _encode_boxes(lambda *_: None, "", picture, box, ["label"], 2)


def _encode_grid(note: Note, tag: str, batch: pixels.Pixels) -> wire.Parts:
    return _event(tag, _grid(note, tag, batch))


def _encode_boxes(
    note: Note,
    tag: str,
    batch: pixels.Pixels,
    boxes: Array,
    labels: list[str] | None,
    scale: float,
) -> wire.Parts:
    from PIL import Image, ImageDraw

    if labels is not None and len(labels) != len(boxes):
        note(tag, "labels", f"{len(labels)} labels for {len(boxes)} boxes were left out")
        labels = None
    picture = _grid(note, tag, batch)
    canvas = pixels.to_pillow(picture).convert("RGB" if picture.shape[2] % 2 else "RGBA")
    pen = ImageDraw.Draw(canvas)
    for index, box in paced(enumerate(boxes.astype(float).clip(-_FAR_OUTSIDE, _FAR_OUTSIDE))):
        if np.isnan(box).any():
            note(tag, "boxes", "a box with a NaN corner was left out")
            continue
        (left, top), (right, bottom) = np.sort(box.reshape(2, 2), axis=0).tolist()
        pen.rectangle((left, top, right, bottom), outline="red", width=_OUTLINE_WIDTH)
        label = labels[index] if labels else ""
        if label:
            _, _, width, height = pen.textbbox((0, 0), label)
            pen.rectangle((left, bottom - height, left + width, bottom), fill="red")
            pen.text((left, bottom - height), label, fill="black")
    size = max(1, int(canvas.width * scale)), max(1, int(canvas.height * scale))
    return _event(tag, np.asarray(canvas.resize(size, Image.Resampling.LANCZOS)))


def _grid(note: Note, tag: str, source: pixels.Pixels) -> Array:
    batch = pixels.to_uint8(note, tag, source, pixels.RangeRule.MASK_OR_USUAL)
    if len(batch) == 1:
        return batch.reshape(batch.shape[1:])
    columns = min(len(batch), _GRID_COLUMNS)
    return batches.tile(batch, math.ceil(len(batch) / columns), columns)


def _event(tag: str, picture: Array) -> wire.Parts:
    return wire.summary(*image.encode_png(picture).as_value(tag))
