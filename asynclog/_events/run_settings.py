"""A run's hparams and layout, which are written once and have to last."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from asynclog._core.worker import start_thread
from asynclog._events.earlier import EarlierFiles, hparams_of
from asynclog._summaries import hparams
from asynclog._summaries.draft import Note, show
from asynclog.proto import Event


class RunSettings:
    """Owns the payloads of a run's first hparams and last layout, for `max_files` to repeat."""

    def __init__(self) -> None:
        self.payloads: dict[str, bytes] = {}  # by kind

    def keep(self, kind: str, payload: bytes) -> None:
        if kind != hparams.KIND or kind not in self.payloads:
            self.payloads[kind] = payload


def warn_if_hparams_changed(
    payload: bytes, earlier: Callable[[], EarlierFiles], note: Note, *, is_remote: bool
) -> None:
    """Compare the hparams of this payload with those that an earlier writer gave the run."""

    def compare() -> None:
        with contextlib.suppress(Exception):  # a log that cannot be read costs only the warning
            new, first = hparams_of(Event.FromString(payload)) or {}, earlier().first_hparams()
            if first is not None and first != new:
                names = sorted(name for name in new | first if new.get(name) != first.get(name))
                note(
                    hparams.TAG,
                    "resumed",
                    f"{show(names)} changed since this run began, but TensorBoard shows only a "
                    "run's first hparams; use a new directory for new settings",
                )

    if is_remote:  # an outage must not hold up the log
        start_thread(compare, "asynclog-hparams")
    else:
        compare()
