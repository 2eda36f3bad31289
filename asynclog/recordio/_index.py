"""The key-to-offset index of a RecordIO file, small enough for 40 million keys.

A row is a line of the index file. If a key is listed twice, its later row wins.
"""

from __future__ import annotations

import contextlib
import numbers
import operator
from array import array
from collections import UserList
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asynclog._io.streams import StrPath
from asynclog._io.text_index import read_integer_columns, read_rows

_LAYOUT = "a key, a tab and an offset"
_INTEGER_LAYOUT = "an integer key, a tab and an offset (other keys need key_type=str)"
_BLOCK_ROWS = 1 << 16  # bounds scratch arrays
_MAX_TABLE_SLOTS_PER_KEY = 2  # at 4 bytes a slot, no larger than a sorted order


class KeyIndex(Mapping[Any, int]):
    """A read-only mapping from key to offset. `row_keys` and `offsets` have an item a row."""

    row_keys: Any
    offsets: Any
    # So many rows from the top have the keys `first_key`, `first_key + 1` and so on, are not
    # overridden by a later row, and are not the last.
    rows_in_order = 0
    first_key = 0

    def row_of(self, key: Any) -> int:
        raise NotImplementedError

    def locate(self, key: Any) -> tuple[int, int]:
        """The key's offset, and a guess of its record's size."""
        return self.span(self.row_of(key))

    def span(self, row: int) -> tuple[int, int]:
        """The row's offset, and the distance to the next row's, which is 0 for the last row."""
        offset = self.offsets[row]
        return offset, self.offsets[row + 1] - offset if row + 1 < len(self.offsets) else 0

    def columns(self) -> tuple[Any, Any]:
        """Plain data, from which `index_of` makes the index again."""
        return self.row_keys, self.offsets

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __getitem__(self, key: Any) -> int:
        return self.locate(key)[0]

    def __repr__(self) -> str:
        return f"<index of {len(self.offsets):,} records>"


class DictIndex(KeyIndex):
    """An index that can grow, with keys of any type. It holds a Python object for each key."""

    def __init__(self, rows: Iterable[tuple[Any, int]] = ()) -> None:
        self.row_keys = []
        self.offsets = array("q")
        self._rows: dict[Any, int] = {}
        for key, offset in rows:
            self.add(key, offset)

    def add(self, key: Any, offset: int) -> None:
        self._rows[key] = len(self.offsets)
        self.row_keys.append(key)
        self.offsets.append(offset)

    def row_of(self, key: Any) -> int:
        return self._rows[key]

    def __contains__(self, key: object) -> bool:
        return key in self._rows

    def __iter__(self) -> Iterator[Any]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


class IntegerIndex(KeyIndex):
    """Integer keys in flat arrays, which forked workers share since they hold no reference counts.

    Dense keys, in any order, are looked up in a table, and sparse ones by binary search.
    """

    def __init__(self, keys: NDArray[np.int64], offsets: NDArray[np.int64]) -> None:
        self._keys = keys
        # Indexing a memoryview gives a Python int, and is faster than indexing the array.
        self.row_keys, self.offsets = keys.data, offsets.data
        self._lowest, self._highest = (int(keys.min()), int(keys.max())) if len(keys) else (0, -1)
        slots = self._highest - self._lowest + 1
        self._table: Any = ()
        self._order: NDArray[np.intp] | None = None
        if slots <= min(len(keys) * _MAX_TABLE_SLOTS_PER_KEY, 2**30) and len(keys) < 2**31:
            self._table = self._rows_by_key(slots).data
        else:
            self._order = keys.argsort()  # a stable sort would need a scratch array
        self._slots, self._last_row = len(self._table), len(keys) - 1
        self.first_key = int(keys[0]) if len(keys) else 0
        self.rows_in_order = self._count_rows_in_order() if self._slots else 0

    def _count_rows_in_order(self) -> int:
        rows = np.asarray(self._table)[self.first_key - self._lowest :][: self._last_row]
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = rows[start : start + _BLOCK_ROWS]
            is_in_order = block == np.arange(start, start + len(block), dtype=np.int32)
            if not is_in_order.all():
                return start + int(is_in_order.argmin())
        return len(rows)

    def _rows_by_key(self, slots: int) -> NDArray[np.int32]:
        table = np.full(slots, -1, np.int32)
        for start in range(0, len(self._keys), _BLOCK_ROWS):
            block = self._keys[start : start + _BLOCK_ROWS]
            table[block - self._lowest] = np.arange(start, start + len(block))
        return table

    def columns(self) -> tuple[Any, Any]:
        return self._keys, np.asarray(self.offsets)

    def locate(self, key: Any) -> tuple[int, int]:
        # A shortcut for dense keys: the calls of the general path would slow every keyed read.
        slot = key - self._lowest if type(key) is int else -1
        if 0 <= slot < self._slots:
            row = self._table[slot]
            if 0 <= row < self._last_row:
                offset = self.offsets[row]
                return offset, self.offsets[row + 1] - offset
        return self.span(self.row_of(key))

    def row_of(self, key: Any) -> int:
        number = _as_integer(key)
        if self._lowest <= number <= self._highest:
            if self._order is None:
                row: int = self._table[number - self._lowest]
            else:
                first = self._keys.searchsorted(number, "left", self._order)
                end = self._keys.searchsorted(number, "right", self._order)
                row = max(self._order[first:end].tolist(), default=-1)
            if row >= 0:
                return row
        raise KeyError(key)

    def __iter__(self) -> Iterator[int]:
        return iter(self.row_keys if len(self) == len(self._keys) else dict.fromkeys(self.row_keys))

    def __len__(self) -> int:
        return self._distinct_keys

    @cached_property
    def _distinct_keys(self) -> int:
        if self._order is None:
            return int(np.count_nonzero(np.asarray(self._table) >= 0))
        ordered = self._keys[self._order]
        return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def _as_integer(key: Any) -> int:
    """What a dict of integers would find `key` under. Labels, being floats, often serve as keys."""
    try:
        return operator.index(key)
    except TypeError:
        if isinstance(key, numbers.Real) and float(key).is_integer():
            return int(float(key))
        raise KeyError(key) from None


class KeyList(UserList[Any]):
    """The keys in file order, as a list that is only built once something needs all of it."""

    def __init__(self, keys: Sequence[Any]) -> None:
        self._keys = keys

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        self._keys = keys = list(self._keys)
        return keys

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __getitem__(self, position: Any) -> Any:
        found = self._keys[position]
        return list(found) if isinstance(position, slice) else found

    def __array__(self, dtype: Any = None, copy: object = None) -> NDArray[Any]:
        return np.array(self._keys, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def copy(self) -> Any:
        return list(self)

    __copy__ = copy


def load_index(path: StrPath, key_type: Callable[[Any], Any]) -> KeyIndex:
    if key_type is int:
        with contextlib.suppress(OverflowError):
            return IntegerIndex(*read_integer_columns(path, int, _INTEGER_LAYOUT))
    return DictIndex(read_rows(path, key_type, _LAYOUT))


def index_of(keys: Any, offsets: Any) -> KeyIndex:
    if isinstance(keys, np.ndarray):
        return IntegerIndex(keys, offsets)
    return DictIndex(zip(keys, offsets, strict=True))


def index_line(key: object, offset: int) -> bytes:
    return f"{key!s}\t{offset}\n".encode()
