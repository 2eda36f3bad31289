"""What a log holds: its runs and their tags."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from asynclog._commands.terminal import json_number, sparkline
from asynclog._io.storage import Storage, StoredFile
from asynclog._reading.index import STEPLESS_KINDS
from asynclog._reading.scalars import ScalarSeries, read_runs
from asynclog._reading.scanning import Progress, by_run
from asynclog._reading.selection import Selection
from asynclog._reading.streams import stream_values
from asynclog._reading.values import LoggedValue


def survey_log(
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
    others: dict[tuple[str, str], dict[str, Any]] = {}
    may_be_resumed = len(files) > 1

    def count(value: LoggedValue) -> None:
        nonlocal may_be_resumed
        first = {"tag": value.tag, "kind": value.kind, "count": 0, "first_step": value.step}
        entry = others.setdefault((value.tag, value.kind), first)
        may_be_resumed |= value.step < entry.get("last_step", value.step)
        entry.update(count=entry["count"] + 1, last_step=value.step)

    ((_, curves),) = read_runs(
        storage, files, selection, "skip", as_written=as_written, progress=progress, on_other=count
    )
    kinds = frozenset(kind for _, kind in others)
    if may_be_resumed and not as_written and kinds - STEPLESS_KINDS:  # it takes two more passes
        others.clear()
        selection = copy.copy(selection)
        selection.kinds = kinds
        for value in stream_values(storage, files, selection, "ignore", as_written=False):
            count(value)
    entries = [*map(_scalar_entry, curves, curves.values()), *others.values()]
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
