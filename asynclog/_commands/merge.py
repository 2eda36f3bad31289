"""`asynclog merge`: the metrics of many processes as one run."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from asynclog._commands import options as shared
from asynclog._commands.terminal import counted, print_message
from asynclog._metrics.merge import merge_runs


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("logdir", metavar="LOGDIR", help="a log directory with a run a process")
    parser.add_argument("out", metavar="OUT", help="the folder of the merged run")
    parser.add_argument("--follow", action="store_true", help="go on as runs grow, until Ctrl-C")
    shared.add(parser, "--runs")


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
