"""`asynclog info`."""

from __future__ import annotations

import json
from argparse import Namespace
from typing import Any

from asynclog._commands.dataset_survey import survey_dataset
from asynclog._commands.detection import TITLES, classify
from asynclog._commands.log_survey import survey_log
from asynclog._commands.terminal import counted, print_line, print_table, progress
from asynclog._io.storage import open_storage
from asynclog._reading.selection import Selection

_MAX_ITEMS_SHOWN = 10


def run(options: Namespace) -> int:
    storage = open_storage(options.path, options.storage_options)
    selection = Selection(options.tags, runs=options.runs)
    found = classify(storage, selection)
    files = [file for file, _ in found]
    is_log = all(kind == "log" for _, kind in found)
    with progress("reading", sum(file.size for file in files)) as advance:
        if is_log:
            report = survey_log(storage, files, selection, options.as_written, advance)
        else:
            datasets = [survey_dataset(storage, file, kind, advance) for file, kind in found]
            folder = {"path": storage.name, "format": "folder", "files": datasets}
            report = folder if files[0].relative else datasets[0]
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
