"""Rows, columns and data frames as a grid of cells, for tables and for an embedding's labels.

The caller copies arrays, keeps numbers and strings, which cannot change, and calls `str` on the
rest. The writer's thread turns the numbers into text.
"""

from __future__ import annotations

import itertools
import math
import operator
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from asynclog._summaries.draft import explain, invalid, show
from asynclog._summaries.inputs.arrays import Array, as_array, is_torch_tensor
from asynclog._summaries.pacing import paced

MAX_CELLS = 10_000_000

_BLOCK = 256  # cells that become text between two checks of the length
_CELL_OVERHEAD = 64  # a cell's places in our lists, and for a number its object
_LIST_OVERHEAD = 256
_NUMPY_NUMBERS = {np.dtype(code).type for code in np.typecodes["AllInteger"] + "?efd"}
# Cells of these types cannot change, so the writer's thread can turn them into text later.
_KEPT_TYPES = {str, int, float, bool, type(None)} | _NUMPY_NUMBERS
_DEFERRED_KINDS = "biufcmM"  # of dtypes: numbers, dates and durations
_POLARS_NUMBERS = re.compile(r"Boolean|(U?Int|Float)(8|16|32|64)")


class Grid:
    """A copy of a table's cells, which a draft can keep. `sys.getsizeof` gives its whole size."""

    def __init__(self, header: list[str] | None) -> None:
        self.header = header
        # Each is a list of `_KEPT_TYPES` or an array. Together they may be one 2-D array.
        self.columns: Any = []
        self._characters = 0  # in the cells that are text already
        self._held_bytes = sum(sys.getsizeof(name) + _CELL_OVERHEAD for name in header or [])

    def __sizeof__(self) -> int:
        return self._held_bytes + 3 * _LIST_OVERHEAD

    @property
    def row_count(self) -> int:
        return len(self.columns[0]) if len(self.columns) else 0

    def rows(self) -> Iterator[Iterator[str]]:
        """The text of each row's cells. For the writer's thread."""
        columns = list(paced(self.columns))
        for row in range(self.row_count):
            yield map(as_kept_text, map(operator.itemgetter(row), columns))

    def add_array(self, array: Any) -> Any:
        """Count an array in, and give its copy."""
        self._held_bytes += array.nbytes + 4 * _LIST_OVERHEAD
        return array.copy("K") if isinstance(array, np.ndarray) else array.copy()

    def add_list(
        self, tag: str, items: Iterable[Any], check_length: Callable[[int], None]
    ) -> list[Any]:
        """Count cells in, and give them as a new list of `_KEPT_TYPES`."""
        cells = list(items)
        types = set(map(type, cells))
        if types <= _KEPT_TYPES and (int not in types or _are_small_integers(cells, types)):
            strings = _of_type(str, cells, types)
            self._characters += sum(map(len, strings))
            check_length(self._characters)
        else:
            strings = cells
            for start in range(0, len(cells), _BLOCK):
                block = [as_text(tag, cell) for cell in cells[start : start + _BLOCK]]
                cells[start : start + _BLOCK] = block
                self._characters += sum(map(len, block))
                check_length(self._characters)
        self._held_bytes += _LIST_OVERHEAD + _CELL_OVERHEAD * len(cells)
        self._held_bytes += sum(map(str.__sizeof__, strings))
        return cells


def as_grid(
    tag: str, data: Any, columns: Any, check_length: Callable[[int], None] = lambda _: None
) -> Grid:
    """`columns` names the cells of plain rows, and picks among cells that have names.

    `check_length` gets the number of characters so far, and raises to end the work early.
    """
    wanted = None if columns is None else as_list(tag, columns, "columns")
    if _is_array(data, 2) and (wanted is None or len(wanted) == data.shape[1]):
        _check_count(tag, math.prod(data.shape))
        data = as_array(tag, data)
        if data.dtype.kind in _DEFERRED_KINDS and len(data):
            grid = Grid(None if wanted is None else [as_text(tag, name) for name in wanted])
            grid.columns = grid.add_array(data).T
            return grid
    names, series = _names_and_series(tag, data, wanted)
    if names is not None and wanted is not None:
        if missing := [name for name in wanted if name not in names]:
            raise invalid(tag, f"there is no column {show(missing[0])} among {show(names)}")
        names, series = wanted, [series[names.index(name)] for name in wanted]
    header = wanted if names is None else names
    grid = Grid(None if header is None else [as_text(tag, name) for name in header])
    for cells in series:
        if getattr(getattr(cells, "dtype", None), "kind", "O") in _DEFERRED_KINDS:
            grid.columns.append(grid.add_array(cells))
        else:
            grid.columns.append(grid.add_list(tag, cells, check_length))
    return grid


def as_column(tag: str, cells: Any, what: str) -> Any:
    """An array that may be the caller's, or a list. Its items are what iterating `cells` gives."""
    _check_count(tag, _length(cells))
    if _is_array(cells, 1):
        array = as_array(tag, cells)
        return array if array.dtype.kind in _DEFERRED_KINDS else array.tolist()
    if hasattr(cells, "iloc") and getattr(cells, "ndim", 0) == 1:  # a pandas `Series`
        if cells.dtype.kind not in _DEFERRED_KINDS:
            return cells.astype(object).tolist()
        if not isinstance(cells.dtype, np.dtype) or cells.dtype.kind in "mM":
            return cells.array
        return _as_python_numbers(cells.to_numpy())
    is_polars = hasattr(cells, "null_count") and hasattr(cells, "dtype")
    if is_polars and _POLARS_NUMBERS.fullmatch(str(cells.dtype)) and not cells.null_count():
        return _as_python_numbers(cells.to_numpy())
    return as_list(tag, cells, what)


def _is_array(value: Any, ndim: int) -> bool:
    """Whether converting it whole keeps its cells' text. Masks, bfloat16 and records would not."""
    if isinstance(value, np.ndarray):
        is_plain = type(value) in (np.ndarray, np.memmap) and value.dtype.type.__module__ == "numpy"
        return is_plain and value.dtype.kind != "V" and value.ndim == ndim
    is_tensor = is_torch_tensor(value) or hasattr(value, "__dlpack__")
    return is_tensor and len(getattr(value, "shape", ())) == ndim


def _as_python_numbers(array: Array) -> Array:
    """A data frame gives its float32 cells as Python's floats, which print with more digits."""
    wide = {"f": np.float64, "c": np.complex128}.get(array.dtype.kind)
    return array.astype(np.promote_types(array.dtype, wide), copy=False) if wide else array


def _of_type(kind: type, cells: list[Any], types: set[type]) -> list[Any]:
    """`types` are those of all `cells`. Knowing them spares a pass if none or all are `kind`."""
    if types == {kind}:
        return cells
    return [cell for cell in cells if type(cell) is kind] if kind in types else []


def _are_small_integers(cells: list[Any], types: set[type]) -> bool:
    integers = _of_type(int, cells, types)
    return bool(min(integers) > -(2**64) and max(integers) < 2**64)


def are_short_numbers(array: Any) -> bool:
    return bool(array.dtype.kind in "biuf" and getattr(array.dtype, "itemsize", 16) <= 8)


def as_kept_text(cell: object) -> str:
    """The text of a cell of a `Grid`."""
    return "" if cell is None else str(cell)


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


def utf8(text: str) -> bytes:
    # A lone surrogate, as a tokenizer can produce, would make TensorBoard fail for the whole tag.
    return text.encode(errors="backslashreplace")


def is_frame(data: object) -> bool:
    """Whether this is a pandas or a polars `DataFrame`."""
    return hasattr(data, "itertuples") or hasattr(data, "iter_columns")


def are_records(rows: list[Any]) -> bool:
    return len(rows) > 0 and all(isinstance(row, Mapping) for row in rows)


def _names_and_series(
    tag: str, data: Any, wanted: list[Any] | None
) -> tuple[list[Any] | None, list[Any]]:
    if is_frame(data):
        _check_count(tag, len(data) * len(data.columns))
        is_polars = hasattr(data, "iter_columns")
        series = data.iter_columns() if is_polars else (cells for _, cells in data.items())
        return list(data.columns), [as_column(tag, cells, "a column") for cells in series]
    if isinstance(data, Mapping):
        _check_count(tag, sum(map(_length, data.values())))
        series, count = [], 0
        for name, cells in data.items():
            series.append(as_column(tag, cells, f"the column {show(name)}"))
            count += len(series[-1])
            _check_count(tag, count)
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
        if not index:
            _check_count(tag, len(rows) * width)
    # Unlike `zip(*rows)`, this makes no object for each row, which would set off the collector.
    return [list(map(operator.itemgetter(column), rows)) for column in range(width or 0)]


def _is_series(items: object) -> bool:
    is_single = isinstance(items, str | bytes | Mapping) or getattr(items, "shape", None) == ()
    return isinstance(items, Iterable) and not is_single


def _check_count(tag: str, cells: int) -> None:
    if cells > MAX_CELLS:
        raise invalid(tag, f"there are more than {MAX_CELLS:,} cells")
