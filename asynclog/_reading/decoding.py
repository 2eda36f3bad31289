"""From events to values. The legacy form and the tensor form of a kind give the same type."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from asynclog._formats import wire
from asynclog._formats.tfrecord import FOOTER_BYTES, HEADER_BYTES
from asynclog._formats.tfrecord_scan import Damage, Frames
from asynclog._reading.selection import Selection
from asynclog._summaries import graph, hparams, text
from asynclog._summaries.tensor_proto import DTYPE_CODES, to_array
from asynclog.errors import CorruptDataError
from asynclog.logged import Kind, LoggedAudio, LoggedHistogram, LoggedImage, LoggedValue
from asynclog.proto import Event, HistogramProto, Summary, TensorProto
from asynclog.proto.plugins_pb2 import TextPluginData
from asynclog.proto.summary_pb2 import DATA_CLASS_SCALAR
from asynclog.proto.tensor_pb2 import DT_BFLOAT16, DT_STRING

_LEGACY_KINDS: dict[str | None, Kind] = {
    "simple_value": "scalar",
    "histo": "histogram",
    "image": "image",
    "audio": "audio",
}
_PLUGIN_KINDS: dict[str, Kind] = {
    "scalars": "scalar",
    "histograms": "histogram",
    "images": "image",
    "audio": "audio",
    "text": "text",
    "pr_curves": "pr_curve",
    "mesh": "mesh",
    "hparams": "other",
    "custom_scalars": "other",
}
_AS_TYPED = TextPluginData(as_typed=True).SerializeToString()
_REAL_CODES = {DT_BFLOAT16, *(code for dtype, code in DTYPE_CODES.items() if dtype.kind != "c")}
_ARRAY_CODES = {DT_BFLOAT16, DT_STRING, *DTYPE_CODES.values()}


def parse_event(payload: bytes) -> Event:
    try:
        return Event.FromString(payload)
    # The pure-Python protobuf raises UnicodeDecodeError for a tag that is not UTF-8.
    except (DecodeError, UnicodeDecodeError):
        raise CorruptDataError(
            f"a record is not an event: it starts with {payload[:16]!r}"
        ) from None


def decode_each(frames: Frames, decode: Callable[[int, bytes], list[Any]]) -> Iterator[Any]:
    """What `decode` makes of each index and payload, with each `Damage` at its place in between."""
    waiting = frames.damage[::-1]
    for index, payload in enumerate(frames.payloads()):
        while waiting and waiting[-1].offset < frames.offset + frames.starts[index]:
            yield waiting.pop()
        try:
            items = decode(index, payload)
        except CorruptDataError as error:
            items = [frames.damage_at(index, error.reason)]
        yield from items
    yield from reversed(waiting)


class _Insertions:
    """Finds the points that a writer has stored again after a late step. It sees every event."""

    def __init__(self) -> None:
        self._bytes_left = 0  # of the insertion, whose opening event has its size as the step
        self._is_open = False  # the late event itself comes before the closing one
        self._latest_time = -math.inf

    def is_copy(self, event: Event, size: int) -> bool:
        is_inside = self._bytes_left > 0 and not self._is_open
        self._bytes_left -= HEADER_BYTES + size + FOOTER_BYTES
        version = event.file_version
        if version == wire.OPENING_VERSION:
            self._bytes_left, self._is_open = event.step, True
        elif version and self._is_open:
            self._is_open = False
        elif version:  # a new file, perhaps after one that a kill has cut short
            self._bytes_left = 0
        elif event.wall_time > self._latest_time:
            # A copy keeps its time. The size alone would reach too far where damage took a record.
            self._latest_time = event.wall_time
            return False
        return is_inside


class RunDecoder:
    """Decodes the events of one run, in order."""

    def __init__(self, run: str, selection: Selection) -> None:
        self.run = run
        self.selection = selection
        # The kind of each tensor tag, since a writer may send its metadata only once.
        self.declared: dict[str, Kind] = {}
        self._insertions = _Insertions()

    def decode_frames(self, frames: Frames) -> Iterator[LoggedValue | Damage]:
        """Each value once, in the order in which it was logged."""

        def decode(_: int, payload: bytes) -> list[LoggedValue]:
            event = parse_event(payload)
            return [] if self._insertions.is_copy(event, len(payload)) else self.decode_event(event)

        return decode_each(frames, decode)

    def decode_event(self, event: Event) -> list[LoggedValue]:
        run, step, wall_time, wanted = self.run, event.step, event.wall_time, self.selection
        decoded = []
        for value in event.summary.value:
            tag = value.tag
            if tag not in wanted.tags:
                continue
            # A shortcut, since most values are plain scalars.
            if value.HasField("simple_value") and "scalar" in wanted.kinds:
                decoded.append(LoggedValue(run, tag, step, wall_time, "scalar", value.simple_value))
                continue
            kind = self.kind_of(value)
            if kind in wanted.kinds:
                for item in contents(value, kind):
                    decoded.append(LoggedValue(run, tag, step, wall_time, kind, item))
        is_graph = not decoded and event.HasField("graph_def")
        if is_graph and "graph" in wanted.kinds and graph.TAG in wanted.tags:
            return [LoggedValue(run, graph.TAG, step, wall_time, "graph", event.graph_def)]
        return decoded

    def kind_of(self, value: Summary.Value) -> Kind:
        form = value.WhichOneof("value")
        if form in _LEGACY_KINDS:
            return _LEGACY_KINDS[form]
        kind = declared_kind(value)
        if kind == "other" and value.tag == hparams.TAG:
            return "hparams"
        if form is None:
            return "other"
        if kind is None:
            kind = self.declared.get(value.tag, "tensor")
        else:
            self.declared.setdefault(value.tag, kind)
        if value.tensor.dtype not in _ARRAY_CODES:
            return "other"
        return kind if _fits_kind(value.tensor, kind) else "tensor"


def declared_kind(value: Summary.Value) -> Kind | None:
    """What a tensor's own metadata says it is."""
    if value.metadata.data_class == DATA_CLASS_SCALAR:
        return "scalar"
    plugin = value.metadata.plugin_data.plugin_name
    return _PLUGIN_KINDS.get(plugin, "tensor") if plugin else None


def _fits_kind(tensor: TensorProto, kind: Kind) -> bool:
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    if kind == "scalar":
        return tensor.dtype in _REAL_CODES and math.prod(shape) == 1
    if kind == "histogram":
        return tensor.dtype in _REAL_CODES and shape[1:] == [3]
    if kind == "image":
        return tensor.dtype == DT_STRING and len(shape) == 1
    if kind == "audio":
        return tensor.dtype == DT_STRING and (len(shape) == 1 or shape[1:] == [2])
    return kind != "text" or tensor.dtype == DT_STRING


def contents(value: Summary.Value, kind: Kind) -> list[Any]:
    """A list, because the tensor form holds any number of images or clips."""
    if kind == "hparams":
        return [hparams.decode(value.metadata)]
    if kind == "other":
        return [value]
    if kind == "text":
        return [_text(value)]
    if value.HasField("tensor"):
        return _tensor_contents(value.tensor, kind)
    if kind == "scalar":
        return [value.simple_value]
    if kind == "image":
        return [LoggedImage(value.image.encoded_image_string)]
    if kind == "audio":
        return [LoggedAudio(value.audio.encoded_audio_string)]
    return [_legacy_histogram(value.histo)]


def _tensor_contents(tensor: TensorProto, kind: Kind) -> list[Any]:
    array = to_array(tensor)
    if kind == "scalar":
        return [float(array.item())]
    if kind == "histogram":
        return [LoggedHistogram(*array.T.astype(np.float64, order="C"))]
    if kind == "image":
        return [LoggedImage(data) for data in array[2:]]  # after the width and the height
    if kind == "audio":
        clips = array if array.ndim == 1 else array[:, 0]  # TensorFlow adds a column of labels
        return [LoggedAudio(data) for data in clips]
    return [array]


def _text(value: Summary.Value) -> Any:
    """A string, or nested lists of them."""
    array = to_array(value.tensor)
    cells = [cell.decode(errors="replace") for cell in array.flat]
    if value.metadata.plugin_data.content == _AS_TYPED:
        cells = [text.unwrap(cell) for cell in cells]
    if len(cells) == 1 and array.ndim <= 1:  # PyTorch wraps its one string in a list
        return cells[0]
    return np.array(cells, object).reshape(array.shape).tolist()


def _legacy_histogram(histogram: HistogramProto) -> LoggedHistogram:
    counts = np.array(histogram.bucket, np.float64)
    if len(histogram.bucket_limit) != len(counts):
        raise CorruptDataError(
            f"a histogram has {len(counts)} buckets but {len(histogram.bucket_limit)} limits"
        )
    # Writers on a fixed ladder of edges reach far past the data. As in TensorBoard, the minimum
    # and the maximum are the outer edges.
    edges = np.array([histogram.min, *histogram.bucket_limit], np.float64)
    if histogram.min <= histogram.max:
        edges = edges.clip(histogram.min, histogram.max)
    return LoggedHistogram(edges[:-1], edges[1:], counts, histogram.sum, histogram.sum_squares)
