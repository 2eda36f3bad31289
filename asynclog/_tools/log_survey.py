"""What a log holds: its runs and their tags."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from asynclog._io.storage import Storage, StoredFile
from asynclog._reading.scalars import ScalarSeries, read_runs
from asynclog._reading.scanning import Progress
from asynclog._reading.selection import Selection
from asynclog._reading.values import LoggedValue
from asynclog._tools.terminal import json_number, sparkline


def survey_log(
    storage: Storage,
    files: list[StoredFile],
    selection: Selection,
    as_written: bool,
    progress: Progress,
) -> dict[str, Any]:
    others: dict[str, dict[tuple[str, str], dict[str, Any]]] = defaultdict(dict)

    def count(value: LoggedValue) -> None:
        first = {"tag": value.tag, "kind": value.kind, "count": 0, "first_step": value.step}
        entry = others[value.run].setdefault((value.tag, value.kind), first)
        entry.update(count=entry["count"] + 1, last_step=value.step)

    runs = {}
    for run, curves in read_runs(
        storage, files, selection, "skip", as_written=as_written, progress=progress, on_other=count
    ):
        entries = [*map(_scalar_entry, curves, curves.values()), *others[run].values()]
        runs[run] = sorted(entries, key=lambda entry: entry["tag"])
    size = sum(file.size for file in files)
    return {"path": storage.name, "format": "log", "files": len(files), "bytes": size, "runs": runs}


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
