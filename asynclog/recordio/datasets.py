"""Datasets of labelled images: loading one, and building one as insightface does."""

from __future__ import annotations

import contextlib
import errno
import numbers
import operator
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from asynclog._formats.codec import check_payload_size
from asynclog._formats.recordio import RECORDIO
from asynclog._io.durability import replacing
from asynclog._io.streams import ClosedOnExit, StrPath
from asynclog._io.urls import local_path
from asynclog._util.warn import warn
from asynclog.errors import CorruptDataError, InvalidValueError, WriteError, WriterClosedError
from asynclog.recordio._images import decode_rgb, encode_image, opened
from asynclog.recordio.files import MXIndexedRecordIO
from asynclog.recordio.header import (
    FLOAT32_EXACT,
    IRHeader,
    detection_layout,
    is_scalar,
    label_values,
    pack,
    unpack,
)

_LAYOUT_SAMPLES = 8  # one label may look like a detection label by chance

_FILES = ("train.rec", "train.idx", "train.meta", "property")
_PICKLE_PROTOCOL = 5
_ENCODED = bytes | bytearray | memoryview

ImageLike: TypeAlias = ArrayLike | Image.Image | bytes | bytearray | memoryview


class ImageRecordDataset(ClosedOnExit):
    """A RecordIO file of labelled images, for a torch `DataLoader` or any loop.

    A sample is an RGB uint8 array of shape (H, W, 3), and its label. `keys` has each sample's key.
    It reads the layouts of `RecBuilder`, im2rec and MS1M.

    Args:
        path: A local `.rec` file with its `.idx` beside it, or their directory.
        transform: Applied to each image.
        all_labels: By default the label is the class: the first stored number, as an int if it is
            whole. With True it is a float32 array of every stored number. A detection dataset has
            no class for each image, and gives a warning without this.

    Raises:
        FileNotFoundError: There is no `.rec` file, or no index.
        InvalidValueError: The directory holds several `.rec` files, and none is `train.rec`.
        CorruptDataError: The index is malformed, or the record of key 0 is damaged.
    """

    def __init__(
        self,
        path: StrPath,
        transform: Callable[[NDArray[np.uint8]], Any] | None = None,
        *,
        all_labels: bool = False,
    ) -> None:
        records = _find_records(Path(local_path(path)))
        index = records.with_suffix(".idx")
        if not index.exists():
            raise FileNotFoundError(
                errno.ENOENT, "No index; asynclog.recordio.build_index makes one", str(index)
            )
        self.transform = transform
        self._all_labels = all_labels
        self._records = MXIndexedRecordIO(index, records, "r")
        try:
            self.keys: NDArray[np.int64] = self._image_keys()
            if not all_labels:
                self._warn_of_detection()
        except BaseException:
            self.close()
            raise

    def _image_keys(self) -> NDArray[np.int64]:
        listed, distinct = self._records.keys, self._records.idx
        keys: NDArray[np.int64] = np.array(listed if len(listed) == len(distinct) else [*distinct])
        if 0 not in distinct:
            return keys
        header, body = self._read(0)
        if header.flag != 2 or body:
            return keys
        # The MS1M layout: this header, then the images, then a record for each identity.
        keys = np.sort(keys[keys > 0])
        first_identity = int(np.nan_to_num(header.label[0]).clip(0, 2**62))
        count = int(keys.searchsorted(first_identity))
        # The header is float32, so past 2**24 keys its boundary can be a little off.
        while count and not self._read(keys[count - 1])[1]:
            count -= 1
        while count < len(keys) and self._read(keys[count])[1]:
            count += 1
        return keys[:count]

    def _warn_of_detection(self) -> None:
        with contextlib.suppress(CorruptDataError):  # raised when that sample is asked for
            layouts = {detection_layout(self._read(key)[0]) for key in self.keys[:_LAYOUT_SAMPLES]}
            layout = layouts.pop() if len(layouts) == 1 else None
            if layout:
                start, width = layout
                warn(
                    f"{self._records.uri} looks like a detection dataset: each label starts with "
                    f"its header width, {start}, which is not a class. Pass all_labels=True, and "
                    f"label[{start}:].reshape(-1, {width}) has each object's class and box"
                )

    def _read(self, key: Any) -> tuple[IRHeader, bytes]:
        payload = self._records.read_idx(int(key))
        try:
            return unpack(payload)
        except CorruptDataError as error:
            raise self._with_location(error, key) from None

    def _with_location(self, error: CorruptDataError, key: Any) -> CorruptDataError:
        records = self._records
        return CorruptDataError(f"key {key}: {error.reason}", records.uri, records.idx[key])

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, position: int) -> tuple[Any, Any]:
        """The image and the label at `position`. A negative position counts from the end.

        Raises:
            IndexError: There is no such sample.
            CorruptDataError: The record is damaged or holds no image.
        """
        key = self.keys[operator.index(position)]
        header, body = self._read(key)
        try:
            image = decode_rgb(body)
        except CorruptDataError as error:
            raise self._with_location(error, key) from error.__cause__
        return image if self.transform is None else self.transform(image), self._label(header)

    def _label(self, header: IRHeader) -> Any:
        if self._all_labels:
            return np.array(header.label, np.float32, ndmin=1)
        first = float(header.label[0] if header.flag else header.label)
        return int(first) if first.is_integer() else first

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return (self[position] for position in range(len(self)))

    def close(self) -> None:
        """Let go of the file. Closing twice is fine."""
        self._records.close()


def _find_records(path: Path) -> Path:
    if not path.is_dir():
        found = [path.with_suffix(".rec") if path.suffix == ".idx" else path]
    elif (path / "train.rec").exists():
        found = [path / "train.rec"]
    else:
        found = sorted(file for file in path.glob("*.rec") if not file.name.startswith("."))
    if len(found) > 1:
        names = ", ".join(repr(file.name) for file in found)
        raise InvalidValueError(f"{path} holds several .rec files, so name one: {names}")
    if not found or not found[0].exists():
        raise FileNotFoundError(errno.ENOENT, "No .rec file", os.fspath(path))
    return found[0]


class RecBuilder(ClosedOnExit):
    """Builds a face dataset as insightface's class does. A builder belongs to one thread.

    An image is a BGR array of shape (H, W, 3) or a PIL image, stored as JPEG; or an image file's
    bytes, stored as they are.

    Args:
        path: The local directory for `train.rec`, `train.idx`, `train.meta` and `property`.
        image_size: The height and width. They only go into `property`: nothing is resized.

    Raises:
        FileExistsError: One of the four files is already there.
        InvalidValueError: `image_size` is not two integers.
    """

    def __init__(self, path: StrPath, image_size: Iterable[int] = (112, 112)) -> None:
        try:
            height, width = map(operator.index, image_size)
        except (TypeError, ValueError):
            raise InvalidValueError(
                f"image_size must be two integers, got {image_size!r}"
            ) from None
        self.path = path
        self.image_size = (height, width)
        self.widx = 0  # the next key
        self.wlabel = 0  # where `add` starts to look for an unused class
        self.max_label: float = -1
        self.meta: list[dict[str, Any]] = []
        self._classes: set[float] = set()
        self._needs_header_record = False
        path = local_path(path)
        self._directory = Path(path).absolute()
        for name in _FILES:
            existing = os.path.join(path, name)
            if os.path.lexists(existing):
                raise FileExistsError(errno.EEXIST, "A dataset is already there", existing)
        self._directory.mkdir(parents=True, exist_ok=True)
        records, index = self._directory / "train.rec", self._directory / "train.idx"
        records.touch(exist_ok=False)  # of two builders that start together, one fails here
        self.writer = MXIndexedRecordIO(index, records, "w")

    def add(self, imgs: Iterable[ImageLike]) -> None:
        """Add the images of one new identity. Its class is the lowest that is not yet in use.

        Args:
            imgs: One image or more, as a list or an array of shape (N, H, W, C).

        Raises:
            InvalidValueError: There is no image, or one is unusable; nothing was written.
            WriteError: Storage is failing. The images are kept; do not add them again.
            WriterClosedError: The builder is closed.
        """
        is_one_image = isinstance(imgs, str | _ENCODED | Image.Image) or (
            getattr(imgs, "ndim", 4) != 4 and getattr(imgs, "dtype", None) != "O"
        )
        if is_one_image or not isinstance(imgs, Iterable):
            raise InvalidValueError(
                f"add takes a list of images or an (N, H, W, C) array, got one "
                f"{type(imgs).__name__}: use add([img]) or add_image(img, label)"
            )
        bodies = [_encode(img) for img in imgs]
        if not bodies:
            raise InvalidValueError("an identity needs at least one image")
        while self.wlabel in self._classes:
            self.wlabel += 1
        label = self.wlabel
        self._write(bodies, label, _class_of(label))

    def add_image(self, img: ImageLike, label: ArrayLike) -> None:
        """Add one image.

        Args:
            img: A BGR array, a PIL image, or an image file's bytes.
            label: The class, of at most 2**24; or a sequence of numbers with the class first.

        Raises:
            InvalidValueError: The image or the label is unusable; nothing was written.
            WriteError: Storage is failing. The image is kept; do not add it again.
            WriterClosedError: The builder is closed.
        """
        image_class = _class_of(label)
        self._write([_encode(img)], label, image_class)

    def _write(self, bodies: list[bytes], label: Any, image_class: float) -> None:
        if not self.writer.is_open:
            raise WriterClosedError(f"the builder of {self.path} is closed")
        # insightface's loader takes any array label at key 0 for the header of the MS1M layout.
        # So such a dataset gets that header, and its images start at key 1.
        needs_header_record = not self.meta and not is_scalar(label)
        first_key = 1 if needs_header_record else self.widx
        payloads = [pack((0, label, key, 0), body) for key, body in enumerate(bodies, first_key)]
        check_payload_size(RECORDIO, max(map(len, payloads)))
        self._needs_header_record |= needs_header_record
        self._classes.add(image_class)
        self.max_label = max(self.max_label, image_class)
        self.wlabel += image_class == self.wlabel
        self.widx = first_key + len(payloads)
        failure = None
        for key, payload in enumerate(payloads, first_key):
            self.meta.append({"image_index": key, "image_classes": [image_class]})
            try:
                self.writer.write_idx(key, payload)
            except WriteError as error:
                # The record is buffered for a retry. Go on, so that the identity stays whole.
                failure = error
        if failure:
            raise failure

    def close(self) -> None:
        """Finish all four files. Closing twice is fine.

        Raises:
            OSError: Storage is failing.
        """
        if not self.writer.is_open:
            return
        with self.writer:
            if self._needs_header_record:
                self.writer.write_idx(0, pack(IRHeader(0, [self.widx, self.widx], 0, 0), b""))
        with replacing(self._directory / "train.meta") as file:
            pickle.dump(self.meta, file, _PICKLE_PROTOCOL)
        height, width = self.image_size
        with replacing(self._directory / "property") as file:
            file.write(f"{int(self.max_label) + 1},{height},{width}\n{len(self.meta)}\n".encode())


def _encode(img: Any) -> bytes:
    if not isinstance(img, _ENCODED):
        return encode_image(img)
    body = bytes(img)
    try:
        with opened(body):
            return body
    except CorruptDataError as error:
        raise InvalidValueError(f"expected the bytes of an image file: {error.reason}") from None


def _class_of(label: object) -> float:
    """The label's first value as a Python number, so that loading `train.meta` needs no NumPy."""
    values = label_values(label)
    if not len(values) or not abs(values[0].item()) <= FLOAT32_EXACT:
        raise InvalidValueError(
            f"a label must start with a class of at most {FLOAT32_EXACT:,}, the last integer "
            f"that RecordIO's float32 holds with all below it, got {label!r}"
        )
    first = label[0] if isinstance(label, list | tuple) else label
    return int(first) if isinstance(first, numbers.Integral) else values[0].item()
