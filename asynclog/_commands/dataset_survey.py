"""What a TFRecord, RecordIO or IDX file holds: counts, shapes and labels."""

from __future__ import annotations

import contextlib
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from asynclog._commands.detection import Format
from asynclog._commands.terminal import json_number
from asynclog._formats.codec import Codec
from asynclog._formats.decoder import RecordDecoder
from asynclog._formats.recordio import RECORDIO
from asynclog._formats.tfrecord import TFRECORD
from asynclog._io.storage import Storage, StoredFile
from asynclog._reading.scanning import Progress, read_chunks
from asynclog.errors import CorruptDataError
from asynclog.idx import read_idx
from asynclog.proto import Feature, SequenceExample
from asynclog.recordio import unpack
from asynclog.recordio._decoding import opened
from asynclog.recordio._header import detection_layout

_LABEL_FEATURE = re.compile("label|class", re.IGNORECASE)  # counted even if there are several
_MAX_LABELS_COUNTED = 1000


def survey_dataset(
    storage: Storage, file: StoredFile, kind: Format, progress: Progress
) -> dict[str, Any]:
    report: dict[str, Any] = {"path": file.name, "format": kind, "bytes": file.size}
    if kind == "idx":
        report |= _survey_idx(storage, file)
        progress(file.size)
        return report
    codec, survey = (
        (RECORDIO, _survey_images) if kind == "recordio" else (TFRECORD, _survey_examples)
    )
    sizes = array("q")
    contents = survey(_payloads(storage, file, codec, sizes, progress))
    report["records"] = len(sizes)
    if sizes:
        report["record_bytes"] = {"min": min(sizes), "max": max(sizes)}
    return report | contents


def _payloads(
    storage: Storage, file: StoredFile, codec: Codec, sizes: array[int], progress: Progress
) -> Iterator[bytes]:
    with storage.open(file) as stream:
        for payload in RecordDecoder(codec, file.name).feed_all(read_chunks(stream, progress)):
            sizes.append(len(payload))
            yield payload


def _survey_idx(storage: Storage, file: StoredFile) -> dict[str, Any]:
    with storage.open(file) as stream:
        values = read_idx(stream)
    report: dict[str, Any] = {"dtype": values.dtype.name, "shape": list(values.shape)}
    if values.size:
        low, high = np.fmin.reduce(values, None), np.fmax.reduce(values, None)  # past any NaN
        report |= {"min": json_number(low.item()), "max": json_number(high.item())}
        if values.ndim == 1 and values.dtype.kind in "iu":
            report["labels"] = _survey_labels(values)
    return report


def _survey_images(payloads: Iterator[bytes]) -> dict[str, Any]:
    shapes: Counter[str] = Counter()
    formats: Counter[str] = Counter()
    labels, object_classes = array("d"), array("d")
    layouts = set()
    for payload in payloads:
        with contextlib.suppress(CorruptDataError):  # a record may hold anything
            header, body = unpack(payload)
            # Any 24 bytes read as a header, so only an image shows that the label is one.
            with opened(body) as image:
                shapes[f"{image.height}x{image.width}x{len(image.getbands())}"] += 1
                formats[str(image.format)] += 1
            labels.append(header.label[0] if header.flag else header.label)
            layouts.add(layout := detection_layout(header))
            if layout:
                object_classes.extend(header.label[layout[0] :: layout[1]])
    report: dict[str, Any] = {"images": shapes.total()}
    if shapes:
        report |= {"shapes": dict(shapes.most_common()), "encodings": dict(formats.most_common())}
    if len(layouts) == 1 and None not in layouts:
        report["objects"], labels = len(object_classes), object_classes
    return report | ({"labels": _survey_labels(labels)} if labels else {})


def _survey_examples(payloads: Iterator[bytes]) -> dict[str, Any]:
    shapes: dict[tuple[str, str], Counter[tuple[int, ...]]] = defaultdict(Counter)
    labels: dict[str, array[int]] = defaultdict(lambda: array("q"))
    for payload in payloads:
        try:
            example = SequenceExample.FromString(payload)  # an Example is the context of one
        except (DecodeError, UnicodeDecodeError):
            continue
        for name, feature in example.context.feature.items():
            dtype, items = _contents(feature)
            shapes[name, dtype][len(items),] += 1
            if dtype == "int64" and (len(items) == 1 or _LABEL_FEATURE.search(name)):
                labels[name].extend(items)
        for name, series in example.feature_lists.feature_list.items():
            dtype, items = _contents(series.feature[0] if series.feature else Feature())
            shapes[name, dtype][len(series.feature), len(items)] += 1
    features = []
    for (name, dtype), seen in sorted(shapes.items()):
        entry = {"name": name, "dtype": dtype, "records": seen.total()}
        entry |= {"min_shape": list(min(seen)), "max_shape": list(max(seen))}
        if dtype == "int64" and labels.get(name):
            entry["labels"] = _survey_labels(labels[name])
        features.append(entry)
    return {"features": features}


def _contents(feature: Feature) -> tuple[str, Any]:
    field = feature.WhichOneof("kind")
    return (field.removesuffix("_list"), getattr(feature, field).value) if field else ("none", ())


def _survey_labels(labels: ArrayLike) -> dict[str, Any]:
    distinct, counts = np.unique(np.asarray(labels), return_counts=True)
    low, high = (json_number(_whole(label)) for label in distinct[[0, -1]].tolist())
    report: dict[str, Any] = {"distinct": len(distinct), "min": low, "max": high}
    if len(distinct) <= _MAX_LABELS_COUNTED:
        names = (str(_whole(label)) for label in distinct.tolist())
        report["counts"] = dict(zip(names, counts.tolist(), strict=True))
    return report


def _whole(label: float) -> float:
    return int(label) if float(label).is_integer() else label
