"""Values in the tensor form, whose metadata names the dashboard that shows them."""

from __future__ import annotations

from google.protobuf.message import Message

from asynclog._summaries.inputs.arrays import Array
from asynclog._summaries.tensor_proto import to_proto
from asynclog.proto import Summary, SummaryMetadata
from asynclog.proto.summary_pb2 import DATA_CLASS_TENSOR


def plugin_value(
    plugin: str, tag: str, tensor: Array, content: Message | None = None
) -> Summary.Value:
    """Every value carries the metadata, so that each file of a run can be read alone."""
    details = SummaryMetadata.PluginData(
        plugin_name=plugin, content=b"" if content is None else content.SerializeToString()
    )
    metadata = SummaryMetadata(plugin_data=details, data_class=DATA_CLASS_TENSOR)
    return Summary.Value(tag=tag, tensor=to_proto(tensor), metadata=metadata)
