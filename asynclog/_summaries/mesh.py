"""Meshes and point clouds."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from asynclog._formats import wire
from asynclog._summaries import tensor_proto
from asynclog._summaries.draft import Draft, Note, check_size, check_tag, invalid, show
from asynclog._summaries.inputs.arrays import Array, as_real_array, finite_float32
from asynclog._summaries.tensor_proto import plugin_value
from asynclog.proto.plugins_pb2 import MeshPluginData

KIND = "mesh"

_VERTEX, _FACE, _COLOR = MeshPluginData.VERTEX, MeshPluginData.FACE, MeshPluginData.COLOR
# Float colours span 0 to 1, give or take a model's overshoot. Past this, they span 0 to 255.
_UNIT_COLOR_PEAK = 2


def draft(tag: str, vertices: Any, faces: Any, colors: Any, config: Any) -> Draft:
    tag = check_tag(tag)
    points = _triples(tag, "vertices", vertices)
    # Each part as it came, which is the cheapest to copy, and the shape that it is spread to.
    parts = {_VERTEX: (points, points.shape)}
    triangles = _triples(tag, "faces", [] if faces is None else faces)
    if triangles.size:
        _check_indices(tag, triangles, points.shape[1])
        shape = len(points), triangles.shape[1], 3
        parts[_FACE] = triangles, _spread(tag, "faces", triangles, shape).shape
    if colors is not None:
        colors = as_real_array(tag, colors)
        if colors.shape[-1:] not in ((3,), (4,)):
            raise invalid(tag, f"colors are RGB or RGBA, not of the shape {colors.shape}")
        parts[_COLOR] = colors, _spread(tag, "colors", colors[..., :3], points.shape).shape
    shapes = {content: shape for content, (_, shape) in parts.items()}
    check_size(tag, 4 * sum(map(math.prod, shapes.values())))
    tags = tuple(_part_tag(tag, content) for content in parts)
    config = _as_json(tag, config)
    inputs = tag, config, shapes, *(array for array, _ in parts.values())
    return Draft(KIND, tags, _encode, inputs)


def _triples(tag: str, name: str, value: Any) -> Array:
    array = as_real_array(tag, value)
    if array.shape == (0,):
        return array.reshape(1, 0, 3)
    if array.ndim not in (2, 3) or array.shape[-1] != 3:
        raise invalid(tag, f"{name} have the shape (N, 3) or (B, N, 3), not {array.shape}")
    return array if array.ndim == 3 else array[None]


def _spread(tag: str, name: str, array: Array, shape: tuple[int, ...]) -> Array:
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise invalid(tag, f"{name} of shape {array.shape} do not fit the shape {shape}") from None


def _check_indices(tag: str, faces: Array, vertices: int) -> None:
    if faces.dtype.kind == "i" and faces.itemsize >= 4:
        # One pass in place of two: read as unsigned, a negative index is a huge one.
        are_inside = faces.view(faces.dtype.str.replace("i", "u")).max() < vertices
    else:
        are_inside = faces.min() >= 0 and faces.max() < vertices
    if not are_inside:
        raise invalid(
            tag,
            f"the faces use indices from {faces.min()} to {faces.max()}, "
            f"but there are {vertices} vertices, counted from 0",
        )
    if faces.dtype.kind == "f" and (faces != np.trunc(faces)).any():
        raise invalid(tag, "faces are indices of vertices, which are whole numbers")


def _as_json(tag: str, config: Any) -> str:
    if not isinstance(config, Mapping | None):
        raise invalid(tag, f"the config is a mapping, not {show(config)}")
    try:
        return json.dumps(
            dict(config or {}),
            sort_keys=True,
            allow_nan=False,
            default=lambda value: as_real_array(tag, value).tolist(),
        )
    except (RecursionError, TypeError, ValueError) as error:
        raise invalid(tag, f"the config {show(config)} cannot be written as JSON") from error


def _part_tag(tag: str, content: MeshPluginData.ContentType) -> str:
    return f"{tag}_{MeshPluginData.ContentType.Name(content)}"


def _encode(
    note: Note,
    tag: str,
    config: str,
    shapes: dict[MeshPluginData.ContentType, tuple[int, ...]],
    *arrays: Array,
) -> wire.Parts | None:
    if not arrays[0].size:
        note(tag, "empty", "a mesh without vertices was skipped")
        return None
    values: wire.Parts = []
    for (content, shape), array in zip(shapes.items(), arrays, strict=True):
        if content == _VERTEX:
            array = finite_float32(note, tag, array, "coordinates of a mesh")
        elif content == _FACE:
            array = array.astype(np.int32, copy=False)
        else:
            array = _as_colors(note, tag, array[..., :3])
        details = MeshPluginData(
            name=tag,
            content_type=content,
            json_config=config,
            shape=shape,
            components=sum(1 << present for present in shapes),
        )
        tensor = tensor_proto.encode(np.broadcast_to(array, shape))
        values += plugin_value(KIND, _part_tag(tag, content), tensor, details.SerializeToString())
    return wire.summary(*values)


def _as_colors(note: Note, tag: str, colors: Array) -> Array:
    levels = colors.astype(np.float64)
    if colors.dtype.kind in "bf" and not (levels[np.isfinite(levels)] > _UNIT_COLOR_PEAK).any():
        levels *= 255
    levels = levels.round()
    if not (levels.min() >= 0 and levels.max() <= 255):
        note(tag, "range", "colours outside 0 to 1, or 0 to 255, were clipped, and NaN is 0")
    clipped: Array = np.nan_to_num(levels).clip(0, 255)
    return clipped.astype(np.uint8)
