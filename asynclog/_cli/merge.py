"""`asynclog merge`."""

from __future__ import annotations

from argparse import Namespace

from asynclog._io.storage import open_storage
from asynclog._tools.merge import merge_runs
from asynclog._tools.terminal import counted, print_message


def run(options: Namespace) -> int:
    steps = merge_runs(
        options.logdir,
        options.out,
        runs=options.runs,
        follow=options.follow,
        storage_options=options.storage_options,
    )
    out = open_storage(options.out, options.storage_options)
    print_message(f"wrote {counted(steps, 'step')} to {out.name}")
    return 0
