"""What commands show, in a terminal or a spreadsheet.

Tags and file names are other people's text, so they are escaped, and never read as rich's markup.
rich is imported only when a table or a bar is drawn.
"""

from __future__ import annotations

import contextlib
import csv
import difflib
import functools
import io
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from asynclog._io.urls import redact
from asynclog._reading import some_of

# Controls, line separators, marks that reorder a line, and the bytes of a name that is not text.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)

# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value. The
# apostrophe is among them so that taking one off always gives the text back.
_NOT_TEXT = re.compile(
    r"\s*[-=+@'\uff0b\uff0d\uff1d\uff20].*|(?=.*\d)[-+\d\s.,:/%$()e]+|true|false", re.IGNORECASE
)

_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", "_.-~=+*#"
_SPARKLINE_CELLS = 20
GAP = "  "


def printable(text: str) -> str:
    """The text, with escapes in place of the characters that a terminal would obey."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def print_line(line: str = "") -> None:
    print(printable(line))


def print_message(message: str) -> None:
    """A line on stderr, with any credentials in its URLs hidden."""
    print(f"asynclog: {printable(redact(message))}", file=sys.stderr)


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}{'es' if noun.endswith('s') else 's'}"


def suggestion(name: str, known: list[str]) -> str:
    """The end of a message about a name that is not among `known`."""
    close = difflib.get_close_matches(name, known, 1)
    if close:
        return f"; did you mean {close[0]!r}?"
    return f"; the log has {some_of(known, 'name')}" if known else ""


def as_text_cell(text: str) -> str:
    """The text, changed only where a spreadsheet would not show it as it is."""
    text = printable(text)
    return "'" + text if _NOT_TEXT.fullmatch(text) else text


def to_csv(rows: Iterable[Iterable[object]]) -> str:
    """Strings are always quoted: where `;` separates cells, one inside would start a new cell."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(rows)
    return text.getvalue()


def json_number(number: float) -> float | str:
    """JSON has no NaN or infinity. TensorBoard sends these strings, which `float` reads."""
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def print_table(rows: Sequence[Sequence[str]], alignments: str, indent: str = GAP) -> None:
    """`alignments` has `<` or `>` for each column. No cell is cut or wrapped."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # The gap is part of each cell, because the releases of rich count padding in different ways.
    table = Table.grid()
    cells = [[Text(GAP + printable(cell)) for cell in row] for row in rows]
    for column, alignment in zip(zip(*cells, strict=True), alignments, strict=True):
        widest = max(cell.cell_len for cell in column)  # given, since rich measures slowly
        table.add_column(justify="left" if alignment == "<" else "right", width=widest)
    for row in cells:
        table.add_row(*row)
    for line in Console(width=sys.maxsize).render_lines(table, pad=False):
        text = "".join(segment.text for segment in line)
        print((indent + text.removeprefix(GAP)).rstrip())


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
def progress(action: str, total: int, *, enabled: bool = True) -> Iterator[Callable[[int], object]]:
    """Gives the function that advances the bar. There is a bar only if stderr is a terminal."""
    if not (enabled and sys.stderr.isatty()):
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True)
    # rich prints redirected lines above the bar, on stderr. A pipe has to keep getting its own.
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bars:
        yield functools.partial(bars.advance, bars.add_task(action, total=total))


def width(text: str) -> int:
    """In cells of the terminal, of which a Chinese character takes two."""
    from rich.cells import cell_len

    return cell_len(text)
