"""Drafts of arrays that a device may still be computing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from asynclog._summaries.draft import Draft, Note, check_tag
from asynclog._summaries.inputs import devices
from asynclog._summaries.inputs.arrays import as_array


def accepts_device_array(make_draft: Callable[..., Draft]) -> Callable[..., Draft]:
    """Let `make_draft(tag, array, *options)` return without waiting for the array's device.

    Zeros of the same shape are checked now, and the worker makes the real draft from a copy.
    """

    @functools.wraps(make_draft)
    def without_waiting(tag: str, array: Any, *options: Any) -> Draft:
        if type(array) is np.ndarray or not devices.would_wait(array):
            return make_draft(tag, array, *options)
        checked = make_draft(tag, devices.stand_in(array), *options)
        kept_options = [_copy_of(tag, option) for option in options]
        values = devices.DeviceValues([array])

        def make_body(note: Note, values: devices.DeviceValues) -> Any:
            draft = make_draft(tag, *values.copies(), *kept_options).snapshot()
            return draft.make_body(note, *draft.inputs)

        return Draft(
            checked.kind,
            checked.tags,
            make_body,
            (values,),
            held_bytes=max(len(checked), values.nbytes),
            label=check_tag(tag),
            device_values=values,
        )

    return without_waiting


def _copy_of(tag: str, option: Any) -> Any:
    cannot_change = isinstance(option, str | int | float | None)
    return option if cannot_change else as_array(tag, option).copy()
