"""What `pack` packs: the images of class folders, or the rows of an im2rec `.lst` or a CSV."""

from __future__ import annotations

import csv
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from asynclog._commands.terminal import counted
from asynclog._formats.signatures import describe_start, text_encoding
from asynclog._io.storage import Storage, StoredFile
from asynclog._util.warn import warn
from asynclog.errors import CorruptDataError, InvalidValueError

_IMAGE_NAME = re.compile(r".*\.(jpe?g|jfif|jp2|png|bmp|gif|p[bgpn]m|webp|tiff?|heic|avif)", re.I)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_ID = re.compile(r"(\d{1,19})(\.0*)?", re.ASCII)  # a table may hold its ids as floats
_LAYOUT = "a whole-number id, one or more labels and a path, with tabs or commas between them"
# What a header calls its columns. Those that pandas numbered start with "0".
_ID_COLUMN = re.compile(r"((image|img|sample|record)[ _-]?)?(id|idx|index|key)|0")
_PATH_COLUMN = re.compile(r".*(path|file|name)|image|img")
_LABEL_COLUMN = re.compile(r".*(label|class|target|category).*")
_SHOWN_CHARACTERS = 80


@dataclass(frozen=True, slots=True)
class ListedImage:
    key: int
    labels: list[float]
    path: str  # relative to the root of the images


def from_class_folders(
    storage: Storage, files: list[StoredFile]
) -> tuple[list[ListedImage], list[str]]:
    """The images, and the names of the classes in the order of their numbers."""
    visible = sorted(
        file.relative for file in files if not re.search(r"(^|/)(\.|__MACOSX/)", file.relative)
    )
    paths = [
        path for path in visible if "/" in path and _IMAGE_NAME.fullmatch(path.replace("\n", ""))
    ]
    if not paths:
        raise InvalidValueError(
            f"{storage.name} has no class folders with images, such as cats/1.jpg and dogs/1.jpg"
        )
    if left_out := sorted(set(visible).difference(paths)):
        warn(
            f"left out {counted(len(left_out), 'file')} not named like an image or not in a class "
            f"folder, such as {left_out[0]}"
        )
    classes = sorted({path.partition("/")[0] for path in paths})
    numbers = {name: number for number, name in enumerate(classes)}
    paths.sort(key=lambda path: numbers[path.partition("/")[0]])
    labels = ([float(numbers[path.partition("/")[0]])] for path in paths)
    return list(map(ListedImage, range(len(paths)), labels, paths)), classes


def from_list(data: bytes, name: str, root: Storage) -> list[ListedImage]:
    """The whole list is parsed before any image is read, so a bad line costs no time."""
    images: list[ListedImage] = []
    lines_by_key: dict[int, int] = {}
    lines = list(_lines(data, name))
    headings = list(itertools.takewhile(_is_heading, (line for _, line in lines)))
    rows = lines[len(headings) :] or lines  # with no row at all, the first line is the bad one
    order = None
    for number, line in rows:
        try:
            if headings and not images:
                order = _column_order(_fields(headings[-1]), [_fields(row) for _, row in rows])
            image = _parse_line(line, order, root)
        except ValueError as error:
            shown = line[:_SHOWN_CHARACTERS]
            raise CorruptDataError(f"line {number}: found {shown!r}, {error}", name) from None
        if image.key in lines_by_key:
            reason = f"line {number}: id {image.key} is on line {lines_by_key[image.key]} too"
            raise CorruptDataError(reason, name)
        lines_by_key[image.key] = number
        images.append(image)
    if not images:
        raise CorruptDataError("the list is empty", name)
    return images


def locate(path: str, root: Storage) -> StoredFile | None:
    """The file, also where the list was made on Windows or macOS."""
    slashed = path.replace("\\", "/")
    spellings = [path, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))]
    return next(filter(None, map(root.find, dict.fromkeys(spellings))), None)


def _lines(data: bytes, name: str) -> Iterator[tuple[int, str]]:
    try:
        text = data.decode(text_encoding(data))
    except UnicodeDecodeError as error:
        before = data[: error.start]
        number = before.count(b"\n") + 1
        what = describe_start(data) if number == 1 else f"byte {data[error.start]:#x} is not"
        raise CorruptDataError(f"line {number}: expected UTF-8 text, but {what}", name) from None
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        line = line.strip().removesuffix("\x1a")
        if line.strip(',;"\t '):  # a spreadsheet saves an empty row as its separators
            yield number, line


def _is_heading(line: str) -> bool:
    """Whether this is a title or the names of the columns, and not a row with a mistake."""
    fields = _fields(line)
    names = [field for field in fields if field]
    if names == [str(number) for number in range(len(names))]:
        return True
    return not _NUMBER.fullmatch(fields[0]) and not any(map(_IMAGE_NAME.fullmatch, fields))


def _column_order(header: list[str], rows: list[list[str]]) -> list[int] | None:
    """Where the header puts the id, each label and the path. None is for the usual order."""
    names = [name.lower() for name in header if name]
    width = len(rows[0])
    if len(names) == width - 1 and width > 2:
        names.insert(0, "")  # pandas and R add row numbers, in a column with no name
    if len(names) != width or width < 3:
        return None
    row_numbers = [n for n, name in enumerate(names) if not name or name.startswith("unnamed: ")]
    keys = [n for n, name in enumerate(names) if _ID_COLUMN.fullmatch(name)]
    paths = [n for n, field in enumerate(rows[0]) if _IMAGE_NAME.fullmatch(field)]
    paths = paths or [n for n, name in enumerate(names) if _PATH_COLUMN.fullmatch(name)]
    key, path = keys[-1] if keys else 0, paths[-1] if paths else width - 1
    labels = [n for n in range(width) if n not in (key, path, *keys, *row_numbers)]
    if not keys and (
        _LABEL_COLUMN.fullmatch(names[0])
        or (row_numbers and len(labels) > 1 and not _LABEL_COLUMN.fullmatch(names[labels[0]]))
    ):
        raise ValueError("but the header does not say which column is the id: name it 'id'")
    for column in labels.copy():
        if not any(_NUMBER.fullmatch(row[column]) for row in rows if column < len(row)):
            warn(f"left out the column {names[column]!r}, which has no numbers")
            labels.remove(column)
    order = [key, *labels, path]
    return None if order == list(range(width)) else order


def _fields(line: str) -> list[str]:
    return _delimited_fields(line) or line.split()


def _delimited_fields(line: str) -> list[str]:
    """The fields, or none where the line has only spaces between them."""
    if "\t" in line:
        return _split(line, "\t")
    # A path may hold any of these, but the first field ends at the one that counts.
    if re.match(r'("[^"]*"|[^\s,;]*|\d+,0+) *;', line):
        # Spreadsheets use semicolons where the comma is the decimal mark.
        return [re.sub(r"^([-+]?\d+),(\d+)$", r"\1.\2", field) for field in _split(line, ";")]
    if re.match(r'("[^"]*"|[^\s,;]*) *,', line):
        return _split(line, ",")
    if not line[0].isdigit() and (mark := re.search("[,;]", line)):  # a name with a space in it
        return _split(line, mark[0])
    return _split(line, " ") if line.endswith('"') else []


def _split(line: str, delimiter: str) -> list[str]:
    """A spreadsheet quotes fields. im2rec does not, and a quote may be part of a file's name."""
    line = line.rstrip(delimiter)
    try:
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        fields = line.split(delimiter)
    return [field.strip() for field in fields]


def _parse_line(line: str, order: list[int] | None, root: Storage) -> ListedImage:
    if order:
        fields = _fields(line)
        splits = [[fields[column] for column in order]] if max(order) < len(fields) else []
    elif fields := _delimited_fields(line):
        splits = [fields]
    else:
        # With spaces for tabs, a number may be a label or the first word of the path.
        splits = [line.split(None, count) for count in range(2, len(line.split()))]
    readings = list(filter(None, map(_reading, splits)))
    if len(readings) > 1:
        readings = [each for each in readings if locate(each.path, root)] or readings[-1:]
    if len(readings) > 1:
        raise ValueError(
            f"where the path may be {readings[0].path!r} or {readings[1].path!r}: use tabs"
        )
    if not readings:
        raise ValueError(f"expected {_LAYOUT}")
    return readings[0]


def _reading(fields: list[str]) -> ListedImage | None:
    if len(fields) < 3 or not (key := _ID.fullmatch(fields[0])) or not fields[-1]:
        return None
    if not all(_NUMBER.fullmatch(label) and math.isfinite(float(label)) for label in fields[1:-1]):
        return None
    return ListedImage(int(key[1]), list(map(float, fields[1:-1])), fields[-1])
