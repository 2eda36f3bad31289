"""`asynclog merge`."""

from __future__ import annotations

from argparse import Namespace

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
    print_message(f"wrote {counted(steps, 'step')} to {options.out}")
    return 0
