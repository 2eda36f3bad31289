"""The commands and their options. Each command is the `run` of the module with its name."""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Callable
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
        description="Inspect, compare, shrink and repair TensorBoard logs and record datasets.",
    )
    parser.add_argument("--version", action="version", version=f"asynclog {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{name}: {summary}.")

    anything = "a log directory, an event file, or TFRecord, RecordIO or IDX files"
    logs = "a log directory or one event file"
    new_folder = "a new or empty folder"

    info = command("info", "show what a log or a dataset holds")
    info.add_argument("path", metavar="PATH", help=anything)
    info.add_argument("--json", action="store_true", help="print JSON, for scripts")

    runs = command("runs", "compare runs by their hparams and metrics, a row for each")
    runs.add_argument("path", metavar="LOGDIR", help=logs)
    _add_list(runs, "--min", "GLOB", "show the lowest value of these tags")
    _add_list(runs, "--max", "GLOB", "show the highest value of these tags")
    runs.add_argument("--sort", metavar="TAG", help="a tag or a column; ascending, with NaN last")
    runs.add_argument("--descending", action="store_true", help="put the highest first")
    runs.add_argument("--top", metavar="N", type=int, help="show only the first N runs")
    runs.add_argument("--format", choices=["table", "csv", "json"], help="default: table")

    tail = command("tail", "print values as they are written, until Ctrl-C")
    tail.add_argument("path", metavar="LOGDIR", help=logs)
    tail.add_argument(
        "--all", action="store_true", help="start from the first value, not each tag's latest"
    )

    export = command("export", "write scalars as a table, and media as files")
    export.add_argument("path", metavar="LOGDIR", help=logs)
    export.add_argument("-o", "--output", metavar="FILE", help="for the scalars (default: stdout)")
    export.add_argument(
        "--format", choices=["csv", "jsonl"], help="default: by the name of FILE, or else csv"
    )
    export.add_argument(
        "--media",
        metavar="FOLDER",
        help="write images, audio, text and tensors into this new folder, and scalars only with -o",
    )

    reduce = command("reduce", "write the mean, std, min and max over runs, as runs")
    reduce.add_argument("path", metavar="LOGDIR", help="a log directory")
    reduce.add_argument("out", metavar="OUT", help=new_folder)
    _add_list(reduce, "--group-by", "HPARAM", "reduce the runs of each setting by themselves")

    copy = command("copy", "make a smaller log, or join the folders of a resumed run")
    copy.add_argument("sources", metavar="SOURCE", nargs="+", help=f"{logs}; the oldest first")
    copy.add_argument("out", metavar="OUT", help=new_folder)
    _add_list(copy, "--exclude", "GLOB", "leave out these tags")
    _add_list(copy, "--kinds", "KIND", "only kinds such as scalar, image, graph and embedding")
    _add_list(copy, "--rename", "OLD=NEW", "give a tag another name", _old_and_new)
    copy.add_argument("--keep", metavar="N", type=int, help="leave N evenly spread steps a tag")

    merge = command("merge", "combine the metrics of many processes into one run")
    merge.add_argument("logdir", metavar="LOGDIR", help="a log directory with a run a process")
    merge.add_argument("out", metavar="OUT", help="the folder of the merged run")
    merge.add_argument("--follow", action="store_true", help="go on as the runs grow, until Ctrl-C")

    check = command("check", "verify every record")
    check.add_argument("path", metavar="PATH", help=anything)
    check.add_argument("--repair-to", metavar="OUT", help="write a copy with all that can be saved")

    pack = command("pack", "make a RecordIO dataset from images")
    pack.add_argument("path", metavar="SOURCE", help="a folder of class folders, or an im2rec .lst")
    pack.add_argument("out", metavar="OUT", help="a new folder, or a new file that ends in .rec")
    pack.add_argument(
        "--root", metavar="FOLDER", help="where the paths of a .lst start (default: its folder)"
    )

    for each in (info, runs, tail, export, reduce, copy, merge, check):
        _add_list(each, "--runs", "GLOB", "only runs such as 'sweep/*'")
    for each in (info, runs, tail, export, reduce, copy):
        _add_list(each, "--tags", "GLOB", "only tags such as 'train/*'")
    for each in (info, export):
        each.add_argument(
            "--as-written", action="store_true", help="keep the values that a resume replaced"
        )
    for each in (runs, export, reduce, copy):
        each.add_argument(
            "--skip-damage",
            dest="on_damage",
            action="store_const",
            const="skip",
            default="raise",
            help="warn of damage and go on, instead of stopping",
        )
    for each in commands.choices.values():
        each.add_argument(
            "--storage-options", metavar="JSON", type=_json_object, help="for the URL's filesystem"
        )
    return parser


def _add_list(
    parser: argparse.ArgumentParser,
    flag: str,
    item: str,
    meaning: str,
    parse: Callable[[str], object] = str,
) -> None:
    """An option that takes one or more values, and may be given again."""
    parser.add_argument(flag, metavar=item, nargs="+", action="extend", type=parse, help=meaning)


def _old_and_new(text: str) -> list[str]:
    names = [name.replace("\\=", "=") for name in re.split(r"(?<!\\)=", text)]
    if len(names) != 2 or not all(names):
        raise argparse.ArgumentTypeError(
            f"expected OLD=NEW, with \\= for an equals sign inside a tag, got {text!r}"
        )
    return names


def _json_object(text: str) -> dict[str, Any]:
    try:
        options = json.loads(text)
    except ValueError:
        options = None
    if not isinstance(options, dict):  # the text is not shown, because it may hold keys
        raise argparse.ArgumentTypeError("expected a JSON object")
    return options
