"""The options that several commands have."""

from __future__ import annotations

import json
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from typing import Any

LOG = "a log directory or one event file"
LOG_OR_DATASET = "a log directory, an event file, or TFRecord, RecordIO or IDX files"
NEW_FOLDER = "a new or empty folder"

_LIST: dict[str, Any] = {"nargs": "+", "action": "extend"}


def _json_object(text: str) -> dict[str, Any]:
    try:
        options = json.loads(text)
    except ValueError:
        options = None
    if not isinstance(options, dict):  # the text is not shown, because it may hold keys
        raise ArgumentTypeError("expected a JSON object")
    return options


_SHARED: dict[str, dict[str, Any]] = {
    "--runs": {**_LIST, "metavar": "GLOB", "help": "only runs such as 'sweep/*'"},
    "--trials": {**_LIST, "metavar": "GLOB", "help": "these folders are trials, with all in them"},
    "--tags": {**_LIST, "metavar": "GLOB", "help": "only tags such as 'train/*'"},
    "--as-written": {"action": "store_true", "help": "keep the values that a resume replaced"},
    "--skip-damage": {
        "dest": "on_damage",
        "action": "store_const",
        "const": "skip",
        "default": "raise",
        "help": "warn of damage and go on, instead of stopping",
    },
    "--storage-options": {"metavar": "JSON", "type": _json_object, "help": "for a URL's back end"},
}


def add(parser: ArgumentParser, *flags: str) -> None:
    for flag in flags:
        parser.add_argument(flag, **_SHARED[flag])


def add_list(
    parser: ArgumentParser, flag: str, item: str, meaning: str, parse: Callable[[str], object] = str
) -> None:
    """An option that takes one or more values, and may be given again."""
    parser.add_argument(flag, metavar=item, type=parse, help=meaning, **_LIST)
