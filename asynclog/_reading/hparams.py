"""`read_hparams`: the hyperparameters of each run."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping

from asynclog._io.storage import event_files, open_storage
from asynclog._io.urls import Location, StorageOptions
from asynclog._reading.decoding import RunDecoder
from asynclog._reading.points import PointDecoder, read_batches
from asynclog._reading.scanning import OnDamage, by_run, check_on_damage
from asynclog._reading.selection import Names, Selection
from asynclog._summaries import hparams

HParams = dict[str, bool | int | float | str]

_EXACT_INTEGERS = 2**53  # every float beyond this is whole, whatever was meant


def read_hparams(
    logdir: Location,
    *,
    runs: Names = None,
    on_damage: OnDamage = "raise",
    storage_options: StorageOptions | None = None,
) -> dict[str, HParams]:
    """Read the hyperparameters of each run that has some, as `result[run][name]`. This blocks.

    They are those that TensorBoard shows: the first set that the run wrote, without null, list
    and non-finite values. Whole numbers are `int`. A run is read only as far as that first set.

    Args:
        logdir: A log directory or one event file, as a path or an fsspec URL.
        runs: A glob or a list of globs for the runs to read. The others are not opened.
        on_damage: `"raise"`, or `"skip"` to warn and go on at the next good record.
        storage_options: Settings for the URL's filesystem.

    Raises:
        InvalidValueError: A wrong argument, or a file that is not a log.
        CorruptDataError: Damage, unless it is skipped.
        OSError: The log is missing or cannot be read.
    """
    check_on_damage(on_damage)
    selection = Selection(hparams.TAG, "hparams", runs)
    storage = open_storage(logdir, storage_options)
    found = {}
    for run, files in by_run(selection.files(event_files(storage))):
        decoder = PointDecoder(RunDecoder(run, selection))
        with contextlib.closing(read_batches(storage, files, decoder, on_damage)) as batches:
            if first := next((value for batch in batches for value in batch.others), None):
                found[run] = as_shown(first.value)
    return found


def as_shown(logged: Mapping[str, float | str | bool | None]) -> HParams:
    """The values that get a cell in TensorBoard's table. A log stores every number as a float."""
    shown: HParams = {}
    for name, value in logged.items():
        if isinstance(value, str | bool):
            shown[name] = value
        elif value is not None and math.isfinite(value):
            shown[name] = int(value) if value % 1 == 0 and abs(value) <= _EXACT_INTEGERS else value
    return shown
