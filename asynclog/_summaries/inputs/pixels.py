"""Pictures of any origin, layout and dtype as (height, width, channels) of uint8."""

from __future__ import annotations

import enum
import math
from typing import Any

import numpy as np

from asynclog._summaries.draft import Note, check_size, invalid, show
from asynclog._summaries.inputs import pillow
from asynclog._summaries.inputs.arrays import (
    Array,
    DeferredArray,
    as_real_array,
    as_real_or_bfloat16,
    widened,
)


class RangeRule(enum.Enum):
    """A range that depends on the pixels, and so is found on the writer's thread."""

    # As in PyTorch, wide integers that are all 0 or 1 are black and white, which suits a mask.
    MASK_OR_USUAL = enum.auto()


# The values of black and white. None is the usual range of the dtype.
ValueRange = tuple[float, float] | RangeRule | None
Pixels = Array | DeferredArray

MAX_CHANNELS = 4


def is_picture_object(value: object) -> bool:
    """Whether this is a PIL image or a matplotlib figure."""
    return hasattr(value, "getbands") or hasattr(value, "savefig")


def as_picture(tag: str, image: Any, layout: str | None, has_range: bool) -> Pixels:
    """Shape (height, width, channels), still in its own dtype. An array may be the caller's."""
    if hasattr(image, "getbands"):
        picture = pillow.snapshot(tag, image, has_range)
    elif hasattr(image, "savefig"):
        picture = arrange(tag, _from_figure(tag, image), "HWC", "HWC")
    else:
        array = as_real_or_bfloat16(tag, image)
        picture = arrange(tag, array, layout or infer_layout(tag, array.shape), "HWC")
    check_size(tag, picture.size)
    return picture


def arrange(tag: str, array: Array, layout: object, wanted: str, keyword: str = "layout=") -> Array:
    """The array with its axes in the order `wanted`. A missing channel axis is added.

    `keyword` is how the caller gave the layout, for messages.
    """
    axes = layout.upper() if isinstance(layout, str) else ""
    if sorted(axes) not in (sorted(wanted), sorted(wanted.replace("C", ""))):
        raise invalid(tag, f"{keyword}{show(layout)} is not an order of the axes {wanted}")
    if len(axes) != array.ndim:
        raise invalid(tag, f"{keyword}{show(layout)} does not fit the shape {array.shape}")
    if not array.size:
        raise invalid(tag, f"the shape {array.shape} holds no pixels")
    if "C" not in axes:
        array, axes = array[..., None], axes + "C"
    channels = array.shape[axes.index("C")]
    if channels > MAX_CHANNELS:
        raise invalid(tag, f"{keyword}{show(layout)} gives {channels} channels; use 1 to 4")
    return array.transpose([axes.index(axis) for axis in wanted])


def infer_layout(tag: str, shape: tuple[int, ...], axis: str = "", keyword: str = "layout=") -> str:
    """The layout of one picture, or of many along a first axis with the letter `axis`."""
    picture, choices = shape[len(axis) :], f"'{axis}HWC' or '{axis}CHW'"
    if len(picture) == 2:
        return axis + "HW"
    if len(picture) != 3:
        hint = "; write_image_list takes a batch" if len(shape) == 4 else ""
        raise invalid(tag, f"the shape {shape} is none of '{axis}HW', {choices}{hint}")
    first, last = picture[0] <= MAX_CHANNELS, picture[2] <= MAX_CHANNELS
    if first and last:
        raise invalid(tag, f"the shape {shape} is ambiguous; pass {keyword}{choices}")
    if not (first or last):
        raise invalid(tag, f"the shape {shape} has no axis of 1 to 4 channels for {choices}")
    return axis + ("CHW" if first else "HWC")


def check_value_range(tag: str, value_range: Any) -> ValueRange:
    if value_range is None or isinstance(value_range, RangeRule):
        return value_range
    bounds = as_real_array(tag, value_range).astype(float)
    if bounds.shape != (2,) or not 0 < bounds.item(1) - bounds.item(0) < math.inf:
        raise invalid(tag, f"value_range={show(value_range)} is not a finite (low, high)")
    return bounds.item(0), bounds.item(1)


def resolve_range(array: Array, value_range: ValueRange) -> tuple[float, float] | None:
    if not isinstance(value_range, RangeRule):
        return value_range
    is_wide_integer = array.dtype.kind in "iu" and array.dtype != np.uint8
    is_mask = is_wide_integer and array.min() >= 0 and array.max() <= 1
    return (0, 1) if is_mask else _usual_range(array.dtype)


def _usual_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Floats and booleans span 0 to 1, uint16 its whole range, and other integers 0 to 255."""
    is_uint16 = dtype.kind == "u" and dtype.itemsize == 2
    return 0, 1 if dtype.kind in "bf" else 65535 if is_uint16 else 255


def to_uint8(note: Note, tag: str, source: Pixels, value_range: ValueRange) -> Array:
    array = widened(np.asarray(source))
    dtype = array.dtype
    low, high = resolve_range(array, value_range) or _usual_range(dtype)
    if dtype == np.uint8 and (low, high) == (0, 255):
        return array
    # float32 is quicker, and exact enough unless the range is far from zero or extreme.
    exact = dtype.itemsize <= 4 and low == 0 and 1e-30 < high < 1e30
    with np.errstate(over="ignore", invalid="ignore"):
        scaled: Array = array.astype(np.float32 if exact else np.float64, order="C")
        if low:
            scaled -= low
        scaled *= 255 / (high - low)
    scaled += 0.5  # so that the cast rounds
    if not (scaled.min() >= 0 and scaled.max() < 256):
        hint = "" if value_range else "; pass value_range= if the image has another range"
        problem = f"pixels outside {low:g} to {high:g} were clipped, and NaN is shown as black"
        note(tag, "range", problem + hint)
        np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled)  # fmax turns NaN into 0
    return scaled.astype(np.uint8)


def without_alpha(picture: Array) -> Array:
    """uint8 pixels as they look on a white page."""
    if picture.shape[-1] in (1, 3):
        return picture
    opacity = picture[..., -1:] / np.float32(255)
    blended: Array = picture[..., :-1] * opacity + 255 * (1 - opacity) + 0.5
    return blended.astype(np.uint8)


def load_pillow() -> None:
    """Import Pillow and its usual plugins now, on the caller, for a draft that needs them."""
    from PIL import Image

    Image.preinit()


def to_pillow(picture: Array) -> Any:
    """`picture` is uint8, of shape (height, width, channels)."""
    from PIL import Image

    return Image.fromarray(
        np.ascontiguousarray(picture[..., 0] if picture.shape[2] == 1 else picture)
    )


def _from_figure(tag: str, figure: Any) -> Array:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    figure = getattr(figure, "figure", figure)  # a seaborn grid holds one
    original = figure.canvas
    try:
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())
    except (RuntimeError, TypeError, ValueError) as error:
        raise invalid(tag, f"matplotlib cannot draw the figure: {error}") from error
    finally:
        figure.set_canvas(original)
