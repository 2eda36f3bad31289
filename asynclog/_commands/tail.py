"""`asynclog tail`: print values as they are written."""

from __future__ import annotations

import asyncio
import sys
import time
from argparse import ArgumentParser, Namespace

import numpy as np

from asynclog._commands import options as shared
from asynclog._commands.terminal import counted, print_line, print_message
from asynclog._io.storage import event_files, open_storage
from asynclog._reading.live import POLL_INTERVAL, Follower
from asynclog._reading.selection import Selection
from asynclog.logged import LoggedHistogram, LoggedValue

_MAX_SHOWN_CHARACTERS = 100


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="LOGDIR", help=shared.LOG)
    parser.add_argument(
        "--all", action="store_true", help="start from the first value, not each tag's latest"
    )
    shared.add(parser, "--runs", "--tags")


def run(options: Namespace) -> int:
    storage = open_storage(options.path, options.storage_options)
    selection = Selection(options.tags, runs=options.runs)
    if not selection.files(event_files(storage)):
        of_runs = " of these runs" if options.runs else ""
        print_message(f"{storage.name} holds no event files{of_runs} yet; waiting")
    follower = Follower(storage, selection, "skip")

    async def main() -> None:
        # asyncio cancels this task from its signal handler, which can catch a read's future half
        # set and print a traceback. Behind the shield, `run` cancels the rest between callbacks.
        await asyncio.shield(_tail(follower, options.all))

    asyncio.run(main())
    return 0


async def _tail(follower: Follower, from_start: bool) -> None:
    printer = _Printer()
    if not from_start:
        latest = {(each.run, each.tag): each async for each in follower.news(latest_only=True)}
        for value in latest.values():
            printer.make_room(value)
        for key in sorted(latest):
            printer.print(latest[key])
    while True:
        sys.stdout.flush()
        async for value in follower.news():
            printer.print(value)
        sys.stdout.flush()
        await asyncio.sleep(POLL_INTERVAL)


class _Printer:
    """Prints a line for each value, in columns that widen as longer names come."""

    def __init__(self) -> None:
        self._widths = [0, 0, 0]

    def make_room(self, value: LoggedValue) -> None:
        needed = map(len, (value.run, value.tag, str(value.step)))
        self._widths = list(map(max, self._widths, needed))

    def print(self, value: LoggedValue) -> None:
        self.make_room(value)
        run, tag, step = self._widths
        place = f"{value.run:<{run}}  {value.tag:<{tag}}  step {value.step:>{step}}"
        print_line(f"{_clock(value.wall_time)}  {place}  {_describe(value)}")


def _clock(wall_time: float) -> str:
    try:
        return time.strftime("%H:%M:%S", time.localtime(wall_time))
    except (OverflowError, OSError, ValueError):
        return "--:--:--"


def _describe(logged: LoggedValue) -> str:
    value = logged.value
    if logged.kind == "scalar":
        return f"{value:.6g}"
    if logged.kind in ("image", "audio"):
        return f"{logged.kind}, {counted(len(value.data), 'byte')}"
    if logged.kind in ("text", "hparams"):
        text = str(value)
        return text if len(text) <= _MAX_SHOWN_CHARACTERS else f"{text[:_MAX_SHOWN_CHARACTERS]}..."
    if isinstance(value, LoggedHistogram) and len(value.counts):
        span = f"from {value.left[0]:.6g} to {value.right[-1]:.6g}"
        return f"histogram of {value.counts.sum():,.0f} values {span}"
    if isinstance(value, np.ndarray):
        return f"{logged.kind}, {value.dtype} of shape {value.shape}"
    return logged.kind
