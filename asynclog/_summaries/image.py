"""Images: arrays, PIL images, matplotlib figures, and files that are already encoded."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from asynclog._formats import png, wire
from asynclog._summaries.draft import Draft, Note, check_size, check_tag, invalid, show
from asynclog._summaries.inputs import pixels
from asynclog._summaries.inputs.arrays import Array, as_real_or_bfloat16
from asynclog._summaries.on_device import accepts_device_array
from asynclog._summaries.pacing import paced
from asynclog.proto import Summary

KIND = "images"
ImageFormat = Literal["png", "jpeg"]

_SHOWN_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP")
_QUICK_VALUES = 64 * 64 * 4
_JPEG_QUALITY = 90
_JPEG_MAX_SIDE = 65500


class EncodedImage(NamedTuple):
    """An image file's bytes, with the size that the summary states beside them."""

    height: int
    width: int
    channels: int
    data: wire.Parts

    def as_value(self, tag: str) -> wire.Parts:
        size = Summary.Image(height=self.height, width=self.width, colorspace=self.channels)
        data = wire.field(Summary.Image.ENCODED_IMAGE_STRING_FIELD_NUMBER, *self.data)
        return wire.value(tag, wire.VALUE_IMAGE, size.SerializeToString(), *data)


@accepts_device_array
def draft(tag: str, image: Any, layout: str | None, value_range: Any, format: str) -> Draft:
    tag = check_tag(tag)
    return _draft(tag, [(tag, image)], layout, value_range, format)


@accepts_device_array
def list_draft(tag: str, images: Any, layout: str | None, value_range: Any, format: str) -> Draft:
    tag = check_tag(tag)
    if isinstance(layout, str):
        layout = layout.upper().removeprefix("N")
    if hasattr(images, "shape"):
        return _batch_draft(tag, as_real_or_bfloat16(tag, images), layout, value_range, format)
    if not isinstance(images, Iterable) or isinstance(images, str | bytes | bytearray | Mapping):
        raise invalid(tag, f"expected a list or a batch of images, got {show(images)}")
    tagged = ((check_tag(_item_tag(tag, index)), image) for index, image in enumerate(images))
    # A generator may fill one buffer again and again.
    return _draft(tag, tagged, layout, value_range, format, not isinstance(images, Sequence))


def _item_tag(tag: str, index: int) -> str:
    return f"{tag}/image/{index}"


def _batch_draft(
    tag: str, batch: Array, layout: str | None, value_range: Any, format: str
) -> Draft:
    """The images are alike, so one is checked, and all are copied at once."""
    if batch.ndim not in (3, 4):
        raise invalid(tag, f"a batch of images has 3 or 4 axes, not the shape {batch.shape}")
    as_png = _is_png(tag, format)
    value_range = pixels.check_value_range(tag, value_range)
    if len(batch):
        last_tag = check_tag(_item_tag(tag, len(batch) - 1))
        layout = layout or pixels.infer_layout(last_tag, batch.shape[1:])
        _check_sides(last_tag, pixels.arrange(last_tag, batch[-1], layout, "HWC").shape, as_png)
        check_size(tag, batch.size)
    tags = tuple(_item_tag(tag, index) for index in range(len(batch)))
    inputs = tag, tags, value_range, as_png, layout, batch
    return Draft(KIND, tags, _encode_batch, inputs)


def _draft(
    name: str,
    images: Iterable[tuple[str, Any]],
    layout: str | None,
    value_range: Any,
    format: str,
    copy_now: bool = False,
) -> Draft:
    as_png = _is_png(name, format)
    value_range = pixels.check_value_range(name, value_range)
    sources: dict[str, pixels.Pixels | EncodedImage] = {}
    size = 0
    for tag, image in images:
        if isinstance(image, bytes | bytearray | memoryview):
            sources[tag] = encoded = _identify(tag, bytes(image))
            size += len(encoded.data[0])
        else:
            picture = pixels.as_picture(tag, image, layout, value_range is not None)
            _check_sides(tag, picture.shape, as_png)
            size += picture.size
            sources[tag] = picture.copy() if copy_now and type(picture) is np.ndarray else picture
        check_size(name, size)
    tags = tuple(sources)
    inputs = name, tags, value_range, as_png, *sources.values()
    is_one_array = [type(source) for source in sources.values()] == [np.ndarray]
    is_quick = as_png and is_one_array and size <= _QUICK_VALUES
    return Draft(KIND, tags, _encode, inputs, is_quick=is_quick)


def _is_png(tag: str, format: object) -> bool:
    """Refuses an unknown format. For JPEG, it imports Pillow while still on the caller."""
    if not isinstance(format, str) or format.lower() not in ("png", "jpeg", "jpg"):
        raise invalid(tag, f"format={show(format)}; use 'png' or 'jpeg'")
    if format.lower() != "png":
        pixels.load_pillow()
    return format.lower() == "png"


def _check_sides(tag: str, shape: tuple[int, ...], as_png: bool) -> None:
    if not as_png and max(shape) > _JPEG_MAX_SIDE:
        raise invalid(tag, f"a JPEG is at most {_JPEG_MAX_SIDE:,} pixels a side; use PNG")


def _identify(tag: str, data: bytes) -> EncodedImage:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=_SHOWN_FORMATS) as image:  # reads the header only
            return EncodedImage(image.height, image.width, len(image.getbands()), [data])
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise invalid(
            tag, f"bytes that start {data[:12]!r} are not a usable {', '.join(_SHOWN_FORMATS)} file"
        ) from error


def _encode_batch(
    note: Note,
    name: str,
    tags: tuple[str, ...],
    value_range: pixels.ValueRange,
    as_png: bool,
    layout: str | None,
    batch: Array,
) -> wire.Parts | None:
    pictures = [pixels.arrange(name, image, layout, "HWC") for image in paced(batch)]
    return _encode(note, name, tags, value_range, as_png, *pictures)


def _encode(
    note: Note,
    name: str,
    tags: tuple[str, ...],
    value_range: pixels.ValueRange,
    as_png: bool,
    *sources: pixels.Pixels | EncodedImage,
) -> wire.Parts | None:
    if not sources:
        note(name, "empty", "an empty list of images was skipped")
        return None
    values: wire.Parts = []
    for tag, source in paced(zip(tags, sources, strict=True)):
        if not isinstance(source, EncodedImage):
            picture = pixels.to_uint8(note, name, source, value_range)
            source = encode_png(picture) if as_png else _encode_jpeg(picture)
        values += source.as_value(tag)
    return wire.summary(*values)


def encode_png(picture: Array) -> EncodedImage:
    height, width, channels = picture.shape
    return EncodedImage(height, width, channels, png.encode(picture))


def _encode_jpeg(picture: Array) -> EncodedImage:
    picture = pixels.without_alpha(picture)
    height, width, channels = picture.shape
    file = io.BytesIO()
    pixels.to_pillow(picture).save(file, "JPEG", quality=_JPEG_QUALITY)
    return EncodedImage(height, width, channels, [file.getvalue()])
