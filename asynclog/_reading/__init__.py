"""Reads logs back: ours, and those of PyTorch, tensorboardX and TensorFlow.

There is one path from files to points. `scanning` gives a file as batches of verified records,
`entries` makes columns of a batch, with `bulk` for scalars and `decoding` for the rest, and `runs`
keeps what stands. `api` and `live` have the public functions.
"""

from asynclog._reading.api import read_events, read_hparams, read_scalars, read_values
from asynclog._reading.decoding import RunDecoder, parse_event
from asynclog._reading.entries import STEPLESS_KINDS, Entries, EntryDecoder, Series
from asynclog._reading.live import (
    POLL_INTERVAL,
    FileCursor,
    Follower,
    files_if_any,
    follow,
    read_if_there,
)
from asynclog._reading.runs import Run, RunIndex, drop_values, read_run, standing, stream_values
from asynclog._reading.scanning import (
    DamagePolicy,
    Inflater,
    OnDamage,
    Progress,
    by_run,
    check_on_damage,
    events_in,
    read_chunks,
    read_frames,
)
from asynclog._reading.selection import (
    KINDS,
    Globs,
    Names,
    Selection,
    as_kinds,
    as_list,
    positive_count,
    some_of,
)
from asynclog._summaries.hparams import HParams

__all__ = [
    "KINDS",
    "POLL_INTERVAL",
    "STEPLESS_KINDS",
    "DamagePolicy",
    "Entries",
    "EntryDecoder",
    "FileCursor",
    "Follower",
    "Globs",
    "HParams",
    "Inflater",
    "Names",
    "OnDamage",
    "Progress",
    "Run",
    "RunDecoder",
    "RunIndex",
    "Selection",
    "Series",
    "as_kinds",
    "as_list",
    "by_run",
    "check_on_damage",
    "drop_values",
    "events_in",
    "files_if_any",
    "follow",
    "parse_event",
    "positive_count",
    "read_chunks",
    "read_events",
    "read_frames",
    "read_hparams",
    "read_if_there",
    "read_run",
    "read_scalars",
    "read_values",
    "some_of",
    "standing",
    "stream_values",
]
