"""Scalars in the rarer forms: as a tensor, or with a display name and a description."""

from __future__ import annotations

from typing import Any

import numpy as np

from asynclog._formats import wire
from asynclog._summaries import scalar
from asynclog._summaries.draft import Draft, Note, check_tag, encodable
from asynclog._summaries.on_device import accepts_device_array
from asynclog._summaries.tensor_proto import to_proto
from asynclog.proto import Summary, SummaryMetadata
from asynclog.proto.summary_pb2 import DATA_CLASS_SCALAR


@accepts_device_array
def draft(
    tag: str, value: Any, tensor_dtype: str | None, display_name: str, description: str
) -> Draft:
    """Without `tensor_dtype`, the number is stored as usual."""
    tag = check_tag(tag)
    number = float(scalar.one_number(tag, value))
    texts = encodable(str(display_name)), encodable(str(description))
    inputs = tag, number, tensor_dtype, *texts
    return Draft(scalar.KIND, (tag,), _encode, inputs)


def _encode(
    note: Note, tag: str, number: float, dtype: str | None, display_name: str, description: str
) -> wire.Parts:
    metadata = SummaryMetadata(
        plugin_data={"plugin_name": scalar.KIND},
        data_class=DATA_CLASS_SCALAR,
        display_name=display_name,
        summary_description=description,
    )
    value = Summary.Value(tag=tag, metadata=metadata)
    if dtype == "float64":
        problem = "TensorBoard shows a double-precision scalar only with --load_fast=false"
        note(tag, "float64", problem)
    else:
        number = scalar.as_float32(note, tag, number)
    if dtype is None:
        value.simple_value = number
    else:
        value.tensor.CopyFrom(to_proto(np.array(number, dtype)))
    return wire.summary(Summary(value=[value]).SerializeToString())
