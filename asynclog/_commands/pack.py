"""Makes a RecordIO dataset from images."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from asynclog._commands.image_list import ListedImage, from_class_folders, from_list, locate
from asynclog._commands.outputs import new_files, new_folder
from asynclog._commands.terminal import print_message, printable, progress
from asynclog._io.storage import Storage
from asynclog.errors import CorruptDataError, InvalidValueError
from asynclog.recordio import IRHeader, MXIndexedRecordIO, pack
from asynclog.recordio._decoding import decode_gray

_IMAGES_IN_FLIGHT = 64  # bounds memory, since a pool's `map` would read them all at once


def pack_images(source: Storage, root: Storage | None, target: Storage) -> tuple[int, int, int]:
    """Returns the numbers of images packed, of images that could not be read, and of classes."""
    root, images, classes = _list_images(source, root)
    with _drafts(target) as (records, index, class_names):
        packed = _write_records(root, images, records, index)
        if not packed:
            raise CorruptDataError("none of the images can be read, so nothing was written")
        if classes:
            class_names.write_text("".join(printable(name) + "\n" for name in classes), "utf-8")
    return packed, len(images) - packed, len(classes)


def _list_images(
    source: Storage, root: Storage | None
) -> tuple[Storage, list[ListedImage], list[str]]:
    files = source.list_files()
    if not files or files[0].relative:
        if root:
            raise InvalidValueError(f"--root goes with a .lst file, and {source.name} is a folder")
        return source, *from_class_folders(source, files)
    root = root or source.parent()
    with source.open(files[0]) as stream:
        images = from_list(stream.read(), source.name, root)
    if not any(locate(image.path, root) for image in images):
        raise InvalidValueError(
            f"no image of {source.name}, such as {images[0].path}, is in {root.name}: "
            "give their folder with --root"
        )
    return root, images, []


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


def _write_records(root: Storage, images: list[ListedImage], records: Path, index: Path) -> int:
    with (
        MXIndexedRecordIO(index, records, "w") as writer,
        ThreadPoolExecutor() as pool,  # Pillow decodes without the GIL
        progress("packing", len(images), " images") as advance,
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


def _read(root: Storage, image: ListedImage) -> bytes | str:
    """The file's bytes if they decode, or else the reason."""
    try:
        file = locate(image.path, root)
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
