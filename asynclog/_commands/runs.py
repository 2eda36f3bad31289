"""`asynclog runs`: the rows of `compare_runs` as a table, CSV or JSON."""

from __future__ import annotations

import json
import shutil
import sys
from argparse import ArgumentParser, Namespace

from asynclog._commands import options as shared
from asynclog._commands.terminal import (
    as_text_cell,
    counted,
    fit_table,
    json_number,
    print_message,
    print_table,
    to_csv,
)
from asynclog.sweeps import RunRow, compare_runs

_WIDTH_WITHOUT_TERMINAL = 120

Cell = bool | float | str | None


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="LOGDIR", help=shared.LOG)
    shared.add_list(parser, "--min", "GLOB", "show the lowest value of these tags")
    shared.add_list(parser, "--max", "GLOB", "show the highest value of these tags")
    parser.add_argument("--sort", metavar="TAG", help="a tag or a column; ascending, with NaN last")
    parser.add_argument("--descending", action="store_true", help="put the highest first")
    parser.add_argument("--top", metavar="N", type=int, help="show only the first N trials")
    parser.add_argument("--format", choices=["table", "csv", "json"], help="default: table")
    shared.add(parser, "--runs", "--tags", "--skip-damage")


def run(options: Namespace) -> int:
    rows = compare_runs(
        options.path,
        runs=options.runs,
        tags=options.tags,
        min_tags=options.min,
        max_tags=options.max,
        sort=options.sort,
        descending=options.descending,
        top=options.top,
        on_damage=options.on_damage,
        progress=True,
        storage_options=options.storage_options,
    )
    if options.format == "json":
        print(json.dumps(list(map(_as_json, rows)), indent=2, allow_nan=False))
        return 0
    hparams = sorted({name for row in rows for name in row.hparams})
    metrics = list(dict.fromkeys(name for row in rows for name in row.metrics))
    taken = {"run", "last_step"}
    metric_titles = [_claim_title(name, "tag:", taken) for name in metrics]
    hparam_titles = [_claim_title(name, "hparam:", taken) for name in hparams]
    table: list[list[Cell]] = [["run", *hparam_titles, "last_step", *metric_titles]]
    for row in rows:
        values = map(row.metrics.get, metrics)
        table.append([row.run, *map(row.hparams.get, hparams), row.last_step, *values])
    if options.format == "csv":
        sys.stdout.buffer.write(to_csv(map(_csv_cell, line) for line in table).encode())
        return 0

    # What the user has named stays longest in a narrow terminal, and then the hparams.
    of_hparams, step = list(range(1, len(hparams) + 1)), len(hparams) + 1
    of_metrics = list(range(step + 1, len(table[0])))
    named = len(metrics) if options.tags or options.min or options.max else 1
    sorted_by = [column for column in of_hparams if hparams[column - 1] == options.sort]
    priority = [0, *sorted_by, *of_metrics[:named], step, *of_hparams, *of_metrics]
    _print_fitted(table, list(dict.fromkeys(priority)))
    return 0


def _print_fitted(table: list[list[Cell]], priority: list[int]) -> None:
    width = shutil.get_terminal_size((_WIDTH_WITHOUT_TERMINAL, 0)).columns
    cells, shown = fit_table([list(map(_table_cell, line)) for line in table], priority, width)
    has_text = [any(isinstance(line[at], str | bool) for line in table[1:]) for at in shown]
    print_table(cells, "".join("<" if each else ">" for each in has_text), indent="")
    if hidden := len(priority) - len(shown):
        print_message(
            f"no room for {counted(hidden, 'more column')}: choose metrics with --tags, "
            "or use --format csv"
        )


def _claim_title(name: str, prefix: str, taken: set[str]) -> str:
    """A column title that no other has: the name, with the prefix as often as it takes."""
    while name in taken:
        name = prefix + name
    taken.add(name)
    return name


def _as_json(row: RunRow) -> dict[str, object]:
    return vars(row) | {"metrics": {name: json_number(x) for name, x in row.metrics.items()}}


def _csv_cell(cell: Cell) -> Cell:
    return as_text_cell(cell) if isinstance(cell, str) else cell


def _table_cell(cell: Cell) -> str:
    if cell is None:
        return "-"
    return f"{cell:.6g}" if isinstance(cell, float) else str(cell)
