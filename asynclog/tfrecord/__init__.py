"""TFRecord datasets, without TensorFlow."""

from asynclog.tfrecord._examples import (
    decode_example,
    decode_sequence_example,
    encode_example,
    encode_sequence_example,
)
from asynclog.tfrecord.async_reader import AsyncRecordReader
from asynclog.tfrecord.readers import IndexedRecords, RecordReader, build_index
from asynclog.tfrecord.writers import AsyncRecordWriter, RecordWriter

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
