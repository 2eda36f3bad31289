"""Video, as an animated GIF in the Images dashboard."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from asynclog._formats import wire
from asynclog._summaries import image
from asynclog._summaries.draft import Draft, Note, check_size, check_tag, invalid, show
from asynclog._summaries.inputs import batches, pixels
from asynclog._summaries.inputs.arrays import Array, as_real_array
from asynclog._summaries.on_device import accepts_device_array
from asynclog._summaries.pacing import paced

MIN_FPS, MAX_FPS = 0.01, 10_000
MAX_SIDE = 65_535

# A GIF counts hundredths of a second, and browsers stretch a frame of under two to ten.
_TICKS_PER_SECOND = 100
_FASTEST_FPS = 50
_PALETTE_SIZE = 256


@accepts_device_array
def draft(tag: str, frames: Any, fps: Any, layout: str | None, value_range: Any) -> Draft:
    tag = check_tag(tag)
    clip = batches.as_batch(tag, frames, layout, "T", value_range is not None)
    return grid_draft(tag, clip, fps, value_range)


def grid_draft(tag: str, clips: pixels.Pixels, fps: Any, value_range: Any) -> Draft:
    """Clips that play side by side, of shape (count, frames, height, width, channels).

    One clip may come without the first axis.
    """
    tag = check_tag(tag)
    rate = as_real_array(tag, fps)
    if rate.size != 1 or not MIN_FPS <= rate.item() <= MAX_FPS:
        raise invalid(tag, f"fps={show(fps)}; use frames a second from {MIN_FPS} to {MAX_FPS:,}")
    count, _, height, width, _ = (1, *clips.shape)[-5:]
    rows, columns = _grid(count)
    if max(rows * height, columns * width) > MAX_SIDE:
        raise invalid(tag, f"a GIF is at most {MAX_SIDE:,} pixels a side")
    check_size(tag, clips.size)
    pixels.load_pillow()
    inputs = tag, clips, float(rate.item()), pixels.check_value_range(tag, value_range)
    return Draft(image.KIND, (tag,), _encode, inputs)


def _grid(count: int) -> tuple[int, int]:
    """Rows and columns, both powers of two, as in PyTorch."""
    rows = 1 << (count.bit_length() - 1) // 2
    return rows, (1 << (count - 1).bit_length()) // rows


def _encode(
    note: Note, tag: str, source: pixels.Pixels, fps: float, value_range: pixels.ValueRange
) -> wire.Parts:
    clips = np.asarray(source).reshape((1, *source.shape)[-5:])
    value_range = pixels.resolve_range(clips, value_range)  # one range for all frames

    def frame(index: int) -> Any:
        pictures = pixels.without_alpha(pixels.to_uint8(note, tag, clips[:, index], value_range))
        return _with_palette(batches.tile(pictures, *_grid(len(clips))))

    shown, milliseconds = _schedule(clips.shape[1], fps)
    first, file = frame(shown[0]), io.BytesIO()
    first.save(
        file,
        "GIF",
        save_all=True,
        append_images=map(frame, paced(shown[1:])),
        duration=milliseconds if len(shown) > 1 else milliseconds[0],
        loop=0,
        optimize=False,
    )
    gif = image.EncodedImage(first.height, first.width, 3, [file.getvalue()])
    return wire.summary(*gif.as_value(tag))


def _schedule(count: int, fps: float) -> tuple[list[int], list[int]]:
    """Which frames show, and for how long, so that the clip takes its true time."""
    shown_fps = min(fps, _FASTEST_FPS)
    length = max(1, round(count * shown_fps / fps))
    shown = np.linspace(0, count - 1, length).round().astype(int)
    # Rounding the starts, not the lengths, keeps the error from adding up.
    starts = np.rint(np.arange(length + 1) * (_TICKS_PER_SECOND / shown_fps)).astype(int)
    return shown.tolist(), (np.diff(starts) * (1000 // _TICKS_PER_SECOND)).tolist()


def _with_palette(picture: Array) -> Any:
    from PIL import Image

    frame = pixels.to_pillow(picture)
    if frame.mode == "L":
        return frame
    # The octree is much the quicker on photographs, but shifts even colours that would all fit.
    fits = frame.getcolors(_PALETTE_SIZE) is not None
    return frame.quantize(method=Image.Quantize.MAXCOVERAGE if fits else Image.Quantize.FASTOCTREE)
