"""PyTorch's and tensorboardX's arguments, as our own kinds take them."""

from __future__ import annotations

import os
import re
import socket
import time
from typing import Any

import numpy as np

from asynclog._summaries import layout
from asynclog._summaries.draft import check_tag, invalid, show
from asynclog._summaries.inputs import batches, pixels
from asynclog._summaries.inputs.arrays import Array, as_real_array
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


def samples(tag: str, sound: Any) -> Array:
    """Without the axes of length 1. Booleans are a square wave, as in PyTorch."""
    array = np.atleast_1d(as_real_array(tag, sound).squeeze())
    return array.astype(np.float32) if array.dtype.kind == "b" else array


def histogram(tag: str, statistics: dict[str, Any], limits: Any, counts: Any) -> HistogramProto:
    arrays = {name: as_real_array(tag, value) for name, value in statistics.items()}
    if several := [name for name, array in arrays.items() if array.size != 1]:
        raise invalid(tag, f"{several[0]} is one number, not {show(statistics[several[0]])}")
    values: dict[str, Any] = {name: float(array.item()) for name, array in arrays.items()}
    return HistogramProto(
        **values,
        bucket_limit=as_real_array(tag, limits).astype(float).ravel().tolist(),
        bucket=as_real_array(tag, counts).astype(float).ravel().tolist(),
    )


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
