"""Rows, columns and data frames as a grid of strings, for tables and for an embedding's labels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from asynclog._summaries.draft import explain, invalid, show
from asynclog._summaries.inputs.arrays import as_array, is_torch_tensor

MAX_CELLS = 10_000_000
_BLOCK = 256  # cells that become text between two checks of the length


class Grid(NamedTuple):
    header: list[str] | None
    columns: list[list[str]]  # a few long lists cost the caller less than many short ones


def as_grid(
    tag: str, data: Any, columns: Any, check_length: Callable[[int], None] = lambda _: None
) -> Grid:
    """`columns` names the cells of plain rows, and picks among cells that have names.

    `check_length` gets the number of characters so far, and raises to end the work early.
    """
    wanted = None if columns is None else as_list(tag, columns, "columns")
    names, series = _names_and_series(tag, data, wanted)
    if names is not None and wanted is not None:
        if missing := [name for name in wanted if name not in names]:
            raise invalid(tag, f"there is no column {show(missing[0])} among {show(names)}")
        names, series = wanted, [series[names.index(name)] for name in wanted]
    header = wanted if names is None else names
    grid = Grid(None if header is None else [as_text(tag, name) for name in header], [])
    characters = 0
    for cells in map(iter, series):
        grid.columns.append(column := [])
        while block := [as_text(tag, cell) for cell in itertools.islice(cells, _BLOCK)]:
            column += block
            characters += sum(map(len, block))
            check_length(characters)
    return grid


def as_list(tag: str, items: Any, what: str, cells_each: int = 1) -> list[Any]:
    """Each item stands for `cells_each` cells. Too many are refused before they are fetched."""
    if not _is_series(items):
        raise invalid(tag, f"expected a list for {what}, got {show(items)}")
    _check_count(tag, _length(items) * cells_each)
    if is_torch_tensor(items):
        items = as_array(tag, items)  # one transfer from the device, not one for each item
    listed = list(itertools.islice(items, MAX_CELLS // cells_each + 1))
    _check_count(tag, len(listed) * cells_each)
    return listed


def as_text(tag: str, cell: Any) -> str:
    if type(cell) is str:
        return cell
    try:
        if isinstance(cell, bytes):
            return cell.decode(errors="backslashreplace")
        if not isinstance(cell, np.generic) and getattr(cell, "shape", None) == ():
            cell = as_array(tag, cell)[()]
        return "" if cell is None else str(cell)
    except Exception as error:
        raise invalid(tag, f"the cell {show(cell)}: {explain(error)}") from error


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="backslashreplace"))


def is_frame(data: object) -> bool:
    """Whether this is a pandas or a polars `DataFrame`."""
    return hasattr(data, "itertuples") or hasattr(data, "iter_columns")


def are_records(rows: list[Any]) -> bool:
    return bool(rows) and all(isinstance(row, Mapping) for row in rows)


def _names_and_series(
    tag: str, data: Any, wanted: list[Any] | None
) -> tuple[list[Any] | None, list[Any]]:
    if is_frame(data):
        _check_count(tag, len(data) * len(data.columns))
        is_polars = hasattr(data, "iter_columns")
        series = data.iter_columns() if is_polars else (cells for _, cells in data.items())
        return list(data.columns), list(series)
    if isinstance(data, Mapping):
        _check_count(tag, sum(map(_length, data.values())))
        series, count = [], 0
        for name, cells in data.items():
            series.append(as_list(tag, cells, f"the column {show(name)}"))
            _check_count(tag, count := count + len(series[-1]))
        lengths = dict(zip(data, map(len, series), strict=True))
        if len(set(lengths.values())) > 1:
            raise invalid(tag, f"the columns differ in length: {show(lengths)}")
        return list(data), series
    rows = _rows(tag, data)
    if are_records(rows):
        names = list(dict.fromkeys(itertools.chain.from_iterable(rows)))
        _check_count(tag, len(rows) * len(names))
        return names, [[row.get(name) for row in rows] for name in names]
    return None, _transpose(tag, rows, None if wanted is None else len(wanted))


def _rows(tag: str, data: Any) -> list[Any]:
    """The first row's width tells how many rows can be within the limit."""
    if hasattr(data, "shape"):
        width = math.prod(data.shape[1:2])
    elif _is_series(data):
        count, rest = _length(data), iter(data)
        first = list(itertools.islice(rest, 1))
        width = sum(len(row) if isinstance(row, Mapping) else _length(row) for row in first)
        _check_count(tag, count * max(1, width))
        data = itertools.chain(first, rest)
    else:
        width = 1
    return as_list(tag, data, "the rows", max(1, width))


def _length(items: object) -> int:
    """0 where it is not known beforehand."""
    try:
        return len(items) if isinstance(items, Sized) and _is_series(items) else 0
    except OverflowError:  # a range can be longer than `len` can say
        return MAX_CELLS + 1
    except TypeError:  # as from a data loader over a stream
        return 0


def _transpose(tag: str, rows: list[Any], width: int | None) -> list[Any]:
    for index, row in enumerate(rows):
        if type(row) not in (list, tuple):
            is_bare_cell = width == 1 and not _is_series(row)
            rows[index] = row = [row] if is_bare_cell else as_list(tag, row, f"row {index}")
        width = len(row) if width is None else width
        if len(row) != width:
            raise invalid(tag, f"row {index} has {len(row)} cells, but there are {width} columns")
        _check_count(tag, len(rows) * width)
    return list(zip(*rows, strict=True)) if rows else [[]] * (width or 0)


def _is_series(items: object) -> bool:
    is_single = isinstance(items, str | bytes | Mapping) or getattr(items, "shape", None) == ()
    return isinstance(items, Iterable) and not is_single


def _check_count(tag: str, cells: int) -> None:
    if cells > MAX_CELLS:
        raise invalid(tag, f"there are more than {MAX_CELLS:,} cells")
