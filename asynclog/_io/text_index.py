"""The two-column text indexes of RecordIO and TFRecord files."""

from __future__ import annotations

import os
from array import array
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from asynclog._formats.signatures import (
    HEAD_BYTES,
    TEXT_INDEX,
    describe_start,
    recognise,
)
from asynclog._io.streams import StrPath
from asynclog.errors import CorruptDataError

_Key = TypeVar("_Key")

_BLOCK_CHARACTERS = 1 << 18  # keeps the scratch memory of an index of any length small
_DIGITS = b"0123456789"
_INT64_MAX = 2**63 - 1
_SHOWN_CHARACTERS = 60


def parse_offset(text: str) -> int:
    offset = int(text)
    if not 0 <= offset <= _INT64_MAX:
        raise ValueError(text)
    return offset


def read_integer_columns(
    path: StrPath, first_type: Callable[[str], int], layout: str
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Both columns, at 16 bytes a line. `layout` is how errors describe a line.

    Raises `OverflowError` if `first_type` gives a number that needs more than 64 bits.
    """
    first, second = array("q"), array("q")
    for line_number, block in _blocks(path):
        numbers = _parse_in_bulk(block)
        if numbers is None:
            rows = list(_parse_lines(block, line_number, first_type, path, layout))
            numbers = np.array(rows, np.int64).ravel()
        first.frombytes(numbers[0::2].tobytes())
        second.frombytes(numbers[1::2].tobytes())
    return np.frombuffer(first, np.int64), np.frombuffer(second, np.int64)


def read_rows(
    path: StrPath, key_type: Callable[[str], _Key], layout: str
) -> Iterator[tuple[_Key, int]]:
    for line_number, block in _blocks(path):
        yield from _parse_lines(block, line_number, key_type, path, layout)


def _blocks(path: StrPath) -> Iterator[tuple[int, str]]:
    """Runs of whole lines, each with the number of its first line."""
    line_number = 1
    try:
        with open(path, encoding="utf-8-sig") as text:
            while block := text.read(_BLOCK_CHARACTERS) + text.readline():
                yield line_number, block
                line_number += block.count("\n")
    except UnicodeDecodeError as error:
        line = error.object[error.object.rfind(b"\n", 0, error.start) + 1 :].partition(b"\n")[0]
        raise _not_an_index(
            path, f"found {line[:_SHOWN_CHARACTERS]!r}, expected UTF-8 text"
        ) from None


def _parse_in_bulk(block: str) -> NDArray[np.int64] | None:
    """The numbers of a block whose every line is digits, one separator and digits; else None."""
    data = block.encode("ascii", "replace")
    separators = data.translate(None, _DIGITS).replace(b" ", b"\t")
    if separators != b"\t\n" * (len(separators) // 2) or not data.endswith(b"\n"):
        return None
    numbers: NDArray[np.int64] = np.fromstring(data, np.int64, sep=" ")
    # NumPy passes over an empty field, and turns a number that is too large into the largest.
    return numbers if len(numbers) == len(separators) and numbers.max() < _INT64_MAX else None


def _parse_lines(
    block: str, first_line: int, key_type: Callable[[str], Any], path: StrPath, layout: str
) -> Iterator[tuple[Any, int]]:
    for line_number, raw in enumerate(block.split("\n"), first_line):
        line = raw.strip()
        if not line:
            continue
        try:
            fields = line.split("\t") if "\t" in line else line.rsplit(None, 1)
            key, offset, *_ = (field for field in fields if field.strip())
            row = key_type(key), parse_offset(offset)
        except ValueError:
            reason = f"line {line_number}: found {line[:_SHOWN_CHARACTERS]!r}, expected {layout}"
            raise _not_an_index(path, reason) from None
        yield row


def _not_an_index(path: StrPath, reason: str) -> CorruptDataError:
    """With what the file is instead, if its first bytes tell."""
    with open(path, "rb") as file:
        head = file.read(HEAD_BYTES)
    if recognise(head) not in (None, TEXT_INDEX):
        reason = f"not an index in UTF-8, as {describe_start(head)}"
    return CorruptDataError(reason, os.fspath(path))
