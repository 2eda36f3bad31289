"""`asynclog reduce`."""

from __future__ import annotations

import posixpath
from argparse import Namespace

from asynclog._commands.reduce import reduce_runs
from asynclog._commands.terminal import counted, print_line
from asynclog._io.urls import redact


def run(options: Namespace) -> int:
    groups = reduce_runs(
        options.path,
        options.out,
        runs=options.runs,
        tags=options.tags,
        group_by=options.group_by,
        on_damage=options.on_damage,
        progress=True,
        storage_options=options.storage_options,
    )
    for folder, runs in groups.items():
        where = posixpath.join(redact(options.out), folder).removesuffix("/.")
        print_line(f"wrote the mean, std, min and max of {counted(len(runs), 'run')} to {where}")
    return 0
