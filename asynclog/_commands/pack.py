"""`asynclog pack`: a RecordIO dataset from class folders, an im2rec `.lst` or a CSV."""

from __future__ import annotations

import contextlib
import csv
import itertools
import math
import os
import re
import unicodedata
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from asynclog._commands.outputs import new_files, new_folder
from asynclog._commands.terminal import counted, print_line, print_message, printable, progress
from asynclog._formats.signatures import describe_start
from asynclog._io.storage import Storage, StoredFile, open_storage
from asynclog._util.warn import warn
from asynclog.errors import CorruptDataError, InvalidValueError
from asynclog.recordio import IRHeader, MXIndexedRecordIO, pack
from asynclog.recordio._images import decode_gray

_IMAGES_IN_FLIGHT = 64  # bounds memory, since a pool's `map` would read them all at once

_IMAGE_NAME = re.compile(r".*\.(jpe?g|jfif|jp2|png|bmp|gif|p[bgpn]m|webp|tiff?|heic|avif)", re.I)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_ID = re.compile(r"(\d{1,19})(\.0*)?", re.ASCII)  # a table may hold its ids as floats
_THOUSANDS = re.compile(r"; *[1-9]\d{0,2}(\.\d{3})+ *(;|$)")  # where decimals have commas
_LAYOUT = "a whole-number id, one or more labels and a path, or else a path and its labels"
# What a header calls its columns. Those that pandas numbered start with "0".
_ID_COLUMN = re.compile(r"((image|img|sample|record)[ _-]?)?(id|idx|index|key)|0")
_PATH_COLUMN = re.compile(r".*(path|file|name)|image|img")
_LABEL_COLUMN = re.compile(r".*(label|class|target|category).*")
_SHOWN_CHARACTERS = 80


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="SOURCE", help="class folders, an im2rec .lst or a CSV")
    parser.add_argument("out", metavar="OUT", help="a new folder, or a new file that ends in .rec")
    parser.add_argument(
        "--root", metavar="FOLDER", help="where the paths of a list start (default: its folder)"
    )


def run(options: Namespace) -> int:
    source = open_storage(options.path, options.storage_options)
    target = open_storage(options.out, options.storage_options)
    root = None if options.root is None else open_storage(options.root, options.storage_options)
    root, images, classes = _list_images(source, root)
    with _drafts(target) as (records, index, class_names):
        packed = _write_records(root, images, records, index)
        if not packed:
            raise CorruptDataError("none of the images can be read, so nothing was written")
        if classes:
            class_names.write_text("".join(printable(name) + "\n" for name in classes), "utf-8")
    unreadable = len(images) - packed
    of_classes = f" of {counted(len(classes), 'class')}" if classes else ""
    left_out = f"; {unreadable:,} could not be read" if unreadable else ""
    print_line(f"packed {counted(packed, 'image')}{of_classes} into {target.name}{left_out}")
    return 1 if unreadable else 0


def _list_images(source: Storage, root: Storage | None) -> tuple[Storage, list[_Image], list[str]]:
    files = source.list_files()
    if not files or files[0].relative:
        if root:
            raise InvalidValueError(f"--root goes with a list, and {source.name} is a folder")
        return source, *_from_class_folders(source, files)
    root = root or source.parent()
    with source.open(files[0]) as stream:
        images, classes = _from_list(stream.read(), source.name, root)
    if not any(_locate(image.path, root) for image in images):
        raise InvalidValueError(
            f"no image of {source.name}, such as {images[0].path}, is in {root.name}: "
            "give their folder with --root"
        )
    return root, images, classes


@contextlib.contextmanager
def _drafts(target: Storage) -> Iterator[list[Path]]:
    """For the records, their index and the names of the classes."""
    stem, suffix = os.path.splitext(os.path.basename(target.name))
    if suffix == ".rec":
        names = [f"{stem}.rec", f"{stem}.idx", f"{stem}.classes.txt"]
        draft = new_files(target.parent(), names)
    else:
        names, draft = ["train.rec", "train.idx", "classes.txt"], new_folder(target)
    with draft as folder:
        yield [folder / name for name in names]


def _write_records(root: Storage, images: list[_Image], records: Path, index: Path) -> int:
    with (
        MXIndexedRecordIO(index, records, "w") as writer,
        ThreadPoolExecutor() as pool,  # Pillow decodes without the GIL
        progress("packing", len(images)) as advance,
    ):
        for start in range(0, len(images), _IMAGES_IN_FLIGHT):
            block = images[start : start + _IMAGES_IN_FLIGHT]
            for image, body in zip(block, pool.map(partial(_read, root), block), strict=True):
                if isinstance(body, str):
                    print_message(f"left out {image.path}: {body}")
                    continue
                label = image.labels[0] if len(image.labels) == 1 else image.labels
                writer.write_idx(image.key, pack(IRHeader(0, label, image.key, 0), body))
            advance(len(block))
        return len(writer)


def _read(root: Storage, image: _Image) -> bytes | str:
    """The file's bytes if they decode, or else the reason."""
    try:
        file = _locate(image.path, root)
        if file is None:
            return "no such file"
        with root.open(file) as stream:
            body = stream.read()
        if not body:
            return "the file is empty"
        decode_gray(body)
    except CorruptDataError as error:
        return error.reason.removeprefix("the body is ")
    except OSError as error:
        return error.strerror or str(error)
    return body


@dataclass(frozen=True, slots=True)
class _Image:
    key: int
    labels: list[float]
    path: str  # relative to the root of the images


def _from_class_folders(
    storage: Storage, files: list[StoredFile]
) -> tuple[list[_Image], list[str]]:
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
    left_out = sorted(set(visible).difference(paths))
    if left_out:
        warn(
            f"left out {counted(len(left_out), 'file')} not named like an image or not in a class "
            f"folder, such as {left_out[0]}"
        )
    classes = sorted({path.partition("/")[0] for path in paths})
    numbers = {name: number for number, name in enumerate(classes)}
    paths.sort(key=lambda path: numbers[path.partition("/")[0]])
    labels = ([float(numbers[path.partition("/")[0]])] for path in paths)
    return list(map(_Image, range(len(paths)), labels, paths)), classes


class _Columns(NamedTuple):
    """Where the rows of a table have what."""

    key: int | None  # None where there are no ids, and the rows are numbered from 0
    labels: list[int]
    path: int
    classes: dict[str, int]  # the number of each name, where the one label is a name


def _from_list(data: bytes, name: str, root: Storage) -> tuple[list[_Image], list[str]]:
    """The whole list is parsed before any image is read, so a bad line costs no time."""
    images: list[_Image] = []
    lines_by_key: dict[int, int] = {}
    lines = list(_lines(data, name))
    headings = list(itertools.takewhile(_is_heading, (line for _, line in lines)))
    if len(headings) == len(lines):  # with no row at all, the first line is the bad one
        headings = []
    rows = lines[len(headings) :]
    columns = None
    for number, line in rows:
        try:
            if _THOUSANDS.search(line):
                raise ValueError("where a point may mark decimals or thousands: write 1,25 or 1250")
            if not images:
                columns = _find_columns(headings[-1] if headings else "", [row for _, row in rows])
            image = _parse_row(line, columns, len(images)) if columns else _parse_line(line, root)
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
    return images, list(columns.classes) if columns else []


def _locate(path: str, root: Storage) -> StoredFile | None:
    """The file, also where the list was made on Windows or macOS, or calls the root `/`."""
    slashed = path.replace("\\", "/")
    forms = [slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))]
    spellings = [path, *forms, *(each.lstrip("/") for each in forms)]
    return next(filter(None, map(root.find, dict.fromkeys(spellings))), None)


def _lines(data: bytes, name: str) -> Iterator[tuple[int, str]]:
    try:
        text = data.decode("utf-8-sig")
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


def _find_columns(header: str, lines: list[str]) -> _Columns | None:
    """By the header, or by a path that comes first. None is for im2rec's id, labels and path."""
    first = _fields(lines[0])
    width = len(first)
    names = [name.lower() for name in _fields(header) if name] if header else []
    if len(names) == width - 1 and width > 2 and not _IMAGE_NAME.fullmatch(first[0]):
        names.insert(0, "")  # pandas and R add row numbers, in a column with no name
    if width > 1 and _IMAGE_NAME.fullmatch(first[0]) and (len(names) != width or names[0] == "0"):
        names = ["path", *["label"] * (width - 1)]
    if len(names) != width or width < 2:
        return None
    paths = [n for n, field in enumerate(first) if _IMAGE_NAME.fullmatch(field)]
    paths = paths or [n for n, name in enumerate(names) if _PATH_COLUMN.fullmatch(name)]
    path = paths[-1] if paths else width - 1
    row_numbers = [n for n, name in enumerate(names) if not name or name.startswith("unnamed: ")]
    keys = [n for n, name in enumerate(names) if _ID_COLUMN.fullmatch(name) and n != path]
    has_no_ids = not keys and (path == 0 or _LABEL_COLUMN.fullmatch(names[0]))
    key = None if has_no_ids else keys[-1] if keys else 0
    others = [n for n in range(width) if n not in (key, path, *keys, *row_numbers)]
    if (
        row_numbers
        and not keys
        and len(others) > 1
        and not _LABEL_COLUMN.fullmatch(names[others[0]])
    ):
        raise ValueError("but the header does not say which column is the id: name it 'id'")

    rows = list(map(_fields, lines))
    cells = {n: {row[n] for row in rows if n < len(row)} - {""} for n in others}
    labels = [n for n in others if any(map(_NUMBER.fullmatch, cells[n]))]
    named = [n for n in others if _LABEL_COLUMN.fullmatch(names[n])]
    classes: list[str] = []
    if len(named) == 1 and not labels:
        labels, classes = named, _class_names(cells[named[0]])
    for column in others:
        if column not in labels:
            warn(f"left out the column {names[column]!r}, which has no numbers")
    if [key, *labels, path] == list(range(width)) and not classes:
        return None  # such rows may differ in their number of labels
    return _Columns(key, labels, path, {name: number for number, name in enumerate(classes)})


def _class_names(cells: set[str]) -> list[str]:
    names = sorted(set(map(_composed, cells)))
    spellings: dict[str, str] = {}
    for name in names:
        other = spellings.setdefault(
            unicodedata.normalize("NFKC", name).casefold().strip("."), name
        )
        if other != name:
            warn(f"{other!r} and {name!r} look alike, and are packed as two classes")
    return names


def _composed(text: str) -> str:
    """macOS writes an accent as a character of its own."""
    return unicodedata.normalize("NFC", text)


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
    mark = re.search("[,;]", line)
    if mark and not re.match(r"[\d.]+ +[-+\d]", line):  # a first field with a space in it
        return _split(line, mark[0])
    path_first = re.fullmatch(rf"({_IMAGE_NAME.pattern})((?: +\S+)+)", line, re.IGNORECASE)
    if path_first and not re.match(r"\d+ +[-+\d]", line):  # as in Caffe's lists
        return [path_first[1], *path_first[3].split()]
    return _split(line, " ") if line.endswith('"') else []


def _split(line: str, delimiter: str) -> list[str]:
    """A spreadsheet quotes fields. im2rec does not, and a quote may be part of a file's name."""
    line = line.rstrip(delimiter)
    try:
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        fields = line.split(delimiter)
    return [field.strip() for field in fields]


def _parse_row(line: str, columns: _Columns, position: int) -> _Image:
    fields = _fields(line)
    image = None
    if max(columns.key or 0, columns.path, *columns.labels) < len(fields):
        key = str(position) if columns.key is None else fields[columns.key]
        labels = [str(columns.classes.get(_composed(fields[n]), fields[n])) for n in columns.labels]
        image = _reading([key, *labels, fields[columns.path]])
    if image is None:
        wanted = "a path and one or more labels" if columns.key is None else _LAYOUT
        raise ValueError(f"expected {wanted}")
    return image


def _parse_line(line: str, root: Storage) -> _Image:
    fields = _delimited_fields(line)
    if fields:
        splits = [fields]
    else:
        # With spaces for tabs, a number may be a label or the first word of the path.
        splits = [line.split(None, count) for count in range(2, len(line.split()))]
    readings = list(filter(None, map(_reading, splits)))
    if len(readings) > 1:
        readings = [each for each in readings if _locate(each.path, root)] or readings[-1:]
    if len(readings) > 1:
        raise ValueError(
            f"where the path may be {readings[0].path!r} or {readings[1].path!r}: use tabs"
        )
    if not readings:
        raise ValueError(f"expected {_LAYOUT}")
    return readings[0]


def _reading(fields: list[str]) -> _Image | None:
    key = _ID.fullmatch(fields[0])
    if len(fields) < 3 or not key or not fields[-1]:
        return None
    if not all(_NUMBER.fullmatch(label) and math.isfinite(float(label)) for label in fields[1:-1]):
        return None
    return _Image(int(key[1]), list(map(float, fields[1:-1])), fields[-1])
