"""A run's graph."""

from __future__ import annotations

from typing import Any

from google.protobuf.message import DecodeError

from asynclog._formats import wire
from asynclog._summaries.draft import Draft, check_size
from asynclog._summaries.inputs.messages import as_message
from asynclog.errors import InvalidValueError
from asynclog.proto import GraphDef

KIND = "graphs"
TAG = "__run_graph__"  # TensorBoard's own name for it


def draft(graph_def: Any) -> Draft:
    if hasattr(graph_def, "as_graph_def"):  # a TensorFlow graph
        graph_def = graph_def.as_graph_def()
    if isinstance(graph_def, bytes | bytearray | memoryview):
        graph = _parse(bytes(graph_def))
    else:
        graph = as_message(GraphDef, graph_def)
    if not graph.node:
        raise InvalidValueError("the GraphDef has no nodes")
    encoded = graph.SerializeToString()
    check_size(TAG, len(encoded))
    return Draft(KIND, (), lambda _, data: wire.field(wire.EVENT_GRAPH_DEF, data), (encoded,))


def _parse(data: bytes) -> GraphDef:
    try:
        return GraphDef.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise InvalidValueError(f"bytes that start {data[:12]!r} are not a GraphDef") from None
