"""The charts of the Custom Scalars dashboard."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from asynclog._formats import wire
from asynclog._summaries import tensor_proto
from asynclog._summaries.draft import Draft, Note, check_tag, encodable, show
from asynclog._summaries.tensor_proto import plugin_value
from asynclog.errors import InvalidValueError
from asynclog.proto.plugins_pb2 import Layout

KIND = "custom_scalars"
TAG = "custom_scalars__config__"

_BAND_KEYS = {"value", "lower", "upper"}


def draft(layout: Any) -> Draft:
    message = Layout()
    for name, charts in titled(layout, "the layout"):
        category = message.category.add(title=name)
        for title, chart in titled(charts, f"the category {show(name)}"):
            category.chart.append(_chart(title, chart))
    # As bytes, since the memory that a message holds cannot be measured.
    return Draft(KIND, (TAG,), _encode, (message.SerializeToString(),))


def titled(level: Any, what: str) -> Iterable[tuple[str, Any]]:
    """The entries of a layout or of one of its categories."""
    if not (isinstance(level, Mapping) and all(isinstance(title, str) for title in level)):
        raise InvalidValueError(
            f"{what} is {show(level)}; a layout is {{category: {{chart title: chart}}}}"
        )
    return [(encodable(key), item) for key, item in level.items()]


def _chart(title: str, chart: Any) -> Layout.Chart:
    lines = [chart] if isinstance(chart, str | re.Pattern) else chart
    try:
        if isinstance(chart, Mapping) and chart.keys() == _BAND_KEYS:
            series = {key: check_tag(tag) for key, tag in chart.items()}
            return Layout.Chart(title=title, margin={"series": [series]})
        if isinstance(lines, list | tuple) and lines:
            return Layout.Chart(title=title, multiline={"tag": [_pattern(line) for line in lines]})
    except InvalidValueError as error:
        raise InvalidValueError(f"the chart {show(title)}: {error}") from None
    raise InvalidValueError(
        f"the chart {show(title)} is {show(chart)}; use a list of tags and compiled patterns, "
        "or a mapping of 'value', 'lower' and 'upper' to tags"
    )


def _pattern(line: Any) -> str:
    if isinstance(line, str):
        return re.escape(check_tag(line)) + "$"  # or "loss" would draw "loss_scale" too
    if isinstance(line, re.Pattern) and line.flags == re.UNICODE:
        return check_tag(line.pattern or ".")
    raise InvalidValueError(f"{show(line)} is neither a tag nor a text pattern without flags")


def _encode(note: Note, encoded: bytes) -> wire.Parts:
    layout = Layout.FromString(encoded)
    for chart in (chart for category in layout.category for chart in category.chart):
        # The dashboard names a line "tag (run)", and takes the run from the first parenthesis on.
        if any(r"\(" in pattern for pattern in chart.multiline.tag):
            problem = "TensorBoard cannot draw a line whose tag holds a parenthesis"
            note(TAG, chart.title, f"the chart {show(chart.title)}: {problem}")
    return wire.summary(*plugin_value(KIND, TAG, tensor_proto.encode(np.array(encoded, object))))
