"""Finding and loading the files of MNIST and its relatives."""

from __future__ import annotations

import errno
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asynclog._io.streams import StrPath
from asynclog._io.urls import local_path
from asynclog.errors import CorruptDataError, InvalidValueError
from asynclog.idx._files import read_idx

_FILE_NAME = re.compile(
    r"(?:(?P<name>\w[\w-]*)-)?(?P<split>train|test|t10k|xnist)-(?P<part>images|labels)"
    r"[-.]idx\d-(?:ubyte|int)(?:\.gz|\.xz)?"
)
_SPLITS = {"train": "train", "test": "test", "t10k": "test", "xnist": "xnist"}
_UNPREFIXED = "mnist"


def load_mnist(
    directory: StrPath, split: str = "train", *, name: str | None = None
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Load MNIST, Fashion-MNIST, QMNIST or EMNIST from files. Nothing is downloaded.

    Args:
        directory: The local directory of the files, plain or compressed, under their usual names.
        split: `"train"` or `"test"`.
        name: If the directory holds several datasets, the prefix of the files to load, such as
            `"qmnist"` or `"emnist-digits"`; or `"mnist"` for those without a prefix.

    Returns:
        The images (N, H, W) and the classes (N,), both uint8. EMNIST's images, which are stored
        transposed, are returned upright.

    Raises:
        FileNotFoundError: The images or the labels are missing.
        InvalidValueError: The split is unknown, or there are several datasets and no `name`.
        CorruptDataError: A file is damaged, or the labels do not match the images.
    """
    if split not in _SPLITS:
        raise InvalidValueError(f"split must be 'train' or 'test', got {split!r}")
    directory = local_path(directory)
    name, files = _choose(_find_files(Path(directory), _SPLITS[split]), directory, split, name)
    images, labels = read_idx(files["images"]), read_idx(files["labels"])
    if images.ndim != 3 or images.dtype != np.uint8:
        raise CorruptDataError(
            f"found {_describe(images)}, expected uint8 images (N, H, W)", str(files["images"])
        )
    # QMNIST has eight numbers for an image, of which the class is the first.
    classes = labels[:, 0] if labels.ndim == 2 and labels.shape[1] else labels
    if classes.shape != images.shape[:1] or not np.isin(classes, range(256)).all():
        raise CorruptDataError(
            f"found {_describe(labels)}, expected a class from 0 to 255 for each of the "
            f"{len(images):,} images in {files['images'].name}",
            str(files["labels"]),
        )
    if name.startswith("emnist"):
        images = np.ascontiguousarray(images.transpose(0, 2, 1))
    return images, classes.astype(np.uint8)


def _find_files(directory: Path, split: str) -> dict[str, dict[str, Path]]:
    """By dataset, the files of "images" and "labels"."""
    found: dict[str, dict[str, Path]] = {}
    # An unpacked file has the shorter name, and is preferred because it reads faster.
    for path in sorted(directory.iterdir(), key=lambda path: (len(path.name), path.name)):
        match = _FILE_NAME.fullmatch(path.name.lower())
        if match and _SPLITS[match["split"]] == split and path.is_file():
            found.setdefault(match["name"] or _UNPREFIXED, {}).setdefault(match["part"], path)
    return found


def _choose(
    found: dict[str, dict[str, Path]], directory: StrPath, split: str, name: str | None
) -> tuple[str, dict[str, Path]]:
    names = ", ".join(map(repr, sorted(found)))
    if name is None and len(found) > 1:
        raise InvalidValueError(f"{directory} holds several datasets, so pass name=: {names}")
    chosen = next(iter(found), _UNPREFIXED) if name is None else name.lower()
    for part, example in (("images", "idx3"), ("labels", "idx1")):
        if part not in found.get(chosen, {}):
            others = f" (found: {names})" if found and chosen not in found else ""
            raise FileNotFoundError(
                errno.ENOENT,
                f"No {split} {part} of {chosen!r}{others}, in a file named like "
                f"train-{part}-{example}-ubyte.gz",
                os.fspath(directory),
            )
    return chosen, found[chosen]


def _describe(array: NDArray[Any]) -> str:
    return f"{array.dtype} of shape {array.shape}"
