"""Protobuf messages, wire-compatible with those of TensorBoard and TensorFlow.

They are different classes from theirs, so convert through bytes:
`Event.FromString(theirs.SerializeToString())`.
"""

from asynclog.proto.event_pb2 import Event, SessionLog, SourceMetadata
from asynclog.proto.example_pb2 import Example, Feature, SequenceExample
from asynclog.proto.graph_pb2 import GraphDef
from asynclog.proto.summary_pb2 import HistogramProto, Summary, SummaryMetadata
from asynclog.proto.tensor_pb2 import TensorProto

__all__ = [
    "Event",
    "Example",
    "Feature",
    "GraphDef",
    "HistogramProto",
    "SequenceExample",
    "SessionLog",
    "SourceMetadata",
    "Summary",
    "SummaryMetadata",
    "TensorProto",
]
