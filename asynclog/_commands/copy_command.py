"""`asynclog copy`."""

from __future__ import annotations

from argparse import Namespace

from asynclog._commands.copy import copy_log
from asynclog._commands.terminal import counted, print_line
from asynclog._io.urls import redact
from asynclog.errors import InvalidValueError


def run(options: Namespace) -> int:
    names: dict[str, str] = {}
    for old, new in options.rename or ():
        if names.setdefault(old, new) != new:
            raise InvalidValueError(f"--rename gives {old!r} two new names")
    counts = copy_log(
        options.sources,
        options.out,
        runs=options.runs,
        tags=options.tags,
        exclude=options.exclude,
        kinds=options.kinds and [kind for each in options.kinds for kind in each.split(",")],
        rename=names,
        keep=options.keep,
        on_damage=options.on_damage,
        progress=True,
        storage_options=options.storage_options,
    )
    values, runs = counted(sum(counts.values()), "value"), counted(len(counts), "run")
    print_line(f"copied {values} of {runs} to {redact(options.out)}")
    return 0
