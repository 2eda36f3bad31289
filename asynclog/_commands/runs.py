"""`asynclog runs`: the rows of `compare_runs` as a table, CSV or JSON."""

from __future__ import annotations

import json
import math
import os
import re
import shutil
import sys
from argparse import ArgumentParser, Namespace
from itertools import chain, pairwise, zip_longest
from typing import Any

from asynclog._commands import options as shared
from asynclog._commands import terminal
from asynclog._commands.layout import setting_of
from asynclog._reading import positive_count
from asynclog.sweeps import TableColumn, compare_runs, table_columns

_WIDTH_WITHOUT_TERMINAL = 120
_ROOMY_CELL, _TIGHT_CELL = 48, 24  # the widths that long names are cut to
_MAX_TITLE = 100
_TIGHT_HEADING = 12  # in a crowded table, a heading goes on in the next line after this

# Words in the names of metrics. Most sweeps are judged by a result on held-out data.
_HELD_OUT = {"val", "valid", "validation", "eval", "evaluation", "test", "best", "hp"}
_RESULTS = {"loss", "acc", "accuracy", "reward", "rew", "return", "score", "error", "metric"}
_RESULTS |= {"f1", "auc", "ppl", "perplexity", "bleu", "wer", "mse", "mae", "rmse", "success"}
_BOOKKEEPING = {"time", "runtime", "second", "sec", "ms", "fps", "sps", "throughput", "memory"}
_BOOKKEEPING |= {"iterations", "steps", "timesteps", "lr", "learning", "perf", "system", "timers"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="LOGDIR", help=shared.LOG)
    shared.add_list(parser, "--min", "GLOB", "show the lowest value of these tags")
    shared.add_list(parser, "--max", "GLOB", "show the highest value of these tags")
    parser.add_argument("--sort", metavar="TAG", help="a tag or a column; ascending, with NaN last")
    parser.add_argument("--descending", action="store_true", help="put the highest first")
    parser.add_argument("--top", metavar="N", type=int, help="show only the first N trials")
    parser.add_argument("--format", choices=["table", "csv", "json"], help="default: table")
    shared.add(parser, "--runs", "--trials", "--tags", "--skip-damage")


def run(options: Namespace) -> int:
    top = None if options.top is None else positive_count("top", options.top)
    rows = compare_runs(
        options.path,
        runs=options.runs,
        trials=options.trials,
        tags=options.tags,
        min_tags=options.min,
        max_tags=options.max,
        sort=options.sort,
        descending=options.descending,
        on_damage=options.on_damage,
        progress=True,
        storage_options=options.storage_options,
    )
    if options.format == "json":
        print(json.dumps([_as_json(vars(row)) for row in rows[:top]], indent=2, allow_nan=False))
    elif options.format == "csv":
        columns = [[column.title, *column.cells] for column in table_columns(rows[:top])]
        lines = (map(_csv_cell, line) for line in zip(*columns, strict=True))
        sys.stdout.buffer.write(terminal.to_csv(lines).encode())
    else:
        # What varies, and what tells two names apart, is judged by all the rows.
        _print_fitted(_by_interest(table_columns(rows), options), top)
    return 0


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_json, value))
    return terminal.json_number(value) if isinstance(value, float) else value


def _csv_cell(cell: object) -> object:
    return terminal.as_text_cell(str(cell)) if isinstance(cell, str | list) else cell


def _by_interest(columns: list[TableColumn], options: Namespace) -> list[TableColumn]:
    """The columns in the order in which they get room: what the user named, then what varies."""
    hparams = sorted((each for each in columns if each.kind == "hparam"), key=_hparam_rank)
    metrics = [each for each in columns if each.kind == "tag"]
    named = [each for each in hparams if each.name == options.sort]
    if options.tags or options.min or options.max:
        named += metrics
    elif options.sort and options.sort != "last_step" and not named:
        named = metrics[:1]  # `compare_runs` puts it first
    metrics.sort(key=_metric_rank)
    telling = [each for each in metrics if _varies(each)]
    settings = [each for each in hparams if not _is_label(each)]
    in_turn = filter(None, chain(*zip_longest(telling, settings[::2], settings[1::2])))
    (step,) = (each for each in columns if each.kind == "last_step")
    # A trial that stopped early explains its numbers.
    early = [step] if _varies(step) or options.sort == "last_step" else []
    ordered = [columns[0], *named, *early, *in_turn, step, *metrics, *hparams]
    return list({column.title: column for column in ordered}.values())


def _varies(column: TableColumn) -> bool:
    return len({setting_of(cell) for cell in column.cells if cell is not None}) > 1


def _is_label(column: TableColumn) -> bool:
    """Such as the output folder: long text that is different in each trial, and so says nothing."""
    is_long_text = all(isinstance(cell, str) and len(cell) > _TIGHT_CELL for cell in column.cells)
    return is_long_text and len(set(column.cells)) == len(column.cells)


def _hparam_rank(column: TableColumn) -> tuple[object, ...]:
    return _is_label(column), not _varies(column), column.cells.count(None)


def _metric_rank(column: TableColumn) -> tuple[object, ...]:
    words = set(re.findall(r"[a-z]+\d*", column.name.lower()))
    numbers = [cell for cell in column.cells if cell is not None and math.isfinite(cell)] or [0]
    spread = (max(numbers) - min(numbers)) / (max(map(abs, numbers)) or 1)
    return (
        not _varies(column),
        not words.isdisjoint(_BOOKKEEPING),
        words.isdisjoint(_RESULTS),
        words.isdisjoint(_HELD_OUT),
        column.cells.count(None),
        -spread,
    )


def _print_fitted(columns: list[TableColumn], top: int | None) -> None:
    """Where room is short, cut long cells, fold the headings, and leave the last columns out."""
    room = shutil.get_terminal_size((_WIDTH_WITHOUT_TERMINAL, 0)).columns
    titles = _shortened([terminal.printable(column.title) for column in columns], _MAX_TITLE)
    for is_tight in False, True:
        shown: list[tuple[TableColumn, list[str], list[str]]] = []  # with heading and cells
        used = -len(terminal.GAP)
        for column, title in zip(columns, titles, strict=True):
            cells = [terminal.printable(_table_cell(cell)) for cell in column.cells]
            cells = _shortened(cells, min(_TIGHT_CELL if is_tight else _ROOMY_CELL, room))[:top]
            width = max(map(terminal.width, cells))
            heading = _folded(title, max(width, _TIGHT_HEADING)) if is_tight else [title]
            used += len(terminal.GAP) + max(width, *map(terminal.width, heading))
            if used > room and shown:
                break
            shown.append((column, heading, cells))
        if len(shown) == len(columns):
            break

    shown.sort(key=lambda each: ["run", "hparam", "last_step", "tag"].index(each[0].kind))
    height = max(len(heading) for _, heading, _ in shown)
    texts = [[""] * (height - len(heading)) + heading + cells for _, heading, cells in shown]
    alignments = "".join(
        "<" if any(isinstance(cell, str | bool | list) for cell in column.cells) else ">"
        for column, _, _ in shown
    )
    terminal.print_table(list(zip(*texts, strict=True)), alignments, indent="")
    if len(shown) < len(columns):
        terminal.print_message(
            f"no room for {terminal.counted(len(columns) - len(shown), 'more column')}: "
            "choose metrics with --tags, or use --format csv"
        )


def _table_cell(cell: object) -> str:
    if cell is None:
        return "-"
    return f"{cell:.6g}" if isinstance(cell, float) else str(cell)


def _folded(title: str, width: int) -> list[str]:
    """The lines of a heading, broken after a slash or the like, or else inside a long word."""
    lines = [""]
    for word in re.findall(r"[^/_.(\s-]{0,16}[/_.(\s-]?", title):
        if lines[-1] and word and terminal.width(lines[-1] + word) > width:
            lines.append("")
        lines[-1] += word
    return lines


def _shortened(texts: list[str], width: int) -> list[str]:
    """The texts cut to `width`, or to the least beyond it at which no two become the same."""
    distinct = sorted(set(texts))
    if max(map(len, distinct)) <= width:
        return texts
    # By here all of them differ. Ray's trial ids end here, and its settings and dates follow.
    shared_starts = map(os.path.commonprefix, pairwise(distinct))
    end = max(map(len, shared_starts), default=0) + 1
    while True:
        for head in 0, width // 3, 2 * width // 3:
            cut = {text: _cut(text, width, head, end) for text in distinct}
            if len(set(cut.values())) == len(distinct):
                return [cut[text] for text in texts]
        width += 1 + width // 10


def _cut(text: str, width: int, head: int, end: int) -> str:
    """The first `head` characters, and as many of those before `end` as there is room for."""
    if len(text) <= width:
        return text
    if end <= width - 2:
        return text[: width - 2] + ".."
    if end >= len(text) - 2:
        return text[:head] + ".." + text[len(text) - max(width - head - 2, 1) :]
    return text[:head] + ".." + text[end - max(width - head - 4, 1) : end] + ".."
