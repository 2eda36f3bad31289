"""Rows, columns and data frames as a grid of strings, for tables and for an embedding's labels."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from asynclog._summaries.arrays import as_array, is_torch_tensor
from asynclog._summaries.draft import invalid, show

MAX_CELLS = 10_000_000


class Grid(NamedTuple):
    header: list[str] | None
    rows: list[list[str]]


def as_grid(tag: str, data: Any, columns: Any) -> Grid:
    """`columns` names the cells of plain rows, and picks among cells that have names."""
    wanted = None if columns is None else as_list(tag, columns, "columns")
    names, rows = _names_and_rows(tag, data, wanted)
    if names is not None and wanted is not None:
        if missing := [name for name in wanted if name not in names]:
            raise invalid(tag, f"there is no column {show(missing[0])} among {show(names)}")
        places = [names.index(name) for name in wanted]
        rows = [[row[place] for place in places] for row in rows]
    header = names if wanted is None else wanted
    width = len(header if header is not None else rows[0] if rows else ())
    for index, row in enumerate(rows):
        if len(row) != width:
            raise invalid(tag, f"row {index} has {len(row)} cells, but there are {width} columns")
    return Grid(
        None if header is None else [as_text(tag, name) for name in header],
        [[as_text(tag, cell) for cell in row] for row in rows],
    )


def as_list(tag: str, items: Any, what: str) -> list[Any]:
    if is_torch_tensor(items):
        items = as_array(tag, items)  # one transfer from the device, not one for each item
    if not _is_series(items):
        raise invalid(tag, f"expected a list for {what}, got {show(items)}")
    listed = list(itertools.islice(items, MAX_CELLS + 1))
    _check_count(tag, len(listed))
    return listed


def as_text(tag: str, cell: Any) -> str:
    if type(cell) is str:
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if getattr(cell, "shape", None) == ():
        cell = as_array(tag, cell)[()]
    return "" if cell is None else str(cell)


def is_frame(data: object) -> bool:
    """Whether this is a pandas or a polars `DataFrame`."""
    return hasattr(data, "itertuples") or hasattr(data, "iter_rows")


def _names_and_rows(
    tag: str, data: Any, wanted: list[Any] | None
) -> tuple[list[Any] | None, list[Any]]:
    if is_frame(data):
        _check_count(tag, len(data) * len(data.columns))
        rows = data.iter_rows() if hasattr(data, "iter_rows") else data.itertuples(False, None)
        return list(data.columns), list(rows)
    if isinstance(data, Mapping):
        series = [as_list(tag, cells, f"the column {show(name)}") for name, cells in data.items()]
        lengths = dict(zip(data, map(len, series), strict=True))
        if len(set(lengths.values())) > 1:
            raise invalid(tag, f"the columns differ in length: {show(lengths)}")
        _check_count(tag, sum(lengths.values()))
        return list(data), list(zip(*series, strict=True))
    rows = as_list(tag, data, "the rows")
    if rows and all(isinstance(row, Mapping) for row in rows):
        names = list(dict.fromkeys(itertools.chain.from_iterable(rows)))
        _check_count(tag, len(rows) * len(names))
        return names, [[row.get(name) for name in names] for row in rows]
    if wanted is not None and len(wanted) == 1:
        rows = [row if _is_series(row) else [row] for row in rows]
    for index, row in enumerate(rows):
        rows[index] = as_list(tag, row, f"row {index}")
        _check_count(tag, len(rows) * len(rows[index]))
    return None, rows


def _is_series(items: object) -> bool:
    is_single = isinstance(items, str | bytes | Mapping) or getattr(items, "shape", None) == ()
    return isinstance(items, Iterable) and not is_single


def _check_count(tag: str, cells: int) -> None:
    if cells > MAX_CELLS:
        raise invalid(tag, f"there are more than {MAX_CELLS:,} cells")
