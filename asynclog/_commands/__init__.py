"""The `asynclog` command.

Each entry of `COMMANDS` is a module of this package with two functions: `add_arguments(parser)`,
and `run(options)`, which returns the exit status. Only the module that is called is imported.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from asynclog._commands import options as shared
from asynclog._commands.terminal import print_message
from asynclog._core.appender import IS_COMPILED
from asynclog._version import __version__
from asynclog.errors import AsynclogError, AsynclogWarning, CorruptDataError, InvalidValueError

COMMANDS = {
    "view": "start TensorBoard with the settings that show everything",
    "info": "show what a log or a dataset holds",
    "runs": "compare the trials of a sweep by their hparams and metrics",
    "reduce": "write the mean, std, min and max over trials, as runs",
    "tail": "print values as they are written, until Ctrl-C",
    "export": "write scalars as a table, and media as files",
    "copy": "make a smaller log, or join the folders of a resumed run",
    "merge": "combine the metrics of many processes into one run",
    "sync": "upload what dead processes left in their spools",
    "check": "verify every record",
    "pack": "make a RecordIO dataset from images",
}

_EPILOG = (
    "A path may be an fsspec URL, such as s3://bucket/runs. "
    "Exit status: 0 success, 1 damage or failure, 2 a wrong call or a missing path."
)

_FAILED, _WRONG_CALL = 1, 2
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE

_WRONG_CALL_ERRORS = (
    InvalidValueError,
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = None
    try:
        with warnings.catch_warnings(), _unwinding_on_signals():
            warnings.simplefilter("default", AsynclogWarning)  # each text once, not at each poll
            warnings.showwarning = _show_warning
            options = _parse(sys.argv[1:] if argv is None else argv)
            status: int = options.run(options)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return _PIPE_CLOSED
    except (AsynclogError, OSError, MemoryError) as error:
        can_skip = isinstance(error, CorruptDataError) and hasattr(options, "on_damage")
        hint = " (--skip-damage goes on with the rest)" if can_skip else ""
        print_message(f"error: {_describe(error)}{hint}")
        try:
            sys.stdout.flush()
        except OSError:
            _discard_output()
        return _WRONG_CALL if isinstance(error, _WRONG_CALL_ERRORS) else _FAILED


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation would stop working on the day that a similar option is added.
        super().__init__(allow_abbrev=False, epilog=_EPILOG, **settings)

    def error(self, message: str) -> NoReturn:
        # The JSON after a misspelt --storage-options may hold keys.
        message = re.sub(r'\{\s*".*', "{...}", message, flags=re.DOTALL)
        raise InvalidValueError(f"{message} (see `{self.prog} --help`)")


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    """A command that sets a default for `passed_on` gets the arguments that it does not know."""
    parser = _Parser(
        prog="asynclog",
        description="Inspect, compare, shrink and repair TensorBoard logs and record datasets.",
    )
    appender = "compiled" if IS_COMPILED else "Python"
    version = f"asynclog {__version__} ({appender} appender)"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{name}: {summary}.")
        if name in arguments[:1]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            shared.add(command, "--storage-options")
            command.set_defaults(run=module.run)
    options, unknown = parser.parse_known_args(arguments)
    if hasattr(options, "passed_on"):
        options.passed_on = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return options


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """By default `kill` or a closed terminal ends Python on the spot, which would leave drafts."""
    with contextlib.ExitStack() as restore:
        with contextlib.suppress(ValueError):  # this is not the main thread
            for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
                if signal.getsignal(number) == signal.SIG_DFL:  # `nohup` has to keep working
                    signal.signal(number, lambda number, _: sys.exit(128 + number))
                    restore.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print_message(f"warning: {message}")


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return "out of memory" if isinstance(error, MemoryError) else str(error)


def _discard_output() -> None:
    """Without this, Python would flush stdout again at exit, and print that it failed."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
