"""`asynclog merge`."""

from __future__ import annotations

from argparse import Namespace

from asynclog._commands.terminal import counted, print_message
from asynclog._metrics.merge import merge_runs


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
