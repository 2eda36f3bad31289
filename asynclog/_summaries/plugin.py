"""Values in the tensor form, whose metadata names the dashboard that shows them."""

from __future__ import annotations

from asynclog._formats import wire
from asynclog.proto import SummaryMetadata
from asynclog.proto.summary_pb2 import DATA_CLASS_TENSOR

_PluginData = SummaryMetadata.PluginData
_DATA_CLASS = SummaryMetadata(data_class=DATA_CLASS_TENSOR).SerializeToString()


def plugin_value(
    plugin: str, tag: str, tensor: wire.Parts, *content: wire.Part, description: str = ""
) -> wire.Parts:
    """One value of a summary. `content` is the dashboard's own message, serialized.

    Every value carries the metadata, so that each file of a run can be read alone.
    """
    details = wire.field(_PluginData.PLUGIN_NAME_FIELD_NUMBER, plugin.encode())
    if any(content):
        details += wire.field(_PluginData.CONTENT_FIELD_NUMBER, *content)
    plugin_data = wire.field(SummaryMetadata.PLUGIN_DATA_FIELD_NUMBER, *details)
    metadata = list(plugin_data)
    if description:
        metadata += wire.field(
            SummaryMetadata.SUMMARY_DESCRIPTION_FIELD_NUMBER, description.encode()
        )
    return wire.tensor_value(tag, tensor, [*metadata, _DATA_CLASS])
