"""Rows, columns and data frames as a grid of strings, for tables and for an embedding's labels."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from asynclog._summaries.arrays import as_array, is_torch_tensor
from asynclog._summaries.draft import invalid, show

MAX_CELLS = 10_000_000


class Grid(NamedTuple):
    header: list[str] | None
    columns: list[list[str]]  # a few long lists cost the caller less than many short ones


def as_grid(tag: str, data: Any, columns: Any) -> Grid:
    """`columns` names the cells of plain rows, and picks among cells that have names."""
    wanted = None if columns is None else as_list(tag, columns, "columns")
    names, series = _names_and_series(tag, data, wanted)
    if names is not None and wanted is not None:
        if missing := [name for name in wanted if name not in names]:
            raise invalid(tag, f"there is no column {show(missing[0])} among {show(names)}")
        names, series = wanted, [series[names.index(name)] for name in wanted]
    header = wanted if names is None else names
    return Grid(
        None if header is None else [as_text(tag, name) for name in header],
        [[as_text(tag, cell) for cell in cells] for cells in series],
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
    if not isinstance(cell, np.generic) and getattr(cell, "shape", None) == ():
        cell = as_array(tag, cell)[()]
    return "" if cell is None else str(cell)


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
        series = [as_list(tag, cells, f"the column {show(name)}") for name, cells in data.items()]
        lengths = dict(zip(data, map(len, series), strict=True))
        if len(set(lengths.values())) > 1:
            raise invalid(tag, f"the columns differ in length: {show(lengths)}")
        _check_count(tag, sum(lengths.values()))
        return list(data), series
    rows = as_list(tag, data, "the rows")
    if are_records(rows):
        names = list(dict.fromkeys(itertools.chain.from_iterable(rows)))
        _check_count(tag, len(rows) * len(names))
        return names, [[row.get(name) for row in rows] for name in names]
    return None, _transpose(tag, rows, None if wanted is None else len(wanted))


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
