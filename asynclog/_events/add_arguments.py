"""PyTorch's and tensorboardX's arguments, as our own kinds take them."""

from __future__ import annotations

import os
import re
import socket
import time
from typing import Any

import numpy as np

from asynclog._summaries import audio, histogram, layout, montage, video
from asynclog._summaries.draft import Draft, check_tag, invalid, show
from asynclog._summaries.inputs import batches, pixels
from asynclog._summaries.inputs.arrays import as_real_array
from asynclog._summaries.on_device import accepts_device_array
from asynclog._util.folder_names import folder_name
from asynclog.errors import InvalidValueError
from asynclog.proto import HistogramProto

_MAX_NAME_BYTES = 255  # of one folder, on every usual file system
_MAX_RUN_BYTES = 700  # leaves room for the log directory in a path on macOS, or in a key on S3


def default_log_dir(comment: str | None) -> str:
    name = f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment or ''}"
    return os.path.join("runs", name)


def scalars_run(main_tag: str, key: object) -> str:
    """The sub-run of one line of `add_scalars`. A slash in the key nests, but never leads out."""
    path = f"{main_tag.replace('/', '_')}_{key}"
    return storable_run("/".join(folder_name(part) for part in path.split("/") if part))


def storable_run(path: str) -> str:
    """The path as it is, but for the parts that no file system takes."""
    path = "/".join(part if _is_storable(part) else folder_name(part) for part in path.split("/"))
    return path if len(os.fsencode(path)) <= _MAX_RUN_BYTES else folder_name(path)


def _is_storable(name: str) -> bool:
    try:
        return "\0" not in name and len(os.fsencode(name)) <= _MAX_NAME_BYTES
    except UnicodeEncodeError:
        return False


def default_hparams_run() -> str:
    """The time, as in PyTorch. Random last digits tell apart the runs of one tick of the clock."""
    return f"{time.time():.6f}{int.from_bytes(os.urandom(4), 'big'):010d}"


def number(value: Any) -> Any:
    """PyTorch reads a number from a string, too."""
    try:
        return float(value) if isinstance(value, str | bytes) else value
    except ValueError:
        return value


def scalar_form(
    new_style: Any, double_precision: Any, name: Any, description: Any
) -> tuple[str | None, Any, Any] | None:
    """A scalar's tensor dtype, display name and description; None if it has none of them."""
    # tensorboardX has its two texts where PyTorch has its two flags.
    if isinstance(new_style, str):
        new_style, name = False, new_style or name
    if isinstance(double_precision, str):
        double_precision, description = False, double_precision or description
    if new_style:
        return "float64" if double_precision else "float32", name, description
    return (None, name, description) if name or description else None


def keys(value: Any, name: str) -> list[Any]:
    if not hasattr(value, "keys"):
        raise InvalidValueError(f"{name} is a mapping, not {show(value)}")
    return list(value.keys())


def pictures(
    tag: str, images: Any, dataformats: Any, keyword: str = "dataformats="
) -> pixels.Pixels:
    """A batch of shape (count, height, width, channels)."""
    if pixels.is_picture_object(images):
        images = [images]
    # tensorboardX takes a list of images with the format of one.
    is_list = isinstance(images, list | tuple) and not all(
        isinstance(item, list | tuple) for item in images
    )
    if is_list or "N" in str(dataformats).upper():
        return batches.as_batch(tag, images, dataformats, "N", keyword=keyword)
    return pixels.arrange(tag, as_real_array(tag, images), dataformats, "HWC", keyword)[None]


@accepts_device_array
def grid_draft(tag: str, images: Any, dataformats: Any, keyword: str = "dataformats=") -> Draft:
    return montage.grid_draft(tag, pictures(tag, images, dataformats, keyword))


@accepts_device_array
def video_draft(tag: str, clips: Any, fps: Any, dataformats: Any) -> Draft:
    clips = pixels.arrange(tag, as_real_array(tag, clips), dataformats, "NTHWC", "dataformats=")
    return video.grid_draft(tag, clips, fps, pixels.RangeRule.MASK_OR_USUAL)


@accepts_device_array
def audio_draft(tag: str, sound: Any, sample_rate: Any) -> Draft:
    samples = np.atleast_1d(as_real_array(tag, sound).squeeze())
    if samples.dtype.kind == "b":  # a square wave, as in PyTorch
        samples = samples.astype(np.float32)
    rate = np.rint(as_real_array(tag, sample_rate))
    is_square = samples.shape == samples.shape[::-1]  # tensorboardX has the frames first
    return audio.draft(tag, samples, rate, "NC" if is_square else None)


def histogram_draft(tag: str, statistics: dict[str, Any], limits: Any, counts: Any) -> Draft:
    arrays = {name: as_real_array(tag, value) for name, value in statistics.items()}
    if several := [name for name, array in arrays.items() if array.size != 1]:
        raise invalid(tag, f"{several[0]} is one number, not {show(statistics[several[0]])}")
    values: dict[str, Any] = {name: float(array.item()) for name, array in arrays.items()}
    message = HistogramProto(
        **values,
        bucket_limit=as_real_array(tag, limits).astype(float).ravel().tolist(),
        bucket=as_real_array(tag, counts).astype(float).ravel().tolist(),
    )
    return histogram.draft(tag, message)


def charts(categories: Any) -> dict[str, dict[str, Any]]:
    """From `{category: {title: ["Multiline" or "Margin", tags]}}`."""
    return {
        name: {
            title: _chart(title, chart)
            for title, chart in layout.titled(entries, f"the category {show(name)}")
        }
        for name, entries in layout.titled(categories, "the layout")
    }


def _chart(title: str, chart: Any) -> Any:
    try:
        style, tags, *_ = chart
        if style == "Margin":
            return dict(zip(("value", "lower", "upper"), tags, strict=True))
        return [re.compile(check_tag(tag)) for tag in tags]
    except (TypeError, ValueError, re.error) as error:
        raise InvalidValueError(
            f"the chart {show(title)} is {show(chart)}; use ['Multiline', patterns] "
            "or ['Margin', [value, lower, upper]]"
        ) from error
