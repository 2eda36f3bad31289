"""All that reaches the terminal. Tags and file names are other people's text, so it is escaped."""

from __future__ import annotations

import contextlib
import math
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asynclog._io.urls import redact

# Controls, line separators, marks that reorder a line, and the bytes of a name that is not text.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)

_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", "_.-~=+*#"
_SPARKLINE_CELLS = 20
_MAX_PADDED_WIDTH = 48  # one long tag must not widen every row
_MIN_CUT_WIDTH = 20  # a name cut shorter than this says too little
_GAP = "  "
_PROGRESS_DELAY = 0.5  # seconds; quick work shows no bar

_bars: list[Any] = []


def printable(text: str) -> str:
    """The text, with escapes in place of the characters that a terminal would obey."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def print_line(line: str = "") -> None:
    _clear_progress()
    print(printable(line))


def print_message(message: str) -> None:
    """A line on stderr, with any credentials in its URLs hidden."""
    _clear_progress()
    print(f"asynclog: {printable(redact(message))}", file=sys.stderr)


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}{'es' if noun.endswith('s') else 's'}"


def json_number(number: float) -> float | str:
    """JSON has no NaN or infinity. TensorBoard sends these strings, which `float` reads."""
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def print_table(rows: Sequence[Sequence[str]], alignments: str, indent: str = _GAP) -> None:
    """`alignments` has `<` or `>` for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(_width, each)), _MAX_PADDED_WIDTH) for each in zip(*cells, strict=True)]
    for row in cells:
        line = ""
        for cell, width, alignment in zip(row, widths, alignments, strict=True):
            padding = " " * (width - _width(cell))
            line += _GAP + (cell + padding if alignment == "<" else padding + cell)
        print_line((indent + line.removeprefix(_GAP)).rstrip())


def fit_table(
    rows: Sequence[Sequence[str]], priority: Sequence[int], width: int
) -> tuple[list[list[str]], list[int]]:
    """Cut long cells, and then leave out the columns that come last in `priority`.

    Returns the rows, no wider than `width` when printed, and the columns that they show.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    needed = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def total(columns: Sequence[int], limit: int) -> int:
        return sum(min(needed[column], limit) + len(_GAP) for column in columns) - len(_GAP)

    count = 1
    while count < len(priority) and total(priority[: count + 1], _MIN_CUT_WIDTH) <= width:
        count += 1
    shown = sorted(priority[:count])
    limit = next((n for n in range(_MAX_PADDED_WIDTH, 0, -1) if total(shown, n) <= width), 1)
    return [[_cut(row[column], limit) for column in shown] for row in cells], shown


def _cut(text: str, width: int) -> str:
    """Names in a sweep differ at their start or their end, so the middle goes."""
    if _width(text) <= width:
        return text
    for size in range(min(width, len(text)), 0, -1):
        cut = f"{text[: size // 3]}..{text[size // 3 - size :]}"
        if _width(cut) <= width:
            return cut
    return "." * width


def sparkline(values: NDArray[np.float64]) -> str:
    """The mean of each stretch of the curve, and `!` for a stretch with NaN or infinity."""
    cells = min(len(values), _SPARKLINE_CELLS)
    starts = np.arange(cells) * len(values) // cells
    with np.errstate(all="ignore"):
        scaled = values / (np.abs(values[np.isfinite(values)]).max(initial=0) or 1)  # no overflow
        means = np.add.reduceat(scaled, starts) / np.diff(starts, append=len(values))
    finite = means[np.isfinite(means)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
    bars = _BARS if _BARS.encode(sys.stdout.encoding, "ignore") else _ASCII_BARS
    top = len(bars) - 1
    return "".join(
        bars[round(top * (mean - low) / (high - low or 1))] if math.isfinite(mean) else "!"
        for mean in means.tolist()
    )


@contextlib.contextmanager
def progress(
    action: str, total: int, unit: str = "B", *, enabled: bool = True
) -> Iterator[Callable[[int], object]]:
    """Gives the function that advances the bar. There is a bar only if stderr is a terminal."""
    if not (enabled and sys.stderr.isatty()):
        yield lambda done: None
        return
    from tqdm import tqdm

    with tqdm(
        desc=action, total=total, unit=unit, unit_scale=True, leave=False, delay=_PROGRESS_DELAY
    ) as bar:
        _bars.append(bar)
        try:
            yield bar.update
        finally:
            _bars.remove(bar)


def _clear_progress() -> None:
    for bar in _bars:
        bar.clear()


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    shown = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in shown)
