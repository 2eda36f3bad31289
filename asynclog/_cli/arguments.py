"""The commands and their options. Each command is the `run` of the module with its name."""

from __future__ import annotations

import argparse
import json
import re
from typing import Any, NoReturn

from asynclog._version import __version__
from asynclog.errors import InvalidValueError

_EPILOG = (
    "A path may be an fsspec URL, such as s3://bucket/runs. "
    "Exit status: 0 success, 1 damage or failure, 2 a wrong call or a missing path."
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation would stop working on the day that a similar option is added.
        super().__init__(allow_abbrev=False, epilog=_EPILOG, **settings)

    def error(self, message: str) -> NoReturn:
        # The JSON after a misspelt --storage-options may hold keys.
        message = re.sub(r'\{\s*".*', "{...}", message, flags=re.DOTALL)
        raise InvalidValueError(f"{message} (see `{self.prog} --help`)")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="asynclog",
        description="Inspect, follow, export and repair TensorBoard logs and record datasets.",
    )
    parser.add_argument("--version", action="version", version=f"asynclog {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, path: str, meaning: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=f"{name}: {summary}.")
        added.add_argument("path", metavar=path, help=meaning)
        return added

    anything = "a log directory, an event file, or TFRecord, RecordIO or IDX files"
    logs = "a log directory or one event file"

    info = command("info", "show what a log or a dataset holds", "PATH", anything)
    info.add_argument("--json", action="store_true", help="print JSON, for scripts")

    tail = command("tail", "print values as they are written, until Ctrl-C", "LOGDIR", logs)
    tail.add_argument(
        "--all", action="store_true", help="start from the first value, not each tag's latest"
    )

    export = command("export", "write scalars as a table, and media as files", "LOGDIR", logs)
    export.add_argument("-o", "--output", metavar="FILE", help="for the scalars (default: stdout)")
    export.add_argument(
        "--format", choices=["csv", "jsonl"], help="default: by the name of FILE, or else csv"
    )
    export.add_argument(
        "--media",
        metavar="FOLDER",
        help="write images, audio, text and tensors into this new folder, and scalars only with -o",
    )

    check = command("check", "verify every record", "PATH", anything)
    check.add_argument("--repair-to", metavar="OUT", help="write a copy with all that can be saved")

    source = "a folder of class folders, or an im2rec .lst file"
    pack = command("pack", "make a RecordIO dataset from images", "SOURCE", source)
    pack.add_argument("out", metavar="OUT", help="a new folder, or a new file that ends in .rec")
    pack.add_argument(
        "--root", metavar="FOLDER", help="where the paths of a .lst start (default: its folder)"
    )

    merge = commands.add_parser(
        "merge",
        help=(summary := "combine the metrics of many processes into one run"),
        description=f"merge: {summary}.",
    )
    merge.add_argument(
        "logdir", metavar="LOGDIR", help="a log directory with a run for each process"
    )
    merge.add_argument("out", metavar="OUT", help="the folder of the merged run")
    merge.add_argument(
        "--follow", action="store_true", help="go on merging as the runs grow, until Ctrl-C"
    )

    for each in (info, tail, export, check, merge):
        each.add_argument(
            "--runs",
            metavar="GLOB",
            nargs="+",
            action="extend",
            help="only runs such as 'lr=0.1/*'",
        )
    for each in (export,):
        each.add_argument(
            "--skip-damage",
            dest="on_damage",
            action="store_const",
            const="skip",
            default="raise",
            help="warn of damage and go on, instead of stopping",
        )
    for each in (info, tail, export):
        each.add_argument(
            "--tags", metavar="GLOB", nargs="+", action="extend", help="only tags such as 'train/*'"
        )
    for each in (info, export):
        each.add_argument(
            "--as-written", action="store_true", help="keep the scalars that a resume superseded"
        )
    for each in commands.choices.values():
        each.add_argument(
            "--storage-options", metavar="JSON", type=_json_object, help="for the URL's filesystem"
        )
    return parser


def _json_object(text: str) -> dict[str, Any]:
    try:
        options = json.loads(text)
    except ValueError:
        options = None
    if not isinstance(options, dict):  # the text is not shown, because it may hold keys
        raise argparse.ArgumentTypeError("expected a JSON object")
    return options
