"""Tables as CSV, which a spreadsheet opens safely, and as JSON Lines, which is exact."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import BinaryIO

from asynclog._commands.terminal import json_number, printable, progress
from asynclog._reading.scalars import ScalarSeries

_COLUMNS = "run", "tag", "step", "wall_time", "value"

# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value. The
# apostrophe is among them so that taking one off always gives the text back.
_NOT_TEXT = re.compile(
    r"\s*[-=+@'\uff0b\uff0d\uff1d\uff20].*|(?=.*\d)[-+\d\s.,:/%$()e]+|true|false", re.IGNORECASE
)
_ROWS_PER_BLOCK = 10_000


def as_text_cell(text: str) -> str:
    """The text, changed only where a spreadsheet would not show it as it is."""
    text = printable(text)
    return "'" + text if _NOT_TEXT.fullmatch(text) else text


def to_csv(rows: Iterable[Iterable[object]]) -> str:
    """Strings are always quoted: where `;` separates cells, one inside would start a new cell."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(rows)
    return text.getvalue()


def write_scalars(
    runs: Mapping[str, Mapping[str, ScalarSeries]], table_format: str, output: BinaryIO
) -> None:
    """A row for each point, as `"csv"` or `"jsonl"`."""
    curves = [(run, tag, curve) for run, tags in runs.items() for tag, curve in tags.items()]
    format_rows = _csv_rows if table_format == "csv" else _json_lines
    if table_format == "csv":
        output.write(f"{','.join(_COLUMNS)}\n".encode())
    total = sum(len(curve) for *_, curve in curves)
    # On a terminal, the bar would run into the rows.
    with progress("writing", total, " rows", enabled=not output.isatty()) as advance:
        for run, tag, curve in curves:
            for start in range(0, len(curve), _ROWS_PER_BLOCK):
                columns = curve.steps, curve.wall_times, curve.values
                block = [column[start : start + _ROWS_PER_BLOCK].tolist() for column in columns]
                output.write(format_rows(run, tag, *block).encode())
                advance(len(block[0]))


def _csv_rows(run: str, tag: str, *columns: list[float]) -> str:
    return to_csv(zip(repeat(as_text_cell(run)), repeat(as_text_cell(tag)), *columns))


def _json_lines(run: str, tag: str, *columns: list[float]) -> str:
    names = f'"run": {json.dumps(run)}, "tag": {json.dumps(tag)}'
    return "".join(
        f'{{{names}, "step": {step}, "wall_time": {_json(time)}, "value": {_json(value)}}}\n'
        for step, time, value in zip(*columns, strict=True)
    )


def _json(number: float) -> str:
    written = json_number(number)
    return f'"{written}"' if isinstance(written, str) else repr(written)
