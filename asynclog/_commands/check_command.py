"""`asynclog check`."""

from __future__ import annotations

from argparse import Namespace

from asynclog._commands.check import check
from asynclog._commands.terminal import counted, print_line
from asynclog._io.storage import open_storage
from asynclog._reading.selection import Selection


def run(options: Namespace) -> int:
    storage, target = open_storage(options.path, options.storage_options), None
    if options.repair_to is not None:
        target = open_storage(options.repair_to, options.storage_options)
    files, records, problems = check(storage, Selection(runs=options.runs), target, print_line)
    verdict = f"damaged: {counted(problems, 'problem')}" if problems else "ok"
    print_line(f"{verdict}; {counted(records, 'good record')} in {counted(files, 'file')}")
    if target:
        print_line(f"wrote all that could be saved to {target.name}")
    return 1 if problems else 0
