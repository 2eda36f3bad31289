"""Embeddings for the Projector: files beside the events, and a config that lists them."""

from __future__ import annotations

import codecs
import itertools
import math
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from google.protobuf import text_format

from asynclog._formats import png
from asynclog._formats.compression import fast_zlib
from asynclog._summaries.draft import (
    Draft,
    Note,
    RunFolder,
    SaveFiles,
    check_size,
    check_tag,
    invalid,
)
from asynclog._summaries.inputs import batches, cells, pixels
from asynclog._summaries.inputs.arrays import Array, as_real_or_bfloat16, finite_float32, widened
from asynclog._summaries.pacing import joined, paced, slices
from asynclog._util.folder_names import folder_name
from asynclog.proto.plugins_pb2 import ProjectorConfig

KIND = "embeddings"

_CONFIG = "projector_config.pbtxt"
_VECTORS, _LABELS, _SPRITE = "tensors.tsv", "metadata.tsv", "sprite.png"
_SHOWN_POINTS = 100_000
_SLICE_NUMBERS = 4096
_MAX_SPRITE_SIDE = 8192
# The Projector's TSV has no escapes, and it skips blank lines, which shifts all later labels.
_SEPARATORS = re.compile(r"\r\n|[\t\n\r]")
_BLANK = "(blank)"
# The Projector puts an embedding's name into URLs without escaping it.
_URL_SYNTAX = re.compile(r"[\x00-\x1f&#+]|%(?=[0-9a-fA-F]{2})")
_CONTROL_PICTURES, _FULL_WIDTH_FORMS = 0x2400, 0xFEE0  # their distances from ASCII


def draft(
    tag: str,
    vectors: Any,
    labels: Any,
    columns: Any,
    images: Any,
    layout: str | None,
    value_range: Any,
) -> Draft:
    tag = check_tag(tag)
    vectors = as_real_or_bfloat16(tag, vectors)
    if vectors.ndim != 2 or not vectors.size:
        raise invalid(tag, f"vectors have the shape (points, dimensions), not {vectors.shape}")
    check_size(tag, 4 * vectors.size)
    grid = None if labels is None else _as_grid(tag, labels, columns)
    if grid is not None and grid.row_count != len(vectors):
        raise invalid(tag, f"there are {grid.row_count} labels for {len(vectors)} vectors")
    if images is not None:
        images = batches.as_batch(tag, images, layout, "N", value_range is not None)
        if len(images) != len(vectors):
            raise invalid(tag, f"there are {len(images)} images for {len(vectors)} vectors")
        pixels.load_pillow()
    for codec in ("unicode_escape", "raw_unicode_escape"):  # for protobuf to parse the config
        codecs.lookup(codec)
    inputs = tag, vectors, grid, images, pixels.check_value_range(tag, value_range)
    return Draft(KIND, (), _encode, inputs, saves_files=True, label=tag)


def _as_grid(tag: str, labels: Any, columns: Any) -> cells.Grid:
    if not (cells.is_frame(labels) or isinstance(labels, Mapping)):
        # A table in an array stays one, which is quicker to copy than its rows.
        if columns is None or len(getattr(labels, "shape", ())) != 2:
            labels = cells.as_column(tag, labels, "the labels")
        if columns is None and not cells.are_records(labels):
            labels = {"label": labels}
    return cells.as_grid(tag, labels, columns)


def _encode(
    note: Note,
    tag: str,
    vectors: Array,
    labels: cells.Grid | None,
    images: pixels.Pixels | None,
    value_range: pixels.ValueRange,
) -> SaveFiles:
    if len(vectors) > _SHOWN_POINTS:
        note(tag, "size", f"the Projector shows only the first {_SHOWN_POINTS:,} points")
    vectors = finite_float32(note, tag, widened(vectors), "components of an embedding")
    files = {_VECTORS: b"".join(joined(_vector_lines(vectors)))}
    if labels is not None:
        files[_LABELS] = _labels_file(labels)
    thumbnail_size: tuple[int, ...] = ()
    if images is not None:
        side = math.isqrt(len(images) - 1) + 1
        thumbnails = _shrink(pixels.to_uint8(note, tag, images, value_range), side)
        thumbnail_size = thumbnails.shape[2], thumbnails.shape[1]
        files[_SPRITE] = b"".join(png.encode(batches.tile(thumbnails, side, side)))
    return partial(_save, note, tag, files, thumbnail_size)


def _look_alike(match: re.Match[str]) -> str:
    return chr(ord(match[0]) + (_CONTROL_PICTURES if match[0] < " " else _FULL_WIDTH_FORMS))


def _vector_lines(vectors: Array) -> Iterator[bytes]:
    points, dimensions = vectors.shape
    for rows in slices(points, _SLICE_NUMBERS // dimensions):
        for columns in slices(dimensions, _SLICE_NUMBERS):
            block = vectors[rows, columns]
            # Nine digits tell any two float32 apart.
            line = b"%.9g\t" * (block.shape[1] - 1) + b"%.9g"
            line += b"\n" if columns.stop >= dimensions else b"\t"
            yield line * len(block) % tuple(itertools.chain(*block.tolist()))


def _labels_file(labels: cells.Grid) -> bytes:
    # The Projector takes the first line for a header exactly when there are several columns.
    header = [labels.header] if labels.header and len(labels.header) > 1 else []
    rows = paced(itertools.chain(header, labels.rows()))
    return b"".join(joined(cells.utf8("\t".join(map(_as_label, row)) + "\n") for row in rows))


def _as_label(text: str) -> str:
    # JavaScript trims a byte order mark as it does a space.
    return _SEPARATORS.sub(" ", text) if text.replace("\ufeff", "").strip() else _BLANK


def _shrink(thumbnails: Array, side: int) -> Array:
    """Small enough for `side` of them to fit across the largest sheet that the Projector loads."""
    _, height, width, channels = thumbnails.shape
    longest, room = max(height, width), _MAX_SPRITE_SIDE // side
    if longest <= room:
        return thumbnails
    height, width = (max(1, length * room // longest) for length in (height, width))
    resized = np.empty((len(thumbnails), height, width, channels), np.uint8)
    for index, thumbnail in paced(enumerate(thumbnails)):
        resized[index] = np.atleast_3d(pixels.to_pillow(thumbnail).resize((width, height)))
    return resized


def _save(
    note: Note,
    tag: str,
    files: dict[str, bytes],
    thumbnail_size: tuple[int, ...],
    step: int,
    run: RunFolder,
) -> None:
    folder = f"{step:05d}/{folder_name(tag.replace('%', '%25'))}"
    entry = ProjectorConfig.Embedding(
        tensor_name=f"{_URL_SYNTAX.sub(_look_alike, tag)}:{step:05d}",
        tensor_path=f"{folder}/{_VECTORS}",
    )
    if _LABELS in files:
        entry.metadata_path = f"{folder}/{_LABELS}"
    if _SPRITE in files:
        entry.sprite.image_path = f"{folder}/{_SPRITE}"
        entry.sprite.single_image_dim[:] = thumbnail_size
    for name, content in files.items():
        run.write_file(f"{folder}/{name}", content)
    # The config goes last: one that names a missing file breaks the Projector for every run.
    text = _as_text(ProjectorConfig(embeddings=[entry]))
    listed = _without(_read_config(note, tag, run), text) + text
    run.write_file(_CONFIG, listed + _seal(listed))


def _read_config(note: Note, tag: str, run: RunFolder) -> bytes:
    """The run's config, laid out as `_as_text` does it."""
    stored = run.read_file(_CONFIG) or b""
    listed = stored[: -len(_seal(b""))]
    if stored.endswith(_seal(listed)):
        return listed
    try:
        return _as_text(text_format.Parse(stored.decode(), ProjectorConfig()))
    except (text_format.ParseError, UnicodeDecodeError):
        run.write_file(f"{_CONFIG}.damaged", stored)
        note(tag, "config", f"{_CONFIG} could not be parsed, and is now {_CONFIG}.damaged")
        return b""


def _seal(listed: bytes) -> bytes:
    """A last line which shows that nobody else has changed the config.

    Such a config is not parsed again, which for each new embedding would take ever longer.
    """
    return b"# crc32 of the above: %08x\n" % fast_zlib.crc32(listed)


def _as_text(config: ProjectorConfig) -> bytes:
    return text_format.MessageToString(config, as_utf8=False).encode()


def _without(listed: bytes, entry: bytes) -> bytes:
    """The config less any entry of the same name. An entry's name is on its second line."""
    opening = b"".join(entry.splitlines(keepends=True)[:2])
    while (start := listed.find(opening)) >= 0:
        listed = listed[:start] + listed[start:].partition(b"\n}\n")[2]
    return listed
