"""Scalars as CSV, which a spreadsheet opens safely, and as JSON Lines, which is exact."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from asynclog._reading.scalars import ScalarSeries
from asynclog._tools.terminal import json_number, printable

CSV_HEADER = "run,tag,step,wall_time,value\n"

# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value. The
# apostrophe is among them so that taking one off always gives the text back.
_NOT_TEXT = re.compile(
    r"\s*[-=+@'\uff0b\uff0d\uff1d\uff20].*|(?=.*\d)[-+\d\s.,:/%$()e]+|true|false", re.IGNORECASE
)
_ROWS_PER_BLOCK = 10_000


def csv_text(text: str) -> str:
    """One cell. Always quoted, because where `;` separates cells it would start a new one."""
    text = printable(text)
    if _NOT_TEXT.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"'


def csv_rows(run: str, tag: str, curve: ScalarSeries) -> Iterator[str]:
    names = f"{csv_text(run)},{csv_text(tag)}"
    for block in _blocks(curve):
        yield "".join([f"{names},{step},{time!r},{value!r}\n" for step, time, value in block])


def jsonl_rows(run: str, tag: str, curve: ScalarSeries) -> Iterator[str]:
    names = f'"run": {json.dumps(run)}, "tag": {json.dumps(tag)}'
    for block in _blocks(curve):
        yield "".join(
            f'{{{names}, "step": {step}, "wall_time": {_json(time)}, "value": {_json(value)}}}\n'
            for step, time, value in block
        )


def _json(number: float) -> str:
    written = json_number(number)
    return f'"{written}"' if isinstance(written, str) else repr(written)


def _blocks(curve: ScalarSeries) -> Iterator[Iterator[tuple[int, float, float]]]:
    for start in range(0, len(curve), _ROWS_PER_BLOCK):
        rows = slice(start, start + _ROWS_PER_BLOCK)
        steps, times, values = curve.steps[rows], curve.wall_times[rows], curve.values[rows]
        yield zip(steps.tolist(), times.tolist(), values.tolist(), strict=True)
