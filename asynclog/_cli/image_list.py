"""What `pack` packs: the images of class folders, or the lines of an im2rec `.lst`."""

from __future__ import annotations

import csv
import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from asynclog._cli.terminal import counted
from asynclog._events.reading.storage import Storage, StoredFile
from asynclog._framing.signatures import describe_start, text_encoding
from asynclog._warn import warn
from asynclog.errors import CorruptDataError, InvalidValueError

_IMAGE_NAME = re.compile(r".*\.(jpe?g|jfif|jp2|png|bmp|gif|p[bgpn]m|webp|tiff?|heic|avif)", re.I)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_ID = re.compile(r"\d{1,19}", re.ASCII)
_LAYOUT = "a whole-number id, one or more labels and a path, with tabs between them"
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
    images = []
    lines_by_key: dict[int, int] = {}
    for number, line in _lines(data, name):
        try:
            image = _parse_line(line, root)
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
        if line := line.strip().removesuffix("\x1a"):
            yield number, line


def _parse_line(line: str, root: Storage) -> ListedImage:
    if "\t" in line:
        splits = [[field.strip() for field in _tab_fields(line)]]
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


def _tab_fields(line: str) -> list[str]:
    """A spreadsheet quotes fields. im2rec does not, and a quote may be part of a file's name."""
    try:
        return next(csv.reader([line], delimiter="\t", strict=True))
    except csv.Error:
        return line.split("\t")


def _reading(fields: list[str]) -> ListedImage | None:
    if len(fields) < 3 or not _ID.fullmatch(fields[0]) or not fields[-1]:
        return None
    if not all(_NUMBER.fullmatch(label) and math.isfinite(float(label)) for label in fields[1:-1]):
        return None
    return ListedImage(int(fields[0]), list(map(float, fields[1:-1])), fields[-1])
