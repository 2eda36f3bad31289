"""The `asynclog` command."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence

from asynclog._commands.arguments import build_parser
from asynclog._commands.terminal import print_message
from asynclog.errors import AsynclogError, AsynclogWarning, CorruptDataError, InvalidValueError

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
            options = build_parser().parse_args(argv)
            # On demand, so that no command waits for the imports of another.
            has_library = options.command in ("check", "copy", "merge", "pack", "reduce")
            module = f"{__name__}.{options.command}{'_command' if has_library else ''}"
            status: int = importlib.import_module(module).run(options)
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
    print_message(f"warning: {message}".replace("as_written=True", "--as-written"))


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return "out of memory" if isinstance(error, MemoryError) else str(error)


def _discard_output() -> None:
    """Without this, Python would flush stdout again at exit, and print that it failed."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
