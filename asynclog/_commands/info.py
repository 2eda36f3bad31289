"""`asynclog info`: what a log, or a TFRecord, RecordIO or IDX file, holds."""

from __future__ import annotations

import contextlib
import json
import re
from argparse import ArgumentParser, Namespace
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from asynclog._commands import options as shared
from asynclog._commands.detection import TITLES, Format, classify
from asynclog._commands.terminal import (
    counted,
    json_number,
    print_line,
    print_table,
    progress,
    sparkline,
)
from asynclog._formats.codec import Codec, RecordDecoder
from asynclog._formats.recordio import RECORDIO
from asynclog._formats.tfrecord import TFRECORD
from asynclog._io.storage import Storage, StoredFile, open_storage
from asynclog._reading import read_run
from asynclog._reading.scanning import Progress, by_run, read_chunks
from asynclog._reading.selection import Selection
from asynclog.errors import CorruptDataError
from asynclog.idx import read_idx
from asynclog.logged import ScalarSeries
from asynclog.proto import Feature, SequenceExample
from asynclog.recordio import unpack
from asynclog.recordio._images import opened
from asynclog.recordio.header import detection_layout

_MAX_ITEMS_SHOWN = 10

_LABEL_FEATURE = re.compile("label|class", re.IGNORECASE)  # counted even if there are several
_MAX_LABELS_COUNTED = 1000


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=shared.LOG_OR_DATASET)
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    shared.add(parser, "--runs", "--tags", "--as-written")


def run(options: Namespace) -> int:
    storage = open_storage(options.path, options.storage_options)
    selection = Selection(options.tags, runs=options.runs)
    found = classify(storage, selection)
    files = [file for file, _ in found]
    is_log = all(kind == "log" for _, kind in found)
    with progress("reading", sum(file.size for file in files)) as advance:
        if is_log:
            report = _survey_log(storage, files, selection, options.as_written, advance)
        else:
            datasets = [_survey_dataset(storage, file, kind, advance) for file, kind in found]
            folder = {"path": storage.name, "format": "folder", "files": datasets}
            report = folder if files[0].relative else datasets[0]
    selection.warn_of_unmatched()
    if options.json:
        print(json.dumps(report, indent=2, allow_nan=False))
    elif is_log:
        _print_log(report)
    else:
        for dataset in datasets:
            _print_dataset(dataset)
    return 0


def _print_log(report: dict[str, Any]) -> None:
    sizes = counted(len(report["runs"]), "run"), counted(report["files"], "file")
    print_line(f"{report['path']}: log of {' in '.join(sizes)}, {counted(report['bytes'], 'byte')}")
    for run, entries in report["runs"].items():
        print_line()
        print_line(f"run {run}" if entries else f"run {run}: no values")
        if entries:
            heading = ["tag", "kind", "count", "last step", "last value", ""]
            print_table([heading, *map(_row, entries)], "<<>>><")


def _row(entry: dict[str, Any]) -> list[str]:
    last = f"{float(entry['last_value']):.6g}" if "last_value" in entry else ""
    counts = f"{entry['count']:,}", str(entry["last_step"])
    return [entry["tag"], entry["kind"], *counts, last, entry.get("sparkline", "")]


def _print_dataset(report: dict[str, Any]) -> None:
    print_line(f"{report['path']}: {TITLES[report['format']]}, {counted(report['bytes'], 'byte')}")
    rows = []
    if "shape" in report:
        rows += [["dtype", report["dtype"]], ["shape", str(tuple(report["shape"]))]]
    if "min" in report:
        rows.append(["values", _span(report["min"], report["max"])])
    if "records" in report:
        sizes = [f"{size:,}" for size in report.get("record_bytes", {}).values()]
        each = f", of {_span(*sizes)} bytes" if sizes else ""
        rows.append(["records", f"{report['records']:,}{each}"])
    if report.get("images"):
        rows.append(["images", f"{report['images']:,}: {_tally(report['encodings'])}"])
        rows.append(["shapes", _tally(report["shapes"])])
    if "objects" in report:
        hint = "a detection dataset, to be read with all_labels=True"
        rows.append(["objects", f"{report['objects']:,}: {hint}"])
    if "labels" in report:
        rows.append(["labels", _describe_labels(report["labels"])])
    for feature in report.get("features", ()):
        shape = _span(feature["min_shape"], feature["max_shape"])
        text = f"{feature['dtype']} {shape} in {counted(feature['records'], 'record')}"
        rows.append([f"feature {feature['name']}", text])
        if "labels" in feature:
            rows[-1][1] += f"; {_describe_labels(feature['labels'])}"
    print_table(rows, "<<")


def _span(low: object, high: object) -> str:
    return str(low) if low == high else f"{low} to {high}"


def _tally(counts: dict[str, int]) -> str:
    shown = [f"{name} ({count:,})" for name, count in counts.items()][:_MAX_ITEMS_SHOWN]
    rest = len(counts) - len(shown)
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "")


def _describe_labels(labels: dict[str, Any]) -> str:
    if labels["distinct"] <= _MAX_ITEMS_SHOWN:
        return f"{labels['distinct']} distinct: {_tally(labels['counts'])}"
    return f"{labels['distinct']:,} distinct, from {labels['min']} to {labels['max']}"


def _survey_log(
    storage: Storage,
    files: list[StoredFile],
    selection: Selection,
    as_written: bool,
    progress: Progress,
) -> dict[str, Any]:
    runs = {
        run: _entries(storage, own, selection, as_written, progress) for run, own in by_run(files)
    }
    size = sum(file.size for file in files)
    return {"path": storage.name, "format": "log", "files": len(files), "bytes": size, "runs": runs}


def _entries(
    storage: Storage,
    files: list[StoredFile],
    selection: Selection,
    as_written: bool,
    progress: Progress,
) -> list[dict[str, Any]]:
    """One for each tag of a run."""
    run = read_run(storage, files, selection, "skip", progress, as_written=as_written)
    entries = [_scalar_entry(tag, curve) for tag, curve in run.curves.items()]
    for (tag, kind), steps in run.others.items():
        span = {"first_step": int(steps[0]), "last_step": int(steps[-1])}
        entries.append({"tag": tag, "kind": kind, "count": len(steps), **span})
    return sorted(entries, key=lambda entry: entry["tag"])


def _scalar_entry(tag: str, curve: ScalarSeries) -> dict[str, Any]:
    return {
        "tag": tag,
        "kind": "scalar",
        "count": len(curve),
        "first_step": int(curve.steps[0]),
        "last_step": int(curve.steps[-1]),
        "last_value": json_number(float(curve.values[-1])),
        "min": json_number(float(np.fmin.reduce(curve.values))),
        "max": json_number(float(np.fmax.reduce(curve.values))),
        "sparkline": sparkline(curve.values),
    }


def _survey_dataset(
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
            layout = detection_layout(header)
            layouts.add(layout)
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
