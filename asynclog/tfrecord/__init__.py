"""TFRecord datasets, without TensorFlow."""

from asynclog._util.pickles import publish as _publish
from asynclog.tfrecord._async_reader import AsyncRecordReader
from asynclog.tfrecord._examples import (
    decode_example,
    decode_sequence_example,
    encode_example,
    encode_sequence_example,
)
from asynclog.tfrecord._index import IndexedRecords, build_index
from asynclog.tfrecord._readers import RecordReader
from asynclog.tfrecord._writers import AsyncRecordWriter, RecordWriter

__all__ = [
    "AsyncRecordReader",
    "AsyncRecordWriter",
    "IndexedRecords",
    "RecordReader",
    "RecordWriter",
    "build_index",
    "decode_example",
    "decode_sequence_example",
    "encode_example",
    "encode_sequence_example",
]

_publish(__name__, *map(globals().get, __all__))
